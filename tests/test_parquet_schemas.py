"""Parquet files that differ from each other, lie in partitions, or miscount their rows."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace as hr
from support import read
from test_parquet import COLUMNS, i16, same, write


def rows(dataset):
    return read(dataset, lanes=1, workers=0)


def shards(folder, *columns):
    """A file for each, with the column "a"."""
    for number, column in enumerate(columns):
        write(folder / f"{number}.parquet", {"a": column})
    return folder


def column(folder, **options):
    return [row["a"] for row in rows(hr.parquet(folder, **options))]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([1], [2.5], [1.0, 2.5]),
        (pa.array([1], "int32"), [2], [1, 2]),
        (pa.array([1], "int8"), pa.array([200], "uint8"), [np.int16(1), np.int16(200)]),
        (pa.array(["x"], pa.string_view()), pa.array(["y"]).dictionary_encode(), ["x", "y"]),
        ([[]], pa.array([[1], None], pa.list_(pa.int16())), [i16(), i16(1), None]),
        (
            pa.array([[1, 2]], pa.list_(pa.int8(), 2)),
            pa.array([[3]], pa.large_list(pa.int16())),
            [i16(1, 2), i16(3)],
        ),
        (
            pa.array([1], pa.timestamp("us", "Asia/Tokyo")),
            pa.array([1], pa.timestamp("ns", "UTC")),
            [np.datetime64(1000, "ns"), np.datetime64(1, "ns")],
        ),
        (
            [{"r": "u", "p": None}, None],
            [{"x": 1, "p": "q"}],
            [{"r": "u", "p": None, "x": None}, None, {"r": None, "p": "q", "x": 1}],
        ),
        ([[{"n": 1}], None], [[{"n": 0.5}, None]], [[{"n": 1.0}], None, [{"n": 0.5}, None]]),
    ],
)
def test_a_column_has_the_common_type_of_all_files(tmp_path, first, second, expected):
    assert same(column(shards(tmp_path, first, second)), expected)


def test_every_type_of_column_may_be_missing_or_null_in_a_file(tmp_path):
    write(tmp_path / "0.parquet", {"int8": pa.nulls(1), "extra": [1]})
    write(tmp_path / "1.parquet", {name: pa.array(c[1], c[0]) for name, c in COLUMNS.items()})
    samples = rows(hr.parquet(tmp_path))
    assert [sample["extra"] for sample in samples] == [1, None, None, None]
    for name, expected in COLUMNS.items():
        assert same([sample[name] for sample in samples], [None, *expected[-1]]), name


def test_types_that_do_not_unify_are_refused_until_one_is_chosen(tmp_path):
    shards(tmp_path, [1], ["02"])
    with pytest.raises(hr.DataError, match=r"int64 in .*0\.parquet but string in .*1.*types="):
        hr.parquet(tmp_path)
    assert same(column(tmp_path, types={"a": int}), [1, 2])
    assert same(column(tmp_path, types={"a": str}), ["1", "02"])


def test_a_file_of_another_table_is_refused(tmp_path):
    write(shards(tmp_path, [1]) / "stats.parquet", {"mean": [0.5]})
    with pytest.raises(hr.DataError, match=r"stats\.parquet has no column in common with .*0\."):
        hr.parquet(tmp_path)


@pytest.mark.parametrize(
    ("stored", "kind", "expected"),
    [
        ([0.1, None], np.float32, [np.float32(0.1), None]),
        ([2**24 + 1], "float32", [np.float32(2**24)]),
        ([3.0], np.dtype("uint8"), [np.uint8(3)]),
        ([0, 1], bool, [False, True]),
        (["é"], bytes, ["é".encode()]),
        ([[1, 2], None, []], np.int16, [i16(1, 2), None, i16()]),
        (pa.array([[1, 2]], pa.list_(pa.int64(), 2)), np.int16, [i16(1, 2)]),
        (pa.array([[1, 2]], pa.fixed_shape_tensor(pa.int8(), [2, 1])), np.int16, [i16([1], [2])]),
    ],
)
def test_types_converts_a_column(tmp_path, stored, kind, expected):
    assert same(column(shards(tmp_path, stored), types={"a": kind}), expected)


@pytest.mark.parametrize(
    ("stored", "kind"),
    [([1.5], int), ([300], np.uint8), ([2], bool), ([[1e300]], np.float32), (["x"], float)],
)
def test_a_value_that_does_not_fit_is_named(tmp_path, stored, kind):
    with pytest.raises(hr.DataError, match=r"0\.parquet.*column 'a' has a value that cannot"):
        column(shards(tmp_path, stored), types={"a": kind})


def test_unifying_rounds_no_integer(tmp_path):
    with pytest.raises(hr.DataError, match=f"column 'a' .* float64.*{2**62 + 1}"):
        column(shards(tmp_path, [2**62 + 1], [0.5]))


def test_fill_stands_for_nulls_and_missing_columns(tmp_path):
    ids = pa.array([[1], None], pa.list_(pa.int16()))
    write(tmp_path / "0.parquet", {"w": [0.5, None], "ids": ids, "tag": ["a", None], "n": [1, 2]})
    write(tmp_path / "1.parquet", {"n": [3]})
    fields = ["w", "ids", "tag", "new"]
    with pytest.raises(hr.InvalidArgument, match=r"1\.parquet has no column 'w'.*fill="):
        hr.parquet(tmp_path, fields=fields[:3])
    fill = {"w": 1, "ids": [], "tag": None, "new": "x"}
    empty = {"w": np.float32(1), "ids": i16(), "tag": None, "new": "x"}
    assert same(
        rows(hr.parquet(tmp_path, fields=fields, types={"w": np.float32}, fill=fill)),
        [{"w": np.float32(0.5), "ids": i16(1), "tag": "a", "new": "x"}, empty, empty],
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"types": {"b": int}}, "types names 'b', but the files have only 'a', 's'"),
        ({"fill": {"b": 0}}, "fill names 'b'"),
        ({"types": {"a": list}}, r"types\['a'\] must be int, float"),
        ({"types": ["a"]}, "types must be a dict by column"),
        ({"types": {"s": int}}, "column 's' of .* is struct<n: int64>, which types= cannot"),
        ({"fill": {"a": 0.5}}, r"fill\['a'\] is 0.5, but the column is int64"),
        ({"fill": {"a": "0"}}, r"fill\['a'\] is '0', but the column is int64"),
    ],
)
def test_bad_types_and_fills_are_named(tmp_path, options, message):
    path = write(tmp_path / "a.parquet", {"a": [1], "s": [{"n": 1}]})
    with pytest.raises(hr.Error, match=f"^parquet: {message}"):
        hr.parquet(path, **options)


def test_partitions_are_columns(tmp_path):
    table = pa.table({"x": [0, 1, 2], "year": [2023, None, -1], "code": ["a/b =é", "007", "1"]})
    root = tmp_path / "lr=0.1" / "data"
    pq.write_to_dataset(table, root, ["year", "code"])

    def found(pattern, **options):
        return sorted(rows(hr.parquet(pattern, **options)), key=lambda row: row.get("x", 0))

    files = sorted(map(str, root.rglob("*.parquet")))
    for pattern in root, f"{root}/*/*/*.parquet", f"{root}/year=*", f"local://{root}/", files:
        assert same(found(pattern), table.to_pylist())
    assert found(root / "year=2023") == [{"x": 0, "code": "a/b =é"}]
    asked = found(root / "year=2023", fields=["lr", "year"], types={"lr": float})
    assert same(asked, [{"lr": 0.1, "year": 2023}])
    assert [row["year"] for row in found(root, fill={"year": 0})] == [2023, 0, -1]


def test_a_files_own_column_counts_for_more_than_its_folder(tmp_path):
    (tmp_path / "a=1").mkdir()
    shards(tmp_path / "a=1", [1.5])
    assert same(column(tmp_path), [1.5])


@pytest.mark.parametrize("count", [0, 5, 60])
def test_the_pages_settle_a_wrong_count_of_rows(tmp_path, count):
    path = write(tmp_path / "a.parquet", {"a": range(37)}, store_schema=False)
    data = path.read_bytes()
    # Thrift has a count as the mark of its field, 0x16, and twice its value.
    of_file = data.index(b"\x16\x4a\x19\x1c") + 1
    of_group = data.rindex(b"\x16\x4a") + 1
    path.write_bytes(data[:of_file] + bytes([2 * count]) + data[of_file + 1 :])
    assert pq.read_metadata(path).num_rows == count
    assert column(path) == list(range(37))

    path.write_bytes(data[:of_group] + bytes([2 * count]) + data[of_group + 1 :])
    assert pq.read_metadata(path).row_group(0).num_rows == count
    with pytest.raises(hr.DataError, match=r"a\.parquet has a damaged footer: its counts of rows"):
        hr.parquet(path)
