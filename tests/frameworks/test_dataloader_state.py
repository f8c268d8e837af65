"""Saving and resuming a headrace.torch.DataLoader."""

import io
import json
import random

import numpy as np
import pytest
import torch
from dataloader_support import Made, Noisy, Numbers, Sharded, first, seed_all
from torch.utils import data

import headrace as hr
from headrace.torch import DataLoader
from support import ROOT, flat, plain

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


class Counting(data.Sampler):
    """Its order depends on how often it has run."""

    def __init__(self):
        self.runs = 0

    def __iter__(self):
        self.runs += 1
        return iter(np.random.default_rng(self.runs).permutation(23).tolist())


class Stateful(Counting):
    def state_dict(self):
        return {"runs": self.runs}

    def load_state_dict(self, state):
        self.runs = state["runs"]


class OtherGenerators(data.Sampler):
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def __iter__(self):
        yield from random.sample(range(23), 8) + np.random.permutation(8).tolist()
        yield from (self.rng.integers(23) for _ in range(8))


def seed_worker(_):
    np.random.seed(torch.initial_seed() % 2**32)


CASES = {
    "shuffle": lambda: {"shuffle": True},
    "generator": lambda: {"shuffle": True, "generator": torch.Generator().manual_seed(3)},
    "distributed": lambda: {"sampler": data.DistributedSampler(Numbers(), 2, 1)},
    "stateful": lambda: {"sampler": Stateful()},
    "other_generators": lambda: {"sampler": OtherGenerators()},
    "persistent": lambda: {"shuffle": True, "persistent_workers": True},
    "persistent_seeded": lambda: {"persistent_workers": True, "worker_init_fn": seed_worker},
    "iterable": lambda: {"dataset": Sharded()},
}


def run(loader, epochs):
    """Yields the epoch and what happened at each place where a script could save."""
    for epoch in epochs:
        if hasattr(loader.sampler, "set_epoch"):
            loader.sampler.set_epoch(epoch)
        batches = iter(loader)
        yield epoch, None
        for batch in batches:
            yield epoch, plain(batch if loader.generator else [batch, torch.rand(1)])
        yield epoch + 1, None


def assert_resumes_anywhere(make, stride):
    seed_all(0)
    loader = make()
    history = [(*event, json.dumps(loader.state_dict())) for event in run(loader, range(3))]
    for place, (epoch, happened, state) in enumerate(history):
        if epoch == 1 and (happened is None or place % stride == 0):
            assert len(state) < 32_000
            seed_all(99)
            loader = make()
            loader.load_state_dict(json.loads(state))
            rest = [event for _, event in run(loader, range(1, 3)) if event]
            assert rest == [event for _, event, _ in history[place + 1 :] if event], place


@pytest.mark.parametrize("case", CASES)
def test_a_resumed_run_is_the_run_that_was_not_interrupted(case):
    options = {"dataset": Noisy(), "batch_size": 3, "num_workers": 3}
    assert_resumes_anywhere(lambda: DataLoader(**options | CASES[case]()), stride=3)


@pytest.mark.parametrize("case", ["shuffle", "persistent_seeded", "iterable"])
def test_so_it_is_on_a_pool(service, case):
    options = {"dataset": Noisy(), "batch_size": 3, "num_workers": 3, "service": service}
    assert_resumes_anywhere(lambda: DataLoader(**options | CASES[case]()), stride=5)


@pytest.mark.parametrize("case", sorted(CASES.keys() - {"persistent", "persistent_seeded"}))
def test_so_it_is_without_workers(case):
    options = {"dataset": Noisy(), "batch_size": 3}
    assert_resumes_anywhere(lambda: DataLoader(**options | CASES[case]()), stride=1)


def after(steps, loader):
    first(loader, steps)
    return loader.state_dict()


