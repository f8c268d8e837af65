"""The forms of `mix`'s weights. C++ checks their values: see pipeline/mix_schedule.h."""

import numbers
import re
from collections.abc import Mapping
from typing import Any

from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument

_NAMES_SHOWN_MAX = 10
# What JSON makes of a key that is a number.
_INTEGER = re.compile(r"-?[0-9]{1,30}")
_FLOAT = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")


def schedule(names: list[str], weights: Any) -> dict[int, list[float]]:
    """For each count at which weights begin, in the order given, a weight for each name."""
    if weights is None:
        return {0: [1.0] * len(names)}
    if not isinstance(weights, Mapping) or not _is_schedule(weights):
        return {0: _in_order(names, weights, "")}
    phases = {}
    for key, each in weights.items():
        count = _count(key)
        if count in phases:
            raise InvalidArgument(f"mix: the schedule has the count {count} twice")
        if isinstance(each, numbers.Real):
            raise InvalidArgument(
                f"mix: weights with the key {key} are a schedule, so its value must be a list or a "
                "dict of weights; the names of inputs are strings"
            )
        phases[count] = _in_order(names, each, f" at {count}")
    if 0 not in phases:
        raise InvalidArgument(f"mix: the schedule must start at 0, not at {min(phases)}")
    if first := next(iter(phases)):
        raise InvalidArgument(f"mix: the schedule is out of order: 0 comes after {first}")
    return phases


def _is_schedule(weights: Mapping[Any, Any]) -> bool:
    """A list's inputs are named like counts, so the values tell."""
    return any(
        not isinstance(key, str)
        or (_FLOAT.fullmatch(key) and isinstance(each, Mapping | list | tuple))
        for key, each in weights.items()
    )


def _count(key: Any) -> int:
    if isinstance(key, str) and _FLOAT.fullmatch(key):
        key = int(key) if _INTEGER.fullmatch(key) else float(key)
    if isinstance(key, float) and key.is_integer():
        key = int(key)
    return check.integer("mix: a count of the schedule", key)


def _in_order(names: list[str], weights: Any, when: str) -> list[float]:
    if isinstance(weights, Mapping):
        known = set(names)
        if unknown := [name for name in weights if name not in known]:
            raise InvalidArgument(
                f"mix: there is a weight{when} for {_some(unknown)}, but the inputs are "
                f"{_some(names)}"
            )
        if missing := [name for name in names if name not in weights]:
            raise InvalidArgument(
                f"mix: there is no weight{when} for {_some(missing)}; 0 leaves an input out"
            )
        weights = [weights[name] for name in names]
    weights = weights.tolist() if hasattr(weights, "tolist") else weights
    weights = [weights] if isinstance(weights, numbers.Real) else weights
    if not isinstance(weights, list | tuple):
        raise check.wrong_type(f"mix: the weights{when}", "a list or a dict", weights)
    if len(weights) != len(names):
        raise InvalidArgument(
            f"mix: there are {len(names)} datasets but {len(weights)} weights{when}"
        )
    return [
        check.number(f"mix: the weight of input {name!r}{when}", weight)
        for name, weight in zip(names, weights, strict=True)
    ]


def _some(names: list[Any]) -> str:
    shown = ", ".join(map(repr, names[:_NAMES_SHOWN_MAX]))
    return shown + (" and others" if len(names) > _NAMES_SHOWN_MAX else "")
