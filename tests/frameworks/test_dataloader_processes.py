"""A DataLoader's own workers, which start as PyTorch's do."""

import itertools
import mmap
import multiprocessing
import os
import signal
import threading
import time

import h5py
import lmdb
import numpy as np
import pytest
import torch
from dataloader_support import Made, Numbers, assert_same, first
from torch.utils import data

import headrace as hr
from headrace.torch import DataLoader
from support import await_file, is_running, read, run_script, start_script, wait_until

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def test_workers_have_what_the_trainer_has_open(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = [5, 6]
    database = lmdb.open(str(tmp_path / "db"), lock=False)
    with database.begin(write=True) as writing:
        writing.put(b"0", b"a"), writing.put(b"1", b"b")
    lock, memory = threading.Lock(), mmap.mmap(-1, 2)
    with h5py.File(tmp_path / "a.h5") as file, multiprocessing.Manager() as manager, database:
        cache = manager.dict()

        def make(i):
            with lock:
                memory[i] = cache[i] = i + 1
            is_main = threading.current_thread() is threading.main_thread()
            return int(file["x"][i]), database.begin().get(b"%d" % i), is_main

        assert list(DataLoader(Made(make, 2), None, num_workers=2)) == [
            [5, b"a", True],
            [6, b"b", True],
        ]
        assert (dict(cache), memory[:]) == ({0: 1, 1: 2}, b"\1\2")


def test_a_shared_value_is_seen_within_the_epoch_as_soon_as_in_pytorch():
    level = multiprocessing.Value("i", 0)
    batches = iter(DataLoader(Made(lambda _: level.value, 1000), None, num_workers=2))
    for _ in range(10):
        time.sleep(0.03)  # A training step.
        next(batches)
    level.value = 1
    assert first(batches, 5)[-1] == 1


def test_workers_take_turns_are_new_in_each_epoch_and_end_with_it():
    loader = DataLoader(
        Made(lambda _: (data.get_worker_info().id, os.getpid())), None, num_workers=3
    )
    one, two = list(loader), list(loader)
    assert [worker for worker, _ in one] == [0, 1, 2] * 2
    assert one[:3] == one[3:]
    assert len({pid for _, pid in one + two}) == 6
    left_early = next(iter(loader))
    wait_until(lambda: not any(is_running(pid) for _, pid in [*one, *two, left_early]))


class Values(Numbers):
    def __init__(self):
        super().__init__(40)
        self.label, self.level = 1, multiprocessing.get_context("spawn").Value("i", 0)
        self.shared = torch.zeros(1).share_memory_()

    def __getitem__(self, _):
        return self.label, os.getpid(), self.level.value + int(self.shared)


@pytest.mark.parametrize("context", [None, "spawn", "forkserver"])
def test_a_dead_worker_is_replaced_from_the_epochs_own_dataset(context):
    dataset = Values()
    options = {"num_workers": 1, "multiprocessing_context": context}
    with DataLoader(dataset, None, sampler=iter(range(40)), **options) as loader:
        batches = iter(loader)
        seen = first(batches, 3)
        dataset.label, dataset.level.value, dataset.shared[0] = 2, 1, 2
        os.kill(seen[0][1], signal.SIGKILL)
        seen += batches
    assert [label for label, _, _ in seen] == [1] * 40
    assert seen[-1][1] != seen[0][1]
    assert seen[-1][2] == 3


def test_spawning_forks_nothing_and_names_what_it_cannot_pickle(tmp_path):
    script = """
        import collections, os, threading
        from headrace.torch import DataLoader
        Point = collections.namedtuple("Point", "x")
        class Points:
            def __len__(self): return 2
            def __getitem__(self, i): return Point(i)
        if __name__ == "__main__":
            os.register_at_fork(before=lambda: print("forked"))
            loader = DataLoader(Points(), None, num_workers=1, multiprocessing_context="spawn")
            print([type(each) is Point for each in loader])
            loader.dataset.lock = threading.Lock()
            try:
                iter(loader)
            except TypeError as error:
                print(error)
    """
    printed = run_script(tmp_path, script)
    assert printed.startswith("[True, True]\nmap(Points) cannot be sent to workers")
    assert "because of Points.lock" in printed


@pytest.mark.parametrize("is_iterable", [False, True])
def test_workers_that_keep_dying_raise_a_runtime_error(anywhere, is_iterable):
    class Dies(data.IterableDataset):
        def __iter__(self):
            yield from range(3)
            os._exit(1)

    dataset = Dies() if is_iterable else Made(lambda i: i if i < 3 else os._exit(1))
    seen = []
    with pytest.raises(RuntimeError, match="workers died"):
        seen.extend(DataLoader(dataset, None, num_workers=1, service=anywhere))
    assert seen == [0, 1, 2]


def test_a_lock_that_a_dead_worker_held_is_an_error_and_no_hang(monkeypatch):
    monkeypatch.setattr("headrace.torch._processes._LOCK_SECONDS", 0.2)
    lock = multiprocessing.Lock()
    with pytest.raises(RuntimeError, match=r"a worker died.*Lock.* locked"):
        list(DataLoader(Made(lambda _: lock.acquire() and os._exit(1)), num_workers=1))


def test_a_failure_of_worker_init_fn_is_raised():
    with pytest.raises(ZeroDivisionError, match=r"raised by worker_init_fn\(0\)"):
        next(iter(DataLoader(Numbers(), num_workers=1, worker_init_fn=lambda worker: 1 / worker)))


def test_forking_is_safe_beside_busy_loaders_and_an_agent(cluster, service):
    def churn(**options):
        with hr.Loader(hr.range(64).map(lambda i: np.full(30_000, i)), **options) as loader:
            while not done.is_set():
                assert [row[-1] for row in loader] == list(range(64))
        finished.append(options)

    done, finished = threading.Event(), []
    threads = [
        threading.Thread(target=churn, kwargs=k) for k in ({"workers": 1}, {"service": service})
    ]
    dataset = Made(lambda i: torch.full((100_000,), i), 4)
    with cluster.coordinate("--tasks", "worker=1").agents(1) as (agent,):
        for thread in threads:
            thread.start()
        try:
            loader = DataLoader(dataset, None, num_workers=2)
            kept = [list(loader) for _ in range(10)]
        finally:
            done.set()
            for thread in threads:
                thread.join()
        agent.barrier("still here")
    assert len(finished) == 2
    assert_same(kept, [list(data.DataLoader(dataset, None))] * 10)


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGINT])
def test_no_worker_outlives_its_trainer(tmp_path, fate):
    script = """
        import os, pathlib, signal, time
        from headrace.torch import DataLoader
        signal.signal(signal.SIGINT, signal.default_int_handler)
        class Stuck:
            def __len__(self): return 1
            def __getitem__(self, _):
                pathlib.Path("draft").write_text(f"{os.getpid()} {os.getppid()}")
                os.rename("draft", "ids")
                time.sleep(100)
        list(DataLoader(Stuck(), num_workers=1))
    """
    with start_script(tmp_path, script, cwd=tmp_path) as trainer:
        await_file(tmp_path / "ids")
        trainer.send_signal(fate)
        ids = [*map(int, (tmp_path / "ids").read_text().split())]
        wait_until(lambda: not any(map(is_running, ids)))
        assert trainer.wait(60) == -fate


