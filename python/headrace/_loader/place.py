"""Where a loader is in its epochs, and all that moves it: passes, states and seeking."""

import functools
import logging
from collections.abc import Mapping
from typing import Any

from headrace import _core
from headrace._base.errors import InvalidArgument
from headrace._datasets.dataset import Json
from headrace._loader import ranks
from headrace._loader.connection import Connection
from headrace._loader.forms import Form, Forms
from headrace._loader.resuming import Resumer
from headrace._loader.runner import Runner
from headrace._loader.state import Bookmark, read_state
from headrace._loader.steps import Numbering, StepSearch, step_layout, step_layout_of

_log = logging.getLogger("headrace")


class Place:
    """Holds the bookmark until a reader takes it, and changes the runner's form and rank to suit.

    `unresolved_rank` has the arguments `rank` and `world_size`, while a framework that is started
    later may still change what they come to.
    """

    def __init__(
        self,
        runner: Runner,
        forms: Forms,
        is_persistent: bool,
        unresolved_rank: tuple[int | str | None, int | None] | None,
    ) -> None:
        self._runner, self._forms, self._is_persistent = runner, forms, is_persistent
        self.unresolved_rank = unresolved_rank
        self.pending: Bookmark | None = Bookmark(0)  # Where to begin, until the reader is told.
        self._start_bookmark = Bookmark(0)  # To start again from if the rank changes.
        self._numbering = Numbering(Bookmark(0))
        self._borrowed_epoch: int | None = None  # The one that runs in a loaded state's form.

    @property
    def epoch(self) -> int:
        return self.pending.epoch if self.pending else self._runner.stat("epoch")

    @property
    def step(self) -> int:
        return self.pending.step if self.pending else self._runner.stat("step")

    @property
    def looks_for_changes(self) -> bool:
        """Whether a pass that begins now is to notice changed code and outdated caches."""
        return not self._is_persistent or self.pending is not None

    def begin_pass(self, connection: Connection) -> _core.Pass:
        """The caller holds the runner's lock."""
        if self.pending:
            connection.reader.resume(*self.pending)
            self._start_bookmark, self.pending = self.pending, None
        current = connection.reader.begin_pass(None)
        self._numbering = self._numbering.moved_to(self.epoch, self.step)
        return current

    def fits_form(self) -> bool:
        """Whether the runner's form has this place. A changed course has only what follows."""
        return not self._has_left_borrowed_epoch() and not self._is_before_course()

    def _has_left_borrowed_epoch(self) -> bool:
        return self._borrowed_epoch not in (None, self.epoch)

    def _is_before_course(self) -> bool:
        return bool(self._runner.form.course) and not self.step

    def use_own_form(self, renew: bool = False) -> None:
        """Goes to the start of the epoch. To `renew` may take long, so do not hold the lock."""
        if renew:
            self._forms.renew()
        self._use_form(self._forms.own, self.epoch)

    def _use_form(self, form: Form, epoch: int, lanes: int | None = None) -> None:
        with self._runner.lock:
            self._runner.change_form(form, lanes)
            self._start_bookmark = self.pending = Bookmark(epoch)
            self._numbering = Numbering(self.pending)
            self._borrowed_epoch = None

    def resolve_rank(self) -> int:
        """Returns the rank. If it is a new one, the loader goes back to where it started."""
        runner = self._runner
        with runner.lock:
            if not self.unresolved_rank or runner.is_closed:
                return runner.rank
            if ranks.awaits_framework():
                raise InvalidArgument(
                    "Lightning tells this process its rank only within Trainer.fit, so use the "
                    "loader there; configure_optimizers can ask for len(loader) or "
                    "trainer.estimated_stepping_batches"
                )
            rank, world_size = ranks.resolve(*self.unresolved_rank)
            if world_size == 1:
                return runner.rank
            if runner.stat("batches") > 1:
                raise InvalidArgument(
                    f"this loader has been reading everything, and now is rank {rank} of "
                    f"{world_size}; make it after the framework has started its processes"
                )
            runner.change_rank(rank, world_size)
            self.unresolved_rank = None
            self.pending = self.pending or self._start_bookmark
            return rank

    def set_epoch(self, epoch: int) -> None:
        runner = self._runner
        with runner.lock:
            runner.open_settings()
            if not self.pending:
                runner.start().reader.begin_pass(epoch)
                if self._start_bookmark.epoch != epoch:
                    self._start_bookmark = Bookmark(epoch)
            elif self.pending.epoch != epoch:
                self.pending = Bookmark(epoch)
            if self._is_before_course():
                self._use_form(self._forms.own, epoch)
            self._numbering = self._numbering.moved_to(self.epoch, self.step)

    def seek(self, step: int) -> None:
        runner = self._runner
        with runner.lock:
            if self._has_left_borrowed_epoch():
                self.use_own_form()
            numbering = self._numbering.moved_to(self.epoch, self.step)
        bookmark = self._search("seek", numbering, self.resolve_rank()).bookmark(step)
        with runner.lock:
            runner.open_settings()
            if self.pending:
                self.pending = bookmark
            else:
                runner.start().reader.seek(*bookmark)
            self._start_bookmark, self._numbering = bookmark, numbering
            runner.drops_in_lanes &= step == 0

    def trace(self, step: int, rank: int) -> list[Json]:
        return self._search("trace", self._numbering, rank).rows(step)

    def _search(self, name: str, numbering: Numbering, rank: int) -> StepSearch:
        runner = self._runner
        if not runner.policy.ordered:
            raise InvalidArgument(f"{name}: an unordered job has no fixed steps")

        @functools.cache
        def connect() -> Connection:
            with runner.lock:
                if self.pending:
                    runner.send_changes()
                if name == "seek" or runner.connection:
                    return runner.start()
                return runner.tracing.open(runner.job, runner.open_settings())

        runner.identify()
        with runner.lock:
            settings = runner.open_settings()
            return StepSearch(
                name, runner.job, settings, numbering, rank, connect, runner.open_settings
            )

    def save(self) -> Json:
        runner = self._runner
        runner.identify()
        with runner.lock:
            bookmark = self.pending
            if bookmark is None:
                assert runner.connection
                bookmark = Bookmark(*runner.connection.reader.save())
            request = runner.request
            ours = step_layout(request.fingerprint(), runner.world_size, runner.policy.last_step)
            layout = self._numbering.layout_before(bookmark, ours)
            return request.state_at(bookmark, runner.job) | {"step_layout": layout}

    def load(self, state: Mapping[str, Any], moved: bool, allow_changes: bool) -> list[str]:
        """Returns what has changed, in words."""
        runner, own = self._runner, self._forms.own
        settings = runner.open_settings()
        saved, layout = read_state(state), step_layout_of(state)
        form = self._forms.of_state(saved)
        resumer = Resumer(
            own, settings.request, settings.policy, runner.form, runner.identify, runner.wait_for
        )
        try:
            form, lanes, bookmark, changes = resumer.resume(saved, form, moved, allow_changes)
        except InvalidArgument:
            if form.settled is not runner.form.settled and not self.pending:
                self.seek(self.step)  # So that the next pass goes on from here too.
            raise
        with runner.lock:
            if form != own and not bookmark.step:
                form, lanes, bookmark = own, None, Bookmark(bookmark.epoch)
            if form != runner.form or lanes:
                self._use_form(form, bookmark.epoch, lanes)
            self._borrowed_epoch = None if form == own else bookmark.epoch
            # The steps before a change of course cannot be taken again.
            self._numbering = Numbering(bookmark, "" if form.course or changes else layout)
            self._start_bookmark = bookmark
            runner.tracing.close()
            runner.drops_in_lanes &= bookmark.step == 0
            self.pending = None if runner.connection else bookmark
            if runner.connection:
                runner.connection.reader.resume(*bookmark)
        for change in changes:
            _log.warning("headrace: changing course at step %d: %s", bookmark.step, change)
        return changes
