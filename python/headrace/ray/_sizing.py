"""When a pool should change. No clock and no Ray: the caller passes the time in."""

import collections

_RETRY_SECONDS_MAX = 30.0
# An actor that has lived this long is replaced without the delay that earlier deaths built up.
_HEALTHY_SECONDS = 10.0


class Autoscaler:
    """The most workers that were wanted in the last `delay` seconds, within the limits."""

    def __init__(self, low: int, high: int, delay: float) -> None:
        self._low, self._high, self._delay = low, high, delay
        # A sliding-window maximum: decreasing sizes, each with the time when it was last wanted.
        self._peaks: collections.deque[tuple[int, float]] = collections.deque()

    @property
    def size(self) -> int:
        return max(self._low, min(self._high, self._peaks[0][0])) if self._peaks else self._low

    def observe(self, wanted: int, now: float) -> None:
        while self._peaks and self._peaks[-1][0] <= wanted:
            self._peaks.pop()
        while self._peaks and self._peaks[0][1] + self._delay <= now:
            self._peaks.popleft()
        self._peaks.append((wanted, now))


class Backoff:
    """Delays the replacement of actors that die soon after they start."""

    def __init__(self) -> None:
        self._pause = 0.0
        self._until = 0.0

    def is_due(self, now: float) -> bool:
        return now >= self._until

    def note_death(self, age: float, now: float) -> None:
        if age >= _HEALTHY_SECONDS:
            self._pause = 0.0
        elif self.is_due(now):  # Those that die together count once.
            self._pause = min(max(2 * self._pause, 0.5), _RETRY_SECONDS_MAX)
        else:
            return
        self._until = now + self._pause
