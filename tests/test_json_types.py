"""types=, fill= and the other options that give JSON records one form."""

import json
import math
import random

import numpy as np
import pytest

import headrace as hr
from support import plain, read


@pytest.fixture
def source(tmp_path):
    def source(*records, **options):
        lines = (record if isinstance(record, str) else json.dumps(record) for record in records)
        (tmp_path / "a.jsonl").write_text("".join(f"{line}\n" for line in lines))
        return hr.jsonl(tmp_path / "a.jsonl", **options)

    return source


@pytest.mark.parametrize("options", [{}, {"index": False, "split_bytes": 50_000}])
def test_a_key_with_floats_at_the_start_has_floats_wherever_a_reader_begins(source, options):
    scores = [0, 1, 0.5] + [1] * 3000
    records = [{"n": n, "y": y, "meta": {"y": y}, "pair": [n, 0.5]} for n, y in enumerate(scores)]
    dataset = source(*records, **options)
    rows = sorted(read(dataset), key=lambda row: row["n"])
    assert rows == records
    kinds = {(type(r["n"]), type(r["y"]), type(r["meta"]["y"]), type(r["pair"][0])) for r in rows}
    assert kinds == {(int, float, float, int)}
    assert {batch["y"].dtype.name for batch in read(dataset.batch(2))} == {"float64"}


def test_widening_changes_no_value_and_can_be_refused(source):
    assert repr(read(source({"y": 0.5}, {"y": 2**53 + 1}))[1]) == repr({"y": 2**53 + 1})
    assert repr(read(source({"y": 0.5}, {"y": 1}, types={"y": object}))[1]) == "{'y': 1}"


def test_hashes_on_both_sides_of_2_to_the_63_batch(source):
    batches = read(source({"h": 5}, {"h": 6}, {"h": 7}, {"h": 2**63 + 5}).batch(2))
    assert [batch["h"].dtype.name for batch in batches] == ["uint64", "uint64"]
    assert plain(batches) == [{"h": [5, 6]}, {"h": [7, 2**63 + 5]}]


@pytest.mark.parametrize(
    ("kind", "values", "expected"),
    [
        (float, [1, 0.5, "2.5", True, 2**70, math.inf], [1.0, 0.5, 2.5, 1.0, 2.0**70, math.inf]),
        (int, [1, 2.0, str(2**62 + 1), False], [1, 2, 2**62 + 1, 0]),
        (bool, [True, 0, 1.0, "false"], [True, False, True, False]),
        (str, ["a", 7, 0.5, True, 2**70, [1]], ["a", "7", "0.5", "true", str(2**70), ["1"]]),
        (np.float32, [1, 0.1], [np.float32(1), np.float32(0.1)]),
        ("uint64", [1, 2**64 - 1], [np.uint64(1), np.uint64(2**64 - 1)]),
    ],
)
def test_types_convert_values(source, kind, values, expected):
    rows = read(source(*({"x": value} for value in values), types={"x": kind}))
    assert repr([row["x"] for row in rows]) == repr(expected)


@pytest.mark.parametrize(
    ("record", "kind", "words"),
    [
        ({"x": 1.5}, int, "key 'x': '1.5' cannot be read as int64"),
        ({"x": 1e17}, int, "cannot be read as int64"),
        ({"x": [1, 256]}, np.uint8, "'256' cannot be read as uint8"),
        ({"x": 1e39}, np.float32, "cannot be read as float32"),
        ({"x": 2}, bool, "cannot be read as bool"),
        ({"x": "one"}, float, "'one' cannot be read as float64"),
        ({"x": [1, None]}, float, "a null in a list"),
        ({"x": {}}, str, "an object cannot be read as str"),
        ({"x": None}, int, "'x' is null; fill="),
        ({}, int, "lacks the key 'x', which types= names; fill="),
        ([1], int, "not a JSON object"),
    ],
)
def test_a_value_that_does_not_convert_is_a_bad_record(source, record, kind, words):
    dataset = source({"x": 1}, record, {"x": 1}, types={"x": kind})
    with pytest.raises(hr.DataError, match=rf"line 2 .*{words}"):
        read(dataset)
    assert len(read(dataset.skip_errors(max_fraction=1))) == 2


