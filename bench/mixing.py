"""A mix of 1,000 token files: the start-up, and a step anywhere in the epoch of any rank.

The files are sparse, so that their size can vary by a thousand times. A first run brings the pages
that are read into memory. Only its steps are reported, which include the kernel's read-ahead.
"""

import itertools
import statistics
import tempfile
import time
from pathlib import Path

import headrace as hr

_FILES = 1000
_FILE_BYTES = (2**20, 2**25, 2**30)
_LENGTH = 2048
_BATCH_SIZE = 8
_WORLD_SIZE = 512
_RANK = 37
_STEPS = 300


def report(rounds: int) -> None:
    print(
        f"\n| Tokens in a mix of {_FILES:,} files | CPU to the first batch | "
        f"A step of a rank of {_WORLD_SIZE} | Any batch by its number | `stats()` | "
        "`seek` and the next batch | `trace` | A step whose pages are not in memory |"
    )
    print("|---|---|---|---|---|---|---|---|")
    for size in _FILE_BYTES:
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, f"{number:04}.bin") for number in range(_FILES)]
            for path in paths:
                with path.open("wb") as file:
                    file.truncate(size)
            first, *runs = (_measure(paths, _RANK) for _ in range(1 + rounds))
        start, *others = map(statistics.median, zip(*runs, strict=True))
        cells = " | ".join(f"{seconds * 1e3:.2f} ms" for seconds in (*others, first[1]))
        print(f"| {_FILES * size // 2:,} | {start:.2f} s | {cells} |")


def _measure(paths: list[Path], rank: int) -> list[float]:
    """The CPU seconds for each of the table's columns."""
    times = [time.process_time()]
    inputs = {path.stem: hr.tokens(path, _LENGTH, "uint16").shuffle().repeat() for path in paths}
    weights = [1 + number % 7 for number in range(len(paths))]
    data = hr.mix(inputs, weights).take(2**40).batch(_BATCH_SIZE)
    with hr.Loader(data, rank=rank, world_size=_WORLD_SIZE) as loader:
        batches = iter(loader)
        next(batches)
        times.append(time.process_time())
        for _ in itertools.islice(batches, _STEPS):
            pass
        times.append(time.process_time())
        for _ in range(_STEPS):
            loader.stats()
        times.append(time.process_time())
        far = [(len(loader) - 1) * step // _STEPS for step in range(_STEPS)]
        for step in far:
            loader.seek(step)
            next(batches)
        times.append(time.process_time())
        for step in far:
            loader.trace(step, step % _WORLD_SIZE)
        times.append(time.process_time())
    length, _ = len(data), data[0]
    before = time.process_time()
    for step in range(_STEPS):
        data[(length - 1) * step // _STEPS - rank]
    anywhere = time.process_time() - before
    start, steps, *others = (after - then for then, after in itertools.pairwise(times))
    return [start, *(seconds / _STEPS for seconds in (steps, anywhere, *others))]