def test_earlier_samples_are_not_loaded_again_and_a_failed_batch_is(service):
    loader = DataLoader(Made(lambda i: 1 // (i - 4)), 2, service=service)
    with pytest.raises(ZeroDivisionError, match=r"Made failed on batch 2, of the indices \[4, 5"):
        list(loader)
    file = io.BytesIO()
    torch.save(loader.state_dict(), file)
    loader = DataLoader(Made(lambda i: i // (i >= 4)), 2, service=service)
    loader.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert after(0, loader)["step"] == 2
    assert plain(list(loader)) == [[4, 5]]


def distributed(rank, ranks, batch_size, epoch=None, **options):
    sampler = data.DistributedSampler(Numbers(48), ranks, rank, **options)
    if epoch is not None:
        sampler.set_epoch(epoch)
    return DataLoader(Numbers(48), batch_size, sampler=sampler)


def test_a_distributed_sampler_resumes_on_other_ranks_again_and_again():
    seen, state = [], None
    for ranks, batch_size, steps in [(2, 3, 2), (3, 2, 2), (4, 5, None)]:
        loaders = [distributed(r, ranks, batch_size, None if state else 7) for r in range(ranks)]
        for loader in loaders:
            if state:
                loader.load_state_dict(state)
            seen += first(loader, steps)
        state = loaders[0].state_dict()
    assert flat(seen) == list(range(48))
    assert plain(list(loaders[1])) == plain(list(distributed(1, 4, 5, epoch=7)))


@pytest.mark.parametrize(("drop_last", "count"), [(False, 9), (True, 8)])
def test_ranks_get_equal_shares_of_what_is_left(drop_last, count):
    state = after(1, distributed(0, 2, 3))
    for rank in range(5):
        loader = distributed(rank, 5, 1, drop_last=drop_last)
        loader.load_state_dict(state)
        assert len(list(loader)) == count


def test_a_later_epoch_drops_the_place_and_an_earlier_one_is_refused():
    loader = distributed(0, 2, 4)
    loader.load_state_dict(after(2, distributed(0, 2, 4, epoch=3)))
    loader.sampler.set_epoch(0)
    with pytest.raises(hr.InvalidArgument, match="the state is in epoch 3"):
        iter(loader)
    loader.sampler.set_epoch(4)
    assert plain(list(loader)) == plain(list(distributed(0, 2, 4, epoch=4)))


def test_what_cannot_be_honoured_is_refused_by_name(service, monkeypatch):
    def refused(state, loader, words):
        with pytest.raises(hr.InvalidArgument, match=words):
            loader.load_state_dict(state)
            iter(loader)

    def plain_loader():
        return DataLoader(Numbers(), 2)

    state = after(2, plain_loader())
    refused(state, DataLoader(Numbers(24), 2), "length was 23 and is now 24")
    refused(state, DataLoader(Numbers(), 3), "batch_size was 2 and is now 3")
    refused(state, DataLoader(Numbers(), 2, True), "is now BatchSampler of RandomSampler")
    refused(state | {"version": 4}, plain_loader(), "format version 4")
    refused(state | {"step": 1}, plain_loader(), "has been edited")
    refused(state | {"step": "2"}, plain_loader(), "damaged")
    refused(state | {"origin": None}, plain_loader(), "damaged")
    refused(state | {"ended": [True]}, plain_loader(), "damaged")
    refused(state | {"draws": []}, plain_loader(), "damaged")
    refused(state | {"generators": {"torch": "abc"}}, plain_loader(), "damaged")
    refused(state | {"step": 13, "version": 1}, plain_loader(), "now gives only 12")
    refused(hr.Loader(hr.range(3)).state_dict(), plain_loader(), "not the state")
    refused(after(1, distributed(0, 2, 3)), distributed(0, 2, 3, seed=1), "seed=1")
    with_generator = DataLoader(Numbers(), 2, generator=torch.Generator())
    refused(after(1, with_generator), plain_loader(), "'generator'")

    counting = DataLoader(Numbers(), sampler=Counting())
    refused(after(2, counting), counting, "Counting does not give the same indices")
    lanes = after(1, DataLoader(Sharded(), num_workers=2, service=service))
    refused(lanes, DataLoader(Sharded(), num_workers=3, service=service), "read by 2 workers")

    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    refused(state, plain_loader(), "world_size was 1 and is now 2")


def fixture_loaders(service):
    return {
        name: DataLoader(**{"dataset": Noisy(), "num_workers": 2} | CASES[name](), service=service)
        for name in ("shuffle", "distributed", "iterable")
    }


@pytest.mark.parametrize("version", [1, 2, 3])
def test_states_of_every_version_still_resume(service, version):
    saved = json.loads((ROOT / f"tests/fixtures/dataloader_states_v{version}.json").read_text())
    for name, loader in fixture_loaders(service).items():
        loader.load_state_dict(saved[name]["state"])
        assert plain(first(loader, 3)) == saved[name]["next"]
