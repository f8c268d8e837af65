"""A loader's waits: each says what it is for, and ends at a timeout."""

import dataclasses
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


@dataclasses.dataclass
class Notices:
    """Keeps a run of long waits from flooding the log."""

    next_at: float = 0.0


class Wait:
    def __init__(self, timeout: float | None) -> None:
        self._timeout = timeout
        self._start = time.monotonic()

    def go_on(self, what: str, has_contact: bool, notices: Notices) -> None:
        """After each slice. Without `has_contact`, the dispatcher has never answered."""
        now = time.monotonic()
        lasted = now - self._start
        limit = self._timeout or (_TIMEOUT_SECONDS if has_contact else _FIRST_CONTACT_SECONDS)
        if lasted >= limit:
            error = DeadlineExceeded if has_contact else Unavailable
            raise error(redact(f"gave up after {limit:g} s of waiting for {what}"))
        if lasted >= _FIRST_NOTICE_SECONDS and now >= notices.next_at:
            notices.next_at = now + _NOTICE_SECONDS
            _log.warning("headrace: waiting for %s (%.0f s so far)", redact(what), lasted)
