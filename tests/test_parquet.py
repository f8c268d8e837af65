"""Parquet files on disk. test_storage.py reads them remotely."""

import datetime
import decimal
import gzip
import io
import itertools
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace as hr
from support import picture, plain, read, run_script


def write(path, columns, **options):
    pq.write_table(pa.table(columns), path, **options)
    return path


def rows(dataset):
    return read(dataset, lanes=1, workers=0)


def same(ours, expected):
    if type(ours) is not type(expected):
        return False
    if isinstance(expected, dict):
        return same(list(ours.items()), list(expected.items()))
    if isinstance(expected, list | tuple):
        return len(ours) == len(expected) and all(map(same, ours, expected))
    if isinstance(expected, np.ndarray | np.generic):
        return ours.dtype == expected.dtype and np.array_equal(ours, expected)
    return ours == expected


def i16(*items):
    return np.array(items, np.int16)


LARGE = 2**62 + 1
NANOS = 1_700_000_000_123_456_789
# A type, what is written, and what is read if that differs.
COLUMNS = {
    "int64": (pa.int64(), [LARGE, None, -1]),
    "uint64": (pa.uint64(), [np.uint64(2**64 - 1), None, np.uint64(0)]),
    "int8": (pa.int8(), [np.int8(-1), np.int8(2), np.int8(3)]),
    "float16": (pa.float16(), [np.float16(0.1), None, np.float16(2)]),
    "float32": (pa.float32(), [np.float32(0.1), np.float32(np.inf), None]),
    "float64": (pa.float64(), [0.1, None, 3.0]),
    "bool": (pa.bool_(), [True, None, False]),
    "text": (pa.large_string(), ["é", None, ""]),
    "bytes": (pa.binary(), [b"\xff", None, b""]),
    "category": (pa.dictionary(pa.int8(), pa.string()), ["a", None, "a"]),
    "nothing": (pa.null(), [None, None, None]),
    "decimal": (pa.decimal128(30, 10), [decimal.Decimal("12345678901234567890.0123456789")] * 3),
    "date": (pa.date32(), [datetime.date(2024, 2, 29), None, datetime.date(1, 1, 1)]),
    "instant": (
        pa.timestamp("ns", "Asia/Tokyo"),
        [NANOS, None, 0],
        [np.datetime64(NANOS, "ns"), None, np.datetime64(0, "ns")],
    ),
    "duration": (pa.duration("ms"), [5] * 3, [np.timedelta64(5, "ms")] * 3),
    "clock": (pa.time64("ns"), [7] * 3, [np.timedelta64(7, "ns")] * 3),
    "uuid": (pa.uuid(), [bytes(16), None, bytes(16)], [uuid.UUID(int=0), None, uuid.UUID(int=0)]),
    "list": (pa.list_(pa.int16()), [[1, 2], None, []], [i16(1, 2), None, i16()]),
    "gaps": (
        pa.large_list(pa.int16()),
        [[1, None], [2], [3]],
        [[np.int16(1), None], i16(2), i16(3)],
    ),
    "flags": (pa.list_(pa.bool_()), [[True]] * 3, [np.array([True])] * 3),
    "ragged": (
        pa.list_(pa.list_(pa.int16())),
        [[[1], [2, 3]], [], [None, [4]]],
        [[i16(1), i16(2, 3)], [], [None, i16(4)]],
    ),
    "boxes": (
        pa.list_(pa.list_(pa.int16(), 2)),
        [[[1, 2], [3, 4]], [], [[5, 6]]],
        [i16([1, 2], [3, 4]), i16().reshape(0, 2), i16([5, 6])],
    ),
    "tensor": (
        pa.fixed_shape_tensor(pa.int16(), [2, 1]),
        [[1, 2], [3, 4], [5, 6]],
        [i16([1], [2]), i16([3], [4]), i16([5], [6])],
    ),
    "words": (pa.list_(pa.string()), [["a", None], [], None]),
    "struct": (
        pa.struct({"n": pa.int8(), "ids": pa.list_(pa.int16())}),
        [{"n": 1, "ids": [2]}, None, {"n": None, "ids": None}],
        [{"n": np.int8(1), "ids": i16(2)}, None, {"n": None, "ids": None}],
    ),
    "turns": (pa.list_(pa.struct({"role": pa.string()})), [[{"role": "a"}, None], None, []]),
    "map": (pa.map_(pa.string(), pa.int8()), [[("a", np.int8(1))], None, [("b", None)]]),
}


