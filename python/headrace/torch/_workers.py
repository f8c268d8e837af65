"""A DataLoader's workers, and the reader through which one pass after another uses them."""

import dataclasses
import functools
import math
import os
import secrets
import threading
import weakref
from collections.abc import Sequence
from typing import Any

from torch.utils import data

from headrace import _core
from headrace._base import errors
from headrace._base.errors import Cancelled, DataError, DeadlineExceeded, Error, InvalidType
from headrace._code.bundle import Bundler, unsendable
from headrace._code.user_code import CodeBundle, UserCode
from headrace._datasets.dataset import Dataset
from headrace._loader import ranks, stats
from headrace._loader.connection import Connection, exit_if_program_ends
from headrace._loader.policy import Policy
from headrace._loader.request import Request
from headrace.torch._batch_spec import BatchSpec
from headrace.torch._native import NativeJob
from headrace.torch._native_batch import CollateStage, has_own_collate
from headrace.torch._processes import InheritedCodec, LockWatch, Processes
from headrace.torch._stages import Failure, IterableStage, MapStyleStage, WorkerEnvironment

_END_SECONDS = 0.8
_DATA_LOSS = 15
# The source whose samples the trainer gives to its reader's `supply`. Only maps may follow.
_SUPPLIED = {"supplied": {}, "length": 0}


# PyTorch's loader raises RuntimeError for both.
class TimedOut(DeadlineExceeded, RuntimeError):
    pass


class WorkersDied(DataError, RuntimeError):
    pass


@dataclasses.dataclass(frozen=True)
class ReaderConfig:
    """The loader's settings that are fixed once its reader is open."""

    service: str | None
    count: int
    pinning: _core.Pinning | None
    in_order: bool
    native: NativeJob | None
    has_processes: bool  # Otherwise the job has no Python, and runs on threads.
    process: int = dataclasses.field(default_factory=os.getpid)

    @classmethod
    def of(cls, loader: Any) -> "ReaderConfig":
        is_iterable = isinstance(loader.dataset, data.IterableDataset)
        pinning = None if loader.service else _core.Pinning.preferred
        if is_iterable or loader.worker_init_fn:
            pinning = _core.Pinning.single if is_iterable else _core.Pinning.strict
        in_order = bool(loader.in_order) and not is_iterable
        native = loader._runtime.native.job if loader.native else None
        has_workers = bool(loader.num_workers or loader.service)
        has_processes = not native or (has_workers and has_own_collate(loader))
        pinning = pinning if has_processes else None
        return cls(
            loader.service, max(1, loader.num_workers), pinning, in_order, native, has_processes
        )


