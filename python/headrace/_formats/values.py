"""From Arrow's columns to the values of samples, whose types do not depend on the data."""

import itertools
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from headrace._base.errors import DataError

# Python's own numbers are cheaper, and batch to these types.
_NATIVE = (pa.bool_(), pa.int64(), pa.float64())


def describe(kind: Any, nesting_max: int) -> str:
    """Equal for types that give the same values, however they are stored."""
    if nesting_max < 0:
        raise DataError("is nested deeper than max_depth allows")
    if isinstance(kind, pa.FixedShapeTensorType):
        return f"{kind.value_type}{kind.shape}"
    if isinstance(kind, pa.BaseExtensionType) and not is_canonical(kind):
        return describe(kind.storage_type, nesting_max)
    if types.is_dictionary(kind):
        return describe(kind.value_type, nesting_max)
    if types.is_map(kind):
        key, item = (describe(part, nesting_max - 2) for part in (kind.key_type, kind.item_type))
        return f"map<{key}, {item}>"
    if types.is_struct(kind):
        parts = [f"{field.name}: {describe(field.type, nesting_max - 1)}" for field in kind]
        if len({field.name for field in kind}) < len(parts):
            raise DataError("has two fields of one name")
        return f"struct<{', '.join(sorted(parts))}>"
    if types.is_fixed_size_list(kind) and is_dense(kind.value_type):
        return f"{describe(kind.value_type, nesting_max)}[{kind.list_size}]"
    if _is_list(kind):
        return f"list<{describe(kind.value_type, nesting_max - (not is_dense(kind.value_type)))}>"
    name = str(kind).removeprefix("large_").removesuffix("_view")
    return {"halffloat": "float16", "float": "float32", "double": "float64"}.get(name, name)


def values(array: Any) -> list[Any]:
    """One for each row. Arrays among them are read-only views."""
    kind = array.type
    if types.is_dictionary(kind):
        return values(array.dictionary_decode())
    if isinstance(kind, pa.BaseExtensionType) and not is_canonical(kind):
        return values(array.storage)
    if kind in _NATIVE or not (types.is_nested(kind) or is_dense(kind) or _is_time(kind)):
        return _listed(array)
    if not array.null_count:
        return _present_values(array)
    present = iter(_present_values(_without_nulls(array)))
    return [next(present) if is_valid else None for is_valid in array.is_valid().to_pylist()]


def _without_nulls(array: Any) -> Any:
    if not types.is_nested(array.type):
        return array.drop_null()
    # Arrow's drop_null fails on views of strings within it.
    edges = np.flatnonzero(np.diff(np.asarray(array.is_valid()), prepend=False, append=False))
    return pa.concat_arrays([array[:0], *(array[a:b] for a, b in edges.reshape(-1, 2).tolist())])


def _present_values(array: Any) -> list[Any]:
    kind = array.type
    if (dense := _as_ndarray(array)) is not None:
        return list(dense)
    if isinstance(kind, pa.FixedShapeTensorType):
        return values(array.storage)
    if types.is_time64(kind):
        return list(array.view(pa.duration(kind.unit)).to_numpy())
    if _is_time(kind):
        return list(array.to_numpy())
    if types.is_struct(kind):
        names = [field.name for field in kind]
        return rows(names, [values(column) for column in array.flatten()])
    if types.is_map(kind):
        pairs = array.view(pa.list_(pa.struct([kind.key_field, kind.item_field])))
        return [[tuple(pair.values()) for pair in row] for row in values(pairs)]
    if not _is_list(kind):
        return _listed(array)
    items = array.flatten()
    ends = itertools.accumulate(pc.list_value_length(array).to_pylist(), initial=0)
    bounds = itertools.pairwise(ends)
    if (flat := _as_ndarray(items)) is not None:
        return [flat[start:end] for start, end in bounds]
    if is_dense(items.type):
        # An array cannot hold None, so just the rows that have one are lists.
        parts = (items[start:end] for start, end in bounds)
        return [values(p) if (dense := _as_ndarray(p)) is None else dense for p in parts]
    listed = values(items)
    return [listed[start:end] for start, end in bounds]


def rows_of(batch: Any) -> list[dict[str, Any]]:
    columns = []
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        try:
            columns.append(values(column))
        except (pa.ArrowException, ValueError, OverflowError) as error:
            raise DataError(f"column {name!r} has a bad value: {error}") from None
    return rows(batch.schema.names, columns)


def rows(names: list[str], columns: list[list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(names, row, strict=False)) for row in zip(*columns, strict=True)]


def _as_ndarray(array: Any) -> np.ndarray[Any, Any] | None:
    """None unless it has nothing but numbers, in rows of one shape."""
    kind = array.type
    if array.null_count or not is_dense(kind):
        return None
    if is_number(kind):
        return np.asarray(array.to_numpy(zero_copy_only=False))
    if isinstance(kind, pa.FixedShapeTensorType):
        if (flat := _as_ndarray(array.storage)) is None:
            return None
        order = kind.permutation or range(len(kind.shape))
        return flat.reshape(len(array), *kind.shape).transpose(0, *(axis + 1 for axis in order))
    items = _as_ndarray(array.flatten())
    return None if items is None else items.reshape(len(array), kind.list_size, *items.shape[1:])


def _listed(array: Any) -> list[Any]:
    listed: list[Any] = array.to_pylist()
    return listed


def is_number(kind: Any) -> bool:
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind))


def is_dense(kind: Any) -> bool:
    if types.is_fixed_size_list(kind) or isinstance(kind, pa.FixedShapeTensorType):
        return is_dense(kind.value_type)
    return is_number(kind)


def _is_list(kind: Any) -> bool:
    return bool(types.is_nested(kind)) and hasattr(kind, "value_type")


def _is_time(kind: Any) -> bool:
    """Of those that Python's own types may not hold, for their range or their nanoseconds."""
    is_fine_time = types.is_time64(kind) and kind.unit == "ns"
    return bool(types.is_timestamp(kind) or types.is_duration(kind) or is_fine_time)


def is_canonical(kind: Any) -> bool:
    """Arrow's own extensions are known in every process. Others depend on what was imported."""
    return bool(kind.extension_name.startswith("arrow."))
