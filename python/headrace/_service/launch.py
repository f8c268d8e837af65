"""Starts servers and fork servers as child processes."""

import contextlib
import fcntl
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from headrace import _core
from headrace._base.errors import InvalidArgument, Unavailable
from headrace._code.environment import worker_variables

SELF = (sys.executable, "-P", "-m", "headrace")
FORK_SERVER = (sys.executable, "-P", "-m", "headrace._worker.fork_server")

# This process's fork server for its loaders, with what it was started under.
_warm: tuple[tuple[int, dict[str, str]], _core.ForkServer] | None = None

# Closing takes at most the sum of these two, whatever state the processes are in.
_STOP_SECONDS = 0.7
_KILL_SECONDS = 0.3


def child_variables(*more_folders: str) -> dict[str, str]:
    """The environment in which a child imports the same modules as this process."""
    folders = (entry for entry in (*sys.path, *more_folders) if isinstance(entry, str))
    return worker_variables() | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, folders))}


def encoded(texts: Iterable[str] | Mapping[str, str]) -> list[bytes]:
    lines = map("=".join, texts.items()) if isinstance(texts, Mapping) else texts
    return [*map(os.fsencode, lines)]


def warm_fork_server() -> _core.ForkServer:
    """The fork server that all loaders share. A change of environment or sys.path replaces it."""
    global _warm
    conditions = os.getpid(), child_variables()
    if not _warm or _warm[0] != conditions:
        command = encoded([*FORK_SERVER, "--private"])
        _warm = conditions, _core.ForkServer(command, encoded(conditions[1]))
    return _warm[1]


def token_descriptor(token: bytes) -> int:
    """A file in memory that has the token."""
    with open(os.memfd_create("headrace-token"), "wb") as file:
        file.write(token)
        # A process may lack its standard streams, whose numbers a child would take for those.
        return fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, 3)


def start_server(arguments: Sequence[str], token: str, **options: Any) -> "subprocess.Popen[Any]":
    """Starts a server that finds the same modules, and ends with this process.

    `options` are for `subprocess.Popen`.
    """
    descriptor = token_descriptor(token.encode())
    try:
        return subprocess.Popen(
            [*SELF, *arguments, f"--token-fd={descriptor}", f"--exit-with-parent={os.getpid()}"],
            env=child_variables(),
            stdin=subprocess.DEVNULL,
            pass_fds=[descriptor],
            **options,
        )
    finally:
        os.close(descriptor)


class LocalPool:
    """The workers that a loader adds to a service: `headrace worker --processes N` as a child."""

    def __init__(
        self,
        processes: int,
        threads: int,
        service: str,
        credentials: _core.Credentials,
        cache: _core.CacheOptions,
    ) -> None:
        if not credentials.can_serve:
            raise InvalidArgument(
                "workers= starts servers on this machine, and with TLS they need a "
                "certificate: set HEADRACE_TLS_CERT and HEADRACE_TLS_KEY"
            )
        flags = {
            "--dispatcher": service,
            "--processes": processes,
            "--threads": threads,
            "--tag": "COLOCATED,PRIVATE",  # They listen on loopback.
            "--drain-timeout": "500ms",
            "--cache-size": cache.bytes_max,
        }
        if cache.keeps_remote:
            flags["--cache-dir"] = os.fsdecode(cache.folder)
        self._supervisor = start_server(
            ["worker", "--quiet", "--no-print-address", *(f"{k}={v}" for k, v in flags.items())],
            credentials.token,
            start_new_session=True,  # Ctrl-C is for the trainer, which decides what stops.
        )
        self._is_closed = False

    def check(self) -> None:
        if (status := self._exit_status()) is not None:
            raise Unavailable(
                f"the loader's worker processes ended with status {status}; see standard error"
            )

    def close(self) -> None:
        """Ends the supervisor and its workers."""
        if self._is_closed:
            return
        self._is_closed = True
        try:
            self._stop(signal.SIGTERM, _STOP_SECONDS)
        finally:
            self._stop(signal.SIGKILL, _KILL_SECONDS)

    def _exit_status(self) -> int | None:
        """Does not reap the supervisor, so that its process group's id cannot be reused."""
        if self._supervisor.returncode is not None:
            return self._supervisor.returncode
        try:
            end = os.waitid(os.P_PID, self._supervisor.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:  # The program ignores SIGCHLD, or reaps all children itself.
            return 0
        if end is None:
            return None
        return end.si_status if end.si_code == os.CLD_EXITED else -end.si_status

    def _stop(self, signal_number: int, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        with contextlib.suppress(ProcessLookupError, PermissionError):  # The group is empty.
            os.killpg(self._supervisor.pid, signal_number)
            while time.monotonic() < deadline:
                self._supervisor.poll()
                os.killpg(self._supervisor.pid, 0)
                time.sleep(0.002)
        self._supervisor.poll()
