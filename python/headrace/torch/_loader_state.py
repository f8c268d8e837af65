"""A DataLoader's state. docs/dataloader.md has the format."""

import copy
import dataclasses
import zlib
from collections.abc import Callable, Mapping
from typing import Any

from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument
from headrace._datasets.dataset import Json
from headrace._loader.state import check_format, check_keys
from headrace.torch._generators import Generators, States, encode
from headrace.torch._lane import Lane, has_state
from headrace.torch._order import Progress
from headrace.torch._sampling import Sampling

_FORMAT = "headrace.torch.DataLoader"
_VERSION = 3
_COUNTS = ("step", "digest", "taken", "next_lane")
_KINDS: dict[str, Any] = {
    **dict.fromkeys(("sampler", "seed"), str),
    **dict.fromkeys(("length", "batch_size", "epoch"), int | None),
    **dict.fromkeys(("rank", "world_size", *_COUNTS), int),
    **dict.fromkeys(("lanes", "samplers", "draws"), list | tuple),
    "finished": bool,
    "generators": Mapping,
}


def save(loader: Any, progress: Progress, lane: Lane | None) -> Json:
    """`lane` is that of a pass in the trainer, if it has a state."""
    sampling = Sampling(loader)
    used = {*sampling.generators.own, *(name for draw in progress.draws for name in draw)}
    if "generator" not in used:
        used.add("torch")
    now = sampling.generators.states()
    if not loader._is_in_trainer:  # There the dataset itself may draw from any of them.
        now = {name: state for name, state in now.items() if name in used}
    if progress.finished:
        progress = _between_epochs(loader, sampling, progress)
    elif lane:
        place = lane.place()
        progress = dataclasses.replace(progress, datasets=[place.state], ended=[place.ended])
    elif progress.step and not (loader.in_order or sampling.is_iterable or loader._is_in_trainer):
        raise InvalidArgument(
            "with in_order=False there is no state within an epoch, because the order depends on "
            "timing; save between epochs, or leave in_order=True"
        )
    state = {
        "format": _FORMAT,
        "version": _VERSION,
        **_identity(loader, sampling),
        "seed": "" if progress.seed is None else str(progress.seed),
        "epoch": progress.epoch,
        "finished": progress.finished,
        **{name: getattr(progress, name) for name in _COUNTS},
        "lanes": list(progress.lanes),
        "digests": [digest and list(digest) for digest in progress.digests],
        "datasets": [_with_generators(state, encode) for state in progress.datasets],
        "ended": list(progress.ended),
        "are_copies": progress.are_copies,
        "origin": [str(progress.origin[0]), progress.origin[1]],
        "samplers": copy.deepcopy(progress.samplers),
        "draws": [encode(draw) for draw in progress.draws],
        "generators": encode(now),
    }
    return state | {"checksum": _checksum(state)}


def _between_epochs(loader: Any, sampling: Sampling, last: Progress) -> Progress:
    progress = Progress(last.seed, sampling.epoch(), True, origin=last.origin)
    progress.samplers = sampling.states()
    if loader._is_in_trainer and sampling.is_iterable and has_state(loader.dataset):
        progress.datasets, progress.ended = [{"dataset": loader.dataset.state_dict()}], [True]
    elif loader.persistent_workers:
        progress.datasets, progress.ended = last.datasets, last.ended
    return progress


def _with_generators(state: Any, convert: Callable[[Any], Any]) -> Any:
    """A copy of a lane's state."""
    state = copy.deepcopy(state)
    if state and "generators" in state:
        state["generators"] = convert(state["generators"])
    return state


def _load_lanes(state: Mapping[str, Any], progress: Progress, is_iterable: bool) -> None:
    """Reads the keys that version 3 added."""
    count = is_iterable * (not progress.finished) * max(1, len(progress.lanes))
    if state["version"] < 3:
        progress.origin = progress.seed or 0, 0
        progress.digests, progress.datasets = [None] * count, [None] * count
        progress.ended = [False] * count
        # Of a dataset that did not shard itself, the other lanes were not read at all.
        if sum(progress.lanes[1:]) == 0 and sum(progress.lanes) > 1:
            progress.are_copies = True
        return
    decode = Generators(None, ()).decode
    progress.origin = int(state["origin"][0]), int(state["origin"][1])
    progress.digests = [each and (int(each[0]), int(each[1])) for each in state["digests"]]
    progress.datasets = [
        _with_generators(each and dict(each), decode) for each in state["datasets"]
    ]
    progress.ended = [*map(bool, state["ended"])]
    progress.are_copies = state["are_copies"]
    lengths = {len(progress.datasets), len(progress.ended)}
    if len(lengths if progress.finished else lengths | {count, len(progress.digests)}) > 1:
        raise ValueError("its lists of lanes differ in length")


