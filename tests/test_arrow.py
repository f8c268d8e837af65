"""Arrow files, as pyarrow writes them. frameworks/test_saved_datasets.py has `save_to_disk`."""

import json
import os
import random
import subprocess

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import headrace as hr
from arrow_tables import random_table, write_arrow
from column_support import assert_batches_as_its_samples, exact, outcome, picked_at_random
from headrace._formats.values import rows_of
from storage_servers import WebServer
from support import COMMAND, plain, read, run_script
from test_parquet import COLUMNS, same


def all_rows(dataset):
    return [dataset[i] for i in range(len(dataset))]


def write_at_random(path, table, rng):
    form, codec = rng.choice(["stream", "file"]), rng.choice([None, None, "lz4", "zstd"])
    return write_arrow(path, table, form, rng.choice([None, 1, 7, 64]), compression=codec)


@pytest.mark.parametrize("form", ["stream", "file"])
@pytest.mark.parametrize("batch_rows", [1, 3])
def test_values_are_those_of_parquet(tmp_path, service, form, batch_rows):
    columns = {name: pa.array(column[1], column[0]) for name, column in COLUMNS.items()}
    path = write_arrow(tmp_path / "a.arrow", columns, form, batch_rows)
    samples = read(hr.arrow(path), service=service)
    for name, column in COLUMNS.items():
        ours = [sample[name] for sample in samples]
        assert same(ours, column[-1]), (name, ours)


@pytest.mark.parametrize("seed", range(150))
def test_random_tables_give_their_values_and_batch_as_their_rows_do(tmp_path, seed):
    rng = random.Random(seed)
    table = random_table(rng)
    dataset = hr.arrow(write_at_random(tmp_path / "a.arrow", table, rng))
    expected = rows_of(*table.to_batches())
    assert exact(all_rows(dataset)) == exact(expected)
    assert_batches_as_its_samples(picked_at_random(dataset, rng), rng)


def test_a_shuffle_is_global_and_resumes(tmp_path, service):
    for part in range(3):
        ids = np.arange(100) + 100 * part
        write_arrow(tmp_path / f"{part}.arrow", {"id": ids, "text": ids.astype(str)}, batch_rows=30)
    dataset = hr.arrow(tmp_path).shuffle().batch(8)
    expected = hr.range(300).shuffle().batch(8)
    with hr.Loader(dataset, service=service, rank=1, world_size=2) as loader:
        assert len(loader) == 19
        batch = next(iter(loader))
        state = loader.state_dict()
    assert batch["id"].tolist() == expected[1].tolist() == [*map(int, batch["text"])]
    with hr.Loader(dataset, service=service) as loader:
        loader.load_state_dict(state)
        assert [batch["id"].tolist() for batch in loader] == plain(all_rows(expected)[2:])


def test_fields_types_and_fill_unify_files(tmp_path):
    write_arrow(tmp_path / "0.arrow", {"n": pa.array([1], pa.int8()), "unused": [[1]]})
    pyarrow.feather.write_feather(pa.table({"x": [0.5], "n": [300]}), tmp_path / "1.feather")
    dataset = hr.arrow(tmp_path, fields=["x", "n"], types={"x": np.float32}, fill={"x": 2})
    expected = [{"x": np.float32(2), "n": 1}, {"x": np.float32(0.5), "n": 300}]
    assert same(all_rows(dataset), expected)
    assert all_rows(hr.arrow(tmp_path, fields=["x"], fill={"x": 3})) == [{"x": 3}, {"x": 0.5}]


@pytest.mark.parametrize("options", [{}, {"emit_dictionary_deltas": True}])
def test_a_dictionary_may_be_replaced_or_extended(tmp_path, options):
    parts = [["a", "b"], ["a", "b", "c"], ["z"], ["z", "y"], ["z", "y"]]
    columns = [pa.array(part).dictionary_encode() for part in parts]
    batches = [pa.record_batch({"d": c, "e": c.slice(0)}) for c in columns]
    path = write_arrow(tmp_path / "a.arrow", pa.Table.from_batches(batches), **options)
    words = [word for part in parts for word in part]
    assert all_rows(hr.arrow(path)) == [{"d": word, "e": word} for word in words]


def test_old_unfinished_and_empty_streams_are_read(tmp_path):
    write_arrow(tmp_path / "0.arrow", {"n": [0]}, use_legacy_format=True)
    path = write_arrow(tmp_path / "1.arrow", {"n": [1]})
    path.write_bytes(path.read_bytes()[:-8])
    write_arrow(tmp_path / "2.arrow", {"n": pa.array([], pa.int64())}, "file")
    write_arrow(tmp_path / "3.arrow", {"n": [2]}, "file", use_legacy_format=True)
    assert all_rows(hr.arrow(tmp_path)) == [{"n": n} for n in range(3)]
    assert read(hr.arrow(tmp_path / "2.arrow").batch(2), workers=0) == []


