"""Copies the parts of a stage's result that the stage still holds, such as a reused buffer."""

import collections
import copy
import dataclasses
import sys
import types
from itertools import repeat
from typing import Any

import numpy as np

_NUMPY_SCALARS = {*np.sctypeDict.values()} - {np.void}  # That one is a view of its array.
IMMUTABLE = frozenset({bool, bytes, float, int, str, type(None), *_NUMPY_SCALARS})
_MAPPINGS = (dict, collections.UserDict)
_DEPTH_MAX = 64
_SOLE = 2  # References: its holder's, and that of the argument to getrefcount.

Given = dict[int, Any]  # By id.


def contents(value: Any, found: Given, depth: int = 0) -> Given:
    """The objects in a stage's input. They need no copy if they reappear in its result."""
    found[id(value)] = value
    if isinstance(value, np.ndarray):
        found[id(value.base)] = value.base
    elif isinstance(value, (dict, list, tuple)) and depth < _DEPTH_MAX:
        items = value.values() if isinstance(value, dict) else value
        if not IMMUTABLE.issuperset(map(type, items)):
            for item in items:
                contents(item, found, depth + 1)
    return found


def detach(holder: Any, key: Any, given: Given, is_ours: bool = True, depth: int = 0) -> Any:
    """`holder[key]`, with copies of the containers and arrays that anything else refers to.

    Other objects may be huge, and are shared. `is_ours` tells that nothing else has `holder`.
    """
    is_ours = is_ours and sys.getrefcount(holder[key]) == _SOLE
    value = holder[key]
    kind = type(value)
    if kind in IMMUTABLE or depth > _DEPTH_MAX:
        return value
    is_given = id(value) in given
    if isinstance(value, np.ndarray):
        return value if is_given or _is_safe(value, given, is_ours) else value.copy("K")
    is_ours |= is_given
    depth += 1
    if isinstance(value, _MAPPINGS):
        mapping = value if is_ours else copy.copy(value)
        for name in value:
            if type(value[name]) not in IMMUTABLE:
                item = detach(value, name, given, is_ours, depth)
                if item is not value[name]:
                    mapping[name] = item
        return mapping
    if kind is list or kind is tuple or (isinstance(value, tuple) and hasattr(kind, "_make")):
        if IMMUTABLE.issuperset(map(type, value)):
            return value if is_ours or kind is not list else value.copy()
        items = map(
            detach, repeat(value), range(len(value)), repeat(given), repeat(is_ours), repeat(depth)
        )
        return getattr(kind, "_make", kind)(items)
    if _is_tensor(value):  # Nothing tells who else has its memory.
        if not is_given:
            attributes, value = vars(value), value.clone()
            vars(value).update(attributes)
        return value
    if kind is bytearray or (kind.__module__.startswith("PIL.") and hasattr(value, "copy")):
        return value if is_ours else value.copy()
    if is_given:
        return value
    if dataclasses.is_dataclass(kind):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
    else:
        has_fields = kind.__dictoffset__ and not isinstance(value, type | types.ModuleType)
        fields = vars(value) if has_fields else {}
        fields = {k: v for k, v in fields.items() if isinstance(v, np.ndarray) or _is_tensor(v)}
    record = copy.copy(value) if fields else value
    for name in fields:
        object.__setattr__(record, name, detach(fields, name, given, False, depth))
    return record


def _is_safe(array: Any, given: Given, is_ours: bool) -> bool:
    if not array.flags.writeable:
        return type(array) is np.memmap
    if array.base is None or id(array.base) in given:
        return is_ours
    is_sole = sys.getrefcount(array.base) == _SOLE
    return is_ours and is_sole and isinstance(array.base, np.ndarray) and array.base.base is None


def _is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))
