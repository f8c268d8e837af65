"""Takes a snapshot of a user's tokenizer, whichever library it is of."""

import codecs
import contextlib
import dataclasses
import functools
import hashlib
import json
import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument, InvalidType, ModuleError
from headrace._base.paths import redact
from headrace._datasets import tokenizer_files
from headrace._worker import encoders

# Loader states hold digests of these texts' ids, so they can never change.
_PROBES = (
    "The quick brown fox's 12345 jumps weren't   HIGH.",
    " a\tb\n\nif (x[0] == 3.14):\r\n    return y_z  ",
    "Caf\xe9 cafe\u0301 \ufb01ne \u043c\u0438\u0440 \u4f60\u597d \U0001f642",
)
_DIGEST_DIGITS = 16
_UNSPELLABLE = "\U0010ffff "  # A noncharacter, which no text has, and a word's end.
_SNAPSHOTS_KEPT = 2  # The inputs of a mix often name one tokenizer again and again.


@dataclasses.dataclass(frozen=True)
class Snapshot:
    encoder: encoders.Encoder
    # Of what the tokenizer does, and not of its file, whose form depends on the library's release.
    digest: str
    ids: Mapping[str, int]  # By token.
    bos: list[int]  # What the tokenizer itself puts before a text,
    eos: list[int]  # and after it.

    @functools.cached_property
    def last(self) -> tuple[str, int]:
        """The token with the largest id, and that id."""
        token = max(self.ids, key=self.ids.__getitem__)
        return token, self.ids[token]


def snapshot(tokenizer: Any, parses_special: bool) -> Snapshot:
    if isinstance(tokenizer, str | os.PathLike):
        definition = tokenizer_files.read(tokenizer).removeprefix(codecs.BOM_UTF8)
        return _of_tokenizers(definition, parses_special, redact(os.fsdecode(tokenizer)))
    if _is_instance(tokenizer, "tiktoken", "Encoding"):
        return _of_tiktoken(tokenizer, parses_special)
    return _of_tokenizers(_definition_of(tokenizer), parses_special, "the tokenizer")


