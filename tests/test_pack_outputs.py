"""What the rows of pack() hold, and in which types."""

import itertools

import numpy as np
import pytest

import headrace as hr
from support import plain, read

ALL = ["segment_ids", "positions", "position_ids", "cu_seqlens", "max_seqlen"]


def of_lengths(*lengths):
    return hr.from_indexable([{"ids": [n] * n} for n in lengths])


def rows_of(dataset):
    return read(dataset, workers=0)


@pytest.mark.parametrize("split", [True, False])
def test_every_output_of_a_row(split):
    [row] = rows_of(of_lengths(2, 1, 3).pack("ids", 10, split=split, outputs=ALL))
    assert plain(row) == {
        "ids": [2, 2, 1, 3, 3, 3, 0, 0, 0, 0],
        "segment_ids": [1, 1, 2, 3, 3, 3, 0, 0, 0, 0],
        "positions": [0, 1, 0, 0, 1, 2, 0, 0, 0, 0],
        "position_ids": [0, 1, 0, 0, 1, 2, 0, 0, 0, 0],
        "cu_seqlens": [0, 2, 3, 6, 10],
        "max_seqlen": 4,
    }
    assert [each.dtype.name for each in row.values()] == ["int64"] * 4 + ["int32"] * 2


def test_a_token_can_cost_two_bytes():
    [batch] = rows_of(of_lengths(3, 5).pack("ids", 4, outputs={"ids": np.uint16}).batch(2))
    assert plain(batch) == {"ids": [[3, 3, 3, 5], [5, 5, 5, 5]]}
    assert batch["ids"].nbytes == 16


def test_a_cap_on_segments_ends_a_row_early():
    rows = rows_of(of_lengths(1, 1, 1, 5, 1).pack("ids", 4, max_segments=2, outputs="cu_seqlens"))
    assert plain(rows) == [
        {"ids": [1, 1, 0, 0], "cu_seqlens": [0, 1, 2, 4]},
        {"ids": [1, 5, 5, 5], "cu_seqlens": [0, 1, 4, 4]},
        {"ids": [5, 5, 1, 0], "cu_seqlens": [0, 2, 3, 4]},
    ]


@pytest.mark.parametrize("method", ["batch", "padded_batch"])
@pytest.mark.parametrize("saved", [False, True])
def test_cu_seqlens_batch_without_a_cap(tmp_path, method, saved):
    rows = of_lengths(4, 1, 1, 2, 3).pack("ids", 4, outputs=["cu_seqlens", "max_seqlen"])
    rows = rows.save(tmp_path / "rows", workers=0) if saved else rows
    [batch] = rows_of(getattr(rows, method)(4, "pad"))
    assert batch["cu_seqlens"].tolist() == [[0, 4, 4, 4], [0, 1, 2, 4], [0, 3, 4, 4], [0, 4, 4, 4]]
    assert batch["cu_seqlens"].dtype == np.int32
    assert batch["max_seqlen"].tolist() == [4, 2, 3, 4]


def test_the_first_label_of_each_segment_can_be_masked():
    samples = hr.from_indexable([{"ids": [5] * n, "labels": [5] * n} for n in (2, 3)])
    masked = {"labels": -100}
    rows = samples.pack(["ids", "labels"], 4, outputs=[], pad_value=masked, first_value=masked)
    assert plain(rows_of(rows)) == [
        {"ids": [5, 5, 5, 5], "labels": [-100, 5, -100, 5]},
        {"ids": [5, 0, 0, 0], "labels": [-100, -100, -100, -100]},
    ]


def test_a_field_named_as_an_output_is_packed_if_that_is_not_chosen():
    samples = hr.from_indexable([{"ids": [1, 2], "positions": [8, 9]}])
    [row] = rows_of(samples.pack(["ids", "positions"], 2, outputs=["segment_ids"]))
    assert plain(row) == {"ids": [1, 2], "positions": [8, 9], "segment_ids": [1, 1]}


TYPES = ["bool", "int8", "uint16", "int32", "int64", "uint64", "float32", "float64"]
VALUES = [0, 1, 2, -1, 0.5, 127, 128, 65535, 65536, 2**24 + 1, 2**31, 2**53 + 1, 2**63, -(2**63)]


def holds(dtype, value):
    if dtype.startswith("float"):
        return np.dtype(dtype).type(value).item() == value
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low <= value <= high and value == int(value)


@pytest.mark.parametrize(("given", "wanted"), [*itertools.permutations(TYPES, 2)])
def test_a_type_changes_no_value(given, wanted):
    def packed(values):
        source = hr.from_arrays({"x": np.array([values], given)})
        return rows_of(source.pack("x", len(values), outputs={"x": wanted}))[0]["x"]

    values = [value for value in VALUES if holds(given, value)]
    fitting = [value for value in values if holds(wanted, value)]
    row = packed(fitting)
    assert (row.dtype, row.tolist()) == (wanted, fitting)
    if (given, wanted) == ("float64", "float32"):  # It rounds.
        values = [1e39]
    for value in [value for value in values if value not in fitting][::3]:
        message = rf"sample 0.*field \['x'\]: it has .* at index 1, which {wanted} cannot hold"
        with pytest.raises(hr.DataError, match=message):
            packed([1, value])


def test_too_many_segments_for_their_type_are_refused():
    source = hr.from_arrays({"ids": np.ones((300, 1))})
    with pytest.raises(hr.DataError, match=r"300 segments, but segment_ids is uint8.*segments=255"):
        rows_of(source.pack("ids", 512, outputs={"segment_ids": "uint8"}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": {"ids": "uint16"}, "pad_value": -100}, r"pad_value: .*uint16.* -100"),
        ({"outputs": {"ids": "uint8"}, "first_value": {"ids": -1}}, r"first_value: .*uint8.* -1"),
        ({"outputs": {"positions": "uint8"}}, r"\['positions'\] is uint8, which cannot hold 299"),
        ({"outputs": {"cu_seqlens": "int8"}}, r"\['cu_seqlens'\] is int8, which cannot hold 300"),
        ({"outputs": {"segment_ids": "int8"}, "max_segments": 128}, "int8, which cannot hold 128"),
        ({"outputs": {"ids": "float16"}}, "must be bool, an integer type, .* not 'float16'"),
        ({"outputs": ["mask"]}, r"outputs: field \['mask'\] is not packed, and is none of"),
        ({"outputs": ["positions", "positions"]}, "named twice"),
        ({"first_value": {"labels": 0}}, r"first_value names field \['labels'\]"),
        ({"max_segments": 0}, "max_segments must be at least 1"),
        ({"too_long": "drop"}, "too_long='drop' needs split=False"),
        ({"split": False, "too_long": "alone"}, "too_long must be one of"),
        ({"split": False, "window_rows": 0}, "window_rows must be at least 1"),
    ],
)
def test_settings_that_cannot_work_are_refused_at_once(options, message):
    with pytest.raises(hr.InvalidArgument, match=f"^pack: .*{message}"):
        of_lengths(1).pack("ids", 300, **options)
