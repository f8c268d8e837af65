"""One epoch's batches: made in the trainer, or asked of workers by their indices."""

import itertools
import pickle
import textwrap
import time
from typing import Any, Protocol

from headrace._base.errors import Cancelled
from headrace.torch._order import Order
from headrace.torch._recipe import Recipe
from headrace.torch._sampling import are_integers, describe, mix
from headrace.torch._work import Parcel
from headrace.torch._workers import Workers, WorkersDied

# Small batches are asked for far ahead, so that many share a message.
_AHEAD_MAX = 512
_AHEAD_BYTES = 4 << 20
_AHEAD_SECONDS = 0.02  # Of the trainer's steps. So workers see shared values change about as soon.
_BATCHES_BETWEEN_COUNTS = 16  # Of a service's workers.
_INDICES_SHOWN_MAX = 500  # Characters.


class Pass(Protocol):
    def take(self) -> Any:
        """The next batch, or StopIteration. It advances the pass's Progress."""


def lookahead(loader: Any) -> int:
    """How many batches PyTorch's loader draws from the sampler before they are needed."""
    return int((loader.prefetch_factor or 0) * loader.num_workers)


class FarAhead:
    """How many small, quick batches are worth asking for at a time."""

    def __init__(self) -> None:
        self.count = 0
        self.batch_bytes = 1
        self._last = time.perf_counter()
        self._step_seconds = _AHEAD_SECONDS

    def note(self, parcel: Parcel) -> None:
        """As each batch is handed out."""
        self._last, before = time.perf_counter(), self._last
        self._step_seconds += (min(self._last - before, _AHEAD_SECONDS) - self._step_seconds) / 8
        self.batch_bytes = len(parcel[0]) + sum(part.nbytes for part in parcel[1])
        soon = int(_AHEAD_SECONDS / self._step_seconds)
        self.count = min(soon, _AHEAD_MAX, _AHEAD_BYTES // self.batch_bytes)


def claim(workers: Workers, user: object, loader: Any) -> bool:
    """Whether the pass `user` has had to take the workers over, and so must ask again."""
    if not workers.close.alive:
        raise Cancelled("the loader is closed")
    if workers.user is user:
        return False
    if not workers.is_started:  # A state has been loaded since.
        workers.start(loader, loader._packer())
    workers.serve(user)
    return True


class InTrainer:
    def __init__(self, loader: Any, order: Order) -> None:
        self._recipe = Recipe.of(loader)
        self._order = order
        self._failed: str | None = None

    def take(self) -> Any:
        sampling, progress = self._order.sampling, self._order.progress
        if self._failed is not None:
            progress.advance(self._failed, sampling.stride)
            self._failed = None
        item = next(self._order)
        self._failed = indices = "" if sampling.is_iterable else describe(item)
        batch = self._recipe.collate(item if sampling.is_iterable else self._recipe.samples(item))
        self._failed = None
        progress.advance(indices, sampling.stride)
        if lane := self._order.lane:
            progress.digests = [lane.digest]
        return batch


class ByRequest:
    """For a map-style dataset. A batch that failed counts as taken once the next is asked for."""

    def __init__(self, loader: Any, order: Order, workers: Workers, name: object) -> None:
        self._loader = loader
        self._order = order
        self._workers = workers
        self._name = name  # The workers must not keep this pass, and so its loader, alive.
        self._open: dict[int, tuple[bytes, int, str]] = {}  # By number: request, worker, indices.
        self._loads = [0] * workers.layout.count
        self._numbers = itertools.count(order.progress.step)
        self._drawn = False
        self._failed: int | None = None
        self._near = max(1, lookahead(loader))
        self._far = FarAhead()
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
            if workers.user is not self._name or not self._open:
                self._ask()
            if not self._open:
                raise StopIteration
            try:
                number, parcel, failure = workers.next(self._loader.timeout)
            except WorkersDied as error:
                raise WorkersDied(
                    f"{error}. It waited for {self._describe(min(self._open))}"
                ) from None
            if failure:
                self._failed = number
                raise workers.error(failure, self._describe(number))
            self._advance(number)
            if number % _BATCHES_BETWEEN_COUNTS == 0:
                self._count_workers()
            if self._order.sampling.runs_ahead_unseen:
                self._far.note(parcel)
            self._ask()
        return workers.codec.load_apart(*parcel)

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
            self._near = max(self._near, (self._loader.prefetch_factor or 2) * workers)

    def _ask(self) -> None:
        new: list[int] = []
        try:
            self._draw(new)
        finally:
            is_new = claim(self._workers, self._name, self._loader)
            self._workers.ask([self._open[n][:2] for n in (self._open if is_new else new)])
        if self._drawn and not self._open:
            self._workers.reader.pause()

    def _draw(self, new: list[int]) -> None:
        far = self._far.count
        if self._drawn or len(self._open) >= max(self._near, far * 3 // 4):
            return
        for indices in self._order:
            new.append(number := next(self._numbers))
            self._open[number] = self._request(number, indices)
            if len(self._open) >= max(self._near, far):
                return
        self._drawn = True

    def _request(self, number: int, indices: Any) -> tuple[bytes, int, str]:
        progress, loads, text = self._order.progress, self._loads, describe(indices)
        worker = number % len(loads) if self._loader.in_order else loads.index(min(loads))
        loads[worker] += 1
        request = number, worker, mix(progress.seed, number, text), progress.origin, indices
        dumps = pickle.dumps if are_integers(indices) else self._workers.codec.dumps
        return dumps(request), worker, text
