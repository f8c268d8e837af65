"""Finds how a loader goes on from a state, or why it cannot. It changes nothing of the loader."""

import binascii
import dataclasses
import json
from collections.abc import Callable, Sequence
from typing import NamedTuple

from headrace import _core
from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument
from headrace._base.paths import redact
from headrace._base.pickling import Codec
from headrace._code.user_code import CodeBundle
from headrace._datasets.dataset import Dataset, Json
from headrace._loader import description
from headrace._loader import state as _state
from headrace._loader.comparison import Comparison, DataCheck
from headrace._loader.forms import Form
from headrace._loader.policy import Policy
from headrace._loader.request import Request, make_job

_DIFFERENCES_SHOWN_MAX = 5
# By whether the epoch follows the current rules all the same.
_OLD_EPOCH = {
    False: " (an earlier release began this epoch, so its weights and files cannot change)",
    True: " (to add files, load this earlier release's state unchanged, and save it again)",
}


class Resumption(NamedTuple):
    form: Form
    lanes: int | None  # The state's, if they are not those that the form has by itself.
    at: _state.Bookmark
    changes: list[str]


@dataclasses.dataclass(frozen=True)
class Resumer:
    """What it needs of the loader."""

    own: Form
    request: Request
    policy: Policy
    current: Form
    current_job: Callable[[], _core.Job]  # Identified.
    wait_for: Callable[[_core.Identification], _core.Job]

    def resume(
        self, saved: _state.Saved, form: Form, moved: bool, allow_changes: bool
    ) -> Resumption:
        """`form` is the state's, without a history."""
        found, history = self._compare(saved, form, moved)
        if found.refusals:
            is_old = allow_changes and saved.tree_version < description.VERSION
            differences = found.refusals + ([] if allow_changes else found.changes)
            raise _of_another_job(differences, _OLD_EPOCH[saved.plan > 1] if is_old else "")
        if not found.changes:
            course = saved.course if _core.has_changed_course(saved.course) else b""
            form = dataclasses.replace(form, history=history, course=course) if course else form
            return self._go_on(saved, form, found.data, moved)
        try:
            changed = self._change(saved, dataclasses.replace(form, history=history), found, moved)
        except _Refusal as refusal:
            raise _of_another_job(found.changes, f". The run cannot go on so: {refusal}") from None
        if not allow_changes:
            raise _of_another_job(found.changes, " (to go on so, pass allow_changes=True)")
        return changed

    def _compare(self, saved: _state.Saved, form: Form, moved: bool) -> tuple[Comparison, Json]:
        dataset = form.settled
        planned = self._job(dataclasses.replace(dataset, _constants=(), _functions=()), form.plan)
        resizable = planned.resizable and planned.resizable - dataset._source.get(
            "stages_before", 0
        )
        found = Comparison(saved.tree_version, form.settling, moved, resizable, not saved.at.step)
        if saved.seed != str(self.request.seed):
            found.refusals.append(f"the seed was {saved.seed} and is now {self.request.seed}")
        try:
            return found, found.visit(saved.tree, dataset)
        except (LookupError, TypeError, AttributeError, binascii.Error) as error:
            raise InvalidArgument("the state is damaged: 'details' does not fit it") from error

    def _go_on(
        self, saved: _state.Saved, form: Form, data: list[DataCheck], moved: bool
    ) -> Resumption:
        if form == self.current:
            form, job = self.current, self.current_job()
        else:
            job = self._identified(self._job(form.dataset, form.plan))
        lanes = self._lanes(saved, job)
        job = job.with_lanes(lanes) if lanes else job
        if difference := _layout_difference(saved.layout, _state.layout_of(job)):
            raise _of_another_job([difference])
        self._check_data(job, data, moved)
        (job.with_course(form.course) if form.course else job).check(*saved.at)
        return Resumption(form, lanes, saved.at, [])

    def _change(
        self, saved: _state.Saved, form: Form, found: Comparison, moved: bool
    ) -> Resumption:
        job = self._identified(self._job(form.dataset, form.plan))
        self._check_data(job, found.data, moved)
        if not saved.at.step:
            return Resumption(self.own, None, _state.Bookmark(saved.at.epoch), found.changes)
        lanes = self._lanes(saved, job)
        try:
            job = job.with_lanes(lanes) if lanes else job
            # Maps that have come or gone move the shard point's number.
            ours = _state.layout_of(job)
            if ours["mark"] and saved.layout["mark"]:
                ours["mark"] = saved.layout["mark"]
            if bool(saved.layout["lanes"]) != bool(job.lanes):
                was, now = ("in lanes", "indexed")[:: 1 if saved.layout["lanes"] else -1]
                raise InvalidArgument(f"it was {was}, and would now be {now}")
            if saved.layout["lanes"] != job.lanes and self.request.lanes is None:
                raise InvalidArgument(
                    f"it has data for {job.lanes} of its {saved.layout['lanes']} lanes"
                )
            if difference := _layout_difference(saved.layout, ours):
                raise InvalidArgument(difference)
            course, position = job.change_course(saved.course, *saved.at)
        except InvalidArgument as error:
            raise _Refusal(error) from None
        at = saved.at._replace(position=position)
        job.with_course(course).check(*at)
        return Resumption(form.on_course(course), lanes, at, found.changes)

    def _lanes(self, saved: _state.Saved, job: _core.Job) -> int | None:
        if (
            self.request.lanes is not None
            or not job.lanes
            or saved.layout["lanes"] in (0, job.lanes)
        ):
            return None
        return check.integer("the state's lanes", saved.layout["lanes"], 1, 2**31)

    def _job(self, dataset: Dataset, plan: int) -> _core.Job:
        request = self.request
        code = CodeBundle()
        return make_job(dataset, request.seed, request.name, request.lanes, self.policy, code, plan)

    def _identified(self, job: _core.Job) -> _core.Job:
        return self.wait_for(_core.Identification(job))

    def _check_data(self, job: _core.Job, checks: list[DataCheck], moved: bool) -> None:
        for where, identity, path, sampled_bytes, dataset, has_grown in checks:
            holder = job
            if has_grown or (path and job.sampled_bytes(path) != sampled_bytes):
                described = json.dumps({"pipeline": {"source": dataset._source}})
                alone = _core.Job(described, [*dataset._constants], Codec())
                holder, path = self.wait_for(_core.Identification(alone, sampled_bytes)), []
            try:
                holder.check_data(path, identity, moved)
            except InvalidArgument as error:
                raise InvalidArgument(f"{where}{error}") from None


class _Refusal(Exception):
    """Why a change that looks possible is not, at the state's position."""


def _of_another_job(differences: Sequence[str], end: str = "") -> InvalidArgument:
    shown = [*differences[:_DIFFERENCES_SHOWN_MAX]]
    if more := len(differences) - len(shown):
        shown.append(f"and {more} more")
    return InvalidArgument(redact(f"the state is of another job: {'; '.join(shown)}{end}"))


def _layout_difference(saved: Json, ours: Json) -> str | None:
    def rounds(size: int) -> str:
        return f"coordinated with world_size={size}" if size else "not coordinated"

    if saved["round_size"] != ours["round_size"]:
        return f"it was {rounds(saved['round_size'])} and is now {rounds(ours['round_size'])}"
    if saved["lanes"] != ours["lanes"]:
        return f"it had {saved['lanes']} lanes and now has {ours['lanes']}; omit lanes="
    if saved["mark"] != ours["mark"]:
        return "sharding= or lanes= now divides the data at another place"
    return None
