"""Starts and ends the soak's processes, and reads from /proc what they use."""

import contextlib
import os
import re
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from soak.checks import Usage, Violation


class Process:
    """One life of a command, in a session of its own, by which its descendants are known.

    Its output goes to `log`, but for a standard output that is `piped`. Once the log has
    `ready_words`, it must end with status 0 on SIGTERM.
    """

    def __init__(
        self,
        command: Sequence[str],
        log: Path,
        ready_words: str,
        *,
        folder: Path,
        environment: Mapping[str, str],
        piped: bool,
    ) -> None:
        self._log = log
        self._ready_words = ready_words
        self._expected_statuses: set[int] = set()
        self._partial_line = b""
        with log.open("w") as file:
            self._popen = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE if piped else file,
                stderr=file,
                cwd=folder,
                env=environment,
                start_new_session=True,
            )
        if self._popen.stdout:
            os.set_blocking(self._popen.stdout.fileno(), False)

    def send(self, number: signal.Signals) -> None:
        is_ready = self._ready_words in self._log.read_text(errors="replace")
        if number == signal.SIGTERM:
            self._expected_statuses.add(0)
        if number == signal.SIGKILL or not is_ready:
            self._expected_statuses.add(-number)
        self._popen.send_signal(number)

    def has_ended(self) -> bool:
        """Raises if it has ended in another way than it was told to."""
        status = self._popen.poll()
        if status is not None and status not in self._expected_statuses:
            tail = self._log.read_text(errors="replace")[-3000:]
            raise Violation(f"{self._log.stem} ended with status {status}:\n{tail}")
        return status is not None

    def new_lines(self) -> list[bytes]:
        """The whole lines that it has piped since the last call."""
        output = self._popen.stdout.read() if self._popen.stdout else None
        *lines, self._partial_line = (self._partial_line + (output or b"")).split(b"\n")
        return lines

    def usage(self) -> Usage | None:
        """None once it is ending."""
        folder = Path(f"/proc/{self._popen.pid}")
        with contextlib.suppress(OSError, KeyError):
            status = dict(re.findall(r"(\w+):\s+(\d+)", (folder / "status").read_text()))
            return {
                "heap KiB": int(status["RssAnon"]) + int(status["VmSwap"]),
                "shared KiB": int(status["RssShmem"]),
                "mappings": (folder / "maps").read_bytes().count(b"\n"),
                "descriptors": len(os.listdir(folder / "fd")),
                "threads": int(status["Threads"]),
            }
        return None

    def named_memory(self) -> set[Path]:
        """The files in /dev/shm that it has mapped, which would outlast it."""
        with contextlib.suppress(OSError):
            maps = Path(f"/proc/{self._popen.pid}/maps").read_text()
            return {*map(Path, re.findall(r" (/dev/shm/.+)", maps))}
        return set()

    def survivors(self) -> list[int]:
        """The processes of its session that still run."""
        return [pid for pid, session in _running() if session == self._popen.pid]

    def close(self) -> None:
        """Ends it and all its descendants."""
        self._popen.kill()
        self._popen.wait()
        for pid in self.survivors():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        if self._popen.stdout:
            self._popen.stdout.close()


def _running() -> Iterator[tuple[int, int]]:
    """The id and the session of each process."""
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            stat = Path(f"/proc/{pid}/stat").read_bytes()
            state, _, _, session = stat.rpartition(b")")[2].split()[:4]
            if state != b"Z":
                yield int(pid), int(session)
