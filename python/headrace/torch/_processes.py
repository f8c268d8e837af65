"""A DataLoader's own workers: processes that start as PyTorch's do."""

import contextlib
import gc
import io
import multiprocessing
import operator
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from multiprocessing import context as contexts
from multiprocessing import reduction, spawn
from multiprocessing.process import BaseProcess
from typing import Any

import cloudpickle

from headrace import _core
from headrace._base.pickling import Codec
from headrace._code.bundle import unsendable
from headrace._code.modules import SCRIPT_NAMES
from headrace._code.pickler import importable_name
from headrace._code.user_code import UserCode
from headrace._worker import fork_server, stages

_GRACE_SECONDS = 5  # To finish a batch, as in PyTorch. A worker that is killed may hold a lock.
_LOCK_SECONDS = 5
_CLASS_BYTES_MAX = 1 << 20  # Such a copy travels with each batch.

_inherited_files: list[int] = []  # In a spawned worker.


class Processes:
    """Each worker is made from the dataset as it is now, also one that later replaces another.

    With the start method "fork", an idle child of the trainer forks them. Otherwise a thread starts
    them all from one pickle.
    """

    def __init__(self, code: UserCode, context: Any) -> None:
        context = context or multiprocessing.get_context()
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.server = _core.ForkServer(ours.detach())
        self._runner: Any
        if context.get_start_method() == "fork":
            self._runner = context.Process(target=_fork_workers, args=(theirs, code), daemon=True)
            with theirs, _may_have_children():
                self._runner.start()
            self._kill = self._runner.terminate
        else:
            with contextlib.ExitStack() as on_error:
                on_error.enter_context(theirs)
                server = fork_server.Server(theirs, _Spawner(code, context), _GRACE_SECONDS)
                on_error.pop_all()
            self._runner = threading.Thread(target=server.run, name="headrace-spawn", daemon=True)
            self._runner.start()
            self._kill = server.kill_children

    def is_alive(self) -> bool:
        return bool(self._runner.is_alive())

    def end(self, seconds: float = 0, by_force: bool = False) -> None:
        """Call it after their job has been freed. It waits up to `seconds` for them to exit."""
        self.server.close()
        if seconds:
            self._runner.join(seconds)
        if by_force and self._runner.is_alive():
            self._kill()
            self._runner.join(seconds)


class LockWatch:
    """Finds a multiprocessing lock that a dead worker held, and that nothing will release."""

    def __init__(self) -> None:
        self._began: float | None = None
        self._held: list[Any] | None = None

    def stuck_lock(self) -> Any:
        """A lock that was held at every call for several seconds, or None."""
        self._began = self._began or time.monotonic()
        waited = time.monotonic() - self._began
        if waited < _LOCK_SECONDS or not (module := sys.modules.get("multiprocessing.synchronize")):
            return None
        if self._held is None:
            self._held = [
                each for each in gc.get_objects() if type(each) in (module.Lock, module.RLock)
            ]
        self._held = [each for each in self._held if not each.acquire(False) or each.release()]
        return self._held[0] if self._held and waited > 2 * _LOCK_SECONDS else None


@contextlib.contextmanager
def _may_have_children() -> Iterator[None]:
    """multiprocessing forbids a daemon to have children, but ours end with their parent."""
    process = multiprocessing.current_process()
    is_daemon, process.daemon = process.daemon, False
    try:
        yield
    finally:
        process.daemon = is_daemon


def _fork_workers(requests: socket.socket, code: UserCode) -> None:
    def start(_: list[str], stream: socket.socket, others: list[socket.socket]) -> BaseProcess:
        return fork_server.fork(lambda: _serve(stream, code), others, daemon=True)

    server = fork_server.Server(requests, start, _GRACE_SECONDS)
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGINT, lambda *_: None)  # The trainer decides what stops.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, lambda *_: server.kill_children())
    with _may_have_children():
        server.run()


def _serve(stream: socket.socket, code: UserCode) -> None:
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _core.serve_job(stream.detach(), lambda _: stages.make([code], InheritedCodec(), ()))


class _Spawner:
    """Pickles as multiprocessing does for a child, but once for all of them.

    To multiprocessing it is that child's Popen, which is told of the descriptors to hand over.
    """

    def __init__(self, code: UserCode, context: Any) -> None:
        spawn.get_preparation_data("")  # It raises in a script that lacks its __main__ guard.
        self._context = context
        self._code = code  # It keeps the descriptors open.
        self._files: list[int] = []
        try:
            self._pickle = self._dumps(code)
        except Exception as error:
            parts = code.target.spec.user_objects()
            raise unsendable(code.name, parts, error, can_pickle=self._can_pickle) from error

    def __call__(self, _: list[str], stream: socket.socket, __: object) -> BaseProcess:
        arguments = stream, self._pickle, [*map(_InheritedFile, self._files)]
        process: BaseProcess = self._context.Process(target=_resume, args=arguments, daemon=True)
        with _may_have_children():
            process.start()
        return process

    def duplicate_for_child(self, file: int) -> int:
        self._files.append(file)
        return len(self._files) - 1

    class DupFd:
        def __init__(self, place: int) -> None:
            self._place = place

        def detach(self) -> int:
            return _inherited_files[self._place]

    def _dumps(self, value: object) -> bytes:
        contexts.set_spawning_popen(self)  # type: ignore[arg-type]
        try:
            reduction.dump(value, file := io.BytesIO())
        finally:
            contexts.set_spawning_popen(None)
        return file.getvalue()

    def _can_pickle(self, value: object) -> bool:
        with contextlib.suppress(Exception):
            return bool(self._dumps(value))
        return False


class _InheritedFile:
    def __init__(self, file: int) -> None:
        self._file = file

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.methodcaller("detach"), (reduction.DupFd(self._file),)


def _resume(stream: socket.socket, pickled: bytes, files: list[int]) -> None:
    _inherited_files[:] = files
    _serve(stream, reduction.ForkingPickler.loads(pickled))


class InheritedCodec(Codec):
    """For workers that have the trainer's own classes, and so need no copies of them."""

    def reduce_code(self, code: Any) -> tuple[Any, ...] | None:
        if code.__module__ in SCRIPT_NAMES and "<" not in code.__qualname__:
            with contextlib.suppress(AttributeError):
                if _in_script(code.__qualname__) is code:
                    return _in_script, (code.__qualname__,)
        if isinstance(code, type) and not importable_name(code) and code.__module__ != "builtins":
            if code not in _pickled_classes:
                _pickled_classes[code] = b""
                with contextlib.suppress(Exception):
                    if len(copy := cloudpickle.dumps(code)) <= _CLASS_BYTES_MAX:
                        _pickled_classes[code] = copy
            return _inherited_class, (id(code), code.__qualname__, _pickled_classes[code])
        return None


# For classes that have no name to be imported by.
_pickled_classes: dict[type, bytes] = {}
_classes_by_address: dict[tuple[int, str], type] = {}


def _in_script(name: str) -> Any:
    return operator.attrgetter(name)(sys.modules["__main__"])


def _inherited_class(address: int, name: str, copy: bytes) -> type:
    """A fork leaves a class at its address. One that is not there was made by the other side."""
    if (address, name) not in _classes_by_address:
        classes: list[type] = [object]
        seen = set()
        while classes and (id(classes[-1]), classes[-1].__qualname__) != (address, name):
            if id(cls := classes.pop()) not in seen:
                seen.add(id(cls))
                classes += type.__subclasses__(cls)
        _classes_by_address[address, name] = classes[-1] if classes else cloudpickle.loads(copy)
    return _classes_by_address[address, name]