def test_a_daemon_process_may_have_workers():
    def train():
        results.put(list(DataLoader(Numbers(3), None, num_workers=1)))

    results = multiprocessing.SimpleQueue()
    (child := multiprocessing.get_context("fork").Process(target=train, daemon=True)).start()
    child.join()
    assert (child.exitcode, results.empty() or results.get()) == (0, [0, 1, 2])


class Boxes(torch.Tensor):
    """As torchvision's are."""


def test_a_native_pipeline_keeps_tensors_classes_and_seeds_their_generators(service):
    generator, buffer = torch.Generator().manual_seed(0), torch.zeros(1)

    def make(i):
        boxes = buffer.fill_(i).as_subclass(Boxes)
        boxes.canvas = (i, i)
        return {"boxes": boxes, "noise": torch.rand((), generator=generator)}

    options = {"service": service, "output": "torch"}
    rows = [*itertools.chain(*read(hr.range(8).map(make).batch(4, collate=list), **options))]
    found = [(type(row["boxes"]), row["boxes"].canvas, row["boxes"].item()) for row in rows]
    assert found == [(Boxes, (i, i), i) for i in range(8)]
    assert len({row["noise"].item() for row in rows}) == 8
    (stacked,) = read(hr.range(8).map(make).batch(8), **options)
    assert stacked["boxes"].ravel().tolist() == list(range(8))
