"""What the methods that add image stages have in common."""

import enum
from collections.abc import Sequence
from typing import Any, Literal, Self, get_args

from headrace._base import arguments as check
from headrace._datasets.methods import Field, StageMethods

Integers = int | Sequence[int]
Interpolation = Literal["bilinear", "bicubic", "nearest"]
Size = int | tuple[int, int]
Spread = float | tuple[float, float]


class ImageMethods(StageMethods):
    def _image(
        self, op: str, field: Field, parameters: object, into: Field = None, **more: object
    ) -> Self:
        """Adds an ImageStage message, whose first key names the stage."""
        stage = {op: parameters} | check.field("field", field) | more
        if into is not None and into != field:
            stage["into"] = check.field("into", into)
        return self._then({"image": stage})


def check_first(field: object) -> None:
    """Refuses a setting in the field's place, where torchvision would have it."""
    if isinstance(field, float):
        raise check.wrong_type("the first argument", "the image's field, or None", field)


def bounds(name: str, value: object) -> dict[str, Any]:
    """A pair as a Range message."""
    low, high = (check.number(name, bound) for bound in check.pair(name, value))
    return {"low": low, "high": high}


def spread(name: str, value: Spread, centre: float, least: float) -> dict[str, Any]:
    if is_pair(value):
        return bounds(name, value)
    reach = check.number(name, value)
    return {"low": max(least, centre - reach), "high": centre + reach}


def interpolation_name(value: object) -> str:
    """Also takes torchvision's `InterpolationMode` and Pillow's `Resampling`."""
    if isinstance(value, enum.Enum):
        value = value.name.lower().removesuffix("_exact")
    return check.choice("interpolation", value, get_args(Interpolation)).upper()


def is_pair(size: object) -> bool:
    return isinstance(size, list | tuple)


def sides(size: Size) -> dict[str, Any]:
    height, width = check.pair("size", size) if is_pair(size) else (size, size)
    return {"height": check.int64("size", height), "width": check.int64("size", width)}
