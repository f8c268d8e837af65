"""The arguments of the stages that pad, as a Padding message."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument

Name = str | int
PadValue = float | Mapping[Name, float]


def describe(
    value: PadValue,
    length: int | Mapping[Name, int] | None = None,
    to_boundary: bool | Sequence[Name] = False,
    multiple: int | Mapping[Name, int] | None = None,
) -> dict[str, Any]:
    """Each setting is for all fields, or is a mapping or list of those that it is for."""
    boundary: Any = to_boundary
    if isinstance(to_boundary, list | tuple):
        boundary = dict.fromkeys(to_boundary, True)
    settings: tuple[Any, ...] = (value, length, boundary, multiple)

    def rule(key: Name | None) -> dict[str, Any]:
        fill, size, bounded, step = (s.get(key) if isinstance(s, Mapping) else s for s in settings)
        return {
            "field": check.field("a field", key),
            "value": _number("pad_value", 0 if fill is None else fill),
            "length": 0 if size is None else check.integer("pad_to", size, 1),
            "to_boundary": bounded is not None and check.flag("pad_to_boundary", bounded),
        } | ({} if step is None else {"multiple": check.integer("pad_to_multiple", step, 1)})

    keys = dict.fromkeys(key for s in settings if isinstance(s, Mapping) for key in s)
    return {"fields": [rule(key) for key in keys], "others": rule(None)}


def values_by_field(name: str, values: Mapping[Name, float]) -> list[dict[str, Any]]:
    if not isinstance(values, Mapping):
        raise check.wrong_type(name, "a dict of numbers by field", values)
    return [
        {"field": check.field("a field", key), "value": _number(name, value)}
        for key, value in values.items()
    ]


def _number(name: str, value: object) -> float | str:
    if not isinstance(value, numbers.Real):
        raise check.wrong_type(name, "a number, or a dict of them by field", value)
    if isinstance(value, numbers.Integral) and float(value) != int(value):
        raise InvalidArgument(f"{name} must be a number that a float64 can hold, not {value}")
    return check.json_number(float(value))
