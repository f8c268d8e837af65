"""A loader's waits: each says what it is for, and ends at a timeout."""

import logging
import time

from headrace._base.errors import DeadlineExceeded, Unavailable
from headrace._base.paths import redact

# Native waits last this long at a time, so that Python sees signals in between.
SLICE_SECONDS = 0.05

_TIMEOUT_SECONDS = 600.0
_FIRST_CONTACT_SECONDS = 20.0
_FIRST_NOTICE_SECONDS = 5.0
_NOTICE_SECONDS = 30.0

_log = logging.getLogger("headrace")


class WaitMonitor:
    """Ends a loader's waits at `timeout`, and logs long ones without flooding the log."""

    def __init__(self, timeout: float | None) -> None:
        self.timeout = timeout
        self._next_notice = 0.0

    def check(self, start: float, what: str, has_contact: bool) -> None:
        """Call it after each slice. `has_contact` is whether the dispatcher has ever answered."""
        now = time.monotonic()
        limit = self.timeout or (_TIMEOUT_SECONDS if has_contact else _FIRST_CONTACT_SECONDS)
        if now - start >= limit:
            error = DeadlineExceeded if has_contact else Unavailable
            raise error(redact(f"gave up after {limit:g} s of waiting for {what}"))
        if now - start >= _FIRST_NOTICE_SECONDS and now >= self._next_notice:
            self._next_notice = now + _NOTICE_SECONDS
            _log.warning("headrace: waiting for %s (%.0f s so far)", redact(what), now - start)
