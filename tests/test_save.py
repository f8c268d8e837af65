"""`Dataset.save`: what it stores, and what it refuses. test_save_faults.py kills it."""

import collections
import datetime
import decimal
import json
import random
import shutil
import subprocess

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest

import headrace as hr
from column_support import exact
from save_support import VARIED, contents, note, notes, rows_of, samples, sorted_keys
from support import COMMAND, ROOT, picture, read, run_script


def save(values, folder, **options):
    return hr.from_indexable(values).save(folder, workers=0, **options)


def tables(folder):
    return [pa.ipc.open_stream(path).read_all() for path in sorted(folder.glob("data/*.arrow"))]


DTYPES = [*"?bhilBHILefdFD", ml_dtypes.bfloat16]
KINDS = {
    "nothing": [],
    "nones": [None, None],
    "bare numbers": [1, -(2**63), 2**63 - 1],
    "floats": [float("nan"), float("inf"), -0.0],
    "text": ["é\0", "", None],
    "bytes": [b"\xff\0", b""],
    "scalars": [{str(np.dtype(t)): np.ones((), t)[()] for t in DTYPES}] * 2,
    "arrays": [{str(np.dtype(t)): np.arange(6).reshape(2, 3).astype(t) for t in DTYPES}] * 2,
    "ragged": [np.ones((n, 2), np.int16) for n in (2, 0, 1)],
    "images": [np.ones(shape, np.uint8) for shape in ((2, 3, 3), (4, 1, 3))],
    "ranks": [np.float32(1), np.ones(2, np.float32), np.ones((0, 0), np.float32)],
    "strings": [np.array([["a", "é"]]), np.array([b"a\0", b""], object), np.array([], str)],
    "lists": [[1, 2], [], [None, 3], list(range(40)), None],
    "lists of floats": [[0.5] * 20, [True], [np.float32(1)], [np.int64(1)]],
    "lists of arrays": [[np.ones(2), np.zeros(2)], []],
    "tuples": [(1, "a"), (), (2, "b", None), tuple(range(40)), (None,)],
    "empty dicts": [{}, {}],
    "a key called value": [{"value": 1}, {"value": None}],
    "optional keys": [{"a": 1}, {"a": None, "b": 2}, {"b": 3}, {}, None],
    "drift": [{"x": x} for x in (None, 1, 1.5, "a", True, [1], np.int8(1), np.int16(1), {"y": 1})],
    "times": [[np.datetime64("NaT", "s"), np.timedelta64(3, "ns")], [datetime.date(1, 1, 1)]],
    "varied": VARIED,
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shard_bytes", [1, "1MB"])
def test_samples_come_back_as_they_were(tmp_path, kind, shard_bytes):
    saved = save(KINDS[kind], tmp_path, shard_bytes=shard_bytes)
    assert len(saved) == len(KINDS[kind])
    assert samples(saved) == samples(hr.arrow(tmp_path)) == exact(KINDS[kind])
    assert len({table.schema for table in tables(tmp_path)}) == 1


def random_value(rng, depth):
    def some():
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(3))]

    def array():
        shape = [rng.choice([0, 1, 2, 2]) for _ in range(rng.randrange(3))]
        return np.full(shape, rng.randrange(9), rng.choice(["bool", "int64", "float32"]))[()]

    leaves = [lambda: None, rng.random, lambda: rng.randrange(9), lambda: "é", lambda: b"b", array]
    nests = [some, lambda: tuple(some()), lambda: dict(zip(rng.sample(["a", "b", 0], 2), some()))]  # noqa: B905
    return rng.choice(leaves + nests * 3 * (depth > 0))()


@pytest.mark.parametrize("seed", range(25))
def test_any_drift_of_types_is_kept(tmp_path, seed):
    rng = random.Random(seed)
    values = [random_value(rng, 3) for _ in range(rng.choice([1, 2, 3, 12]))]
    save(values, tmp_path, shard_bytes=rng.choice([1, 2000, 10**6]))
    assert exact(sorted_keys(rows_of(tmp_path))) == exact(sorted_keys(values))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (picture(0, 2, 2), "is a PIL.Image.Image"),
        ({1, 2}, "is a builtins.set"),
        (decimal.Decimal(1), "is a decimal.Decimal"),
        (collections.namedtuple("Pair", "a b")(1, 2), "Pair"),
        (2**63, "is an integer that int64 cannot hold"),
        ("\ud800", "half a surrogate pair"),
        (np.array([1, None]), "is an array of objects"),
        (np.zeros(2, "M8[s]"), r"has the type datetime64\[s\]"),
        ({0.5: 1}, "has the key 0.5"),
        ({1: 1, "1": 2}, "has a number as a key, and the same number as text"),
        (dict.fromkeys(range(5000)), "more than 4,096 different keys"),
        (json.loads("[" * 30 + "]" * 30), "nested more than"),
    ],
)
def test_what_cannot_be_stored_is_named(tmp_path, value, message):
    with pytest.raises(hr.DataError, match=rf"cannot save sample 1: sample\['x'\]\[0\].*{message}"):
        save([{"x": (1,)}, {"x": (value,)}], tmp_path)
    assert samples(save([1], tmp_path)) == exact([1])  # The mended pipeline may have the folder.


