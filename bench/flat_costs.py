"""What one batch costs as a job's ranks and lanes grow."""

import contextlib
import itertools
import os
import resource
import statistics
import time
from pathlib import Path

import numpy as np

import headrace as hr
import servers
import usage

_RANKS = (8, 512)
_LANES = (16, 4096)
_POOL_LANES = (16, 256)
_POOL_SIZE = 2
_BATCHES = 10_240


def report(folder: Path, rounds: int) -> None:
    # Each of the ranks in this process has a few sockets, and each lane an open file.
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    _report_ranks(folder, rounds)
    _report_lanes(folder, rounds)


def _report_ranks(folder: Path, rounds: int) -> None:
    draw = np.random.default_rng(0)
    ends = np.cumsum(1 + draw.lognormal(5.5, 1, 200_000).astype(np.int64))
    ids = draw.integers(1, 50_000, ends[-1], np.uint16)
    ids[ends - 1] = 0
    ids.tofile(folder / "documents.bin")
    documents = hr.tokens(folder / "documents.bin", dtype="uint16", eos=0)
    packed = documents.shuffle().repeat().pack("ids", 2048).batch(4)
    print("\n| Lanes | Ranks | The pool's CPU for a batch | The rank's |\n|---|---|---|---|")
    for lanes, ranks in itertools.product(_POOL_LANES, _RANKS):
        runs = [_measure_pool(packed, ranks, lanes) for _ in range(rounds)]
        pool, rank = map(statistics.median, zip(*runs, strict=True))
        print(f"| {lanes} | {ranks} | {pool * 1e3:.2f} ms | {rank * 1e3:.2f} ms |", flush=True)


def _measure_pool(dataset: hr.Dataset, ranks: int, lanes: int) -> tuple[float, float]:
    """The CPU seconds for a batch, of all servers and of the ranks, once the job is under way."""
    with servers.pool(_POOL_SIZE) as (address, _), contextlib.ExitStack() as stack:
        loaders = [
            stack.enter_context(
                hr.Loader(dataset, service=address, rank=rank, world_size=ranks, lanes=lanes)
            )
            for rank in range(ranks)
        ]
        for loader in loaders:
            loader.connect()
        steps = zip(*loaders, strict=True)

        def cpu_after(batches: int) -> tuple[float, float]:
            for _ in itertools.islice(steps, batches // ranks):
                pass
            return usage.family_cpu_seconds(), usage.cpu_seconds(os.getpid())

        # It takes each rank's links a dozen steps to touch their shared memory for the first time.
        all_before, ours_before = cpu_after(_BATCHES)
        all_after, ours_after = cpu_after(_BATCHES)
    ours = ours_after - ours_before
    return (all_after - all_before - ours) / _BATCHES, ours / _BATCHES


def _report_lanes(folder: Path, rounds: int) -> None:
    files = folder / "many"
    files.mkdir()
    (files / "0.jsonl").write_text('{"number":1}\n' * 100_000)
    for number in range(1, max(_LANES)):
        os.link(files / "0.jsonl", files / f"{number}.jsonl")
    dataset = hr.jsonl(files, index=False).batch(256)
    print("\n| Lanes | CPU for a batch, with a local worker |\n|---|---|")
    for lanes in _LANES:
        seconds = statistics.median(_measure_lanes(dataset, lanes) for _ in range(rounds))
        print(f"| {lanes:,} | {seconds * 1e3:.3f} ms |", flush=True)


def _measure_lanes(dataset: hr.Dataset, lanes: int) -> float:
    """Once every lane has opened its file."""
    with hr.Loader(dataset, lanes=lanes) as loader:
        batches = iter(loader)
        for _ in itertools.islice(batches, max(_LANES)):
            pass
        start = time.process_time()
        for _ in itertools.islice(batches, _BATCHES):
            pass
        return (time.process_time() - start) / _BATCHES