@pytest.mark.parametrize("group_rows", [1, 3])
def test_no_column_is_retyped(tmp_path, group_rows):
    columns = {name: pa.array(column[1], column[0]) for name, column in COLUMNS.items()}
    path = write(tmp_path / "a.parquet", columns, row_group_size=group_rows)
    samples = read(hr.parquet(path), lanes=1, workers=1)
    for name, column in COLUMNS.items():
        ours = [sample[name] for sample in samples]
        assert same(ours, column[-1]), (name, ours)


def test_sparks_timestamps_keep_their_far_years(tmp_path):
    times = [datetime.datetime(9999, 12, 31, 1, 2, 3, 4), datetime.datetime(1500, 1, 1)]
    as_spark = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    write(tmp_path / "a.parquet", {"t": times}, **as_spark)
    write(tmp_path / "b.parquet", {"t": times})
    assert same(rows(hr.parquet(tmp_path)), [{"t": np.datetime64(t, "us")} for t in times * 2])


def test_empty_row_groups_are_passed_over(tmp_path):
    schema = pa.schema({"n": pa.int64()})
    with pq.ParquetWriter(tmp_path / "a.parquet", schema) as writer:
        for numbers in ([], [1], [], [2]):
            writer.write_table(pa.table({"n": numbers}, schema))
    assert rows(hr.parquet(tmp_path)) == [{"n": 1}, {"n": 2}]


def test_row_groups_are_shuffled_batched_and_resumed(tmp_path, service):
    for part in range(3):
        ids = np.arange(100, dtype=np.int32) + 100 * part
        columns = {"id": ids, "text": ids.astype(str), "x": list(np.outer(ids, [1.0, 2.0]))}
        write(tmp_path / f"{part}.PARQUET", columns, row_group_size=30)
    dataset = hr.parquet(tmp_path, fields=["x", "id"]).shuffle().batch(8)
    whole = read(dataset, service=service)
    assert sorted(np.concatenate([batch["id"] for batch in whole])) == list(range(300))
    assert list(whole[0]) == ["x", "id"] and whole[0]["id"].dtype == np.int32
    assert np.array_equal(whole[0]["x"], np.outer(whole[0]["id"], [1, 2]))
    with hr.Loader(dataset, service=service) as loader:
        first = list(itertools.islice(loader, 11))
        state = loader.state_dict()
    with hr.Loader(dataset, service=service) as loader:
        loader.load_state_dict(state)
        assert plain(first + list(loader)) == plain(whole)

    write(tmp_path / "1.PARQUET", columns, row_group_size=31)
    changed = hr.parquet(tmp_path, fields=["x", "id"]).shuffle().batch(8)
    with hr.Loader(changed, service=service) as loader, pytest.raises(ValueError, match="PARQUET"):
        loader.load_state_dict(state)


def test_an_image_column_of_hugging_face_is_decoded(tmp_path):
    file = io.BytesIO()
    picture(0, 9, 7).save(file, "PNG")
    write(tmp_path / "a.parquet", {"image": [{"bytes": file.getvalue(), "path": None}] * 2})
    dataset = hr.parquet(tmp_path).map(lambda row: row["image"]).decode_image("bytes").batch(2)
    [batch] = read(dataset, workers=1)
    assert np.array_equal(batch["bytes"][1], picture(0, 9, 7))


def test_files_may_differ_in_how_they_store_the_same_columns(tmp_path):
    write(tmp_path / "0.parquet", {"a": pa.nulls(1), "a.b": [1]})
    write(tmp_path / "1.parquet", {"a.b": [2], "a": pa.array(["x"], pa.large_string())})
    write(tmp_path / "2.parquet", {"a": pa.array(["y"]).dictionary_encode(), "a.b": [3]})
    pq.ParquetWriter(tmp_path / "3.parquet", pq.read_schema(tmp_path / "2.parquet")).close()
    expected = [{"a": None, "a.b": 1}, {"a": "x", "a.b": 2}, {"a": "y", "a.b": 3}]
    assert same(rows(hr.parquet(tmp_path)), expected)
    assert rows(hr.parquet(tmp_path / "3.parquet")) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fields": ["c"]}, "has no column 'c'; it has 'a', 'b'"),
        ({"fields": "a"}, "a list of column names"),
        ({"fields": []}, "fields is empty"),
        ({"fields": ["a", "a"]}, "names 'a' twice"),
        ({"max_depth": 2}, "column 'b' of .* is nested deeper than max_depth"),
        ({"max_decompressed_bytes": 10}, "max_decompressed_bytes is 10"),
        ({"storage_options": "anon"}, "storage_options must be a dict"),
    ],
)
def test_bad_arguments_are_named(tmp_path, options, message):
    path = write(tmp_path / "a.parquet", {"a": [1], "b": [{"c": {"d": 1}}]})
    with pytest.raises(hr.Error, match=f"^parquet: .*{message}"):
        hr.parquet(path, **options)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: data[:-20], "is truncated"),
        (lambda data: b"a,b\n1,2\n", "is not a Parquet file: it starts with b'a,b"),
        (gzip.compress, "compressed with gzip"),
        (lambda data: data[:-8] + b"\xff\xff\xff\x7fPAR1", "claims a footer"),
        (lambda data: data[:-200] + b"\xff" * 192 + data[-8:], "damaged footer"),
        (lambda data: data[:-4] + b"PARE", "encrypted"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, damage, cause):
    path = write(tmp_path / "a.parquet", {"a": [1]}, store_schema=False)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(hr.DataError, match=f"^parquet: {path} .*{cause}"):
        hr.parquet(path)


