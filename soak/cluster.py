"""The soak's cluster: its members, and how one is killed and restarted."""

import collections
import dataclasses
import json
import os
import random
import secrets
import signal
import socket
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import headrace as hr
from soak import jobs
from soak.checks import Usage, Violation
from soak.processes import Process

# How long anything may take: a round, an exit, or the end of what a killed process has started.
TIMEOUT_SECONDS = 90
_PYTHON_COMMAND = (sys.executable, "-m", "headrace")
_WORKER_PROCESSES = 6
# A worker may fill its memory with lanes' batches at any time, which must not look like a leak.
_WORKER_BUDGET = ("--threads", "2", "--memory", "1MiB")
_JOURNAL_SUFFIXES = (".journal", ".journal-journal", ".lock")


@dataclasses.dataclass
class Member:
    """A role in the cluster. When its process is killed, a new one takes it."""

    name: str
    kind: str
    command: Sequence[str]
    is_never_killed: bool = False  # Only a process that lives long can show a leak.
    rank: int | None = None
    environment: dict[str, str] = dataclasses.field(default_factory=dict)
    states: dict[str, Any] = dataclasses.field(default_factory=dict)  # A rank's last checkpoint.
    process: Process | None = None
    signalled_at: float | None = None
    back_at: float = 0
    started_at: float = 0
    # The measurements of each of its processes.
    lives: list[list[Usage]] = dataclasses.field(default_factory=list)

    @property
    def is_up(self) -> bool:
        return self.process is not None and self.signalled_at is None


class Cluster:
    """Keeps all its files in `folder`. `native` is the command of the servers without Python.

    `on_line` gets each line of a rank, and `on_end` each member whose process has ended.
    """

    def __init__(
        self,
        folder: Path,
        native: str,
        seed: int,
        on_line: Callable[[Member, bytes], None],
        on_end: Callable[[Member], None],
    ) -> None:
        self._folder = folder
        self._on_line = on_line
        self._on_end = on_end
        self._named_memory: set[Path] = set()
        for name in ("logs", "home"):
            (folder / name).mkdir()
        (folder / "token").write_text(token := secrets.token_hex())
        self._environment = {
            **{k: v for k, v in os.environ.items() if not k.startswith(("HEADRACE_", "XDG_"))},
            "HEADRACE_TOKEN": token,
            "HOME": str(folder / "home"),
            "TMPDIR": str(folder / "home"),
            "PYTHONPATH": str(Path(__file__).parent.parent),
        }
        self._dispatcher, coordinator = _free_addresses(2)
        self.members = _members(folder, native, seed, self._dispatcher, coordinator)
        self.kills: collections.Counter[tuple[str, str]] = collections.Counter()

    def kill(self, member: Member, number: signal.Signals, absence_seconds: float) -> None:
        assert member.process
        self._named_memory |= member.process.named_memory()
        member.process.send(number)
        member.signalled_at = time.monotonic()
        member.back_at = member.signalled_at + absence_seconds
        self.kills[member.kind, number.name] += 1

    def poll(self) -> None:
        """Forwards the members' output, and starts those that are due."""
        for member in self.members:
            self._poll_member(member)
            if not member.process and time.monotonic() >= member.back_at:
                self._start(member)

    def is_complete(self) -> bool:
        """Whether all members run, and the dispatcher knows just the workers that do."""
        if not all(member.is_up for member in self.members):
            return False
        try:
            pool = hr.status(self._dispatcher, token_file=self._folder / "token")["pool"]
            count = len(pool["workers"])
        except (hr.Unavailable, hr.DeadlineExceeded):
            count = 0
        waited = time.monotonic() - max(member.started_at for member in self.members)
        if count != _WORKER_PROCESSES and waited > TIMEOUT_SECONDS:
            raise Violation(f"the dispatcher knows {count} workers, not {_WORKER_PROCESSES}")
        return count == _WORKER_PROCESSES

    def measure(self) -> None:
        with (self._folder / "logs" / "usage.jsonl").open("a") as log:
            for member in self.members:
                if member.process and (usage := member.process.usage()):
                    member.lives[-1].append(usage)
                    print(json.dumps({"name": member.name, **usage}), file=log)

    def kill_all_and_check_leftovers(self) -> None:
        for member in self.members:
            if member.process:
                self._named_memory |= member.process.named_memory()
                member.process.send(signal.SIGKILL)
                member.signalled_at = time.monotonic()
        while any(member.process for member in self.members):
            time.sleep(0.02)
            for member in self.members:
                self._poll_member(member)
        code_cache = f".headrace-{os.geteuid()}"
        files = [file for file in (self._folder / "home").iterdir() if file.name != code_cache]
        files += filter(Path.exists, self._named_memory)
        files += [f for f in self._folder.glob("state/*/*") if f.suffix not in _JOURNAL_SUFFIXES]
        if files:
            raise Violation(f"files were left behind: {[*map(str, files)]}")

    def close(self) -> None:
        for member in self.members:
            if member.process:
                member.process.close()

    def _start(self, member: Member) -> None:
        is_rank = member.rank is not None
        member.lives.append([])
        member.started_at = time.monotonic()
        member.process = Process(
            [*member.command, *(["--states", json.dumps(member.states)] if is_rank else [])],
            self._folder / "logs" / f"{member.name}.{len(member.lives)}.log",
            "training" if is_rank else "listening on",
            folder=self._folder / "home",
            environment=self._environment | member.environment,
            piped=is_rank,
        )

    def _poll_member(self, member: Member) -> None:
        if not (process := member.process):
            return
        has_ended = process.has_ended()
        for line in process.new_lines():
            self._on_line(member, line)
        if member.signalled_at is None:
            return
        if has_ended and not process.survivors():
            process.close()
            member.process = member.signalled_at = None
            self._on_end(member)
        elif time.monotonic() - member.signalled_at > TIMEOUT_SECONDS:
            raise Violation(f"{member.name} was killed, but {process.survivors()} still run")


