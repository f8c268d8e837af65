"""Finds a step of an epoch, and where its rows came from: for `seek` and `trace`."""

import contextlib
import dataclasses
import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from headrace import _core
from headrace._base.errors import InvalidArgument
from headrace._base.progress import Progress
from headrace._datasets.dataset import Json
from headrace._loader.connection import Connection
from headrace._loader.originals import through_caches
from headrace._loader.request import Settings
from headrace._loader.state import Bookmark


def step_layout(fingerprint: Json, world_size: int, last_step: str) -> str:
    """A digest of all that decides which samples a rank gets in a step. States hold it."""
    described = [world_size, last_step, fingerprint | {"folder": ""}]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:16]


def step_layout_of(state: Mapping[str, Any]) -> str:
    """Earlier states have none."""
    layout = state.get("step_layout", "")
    if not isinstance(layout, str) or not re.fullmatch("([0-9a-f]{16})?", layout):
        raise InvalidArgument("the state is damaged: 'step_layout' is not a digest")
    return layout


@dataclasses.dataclass(frozen=True)
class Numbering:
    """From where the steps of a loader's latest epoch count: its start, or a loaded state."""

    start: Bookmark
    layout: str = ""  # With which all steps before `start` were taken, if there is just one.

    def moved_to(self, epoch: int, step: int) -> "Numbering":
        """For a loader that is now there."""
        goes_on = epoch == self.start.epoch and step >= self.start.step
        return self if goes_on else Numbering(Bookmark(epoch))

    def layout_before(self, at: Bookmark, ours: str) -> str:
        """For a state at that bookmark."""
        numbering = self.moved_to(at.epoch, at.step)
        if at.step == numbering.start.step:
            return numbering.layout
        return ours if numbering.layout == ours or not numbering.start.step else ""


@dataclasses.dataclass(frozen=True)
class StepSearch:
    """For one call. It reads through probes, and so leaves the loader's own reader as it is."""

    name: str  # Of the call.
    job: _core.Job
    settings: Settings
    numbering: Numbering
    rank: int
    connect: Callable[[], Connection]
    check_open: Callable[[], object]

    def bookmark(self, step: int) -> Bookmark:
        """Where the rank is when it has taken `step` steps."""
        start = self._start_for(step)
        if self.job.lanes:
            found = self._run_on(start, step)
        else:
            found = Bookmark(*self.job.bookmark_at(self.settings.options, self.rank, step, *start))
        if found.step < step:
            raise self._past_the_end(step, found)
        return found

    def rows(self, step: int) -> list[Json]:
        start = self.bookmark(step)
        with self._probe(start, 1, wants_provenance=True) as (probe, take):
            if not (taken := take()):
                raise self._past_the_end(step, start)
            valid = probe.stats().valid_rows
        policy = self.settings.policy
        keeps_step = policy.world_size > 1 and policy.last_step != "uneven"
        if not valid and not keeps_step and not self.job.lanes:
            return []  # All of its samples were bad, so the loader passes over it.
        rows = through_caches([*map(json.loads, taken[0])], self.settings.request.dataset)
        return rows[:valid] + [row | {"padding": True} for row in rows[valid:]]

    def _start_for(self, step: int) -> Bookmark:
        start = self.numbering.start
        if step >= start.step:
            return start
        policy, fingerprint = self.settings.policy, self.settings.request.fingerprint()
        if self.numbering.layout == step_layout(fingerprint, policy.world_size, policy.last_step):
            return Bookmark(start.epoch)
        raise InvalidArgument(
            f"{self.name}: step {step} is before the loaded state, which is at step {start.step}, "
            "and the steps before that may have had another world size, batch size or pipeline; "
            "load an earlier state into a loader like the one that took the step"
        )

    def _run_on(self, start: Bookmark, step: int) -> Bookmark:
        """Stops short at the end of the epoch."""
        if step == start.step:
            return start
        reader = self.connect().reader
        if (known := reader.bookmark_before(start.epoch, step)) and known[1] > start.step:
            start = Bookmark(*known)
        if (count := step - start.step) == 0:
            return start
        progress, done = Progress(f"{self.name}: running on to step {step:,}", " steps"), 0

        def show() -> None:
            progress.show(done, count)

        with progress, self._probe(start, count, on_wait=show) as (probe, take):
            while done < count and take():
                done += 1
            if done < count:
                return Bookmark(start.epoch, start.step + done)
            found = Bookmark(*probe.save())
        reader.remember(*found)
        return found

    @contextlib.contextmanager
    def _probe(
        self,
        start: Bookmark,
        steps: int,
        wants_provenance: bool = False,
        on_wait: Callable[[], None] = lambda: None,
    ) -> Iterator[tuple[_core.Reader, Callable[[], tuple[Any, ...]]]]:
        """The probe, and a function that gives a tuple of its next batch, or an empty one."""
        connection = self.connect()
        with contextlib.closing(
            connection.reader.probe(self.rank, wants_provenance, steps)
        ) as probe:
            probe.resume(*start)
            current = probe.begin_pass(None)

            def attempt(seconds: float) -> str | tuple[Any, ...]:
                self.check_open()
                on_wait()
                return probe.next(current, seconds)

            def take() -> tuple[Any, ...]:
                result = attempt(0)
                return connection.wait(attempt) if isinstance(result, str) else result

            yield probe, take
            connection.await_job()

    def _past_the_end(self, step: int, end: Bookmark) -> InvalidArgument:
        return InvalidArgument(
            f"{self.name}: step {step} is past the end of epoch {end.epoch}, in which rank "
            f"{self.rank} takes {end.step} steps, counted from 0"
        )
