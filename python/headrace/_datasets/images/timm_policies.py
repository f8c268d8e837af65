"""Reads the settings out of timm's `RandAugment` and `AutoAugment` objects."""

import math
import sys
from typing import Any

from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument

_MODULE = "timm.data.auto_augment"
_PILLOW_FILTERS = {0: "nearest", 2: "bilinear", 3: "bicubic"}


def style(
    std: float, most: float, translate_share: float = 0.45, translate_pixels: float = 250
) -> dict[str, Any]:
    """A TimmStyle message. As in timm, an infinite `std` draws the magnitude uniformly."""
    return {
        "magnitude_std": 0 if std == math.inf else check.number("magnitude_std", std),
        "uniform_magnitude": bool(std == math.inf),
        "magnitude_max": check.number("magnitude_max", most),
        "translate_share": check.number("translate_pct", translate_share),
        "translate_pixels": check.number("translate_const", translate_pixels),
    }


def translate(transform: Any) -> tuple[str, dict[str, Any], list[str], Any]:
    """The stage's name, its settings but for `sampling`, the interpolations and the fill."""
    settings: dict[str, Any]
    if _is_timms(transform, "RandAugment"):
        stage, ops = "rand_augment", _checked(transform.ops)
        weights = transform.choice_weights
        settings = {
            "num_ops": check.int64("num_layers", transform.num_layers),
            "magnitude": check.number("magnitude", _shared(ops, "magnitude")),
            "probability": _probability(_shared(ops, "prob")),
            "ops": [op.name for op in ops],
            "weights": [] if weights is None else check.numbers_of("choice_weights", weights),
        }
    elif _is_timms(transform, "AutoAugment"):
        stage, ops = "auto_augment", _checked([op for ops in transform.policy for op in ops])
        settings = {"sub_policies": [{"steps": [*map(_step, ops)]} for ops in transform.policy]}
    else:
        raise InvalidArgument(f"{type(transform).__name__} is not a policy of timm's")
    hparams = _shared(ops, "hparams")
    settings["timm"] = style(
        max(_shared(ops, "magnitude_std"), 0),
        _shared(ops, "magnitude_max") or 10,
        hparams.get("translate_pct", 0.45),
        hparams.get("translate_const", 250),
    )
    pillow = _shared(ops, "kwargs")
    filters = pillow["resample"]
    filters = check.listed(filters)
    for unknown in set(filters) - _PILLOW_FILTERS.keys():
        raise InvalidArgument(f"a warp cannot interpolate with Pillow's filter {unknown!r}")
    return stage, settings, [_PILLOW_FILTERS[each] for each in filters], pillow["fillcolor"]


def _is_timms(value: object, name: str) -> bool:
    """A subclass is not, since it may do anything."""
    return (type(value).__module__, type(value).__name__) == (_MODULE, name)


def _checked(ops: Any) -> list[Any]:
    timm = sys.modules[_MODULE]
    if len(ops) == 0:
        raise InvalidArgument("timm's policy has no operations")
    for op in ops:
        if not _is_timms(op, "AugmentOp"):
            raise InvalidArgument(f"timm's policy holds a {type(op).__name__}, not an AugmentOp")
        functions = timm.NAME_TO_OP.get(op.name), timm.LEVEL_TO_ARG.get(op.name)
        if (op.aug_fn, op.level_fn) != functions or op.aug_fn.__module__ != _MODULE:
            raise InvalidArgument(f"the operation {op.name} has a function that is not timm's own")
    return list(ops)


def _shared(ops: list[Any], attribute: str) -> Any:
    value = getattr(ops[0], attribute)
    if any(getattr(op, attribute) != value for op in ops):
        raise InvalidArgument(f"the operations of timm's policy differ in their {attribute}")
    return value


def _probability(prob: object) -> float:
    return min(check.number("prob", prob), 1)


def _step(op: Any) -> dict[str, Any]:
    magnitude = check.number("magnitude", op.magnitude)
    return {"op": op.name, "probability": _probability(op.prob), "magnitude": magnitude}