def _members(
    folder: Path, native: str, seed: int, dispatcher: str, coordinator: str
) -> list[Member]:
    tie = ("--exit-with-parent", str(os.getpid()))

    def server(kind: str, address: str, *flags: str) -> Member:
        place = ("--listen", address, "--state-dir", str(folder / "state" / kind))
        return Member(kind, kind, [native, kind, *place, *flags, *tie])

    def worker(
        name: str, program: Sequence[str], *flags: str, is_never_killed: bool = False
    ) -> Member:
        command = [*program, "worker", "--dispatcher", dispatcher, *_WORKER_BUDGET, *flags, *tie]
        return Member(name, "worker", command, is_never_killed)

    def rank(number: int) -> Member:
        command = [sys.executable, "-m", "soak.rank", "--rank", str(number), "--seed", str(seed)]
        command += ["--dispatcher", dispatcher, "--coordinator", coordinator]
        command += ["--data", str(folder / "data")]
        transport = {
            "HEADRACE_TRANSPORT": "auto" if number % 4 == 0 else "tcp",
            "HEADRACE_ENCRYPTION": "always" if number % 4 == 2 else "auto",
        }
        return Member(f"rank-{number}", "rank", command, number < 2, number, transport)

    return [
        server("dispatcher", dispatcher, "--job-timeout", f"{TIMEOUT_SECONDS}s"),
        server("coordinator", coordinator, "--tasks", f"worker={jobs.RANKS}"),
        worker("native-worker-0", [native], is_never_killed=True),
        worker("native-worker-1", [native]),
        worker("python-worker-0", _PYTHON_COMMAND, is_never_killed=True),
        worker("python-worker-1", _PYTHON_COMMAND),
        worker("supervised-workers", _PYTHON_COMMAND, "--processes", "2"),
        *map(rank, range(jobs.RANKS)),
    ]


def _free_addresses(count: int) -> list[str]:
    """Their ports are below those that the kernel picks, so they stay free between two lives."""
    found: list[str] = []
    for port in random.SystemRandom().sample(range(20_000, 23_000), 100):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        found.append(f"127.0.0.1:{port}")
        if len(found) == count:
            return found
    raise OSError("no port from 20000 to 23000 is free")
