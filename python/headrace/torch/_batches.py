"""The iterator that a script gets from a DataLoader."""

import time
import warnings
import weakref
from collections.abc import Callable
from typing import Any, Self

import torch
from torch.utils.data._utils.pin_memory import pin_memory

from headrace.torch._iterable_pass import IterablePass
from headrace.torch._order import Progress
from headrace.torch._passes import InTrainerPass, MapStylePass

Pass = InTrainerPass | MapStylePass | IterablePass


def will_pin(loader: Any) -> bool:
    if not loader.pin_memory:
        return False
    if loader.pin_memory_device:
        warnings.warn("pin_memory_device is deprecated and ignored", stacklevel=3)
    if not torch.accelerator.is_available():
        message = "'pin_memory' is set but no accelerator is found, so batches are not pinned"
        warnings.warn(message, stacklevel=3)
        return False
    return True


class Batches:
    """It times the waits, and calls `end` when the pass is over or has been dropped."""

    def __init__(
        self,
        loader: Any,
        batches: Pass,
        progress: Progress,
        pins: bool,
        end: Callable[[bool], None] | None,
    ) -> None:
        self._end = end
        self._dropped = weakref.finalize(self, end, False) if end else None
        self._loader = loader
        self._batches = batches
        self._progress = progress
        self._pins = pins
        self._loaded = loader._runtime.loaded
        self._began = time.perf_counter()
        self._waited = 0.0

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        if self._progress.finished:
            raise StopIteration
        runtime = self._loader._runtime
        runtime.progress = self._progress
        if runtime.loaded is self._loaded:
            runtime.loaded = None
        start = time.perf_counter()
        try:
            batch = self._batches.take()
        except StopIteration:
            self._progress.finished = True
            if self._end and self._dropped and self._dropped.detach():
                self._end(True)
            raise
        finally:
            end = time.perf_counter()
            runtime.wait_seconds += end - start
            self._waited += end - start
            runtime.wait_share = self._waited / (end - self._began)
        runtime.batches += 1
        return pin_memory(batch) if self._pins else batch
