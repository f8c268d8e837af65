"""When a failed request is made again, and when it is given up. Runs on fsspec's event loop."""

import asyncio
import contextlib
import dataclasses
import logging
import math
import random
import time
from collections.abc import AsyncIterator, Mapping
from typing import Any

from headrace._base import arguments as check
from headrace._base.errors import Error, PermissionDenied, Unavailable
from headrace._base.paths import redact
from headrace._storage import remote_failures as failures

_READ_RETRY_SECONDS = 120.0
_LIST_RETRY_SECONDS = 8.0
_ASKED_SECONDS_MAX = 600.0  # The Hub's quotas last five minutes.
_PAUSE_SECONDS_MIN = 0.02
_PAUSE_SECONDS_MAX = 5.0
_STALL_SECONDS_MIN = 1.0
_GIVEN_UP_SECONDS_MAX = 30.0
_NOTICE_SECONDS = 10.0
_SILENCE = "the server does not answer"

_log = logging.getLogger("headrace")
# The global generator belongs to the user's stages.
_jitter = random.Random()


@dataclasses.dataclass
class Outage:
    """What the requests of one job know together.

    A worker's thread reads for one lane at a time. If each request had only its own clock, the
    lanes would wait through an outage one after another.
    """

    since: float = math.inf  # No request has succeeded from then on, and some keep failing.
    failed_at: float = -math.inf
    succeeded_at: float = -math.inf
    noticed_at: float = -math.inf
    given_up_at: float = -math.inf
    silent_at: float = -math.inf  # When a request was last given up for getting no answer.
    silence: str = ""  # Its message.


class Policy:
    """How the requests to one server are tried again."""

    def __init__(self, options: Mapping[str, Any], is_listing: bool, outage: Outage) -> None:
        # A user waits for a listing, so that gives up soon.
        default = _LIST_RETRY_SECONDS if is_listing else _READ_RETRY_SECONDS
        seconds = options.get("retry_seconds", default)
        self.seconds = check.seconds("retry_seconds in storage_options", seconds)
        self.asked_seconds_max = self.seconds if "retry_seconds" in options else _ASKED_SECONDS_MAX
        self.options = options
        self.outage = outage
        self.resume_at = -math.inf  # The server has asked for no requests before then.


class Retries:
    """The attempts at one thing. They end when they have failed for long without progress."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._outage = policy.outage
        self._started_at = time.monotonic()
        self._reset()

    def _reset(self) -> None:
        self._since = self._failed_at = math.inf
        self._pause = _PAUSE_SECONDS_MIN
        self._stall_seconds = max(self._policy.seconds / 8, _STALL_SECONDS_MIN)

    @contextlib.asynccontextmanager
    async def attempt(self, turns: asyncio.Semaphore) -> AsyncIterator[float]:
        """Gives the seconds for which the attempt may wait for the server's next bytes."""
        async with turns:
            while (wait := self._policy.resume_at - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            now = self._started_at = time.monotonic()
            if now - self._outage.silent_at < _STALL_SECONDS_MIN:
                raise Unavailable(self._outage.silence)
            left = 0 if self._is_given_up(now) else self._since + self._policy.seconds - now
            yield max(min(self._stall_seconds, left), _STALL_SECONDS_MIN)
        self._note_success()

    def note_progress(self) -> None:
        self._reset()
        self._note_success()

    async def pause_after(self, error: Exception, what: str) -> None:
        """Raises a headrace error, unless another attempt is worth making."""
        if isinstance(error, Error):
            raise error
        policy, now = self._policy, time.monotonic()
        is_silent = isinstance(error, TimeoutError)
        reason = _SILENCE if is_silent else failures.describe(error, policy.options)
        kind, may_pass = failures.classify(error)
        hint = "; check the credentials in storage_options" if kind is PermissionDenied else ""
        message = f"{redact(what)}: {reason}"
        # The library's exception is left out, since it may show secrets.
        if not may_pass:
            raise kind(message + hint) from None
        asked = failures.asked_seconds(error)
        if asked > policy.asked_seconds_max:
            raise kind(
                f"{message}; the server asks for a pause of {asked:.0f} s, which a retry_seconds "
                "of that length in storage_options would allow"
            ) from None
        failing_seconds = now - self._note_failure(now, is_silent, asked)
        if failing_seconds >= policy.seconds or self._is_given_up(now):
            message += f" (tried for {policy.seconds:g} s){hint}"
            if failing_seconds >= policy.seconds:
                self._outage.given_up_at = now
            if is_silent:
                self._outage.silent_at, self._outage.silence = now, message
            raise kind(message) from None
        self._notice(message, now, failing_seconds, asked)
        policy.resume_at = max(policy.resume_at, now + asked)
        if is_silent and self._stall_seconds < policy.seconds / 2:
            self._stall_seconds *= 2
        await asyncio.sleep(asked + self._pause * _jitter.uniform(0.5, 1))
        self._pause = min(2 * self._pause, self._pause_seconds_max())

    def _note_success(self) -> None:
        self._outage.since, self._outage.succeeded_at = math.inf, time.monotonic()

    def _note_failure(self, now: float, is_silent: bool, asked: float) -> float:
        """Returns when the failures began."""
        outage = self._outage
        start = max(self._started_at, now - self._stall_seconds) if is_silent else now
        if asked and outage.succeeded_at > self._failed_at:
            self._since = math.inf  # The server works, and others have used up the quota.
        if start - outage.failed_at > 2 * self._pause_seconds_max():
            outage.since = math.inf  # Nobody has been trying.
        self._since, self._failed_at = min(self._since, start), now
        outage.since = min(outage.since, max(start, outage.succeeded_at))
        outage.failed_at = max(outage.failed_at, now + asked)
        return min(self._since, outage.since)

    def _pause_seconds_max(self) -> float:
        return min(_PAUSE_SECONDS_MAX, self._policy.seconds / 4)

    def _is_given_up(self, now: float) -> bool:
        """If so the job is failing, and its other requests get one attempt each."""
        return now - self._outage.given_up_at < min(self._policy.seconds, _GIVEN_UP_SECONDS_MAX)

    def _notice(self, message: str, now: float, failing_seconds: float, asked: float) -> None:
        is_long = failing_seconds + asked >= _NOTICE_SECONDS
        if is_long and now - self._outage.noticed_at >= 6 * _NOTICE_SECONDS:
            self._outage.noticed_at = now
            plan = f"for up to {self._policy.seconds - failing_seconds:.0f} s"
            plan = f"in {asked:.0f} s, as the server asks" if asked else plan
            _log.warning("headrace: %s; trying again %s", message, plan)
