"""Parquet as blocks of columns, and its length."""

import dataclasses
import itertools
import random
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace as hr
from arrow_tables import random_table
from column_support import assert_batches_as_its_samples, exact, outcome, picked_at_random
from headrace._code.user_code import UserCode
from headrace._formats.values import rows_of
from support import plain, read


def write_groups(path, lengths):
    numbers = itertools.count()
    with pq.ParquetWriter(path, pa.schema({"n": pa.int64()})) as writer:
        for length in lengths:
            writer.write_table(pa.table({"n": [*itertools.islice(numbers, length)]}))
    return hr.parquet(path)


def row_by_row(source):
    """The same splits, from a function that yields a dict for each row."""
    [code] = source._functions

    def rows(group):
        return (row for batch in code.target.batches(group) for row in rows_of(batch))

    functions = (UserCode("from_splits", rows, code.splits),)
    return dataclasses.replace(source, _functions=functions)


@pytest.mark.parametrize("seed", range(100))
def test_blocks_give_what_rows_give(tmp_path, seed):
    rng = random.Random(seed)
    while True:
        try:  # Parquet cannot hold every table.
            path = tmp_path / "a.parquet"
            pq.write_table(random_table(rng), path, row_group_size=rng.choice([3, 40, 1000]))
            pq.read_table(path)
            break
        except pa.ArrowException:
            continue
    source, lanes = hr.parquet(path), rng.choice([None, 1, 2])
    ours, rows = (picked_at_random(d, random.Random(seed)) for d in (source, row_by_row(source)))
    assert outcome(ours, lanes=lanes) == outcome(rows, lanes=lanes)
    assert_batches_as_its_samples(ours, rng, lanes=lanes)


def test_a_state_is_the_same_with_blocks_and_with_rows(tmp_path):
    source = write_groups(tmp_path / "a.parquet", [70_000, 300, 300])
    datasets = [d.shuffle(window=500).batch(7000) for d in (source, row_by_row(source))]
    states = []
    for dataset in datasets:
        with hr.Loader(dataset, workers=0, lanes=1) as loader:
            batches = iter(loader)
            for _ in range(10):
                next(batches)
            states.append(loader.state_dict())
            rest = exact(list(batches))
    assert states[0] == states[1] and rest
    with hr.Loader(datasets[0], workers=0, lanes=1) as loader:
        loader.load_state_dict(states[1])
        assert exact(list(loader)) == rest


@pytest.mark.parametrize("seed", range(100))
def test_the_length_is_that_of_every_epoch(tmp_path, seed):
    rng = random.Random(seed)
    lengths = [rng.choice([10, 10, 10, 3, 17, 24]) for _ in range(rng.randrange(1, 12))]
    dataset = write_groups(tmp_path / "a.parquet", lengths)
    stages = [
        lambda d: d.shuffle(),
        lambda d: d.shuffle(),
        lambda d: d.batch(rng.randrange(1, 9), rng.choice(["keep", "drop", "pad"]), collate=len),
        lambda d: d.batch(rng.randrange(1, 9), collate=len),
        lambda d: d.repeat(rng.randrange(4)),
        lambda d: d.take(rng.randrange(60)),
        lambda d: d.shard(2, 1),
        lambda d: d.map(str),
    ]
    if rng.random() < 0.2:
        dataset = dataset.skip(5)
    for stage in rng.sample(stages, rng.randrange(6)):
        dataset = stage(dataset)
    world_size = rng.choice([1, 1, 3])
    options = {"lanes": rng.choice([None, None, 2, 5]), "rank": rng.randrange(world_size)}
    options |= {"last_step": rng.choice(["spread", "pad", "drop", "uneven"]), "seed": seed}
    with (
        warnings.catch_warnings(action="ignore"),
        hr.Loader(dataset, workers=0, world_size=world_size, **options) as loader,
    ):
        assert loader.num_valid == 0  # Reading it allows a last step to be padded.
        assert [sum(1 for _ in loader) for _ in range(3)] == [len(loader)] * 3
        if world_size == 1 and not options["lanes"]:
            assert len(dataset) == len(loader)


def test_what_has_no_length_or_index_says_so(tmp_path):
    dataset = write_groups(tmp_path / "a.parquet", [4, 5])
    assert len(dataset) == 9
    with pytest.raises(TypeError, match="Parquet has a length but no index"):
        dataset[0]
    for unknown in dataset.filter(bool), dataset.repeat(), dataset.split(0.5)[0]:
        with pytest.raises(TypeError, match="no length"):
            len(unknown)


def test_uneven_row_groups_of_sorted_data_are_mixed_anew_in_each_epoch(tmp_path):
    lengths = [100 + number % 32 for number in range(64)]
    dataset = write_groups(tmp_path / "a.parquet", lengths).shuffle().batch(64)
    with hr.Loader(dataset, workers=0) as loader:
        epochs = [[batch["n"] for batch in loader] for _ in range(2)]
    total = sum(lengths)
    for batches in epochs:
        assert sorted(np.concatenate(batches)) == list(range(total))
        assert np.mean([batch.std() for batch in batches]) > 0.7 * np.arange(total).std()
        assert abs(np.corrcoef(np.concatenate(batches), np.arange(total))[0, 1]) < 0.1
    first, second = ({*np.searchsorted(np.cumsum(lengths), e[0], "right")} for e in epochs)
    assert first != second


def test_a_state_from_before_parquet_had_a_length_finishes_its_epoch(tmp_path):
    dataset = write_groups(tmp_path / "a.parquet", range(5, 14)).shuffle(window=9).batch(4)
    earlier = dataclasses.replace(dataset, _settle=None)
    with hr.Loader(earlier, workers=0) as loader:
        batches = iter(loader)
        next(batches), next(batches)
        state = loader.state_dict()
        rest = plain(list(batches))
    assert state["source"] == "splits"
    with hr.Loader(dataset, workers=0) as loader:
        loader.set_epoch(1)
        second_epoch = plain(list(loader))
        loader.load_state_dict(state)
        assert plain(list(loader)) == rest
        assert plain(list(loader)) == second_epoch and len(loader) == len(second_epoch)


def test_a_bad_value_can_be_skipped(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"t": ["aa", "bb", "cc"]}), path, compression=None)
    path.write_bytes(path.read_bytes().replace(b"bb", b"\xff\xff"))
    [batch] = read(hr.parquet(path).shuffle().skip_errors().batch(3), workers=0)
    assert sorted(batch["t"]) == ["aa", "cc"]
