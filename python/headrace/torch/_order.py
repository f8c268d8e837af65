"""An epoch's order: how it begins, how far it has come, and how it is found again."""

import dataclasses
import itertools
import zlib
from collections.abc import Callable, Iterator
from typing import Any, Self

from headrace._base.errors import InvalidArgument
from headrace.torch._generators import States, global_part
from headrace.torch._lane import Digest, Lane, LanePosition, take
from headrace.torch._sampling import Sampling, describe


@dataclasses.dataclass
class Progress:
    """How far one pass has come. It counts only batches that have been handed out."""

    seed: int | None = None
    epoch: int | None = None  # The sampler's.
    finished: bool = False
    step: int = 0
    digest: int = 0  # Of the indices.
    taken: int = 0  # Samples of a plain DistributedSampler, by all ranks.
    lanes: list[int] = dataclasses.field(default_factory=list)  # Batches taken from each.
    next_lane: int = 0
    # For each lane, or for an iterable dataset in the trainer. See LanePosition.
    digests: list[Digest | None] = dataclasses.field(default_factory=list)
    datasets: list[dict[str, Any] | None] = dataclasses.field(default_factory=list)
    ended: list[bool] = dataclasses.field(default_factory=list)
    are_copies: bool | None = None  # Whether all lanes give the same batches, once known.
    origin: tuple[int, int] = (0, 0)  # See SeedOrigin.
    samplers: list[Any] = dataclasses.field(default_factory=list)  # Their states at the start.
    # The generators before the sampler's __iter__, and then before its first index.
    draws: list[States] = dataclasses.field(default_factory=list)

    def advance(self, indices: str = "", stride: int = 0) -> None:
        self.step += 1
        self.digest = _extend(self.digest, indices)
        self.taken += stride

    def places(self) -> list[LanePosition]:
        counts = self.lanes or [self.step]
        return [*map(LanePosition, counts, self.digests, self.datasets, self.ended)]

    def move(self, lane: int, place: LanePosition) -> None:
        self.lanes[lane], self.digests[lane] = place.taken, place.digest
        self.datasets[lane], self.ended[lane] = place.state, place.ended


class EpochOrder:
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
        with sampling.generators.recording(progress.draws, with_own=False):
            return cls(sampling, progress, start())

    @classmethod
    def resume(
        cls, sampling: Sampling, progress: Progress, start: Callable[[], Any], ahead: int
    ) -> Self:
        """Replays the sampler to the saved step, and `ahead` further, as the saved run had."""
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
                _skip_taken(items, sampling, progress)
                order.has_drawn = global_part(generators.states()) != before
                drawn = take(items, max(ahead, progress.step == 0))
                order._items = itertools.chain(list(drawn), take(items, None))
        finally:
            generators.restore(saved)
        return order

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if len(self.progress.draws) > 1:
            return next(self._items)
        with self.sampling.generators.recording(self.progress.draws, with_own=True):
            return next(self._items)


def _extend(digest: int, indices: str) -> int:
    return zlib.crc32(indices.encode(errors="backslashreplace"), digest)


def _skip_taken(items: Iterator[Any], sampling: Sampling, progress: Progress) -> None:
    count = digest = 0
    for item in take(items, progress.step):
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
