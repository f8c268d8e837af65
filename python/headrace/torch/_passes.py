"""One epoch's batches: made in the trainer, or asked of workers by their indices.

A pass's `take` gives the next batch or raises StopIteration, and advances its Progress.
"""

import itertools
import pickle
import textwrap
import time
from typing import Any, NamedTuple

from headrace._base.errors import Cancelled
from headrace.torch._batch_spec import BatchSpec
from headrace.torch._order import EpochOrder
from headrace.torch._sampling import are_integers, derive_seed, describe
from headrace.torch._stages import Failure, PackedBatch
from headrace.torch._workers import Workers, WorkersDied

# Small batches are asked for far ahead, so that many share a message.
_AHEAD_MAX = 512
_AHEAD_BYTES = 4 << 20
_AHEAD_SECONDS = 0.02  # Of training. Workers see a changed shared value about this late.
_BATCHES_BETWEEN_COUNTS = 16  # How often a service's workers are counted again.
_INDICES_SHOWN_MAX = 500  # Characters.


def lookahead(loader: Any) -> int:
    """How many batches PyTorch's loader draws from the sampler before they are needed."""
    return int((loader.prefetch_factor or 0) * loader.num_workers)


class PrefetchDepth:
    """Estimates how many batches to request ahead, from their size and the trainer's step time."""

    def __init__(self) -> None:
        self.count = 0
        self.batch_bytes = 1
        self._last = time.perf_counter()
        self._step_seconds = _AHEAD_SECONDS

    def note(self, packed: PackedBatch) -> None:
        """Call it when a batch is handed out."""
        self._last, before = time.perf_counter(), self._last
        self._step_seconds += (min(self._last - before, _AHEAD_SECONDS) - self._step_seconds) / 8
        self.batch_bytes = len(packed[0]) + sum(part.nbytes for part in packed[1])
        soon = int(_AHEAD_SECONDS / self._step_seconds)
        self.count = min(soon, _AHEAD_MAX, _AHEAD_BYTES // self.batch_bytes)


def claim(workers: Workers, pass_id: object, loader: Any) -> bool:
    """Gives the workers to this pass. True if another had them: its requests were then dropped."""
    if not workers.close.alive:
        raise Cancelled("the loader is closed")
    if workers.pass_id is pass_id:
        return False
    if not workers.is_started:  # A state has been loaded since.
        workers.start(loader, loader._bundler())
    workers.begin_pass(pass_id)
    return True


class InTrainerPass:
    def __init__(self, loader: Any, order: EpochOrder) -> None:
        self._spec = BatchSpec.of(loader)
        self._order = order
        self._failed: str | None = None

    def take(self) -> Any:
        sampling, progress = self._order.sampling, self._order.progress
        if self._failed is not None:
            progress.advance(self._failed, sampling.stride)
            self._failed = None
        item = next(self._order)
        self._failed = indices = "" if sampling.is_iterable else describe(item)
        batch = self._spec.collate(item if sampling.is_iterable else self._spec.samples(item))
        self._failed = None
        progress.advance(indices, sampling.stride)
        if lane := self._order.lane:
            progress.digests = [lane.digest]
        return batch


class Request(NamedTuple):
    """For one batch. It travels as a plain tuple."""

    number: int
    worker: int
    seed: int
    origin: tuple[int, int]  # See SeedOrigin.
    indices: Any


class MapStylePass:
    """For a map-style dataset. A batch that failed counts as taken once the next is asked for."""

    def __init__(self, loader: Any, order: EpochOrder, workers: Workers, pass_id: object) -> None:
        self._loader = loader
        self._order = order
        self._workers = workers
        self._pass_id = pass_id  # Not `self`: the workers would keep the loader alive.
        self._open: dict[int, tuple[bytes, int, str]] = {}  # By number: request, worker, indices.
        self._loads = [0] * workers.config.count
        self._numbers = itertools.count(order.progress.step)
        self._drawn = False
        self._failed: int | None = None
        self._depth_min = max(1, lookahead(loader))
        self._prefetch = PrefetchDepth()
        self._count_workers()
        if loader.num_workers:
            with workers.lock:
                self._ask()

    def take(self) -> Any:
        workers = self._workers
        with workers.lock:
            if self._failed is not None:
                self._advance(self._failed)
                self._failed = None
            if workers.pass_id is not self._pass_id or not self._open:
                self._ask()
            if not self._open:
                raise StopIteration
            try:
                number, packed, failure = self._receive()
            except WorkersDied as error:
                raise WorkersDied(
                    f"{error}. It waited for {self._describe(min(self._open))}"
                ) from None
            if failure:
                self._failed = number
                raise workers.error(failure, self._describe(number))
            assert packed
            self._advance(number)
            if number % _BATCHES_BETWEEN_COUNTS == 0:
                self._count_workers()
            if self._order.sampling.can_prefetch_deeply:
                self._prefetch.note(packed)
            self._ask()
        return self._unpack(number, packed)

    def _encode(self, request: Request) -> bytes:
        dumps = pickle.dumps if are_integers(request.indices) else self._workers.codec.dumps
        return dumps(tuple(request))

    def _receive(self) -> tuple[int, PackedBatch | None, Failure | None]:
        number, packed, failure = self._workers.next(self._loader.timeout)
        return number, packed, failure

    def _unpack(self, number: int, packed: PackedBatch) -> Any:
        return self._workers.codec.load_apart(*packed)

    def _describe(self, number: int) -> str:
        indices = textwrap.shorten(self._open[number][2], _INDICES_SHOWN_MAX)
        return f"batch {number}, of the indices {indices}"

    def _advance(self, number: int) -> None:
        _, worker, indices = self._open.pop(number)
        self._loads[worker] -= 1
        self._order.progress.advance(indices, self._order.sampling.stride)

    def _count_workers(self) -> None:
        if self._loader.service:
            workers = len(self._workers.reader.workers())
            self._depth_min = max(self._depth_min, (self._loader.prefetch_factor or 2) * workers)

    def _ask(self) -> None:
        new: list[int] = []
        try:
            self._draw(new)
        finally:
            is_new = claim(self._workers, self._pass_id, self._loader)
            self._workers.ask([self._open[n][:2] for n in (self._open if is_new else new)])
        if self._drawn and not self._open:
            self._workers.reader.pause()

    def _draw(self, new: list[int]) -> None:
        far = self._prefetch.count
        if self._drawn or len(self._open) >= max(self._depth_min, far * 3 // 4):
            return
        for indices in self._order:
            new.append(number := next(self._numbers))
            self._open[number] = self._request(number, indices)
            if len(self._open) >= max(self._depth_min, far):
                return
        self._drawn = True

    def _request(self, number: int, indices: Any) -> tuple[bytes, int, str]:
        progress, loads, text = self._order.progress, self._loads, describe(indices)
        worker = number % len(loads) if self._loader.in_order else loads.index(min(loads))
        loads[worker] += 1
        seed = derive_seed(progress.seed, number, text)
        return self._encode(Request(number, worker, seed, progress.origin, indices)), worker, text