@pytest.mark.parametrize("form", ["stream", "file"])
def test_a_url_gives_the_same_and_only_headers_are_read_to_list_it(tmp_path, service, form):
    table = {"x": list(np.arange(2**20).reshape(64, -1)), "kind": pa.array(["a"] * 64, "string")}
    table["kind"] = table["kind"].dictionary_encode()
    path = write_arrow(tmp_path / "a.arrow", table, form, batch_rows=8)
    with WebServer(tmp_path) as web:
        remote = hr.arrow(f"{web.url}/a.arrow").shuffle().batch(16)
        assert sum(end - start for _, start, end in web.sent) < path.stat().st_size * 0.6
        local = hr.arrow(path).shuffle().batch(16)
        assert exact(read(remote, service=service)) == exact(read(local, workers=0))


def save_as_hugging_face(folder, parts):
    folder.mkdir(parents=True)
    for name, numbers in parts.items():
        write_arrow(folder / name, {"n": numbers})
    write_arrow(folder / "cache-0123.arrow", {"n": [-1]})
    (folder / "state.json").write_text(
        json.dumps({"_data_files": [{"filename": n} for n in parts]})
    )


def test_state_json_chooses_and_orders_the_files(tmp_path):
    save_as_hugging_face(tmp_path / "all" / "train", {"b.arrow": [0, 1], "a.arrow": [2]})
    save_as_hugging_face(tmp_path / "all" / "test", {"a.arrow": [9]})
    (tmp_path / "all" / "dataset_dict.json").write_text('{"splits": ["train", "test"]}')

    def numbers(pattern, **options):
        return [row["n"] for row in all_rows(hr.arrow(pattern, **options))]

    assert numbers(tmp_path / "all", split="train") == numbers(tmp_path / "all/train") == [0, 1, 2]
    assert numbers(f"{tmp_path}/all/train/*.arrow") == numbers(f"{tmp_path}/all/tr*") == [0, 1, 2]
    assert numbers(f"{tmp_path}/all/train/cache-*") == [-1]
    with WebServer(tmp_path) as web:
        assert numbers(f"{web.url}/all", split="test") == [9]
    for split, problem in ((None, "choose one with split="), ("dev", "there is no 'dev'")):
        with pytest.raises(hr.InvalidArgument, match=rf"splits \['train', 'test'\]; {problem}"):
            hr.arrow(tmp_path / "all", split=split)
    with pytest.raises(hr.InvalidArgument, match=r"has no dataset_dict\.json"):
        hr.arrow(tmp_path / "all/train", split="train")
    (tmp_path / "all/train/a.arrow").unlink()
    with pytest.raises(hr.NotFound, match=r"train/a\.arrow does not exist"):
        hr.arrow(tmp_path / "all/train")
    (tmp_path / "all/test/state.json").write_text('{"_data_files": [')
    with pytest.raises(hr.DataError, match=r"test/state\.json cannot be read"):
        hr.arrow(tmp_path / "all/test")


