"""A loader's state: a bookmark in a job, and what job it is in. docs/formats.md has the format."""

import base64
import contextlib
import json
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from headrace import _core
from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument
from headrace._datasets.dataset import Json

_FORMAT = "headrace.loader"
VERSION = 3
PLAN = 2  # The version of the planning rules that a new epoch follows.

# These keys of the description's root are keys of the state. The rest of it is in "details".
_ROOT: Json = {"source": "", "length": 0, "folder": "", "files": "", "stages": [], "data": ""}
_LAYOUT: Json = {"lanes": 0, "mark": 0, "round_size": 0}
_UNPACKED_BYTES_MAX = 1 << 30


class Bookmark(NamedTuple):
    epoch: int
    step: int = 0
    position: bytes = b""  # Empty at the epoch's start.


class Saved(NamedTuple):
    """The contents of a state."""

    at: Bookmark
    plan: int
    seed: str
    tree: Json  # See description.py.
    tree_version: int
    layout: Json
    course: bytes  # A Course message. Empty before version 3.


def tree_version(plan: int, version: int = VERSION) -> int:
    """A dataset is described as it was when its plan version was the current one."""
    return min(version, 2) if plan == 1 else version


def of_job(job: _core.Job, seed: int, plan: int, tree: Json) -> Json:
    """The keys that are the same at every step."""
    details = json.dumps({key: tree[key] for key in sorted(tree.keys() - _ROOT.keys())})
    return {
        "plan": plan,
        "seed": str(seed),
        **{key: tree.get(key, blank) for key, blank in _ROOT.items()},
        **layout_of(job),
        "details": _encoded(zlib.compress(details.encode())),
        "course": _encoded(zlib.compress(job.course())),
    }


def save(at: Bookmark, job: Json) -> Json:
    """`job` is from `of_job`."""
    state = {"format": _FORMAT, "version": VERSION, "epoch": at.epoch, "step": at.step}
    state |= {"position": _encoded(at.position), **job, "stages": [*job["stages"]]}
    return state | {"checksum": _checksum(at, state)}


def read_state(state: object) -> Saved:
    """Fails if it is damaged."""
    state = check_format(state, "headrace.Loader", _FORMAT, VERSION)
    version = state["version"]
    root = {key: blank for key, blank in _ROOT.items() if version > 1 or key != "data"}
    model = {"epoch": 0, "step": 0, "position": "", "checksum": "", "seed": ""} | root | _LAYOUT
    check_keys(state, model | ({"plan": 0, "details": "", "course": ""} if version > 2 else {}))
    epoch, step = (check.integer(f"the state's {key}", state[key]) for key in ("epoch", "step"))
    at = Bookmark(epoch, step, _decoded(state, "position"))
    # What version 1 of the rules planned without lanes is still planned so.
    plan = 1 if state["lanes"] else PLAN
    if version > 2:
        plan = check.integer("the state's plan", state["plan"], 1, PLAN)
    if _checksum(at, state) != state["checksum"]:
        raise InvalidArgument(
            "the state is damaged or has been edited: its epoch, step and position do not match "
            "its checksum. To pass over batches, call seek(); to choose an epoch, call set_epoch()"
        )
    if version > 1:
        _decoded(state, "data")
    tree, course = {key: state[key] for key in root}, b""
    if version > 2:
        tree |= _details(state)
        course = _unpacked(state, "course")
    layout = {key: state[key] for key in _LAYOUT}
    return Saved(at, plan, state["seed"], tree, tree_version(plan, version), layout, course)


def layout_of(job: _core.Job) -> Json:
    """Nothing of it matters to an indexed job."""
    round_size = job.round_size if job.lanes else 0
    return {"lanes": job.lanes, "mark": job.shard_point, "round_size": round_size}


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


def _decoded(state: Mapping[str, Any], key: str) -> bytes:
    try:
        return base64.b64decode(state[key], validate=True)
    except ValueError:
        raise InvalidArgument(f"the state is damaged: {key!r} is not in base64") from None


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _unpacked(state: Mapping[str, Any], key: str) -> bytes:
    stream = zlib.decompressobj()
    with contextlib.suppress(zlib.error):
        data = stream.decompress(_decoded(state, key), _UNPACKED_BYTES_MAX)
        if stream.eof:
            return data
    raise InvalidArgument(f"the state is damaged: {key!r} cannot be unpacked")


def _details(state: Mapping[str, Any]) -> Json:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(details := json.loads(_unpacked(state, "details")), dict):
            return details
    raise InvalidArgument("the state is damaged: 'details' cannot be read")


def _checksum(at: Bookmark, state: Mapping[str, Any]) -> str:
    """At an epoch's start, nothing depends on which it is."""
    covered = f"{at.epoch} {at.step} " if state["version"] > 1 and at.step else ""
    if state["version"] > 2 and at.step:
        covered += f"{state['plan']} {state['details']} {state['course']} "
    return f"{zlib.crc32(covered.encode(errors='replace') + at.position):08x}"
