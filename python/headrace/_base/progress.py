"""Shows how far some long work has come."""

import logging
import time
from typing import Any, Self

_BAR_SECONDS = 1.0
_FIRST_NOTICE_SECONDS = 5.0
_NOTICE_SECONDS = 30.0

_log = logging.getLogger("headrace")


class Reminder:
    """Tells when to log a line about a long wait, without flooding the log."""

    def __init__(self) -> None:
        self._next = time.monotonic() + _FIRST_NOTICE_SECONDS

    def is_due(self) -> bool:
        if time.monotonic() < self._next:
            return False
        self._next = time.monotonic() + _NOTICE_SECONDS
        return True


class Progress:
    """A bar on a terminal. Elsewhere, as in a cluster's log, a line now and then."""

    def __init__(self, title: str, unit: str) -> None:
        self._title, self._unit = f"headrace: {title}", unit
        self._bar: Any = None
        self._start = time.monotonic()
        self._reminder = Reminder()

    def show(self, done: int, total: int | None) -> None:
        if time.monotonic() < self._start + _BAR_SECONDS:
            return
        if self._bar is None:
            import tqdm

            looks = {"desc": self._title, "unit": self._unit, "unit_scale": True, "leave": False}
            self._bar = tqdm.tqdm(initial=done, total=total, disable=None, **looks)
        if not self._bar.disable:
            self._bar.total = total
            self._bar.update(done - self._bar.n)
        elif self._reminder.is_due():
            amount = f"{done / total:.0%}" if total else f"{done:,}{self._unit}"
            _log.warning("%s (%s so far)", self._title, amount)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
