"""A loader's native reader and local workers, once it has started."""

import dataclasses
import logging
import os
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from headrace import _core
from headrace._base import arguments as check
from headrace._base.paths import redact
from headrace._base.pickling import Codec
from headrace._loader import ranks as _ranks
from headrace._loader.waiting import SLICE_SECONDS, Notices, Wait
from headrace._service import launch
from headrace._service.local_pool import LocalPool

if TYPE_CHECKING:
    from headrace._worker.inline import Inline

T = TypeVar("T")

_DEFAULT_PROCESSES_MAX = 16
_PROCESS_BYTES = 512 << 20  # What a worker that imports a framework is reckoned to take.

_log = logging.getLogger("headrace")


@dataclasses.dataclass(frozen=True)
class Settings:
    job: _core.Job
    options: _core.ReadOptions
    codec: Codec
    needs_workers: bool  # Of its own, if it has no service: one with several threads will not do.
    service: str | None
    token_file: str | None
    workers: int | None
    timeout: float | None
    wrap: Callable[[Any], Any] | None
    inline: "Inline | None" = None  # For workers=0.
    launcher: _core.Launcher | None = None  # If its processes are not to be the warm server's.


class Connection:
    def __init__(self, settings: Settings) -> None:
        self.timeout = settings.timeout
        self._process = os.getpid()
        self._pool: LocalPool | None = None
        self._notices = Notices()
        self._inline = settings.inline
        try:
            network = self._reach(settings)
            self.reader = _core.Reader(
                settings.job, settings.options, network, settings.codec, settings.wrap
            )
        except BaseException:
            self._close_pool()
            raise

    def _reach(self, settings: Settings) -> _core.Network:
        ranks = _ranks.ranks_on_this_host()
        cpus = max(1, _core.available_cpus() // ranks)
        self.workers_min = 1
        if settings.service:
            credentials = check.credentials(settings.token_file)
            self.workers_min = count = settings.workers or 0
            if count:
                self._pool = LocalPool(count, max(1, cpus // count), settings.service, credentials)
            return _core.Network.remote(settings.service, credentials)
        if inline := settings.inline:
            return _core.Network.in_process(1, 1, None, lambda _: inline.stages)
        if not settings.needs_workers:
            return _core.Network.in_process(1, settings.workers or cpus, None, None)
        affordable = max(1, _core.memory_limit() // ranks // _PROCESS_BYTES - 1)
        useful = min(cpus, affordable, _DEFAULT_PROCESSES_MAX, settings.job.lanes or cpus)
        self.workers_min = count = settings.workers or useful
        if not (launcher := settings.launcher):
            (launcher := _core.Launcher()).use(launch.warm_fork_server())
        return _core.Network.in_process(count, max(1, cpus // count), launcher, None)

    def wait(self, attempt: Callable[[float], T | str]) -> T:
        """Repeats `attempt(seconds)` for as long as it only says what it is waiting for."""
        if self._inline:  # Its waits are the caller's own work, or time in a debugger.
            while isinstance(result := self._inline.step(attempt, self.reader.run_task), str):
                self.warn()
            return cast(T, result)
        wait, progress = Wait(self.timeout), None
        while isinstance(result := attempt(SLICE_SECONDS), str):
            self.warn()
            if self._pool:
                self._pool.check()
            stats = self.reader.stats()
            if progress not in (None, stats.others_progress):
                wait = Wait(self.timeout)
            progress = stats.others_progress
            wait.go_on(result, stats.reached_dispatcher, self._notices)
        self.warn()
        return result

    def warn(self) -> None:
        for note in self.reader.take_notes():
            _log.warning("headrace: %s", redact(note))
        for message in self.reader.take_warnings():
            warnings.warn(redact(message), RuntimeWarning, stacklevel=2)

    def close(self) -> None:
        if os.getpid() != self._process:
            return
        self.reader.close()
        self._close_pool()

    def _close_pool(self) -> None:
        if self._pool:
            self._pool.close()
