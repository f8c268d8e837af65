"""How an iterable dataset's place is found again, after a resume or a worker's death."""

import json
import os
import random

import pytest
import torch
import webdataset as wds
from dataloader_support import Whole, first
from torch.utils import data

import headrace as hr
from headrace.torch import DataLoader
from support import await_file, flat, is_first, plain

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


class Stateful(data.IterableDataset):
    """Its order is its own secret, so no replay finds it. It logs what it reads."""

    def __init__(self, log):
        self.log, self.epoch, self.left = log, 0, None

    def __iter__(self):
        info = data.get_worker_info()
        if self.left is None:
            share = range(info.id, 14, info.num_workers) if info else range(14)
            self.left = random.SystemRandom().sample(share, len(share))
        while self.left:
            with self.log.open("a") as log:
                log.write(".")
            yield 100 * self.epoch + self.left.pop()
        self.epoch, self.left = self.epoch + 1, None

    def state_dict(self):
        return {"epoch": self.epoch, "left": self.left}

    def load_state_dict(self, state):
        self.epoch, self.left = state["epoch"], state["left"]


class StatefulIterator(data.IterableDataset):
    def __init__(self, log):
        self.log = log

    def __iter__(self):
        inner = Stateful(self.log)
        samples = iter(inner)
        members = {"state_dict": inner.state_dict, "load_state_dict": inner.load_state_dict}
        return type("Iterator", (), {"__next__": lambda _: next(samples), **members})()


def resumed(make, state):
    (loader := make()).load_state_dict(json.loads(json.dumps(state)))
    return loader


@pytest.mark.parametrize("kind", [Stateful, StatefulIterator])
@pytest.mark.parametrize("workers", ["none", "forked", "pool"])
def test_a_datasets_own_state_resumes_it_without_a_replay(service, tmp_path, kind, workers):
    def make(log="log"):
        options = {"service": service} if workers == "pool" else {}
        return DataLoader(kind(tmp_path / log), 3, num_workers=2 * (workers != "none"), **options)

    for steps in (0, 1, 4, 5):
        with make() as loader:
            seen = first(loader, steps)
            state = loader.state_dict()
        with resumed(lambda steps=steps: make(f"{steps}"), state) as loader:
            rest = list(loader)
        assert flat(seen + rest) == list(range(14))
        log = tmp_path / f"{steps}"
        assert (len(log.read_text()) if log.exists() else 0) == len(flat(rest))


@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "persistent_workers": True}], ids=str)
@pytest.mark.parametrize("steps", [None, 2, 5])
def test_later_epochs_are_those_of_the_dataset_that_lasts(tmp_path, options, steps):
    def make():
        return DataLoader(Stateful(tmp_path / "log"), 3, **options)

    list(loader := make())
    seen = first(loader, steps)
    loader = resumed(make, loader.state_dict())
    seen += loader if steps else []
    assert flat(seen) == list(range(100, 114))
    assert flat(loader) == list(range(200, 214))


def test_a_replacement_goes_on_from_the_datasets_state(anywhere, tmp_path):
    class Dies(Stateful):
        def __iter__(self):
            for count, sample in enumerate(super().__iter__()):
                if count == 4 and is_first(tmp_path / "died"):
                    os._exit(1)
                yield sample

    loader = DataLoader(Dies(tmp_path / "log"), 2, num_workers=2, service=anywhere)
    assert flat(loader) == list(range(14))
    assert (tmp_path / "died").exists()


