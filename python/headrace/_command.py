"""The headrace command: the native one, with Python stages and `check` added."""

import fcntl
import os
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from headrace import _core
from headrace._code.environment import LAUNCHER_VARIABLES, worker_variables

SELF = (sys.executable, "-P", "-m", "headrace")
_FORK_SERVER = (sys.executable, "-P", "-m", "headrace._worker.fork_server")

# This process's fork server for its loaders, with what it was started under.
_warm: tuple[tuple[int, dict[str, str]], _core.ForkServer] | None = None


def _child_variables(*more_folders: str) -> dict[str, str]:
    """With these, a child finds the same modules."""
    folders = (entry for entry in (*sys.path, *more_folders) if isinstance(entry, str))
    return worker_variables() | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, folders))}


def _encoded(texts: Iterable[str] | Mapping[str, str]) -> list[bytes]:
    lines = map("=".join, texts.items()) if isinstance(texts, Mapping) else texts
    return [*map(os.fsencode, lines)]


def warm_fork_server() -> _core.ForkServer:
    """It keeps its imports from loader to loader, unless those would now come out otherwise."""
    global _warm
    conditions = os.getpid(), _child_variables()
    if not _warm or _warm[0] != conditions:
        command = _encoded([*_FORK_SERVER, "--private"])
        _warm = conditions, _core.ForkServer(command, _encoded(conditions[1]))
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
            env=_child_variables(),
            stdin=subprocess.DEVNULL,
            pass_fds=[descriptor],
            **options,
        )
    finally:
        os.close(descriptor)


def main() -> int:
    arguments = sys.argv[1:]
    if arguments[:1] == ["check"]:
        from headrace import _check

        return _check.main(arguments[1:])
    variables = _child_variables(os.curdir) if arguments[:1] == ["worker"] else {}
    # Those of the worker's own launcher say nothing about any trainer.
    variables = {k: v for k, v in variables.items() if k not in LAUNCHER_VARIABLES}
    return _core.run_command(*map(_encoded, (arguments, SELF, _FORK_SERVER, variables)))
