"""Small tokenizers, in the form of tokenizer.json that every release of `tokenizers` reads."""

import json
import string

import headrace as hr

SPECIAL = ["<s>", "</s>", "<unk>"]
BOS, EOS, UNKNOWN = range(3)
MERGES = [("t", "h"), ("th", "e"), ("a", "t"), ("c", "at")]
TOKENS = [*SPECIAL, *string.ascii_lowercase, *" </>\xe9.", *map("".join, MERGES)]
ID = {token: number for number, token in enumerate(TOKENS)}


def described(model=None, special=SPECIAL, **parts):
    """By default a BPE model of letters."""
    model = model or bpe()
    vocab = model["vocab"]
    ids = vocab if isinstance(vocab, dict) else {t: n for n, (t, _) in enumerate(vocab)}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [{"id": ids[token], "content": token, "special": True, **flags} for token in special]
    absent = ("truncation", "padding", "normalizer", "pre_tokenizer", "post_processor", "decoder")
    whole = {"version": "1.0", "added_tokens": added, **dict.fromkeys(absent), "model": model}
    return json.dumps(whole | parts)


def bpe(vocab=ID, merges=MERGES, **options):
    return {"type": "BPE", "vocab": vocab, "merges": merges, "unk_token": "<unk>", **options}


def template(*single):
    """A post-processor. The text is "A"."""
    pieces = [
        {"Sequence" if name == "A" else "SpecialToken": {"id": name, "type_id": 0}}
        for name in single
    ]
    special = {t: {"id": t, "ids": [ID[t]], "tokens": [t]} for t in single if t != "A"}
    pair = [*pieces, {"Sequence": {"id": "B", "type_id": 1}}]
    return {"type": "TemplateProcessing", "single": pieces, "pair": pair, "special_tokens": special}


def letters(*arguments, **parts):
    from tokenizers import Tokenizer

    return Tokenizer.from_str(described(*arguments, **parts))


def bytes_encoding():
    """Of tiktoken: each byte is its own id, "th" is 256, "the" 257 and "<|end|>" 300."""
    import tiktoken

    ranks = {bytes([byte]): byte for byte in range(256)} | {b"th": 256, b"the": 257}
    return tiktoken.Encoding(
        "bytes", pat_str=r" ?\S+|\s+", mergeable_ranks=ranks, special_tokens={"<|end|>": 300}
    )


def spelled(*tokens):
    return [ID[token] for token in tokens]


def ids_of(texts, tokenizer, workers=0, **options):
    dataset = hr.from_indexable(texts).tokenize(None, tokenizer, **options)
    with hr.Loader(dataset, workers=workers) as loader:
        return [sample["ids"].tolist() for sample in loader]
