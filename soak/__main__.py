"""Kills workers, ranks, the dispatcher and the coordinator at random, and checks every promise.

The dispatcher and the coordinator are spared for the first half, and some workers and ranks
throughout, so that a leak has time to show. The seed decides the batches and the order of the
kills, but not where in its work a process is hit.
"""

import argparse
import contextlib
import functools
import random
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from soak import jobs
from soak.checks import Usage, Violation, check_flat, early_and_late
from soak.cluster import Cluster, Member
from soak.monitor import Monitor

_SERVERS = ("dispatcher", "coordinator")
_SIGTERM_SHARE = 0.2
_ABSENCE_SECONDS_MAX = 2
_MEASUREMENTS_PER_TURN = 3
# A shorter life is all warming up.
_LIFE_TURNS_MIN = 10


class _Soak:
    def __init__(self, cluster: Cluster, monitor: Monitor, seed: int, gap_seconds: float) -> None:
        self._cluster = cluster
        self._monitor = monitor
        self._random = random.Random(seed)
        self._gap_seconds = gap_seconds

    def run(self, seconds: float) -> None:
        killable = [member for member in self._cluster.members if not member.is_never_killed]
        self._measure()
        self._kill_in_turns(
            [member for member in killable if member.kind not in _SERVERS], seconds / 2
        )
        self._kill_in_turns(killable, seconds / 2)
        # What the last kills did shows only when their epochs end.
        ends = {checker: checker.epochs + 1 for checker in self._monitor.epochs.values()}
        self._poll_until(lambda: all(checker.epochs >= end for checker, end in ends.items()))
        self._cluster.kill_all_and_check_leftovers()

    def _kill_in_turns(self, members: Sequence[Member], seconds: float) -> None:
        """Kills each of them once in each turn, and so at least once."""
        end = time.monotonic() + seconds
        while True:
            for member in self._random.sample(members, len(members)):
                self._kill(member)
            self._measure()
            if time.monotonic() >= end:
                return

    def _kill(self, member: Member) -> None:
        due = time.monotonic() + self._random.expovariate(1 / self._gap_seconds)
        self._poll_until(lambda: time.monotonic() >= due and member.is_up)
        number = signal.SIGTERM if self._random.random() < _SIGTERM_SHARE else signal.SIGKILL
        absence_max = min(_ABSENCE_SECONDS_MAX, self._gap_seconds)
        self._cluster.kill(member, number, self._random.uniform(0, absence_max))

    def _measure(self) -> None:
        """Measures with everyone there, since each peer rightly costs threads and descriptors."""
        self._poll_until(self._cluster.is_complete)
        for _ in range(_MEASUREMENTS_PER_TURN):
            self._poll_until(
                functools.partial(self._monitor.all_have_saved_since, time.monotonic())
            )
            self._cluster.measure()

    def _poll_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            time.sleep(0.05)
            self._cluster.poll()
            self._monitor.check_progress()


def _long_lives(cluster: Cluster) -> dict[str, Sequence[Usage]]:
    lives = {member.name: max(member.lives, key=len, default=[]) for member in cluster.members}
    shortest = _LIFE_TURNS_MIN * _MEASUREMENTS_PER_TURN
    return {name: life for name, life in lives.items() if len(life) >= shortest}


def _summary(cluster: Cluster, monitor: Monitor) -> Iterator[str]:
    for kind in sorted({kind for kind, _ in cluster.kills}):
        killed, ended = cluster.kills[kind, "SIGKILL"], cluster.kills[kind, "SIGTERM"]
        yield f"{kind}: {killed} SIGKILL, {ended} SIGTERM"
    for name, checker in monitor.epochs.items():
        repeats = (
            f"; a dead consumer excuses repeats in {checker.with_repeats}"
            if checker.with_repeats
            else ""
        )
        yield f"{name}: {checker.epochs} epochs, {checker.samples} samples{repeats}"
    yield f"rounds counted by each rank: {[checker.count for checker in monitor.counts]}"
    yield f"longest pause: {monitor.longest_pause_seconds:.1f} s"
    lives = _long_lives(cluster)
    for name, life in lives.items():
        uses = (f"{early} -> {late} {use}" for use, (early, late) in early_and_late(life).items())
        yield f"{name}: {', '.join(uses)}"
    if not lives:
        yield f"growth is not judged: no process has lived through {_LIFE_TURNS_MIN} turns of kills"


def _soak(folder: Path, options: argparse.Namespace) -> None:
    jobs.write_files(folder / "data")
    with contextlib.ExitStack() as stack:
        monitor = Monitor(folder / "data", options.seed, stack)
        native = str(options.command.absolute())
        cluster = Cluster(folder, native, options.seed, monitor.on_line, monitor.on_end)
        stack.callback(cluster.close)
        try:
            _Soak(cluster, monitor, options.seed, options.gap).run(options.minutes * 60)
        finally:
            print(*_summary(cluster, monitor), sep="\n")
        for name, life in _long_lives(cluster).items():
            check_flat(name, life)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 32))
    parser.add_argument("--gap", type=float, default=3, help="the mean seconds between two kills")
    parser.add_argument(
        "--command",
        type=Path,
        default=Path(__file__).parent.parent / "build" / "headrace",
        help="runs the dispatcher, the coordinator and the native workers",
    )
    options = parser.parse_args()
    if options.gap <= 0:
        parser.error("--gap must be more than 0")
    folder = Path(tempfile.mkdtemp(prefix="headrace-soak-"))
    print(f"seed {options.seed}, {options.minutes:g} minutes, logs in {folder}", flush=True)
    try:
        _soak(folder, options)
    except Violation as violation:
        print(f"FAILED with seed {options.seed}: {violation}", file=sys.stderr)
        return 1
    shutil.rmtree(folder)
    print("passed")
    return 0


if __name__ == "__main__":
    sys.exit(main())
