"""Where `tokenize` gets its tokenizer, and how jobs, states and caches tell tokenizers apart."""

import codecs
import json
import os
import subprocess
import sys

import pytest

import headrace as hr
from support import ROOT
from tokenizer_support import (
    EOS,
    ID,
    MERGES,
    bpe,
    bytes_encoding,
    described,
    ids_of,
    letters,
    spelled,
    template,
)

CAT = spelled("the", " ", "cat")
TEXTS = {"text": ["the cat", "The hat", "a mat", "that"]}


def test_a_file_or_its_folder(tmp_path, place):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "tokenizer.json").write_text(described())
    (tmp_path / "a [1].txt").write_bytes(codecs.BOM_UTF8 + described().encode())
    names = ["model", "model/", "model/tokenizer.json"]
    for name in names if "://" in place else [*names, "a [1].txt"]:
        assert ids_of(["the cat"], f"{place}/{name}") == [CAT], name
    with pytest.raises(hr.NotFound, match="other is no file, and no folder with a tokenizer"):
        ids_of(["a"], f"{place}/other")


def test_workers_get_the_tokenizer_and_do_not_read_its_file(tmp_path, monkeypatch, service):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "gpt2" / "tokenizer.json").parent.mkdir()  # A folder goes before the Hub.
    path.write_text(described())
    dataset = hr.from_arrays(TEXTS).tokenize("text", "gpt2")
    path.unlink()
    with hr.Loader(dataset, service=service) as loader:
        assert next(iter(loader))["ids"].tolist() == CAT


def test_a_compiled_tokenizer():
    tokenizer = letters(post_processor=template("A", "</s>"))
    compiled = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    assert ids_of(["the cat"], compiled) == [[*CAT, EOS]]


@pytest.mark.parametrize(
    "content", [b"", b"{}", b'{"a": 1, "b"', b"\x0a\x0e\x0a\x05<unk>\x15\xff", b'{"model": {}}']
)
def test_a_file_that_is_no_tokenizer_is_named(content, tmp_path):
    (path := tmp_path / "tokenizer.model").write_bytes(content)
    with pytest.raises(hr.InvalidArgument, match=r"^tokenize: .*tokenizer\.model "):
        hr.range(1).tokenize(None, path)


def test_a_huge_file_is_not_read(tmp_path):
    with (path := tmp_path / "model.safetensors").open("wb") as file:
        file.truncate(2**30)
    with pytest.raises(hr.InvalidArgument, match=r"model\.safetensors has more than 256 MiB"):
        hr.range(1).tokenize(None, path)


@pytest.mark.parametrize(
    ("tokenizer", "error", "message"),
    [
        (None, hr.InvalidType, "tokenizer must be one of tokenizers or tiktoken"),
        (str.split, hr.InvalidType, "tokenizer must be one of tokenizers or tiktoken"),
        ("", hr.InvalidArgument, "tokenizer must be a path"),
        ("absent.json", hr.NotFound, r"absent\.json is no file, and no folder"),
        ("./absent", hr.NotFound, r"absent is no file, and no folder"),
    ],
)
def test_what_is_no_tokenizer_is_refused(tokenizer, error, message):
    with pytest.raises(error, match=f"^tokenize: .*{message}"):
        hr.range(1).tokenize(None, tokenizer)


def run(program, *arguments, **variables):
    folders = [str(ROOT / "tests"), *filter(None, [os.environ.get("PYTHONPATH")])]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(folders)} | variables
    command = [sys.executable, "-c", program, *map(str, arguments)]
    result = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_a_models_name_is_looked_up_in_the_hubs_cache(tmp_path):
    repository, commit = tmp_path / "models--some--model", "0" * 40
    (folder := repository / "snapshots" / commit).mkdir(parents=True)
    (folder / "tokenizer.json").write_text(described())
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    program = """if True:
        import headrace as hr, tokenizer_support
        print(tokenizer_support.ids_of(["the cat"], "some/model"))
        try:
            hr.range(1).tokenize(None, "other/model")
        except hr.NotFound as error:
            print(error)
    """
    found, error = run(program, HF_HUB_CACHE=str(tmp_path), HF_HUB_OFFLINE="1").split("\n", 1)
    assert json.loads(found) == [CAT]
    assert "'other/model' is no file or folder, and the Hugging Face Hub did not give" in error


