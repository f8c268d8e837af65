"""Notices that a program has changed a value from which its cache was computed."""

import time

from headrace._datasets.dataset import Dataset
from headrace._saving.key import values_digest

_FREE_SECONDS = 1.0
_SHARE_OF_TIME = 0.05


class Watch:
    def __init__(self, computed: Dataset) -> None:
        self._computed = computed
        self._digest = values_digest(computed)
        self._due = 0.0

    def __call__(self, is_frequent: bool) -> bool:
        """Whether there is a change. A look may take long, so a tight loop gets only some."""
        start = time.monotonic()
        if is_frequent and start < self._due:
            return False
        if self._computed._is_outdated(is_frequent):
            return True
        has_changed = values_digest(self._computed) != self._digest
        earliest = start - _FREE_SECONDS / _SHARE_OF_TIME
        self._due = max(self._due, earliest) + (time.monotonic() - start) / _SHARE_OF_TIME
        return has_changed