class Workers:
    """Serves one pass at a time. That pass is `pass_id`, and holds `lock` during its calls."""

    def __init__(self, owner: Any) -> None:
        self.config = config = ReaderConfig.of(owner)
        self.name = type(owner.dataset).__name__
        self.rank = ranks.best_guess()[0]
        self.lock = threading.RLock()
        self.pass_id: object = None
        self.is_started = False
        source = config.native.dataset if config.native else Dataset(_SUPPLIED)
        # The constant keeps equal loaders apart on a service.
        source = dataclasses.replace(source, _constants=(*source._constants, secrets.token_hex(16)))
        request = Request(
            dataset=source.map(MapStyleStage) if config.has_processes else source,
            service=config.service,
            workers=None if config.service else owner.num_workers or None,
            memory=owner.memory,
            token_file=owner.token_file,
        )
        policy = Policy(ordered=config.in_order, has_service=config.service is not None)
        self._job, settings = request.settings(policy, 0, CodeBundle())
        options = stats.with_label(settings.options, self.name, ranks.best_guess()[1], self.rank)
        if config.pinning is not None:
            options = _core.with_pinning(options, config.count, config.pinning)
        settings.options, self.codec = options, settings.codec
        self._launcher = settings.launcher = _core.Launcher()
        self._processes: list[Processes] = []  # The last entry is the current one.
        self._connection = Connection(self._job, settings)
        self.reader = self._connection.reader
        self.close = weakref.finalize(self, _close, self._connection, self._processes, os.getpid())
        self._passes = self._crashes_before = 0
        self._has_connected = False

    def start(self, owner: Any, bundler: Bundler | None) -> None:
        """New processes get the dataset as it is now. A service needs a `bundler`."""
        self.stop()
        job = self._job
        if self.config.has_processes:
            code = self._code(owner, bundler)
            job, self.codec = code.put_into(job), code.codec
        self.reader.reload(job, self.codec)
        self.is_started = True
        self._crashes_before = self.reader.stats().crashes
        # A pool says at once what it lacks. Nor is `timeout` meant for the wait for imports.
        if owner.timeout or (bundler and not self._has_connected):
            self._wait(functools.partial(self.reader.connect, 0 if bundler else 1), None)
            self._has_connected = True

    def _code(self, owner: Any, bundler: Bundler | None) -> CodeBundle:
        """Without a `bundler`, it starts the processes that inherit the code."""
        spec, environment = BatchSpec.of(owner), WorkerEnvironment.here() if bundler else None
        work: MapStyleStage | IterableStage
        if self.config.native:
            work = CollateStage(spec, environment, self.config.native.finishes)
        elif self.config.pinning == _core.Pinning.single:
            work = IterableStage(spec, environment)
        else:
            work = MapStyleStage(spec, environment)
        function = UserCode("fetch", work, may_draw=False)
        if bundler:
            return _pack(bundler, function)
        self._processes[:] = [each for each in self._processes if each.is_alive()]
        self._processes.append(Processes(function, owner.multiprocessing_context))
        self._launcher.use(self._processes[-1].server)
        return CodeBundle(codec=InheritedCodec())

    def stop(self, wait: bool = False) -> None:
        self.pass_id = None
        if self.is_started and self.close.alive and self.config.process == os.getpid():
            self.is_started = False
            self.reader.reload(None, self.codec)
            if self._processes:
                self._processes[-1].end(_END_SECONDS if wait else 0)

    def begin_pass(self, pass_id: object) -> None:
        """Drops all earlier requests."""
        self._passes += 2  # The reader may already have begun the next number.
        self._pass = self.reader.begin_pass(self._passes)
        self.pass_id = pass_id

    def ask(self, requests: Sequence[tuple[bytes, int]]) -> None:
        """Each request comes with the id of the worker that is to answer it."""
        if requests:
            self.reader.supply(self._pass, requests)

    def next(self, timeout: float) -> Any:
        watch = LockWatch()

        def attempt(seconds: float) -> Any:
            result = self.reader.next(self._pass, seconds)
            if seconds and isinstance(result, str) and self._processes:
                has_lost = self.reader.stats().crashes > self._crashes_before
                if has_lost and (lock := watch.stuck_lock()):
                    raise DataError(f"a worker died, and seems to have left {lock!r} locked")
            return result

        return self._wait(attempt, timeout or math.inf)[0]

    def error(self, failure: Failure, place: str) -> Exception:
        summary, payload = failure
        text = f"{self.name} failed on {place}: ".encode(errors="backslashreplace") + summary
        return errors.from_status(_DATA_LOSS, text, payload, self.codec)

    def _wait(self, attempt: Any, timeout: float | None) -> Any:
        try:
            if isinstance(result := attempt(0), str):
                self._connection.waits.timeout = timeout
                result = self._connection.wait(attempt)
            return result
        except DeadlineExceeded as error:
            raise TimedOut(f"DataLoader timed out: {error}") from None
        except Cancelled:
            exit_if_program_ends()
            raise
        except BaseException as error:
            self.close()
            if type(error) in (DataError, Error) and "died" in str(error) and not error.__cause__:
                raise WorkersDied(f"DataLoader of {self.name}: {error}") from None
            raise


def _pack(bundler: Bundler, function: UserCode) -> CodeBundle:
    try:
        return bundler.pack([function], "own")
    except InvalidType as error:
        parts = function.target.spec.user_objects()
        raise unsendable(function.name, parts, error.__cause__ or error) from error.__cause__


def _close(connection: Connection, processes: list[Processes], owner: int) -> None:
    if os.getpid() == owner:
        for each in processes:
            each.server.close()
        connection.close()
        for each in processes:
            each.end(0.2, by_force=True)
