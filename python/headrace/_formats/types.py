"""What `types=` and `fill=` take."""

from collections.abc import Mapping
from typing import Any

from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument

_PLAIN = {"int": "int64", "float": "float64", "bool": "bool", "str": "str"}
_NUMPY = {f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}
_NUMPY |= {"float16", "float32", "float64", "bool", "str"}


def by_name(name: str, value: object) -> dict[str, Any]:
    """For an option that maps columns or keys to something."""
    if not isinstance(value, Mapping | None):
        raise check.wrong_type(name, "a dict by column or key", value)
    return {check.text(f"{name}: each key", key): item for key, item in (value or {}).items()}


def type_name(name: str, kind: Any) -> str:
    """NumPy's name for a Python or NumPy type, or for the name of one."""
    import numpy as np

    found = None
    if isinstance(kind, str):
        found = _PLAIN.get(kind, kind)
    elif isinstance(kind, type | np.dtype):
        found = np.dtype(kind).name
    if found is None or found not in _NUMPY:
        raise InvalidArgument(
            f"{name} must be int, float, bool or str, or a NumPy type such as float32, not {kind!r}"
        )
    return found


def message_type(name: str) -> str:
    """From what `type_name` gives to the name in formats.proto."""
    return "TEXT" if name == "str" else name.upper()
