"""One epoch of an iterable dataset, which each worker reads in a lane of its own."""

import collections
import dataclasses
import itertools
import pickle
import warnings
from typing import Any

import numpy as np

from headrace.torch._lane import LanePosition
from headrace.torch._order import Progress
from headrace.torch._passes import PrefetchDepth, claim
from headrace.torch._stages import LaneResult, LaneStart, PackedBatch, SeedOrigin
from headrace.torch._workers import Workers

_BATCHES_COMPARED = 8

_read_ids = itertools.count()


@dataclasses.dataclass
class _Lane:
    received: LanePosition  # After the last of `ready`.
    ready: collections.deque[tuple[LaneResult, PackedBatch | None]]
    read_id: int | None = None  # None before the first request, and after a worker's death.
    asked: int = 0  # Unanswered requests of that read.
    is_over: bool = False  # The lane's last result has been received.


class IterablePass:
    """The lanes take turns. If they prove to be copies of each other, only the first one counts."""

    def __init__(self, loader: Any, progress: Progress, workers: Workers, pass_id: object) -> None:
        self._loader = loader
        self._progress = progress
        self._workers = workers
        self._pass_id = pass_id
        self._lanes = [_Lane(place, collections.deque()) for place in progress.places()]
        self._live = set(range(len(self._lanes)))
        self._turn = progress.next_lane
        self._prefetch = PrefetchDepth()
        self._latest_of_lane_0: tuple[int, PackedBatch] | None = None  # To compare with.
        with workers.lock:
            self._ask()

    def take(self) -> Any:
        progress = self._progress
        with self._workers.lock:
            if progress.are_copies is None:
                progress.are_copies = self._are_copies()
            while self._live:
                number = self._turn
                result, packed = self._peek(number, 0) if number in self._live else (None, None)
                if result and result.is_fatal:
                    raise self._error(result)
                self._turn = (number + 1) % len(self._lanes)
                if not result or not result.place:
                    continue
                self._lanes[number].ready.popleft()
                progress.move(number, result.place)
                if not packed and not result.failure:
                    self._live.remove(number)
                    continue
                is_copy = packed and self._is_copy(result, packed)
                if packed:
                    self._prefetch.note(packed)
                self._ask()
                if is_copy:
                    continue
                progress.advance()
                progress.next_lane = self._turn
                if not packed:
                    raise self._error(result)
                return self._workers.codec.load_apart(*packed)
            self._workers.reader.pause()
        raise StopIteration

    def _error(self, result: LaneResult) -> Exception:
        assert result.failure and result.place
        number = result.place.taken - (not result.is_fatal)
        return self._workers.error(result.failure, f"batch {number} of worker {result.lane}")

    def _ask(self, need: int = 0) -> None:
        if claim(self._workers, self._pass_id, self._loader):
            for lane in self._lanes:
                lane.read_id = None
        progress, count = self._progress, len(self._lanes)
        affordable = self._loader.memory // count // self._prefetch.batch_bytes
        near = max(1, need, min(self._loader.prefetch_factor or 2, affordable))
        far = min(self._prefetch.count // count, affordable)
        requests = []
        for number, lane in enumerate(self._lanes):
            if lane.is_over:
                continue
            if lane.read_id is None:
                lane.read_id, lane.asked = next(_read_ids), 1
                is_exact = not self._loader.allow_inexact_replay
                start = LaneStart(
                    SeedOrigin(*progress.origin), progress.seed or 0, lane.received, is_exact
                )
                requests.append((self._workers.codec.dumps((number, lane.read_id, start)), number))
            if (held := lane.asked + len(lane.ready)) < max(near, far * 3 // 4):
                more = max(near, far) - held
                requests += [(pickle.dumps((number, lane.read_id, None)), number)] * more
                lane.asked += more
        self._workers.ask(requests)

    def _peek(self, number: int, ahead: int) -> tuple[LaneResult, PackedBatch | None]:
        """The lane's pending result number `ahead`, or its last if it ends before that."""
        wanted = self._lanes[number]
        while len(wanted.ready) <= ahead and not wanted.is_over:
            if (
                self._workers.pass_id is not self._pass_id
                or wanted.read_id is None
                or not wanted.asked
            ):
                self._ask(ahead + 1)
            pickled, packed = self._workers.next(self._loader.timeout)
            result: LaneResult = self._workers.codec.loads(pickled)
            lane = self._lanes[result.lane]
            if result.read_id != lane.read_id or lane.is_over:
                continue
            lane.asked -= 1
            if result.place is None:
                lane.read_id = None
                self._ask()
                continue
            lane.received = result.place
            lane.is_over = result.is_fatal or not (packed or result.failure)
            lane.ready.append((result, packed))
        return wanted.ready[min(ahead, len(wanted.ready) - 1)]

    def _are_copies(self) -> bool:
        """Whether the lanes' first batches are identical, and the dataset does not shard itself."""
        taken = self._progress.lanes
        if len(taken) == 1 or max(taken) > 1:
            return False
        for number in range(max(taken), _BATCHES_COMPARED):
            first, packed = self._peek(0, number - taken[0])
            if first.has_asked or first.failure:
                return False
            if not packed and number == 0:
                return False
            for lane in range(1, len(taken)):
                other, other_packed = self._peek(lane, number - taken[lane])
                if other.has_asked or other.failure:
                    return False
                if not _are_same(packed, other_packed):
                    self._warn("is read by every worker, as in PyTorch, but does not ask which")
                    return False
        self._warn("does not shard itself, so it is read once, and not by every worker")
        return True

    def _is_copy(self, result: LaneResult, packed: PackedBatch) -> bool:
        progress, latest = self._progress, self._latest_of_lane_0
        assert result.place
        if result.lane == 0:
            matters = progress.are_copies or (progress.step == 0 and result.has_asked)
            # The trainer may write to the batch that it gets.
            copy = matters and len(self._lanes) > 1 and (packed[0], [*map(np.copy, packed[1])])
            self._latest_of_lane_0 = (result.place.taken, copy) if copy else None
            return False
        is_known = latest and latest[0] == result.place.taken
        is_same = latest and is_known and _are_same(latest[1], packed)
        if not progress.are_copies:
            if is_same and progress.step == 1:
                self._warn("gives two workers the same first batch")
            return False
        # After a resume, the first lane's batch may have been handed out before.
        progress.are_copies = bool(is_same if is_known else result.place.taken <= progress.lanes[0])
        return progress.are_copies

    def _warn(self, finding: str) -> None:
        count = len(self._lanes)
        risk = "" if "once" in finding else f", so its samples may come {count} times"
        warnings.warn(
            f"{self._workers.name} {finding}{risk}; to use {count} workers, divide it by the id "
            "and num_workers of get_worker_info()",
            RuntimeWarning,
            stacklevel=5,
        )


def _are_same(one: PackedBatch | None, other: PackedBatch | None) -> bool:
    if one is None or other is None:
        return one is other
    return one[0] == other[0] and all(map(np.array_equal, one[1], other[1]))