def test_other_tools_read_plain_columns(tmp_path):
    def row(n):
        return {
            "n": n,
            "ids": [n] * n,
            "x": np.full(2, n, np.float32),
            "tag": (n % 2 and "a") or None,
        }

    hr.range(5).map(row).save(tmp_path, workers=0, shard_bytes=1)
    expected = [row(n) | {"x": [n, n]} for n in range(5)]
    assert pa.concat_tables(tables(tmp_path)).to_pylist() == expected
    some = hr.arrow(tmp_path, fields=["ids", "tag"], types={"ids": np.int8}, fill={"tag": ""})
    assert exact(some[2]) == exact({"ids": np.array([2, 2], np.int8), "tag": ""})
    assert hr.arrow(tmp_path / "data" / "*.arrow")[3]["ids"] == [3, 3, 3]


def test_the_released_format_is_read():
    assert exact(rows_of(ROOT / "tests" / "fixtures" / "saved_v1")) == exact(VARIED)


def test_check_finds_no_fault_in_a_saved_folder():
    command = [COMMAND, "check", ROOT / "tests" / "fixtures" / "saved_v1"]
    assert "arrow: 1 file, 2 records" in subprocess.check_output(command, text=True)


def test_an_indexed_pipeline_keeps_its_order_on_any_workers(tmp_path, service):
    dataset = hr.range(10_000).shuffle().random_map(lambda n, rng: (n, rng.random()))
    dataset.save(tmp_path / "local", seed=3, workers=2, shard_bytes="50kB")
    dataset.save(tmp_path / "pool", seed=3, service=service, shard_bytes="50kB")
    assert rows_of(tmp_path / "pool") == read(dataset, seed=3, workers=0)
    assert len(tables(tmp_path / "pool")) > 3
    assert contents(tmp_path / "local") == contents(tmp_path / "pool")


def test_lanes_give_the_samples_that_a_loader_does(tmp_path):
    dataset = hr.range(3000).flat_map(lambda n: [{"ids": np.full(n % 7, n)}]).pack("ids", 16)
    saved = dataset.save(tmp_path / "packed", workers=0)
    assert sorted(map(repr, samples(saved)[1])) == sorted(map(repr, samples(dataset)[1]))
    odd = hr.range(3000).filter(lambda n: n % 2)
    assert read(odd.save(tmp_path / "odd", workers=0, lanes=1)) == list(range(1, 3000, 2))
    assert read(odd.repeat().take(3).save(tmp_path / "few", workers=0)) == [1, 3, 5]


def test_a_finished_folder_is_only_read(tmp_path):
    log, folder = tmp_path / "log", tmp_path / "saved"
    dataset = hr.range(5).map(lambda n: note(log, n))
    dataset.save(folder, workers=0)
    before = contents(folder)
    assert read(dataset.save(folder, workers=0)) == list(range(5)) and len(notes(log)) == 5
    others = [
        (hr.range(6).map(lambda n: note(log, n)), {}, "the data"),
        (dataset, {"seed": 1}, "the stages"),
        (hr.range(5).map(lambda n: note(log, -n)), {}, "your code"),
    ]
    for other, options, part in others:
        with pytest.raises(
            hr.FailedPrecondition, match=f"another pipeline, which differs in {part}"
        ):
            other.save(folder, workers=0, **options)
    assert contents(folder) == before


@pytest.mark.parametrize("name", ["notes.txt", "data/0.arrow", ".unfinished/x", "headrace.json"])
def test_a_folder_with_other_files_is_left_alone(tmp_path, name):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_text("mine")
    with pytest.raises(hr.Error, match=r"save\(\) did not write"):
        save([1], tmp_path)
    assert contents(tmp_path) == {name: b"mine"}


