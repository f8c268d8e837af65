"""What `tokenize` makes of texts. tests/frameworks/test_transformers.py also runs it on 0.23."""

import json
import os
import random

import numpy as np
import pytest
import tokenizers

import headrace as hr
from tokenizer_support import (
    BOS,
    EOS,
    ID,
    MERGES,
    SPECIAL,
    UNKNOWN,
    bpe,
    bytes_encoding,
    ids_of,
    letters,
    spelled,
    template,
)

CAT = spelled("the", " ", "cat")
WORDS = {"type": "WhitespaceSplit"}


def read(dataset, **options):
    with hr.Loader(dataset, **{"workers": 0} | options) as loader:
        return list(loader)


def write_jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return hr.jsonl(path)


def test_it_adds_a_field_and_keeps_random_access(tmp_path):
    records = [{"n": 0, "text": "a"}, {"n": 1, "text": "the cat"}, {"n": 2, "text": ""}]
    dataset = write_jsonl(tmp_path / "a.jsonl", records).tokenize("text", letters(), eos="</s>")
    assert len(dataset) == 3
    assert dataset[1].keys() == {"n", "text", "ids"}
    assert (dataset[1]["ids"].tolist(), dataset[1]["ids"].dtype) == ([*CAT, EOS], np.int32)
    assert dataset[2]["ids"].tolist() == [EOS]
    assert ids_of([""], letters()) == [[]]


def test_into_chooses_where_the_ids_go():
    def first(sample, field, **options):
        return hr.from_indexable([sample]).tokenize(field, letters(), **options)[0]

    assert first("the cat", None, into=None).tolist() == CAT
    assert [*first("the cat", None, into="x")] == ["x"]
    assert first({"text": "the cat"}, "text", into=None)["text"].tolist() == CAT
    assert first({"text": "the cat"}, "text", into="text")["text"].tolist() == CAT
    assert first((7, "the cat"), 1, into=None)[1].tolist() == CAT
    with pytest.raises(hr.DataError, match=r"a tuple of length 2.*pass into=None"):
        first((7, "the cat"), 1)