def test_jobs_and_caches_are_the_same_in_every_process(tmp_path):
    program = """if True:
        import json, sys, headrace as hr, tokenizer_support as support
        from headrace._code.bundle import Bundler
        texts = hr.from_arrays({"text": ["the cat"]})
        single = support.template("<s>", "<unk>", "A", "</s>")
        words = {"type": "WordLevel", "vocab": support.ID, "unk_token": "<unk>"}
        for tokenizer in (
            support.letters(post_processor=single), support.letters(words), support.bytes_encoding()
        ):
            dataset = texts.tokenize("text", tokenizer)
            code = Bundler().pack(dataset._functions, "shared")
            job = hr._core.Job(
                json.dumps({"pipeline": dataset._pipeline | {"host_code": 1}}),
                [*dataset._constants],
                code.codec,
            )
            print(code.put_into(job).id().hex(), len(dataset.cache(sys.argv[1])))
    """
    first, second = (run(program, tmp_path, PYTHONHASHSEED=seed) for seed in "12")
    assert first == second
    assert len({*first.splitlines()}) == len([*tmp_path.glob("*.hrcache")]) == 3


def state_after_one(tokenizer, **options):
    dataset = hr.from_arrays(TEXTS).tokenize("text", tokenizer, **options)
    with hr.Loader(dataset, workers=0) as loader:
        next(iter(loader))
        return loader.state_dict()


def resumed(state, tokenizer, **options):
    dataset = hr.from_arrays(TEXTS).tokenize("text", tokenizer, **options)
    with hr.Loader(dataset, workers=0) as loader:
        loader.load_state_dict(state)
        return [sample["text"] for sample in loader]


@pytest.mark.parametrize(
    ("parts", "options"),
    [
        ({"model": bpe(ID | {"x": ID["y"], "y": ID["x"]})}, {}),
        ({"model": bpe(merges=MERGES[:-1])}, {}),
        ({"normalizer": {"type": "Lowercase"}}, {}),
        ({"post_processor": template("<s>", "A")}, {}),
        ({}, {"eos": EOS}),
        ({}, {"parse_special": True}),
    ],
)
def test_a_state_notices_other_tokens(parts, options):
    with pytest.raises(hr.InvalidArgument, match="tokenize"):
        resumed(state_after_one(letters()), letters(**parts), **options)


def test_a_state_takes_the_same_tokenizer_in_another_form(tmp_path):
    (path := tmp_path / "tokenizer.json").write_text(json.dumps(json.loads(described()), indent=2))
    state = state_after_one(letters())
    assert resumed(state, path, into="x", dtype="uint16") == TEXTS["text"][1:]


@pytest.mark.parametrize(
    ("make", "digest"), [(letters, "6521063d799c9ff7"), (bytes_encoding, "f91446a5958a612d")]
)
def test_the_digest_in_states_stays_what_it_was_on_any_release(make, digest):
    assert digest in json.dumps(state_after_one(make()))


def test_a_cache_follows_the_tokenizers_file(tmp_path):
    def cached(**parts):
        (path := tmp_path / "tokenizer.json").write_text(described(**parts))
        return hr.from_arrays(TEXTS).tokenize("text", path).cache(tmp_path / "cache")[0]["ids"]

    assert cached().tolist() == CAT
    # No digest of some texts' ids would show this one.
    replace = {"type": "Replace", "pattern": {"String": "cat"}, "content": "a"}
    assert cached(normalizer=replace).tolist() == spelled("the", " ", "a")


def test_a_mixs_inputs_share_one_copy_of_their_tokenizer():
    tokenizer = letters()
    inputs = [hr.from_arrays(TEXTS).take(1).tokenize("text", tokenizer, eos=n) for n in range(3)]
    mixed = hr.mix(inputs, stop="all")
    assert len({id(function.target) for function in mixed._functions}) == 1
    with hr.Loader(mixed, workers=1) as loader:
        assert sorted(each["ids"].tolist() for each in loader) == [[*CAT, n] for n in range(3)]