def _is_instance(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _definition_of(tokenizer: Any) -> bytes:
    inner = getattr(tokenizer, "backend_tokenizer", tokenizer)  # Of transformers.
    if _is_instance(inner, "tokenizers", "CompiledTokenizer"):
        return bytes(inner.__reduce__()[1][0])
    kinds = ("tokenizers", "Tokenizer"), ("tokenizers.implementations", "BaseTokenizer")
    if not any(_is_instance(inner, *kind) for kind in kinds):
        expected = "one of tokenizers or tiktoken, a fast one of transformers, a path or a name"
        raise check.wrong_type("tokenizer", expected, tokenizer)
    try:
        return str(inner.to_str()).encode()
    except Exception as error:  # It has a part that is written in Python.
        raise InvalidType(f"the tokenizer cannot be sent to workers: {error}") from error


@functools.lru_cache(_SNAPSHOTS_KEPT)
def _of_tokenizers(definition: bytes, parses_special: bool, name: str) -> Snapshot:
    try:
        import tokenizers
    except ImportError as error:
        raise ModuleError(f"tokenize: {name} needs tokenizers: pip install tokenizers") from error
    try:
        tokenizer = tokenizers.Tokenizer.from_str(definition.decode())
    except Exception as error:  # Before release 1.0 it raises that very class.
        raise InvalidArgument(f"{name} is not a tokenizer.json: {error}") from error
    if hasattr(tokenizer, "no_truncation"):
        tokenizer.no_truncation()
        tokenizer.no_padding()
    else:
        tokenizer.truncation = tokenizer.padding = None
    described = json.loads(text := tokenizer.to_str())
    if described["model"].get("dropout"):
        raise InvalidArgument(
            f"{name} has BPE dropout, which cannot be seeded, so no batch could be computed again; "
            "set its dropout to None"
        )
    try:
        tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    except ValueError as error:
        raise InvalidArgument(f"{name} cannot be used: {error}") from error
    if not (ids := tokenizer.get_vocab()):
        raise InvalidArgument(f"{name} has no vocabulary")

    with encoders.one_thread(tokenizers):
        plain = encoders.batch_function(tokenizer, parses_special=False)
        marked = encoders.batch_function(tokenizer, parses_special=False, adds_special=True)
        merges = [" ".join(_pair(each)) for each in described["model"].get("merges", ())]
        digest = _digest(ids, merges, [_try(plain, probe) for probe in _PROBES])
        bos, eos = _own_markers(plain, marked, ids, name)
        special = (each["content"] for each in described["added_tokens"] if each["special"])
        spelled = {each for each in special if len(each) > 1 and ids.get(each) in _try(plain, each)}
    if spelled and not parses_special:
        _hide(spelled, described)
        text = json.dumps(described)
    encoder = encoders.HuggingFace(tokenizers, text.encode(), parses_special)
    return Snapshot(encoder, digest, ids, bos, eos)


def _try(encode: encoders.Encode, text: str) -> list[int]:
    """Nothing for a text that the tokenizer refuses, as one without an unknown token may."""
    with contextlib.suppress(Exception):
        return [*map(int, np.from_dlpack(encode([text])[0]))]
    return []


def _pair(merge: str | list[str]) -> list[str]:
    return merge.split(" ") if isinstance(merge, str) else merge


def _own_markers(
    plain: encoders.Encode, marked: encoders.Encode, tokens: Iterable[str], name: str
) -> tuple[list[int], list[int]]:
    """What the tokenizer's post-processor puts before and after a text."""
    if not (added := _try(marked, "")):
        return [], []
    for text in (*_PROBES, *tokens):
        if (ids := _try(plain, text)) and not {*ids} & {*added}:
            whole = _try(marked, text)
            for cut in range(len(added) + 1):
                if whole == added[:cut] + ids + added[cut:]:
                    return added[:cut], added[cut:]
            break
    raise InvalidArgument(f"the post-processor of {name} does more than add tokens around a text")


def _hide(tokens: set[str], described: dict[str, Any]) -> None:
    """Renames special tokens that the model itself finds in text, as T5's finds "</s>"."""
    model = described["model"]

    def renamed(token: str) -> str:
        return _UNSPELLABLE + token if token in tokens else token

    for added in described["added_tokens"]:
        added["content"] = renamed(added["content"])
    if model.get("unk_token"):
        model["unk_token"] = renamed(model["unk_token"])
    if isinstance(model["vocab"], dict):
        model["vocab"] = {renamed(token): number for token, number in model["vocab"].items()}
    else:
        model["vocab"] = [[renamed(token), score] for token, score in model["vocab"]]
    if "merges" in model:
        prefix = model.get("continuing_subword_prefix") or ""
        model["merges"] = [
            [first, second]
            for first, second in map(_pair, model["merges"])
            if not tokens & {first, second, first + second.removeprefix(prefix)}
        ]


@functools.lru_cache(_SNAPSHOTS_KEPT)
def _of_tiktoken(encoding: Any, parses_special: bool) -> Snapshot:
    """Its own pickle may be a mere name, for which each worker would download a file."""
    ranks = {token.decode("latin-1"): rank for token, rank in encoding._mergeable_ranks.items()}
    parts = [encoding._pat_str, ranks, encoding._special_tokens]
    definition = json.dumps(parts, sort_keys=True).encode()
    ids = {
        token.decode(errors="surrogateescape"): rank
        for token, rank in encoding._mergeable_ranks.items()
    }
    ids |= encoding._special_tokens
    digest = _digest(ids, [], [*map(encoding.encode_ordinary, _PROBES)])
    encoder = encoders.Tiktoken(sys.modules["tiktoken"], definition, parses_special)
    return Snapshot(encoder, digest, ids, [], [])


def _digest(ids: Mapping[str, int], merges: list[str], probed: list[list[int]]) -> str:
    """Loader states hold it: see docs/formats.md."""
    tokens = sorted(ids)
    described = json.dumps([tokens, [ids[token] for token in tokens], merges, probed])
    return hashlib.sha256(described.encode()).hexdigest()[:_DIGEST_DIGITS]
