"""Pickles sets alike in every process, so that ranks which hold them have the same job."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from headrace._code.pickler import SCALARS, CodePickler, Reduced, parts_of


class SortingPickler(CodePickler):
    """Also writes each set's items in one order, whatever the process's hashes and addresses.

    A set's persistent id unpickles to the set itself. That costs a call for every object.
    """

    def __init__(self, file: Any = None, by_name: Mapping[int, str] | None = None) -> None:
        super().__init__(file, by_name)
        self._sets: dict[int, _SortedSet] = {}

    def persistent_id(self, obj: Any) -> Any:
        if type(obj) not in (set, frozenset) or id(obj) in self._by_name:
            return None
        return self._sets.setdefault(id(obj), _SortedSet(obj))

    def _reduce_data(self, obj: Any) -> Reduced:
        if isinstance(obj, set | frozenset) and _reduces_as_set(type(obj)):
            kind, (items,), *state = cast(Any, obj).__reduce__()
            return kind, (sorted(items, key=_sort_key),), *state
        return super()._reduce_data(obj)


@dataclasses.dataclass(frozen=True, eq=False)
class _SortedSet:
    items: set[Any] | frozenset[Any]

    def __reduce__(self) -> tuple[Any, ...]:
        ordered = sorted(self.items, key=_sort_key)
        if type(self.items) is frozenset:
            return frozenset, (ordered,)
        return set, (), ordered, None, None, set.update  # An item may refer to the set.


def _reduces_as_set(kind: Any) -> bool:
    is_plain = kind.__reduce__ in (set.__reduce__, frozenset.__reduce__)
    return is_plain and kind.__reduce_ex__ is object.__reduce_ex__


def _sort_key(item: Any) -> tuple[str, Any]:
    """It looks only at an object's own scalars, because the object may be part of a large graph."""
    kind = type(item)
    if kind in (str, bytes, int):
        return kind.__name__, item
    if kind in SCALARS or isinstance(item, np.generic | os.PathLike | type):
        return kind.__name__, repr(item)
    if isinstance(item, tuple | frozenset):
        keys = [*map(_sort_key, item)]
        return "tuple", keys if isinstance(item, tuple) else sorted(keys)
    values = [getattr(item, "__qualname__", ""), *(part for _, part in parts_of(item))]
    return "object", [repr(value) for value in values if type(value) in SCALARS]
