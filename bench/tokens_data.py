"""The data and the measurement that all systems of tokens.py share."""

import contextlib
import sys
import time
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import usage

LENGTH = 2048
BATCH_SIZE = 32
SHARDS = 64
_TOKENS = 2**28
_WARM_UP_SECONDS = 1.5

Batches = Generator[Any, None, None]


def write(folder: Path) -> None:
    """The same tokens as one file, and in shards."""
    ids = np.random.default_rng(0).integers(50_257, size=_TOKENS, dtype=np.uint16)
    ids.tofile(folder / "train.bin")
    (folder / "shards").mkdir()
    for number, shard in enumerate(np.split(ids, SHARDS)):
        shard.tofile(folder / "shards" / f"{number:02}.bin")


def mapped(folder: Path) -> np.ndarray[Any, Any]:
    """As a plain array, whose slices cost a fifth of those of a numpy.memmap."""
    return np.asarray(np.memmap(folder / "train.bin", np.uint16, "r"))


def main(systems: dict[str, Callable[[Path], Batches]]) -> None:
    """Prints the CPU seconds for a batch of `SYSTEM FOLDER SECONDS` from the command line."""
    system, folder, seconds = sys.argv[1:]
    with contextlib.closing(systems[system](Path(folder))) as batches:
        first = np.asarray(next(batches))
        if first.shape != (BATCH_SIZE, LENGTH) or first.dtype != np.uint16:
            raise ValueError(f"{system} gave {first.dtype}{first.shape}")
        _consume(batches, _WARM_UP_SECONDS)
        before = usage.family_cpu_seconds()
        count = _consume(batches, float(seconds))
        print((usage.family_cpu_seconds() - before) / count, flush=True)


def _consume(batches: Iterator[Any], seconds: float) -> int:
    end, count = time.perf_counter() + seconds, 0
    while time.perf_counter() < end:
        next(batches)
        count += 1
    return count