def load(loader: Any, state: object) -> tuple[Progress, States]:
    """Returns the progress and the generators' states. It does not change the loader."""
    state = _checked(state)
    sampling = Sampling(loader)
    ours = _identity(loader, sampling)
    if differences := _differences(loader, sampling, state, ours):
        raise InvalidArgument(f"the state does not fit this loader: {'; '.join(differences)}")
    try:
        draws = [sampling.generators.decode(draw) for draw in state["draws"]]
        now = sampling.generators.decode(state["generators"])
        seed = check.integer("seed", int(state["seed"]), 0, 2**63) if state["seed"] else None
    except KeyError as error:
        raise InvalidArgument(
            f"the state does not fit this loader: it has the random generator {error}, which "
            "the loader or its sampler now lacks"
        ) from None
    except Exception as error:
        raise InvalidArgument(f"the state is damaged: {error}") from error
    counts: Json = {name: check.integer(f"the state's {name}", state[name]) for name in _COUNTS}
    progress = Progress(
        seed=seed,
        epoch=state["epoch"],
        finished=state["finished"],
        **counts,
        lanes=[check.integer("the state's lanes", count) for count in state["lanes"]],
        samplers=copy.deepcopy(list(state["samplers"])),
        draws=[now] if state["finished"] else draws,
    )
    try:
        _load_lanes(state, progress, sampling.is_iterable)
    except Exception as error:
        raise InvalidArgument(f"the state is damaged: {error!r}") from error
    needs_state = any("dataset" in each for each in progress.datasets if each)
    if needs_state and not has_state(loader.dataset):
        raise InvalidArgument(
            "the state does not fit this loader: the dataset has lost its state_dict()"
        )
    if not progress.finished and (seed is None or not (draws or progress.lanes)):
        raise InvalidArgument("the state is damaged: it lacks the start of its epoch")
    # Ranks may have been seeded apart, and must not all become the one that saved.
    is_own = all(state[name] == ours[name] for name in ("rank", "world_size"))
    return progress, now if is_own else {}


def _identity(loader: Any, sampling: Sampling) -> Json:
    rank, world_size = sampling.place()
    is_sized = hasattr(loader.dataset, "__len__") and not sampling.is_iterable
    return {
        "sampler": sampling.name(),
        "length": len(loader.dataset) if is_sized else None,
        "batch_size": sampling.batch_size,
        "rank": rank,
        "world_size": world_size,
    }


def _checked(state: object) -> Mapping[str, Any]:
    state = check_format(state, _FORMAT, _FORMAT, _VERSION)
    check_keys(state, _KINDS)
    if state["version"] > 1 and state.get("checksum") != _checksum(state):
        raise InvalidArgument(
            "the state is damaged or has been edited: its step does not match its checksum"
        )
    return state


def _checksum(state: Mapping[str, Any]) -> str:
    counts = [*(state[name] for name in _COUNTS), *state["lanes"]]
    return f"{zlib.crc32(' '.join(map(str, counts)).encode()):08x}"


def _differences(
    loader: Any, sampling: Sampling, saved: Mapping[str, Any], ours: Json
) -> list[str]:
    def changed(*names: str) -> list[str]:
        return [
            f"the {name} was {saved[name]} and is now {ours[name]}"
            for name in names
            if saved[name] != ours[name]
        ]

    found = changed("sampler")
    if not found and len(saved["samplers"]) != len(sampling.with_states()):
        found.append("a sampler has gained or lost its state_dict()")
    if saved["finished"]:
        return found
    found += changed("length")
    if sampling.distributed is None and (moved := changed("batch_size", "world_size", "rank")):
        found += [*moved, "within an epoch, only a plain DistributedSampler allows that"]
    lanes = max(1, loader.num_workers) if sampling.is_iterable and not loader._is_in_trainer else 0
    if len(saved["lanes"]) != lanes:
        found.append(
            f"an iterable dataset was read by {len(saved['lanes'])} workers and is now by {lanes}"
        )
    return found
