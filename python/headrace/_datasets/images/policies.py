"""The stages that warp images, and those that draw their operations from a policy."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self, Unpack

from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument
from headrace._datasets.images import timm_policies
from headrace._datasets.images.annotations import AnnotatedStages, Fields
from headrace._datasets.images.base import (
    Integers,
    Interpolation,
    Spread,
    bounds,
    check_first,
    interpolation_name,
    is_pair,
    spread,
)
from headrace._datasets.methods import Field, stage_method

Interpolations = Interpolation | Sequence[Interpolation]
SubPolicy = Sequence[tuple[str, float, int | None]]


class PolicyStages(AnnotatedStages):
    @stage_method
    def rand_augment(
        self,
        field: Field = None,
        num_ops: int = 2,
        magnitude: float = 9,
        *,
        style: str = "torchvision",
        ops: Sequence[str] | Mapping[str, float] | None = None,
        p: float | None = None,
        interpolation: Interpolations | None = None,
        fill: Integers | None = None,
        bins: int | None = None,
        magnitude_std: float | None = None,
        magnitude_max: float | None = None,
        increasing: bool | None = None,
        **fields: Unpack[Fields],
    ) -> Self:
        """Draws `num_ops` operations, and applies each at `magnitude` with probability `p`.

        By default it is torchvision's `RandAugment`: the magnitude is one of `bins=31`, `p=1`,
        `interpolation="nearest"` and `fill=0`.

        `style="timm"` is timm's: full strength is 10, `p=0.5`, `increasing=True`,
        `interpolation="bicubic"`, and the fill is ImageNet's mean colour. Each operation adds noise
        of `magnitude_std` to the magnitude, and clips it at `magnitude_max=10`. So
        `rand_augment("image", style="timm", magnitude_std=0.5)` is "rand-m9-mstd0.5-inc1".

        `ops` names the operations to draw from, such as "Rotate". A dict also gives their weights,
        and then none is drawn twice.
        """
        check_first(field)
        settings: dict[str, Any] = {
            "num_ops": check.int64("num_ops", num_ops),
            "magnitude": check.number("magnitude", magnitude),
            "ops": _names(ops),
        }
        if isinstance(ops, Mapping):
            settings["weights"] = [check.number("a weight", weight) for weight in ops.values()]
        if check.choice("style", style, ("torchvision", "timm")) == "timm":
            _refuse("torchvision", bins=bins)
            settings["timm"] = timm_policies.style(
                _given(magnitude_std, 0), _given(magnitude_max, 10)
            ) | {"increasing": check.flag("increasing", _given(increasing, True))}
            settings["probability"] = check.number("p", _given(p, 0.5))
            settings["sampling"] = _sampling(_given(interpolation, "bicubic"), fill, [])
        else:
            _refuse(
                "timm",
                magnitude_std=magnitude_std,
                magnitude_max=magnitude_max,
                increasing=increasing,
            )
            settings["bins"] = check.int64("bins", _given(bins, 31))
            settings["probability"] = check.number("p", _given(p, 1))
            settings["sampling"] = _sampling(_given(interpolation, "nearest"), fill)
        return self._moving("rand_augment", field, settings, fields)

    @stage_method
    def trivial_augment(
        self,
        field: Field = None,
        *,
        bins: int = 31,
        ops: Sequence[str] | None = None,
        interpolation: Interpolations = "nearest",
        fill: Integers = 0,
        **fields: Unpack[Fields],
    ) -> Self:
        """Applies one random operation at a random magnitude: torchvision's `TrivialAugmentWide`.

        `ops` names the operations to draw from, such as "Rotate".
        """
        if isinstance(ops, Mapping):
            raise check.wrong_type("ops", "a list of names", ops)
        settings = {
            "bins": check.int64("bins", bins),
            "ops": _names(ops),
            "sampling": _sampling(interpolation, fill),
        }
        return self._moving("trivial_augment", field, settings, fields)

    @stage_method
    def auto_augment(
        self,
        field: Field = None,
        policy: str | Sequence[SubPolicy] = "imagenet",
        *,
        interpolation: Interpolations = "nearest",
        fill: Integers = 0,
        **fields: Unpack[Fields],
    ) -> Self:
        """Applies a random sub-policy of `policy`, as torchvision's `AutoAugment` does.

        The policy is "imagenet", "cifar10", "svhn" or a list of sub-policies. Each of those is a
        list of `(operation, probability, magnitude)`, with magnitudes from 0 to 9.
        """
        settings: dict[str, Any] = {"sampling": _sampling(interpolation, fill)}
        if isinstance(policy, str):
            settings["policy"] = check.text("policy", policy).lower()
        else:
            settings["sub_policies"] = [
                {"steps": [_step(step) for step in _items("a sub-policy", steps)]}
                for steps in _items("policy, if not a name,", policy)
            ]
        return self._moving("auto_augment", field, settings, fields)

    @stage_method
    def random_affine(
        self,
        field: Field,
        degrees: Spread,
        *,
        translate: tuple[float, float] | None = None,
        scale: tuple[float, float] | None = None,
        shear: float | Sequence[float] | None = None,
        center: tuple[float, float] | None = None,
        interpolation: Interpolations = "nearest",
        fill: Integers = 0,
        p: float = 1.0,
        **fields: Unpack[Fields],
    ) -> Self:
        """With probability `p`, warps the image at random, as torchvision's `RandomAffine` does.

        `degrees` is a range of clockwise turns, where a number x means -x to x. `translate` gives
        the greatest shifts, as shares of the width and the height. `shear` is a range of degrees
        along x, and two more numbers add one along y. `center` is (x, y) in pixels.
        """
        shifts = (0, 0) if translate is None else check.pair("translate", translate)
        shears = check.numbers_of("shear", _given(shear, 0))
        if len(shears) not in (1, 2, 4):
            raise InvalidArgument(f"shear must be 1, 2 or 4 numbers, not {shear!r}")
        point = () if center is None else check.pair("center", center)
        settings = {
            "degrees": spread("degrees", degrees, 0, -math.inf),
            "translate_x": check.number("translate", shifts[0]),
            "translate_y": check.number("translate", shifts[1]),
            "scale": bounds("scale", _given(scale, (1, 1))),
            "shear_x": bounds("shear", shears[:2] if shears[1:] else (-shears[0], shears[0])),
            "shear_y": bounds("shear", shears[2:] or (0, 0)),
            "center": check.numbers_of("center", point),
            "sampling": _sampling(interpolation, fill),
            "probability": check.number("p", p),
        }
        return self._moving("random_affine", field, settings, fields)

    def _timm_policy(self, field: Field, transform: object, fields: Fields) -> Self:
        """Adds the stage that does what a `RandAugment` or `AutoAugment` of timm's does."""
        op, settings, interpolations, fill = timm_policies.translate(transform)
        settings["sampling"] = _sampling(interpolations, fill)
        return self._moving(op, field, settings, fields)


