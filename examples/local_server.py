"""Starts the examples' servers, which end with the program however that ends."""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator


@contextlib.contextmanager
def server(*arguments: str) -> Iterator[str]:
    """Runs `headrace ARGUMENTS`, and gives the address that it listens on."""
    command = [sys.executable, "-m", "headrace", *arguments, f"--exit-with-parent={os.getpid()}"]
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):
        try:
            assert process.stdout
            if not (line := process.stdout.readline()):
                log.seek(0)
                sys.exit(log.read())
            yield line.removeprefix("listening on ").strip()
        finally:
            process.terminate()