@pytest.mark.parametrize("make", [letters, bytes_encoding])
def test_the_ids_are_the_librarys_however_the_texts_are_grouped(make, tmp_path, service):
    rng = random.Random(0)
    lengths = [rng.choice([0, 1, 9, 300, 50_000]) for _ in range(40)]  # Several calls a batch.
    texts = ["".join(rng.choices(["the", " cat", "\xe9", "t", " "], k=n // 2)) for n in lengths]
    tokenizer = make()
    library = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    expected = [[*getattr(ids := library.encode(text), "ids", ids), 9] for text in texts]
    source = write_jsonl(tmp_path / "a.jsonl", [{"text": text} for text in texts])
    dataset = source.tokenize("text", tokenizer, eos=9, dtype="uint16")
    pool = {"service": service, "workers": None}
    for size, options in ((1, {"workers": 0}), (7, {"workers": 1}), (40, pool)):
        batches = read(dataset.batch(size, ragged="ids"), **options)
        rows = [np.split(b["ids"]["values"], b["ids"]["offsets"][1:-1]) for b in batches]
        assert [row.tolist() for batch in rows for row in batch] == expected, options
    packed = read(dataset.pack("ids", 512), lanes=1)
    flat = [number for ids in expected for number in ids]
    assert np.concatenate([row["ids"] for row in packed])[: len(flat)].tolist() == flat


def test_python_stages_may_come_before_and_after():
    dataset = hr.range(3).map(lambda n: {"text": "the cat"[: n + 5]}).tokenize("text", letters())
    assert read(dataset.map(lambda sample: len(sample["ids"])), workers=1) == [3, 4, 3]


def test_truncation_and_padding_of_the_file_are_off():
    truncation = {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0}
    padding = {"strategy": {"Fixed": 2}, "direction": "Right", "pad_to_multiple_of": None}
    padding |= {"pad_id": 2, "pad_type_id": 0, "pad_token": "<unk>"}
    tokenizer = letters(truncation=truncation, padding=padding)
    before = tokenizer.to_str()
    assert ids_of(["the cat", "a"], tokenizer) == [CAT, spelled("a")]
    assert tokenizer.to_str() == before


@pytest.mark.parametrize(
    ("single", "options", "before", "after"),
    [
        (["<s>", "A"], {}, [BOS], []),
        (["<s>", "A"], {"bos": "<s>", "eos": EOS}, [BOS], [EOS]),
        (["<s>", "A"], {"bos": False}, [], []),
        (["A", "</s>"], {"bos": np.int64(0)}, [BOS], [EOS]),
        (["<s>", "<unk>", "A", "</s>"], {}, [BOS, UNKNOWN], [EOS]),
        (["<s>", "A", "</s>"], {"eos": "a"}, [BOS], [ID["a"]]),
    ],
)
def test_bos_and_eos_replace_the_tokenizers_own(single, options, before, after):
    tokenizer = letters(post_processor=template(*single))
    assert ids_of(["the cat", ""], tokenizer, **options) == [before + CAT + after, before + after]


def test_special_tokens_in_text_stay_text_unless_asked():
    assert ids_of(["a</s>"], letters()) == [spelled(*"a</s>")]
    assert ids_of(["a</s>a"], letters(), parse_special=True) == [spelled("a", "</s>", "a")]
    assert ids_of(["<|end|>"], bytes_encoding(), eos="<|end|>") == [[*b"<|end|>", 300]]
    assert ids_of(["the<|end|>a"], bytes_encoding(), parse_special=True) == [[257, 300, 97]]


def test_markers_that_a_chat_template_wrote_are_not_doubled():
    texts = ["<s>the cat</s>", "<s>the cat", "the cat</s>", "the cat"]
    tokenizer = letters(post_processor=template("<s>", "A"))
    assert ids_of(texts, tokenizer, eos=EOS, parse_special=True) == [[BOS, *CAT, EOS]] * 4


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ({"type": "Unigram", "unk_id": 2, "vocab": [[t, -1.0] for t in ID]}, spelled(*"a</s>")),
        ({"type": "WordLevel", "vocab": ID, "unk_token": "<unk>"}, spelled("a", "<unk>")),
        (
            bpe(ID | {"</": 39, "s>": 40}, [*MERGES, ("<", "/"), ("s", ">"), ("</", "s>")]),
            [ID["a"], 39, 40],
        ),
    ],
    ids=["Unigram", "WordLevel", "BPE"],
)
def test_nor_does_the_model_find_special_tokens_in_text(model, expected):
    tokenizer = letters(model, pre_tokenizer=WORDS)
    assert ids_of(["a </s>"], tokenizer, eos="</s>") == [[*expected, EOS]]
    assert ids_of(["a </s>"], tokenizer, parse_special=True) == [spelled("a", "</s>")]


def test_tokens_added_later_count_and_still_later_edits_do_not():
    tokenizer = letters()
    tokenizer.add_tokens(["dog"])
    tokenizer.add_special_tokens(["<end>"])
    dataset = hr.from_indexable(["dogcow"]).tokenize(None, tokenizer, eos="<end>")
    tokenizer.add_tokens(["cow"])
    assert dataset[0]["ids"].tolist() == [len(ID), *spelled(*"cow"), len(ID) + 1]


def test_bytes_and_arrays_of_strings_are_text():
    assert ids_of(["\xe9".encode(), np.str_("a"), np.array("a")], letters()) == [
        spelled(each) for each in "\xe9aa"
    ]
    dataset = hr.from_arrays({"text": np.array(["a", "the cat"])}).tokenize("text", letters())
    assert dataset[1]["ids"].tolist() == CAT


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"text": None}, r"\['text'\] is None, but must be a string"),
        ({"text": 7}, r"\['text'\] is an int"),
        ({"text": ["a", "b"]}, r"\['text'\] is a list of length 2"),
        ({"body": "a"}, r"no field \['text'\]"),
        ({"text": "a dog"}, r"Missing \[UNK\]"),
    ],
)
def test_a_bad_record_is_named_and_can_be_skipped(record, message, tmp_path):
    strict = letters({"type": "WordLevel", "vocab": ID, "unk_token": "?"}, pre_tokenizer=WORDS)
    source = write_jsonl(tmp_path / "a.jsonl", [{"text": "a"}, record, {"text": "b"}])
    dataset = source.tokenize("text", strict)
    with pytest.raises(Exception, match=message) as raised:
        read(dataset.batch(3))
    assert "tokenize failed on" in str(raised.value)
    assert "a.jsonl, line 2" in str(raised.value)
    (batch,) = read(dataset.skip_errors().batch(3), lanes=1)
    assert batch["ids"].tolist() == [spelled("a"), spelled("b")]


