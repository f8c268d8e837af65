"""Building and opening indexes, and a shuffle through one beside a streamed shuffle."""

import array
import itertools
import json
import os
import random
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import headrace as hr

_GIGABYTE = 10**9
_SHARDS = 10_000
_SHARD_BYTES = 100_000
_SHUFFLED_FILES = 64
_BATCH_SIZE = 256


def report(folder: Path, rounds: int, seconds: float) -> None:
    _report_building(folder, rounds)
    _report_opening(folder, rounds)
    _report_shuffles(folder, rounds, seconds)


def _write(folder: Path, files: int, file_bytes: int, record_bytes: int) -> list[Path]:
    """JSON Lines whose records are from half to one and a half times that size."""
    rng = random.Random(0)
    count = min(file_bytes, 10**7) // record_bytes
    sizes = (rng.randrange(record_bytes // 2, record_bytes * 3 // 2) - 25 for _ in range(count))
    lines = (json.dumps({"id": n, "text": "x" * size}) + "\n" for n, size in enumerate(sizes))
    block = "".join(lines).encode()
    paths = [folder / f"{number:05}.jsonl" for number in range(files)]
    for path in paths:
        with path.open("wb") as file:
            file.writelines(itertools.repeat(block, round(file_bytes / len(block))))
    return paths


def _scratch(folder: Path) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(dir=folder)


def _forget_indexes() -> None:
    shutil.rmtree(Path(os.environ["HEADRACE_CACHE_DIR"], "indexes"), ignore_errors=True)


def _timed(work: Callable[..., object], *arguments: object) -> tuple[float, float]:
    """Seconds on the clock and of CPU."""
    clock, cpu = time.perf_counter(), time.process_time()
    work(*arguments)
    return time.perf_counter() - clock, time.process_time() - cpu


def _count(data: object) -> int:
    return len(hr.jsonl(str(data)))


def _offsets_in_python(path: Path) -> object:
    with path.open("rb", buffering=1 << 20) as file:
        return array.array("Q", itertools.accumulate(map(len, file)))


def _report_building(folder: Path, rounds: int) -> None:
    print(
        "\n| JSON Lines | GB a CPU second | GB/s | Bytes a record | A Python loop, GB/s | Ratio |"
    )
    print("|---|---|---|---|---|---|")
    for record_bytes, size in (1000, _GIGABYTE // 10), (1000, _GIGABYTE), (100, _GIGABYTE):
        with _scratch(folder) as data:
            [path] = _write(Path(data), 1, size, record_bytes)
            ours, loop = [], []
            for _ in range(rounds):
                _forget_indexes()
                ours.append(_timed(_count, path))
                loop.append(_timed(_offsets_in_python, path)[1])
            [index] = Path(os.environ["HEADRACE_CACHE_DIR"]).glob("indexes/*.hrindex")
            each = index.stat().st_size / _count(path)
            clock, cpu = map(statistics.median, zip(*ours, strict=True))
            gigabytes, peer = path.stat().st_size / _GIGABYTE, statistics.median(loop)
        title = f"{gigabytes:.1f} GB of {record_bytes:,}-byte lines"
        rates = f"{gigabytes / cpu:.1f} | {gigabytes / clock:.1f} | {each:.1f}"
        print(f"| {title} | {rates} | {gigabytes / peer:.1f} | {peer / cpu:.1f}x |")


def _first_batch(data: str) -> None:
    with hr.Loader(hr.jsonl(data).shuffle().batch(_BATCH_SIZE)) as loader:
        next(iter(loader))


def _report_opening(folder: Path, rounds: int) -> None:
    print("\n| Shards | Building | `len()` once built | First shuffled batch |\n|---|---|---|---|")
    for shards in _SHARDS // 10, _SHARDS:
        with _scratch(folder) as data:
            _write(Path(data), shards, _SHARD_BYTES, 1000)
            times = [_timed(_count, data)[0]]
            for work in _count, _first_batch:
                times.append(statistics.median(_timed(work, data)[0] for _ in range(rounds)))
        print(f"| {shards:,} | {' | '.join(f'{each:.2f} s' for each in times)} |")


def _evict(paths: list[Path]) -> None:
    for path in paths:
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _records_a_second(dataset: Any, seconds: float) -> float:
    """From the start of an epoch until its end, or for `seconds`."""
    with hr.Loader(dataset.shuffle().batch(_BATCH_SIZE)) as loader:
        start, records = time.perf_counter(), 0
        for batch in loader:
            records += len(batch["id"])
            if time.perf_counter() - start > seconds:
                break
        return records / (time.perf_counter() - start)


def _report_shuffles(folder: Path, rounds: int, seconds: float) -> None:
    print(
        "\n| Records | Page cache | Indexed, records/s | Streamed | Ratio |\n|---|---|---|---|---|"
    )
    for record_bytes in 1000, 100_000:
        with _scratch(folder) as data:
            paths = _write(Path(data), _SHUFFLED_FILES, 4 * _GIGABYTE // 64, record_bytes)
            for cache in "cold", "warm":
                rates: dict[bool, list[float]] = {True: [], False: []}
                for _, (index, runs) in itertools.product(range(rounds), rates.items()):
                    if cache == "cold":
                        _count(data)
                        _evict(paths)
                    elif not runs:
                        _forget_indexes()
                        _count(data)
                    runs.append(_records_a_second(hr.jsonl(data, index=index), seconds))
                indexed, streamed = map(statistics.median, rates.values())
                figures = f"{indexed:,.0f} | {streamed:,.0f} | {indexed / streamed:.2f}x"
                print(f"| {record_bytes:,} bytes | {cache} | {figures} |")
