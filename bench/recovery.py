"""How long a trainer waits when a worker is lost, and when it resumes."""

import itertools
import signal
import statistics
import time
from pathlib import Path
from typing import Any

import headrace as hr
import servers
import workloads

_FATES = {"No loss": None, "SIGKILL": signal.SIGKILL, "SIGTERM": signal.SIGTERM}


def _records(files: int, each: int) -> hr.Dataset:
    def read(file: int) -> Any:
        return ({"file": file, "index": index} for index in range(each))

    return hr.from_splits(range(files), read).shuffle().batch(64)


def report(folder: Path, rounds: int) -> None:
    images = hr.image_folder(folder).shuffle().repeat().decode_image("image")
    images = images.random_resized_crop("image", workloads.CROP).batch(workloads.BATCH_SIZE)
    records = _records(64, 20_000).repeat()
    dynamic = {"sharding": "dynamic", "name": "bench"}
    # With a step of no time, nothing is ever prefetched, and the trainer feels the whole stall.
    jobs: list[tuple[str, hr.Dataset, dict[str, Any], float]] = [
        ("images", images, {}, 0),
        ("records", records, {}, 0),
        ("records, dynamic", records, dynamic, 0),
        ("records, 10 ms a step", records, {}, 0.01),
    ]
    print(f"\n| Longest wait for a batch | {' | '.join(_FATES)} |\n|---|{'---|' * len(_FATES)}")
    for name, dataset, options, step in jobs:
        cells = [
            _spread([_stall(dataset, options, step, fate) for _ in range(rounds)])
            for fate in _FATES.values()
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)

    print("\n| First batch after loading a state | At 1% | At 90% |\n|---|---|---|")
    resumed = {"indexed": hr.range(10**8).shuffle().batch(1024), "records": _records(2000, 500)}
    for name, dataset in resumed.items():
        steps = 10**8 // 1024 if name == "indexed" else 10**6 // 64
        times = _resume_times(dataset, (steps // 100, steps * 9 // 10), rounds)
        print(f"| {name} | {' | '.join(map(_spread, times))} |", flush=True)


def _spread(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.3f} s (at most {max(seconds):.3f})"


def _stall(dataset: hr.Dataset, options: dict[str, Any], step: float, fate: int | None) -> float:
    with (
        servers.pool(2, "--threads", "1") as (address, workers),
        hr.Loader(dataset, service=address, **options) as loader,
    ):
        loader.connect()
        batches = iter(loader)
        next(batches)

        def longest_wait(seconds: float) -> float:
            longest, end = 0.0, time.perf_counter() + seconds
            while time.perf_counter() < end:
                time.sleep(step)
                start = time.perf_counter()
                next(batches)
                longest = max(longest, time.perf_counter() - start)
            return longest

        longest_wait(2)
        if fate:
            workers[0].send_signal(fate)
        return longest_wait(3)


def _resume_times(dataset: hr.Dataset, steps: tuple[int, int], rounds: int) -> list[list[float]]:
    def first_batch(state: dict[str, Any]) -> float:
        with hr.Loader(dataset, service=address) as loader:
            loader.connect()
            start = time.perf_counter()
            loader.load_state_dict(state)
            next(iter(loader))
            return time.perf_counter() - start

    with servers.pool(2) as (address, _):
        with hr.Loader(dataset, service=address) as loader:
            walk = itertools.islice(loader, steps[-1])
            states = [loader.state_dict() for step, _ in enumerate(walk, 1) if step in steps]
        return [[first_batch(state) for _ in range(rounds)] for state in states]