def test_lists_become_arrays_as_numpy_makes_them(source):
    rng = random.Random(0)
    shapes = [[rng.randint(1, 4) for _ in range(rng.randint(1, 4))] for _ in range(50)]
    lists = [
        np.arange(math.prod(shape)).reshape(shape).tolist() for shape in [*shapes, [2, 0], [0]]
    ]
    rows = read(source(*({"x": each} for each in lists), types={"x": np.int16}))
    for row, each in zip(rows, lists, strict=True):
        np.testing.assert_array_equal(row["x"], np.array(each, np.int16), strict=True)
    [row] = read(source({"x": [[1], [2, 3]]}, types={"x": np.float32}))
    assert [(item.dtype, item.tolist()) for item in row["x"]] == [("f4", [1]), ("f4", [2, 3])]


def test_types_reach_into_objects_and_lists_of_them(source):
    record = {"meta": {"y": 1, "z": 1}, "boxes": [{"area": 2}, {"area": 3}]}
    [row] = read(source(record, types={"meta": {"y": float}, "boxes": {"area": str}}))
    assert repr(row) == repr({"meta": {"y": 1.0, "z": 1}, "boxes": [{"area": "2"}, {"area": "3"}]})


@pytest.mark.parametrize("fields", [None, ["t", "y", "url", "tags"]])
def test_fill_replaces_what_is_missing_or_null(source, fields):
    records = [{"t": "a", "y": 1, "tags": [7]}, {"t": "b", "y": None, "url": "u"}]
    fill = {"y": math.nan, "url": None, "tags": []}
    dataset = source(*records, fields=fields, fill=fill, types={"tags": np.int32})
    [batch] = read(dataset.padded_batch(2))
    np.testing.assert_array_equal(batch.pop("y"), np.array([1, math.nan]), strict=True)
    assert batch["tags"].dtype == np.int32
    assert plain(batch) == {"t": ["a", "b"], "url": [None, "u"], "tags": [[7], [0]]}
    with pytest.raises(hr.DataError, match="fill="):
        read(source(*records, fields=fields).batch(2))


def test_records_with_many_values_follow_the_same_rules(source):
    many = {f"k{i}": i for i in range(20_000)}
    record = many | {"rows": [[1], [2, 3]], "names": [1, 2], "none": None}
    fill = {"none": {"a": [1]}, "absent": [["b"]]}
    [row] = read(source(record, types={"rows": float, "names": str}, fill=fill))
    assert plain(row) == many | {"rows": [[1], [2, 3]], "names": ["1", "2"]} | fill


def test_half_a_surrogate_pair_counts_only_where_it_is_read(source):
    record = {"text": "fine 😀 \\ud83d", "cut": ["\ud83d", "\ude00\ud83d😀"], "\ud83d": math.nan}
    assert read(source(record, fields=["text"])) == [{"text": record["text"]}]
    for options in {}, {"fields": ["cut"]}, {"fields": ["cut"], "types": {"cut": str}}:
        with pytest.raises(hr.DataError, match=r"lone surrogate.*surrogates='replace'"):
            read(source(record, **options))
    [row] = read(source(record, surrogates="replace"))
    assert (row["cut"], [*row][-1]) == (["\ufffd", "\ufffd\ufffd😀"], "\ufffd")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"types": {"a": list}}, "int, float, bool or str"),
        ({"types": [int]}, "a dict"),
        ({"types": {"a": int}, "fill": {"a": 0.5}}, r"fill\['a'\]: '0.5' cannot be read as int64"),
        ({"fill": {"a": b""}}, "a value that JSON can hold"),
        ({"surrogates": "keep"}, "'error', 'replace'"),
    ],
)
def test_bad_options_are_refused(source, options, words):
    with pytest.raises((hr.InvalidArgument, hr.InvalidType), match=words):
        source({}, **options)
