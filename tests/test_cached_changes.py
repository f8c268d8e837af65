"""A cache is not taken for data, keeps no passing failure, and follows what its stages read."""

import errno
import importlib
import json
import os
import sys
import urllib.error

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pytest

import headrace as hr
from headrace._saving.folder import Folder
from support import picture, read, write_files


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_table(path):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    pyarrow.feather.write_feather(pa.table({"a": [1, 2]}), path)


@pytest.mark.parametrize("pattern", ["data", "data/*", "data/**/*.arrow"])
def test_arrow_does_not_read_its_own_results(pattern):
    write_table("data/a.arrow")
    assert [len(hr.arrow(pattern).cache("data/cache")) for _ in range(2)] == [2, 2]
    with pytest.raises(hr.InvalidArgument, match=r"would take .*data/out for more data"):
        hr.arrow(pattern).save("data/out")
    assert not os.path.exists("data/out")
    assert len(hr.arrow("data/*.arrow").save("data/out", workers=0)) == 2


def test_other_sources_pass_over_caches_and_saved_folders(tmp_path):
    write_files(tmp_path, {"data/a.txt": "a\n", "data/disk/blocks-v1-7/ledger": "x"})
    len(hr.text_lines("data").cache("data/cache"))
    hr.text_lines("data").save("data/out", workers=0)
    assert [len(hr.files(each)) for each in ("data", "data/*", "data/**")] == [1] * 3
    assert read(hr.text_lines("data")) == ["a"]


def test_they_are_no_class(tmp_path):
    for name in "cat", "dog":
        os.makedirs(f"data/{name}")
        picture(1, 8, 8).save(f"data/{name}/1.png")
    len(hr.image_folder("data").cache("data/a/cache"))
    len(hr.image_folder("data").cache("data/cat/cache"))
    hr.image_folder("data").save("data/b", workers=0)
    write_files(tmp_path, {"data/c/blocks-v1-7/ledger": "x", "data/ca/.headrace.lock": ""})
    images = hr.image_folder("data")
    assert images.classes == ["cat", "dog"] and [row["label"] for row in read(images)] == [0, 1]


@pytest.mark.parametrize(
    ("error", "workers"),
    [
        (ConnectionError("down"), 1),
        (TimeoutError("slow"), 0),
        (MemoryError(), 0),
        (OSError(errno.ESTALE, "stale"), 0),
        (None, 0),
    ],
)
def test_a_sample_is_not_lost_to_a_passing_error(error, workers):
    def stage(n):
        if n == 3 and not os.path.exists("up"):
            raise error or urllib.error.HTTPError("", 503, "busy", None, None)
        return n

    dataset = hr.range(10).map(stage).skip_errors().cache("cache")
    with pytest.raises(hr.FailedPrecondition, match="would lack the sample for good"):
        read(dataset, workers=workers)
    os.mkdir("up")
    assert sorted(read(dataset, workers=workers)) == list(range(10))


@pytest.mark.parametrize("keep_length", [False, True])
@pytest.mark.parametrize("stop", [1, 3, 6, 8])
def test_skipped_samples_are_told_at_each_use(tmp_path, monkeypatch, caplog, keep_length, stop):
    def stage(n):
        if n % 10 == 0:
            raise OSError("image file is truncated")
        return n

    def commit_and_stop(folder, manifest):
        commit(folder, manifest)
        if manifest["rows"] > stop * 100:
            raise KeyboardInterrupt

    dataset = hr.range(1000).map(stage).skip_errors(keep_length=keep_length).cache("cache")
    commit = Folder.commit
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("headrace._saving.save.CHECKPOINT_SECONDS", 0)
        patch.setattr(Folder, "commit", commit_and_stop)
        read(dataset, workers=0)
    for _ in range(2):
        caplog.clear()
        assert len(read(dataset, workers=0)) == 900
        assert "lacks 100 samples" in caplog.text and "truncated" in caplog.text


def text_in(folder, name):
    with open(os.path.join(folder, name)) as file:
        return file.read()


def size_after_settings(folder):
    """Like `from_pretrained`, it reads most of its files where Python does not see it."""
    text_in(folder, "settings")
    return "x" * max(entry.stat().st_size for entry in os.scandir(folder) if entry.name == "v.t")


