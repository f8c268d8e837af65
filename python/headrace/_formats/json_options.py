"""The options that all sources of JSON records share."""

import json
from collections.abc import Mapping
from typing import Any

from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument
from headrace._formats import files
from headrace._formats.types import by_name, message_type, type_name

_NESTING_MAX = 16


def describe_json(
    source: str, fields: object, types: object, fill: object, surrogates: object
) -> dict[str, Any]:
    """As a JsonLines message, whose values the core checks."""
    keys = _typed_keys(f"{source}: types", types, 0)
    for name, value in by_name(f"{source}: fill", fill).items():
        keys.setdefault(name, {"name": name})["fill"] = _text(f"{source}: fill[{name!r}]", value)
    choice = check.choice(f"{source}: surrogates", surrogates, ("error", "replace"))
    return {
        "fields": files.names(f"{source}: fields", fields),
        "keys": [keys[name] for name in sorted(keys)],
        "replaces_surrogates": choice == "replace",
    }


def _typed_keys(option: str, types: object, depth: int) -> dict[str, dict[str, Any]]:
    if depth == _NESTING_MAX:
        raise InvalidArgument(f"{option} is nested more than {_NESTING_MAX} deep")
    keys: dict[str, dict[str, Any]] = {}
    for name, kind in sorted(by_name(option, types).items()):
        keys[name] = {"name": name}
        if isinstance(kind, Mapping):
            keys[name]["keys"] = [*_typed_keys(f"{option}[{name!r}]", kind, depth + 1).values()]
        elif kind is not object:
            keys[name]["type"] = message_type(type_name(f"{option}[{name!r}]", kind))
    return keys


def _text(name: str, value: object) -> str:
    try:
        return json.dumps(value, default=lambda array: array.tolist())
    except (AttributeError, TypeError, ValueError):
        raise check.wrong_type(name, "a value that JSON can hold", value) from None
