"""One epoch of an iterable dataset, which each worker reads in a lane of its own."""

import collections
import dataclasses
import itertools
import pickle
import warnings
from typing import Any

import numpy as np

from headrace.torch._lane import Place
from headrace.torch._order import Progress
from headrace.torch._passes import FarAhead, claim
from headrace.torch._work import Origin, Parcel, Result, Start
from headrace.torch._workers import Workers

_BATCHES_COMPARED = 8

_readings = itertools.count()


@dataclasses.dataclass
class _Lane:
    received: Place  # After the last of `ready`.
    ready: collections.deque[tuple[Result, Parcel | None]]
    reading: int | None = None  # None until it has been begun, and when its process was lost.
    asked: int = 0  # Requests of that reading without an answer.
    is_over: bool = False  # All has been received.


class ByLane:
    """The lanes take turns. If they prove to be copies of each other, only the first one counts."""

    def __init__(self, loader: Any, progress: Progress, workers: Workers, name: object) -> None:
        self._loader = loader
        self._progress = progress
        self._workers = workers
        self._name = name
        self._lanes = [_Lane(place, collections.deque()) for place in progress.places()]
        self._live = set(range(len(self._lanes)))
        self._turn = progress.next_lane
        self._far = FarAhead()
        self._first_lanes: tuple[int, Parcel] | None = None  # Its latest batch, while that matters.
        with workers.lock:
            self._ask()

    def take(self) -> Any:
        progress = self._progress
        with self._workers.lock:
            if progress.are_copies is None:
                progress.are_copies = self._are_copies()
            while self._live:
                number = self._turn
                result, parcel = self._peek(number, 0) if number in self._live else (None, None)
                if result and result.is_fatal:
                    raise self._error(result)
                self._turn = (number + 1) % len(self._lanes)
                if not result or not result.place:
                    continue
                self._lanes[number].ready.popleft()
                progress.move(number, result.place)
                if not parcel and not result.failure:
                    self._live.remove(number)
                    continue
                is_copy = parcel and self._is_copy(result, parcel)
                if parcel:
                    self._far.note(parcel)
                self._ask()
                if is_copy:
                    continue
                progress.advance()
                progress.next_lane = self._turn
                if not parcel:
                    raise self._error(result)
                return self._workers.codec.load_apart(*parcel)
            self._workers.reader.pause()
        raise StopIteration

    def _error(self, result: Result) -> Exception:
        assert result.failure and result.place
        number = result.place.taken - (not result.is_fatal)
        return self._workers.error(result.failure, f"batch {number} of worker {result.lane}")

    def _ask(self, need: int = 0) -> None:
        if claim(self._workers, self._name, self._loader):
            for lane in self._lanes:
                lane.reading = None
        progress, count = self._progress, len(self._lanes)
        affordable = self._loader.memory // count // self._far.batch_bytes
        near = max(1, need, min(self._loader.prefetch_factor or 2, affordable))
        far = min(self._far.count // count, affordable)
        requests = []
        for number, lane in enumerate(self._lanes):
            if lane.is_over:
                continue
            if lane.reading is None:
                lane.reading, lane.asked = next(_readings), 1
                is_exact = not self._loader.allow_inexact_replay
                start = Start(Origin(*progress.origin), progress.seed or 0, lane.received, is_exact)
                requests.append((self._workers.codec.dumps((number, lane.reading, start)), number))
            if (held := lane.asked + len(lane.ready)) < max(near, far * 3 // 4):
                more = max(near, far) - held
                requests += [(pickle.dumps((number, lane.reading, None)), number)] * more
                lane.asked += more
        self._workers.ask(requests)

    def _peek(self, number: int, ahead: int) -> tuple[Result, Parcel | None]:
        """A lane's result, after `ahead` others that have not been handed out. Or else its last."""
        wanted = self._lanes[number]
        while len(wanted.ready) <= ahead and not wanted.is_over:
            if self._workers.user is not self._name or wanted.reading is None or not wanted.asked:
                self._ask(ahead + 1)
            pickled, parcel = self._workers.next(self._loader.timeout)
            result: Result = self._workers.codec.loads(pickled)
            lane = self._lanes[result.lane]
            if result.reading != lane.reading or lane.is_over:
                continue
            lane.asked -= 1
            if result.place is None:
                lane.reading = None
                self._ask()
                continue
            lane.received = result.place
            lane.is_over = result.is_fatal or not (parcel or result.failure)
            lane.ready.append((result, parcel))
        return wanted.ready[min(ahead, len(wanted.ready) - 1)]

    def _are_copies(self) -> bool:
        """Whether the lanes' first batches are identical, and the dataset does not shard itself."""
        taken = self._progress.lanes
        if len(taken) == 1 or max(taken) > 1:
            return False
        for number in range(max(taken), _BATCHES_COMPARED):
            first, parcel = self._peek(0, number - taken[0])
            if first.has_asked or first.failure:
                return False
            if not parcel and number == 0:
                return False
            for lane in range(1, len(taken)):
                other, its_parcel = self._peek(lane, number - taken[lane])
                if other.has_asked or other.failure:
                    return False
                if not _are_same(parcel, its_parcel):
                    self._warn("is read by every worker, as in PyTorch, but does not ask which")
                    return False
        self._warn("does not shard itself, so it is read once, and not by every worker")
        return True

    def _is_copy(self, result: Result, parcel: Parcel) -> bool:
        progress, latest = self._progress, self._first_lanes
        assert result.place
        if result.lane == 0:
            matters = progress.are_copies or (progress.step == 0 and result.has_asked)
            # The trainer may write to the batch that it gets.
            copy = matters and len(self._lanes) > 1 and (parcel[0], [*map(np.copy, parcel[1])])
            self._first_lanes = (result.place.taken, copy) if copy else None
            return False
        is_known = latest and latest[0] == result.place.taken
        is_same = latest and is_known and _are_same(latest[1], parcel)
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


def _are_same(one: Parcel | None, other: Parcel | None) -> bool:
    if one is None or other is None:
        return one is other
    return one[0] == other[0] and all(map(np.array_equal, one[1], other[1]))
