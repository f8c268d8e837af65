"""Ties a native agent's lifetime to a Python process. Both Agent and the PyTorch Store use it."""

import functools
import os
import sys
import threading
import traceback
from collections.abc import Sequence
from typing import NoReturn

from headrace import _core
from headrace._base import arguments as check
from headrace._base.lifetime import at_end
from headrace._base.task import Task


class Membership:
    """The agent leaves when this is closed or collected, or when the process exits.

    A task's process that exits with a failure status fails the run.
    """

    def __init__(
        self,
        address: str | os.PathLike[str],
        who: Task | str,
        *,
        timeout: float,
        token_file: str | os.PathLike[str] | None,
        devices: Sequence[str] = (),
        wait: bool = False,
        recoverable: bool = False,
        stall_timeout: float = 0,
    ) -> None:
        """`who` is a task, or the key namespace of a client that is no task of the run."""
        self.native = _core.Agent(
            address=check.locator("address", address),
            credentials=check.credentials(token_file),
            task=who if isinstance(who, Task) else None,
            space=b"" if isinstance(who, Task) else encode("namespace", who),
            devices=devices,
            wait_for_all=wait,
            recoverable=recoverable,
            stall_timeout=stall_timeout,
            outage_max=timeout,
            timeout=timeout,
        )
        self._process = os.getpid()
        at_end(self, functools.partial(_finish, self.native, isinstance(who, Task)))
        if isinstance(who, Task) and _is_multiprocessing_child():
            os._exit = _end_tasks_and_exit

    def close(self, error: BaseException | str | None = None) -> None:
        if os.getpid() == self._process:
            self.native.close(_describe(error))


def encode(name: str, value: object) -> bytes:
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    raise check.wrong_type(name, "a string or bytes", value)


def decode(value: bytes) -> str:
    return value.decode(errors="surrogateescape")


def _describe(error: BaseException | str | None) -> bytes | None:
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return None
    text = error if isinstance(error, str) else f"{type(error).__name__}: {error}"
    return text.encode(errors="backslashreplace")


def _finish(native: _core.Agent, is_task: bool, by_multiprocessing: bool) -> None:
    if not is_task or not _is_ending():
        native.close(None)
    elif reason := _describe(_fatal_error(by_multiprocessing)):
        native.close(reason)
    else:
        native.close_at_exit()  # Python tells nobody the status of sys.exit.


def _is_ending() -> bool:
    """Whether a finalizer runs because the program is over, and not just its object's life."""
    if (helpers := sys.modules.get("multiprocessing.util")) and helpers.is_exiting():
        return True
    *_, (outermost, _) = traceback.walk_stack(sys._getframe())
    is_main = threading.current_thread() is threading.main_thread()
    return is_main and outermost.f_globals.get("__name__") == "weakref"


def _fatal_error(by_multiprocessing: bool) -> BaseException | None:
    """The exception on which the program ends, as far as it is known."""
    if by_multiprocessing and _is_multiprocessing_child():
        return sys.exc_info()[1]
    # An exception is not fatal in an interactive shell, or if code has caught and printed it.
    trace = getattr(sys, "last_traceback", None)
    if hasattr(sys, "ps1") or trace is None or trace.tb_frame.f_back is not None:
        return None
    return getattr(sys, "last_value", None)


def _is_multiprocessing_child() -> bool:
    module = sys.modules.get("multiprocessing")
    return bool(module and module.parent_process())


_exit = os._exit


def _end_tasks_and_exit(status: int) -> NoReturn:
    """A child that multiprocessing has forked ends with os._exit, which runs no exit handler."""
    try:
        _core.Agent.end_tasks(status)
    finally:
        _exit(status)