@pytest.mark.parametrize(
    ("stage", "workers"),
    [
        (lambda row: text_in("tok", row["name"]), 1),
        (lambda row: "x" * os.path.getsize(row["path"]), 0),
        (lambda _: "x" * os.path.getsize(os.path.join("tok", "v.t")), 0),
        (lambda _: size_after_settings("tok"), 0),
    ],
)
def test_a_file_that_a_stage_finds_is_seen(tmp_path, stage, workers):
    row = json.dumps({"name": "v.t", "path": "tok/v.t"})
    write_files(tmp_path, {"list.jsonl": row, "tok/settings": ""})
    for count in 1, 2:
        write_files(tmp_path, {"tok/v.t": "x" * count})
        for run in range(2):
            write_files(tmp_path, {"tok/train.log": "x" * (count + run)})
            dataset = hr.jsonl("list.jsonl").map(stage).cache("cache")
            assert read(dataset, workers=workers) == ["x" * count]
            assert len(os.listdir("cache")) == count


def test_a_file_that_changes_while_computing_is_interrupted_is_seen(tmp_path, monkeypatch):
    def stage(n):
        text = text_in(".", f"{n // 500}")
        return int(text)

    monkeypatch.setattr("headrace._saving.save.CHECKPOINT_SECONDS", 0)
    dataset = hr.range(1000).map(stage).cache("cache")
    write_files(tmp_path, {"0": "1", "1": "bad"})
    with pytest.raises(ValueError, match="bad"):
        read(dataset, workers=0)
    write_files(tmp_path, {"0": "22", "1": "22"})
    assert read(dataset, workers=0) == [22] * 1000


def test_an_output_folder_does_not_count(tmp_path):
    settings = {"output": "out", "name": "model.pt", "step": 1}
    for text in "a", "bb":
        write_files(tmp_path, {"out/model.pt": text})
        dataset = hr.range(2).map(lambda n: n + settings["step"]).cache("cache")
        assert read(dataset, workers=0) == [1, 2] and len(os.listdir("cache")) == 1


def test_a_module_that_is_imported_by_name_is_seen(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    dataset = hr.range(1).map(lambda n: importlib.import_module(f"plugin_{n}").VALUE)
    for value in 1, 22:
        write_files(tmp_path, {"plugin_0.py": f"VALUE = {value}"})
        assert read(dataset.cache("cache"), workers=1) == [value]
    assert "plugin_0" not in sys.modules


def test_a_changed_value_is_seen_by_an_index_and_by_the_next_pass():
    settings = {"add": 1}
    plain = hr.range(9).map(lambda n: n + settings["add"])
    cached = plain.cache("cache")
    with (
        hr.Loader(plain.shuffle(), workers=0) as first,
        hr.Loader(cached.shuffle(), workers=0) as second,
    ):
        for add in 1, 1, 10, 1:
            settings["add"] = add
            assert list(second) == list(first) and cached[0] == add
    assert len(os.listdir("cache")) == 2


def test_folders_with_other_shapes_are_not_read_as_one():
    for name, shape in {"a": (2, 3), "b": (3, 2), "c": (4, 3)}.items():
        hr.from_indexable([{"x": np.ones(shape)}]).save(name, workers=0)
    with pytest.raises(hr.DataError, match=r"'x' has another shape.*concatenate"):
        hr.arrow(["a", "b"])
    assert [row["x"].shape for row in read(hr.arrow(["a", "c"]), workers=0)] == [(2, 3), (4, 3)]


def test_a_mark_for_sharding_may_come_before_it():
    marked = hr.range(9).shard()
    assert sorted(read(marked.cache("cache"), sharding="hint", workers=0)) == list(range(9))
    assert read(marked.save("out", workers=0), workers=0) == list(range(9))


def test_a_state_says_that_the_cache_is_new(tmp_path):
    write_files(tmp_path, {"a.jsonl": "1\n2\n"})
    with hr.Loader(hr.jsonl("a.jsonl").cache("cache"), workers=0) as loader:
        next(iter(loader))
        state = loader.state_dict()
    os.utime("a.jsonl", (1, 1))
    with hr.Loader(hr.jsonl("a.jsonl").cache("cache"), workers=0) as loader:
        with pytest.raises(hr.InvalidArgument, match="the cache has been computed anew"):
            loader.load_state_dict(state)
        loader.load_state_dict(state, moved=True)
        assert list(loader) == [2]
