"""Changes of course in which files are added, removed or rewritten."""

import random

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

import headrace as hr
from course_support import NAMES, Corpus, Run, joined, state_after, steps_of
from headrace._loader import sketch
from support import plain


def write_numbers(kind, path, values):
    path = path.with_suffix(f".{kind}")
    if kind == "npy":
        np.save(path, np.array(values))
    elif kind in ("parquet", "arrow"):
        write = pa.parquet.write_table if kind == "parquet" else pa.feather.write_feather
        write(pa.table({"n": values}), path)
    elif kind == "tokens":
        np.array(values, np.uint16).tofile(path.with_suffix(".bin"))
    else:
        path.write_text("".join(f"{n}\n" for n in values))


SOURCES = {
    "npy": lambda folder: hr.npy(folder).map(lambda n: [int(n)]),
    "parquet": lambda folder: hr.parquet(folder).map(lambda row: [int(row["n"])]),
    "arrow": lambda folder: hr.arrow(folder).map(lambda row: [int(row["n"])]),
    "tokens": lambda folder: hr.tokens(folder, 5, "uint16").map(lambda row: row["ids"].tolist()),
    "txt": lambda folder: hr.text_lines(folder, split_bytes=20).map(lambda line: [int(line)]),
    "whole": lambda folder: hr.files(folder).map(lambda file: [*map(int, file["bytes"].split())]),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_new_files_join_the_epoch_wherever_they_sort(kind, tmp_path):
    def add(name, first, count):
        write_numbers(kind, tmp_path / name, [*range(first, first + count)])
        return SOURCES[kind](tmp_path).shuffle(window=4)

    add("b", 0, 13), add("d", 13, 24)
    given, state = state_after(add("f", 37, 11), 2)
    add("a", 48, 19)
    with hr.Loader(add("c", 67, 9), workers=0) as loader:
        [change] = loader.load_state_dict(state, allow_changes=True)
        assert f"length was 3 and is now 5, with {tmp_path}/a." in change
        given += steps_of(loader, 2)
        state = loader.state_dict()
    whole = add("e", 76, 14)
    with hr.Loader(whole, workers=0) as loader, hr.Loader(whole, workers=0) as fresh:
        loader.load_state_dict(state, allow_changes=True)
        assert sorted(joined(given + steps_of(loader))) == [*range(90)]
        fresh.set_epoch(1)
        assert plain(list(loader)) == plain(list(fresh))
        assert loader.state_dict() == fresh.state_dict()


def test_a_compressed_file_joins_indexed_ones_with_the_cure_that_the_refusal_names(tmp_path):
    corpus, run = Corpus(tmp_path, "web", "jsonl", 20, 20), Run()

    def dataset(**options):
        return hr.jsonl(str(corpus.folder / "*"), **options).shuffle().pack("ids", 4).batch(2)

    run.take(dataset(), 3)
    corpus.kind = "gzip"
    corpus.add_file(20)
    with pytest.raises(hr.InvalidArgument, match=r"gz added, but .*compressed.*index=True"):
        run.take(dataset())
    run.take(dataset(index=True))
    assert sorted(run.tokens) == corpus.tokens


@pytest.mark.parametrize("kind", ["tokens", "jsonl", "gzip", "splits"])
def test_a_refusal_counts_the_files_when_some_are_gone(kind, tmp_path):
    corpus = Corpus(tmp_path, "web", kind, 9, 9, 9, 9)
    _, state = state_after(corpus.dataset(), 1)
    for path in sorted(corpus.folder.glob("*.*"))[2:]:
        path.unlink()
    with pytest.raises(
        hr.InvalidArgument, match=r"job: the file list's length was 4 and is now 2$"
    ):
        hr.Loader(corpus.dataset()).load_state_dict(state, allow_changes=True)


@pytest.mark.parametrize("kind", ["tokens", "gzip"])
@pytest.mark.parametrize("fault", ["rewritten", "removed", "rewritten while dropped", "seed"])
def test_the_old_data_must_be_the_same(kind, fault, tmp_path):
    corpora = {name: Corpus(tmp_path, name, kind, 9, 9, 9) for name in NAMES[:2]}

    def dataset(*names):
        return hr.mix({name: corpora[name].dataset() for name in names}).pack("ids", 5).batch(1)

    run = Run()
    run.take(dataset("web", "code"), 2)
    if fault == "rewritten while dropped":
        run.take(dataset("web"), 1)
    path = min(corpora["code"].folder.glob("*.*"))
    if fault == "removed":
        path.unlink()
    elif fault == "seed":
        run.options["seed"] = 1
    else:
        path.write_bytes(path.read_bytes()[:-1] + b"\x01")
    corpora["code"].add_file(5), corpora["code"].add_file(5)
    message = {
        "removed": "input 'code': .*old files are gone",
        "seed": "the seed was 0 and is now 1",
    }
    with pytest.raises(
        hr.InvalidArgument, match=message.get(fault, f"input 'code': .*{path} has changed")
    ):
        run.take(dataset("web", "code"), 1)


def test_a_mix_may_grow_past_the_size_from_which_less_of_each_file_is_read(tmp_path):
    corpus, run = Corpus(tmp_path, "web", "tokens", 900), Run()
    for count in 16, 17, 17, 16:
        run.take(hr.mix([corpus.dataset()] * count).batch(2), 1)
        corpus.add_file(900)
    assert "input '16' was dropped" in run.changes


@pytest.mark.parametrize(
    ("count", "added"), [(1, 1), (1, 500), (40, 100), (1500, 900), (20_000, 3)]
)
def test_a_sketch_finds_the_old_names(count, added):
    names, rng = [f"{n}.bin" for n in range(count + added)], random.Random(count)
    new = range(777, 780) if count > 4096 else rng.sample(range(len(names)), added)
    old = sorted({*range(len(names))} - {*new})
    known = sketch.sketch_of([names[n] for n in old], 1024)
    assert sketch.find_earlier(names, known, count) == old
    names[old[0]] = "another"
    assert sketch.find_earlier(names, known, count) is None
