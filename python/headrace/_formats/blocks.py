"""Hands Arrow's record batches to the core, which reads their memory as blocks of columns.

The core gives the same values as values.py, which serves for the types that it does not know.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import pyarrow as pa
from pyarrow import types

from headrace._base.errors import DataError
from headrace._core import ArrowKind, ArrowType
from headrace._formats.values import is_canonical, is_number, values


@dataclasses.dataclass(frozen=True, slots=True)
class Block:
    array: object  # The capsule of the batch's ArrowArray.
    row_type: ArrowType
    python_columns: dict[int, Callable[[int], Any]]  # By number. Each gives a row's value.
    heap_bytes: int


def has_python_columns(schema: Any) -> bool:
    return any(_native_type(kind) is None for kind in schema.types)


class Exporter:
    """For the batches of one schema."""

    def __init__(self, schema: Any, converts_whole_columns: bool) -> None:
        """With `converts_whole_columns`, Python makes all of a column's values at the first use."""
        native = [_native_type(field.type) for field in schema]
        self._in_python = [number for number, kind in enumerate(native) if kind is None]
        children = [kind or ArrowType(ArrowKind.null) for kind in native]
        self._row_type = ArrowType(ArrowKind.dict, names=schema.names, children=children)
        self._converts_whole_columns = converts_whole_columns

    def export(self, batch: Any, heap_bytes: int) -> Block:
        """`batch` must have passed `validate()`."""
        whole = self._converts_whole_columns
        others = {n: _PythonColumn(batch.column(n), whole).at for n in self._in_python}
        return Block(batch.__arrow_c_array__()[1], self._row_type, {**others}, heap_bytes)


class _PythonColumn:
    def __init__(self, array: Any, converts_whole: bool) -> None:
        self._unchecked = array
        self._converts_whole = converts_whole

    def at(self, row: int) -> Any:
        try:
            return self._all[row] if self._all else values(self._array.slice(row, 1))[0]
        except (pa.ArrowException, ValueError, OverflowError) as error:
            raise DataError(str(error)) from None

    @functools.cached_property
    def _array(self) -> Any:
        """Unlike the core, pyarrow trusts offsets."""
        if not (types.is_primitive(kind := self._unchecked.type) or types.is_decimal(kind)):
            self._unchecked.validate(full=True)
        return self._unchecked

    @functools.cached_property
    def _all(self) -> list[Any] | None:
        """None also if a value is bad, so that only its own row fails."""
        try:
            return values(self._array) if self._converts_whole else None
        except (pa.ArrowException, ValueError, OverflowError):
            return None


def _native_type(kind: Any) -> ArrowType | None:
    """None if any part of it is unknown to the core."""
    if isinstance(kind, pa.FixedShapeTensorType):
        is_plain = sorted(order := kind.permutation or []) == order and is_number(kind.value_type)
        size = kind.storage_type.list_size
        lists = _nest(ArrowKind.fixed_list, [kind.value_type], size=size, shape=kind.shape)
        return lists if is_plain else None
    if isinstance(kind, pa.BaseExtensionType):
        return None if is_canonical(kind) else _native_type(kind.storage_type)
    if types.is_dictionary(kind):
        return _nest(ArrowKind.dictionary, [kind.value_type], dtype=str(kind.index_type))
    if types.is_struct(kind):
        names = [field.name for field in kind]
        return _nest(ArrowKind.dict, [field.type for field in kind], names=names)
    if types.is_map(kind):
        entry = _nest(ArrowKind.tuple, [kind.key_type, kind.item_type])
        return entry and ArrowType(ArrowKind.list, size=4, children=[entry])
    if types.is_fixed_size_list(kind):
        size = kind.list_size
        return _nest(ArrowKind.fixed_list, [kind.value_type], size=size, shape=[size])
    if types.is_list(kind) or types.is_large_list(kind):
        return _nest(ArrowKind.list, [kind.value_type], size=4 if types.is_list(kind) else 8)
    if types.is_fixed_size_binary(kind):
        return ArrowType(ArrowKind.fixed_strings, size=kind.byte_width)
    return _FLAT_TYPES.get(str(kind))


def _nest(kind: ArrowKind, parts: list[Any], **settings: Any) -> ArrowType | None:
    children = [child for part in parts if (child := _native_type(part))]
    return ArrowType(kind, children=children, **settings) if len(children) == len(parts) else None


def _flat_types() -> dict[str, ArrowType]:
    """By Arrow's names."""
    numbers = {"halffloat": "float16", "float": "float32", "double": "float64", "bool": "bool"}
    numbers |= {(name := f"{u}int{bits}"): name for u in ("", "u") for bits in (8, 16, 32, 64)}
    flat = {name: ArrowType(ArrowKind.numbers, dtype) for name, dtype in numbers.items()}
    for name, dtype in (("string", "str"), ("binary", "bytes")):
        flat[name] = ArrowType(ArrowKind.strings, dtype, size=4)
        flat[f"large_{name}"] = ArrowType(ArrowKind.strings, dtype, size=8)
        flat[f"{name}_view"] = ArrowType(ArrowKind.string_views, dtype)
    return flat | {"null": ArrowType(ArrowKind.null)}


_FLAT_TYPES = _flat_types()
