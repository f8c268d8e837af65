"""Blocks of columns give exactly the batches that their rows would."""

import collections
import random

import numpy as np
import pytest

import headrace as hr
from column_support import assert_batches_as_its_samples, outcome, picked_at_random
from support import plain, read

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


def test_ragged_fields_come_as_values_and_offsets():
    rows = [{"ids": [1, 2], "y": 0}, {"ids": [], "y": 1}, {"ids": [3], "y": 2}]
    [batch] = read(hr.from_indexable(rows).batch(4, "pad", ragged="ids"), workers=0)
    assert plain(batch["ids"]) == {"values": [1, 2, 3, 1, 2], "offsets": [0, 2, 2, 3, 5]}
    assert batch["y"].tolist() == [0, 1, 2, 0]
    boxes = [(np.ones((n, 4), np.float32), n) for n in (1, 3)]
    joined, _ = hr.from_indexable(boxes).batch(2, ragged=[0])[0]
    assert (joined["values"].shape, joined["values"].dtype) == ((4, 4), np.float32)


def test_ragged_batches_are_spread_over_the_ranks_of_a_last_step():
    dataset = hr.from_splits([4], lambda n: ({"ids": [i] * i} for i in range(n)))
    batches = dataset.batch(4, ragged="ids")
    parts = [read(batches, workers=0, rank=rank, world_size=2)[0]["ids"] for rank in (0, 1)]
    assert plain(parts) == [
        {"values": [1], "offsets": [0, 0, 1]},
        {"values": [2, 2, 3, 3, 3], "offsets": [0, 2, 5]},
    ]


@pytest.mark.parametrize(
    ("second", "problem"),
    [
        ({"ids": None}, r"ragged field \['ids'\]: it is None in sample 1"),
        ({"ids": np.ones(1, np.int8)}, r"int32\[2\] in sample 0 but int8\[1\] in sample 1"),
        ({"other": 1}, r"ragged= names \['ids'\], but sample 1 is a dict"),
    ],
)
def test_a_row_that_does_not_fit_a_ragged_field_is_named(second, problem):
    with pytest.raises(hr.DataError, match=problem):
        hr.from_indexable([{"ids": np.ones(2, np.int32)}, second]).batch(2, ragged="ids")[0]


def write_csv_files(folder, rng):
    """Their columns may come in another order, and a few cells are bad."""
    damage = rng.choice([0, 0, 0.01])
    for part in range(rng.randrange(1, 4)):
        names = rng.choice([["n", "x", "flag", "text"]] * 3 + [["text", "x", "n", "flag"]])
        lines = [",".join(names)]
        for n in range(rng.choice([1, 30, 30, 2500])):
            text = rng.choice(["", "é" * (n % 9), '"two\nlines"'])
            cells = {"n": n, "x": n / 4, "flag": n % 2, "text": text}
            cells["flag"] = "oops" if rng.random() < damage else cells["flag"]
            lines.append(",".join(str(cells[name]) for name in names))
        (folder / f"{part}.csv").write_text("\n".join(lines) + "\n")


@pytest.mark.parametrize("seed", range(60))
def test_csv_columns_give_what_rows_give(tmp_path, seed):
    rng = random.Random(seed)
    write_csv_files(tmp_path, rng)
    types = {"n": int, "x": rng.choice([float, np.float32]), "flag": bool}
    source = hr.csv(tmp_path, types=types, index=seed % 2 == 0)
    skips, window = rng.random() < 0.3, rng.choice([9000, "1MiB"])

    def batches(before, after):
        """Both forms have as many stages, so that their shuffles draw alike."""
        dataset = before(source).shuffle(window=3000, window_bytes=window)
        return after(dataset.skip_errors() if skips else dataset).batch(100)

    def rows(dataset):
        return dataset.map(dict)

    def columns(dataset):
        return dataset.repeat(1)

    assert outcome(batches(columns, columns), lanes=1) == outcome(batches(rows, rows), lanes=1)
    assert_batches_as_its_samples(picked_at_random(source, rng).take(300), rng)


@pytest.mark.parametrize("place", ["local", "service", "python"])
def test_the_columns_of_a_wide_batch_arrive_as_arrays_of_their_own(service, place):
    rng = np.random.default_rng(0)
    arrays = {n: rng.integers(0, 99, 2002).astype(TYPES[n % len(TYPES)]) for n in range(40)}
    arrays |= {"text": np.arange(2002).astype(str), "wide": rng.random((2002, 9)), 40: arrays[1]}
    dataset = hr.from_arrays({"table": arrays, "y": arrays[4]}).batch(1001)
    if place == "python":
        dataset = hr.concatenate([dataset, hr.range(1).map(str)]).take(2)
    batches = read(dataset, service=service if place == "service" else None)
    for name, array in arrays.items():
        assert np.array_equal(np.concatenate([b["table"][name] for b in batches]), array), name
    first = batches[0]["table"]
    first[4] += 1
    assert np.array_equal(batches[0]["y"], arrays[4][:1001]) and first[4].flags.aligned
