"""What the workers of a headrace.torch.DataLoader have of the trainer's state, epoch by epoch."""

import array
import functools
import importlib
import multiprocessing
import random
import sys
import threading

import lmdb
import numpy as np
import pytest
import torch
from dataloader_support import Made, Noisy, Numbers, assert_same, first
from torch.utils import data

import headrace as hr
from headrace.torch import DataLoader
from support import plain, run_script, write_files

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

SETTINGS = """
    import argparse, torch

    SIZE = 1
    PLACE = None
    config = argparse.Namespace(depth=1, device=torch.device("cpu"))
    _ready = False
    hooks = {"log": print}

    def size():
        return SIZE
"""
DATASETS = """
    import torch
    import its_settings
    from its_settings import config

    class Sized:
        scale = 1

        def __getitem__(self, _):
            own = its_settings.PLACE, its_settings._ready
            return its_settings.size(), self.scale, config.depth, *own

    class Split(torch.utils.data.IterableDataset):
        def __iter__(self):
            for i in range(12):
                if i % torch.utils.data.get_worker_info().num_workers == its_settings.PLACE:
                    yield i, config.depth
"""


@pytest.fixture
def project(service, tmp_path, monkeypatch):
    """The user's own modules, which the service's workers cannot import by themselves."""
    files = {"its_settings.py": SETTINGS, "its_datasets.py": DATASETS}
    monkeypatch.syspath_prepend(write_files(tmp_path, files))
    names = "its_settings", "its_datasets"
    yield service, *map(importlib.import_module, names)
    for name in names:
        del sys.modules[name]


def test_a_workers_edits_in_place_last_for_one_epoch(anywhere):
    rows, tensor = np.full((6, 400_000), 8.0), torch.full((6, 1000), 8.0)
    records = [{"x": 8.0} for _ in range(1000)]

    def halve(i):
        rows[i, 7] /= 2
        tensor[i] /= 2
        records[i + 1]["x"] /= 2
        return rows[i, 7], tensor[i, 0], records[i + 1]["x"], data.get_worker_info().dataset.calls

    def initialise(_):
        data.get_worker_info().dataset.calls += 1

    dataset = Made(halve)
    dataset.calls = 0
    loader = DataLoader(
        dataset, None, True, num_workers=1, worker_init_fn=initialise, service=anywhere
    )
    for steps in (6, 6, 2, 6):
        assert plain(first(loader, steps)) == [[4, 4, 4, 1]] * steps


def test_persistent_workers_keep_their_copies_and_see_a_shared_value(service):
    calls, epoch = [], multiprocessing.Value("i", 0)
    dataset = Made(lambda _: (calls.append(0) or len(calls), epoch.value), 1)
    loader = DataLoader(dataset, None, num_workers=1, persistent_workers=True, service=service)
    assert max(count for _ in range(3) for count, _ in loader) > 1
    epoch.value = 3
    assert [value for _, value in loader] == [3]


def test_a_later_epochs_classes_are_still_the_trainers(service):
    class Box:
        pass

    class Damaged(Exception):
        pass

    def make(i):
        if i:
            raise Damaged
        return Box()

    loader = DataLoader(Made(make, 2), None, service=service)
    for _ in range(4):
        batches = iter(loader)
        assert type(next(batches)) is Box
        with pytest.raises(Damaged):
            next(batches)


def test_generators_buffers_and_shared_values_are_sent_as_they_are(service):
    python, tensors, legacy = random.Random(0), torch.Generator(), np.random.RandomState(0)
    modern, packed, raw = np.random.default_rng(0), array.array("i", [0]), bytearray(1)
    value, values = multiprocessing.Value("i", 0), multiprocessing.RawArray("d", 2)

    def make(_):
        with value.get_lock():
            drawn = python.random(), tensors.initial_seed(), legacy.rand(), modern.random()
            return *drawn, packed[0], raw[0], value.value, values[1]

    dataset = Made(make, 1)
    dataset.draw = random.random
    ours = DataLoader(dataset, None, service=service)
    changes = [
        lambda: python.seed(1),
        lambda: tensors.manual_seed(1),
        lambda: legacy.seed(1),
        modern.random,
        lambda: packed.__setitem__(0, 1),
        lambda: raw.__setitem__(0, 1),
        lambda: setattr(value, "value", 1),
        lambda: values.__setitem__(1, 1),
    ]
    seen = list(ours)
    for change in changes:
        change()
        seen += ours
    assert len({tuple(sample) for sample in seen}) == len(seen)
    random.random()
    assert_same(list(ours), list(data.DataLoader(dataset, None, num_workers=1)))


def test_what_cannot_be_sent_is_named_by_its_path(service, tmp_path):
    np.savez(tmp_path / "a.npz", x=[1])
    inner = Numbers(2)
    loader = DataLoader(data.Subset(inner, [0, 1]), None, service=service)
    with open(tmp_path / "a.npz", "rb") as file, np.load(tmp_path / "a.npz") as archive:
        cases = {"file": file, r"file\[0\]\['a'\]": [{"a": threading.Lock()}], "file.zip": archive}
        for path, inner.file in cases.items():
            with pytest.raises(hr.InvalidType, match=rf"of Subset.dataset.{path}.*on first use"):
                iter(loader)
    inner.file = None
    assert list(loader) == [0, 1]


