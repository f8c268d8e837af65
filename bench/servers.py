"""Starts servers for one measurement."""

import contextlib
import subprocess
from collections.abc import Iterator


@contextlib.contextmanager
def running(
    *command: str, stderr: int | None = None
) -> Iterator[tuple[subprocess.Popen[str], str]]:
    """Gives the process, and the address in its first line of output."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, text=True) as process:
        try:
            assert process.stdout
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.kill()
