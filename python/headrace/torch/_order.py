"""An epoch's order: how it begins, how far it has come, and how it is found again."""

import dataclasses
import itertools
import zlib
from collections.abc import Callable, Iterator
from typing import Any, Self

from headrace._base.errors import InvalidArgument
from headrace.torch._generators import States, global_part
from headrace.torch._lane import Digest, Lane, Place
from headrace.torch._sampling import Sampling, describe


@dataclasses.dataclass
class Progress:
    """Of one pass. It counts only what has been handed out."""

    seed: int | None = None
    epoch: int | None = None  # The sampler's.
    finished: bool = False
    step: int = 0
    digest: int = 0  # Of the indices.
    taken: int = 0  # Samples of a plain DistributedSampler, by all ranks.
    lanes: list[int] = dataclasses.field(default_factory=list)  # Each one's batches.
    next_lane: int = 0
    # For each lane, or for an iterable dataset in the trainer. See Place.
    digests: list[Digest | None] = dataclasses.field(default_factory=list)
    datasets: list[dict[str, Any] | None] = dataclasses.field(default_factory=list)
    ended: list[bool] = dataclasses.field(default_factory=list)
    are_copies: bool | None = None  # Whether the lanes are. None until that is known.
    origin: tuple[int, int] = (0, 0)  # See Origin.
    samplers: list[Any] = dataclasses.field(default_factory=list)  # Their states at the start.
    # The generators before the sampler's __iter__, and then before its first index.
    draws: list[States] = dataclasses.field(default_factory=list)

    def advance(self, indices: str = "", stride: int = 0) -> None:
        self.step += 1
        self.digest = _extend(self.digest, indices)
        self.taken += stride

    def places(self) -> list[Place]:
        counts = self.lanes or [self.step]
        return [*map(Place, counts, self.digests, self.datasets, self.ended)]

    def move(self, lane: int, place: Place) -> None:
        self.lanes[lane], self.digests[lane] = place.taken, place.digest
        self.datasets[lane], self.ended[lane] = place.state, place.ended


class Order:
    """Iterates over a sampler or a dataset, and notes what it takes to do so again."""

    has_drawn = False  # Whether resuming it has drawn from a global generator.

    def __init__(self, sampling: Sampling, progress: Progress, items: Iterator[Any]) -> None:
        self.sampling = sampling
        self.progress = progress
        self._items = items
        self.lane = items if isinstance(items, Lane) else None

    @classmethod
    def begin(cls, sampling: Sampling, progress: Progress, start: Callable[[], Any]) -> Self:
        progress.samplers = sampling.states()
        with sampling.generators.noting(progress.draws, with_own=False):
            return cls(sampling, progress, start())

    @classmethod
    def resume(
        cls, sampling: Sampling, progress: Progress, start: Callable[[], Any], ahead: int
    ) -> Self:
        """The generators are to be as they were at the save, when `ahead` more had been drawn."""
        if sampling.distributed is not None:
            return cls(sampling, progress, iter(sampling.rest(progress.taken)))
        generators = sampling.generators
        saved = global_part(generators.states())
        try:
            sampling.load_states(progress.samplers)
            generators.restore(progress.draws[0])
            order = cls(sampling, progress, items := start())
            if len(progress.draws) > 1:
                generators.restore(progress.draws[1])
                before = global_part(generators.states())
                _pass_over(items, sampling, progress)
                order.has_drawn = global_part(generators.states()) != before
                drawn = _take(items, max(ahead, progress.step == 0))
                order._items = itertools.chain(list(drawn), _take(items, None))
        finally:
            generators.restore(saved)
        return order

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if len(self.progress.draws) > 1:
            return next(self._items)
        with self.sampling.generators.noting(self.progress.draws, with_own=True):
            return next(self._items)


def _take(items: Iterator[Any], count: int | None) -> Iterator[Any]:
    """Like islice, but it neither needs nor calls the iterator's own __iter__."""
    return itertools.islice(map(next, itertools.repeat(items)), count)


def _extend(digest: int, indices: str) -> int:
    return zlib.crc32(indices.encode(errors="backslashreplace"), digest)


def _pass_over(items: Iterator[Any], sampling: Sampling, progress: Progress) -> None:
    count = digest = 0
    for item in _take(items, progress.step):
        count += 1
        digest = _extend(digest, "" if sampling.is_iterable else describe(item))
    if count < progress.step:
        raise InvalidArgument(
            f"the state cannot be resumed: it is after batch {progress.step}, but "
            f"{sampling.name()} now gives only {count}"
        )
    if digest != progress.digest:
        raise InvalidArgument(
            f"the state cannot be resumed: {sampling.name()} does not give the same indices "
            "again. Make the sampler as it was, give it state_dict() and load_state_dict(), or "
            "let it draw all its random numbers before its first index"
        )