def test_a_bad_page_or_row_is_named(tmp_path, service):
    options = {"row_group_size": 4, "compression": None, "write_statistics": False}
    texts = [f"text {i}" for i in range(8)]
    path = write(tmp_path / "a.parquet", {"t": texts}, write_page_checksum=True, **options)
    path.write_bytes(path.read_bytes().replace(b"text 6", b"text X"))
    with pytest.raises(hr.DataError, match=r"a\.parquet, row group 1 .*checksum"):
        read(hr.parquet(path), service=service)

    write(path, {"t": texts}, **options)
    path.write_bytes(path.read_bytes().replace(b"text 6", b"text \xff"))
    with pytest.raises(hr.DataError, match=r"sample 2 .*row group 1 .*column 't' has a bad value"):
        read(hr.parquet(path), service=service)

    write(path, {"t": ["a", "b" * 2000, "c"]}, row_group_size=2)
    with pytest.raises(hr.DataError, match=r"sample 1 .*row group 0 .*max_record_bytes is 1000"):
        read(hr.parquet(path, max_record_bytes="1kB"), service=service)


def test_damage_anywhere_gives_rows_or_an_error(tmp_path):
    columns = {name: pa.array(column[1], column[0]) for name, column in COLUMNS.items()}
    path = write(tmp_path / "a.parquet", columns, compression=None, store_schema=False)
    intact = np.fromfile(path, np.uint8)
    rng = np.random.default_rng(0)
    refused = 0
    for _ in range(150):
        damaged = intact.copy()
        damaged[rng.integers(len(intact))] ^= rng.integers(1, 256, dtype=np.uint8)
        damaged.tofile(path)
        try:
            # Through a URL, so that the footer's offsets are used too.
            assert len(rows(hr.parquet(f"local://{path}"))) == 3
        except hr.DataError:
            refused += 1
    assert refused > 50


def test_a_file_that_has_changed_is_refused(tmp_path):
    path = write(tmp_path / "a.parquet", {"a": [1]})
    dataset = hr.parquet(path)
    write(path, {"a": [2]})
    with pytest.raises(hr.FailedPrecondition, match="has changed since"):
        rows(dataset)


@pytest.mark.parametrize("is_repeated", [False, True])
def test_a_large_row_group_is_not_held_in_memory(tmp_path, is_repeated):
    rng = np.random.default_rng(0)
    cells = [rng.bytes(2**17)] * 512 if is_repeated else [rng.bytes(2**14) for _ in range(4096)]
    path = write(tmp_path / "a.parquet", {"a": cells}, compression=None, write_batch_size=16)
    assert pq.read_metadata(path).num_row_groups == 1
    before = pa.total_allocated_bytes()
    with hr.Loader(hr.parquet(path), workers=0) as loader:
        held = [pa.total_allocated_bytes() - before for _ in loader]
    assert len(held) == len(cells) and max(held) < 16 * 2**20


def test_missing_packages_are_named_with_their_command(tmp_path):
    script = """
        import sys
        sys.modules.update(pyarrow=None, fsspec=None)
        import headrace as hr
        for source in (hr.parquet, hr.image_folder):
            try:
                source("s3://bucket/x")
            except hr.ModuleError as error:
                print(error)
    """
    output = run_script(tmp_path, script)
    assert "`pip install pyarrow`" in output and "`pip install fsspec s3fs`" in output
