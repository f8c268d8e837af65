"""Separate jobs that reuse each other's batches."""

import itertools
import os

import pytest

import headrace as hr
from support import plain, read

SOURCES = {"indexed": hr.range(400), "sequential": hr.from_splits([100] * 4, range)}
EACH_SOURCE = pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)


def counted(source, path):
    """Each sample that is computed adds a byte to the file."""

    def count(sample):
        with open(path, "ab") as file:
            file.write(b".")
        return sample

    return source.shuffle().map(count).batch(4).repeat()


def take(batches, count=300):
    return plain(list(itertools.islice(batches, count)))


@EACH_SOURCE
def test_eight_trainers_cost_little_more_than_one(cluster, tmp_path, source):
    dataset = counted(source, tmp_path / "calls")
    expected = take(hr.Loader(dataset, workers=1))
    os.remove(tmp_path / "calls")
    cluster.start(2)
    options = {"share": True, "memory": "4KB"}
    sweep = [cluster.loader(dataset, name=f"trial {i}", **options) for i in range(7)]
    steps = take(zip(*sweep, strict=True))
    assert [list(trial) for trial in zip(*steps, strict=True)] == [expected] * 7
    for loader in sweep:
        loader.close()
    assert take(cluster.loader(dataset, name="late", **options)) == expected
    assert 1200 <= os.path.getsize(tmp_path / "calls") < 1500


@EACH_SOURCE
def test_a_trainer_that_falls_behind_computes_again_and_holds_nobody_up(cluster, tmp_path, source):
    dataset = counted(source, tmp_path / "calls")
    cluster.start().add_worker("--cache", "10KB", "--memory", "10KB")
    laggard, leader = (iter(cluster.loader(dataset, share=True, memory=1)) for _ in range(2))
    first = take(laggard, 1)
    expected = take(leader)
    assert first + take(laggard, 299) == expected
    assert os.path.getsize(tmp_path / "calls") > 2000


def test_other_seeds_and_errors_are_not_shared_wrongly(service):
    dataset = hr.range(50).shuffle().batch(5)
    for seed in range(2):
        assert plain(read(dataset, service=service, share=True, seed=seed)) == plain(
            read(dataset, seed=seed)
        )
    for _ in range(2):
        samples = iter(
            hr.Loader(hr.range(9).map(lambda x: 6 // (3 - x)), service=service, share=True)
        )
        assert take(samples, 3) == [2, 3, 6]
        with pytest.raises(ZeroDivisionError):
            next(samples)