def test_a_file_that_appears_meanwhile_is_not_replaced(tmp_path):
    folder = tmp_path / "saved"
    dataset = hr.range(1).map(lambda _: (folder / "state.json").write_text("mine"))
    with pytest.raises(hr.FailedPrecondition, match=r"state\.json is in the way"):
        dataset.save(folder, workers=0)
    assert (folder / "state.json").rename(tmp_path / "moved").read_text() == "mine"
    assert read(dataset.save(folder, workers=0)) == [4]


@pytest.mark.parametrize(
    ("dataset", "options", "message"),
    [
        (hr.range(3).repeat(), {}, "never ends"),
        (hr.mix([hr.range(3).repeat(), hr.range(3)], stop="all"), {}, "never ends"),
        (hr.range(3), {"folder": "s3://bucket/x"}, "a local or a mounted disk"),
        (hr.range(3), {"folder": 3}, "folder must be a path"),
        (hr.range(3), {"shard_bytes": 0}, "shard_bytes must be at least 1"),
        (hr.range(3), {"rank": 0}, "unexpected keyword argument 'rank'"),
    ],
)
def test_bad_arguments_are_named(tmp_path, dataset, options, message):
    with pytest.raises(hr.Error, match=message):
        dataset.save(**{"folder": tmp_path / "saved"} | options)
    assert not [*tmp_path.iterdir()]


def test_a_damaged_or_newer_folder_is_named(tmp_path):
    save([1, 2, 3], folder := tmp_path / "saved", shard_bytes=1)
    manifest = (folder / "headrace.json").read_text()
    (folder / "headrace.json").write_text(manifest.replace('"version": 1', '"version": 2'))
    with pytest.raises(hr.DataError, match=r"headrace\.json has format version 2"):
        hr.arrow(folder)
    (folder / "headrace.json").write_text(manifest)
    shard = folder / "data" / "000001.arrow"
    shard.write_bytes(pa.ipc.open_stream(shard).schema.serialize())
    with pytest.raises(hr.DataError, match=r"000001\.arrow is not as it was saved"):
        hr.arrow(folder)


def test_folders_that_store_their_samples_differently_are_not_confused(tmp_path):
    save([{"x": [1]}], tmp_path / "a")
    save([{"x": np.arange(n)} for n in (1, 2)], tmp_path / "b")
    with pytest.raises(hr.DataError, match=r"were not saved together.*concatenate"):
        hr.arrow([tmp_path / "a", tmp_path / "b"])
    shutil.copytree(tmp_path / "a", tmp_path / "c")
    assert read(hr.arrow([tmp_path / "a", tmp_path / "c"])) == [{"x": [1]}] * 2


def test_metadata_that_lies_gives_samples_or_an_error(tmp_path):
    save(VARIED, tmp_path / "saved")
    [table] = tables(tmp_path / "saved")
    intact = table.schema.metadata[b"headrace"].decode()
    words = ["LIST", "TUPLE", "DICT", "ONE_OF", "SHAPED", "SCALAR", "uint8", "str", "bfloat16"]
    rng, refused = random.Random(0), 0
    for _ in range(80):
        lying = table.replace_schema_metadata({"headrace": intact.replace(*rng.sample(words, 2))})
        with pa.ipc.new_stream(tmp_path / "a.arrow", lying.schema) as writer:
            writer.write_table(lying)
        try:
            assert len(rows_of(tmp_path / "a.arrow")) == len(VARIED)
        except hr.DataError as error:
            refused += "a.arrow" in str(error) or pytest.fail(str(error))
    assert refused > 20


def test_a_full_disk_is_named(tmp_path):
    script = """
        import resource, sys
        import headrace as hr
        dataset = hr.range(100_000)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))
        try:
            dataset.save(sys.argv[1], workers=0)
        except hr.ResourceExhausted as error:
            print(error)
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        print(len(dataset.save(sys.argv[1], workers=0)))
    """
    error, length = run_script(tmp_path, script, tmp_path / "saved").splitlines()
    assert error.startswith(f"save: cannot write {tmp_path}/saved") and length == "100000"


def test_progress_is_logged(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("headrace._base.progress._BAR_SECONDS", 0)
    monkeypatch.setattr("headrace._base.progress._FIRST_NOTICE_SECONDS", 0)
    hr.range(4).save(tmp_path)
    assert f"saving {tmp_path} (25% so far)" in caplog.text
