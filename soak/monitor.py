"""Hands what the ranks report to the checkers."""

import contextlib
import functools
import json
import time
from pathlib import Path

import headrace as hr
from soak import jobs
from soak.checks import Batch, CounterChecker, EpochChecker, Violation
from soak.cluster import TIMEOUT_SECONDS, Member


class Monitor:
    """Its own loaders, which use no service, give the reference batches. `stack` closes them."""

    def __init__(self, data: Path, seed: int, stack: contextlib.ExitStack) -> None:
        self.epochs: dict[str, EpochChecker] = {}
        for name, job in jobs.all_jobs(data, slow=False).items():
            reference = None
            if job.ordered:
                loader = hr.Loader(job.dataset, seed=seed, workers=1, world_size=1)
                reference = functools.partial(_digests, stack.enter_context(loader))
            self.epochs[name] = EpochChecker(name, job.size, jobs.RANKS, reference)
        self.counts = [CounterChecker(rank) for rank in range(jobs.RANKS)]
        self.longest_pause_seconds = 0.0
        self._checkpoint_times = [time.monotonic()] * jobs.RANKS

    def on_line(self, member: Member, line: bytes) -> None:
        assert member.rank is not None
        match json.loads(line):
            case {"found": found}:
                self.counts[member.rank].on_start(found)
            case {"count": count, "counts": counts}:
                self.counts[member.rank].on_count(count, counts)
            case {"taken": taken, "states": states}:
                member.states = states
                self._checkpoint_times[member.rank] = time.monotonic()
                for name, batches in taken.items():
                    for batch in batches:
                        self.epochs[name].take(member.rank, Batch(*batch))
            case {"stream": name, "batch": batch}:
                member.states = member.states | {name: Batch(*batch).epoch}
                self.epochs[name].take(member.rank, Batch(*batch))

    def on_end(self, member: Member) -> None:
        if member.rank is not None:
            for checker in self.epochs.values():
                checker.on_death(member.rank)

    def all_have_saved_since(self, moment: float) -> bool:
        return min(self._checkpoint_times) > moment

    def check_progress(self) -> None:
        earliest = min(self._checkpoint_times)
        pause = time.monotonic() - earliest
        self.longest_pause_seconds = max(self.longest_pause_seconds, pause)
        if pause > TIMEOUT_SECONDS:
            rank = self._checkpoint_times.index(earliest)
            raise Violation(f"rank {rank} has finished no round for {pause:.0f} s")


def _digests(loader: hr.Loader, epoch: int) -> list[str]:
    loader.set_epoch(epoch)
    return [jobs.digest(batch) for batch in loader]
