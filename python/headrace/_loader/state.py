"""A loader's state: a bookmark in a job, and what job it is in. docs/formats.md has the format."""

import base64
import zlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from headrace import _core
from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument
from headrace._base.paths import redact
from headrace._datasets.dataset import Json
from headrace._loader.fingerprint import Fingerprint

_FORMAT = "headrace.loader"
VERSION = 3
PLAN = 2  # The version of the planning rules that a new epoch follows.


class Bookmark(NamedTuple):
    epoch: int
    step: int = 0
    position: bytes = b""  # Empty at the epoch's start.


def save(at: Bookmark, job: _core.Job, fingerprint: Fingerprint, plan: int) -> Json:
    """Here and below, `job` has been identified."""
    return {
        "format": _FORMAT,
        "version": VERSION,
        "plan": plan,
        "epoch": at.epoch,
        "step": at.step,
        "position": base64.b64encode(at.position).decode(),
        "checksum": _checksum(at, VERSION, plan),
        **fingerprint.values,
        "stages": list(fingerprint.values["stages"]),
        "data": base64.b64encode(_core.identity_of(job)).decode(),
        **_layout(job),
    }


def load(
    state: object,
    job: _core.Job,
    fingerprint_for: Callable[[int], Fingerprint],
    *,
    lanes_given: bool,
    moved: bool,
) -> tuple[Bookmark, _core.Job]:
    """The bookmark, and `job` with the state's lanes. `fingerprint_for` takes a version."""
    state = check_format(state, "headrace.Loader", _FORMAT, VERSION)
    version = state["version"]
    fingerprint = fingerprint_for(version)
    model = save(Bookmark(0), job, fingerprint, PLAN)
    if version < 3:
        del model["plan"]
    if version == 1:
        del model["data"]
    check_keys(state, model)
    at = _bookmark(state)
    differences = fingerprint.differences(state, job.resizable, moved)
    if not differences and not lanes_given and job.lanes and state["lanes"] != job.lanes:
        job = job.with_lanes(check.integer("the state's lanes", state["lanes"], 1, 2**31))
    differences = differences or _layout_differences(state, _layout(job))
    if differences:
        raise InvalidArgument(redact(f"the state is of another job: {'; '.join(differences)}"))
    if version > 1:
        _core.check_same_data(job, _decoded(state, "data"), moved)
    job.check(at.epoch, at.step, at.position)
    return at, job


def plan_of(state: Mapping[str, Any]) -> int:
    """The version of the planning rules that the state's position is of."""
    if check_format(state, "headrace.Loader", _FORMAT, VERSION)["version"] >= 3:
        return check.integer("the state's plan", state.get("plan"), 1, PLAN)
    # What version 1 planned without lanes is still planned so.
    return PLAN if state.get("lanes") == 0 else 1


def check_format(state: object, owner: str, name: str, version_max: int) -> Mapping[str, Any]:
    """`owner` is the class whose states have the format `name`."""
    if not isinstance(state, Mapping):
        raise check.wrong_type("state", "a dict from state_dict()", state)
    if state.get("format") != name:
        raise InvalidArgument(f"this is not the state of a {owner}")
    version = check.integer("the state's version", state.get("version"), 1)
    if version > version_max:
        raise InvalidArgument(
            f"the state has format version {version}, and this Headrace reads up to {version_max}; "
            "use a newer one"
        )
    return state


def _layout(job: _core.Job) -> Json:
    """Nothing of it matters to an indexed job."""
    round_size = job.round_size if job.lanes else 0
    return {"lanes": job.lanes, "mark": job.shard_point, "round_size": round_size}


def _layout_differences(saved: Mapping[str, Any], ours: Json) -> list[str]:
    def rounds(size: int) -> str:
        return f"coordinated with world_size={size}" if size else "not coordinated"

    if saved["round_size"] != ours["round_size"]:
        return [f"it was {rounds(saved['round_size'])} and is now {rounds(ours['round_size'])}"]
    if saved["lanes"] != ours["lanes"]:
        return [f"it had {saved['lanes']} lanes and now has {ours['lanes']}; omit lanes="]
    if saved["mark"] != ours["mark"]:
        return ["sharding= or lanes= now divides the data at another place"]
    return []


def check_keys(state: Mapping[str, Any], model: Json) -> None:
    """`model` maps each key that the state must have to an example of its value, or to a type."""
    for key, example in model.items():
        if key not in state:
            raise InvalidArgument(f"the state is damaged: it lacks {key!r}")
        found = state[key]
        if isinstance(example, list):
            fits = isinstance(found, list | tuple) and all(isinstance(x, str) for x in found)
        elif isinstance(example, int):
            fits = hasattr(found, "__index__")
        else:
            fits = isinstance(found, str if isinstance(example, str) else example)
        if not fits:
            raise InvalidArgument(f"the state is damaged: {key!r} is a {type(found).__name__}")


def _bookmark(state: Mapping[str, Any]) -> Bookmark:
    epoch, step = (check.integer(f"the state's {key}", state[key]) for key in ("epoch", "step"))
    at = Bookmark(epoch, step, _decoded(state, "position"))
    if _checksum(at, state["version"], plan_of(state)) != state["checksum"]:
        raise InvalidArgument(
            "the state is damaged or has been edited: its epoch, step and position do not match "
            "its checksum. To pass over batches, call seek(); to choose an epoch, call set_epoch()"
        )
    return at


def _checksum(at: Bookmark, version: int, plan: int) -> str:
    """At an epoch's start, nothing depends on which it is."""
    numbers = f"{at.epoch} {at.step} " if version > 1 and at.step else ""
    if version > 2 and at.step:
        numbers += f"{plan} "
    return f"{zlib.crc32(numbers.encode() + at.position):08x}"


def _decoded(state: Mapping[str, Any], key: str) -> bytes:
    try:
        return base64.b64decode(state[key], validate=True)
    except ValueError:
        raise InvalidArgument(f"the state is damaged: {key!r} is not in base64") from None
