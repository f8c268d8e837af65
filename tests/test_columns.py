"""Blocks of columns give exactly the batches that their rows would."""

import collections
import random

import numpy as np
import pytest

import headrace as hr
from column_support import assert_batches_as_its_samples, outcome, picked_at_random

Pair = collections.namedtuple("Pair", "left right")
TYPES = ["bool", "int8", "uint16", "int32", "int64", "float16", "float32", "float64", "complex128"]


def random_arrays(rng, rows, depth=0):
    kind = rng.randrange(7 if depth < 2 else 4)
    if kind == 0:
        return [f"row {i}" for i in range(rows)]
    if kind < 4:
        shape = rng.choice([(), (), (1,), (3,), (0,), (2, 4)])
        numbers = np.random.default_rng(rng.randrange(99)).integers(0, 99, (rows, *shape))
        return numbers.astype(rng.choice(TYPES))
    left, right = (random_arrays(rng, rows, depth + 1) for _ in range(2))
    return [{"b": left, "a": right}, (left, right), Pair(left, right)][kind - 4]


@pytest.mark.parametrize("seed", range(120))
def test_arrays_batch_as_their_rows_do(seed):
    rng = random.Random(seed)
    arrays = hr.from_arrays(random_arrays(rng, rng.choice([1, 16, 64, 150])))
    assert_batches_as_its_samples(picked_at_random(arrays, rng), rng)


@pytest.mark.parametrize("pad_to", [{"x": 5}, {"y": 2}, {"absent": 3}, {0: 4}])
def test_padding_by_field_is_as_for_rows(pad_to):
    x, y = np.arange(12).reshape(4, 3), np.ones((4, 3, 2), np.float32)
    for arrays in {"x": x, "y": y}, (x, y), x:
        rows = hr.from_arrays(arrays)
        expected = outcome(rows.map(lambda row: row).padded_batch(3, pad_to=pad_to))
        assert outcome(rows.padded_batch(3, pad_to=pad_to)) == expected


def test_a_batch_of_all_rows_is_a_copy():
    def spoil(batch):
        batch += 1
        return batch

    dataset = hr.from_arrays(np.zeros(32)).batch(32).map(spoil).repeat(3)
    assert [batch.sum() for batch in hr.Loader(dataset, workers=0)] == [32] * 3
