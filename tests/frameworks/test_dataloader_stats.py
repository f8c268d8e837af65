"""Why a trainer waits, on headrace.torch.DataLoader."""

import itertools
import time

import pytest
from torch.utils.data import IterableDataset

import headrace as hr
from headrace.torch import DataLoader
from support import train_until, wait_until


class Slow:
    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        time.sleep(0.04)
        return index


class SlowStream(IterableDataset):
    def __iter__(self):
        return map(Slow().__getitem__, itertools.count())


def test_without_workers_it_says_to_use_some():
    loader = DataLoader(Slow())
    assert loader.stats() == hr.Loader(hr.range(1)).stats()
    stats = train_until(loader, lambda stats: stats["wait_share"] > 0.5, step=0)
    assert "num_workers=" in stats["advice"]
    assert stats["rank_wait_shares"] == {0: stats["wait_share"]}


def test_a_slow_dataset_is_named_and_wants_more_workers():
    with DataLoader(Slow(), num_workers=1) as loader:
        stats = train_until(loader, lambda stats: stats["advice"].startswith("Add workers"))
    assert stats["slowest_stage"] == "map(Slow)"
    assert stats["wanted_workers"] > 1


def test_an_iterable_dataset_is_held_back_by_its_lanes(service):
    with DataLoader(SlowStream(), num_workers=1, service=service) as loader:
        stats = train_until(loader, lambda stats: "1 lane" in stats["advice"])
    assert stats["slowest_stage"] == "map(SlowStream)"
    assert "num_workers=" in stats["advice"]


def test_a_launchers_ranks_are_one_job(service, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with DataLoader(Slow(), service=service) as one, DataLoader(Slow(), service=service) as other:
        for rank, loader in enumerate([one, other]):
            monkeypatch.setenv("RANK", str(rank))
            next(iter(loader))
        wait_until(lambda: list(other.stats()["rank_wait_shares"]) == [0, 1])
        assert "Slow" in [job["name"] for job in hr.status(service)["pool"]["jobs"]]


@pytest.mark.parametrize("iterable", [False, True])
def test_time_between_epochs_does_not_count(service, iterable):
    class Short(IterableDataset):
        def __iter__(self):
            return map(Slow().__getitem__, range(5))

    dataset = Short() if iterable else Slow()
    with DataLoader(dataset, sampler=None if iterable else range(5), service=service) as loader:
        assert sum(1 for _ in loader) == 5
        share = loader.stats()["wait_share"]
        wait_until(lambda: loader.stats()["slowest_stage"])
        assert loader.stats()["wait_share"] == share