def test_settings_of_the_users_modules_reach_workers(project):
    service, settings, datasets = project
    settings.SIZE, datasets.Sized.scale, settings.config.depth, settings._ready = 2, 3, 4, True
    loader = DataLoader(datasets.Sized(), None, sampler=[0, 0], service=service)
    assert list(loader) == [[2, 3, 4, None, True]] * 2
    settings.SIZE = 5
    assert list(loader) == [[5, 3, 4, None, True]] * 2
    settings.config.depth = 6
    assert list(loader) == [[5, 3, 6, None, True]] * 2
    with hr.Loader(hr.range(4).map(lambda _: settings.size()), service=service) as other:
        assert plain(list(other)) == [5] * 4


def test_the_default_dtype_reaches_a_pool(service):
    torch.set_default_dtype(torch.float64)
    try:
        (batch,) = DataLoader(Made(lambda _: torch.ones(1), 1), service=service)
    finally:
        torch.set_default_dtype(torch.float32)
    assert batch.dtype == torch.float64


def test_a_global_on_a_device_stays_behind(project):
    service, settings, _ = project
    settings.PLACE = torch.nn.Linear(1, 1, device="meta")
    assert list(DataLoader(Made(lambda _: settings.size(), 1), None, service=service)) == [1]
    with pytest.raises(hr.InvalidType, match=r"its_settings.PLACE cannot be sent.*Linear"):
        list(DataLoader(Made(lambda _: settings.PLACE.weight, 1), None, service=service))


def test_loaders_and_lanes_do_not_overwrite_each_others_modules(project):
    service, settings, datasets = project

    def initialise(worker):
        settings.PLACE = settings.config.depth = worker

    def loader(place):
        options = {"worker_init_fn": lambda _: initialise(place), "service": service}
        return DataLoader(datasets.Sized(), None, sampler=iter(range(20)), **options)

    pairs = list(zip(loader(7), loader(8), strict=True))
    assert pairs == [([1, 1, 7, 7, False], [1, 1, 8, 8, False])] * 20
    options = {"num_workers": 4, "worker_init_fn": initialise, "service": service}
    assert list(DataLoader(datasets.Split(), None, **options)) == [[i, i % 4] for i in range(12)]


def test_two_loaders_on_a_pool_can_open_one_lmdb(service, tmp_path):
    with lmdb.open(str(tmp_path)) as database, database.begin(write=True) as writing:
        for i in range(4):
            writing.put(b"%d" % i, b"%d" % i)

    class Records(Numbers):
        @functools.cached_property
        def database(self):
            return lmdb.open(str(tmp_path), readonly=True, lock=False)

        def __getitem__(self, i):
            return int(self.database.begin().get(b"%d" % i))

    loaders = [DataLoader(Records(4), None, service=service) for _ in range(2)]
    assert list(zip(*loaders, strict=True)) == [(i, i) for i in range(4)]


@pytest.mark.parametrize("workers", [1, 3])
def test_a_seed_in_worker_init_fn_counts_alike_on_any_workers(service, workers):
    def epochs(seed, initialise, **options):
        torch.manual_seed(seed)
        options |= {"num_workers": workers, "worker_init_fn": initialise}
        with DataLoader(Noisy(), 4, **options) as loader:
            return [torch.cat([*loader]) for _ in range(2)]

    def by_worker(worker):
        np.random.seed(worker)

    one, two = epochs(0, by_worker)
    assert one[:, 2].equal(two[:, 2]) and one[:, 2].unique().numel() == 23
    assert not one[:, 1].equal(two[:, 1])
    assert one[:, 2].equal(epochs(1, by_worker)[0][:, 2])
    assert not one[:, 2].equal(epochs(0, lambda worker: np.random.seed(worker + 9))[0][:, 2])
    assert_same(epochs(0, by_worker, service=service), [one, two])
    one, two = epochs(0, by_worker, persistent_workers=True)
    assert not one[:, 2].equal(two[:, 2])


def test_batches_may_differ_in_length(service):
    def pad(rows):
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True), rows

    dataset = Made(lambda i: torch.arange(i * i * 997 % 5003), 20)
    ours = DataLoader(dataset, 3, collate_fn=pad, service=service)
    assert_same(list(ours), list(data.DataLoader(dataset, 3, collate_fn=pad)))


def test_a_spawned_process_sends_its_scripts_code(service, tmp_path):
    script = """
        import multiprocessing, sys

        class Constant:
            def __getitem__(self, _):
                return VALUE

        def constant(_):
            return VALUE

        def main(service):
            global VALUE
            import headrace as hr
            from headrace.torch import DataLoader

            loader = DataLoader(Constant(), None, sampler=[0], service=service)
            for VALUE in (2, 3):
                print(*loader)
            with hr.Loader(hr.range(1).map(constant), service=service) as plain:
                print(*plain)

        if __name__ == "__main__":
            child = multiprocessing.get_context("spawn").Process(target=main, args=sys.argv[1:])
            child.start()
            child.join()
            sys.exit(child.exitcode)
    """
    assert run_script(tmp_path, script, service).split() == ["2", "3", "3"]