@pytest.mark.parametrize("make", [letters, bytes_encoding])
@pytest.mark.parametrize("text", [b"\xff", "a\ud800"])
def test_what_is_not_unicode_is_named_and_can_be_skipped(make, text):
    dataset = hr.from_indexable(["a", text, "a"]).tokenize(None, make())
    with pytest.raises(hr.DataError, match=r"tokenize failed on sample 1.*UTF-8.*lone surrogate"):
        read(dataset.batch(3))
    assert [len(batch["ids"]) for batch in read(dataset.skip_errors().batch(3), lanes=1)] == [2]


@pytest.mark.parametrize("dtype", ["int8", "uint8", np.int16, "uint16", "uint32", int, "uint64"])
def test_the_ids_have_the_type_asked_for(dtype):
    ids = hr.from_indexable(["the cat"]).tokenize(None, letters(), eos=1, dtype=dtype)[0]["ids"]
    assert (ids.tolist(), ids.dtype) == ([*CAT, EOS], np.dtype(dtype))


def test_the_largest_id_of_a_type_fits_and_the_next_does_not():
    def words(count):
        vocab = {token: n for n, token in enumerate([*SPECIAL, *map(str, range(3, count))])}
        return letters({"type": "WordLevel", "vocab": vocab, "unk_token": "<unk>"})

    assert ids_of(["255"], words(256), dtype="uint8") == [[255]]
    with pytest.raises(
        hr.InvalidArgument, match="'256' has id 256, which does not fit dtype uint8"
    ):
        ids_of(["3"], words(257), dtype="uint8")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"dtype": "float32"}, hr.InvalidArgument, "dtype must be an integer type, not float32"),
        ({"dtype": "nothing"}, hr.InvalidType, "dtype must be"),
        ({"eos": 300, "dtype": "uint8"}, hr.InvalidArgument, "eos is 300, which does not fit"),
        ({"eos": len(ID)}, hr.InvalidArgument, f"the tokenizer's ids end at {len(ID) - 1}"),
        ({"bos": -1}, hr.InvalidArgument, "bos must be at least 0"),
        ({"bos": "<bos>"}, hr.InvalidArgument, "bos is '<bos>', which is not a token"),
        ({"eos": True}, hr.InvalidType, "eos must be an id, a token"),
        ({"eos": 1.0}, hr.InvalidType, "eos must be an id, a token"),
        ({"into": 1.0}, hr.InvalidType, "into"),
        ({"parse_special": "yes"}, hr.InvalidType, "parse_special"),
    ],
)
def test_bad_arguments_are_refused_by_name(options, error, message):
    with pytest.raises(error, match=f"^tokenize: .*{message}"):
        hr.range(1).tokenize(None, letters(), **options)


def test_bpe_dropout_is_refused():
    with pytest.raises(hr.InvalidArgument, match="has BPE dropout"):
        hr.range(1).tokenize(None, letters(bpe(dropout=0.1)))


def thread_settings(_sample=None):
    if hasattr(tokenizers, "get_max_threads"):
        return tokenizers.get_max_threads()
    return os.environ.get("TOKENIZERS_PARALLELISM")


def test_the_library_gets_one_thread_on_workers_and_the_trainers_setting_stays(monkeypatch):
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "true")
    before = thread_settings()
    dataset = hr.from_indexable(["a"]).tokenize(None, letters()).map(thread_settings)
    assert read(dataset, workers=1) in ([1], ["false"])
    assert read(dataset, workers=0) == [before]
    assert thread_settings() == before
