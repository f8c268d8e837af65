"""Checks what the ranks and processes report against the guarantees. It has no I/O or clock."""

import collections
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

# By how much each resource may grow. Allocators keep some of what is freed.
_SLACK = {"heap KiB": 4096, "shared KiB": 8192, "mappings": 32, "descriptors": 4, "threads": 3}

Usage = Mapping[str, int]


class Violation(Exception):
    """A broken guarantee."""


class Batch(NamedTuple):
    epoch: int
    ids: list[int]  # Empty for padding.
    digest: str


def check_each_once(what: str, ids: Iterable[int], size: int, may_repeat: bool = False) -> None:
    seen, wanted = collections.Counter(ids), collections.Counter(range(size))
    if (extra := sorted(seen - wanted)) and not may_repeat:
        raise Violation(f"{what} repeated {len(extra)} samples: {extra[:20]}")
    if lost := sorted(wanted - seen):
        raise Violation(f"{what} lost {len(lost)} samples: {lost[:20]}")


class EpochChecker:
    """Checks each epoch of a job once all ranks are past it.

    `reference` gives the digests of an epoch's batches. It is None for the consumers of one
    stream, whose batches have no order.

    Attributes:
        epochs, samples: How many it has checked.
        with_repeats: How many of those epochs were allowed to repeat samples.
    """

    def __init__(
        self, name: str, size: int, ranks: int, reference: Callable[[int], list[str]] | None
    ) -> None:
        self._name = name
        self._size = size
        self._reference = reference
        self._reached = [0] * ranks
        self._open: dict[int, list[list[Batch]]] = collections.defaultdict(
            lambda: [[] for _ in range(ranks)]
        )
        self._repeating: set[int] = set()
        self.epochs = self.samples = self.with_repeats = 0

    def take(self, rank: int, batch: Batch) -> None:
        if batch.epoch < self._reached[rank]:
            raise Violation(f"{self._name}: rank {rank} went back to epoch {batch.epoch}")
        self._reached[rank] = batch.epoch
        self._open[batch.epoch][rank].append(batch)
        while self.epochs < min(self._reached):
            self._check_epoch(self.epochs)
            self.epochs += 1

    def on_death(self, rank: int) -> None:
        """A consumer's last batches come again. It may have begun an epoch without reporting it."""
        if not self._reference:
            self._repeating.update((self._reached[rank], self._reached[rank] + 1))

    def _check_epoch(self, epoch: int) -> None:
        what = f"{self._name}: epoch {epoch}"
        by_rank = self._open[epoch]
        del self._open[epoch]
        ids = [id_ for batches in by_rank for batch in batches for id_ in batch.ids]
        check_each_once(what, ids, self._size, may_repeat=epoch in self._repeating)
        self.samples += len(ids)
        self.with_repeats += epoch in self._repeating
        if not self._reference:
            return
        if len({len(batches) for batches in by_rank}) > 1:
            raise Violation(f"{what} had unequal steps: {[*map(len, by_rank)]}")
        found = [batch.digest for step in zip(*by_rank, strict=True) for batch in step if batch.ids]
        if found != self._reference(epoch):
            raise Violation(f"{what} has other batches than an undisturbed run")


class CounterChecker:
    """Checks one rank, which in each round adds 1 to its counter, reads all, and waits for all."""

    def __init__(self, rank: int) -> None:
        self._rank = rank
        self._views: collections.deque[Sequence[int]] = collections.deque(maxlen=3)
        self.count = 0

    def on_start(self, found: int) -> None:
        # The process before it may have died between adding and telling.
        if found not in (self.count, self.count + 1):
            raise Violation(f"rank {self._rank} counted to {self.count}, and then found {found}")
        self.count = found
        self._views.clear()

    def on_count(self, count: int, counts: Sequence[int]) -> None:
        self.count += 1
        if not self.count == count == counts[self._rank]:
            raise Violation(
                f"rank {self._rank} added for time {self.count}, was given {count}, "
                f"and read {counts[self._rank]}"
            )
        self._views.append(counts)
        # Each rank must count between two uses of the barrier, and these views span two.
        if len(self._views) == 3 and any(map(int.__ge__, self._views[0], counts)):
            raise Violation(
                f"a barrier let rank {self._rank} go without all others: "
                f"it read the counts {self._views[0]}, and two rounds later {counts}"
            )


def early_and_late(life: Sequence[Usage]) -> dict[str, tuple[int, int]]:
    """The medians of the second and the last fifth of a process's life. The first warms it up."""
    fifth = len(life) // 5

    def median(name: str, usages: Sequence[Usage]) -> int:
        return statistics.median_low(usage[name] for usage in usages)

    return {
        name: (median(name, life[fifth : 2 * fifth]), median(name, life[-fifth:]))
        for name in life[0]
    }


def check_flat(who: str, life: Sequence[Usage]) -> None:
    for name, (early, late) in early_and_late(life).items():
        if late > early + _SLACK[name]:
            raise Violation(f"{who} grew from {early} to {late} {name}")
