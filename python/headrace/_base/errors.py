"""The package's exceptions, and how one raised on a worker reaches the trainer."""

from __future__ import annotations

import contextlib
import os
import pickle
import re
import traceback
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from headrace._base.paths import redact
from headrace._base.task import Task

if TYPE_CHECKING:
    from headrace._base.pickling import Codec


class Error(Exception):
    """The base of every error that Headrace raises."""


class InvalidArgument(Error, ValueError):
    """An argument has a value that makes no sense."""


class InvalidType(Error, TypeError):
    """An argument has the wrong type, or cannot be sent to workers."""


class NotFound(Error, FileNotFoundError):
    """A folder or a pattern gives no files, or a graph or a checkpoint lacks a name."""


class DataError(Error, ValueError):
    """A sample is damaged, or does not fit a stage."""


class ModuleError(Error, ImportError):
    """A worker lacks a module of the pipeline, or has another major version of it."""


class Cancelled(Error):
    """The loader, agent or session was closed, or the barrier cancelled."""


class Unavailable(Error, ConnectionError):
    """A server, a rank or the loader's own workers cannot be reached."""


class DeadlineExceeded(Error, TimeoutError):
    """A wait lasted longer than its timeout."""


class BarrierTimeout(DeadlineExceeded):
    """A wait for other tasks timed out. `missing` lists them, or the first 1,024."""

    missing: Sequence[Task] = ()


class TaskFailed(Error):
    """`task` has died, stalled or reported an error, or has left before a barrier."""

    task: Task


class Unauthenticated(Error, PermissionError):
    """A server refused the token."""


class PermissionDenied(Error, PermissionError):
    """A graph server does not admit the caller, or a path is outside its --data-root."""


class Aborted(Error, ConnectionAbortedError):
    """A task has restarted, or the session is gone. A new session may succeed."""


class FailedPrecondition(Error, RuntimeError):
    """A file is not as it was listed, or a step of a graph came too early."""


class Unimplemented(Error, NotImplementedError):
    """An op is not supported, or not for that type."""


class ResourceExhausted(Error, MemoryError):
    """A tensor or a graph is larger than its limit."""


class RemoteTraceback(Exception):
    """The cause of an exception from a worker. It shows where that was raised."""


_BY_STATUS_CODE: dict[int, type[Error]] = {
    1: Cancelled,
    3: InvalidArgument,
    4: DeadlineExceeded,
    5: NotFound,
    14: Unavailable,
    15: DataError,
    16: Unauthenticated,
}
# For loaders and agents these codes mean other things, and give a plain Error.
_OF_GRAPHS = _BY_STATUS_CODE | {
    7: PermissionDenied,
    8: ResourceExhausted,
    9: FailedPrecondition,
    10: Aborted,
    11: InvalidArgument,
    12: Unimplemented,
}


def pack(error: BaseException, codec: Codec | None) -> tuple[bytes, bytes]:
    """On a worker: an exception's summary, and the payload from which `from_status` rebuilds it."""
    name = "" if isinstance(error, Error) else f"{type(error).__name__}: "
    summary = redact(f"{name}{error}").encode(errors="backslashreplace")
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_PACKAGE):
        frames = frames.tb_next
    trace = redact("".join(traceback.format_exception(type(error), error, frames)))
    forms = []
    # Many exceptions do not survive pickling. Their class and text still do.
    for form in (error, (type(error), str(error))):
        with contextlib.suppress(Exception):
            forms.append(codec.dumps(form) if codec else pickle.dumps(form))
    key = codec.keep(error) if codec else None
    return summary, pickle.dumps((summary, str(error), trace, forms, key))


def is_worker_fault(error: BaseException) -> bool:
    """On a worker: whether a listed file is missing here, forbidden or of another version."""
    return isinstance(error, NotFound | PermissionDenied | FailedPrecondition)


def from_status(code: int, message: bytes, payload: bytes, codec: Codec | None) -> Exception:
    """The exception for a native status."""
    text = redact(message.decode(errors="replace"))
    if not payload or codec is None:
        return _BY_STATUS_CODE.get(code, Error)(text)
    summary, own_text, trace, forms, key = pickle.loads(payload)
    original = codec.kept(key)
    error = _rebuild(forms, own_text, codec) if original is None else original
    if isinstance(error, Exception):
        error = _without_secrets(error)
    if isinstance(error, Error) and type(error).__module__ == "headrace":
        error = type(error)(text)
    elif not isinstance(error, Exception) or isinstance(error, StopIteration):
        # Raising one of these would end the user's loop or program without a word.
        error = DataError(text)
    else:
        context = message.removesuffix(b": " + summary).decode(errors="replace")
        _add_context(error, redact(context))
    if error is not original:
        error.__cause__ = RemoteTraceback("\n" + trace.rstrip())
    return error


def from_failure(
    code: int, message: bytes, missing: list[tuple[str, int]], culprit: tuple[str, int] | None
) -> Error:
    """The exception for a coordinator's answer."""
    text = message.decode(errors="replace")
    if culprit:
        failure = TaskFailed(text)
        failure.task = Task(*culprit)
        return failure
    if missing:
        timeout = BarrierTimeout(text)
        timeout.missing = [Task(*task) for task in missing]
        return timeout
    return _BY_STATUS_CODE.get(code, Error)(text)


def from_graph(code: int, message: bytes) -> Error:
    """The exception for a status of a graph or a session."""
    text = re.sub(r"\{\{node (.+?)\}\}", r"node '\1'", message.decode(errors="replace"))
    return _OF_GRAPHS.get(code, Error)(text)


_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def _rebuild(forms: list[bytes], text: str, codec: Codec) -> BaseException | None:
    for form in forms:
        with contextlib.suppress(Exception):
            error = codec.loads(form)
            if isinstance(error, tuple):
                error = error[0].__new__(error[0], error[1])
            # An __init__ that formats its arguments has now formatted them twice.
            if isinstance(error, BaseException) and (str(error) == text or form is forms[-1]):
                return error
    return None


def _without_secrets(error: Exception) -> Exception | None:
    """The exception, or one of its class, that shows no secret of a URL. None if neither can."""
    if not _shows_secret(error):
        return error
    with contextlib.suppress(Exception):
        kind, text = type(error), redact(str(error))
        if isinstance(error, ExceptionGroup):
            parts = [_without_secrets(e) or DataError(redact(repr(e))) for e in error.exceptions]
            return ExceptionGroup(redact(error.message), parts)
        error.args = _redacted(error.args)
        for name in (*vars(error), "filename", "filename2", "strerror", "msg"):
            if (value := getattr(error, name, None)) is not None:
                setattr(error, name, _redacted(value))
        if not _shows_secret(error):
            return error
        # It holds the URL in an object of its own.
        if not _shows_secret(bare := kind.__new__(kind, text)) and text in str(bare):
            return bare
    return None


def _shows_secret(error: Exception) -> bool:
    shown = [*traceback.format_exception(error)]
    with contextlib.suppress(Exception):
        shown.append(repr(error))
    return any(redact(text) != text for text in shown)


def _redacted(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_redacted, value))
    return redact(value) if type(value) is str else value


def _add_context(error: Exception, context: str) -> None:
    text = str(error)
    if error.args in ((), (text,)):
        error.args = (f"{text} [{context}]" if text else context,)
    if context not in str(error):
        error.add_note(context)