def _given(value: Any, default: object) -> Any:
    return default if value is None else value


def _refuse(style: str, **arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise InvalidArgument(f"{name} needs style={style!r}")


def _items(name: str, value: Any) -> list[Any]:
    if not is_pair(value):
        raise check.wrong_type(name, "a list", value)
    return list(value)


def _names(ops: object) -> list[str]:
    if ops is None:
        return []
    names = list(ops) if isinstance(ops, Mapping) else _items("ops", ops)
    if not names:
        raise InvalidArgument("ops must not be empty")
    return [check.text("each of ops", name) for name in names]


def _step(step: Any) -> dict[str, Any]:
    if not is_pair(step) or len(step) != 3:
        raise InvalidArgument(f"a step must be (operation, probability, magnitude), not {step!r}")
    return {
        "op": check.text("an operation", step[0]),
        "probability": check.number("a probability", step[1]),
        "magnitude": check.number("magnitude", _given(step[2], 0)),
    }


def _sampling(interpolation: Any, fill: Any, default_fill: Sequence[int] = (0,)) -> dict[str, Any]:
    """A Sampling message. Without levels it fills with ImageNet's mean colour."""
    names = check.listed(interpolation)
    if is_pair(fill) and not fill:
        raise InvalidArgument("fill must not be empty")
    levels = default_fill if fill is None else check.listed(fill)
    return {
        "interpolations": [interpolation_name(name) for name in names],
        "fill": [check.int64("fill", level) for level in levels],
    }
