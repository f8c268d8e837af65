"""Starts servers and fork servers as child processes."""

import fcntl
import os
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from headrace import _core
from headrace._code.environment import worker_variables

SELF = (sys.executable, "-P", "-m", "headrace")
FORK_SERVER = (sys.executable, "-P", "-m", "headrace._worker.fork_server")

# This process's fork server for its loaders, with what it was started under.
_warm: tuple[tuple[int, dict[str, str]], _core.ForkServer] | None = None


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