@pytest.mark.parametrize(
    ("form", "damage", "cause"),
    [
        ("stream", lambda data: b"", "it is empty"),
        ("stream", lambda data: data[:-20], "it is truncated"),
        ("stream", lambda data: data[:50], "it is truncated"),
        ("stream", lambda data: data + data, "its stream ends at byte"),
        ("stream", lambda data: b"a,b\n1,2\n", "not an Arrow file: it starts with .a,b"),
        ("stream", lambda data: b"PAR1" + data, "it is a Parquet file"),
        ("file", lambda data: data[:-20], "lacks the footer"),
        ("file", lambda data: data[:-10] + b"\xff\xff\xff\x7fARROW1", "claims a footer"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, form, damage, cause):
    path = write_arrow(tmp_path / "a.arrow", {"a": [1, 2, 3]}, form)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(hr.DataError, match=f"^arrow: {path}: .*{cause}"):
        hr.arrow(path)


def int32s(*numbers):
    return np.array(numbers, np.int32).tobytes()


@pytest.mark.parametrize(
    ("column", "before", "after", "cause"),
    [
        (["a", "bc", "def"], int32s(0, 1, 3, 6), int32s(0, 1, 2**30, 6), "outside its buffer"),
        ([[7], [7, 7], [7]], int32s(0, 1, 3, 4), int32s(0, 1, -5, 4), "outside its buffer"),
        (["a", "bc", "def"], b"abcdef", b"a\xffcdef", "not UTF-8"),
        (pa.array([*"xyz"]).dictionary_encode(), int32s(1, 2, 0), int32s(9, -1, 0), "outside"),
    ],
)
def test_a_bad_value_is_named_and_can_be_skipped(tmp_path, column, before, after, cause):
    path = write_arrow(tmp_path / "a.arrow", {"t": column})
    head, _, tail = path.read_bytes().rpartition(before)
    path.write_bytes(head + after + tail)
    [error] = outcome(hr.arrow(path).padded_batch(3))
    assert f"sample 1 ({path}): column 't' has a bad value" in error and cause in error
    assert 1 <= len(read(hr.arrow(path).skip_errors(1), workers=0)) < 3


@pytest.mark.parametrize("seed", range(12))
def test_damage_anywhere_gives_rows_or_an_error_that_names_the_file(tmp_path, seed):
    rng = random.Random(seed)
    intact = write_at_random(tmp_path / "a.arrow", random_table(rng, 9), rng).read_bytes()
    errors = []
    for number in range(60):
        damaged = bytearray(intact)
        for _ in range(rng.choice([1, 1, 3])):
            damaged[rng.randrange(len(intact))] = rng.choice([0, 1, 127, 255, rng.randrange(256)])
        (path := tmp_path / f"{number}.arrow").write_bytes(damaged)
        try:
            dataset = hr.arrow(path).take(20)
            all_rows(dataset)
        except (hr.DataError, hr.ResourceExhausted) as error:
            errors.append(str(path) in str(error) or error)
    assert errors and all(error is True for error in errors), errors


def test_a_file_that_is_cut_short_while_it_is_mapped_is_an_error(tmp_path):
    script = """
        import os, threading
        import numpy as np, pyarrow as pa, headrace as hr

        ids = pa.ListArray.from_arrays(np.arange(0, 2**20 + 1, 64), np.arange(2**20))
        table = pa.table({"ids": ids, "text": ["some text"] * len(ids)})
        for _ in range(10):
            with pa.ipc.new_stream("a.arrow", table.schema) as writer:
                writer.write_table(table, 1000)
            batches = hr.arrow("a.arrow").shuffle().repeat(10**6).batch(2**14)
            batches[0]
            threading.Timer(0.002, os.truncate, ["a.arrow", 5000]).start()
            try:
                for step in range(len(batches)):
                    assert (batches[step]["ids"][:, 1] % 64 == 1).all()
            except hr.DataError as error:
                print("a.arrow" in str(error))
    """
    assert run_script(tmp_path, script, cwd=tmp_path).split() == ["True"] * 10


def test_a_shuffle_keeps_compressed_batches_on_disk_and_not_in_memory(tmp_path):
    block = pa.FixedSizeListArray.from_arrays(np.zeros(2**23, np.int8), 2**13)
    parts = [pa.record_batch({"n": np.arange(1024) + 1024 * i, "x": block}) for i in range(48)]
    path = write_arrow(tmp_path / "a.arrow", pa.Table.from_batches(parts), compression="lz4")
    before = pa.total_allocated_bytes()
    batches, order = hr.arrow(path).shuffle().batch(512), hr.range(48 * 1024).shuffle().batch(512)
    for step in range(3):
        assert np.array_equal(batches[step]["n"], order[step]) and not batches[step]["x"].any()
    assert pa.total_allocated_bytes() - before < 270 * 2**20 < 48 * block.nbytes


def test_check_reads_arrow_files(tmp_path):
    write_arrow(tmp_path / "a.arrow", {"n": [1, 2], "t": ["a", "b"]})
    os.rename(write_arrow(tmp_path / "b.arrow", {"t": ["good", "soon"]}), bad := tmp_path / "b")
    bad.write_bytes(bad.read_bytes().replace(b"soon", b"s\xffon"))
    report = subprocess.run(
        [COMMAND, "check", tmp_path / "a.arrow", bad], capture_output=True, text=True, check=False
    ).stdout
    assert "arrow: 2 files, 4 records" in report and "1 bad record" in report


def test_parquet_points_to_arrow(tmp_path):
    with pytest.raises(hr.DataError, match=r"arrow\(\) reads"):
        hr.parquet(write_arrow(tmp_path / "a.parquet", {"a": [1]}))
    pq.write_table(pa.table({"a": [1]}), tmp_path / "a.arrow")
    with pytest.raises(hr.DataError, match=r"parquet\(\) reads"):
        hr.arrow(tmp_path / "a.arrow")