@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "persistent_workers": True}], ids=str)
@pytest.mark.parametrize("steps", [None, 3])
def test_a_hugging_face_stream_resumes_and_then_has_whole_epochs(options, steps):
    import datasets

    def make():
        stream = datasets.Dataset.from_dict({"x": range(32)}).to_iterable_dataset(num_shards=4)
        return DataLoader(stream, 4, collate_fn=lambda rows: [r["x"] for r in rows], **options)

    seen = first(loader := make(), steps)
    loader = resumed(make, loader.state_dict())
    seen += loader if steps else []
    assert flat(seen) == flat(loader) == flat(loader) == list(range(32))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_shuffled_hugging_face_stream_loses_nothing_of_its_buffer(workers):
    import datasets

    def make():
        rows = datasets.Dataset.from_dict({"x": range(200)}).to_iterable_dataset(num_shards=40)
        stream = rows.shuffle(seed=1, buffer_size=20).map(lambda row: row)
        return DataLoader(
            stream, 5, num_workers=workers, collate_fn=lambda rows: [r["x"] for r in rows]
        )

    seen = first(loader := make(), 9)
    assert [*seen, *resumed(make, loader.state_dict())] == list(make())


@pytest.fixture
def shards(tmp_path):
    for shard in range(4):
        with wds.TarWriter(f"{tmp_path}/{shard}.tar") as writer:
            for number in range(shard, 200, 4):
                writer.write({"__key__": str(number), "cls": number})
    return f"{tmp_path}/{{0..3}}.tar"


@pytest.mark.parametrize("workers", [0, 2])
def test_a_replay_that_gives_other_samples_is_an_error_with_cures_that_work(shards, workers):
    def rest(seed, **options):
        def make():
            stream = wds.WebDataset(shards, shardshuffle=4, seed=seed).shuffle(100, seed=seed)
            return DataLoader(
                stream.decode().map(lambda s: s["cls"]), 2, num_workers=workers, **options
            )

        seen = first(loader := make(), 30)
        return flat([*seen, *resumed(make, loader.state_dict())])

    with pytest.raises(hr.DataError, match=r"gave other samples.*seed=.*allow_inexact_replay"):
        rest(None)
    assert rest(1) == list(range(200))
    assert len(rest(None, allow_inexact_replay=True)) == 200


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("place", range(4))
@pytest.mark.parametrize("steps", [1, 50])
def test_so_it_is_if_a_batch_differs_in_any_one_place(workers, place, steps):
    class Listed(data.IterableDataset):
        def __init__(self, order):
            self.order = order

        def __iter__(self):
            return iter(self.order)

    order = list(range(4 * steps + 8))
    first(loader := DataLoader(Listed(order), 4, num_workers=workers), steps)
    read = 4 * (steps - 1) + place
    order[read], order[-4] = order[-4], order[read]
    with pytest.raises(hr.DataError, match="gave other samples"):
        list(
            resumed(lambda: DataLoader(Listed(order), 4, num_workers=workers), loader.state_dict())
        )


def test_so_it_is_after_a_workers_death_and_for_floats(anywhere, tmp_path):
    class Unseeded(data.IterableDataset):
        def __iter__(self):
            for count in range(9):
                if count == 8 and is_first(tmp_path / "died"):
                    await_file(tmp_path / "taken")
                    os._exit(1)
                yield torch.full((500,), random.SystemRandom().random())

    batches = iter(DataLoader(Unseeded(), None, num_workers=1, service=anywhere, memory=1))
    next(batches)
    (tmp_path / "taken").touch()
    with pytest.raises(hr.DataError, match="gave other samples"):
        list(batches)


@pytest.mark.filterwarnings("ignore:Whole does not shard")
@pytest.mark.parametrize("steps", range(5))
@pytest.mark.parametrize("is_old", [False, True])
def test_a_dataset_that_is_read_once_resumes_as_one(steps, is_old):
    def make():
        return DataLoader(Whole(), 3, num_workers=3)

    seen = first(iter(loader := make()), steps)
    state = loader.state_dict()
    if is_old:  # Only the first lane was read. Version 1 has no checksum.
        state |= {"version": 1, "lanes": [steps, 0, 0]}
    assert plain([*seen, *resumed(make, state)]) == [[0, 1, 2], [3, 4, 5], [6, 7, 8], [9]]
