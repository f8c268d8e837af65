"""padded_batch and bucket_by_length."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import headrace as hr
from support import plain, read

LENGTHS = np.random.default_rng(0).integers(1, 40, 500).tolist()
TOKENS = hr.from_indexable([{"id": i, "tokens": np.full(n, i + 1)} for i, n in enumerate(LENGTHS)])


def padded(samples, service, *arguments, **options):
    [batch] = read(hr.from_indexable(samples).padded_batch(*arguments, **options), service=service)
    return batch


def test_arrays_and_lists_of_numbers_are_padded_and_the_rest_is_batched(service):
    samples = [
        {"ids": [1, 2, 3], "labels": np.int32([7]), "text": "abc", "n": 3, "more": ([], [0.5])},
        {"ids": [4], "labels": np.int32([8, 9]), "text": "d", "n": 1, "more": ([True], [1, 2])},
    ]
    batch = padded(samples, service, 2, pad_value={"labels": -100}, pad_to={"ids": 4})
    assert plain(batch) == {
        "ids": [[1, 2, 3, 0], [4, 0, 0, 0]],
        "labels": [[7, -100], [8, 9]],
        "text": ["abc", "d"],
        "n": [3, 1],
        "more": [[[False], [True]], [[0.5, 0], [1, 2]]],
    }
    assert (batch["ids"].dtype, batch["labels"].dtype) == (np.int64, np.int32)
    assert plain(padded([[1], [2, 3]], service, 3, "pad")) == [[1, 0], [2, 3], [1, 0]]


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        (bool, 1),
        *((name, -7) for name in ("int8", "int16", "int32", "int64")),
        *((name, 200) for name in ("uint8", "uint16", "uint32", "uint64")),
        *(("float16", value) for value in (0.1, -1e-6, 0, 1e9, -np.inf, np.nan)),
        *((name, -1.5) for name in ("float32", "float64", "complex64", "complex128")),
        (ml_dtypes.bfloat16, -1.5),
    ],
)
def test_padding_agrees_with_numpy(service, dtype, value):
    rng = np.random.default_rng(0)
    rows = [rng.integers(0, 2, rng.integers(0, 4, 3)).astype(dtype) for _ in range(9)]
    with np.errstate(over="ignore"):
        expected = np.full((9, *np.max([row.shape for row in rows], 0)), value, dtype)
    for target, row in zip(expected, rows, strict=True):
        target[tuple(map(slice, row.shape))] = row
    batch = padded(rows, service, 9, pad_value=value)
    assert (batch.dtype, batch.tobytes()) == (expected.dtype, expected.tobytes())


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        ([[1], [1, 2, 3]], {"pad_to": 2}, r"int64\[3\] in sample 1, which is longer than 2"),
        ([np.uint8([]), np.uint8([1])], {"pad_value": -1}, "uint8, which cannot hold -1"),
        ([{"a": [1]}] * 2, {"pad_value": {"b": 1}}, r"sample 0 has no field \['b'\]"),
        ([np.zeros(1), np.zeros((1, 1))], {}, "make them alike"),
    ],
)
def test_what_cannot_be_padded_is_named(service, samples, options, message):
    with pytest.raises(hr.DataError, match=message):
        padded(samples, service, 2, **options)


@pytest.mark.parametrize("length", ["tokens", lambda sample: len(sample["tokens"])])
def test_each_batch_is_of_one_bucket_and_has_its_size(service, length):
    dataset = TOKENS.bucket_by_length(length, [8, 16], [16, 8, 4], pad_to_boundary=["tokens"])
    batches = read(dataset, service=service, lanes=1)
    assert sorted(itertools.chain(*(batch["id"] for batch in batches))) == list(range(500))
    short = 0
    for batch in batches:
        lengths = (batch["tokens"] > 0).sum(1).tolist()
        assert lengths == [LENGTHS[i] for i in batch["id"]]
        [bucket] = set(np.searchsorted([8, 16], lengths))
        assert batch["tokens"].shape[1] == (8, 16, max(lengths))[bucket]
        short += len(lengths) != (16, 8, 4)[bucket]
    assert short <= 3


def test_what_has_a_length(service):
    def buckets(samples, length=None):
        dataset = hr.from_indexable(samples).bucket_by_length(length, [2], 9)
        return plain(read(dataset, service=service, lanes=1))

    assert buckets(["éé", "abc", "a"]) == [["éé", "a"], ["abc"]]
    assert buckets([(3, "a"), (1, "b")], 0) == [[[1], ["b"]], [[3], ["a"]]]
    with pytest.raises(
        hr.DataError, match=r"bucket_by_length failed on sample 0.* gives no length"
    ):
        buckets([1.5])
    with pytest.raises(hr.DataError, match=r"no field \['tokens'\]"):
        buckets([{"ids": [1]}], "tokens")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([8, 8], 2), "the boundaries must increase"),
        (([8], [2]), "1 boundaries make 2 buckets, but there are 1 batch sizes"),
        (([0], 2), "a boundary must be at least 1"),
        ((8, 2), "boundaries must be a list"),
    ],
)
def test_wrong_buckets_are_named(arguments, message):
    with pytest.raises(hr.Error, match=message):
        TOKENS.bucket_by_length("tokens", *arguments)


def random_lists(rng, depth, leaf):
    return [random_lists(rng, depth - 1, leaf) for _ in range(rng.integers(4))] if depth else leaf()


def leaves(lists, place=()):
    """Each list and each leaf, with its place."""
    yield place, lists
    if isinstance(lists, list):
        for i, item in enumerate(lists):
            yield from leaves(item, (*place, i))


@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.parametrize("kind", [int, float, str])
def test_nested_lists_become_one_array(service, depth, kind):
    rng = np.random.default_rng(depth)
    rows = [random_lists(rng, depth, lambda: kind(rng.integers(1, 9))) for _ in range(20)]
    shape = [
        max(len(item) for place, item in leaves(rows) if len(place) == axis)
        for axis in range(depth + 1)
    ]
    expected = np.full(shape, "" if kind is str else -1, object)
    for place, item in leaves(rows):
        if len(place) == depth + 1:
            expected[place] = item
    batch = padded([{"x": row} for row in rows], service, 20, pad_value=-1)
    assert batch["x"].tolist() == expected.tolist()
    assert kind is str or batch["x"].dtype == kind


def test_lists_of_arrays_pad_beside_arrays_and_empty_rows(service):
    rows = [[np.int8([1]), np.int8([2, 3])], np.int8([[4, 5]]), [], np.int8([])]
    batch = padded([{"x": row} for row in rows], service, 4, pad_to={"x": 3})["x"]
    assert (batch.dtype, batch.shape) == (np.int8, (4, 3, 2))
    assert batch[:2, :2].tolist() == [[[1, 0], [2, 3]], [[4, 5], [0, 0]]]
    assert batch.sum() == 15


def test_a_sample_that_is_a_list_and_a_list_of_images_keep_their_places(service):
    assert plain(padded([[[1], [2, 3]], [[4, 5], [6]]], service, 2)) == [
        [[1, 0], [4, 5]],
        [[2, 3], [6, 0]],
    ]
    views = padded([{"views": [np.ones((2, 2)), np.ones((1, 1))]}] * 3, service, 3)["views"]
    assert [view.shape for view in views] == [(3, 2, 2), (3, 1, 1)]
    assert padded([{"files": [b"a\0", b"b"]}], service, 1) == {"files": [[b"a\0"], [b"b"]]}


@pytest.mark.parametrize("other", [[[1], 2], [["a"], ["b"]], [[[1]], [[2]]], None])
def test_nested_lists_that_differ_in_kind_are_named(service, other):
    with pytest.raises(hr.DataError, match=r"field \['x'\].*make them alike"):
        padded([{"x": [[1]]}, {"x": other}], service, 2)
