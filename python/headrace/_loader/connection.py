"""A started loader's native reader and local workers, and its waits for them."""

import contextlib
import dataclasses
import logging
import os
import threading
import time
import warnings
import weakref
from collections.abc import Callable
from typing import TypeVar, cast

from headrace import _core
from headrace._base import arguments as check
from headrace._base.errors import DeadlineExceeded, Error, Unavailable
from headrace._base.paths import redact
from headrace._base.pickling import Codec
from headrace._loader.peers import sharing
from headrace._loader.ranks import ranks_on_this_host
from headrace._loader.request import Settings
from headrace._service.launch import LocalPool, warm_fork_server

T = TypeVar("T")

_DEFAULT_PROCESSES_MAX = 16
_PROCESS_BYTES = 512 << 20  # An estimate for a worker that imports a framework.
_PEER_BYTES_MIN = 16 << 20  # Batches that cannot be kept for a peer are computed again for it.

# Native waits last this long at a time, so that Python sees signals in between.
SLICE_SECONDS = 0.05

_TIMEOUT_SECONDS = 600.0
_FIRST_CONTACT_SECONDS = 20.0
_JOB_HANDOVER_SECONDS = 2.0
_FIRST_NOTICE_SECONDS = 5.0
_NOTICE_SECONDS = 30.0
_SKIP_NOTE = "skipped a sample: "
_SKIP_NOTES_MAX = 3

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


class Connection:
    def __init__(self, job: _core.Job, settings: Settings, *, may_share: bool = True) -> None:
        self._may_share = may_share
        self.waits = WaitMonitor(settings.request.timeout)
        self._process = os.getpid()
        self._pool: LocalPool | None = None
        self._inline = settings.inline
        self.skip_notes: list[str] = []  # The first few.
        self.sharing: sharing.Sharing | sharing.Unshared = sharing.Unshared()
        try:
            network = self._open_network(settings, job)
            options = self.sharing.options(settings.options)
            self.reader = _core.Reader(job, options, network, settings.codec, settings.request.wrap)
            self.sharing.start(self.reader)
        except BaseException:
            self._close_pool()
            raise

    def _open_network(self, settings: Settings, job: _core.Job) -> _core.Network:
        request = settings.request
        ranks = ranks_on_this_host()
        cpus = max(1, _core.available_cpus() // ranks)
        self.workers_min = 1
        if request.service:
            credentials = check.credentials(request.token_file)
            self.workers_min = count = request.workers or 0
            if count:
                threads = max(1, cpus // count)
                self._pool = LocalPool(count, threads, request.service, credentials, request.cache)
            return _core.Network.remote(request.service, credentials)
        if inline := settings.inline:
            self.sharing = sharing.choose(job, settings, 1, 1)
            return _core.Network.in_process(1, 1, None, lambda _: inline.stages, request.cache)
        # With sharding="off" each worker gives a copy, so threads of one worker would not do.
        if not request.dataset._functions and settings.policy.sharding != "off":
            return self._start_workers(settings, job, 1, request.workers or cpus, None)
        affordable = max(1, _core.memory_limit() // ranks // _PROCESS_BYTES - 1)
        useful = min(cpus, affordable, _DEFAULT_PROCESSES_MAX, job.lanes or cpus)
        self.workers_min = count = request.workers or useful
        if not (launcher := settings.launcher):
            (launcher := _core.Launcher()).use(warm_fork_server())
        return self._start_workers(settings, job, count, max(1, cpus // count), launcher)

    def _start_workers(
        self,
        settings: Settings,
        job: _core.Job,
        count: int,
        threads: int,
        launcher: _core.Launcher | None,
    ) -> _core.Network:
        if self._may_share:
            self.sharing = sharing.choose(job, settings, count, threads)
        request, offered = settings.request, self.sharing.offered
        memory = max(request.memory, _PEER_BYTES_MIN) if offered else None
        return _core.Network.in_process(
            count, threads, launcher, None, request.cache, offered, memory
        )

    def reload(self, job: _core.Job, codec: Codec) -> None:
        self.reader.reload(job, codec)
        self.sharing.reload(job)

    def wait(self, attempt: Callable[[float], T | str]) -> T:
        """Repeats `attempt(seconds)` while it returns a string, which says what it waits for."""
        if self._inline:  # Its waits are the caller's own work, or time in a debugger.
            while isinstance(result := self._inline.step(attempt, self.reader.run_task), str):
                self.warn()
            return cast(T, result)
        start, progress = time.monotonic(), None
        while isinstance(result := attempt(SLICE_SECONDS), str):
            self.warn()
            if self._pool:
                self._pool.check()
            stats = self.reader.stats()
            if progress not in (None, stats.others_progress):
                start = time.monotonic()
            progress = stats.others_progress
            self.waits.check(start, result, stats.reached_dispatcher)
        self.warn()
        return result

    def await_job(self) -> None:
        """Call it before closing a probe, since a worker frees a job when its last reader leaves.

        The dispatcher may tell this reader of a new worker later than it tells the probe.
        """
        with contextlib.suppress(Error):  # The loader reports its own failure when it is next used.
            self.reader.connect(1, _JOB_HANDOVER_SECONDS)

    def warn(self) -> None:
        for note in self.reader.take_notes():
            _log.warning("headrace: %s", redact(note))
            if note.startswith(_SKIP_NOTE) and len(self.skip_notes) < _SKIP_NOTES_MAX:
                self.skip_notes.append(redact(note.removeprefix(_SKIP_NOTE)))
        for message in self.reader.take_warnings():
            warnings.warn(redact(message), RuntimeWarning, stacklevel=2)

    def close(self) -> None:
        if os.getpid() == self._process:
            self.sharing.close()
            self.reader.close()
            self._close_pool()

    def _close_pool(self) -> None:
        if self._pool:
            self._pool.close()


class StandbyConnection:
    """For tracing with a loader that has not started, which the job's ranks must not notice."""

    def __init__(self) -> None:
        self._open: tuple[_core.Job, Connection, Callable[[], object]] | None = None

    def open(self, job: _core.Job, settings: Settings) -> Connection:
        """The same one as before, if the job is."""
        if not self._open or self._open[0] is not job:
            self.close()
            options = _core.probe_options(settings.options)
            connection = Connection(
                job, dataclasses.replace(settings, options=options), may_share=False
            )
            self._open = job, connection, weakref.finalize(self, connection.close)
        return self._open[1]

    def close(self) -> None:
        if self._open:
            self._open[2]()
            self._open = None


def exit_if_program_ends() -> None:
    """For a Cancelled error: ends a daemon thread quietly if the exit has closed its loader."""
    if threading.current_thread().daemon and not threading.main_thread().is_alive():
        raise SystemExit from None
