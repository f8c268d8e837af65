"""One Arrow schema for the files of a table, which may differ, and batches converted to it.

It serves `fields=`, `types=` and `fill=` of every source that reads Arrow's record batches.
"""

import contextlib
import dataclasses
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from headrace._base import arguments as check
from headrace._base.errors import DataError, InvalidArgument
from headrace._formats.types import by_name
from headrace._formats.values import describe

_NAMES_SHOWN = 20
_SHAPED_DEPTH_MAX = 64
_PYTHON_TYPES = {
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
    str: pa.large_string(),
    bytes: pa.large_binary(),
}


@dataclasses.dataclass(frozen=True)
class Columns:
    """What a source gives, whichever file a row comes from. It can be pickled."""

    schema: Any
    fill: Mapping[str, Any]  # For some columns, an array of the one value that replaces a null.
    may_round: Collection[str]  # The columns that `types=` names.

    def converts(self, stored: Any) -> bool:
        """Whether `conform` reads any values of a batch with the schema `stored`."""
        if self.fill or stored.equals(self.schema):
            return bool(self.fill)
        wanted = dict(zip(self.schema.names, self.schema.types, strict=True))
        return any(field.type != wanted.get(field.name, field.type) for field in stored)

    def conform(self, batch: Any, partition: Mapping[str, Any]) -> Any:
        """`batch` under `schema`. A column that it lacks comes from `partition`, or is null.

        A DataError names the column of a value that does not convert.
        """
        if not self.fill and batch.schema.equals(self.schema):
            return batch
        stored = dict(zip(batch.schema.names, batch.columns, strict=True))
        columns = []
        for field in self.schema:
            column = stored.get(field.name)
            if column is None:
                column = pa.repeat(partition.get(field.name), len(batch))
            try:
                column = _cast(column, field.type, field.name in self.may_round)
            except (pa.ArrowException, ValueError) as error:
                raise DataError(
                    f"column {field.name!r} has a value that cannot be read as "
                    f"{_name_of(field.type)}, its type in types= or in other files: {error}"
                ) from None
            if column.null_count and field.name in self.fill:
                column = _filled(column, self.fill[field.name])
            columns.append(column)
        return pa.RecordBatch.from_arrays(columns, schema=self.schema)


class Unifier:
    """Takes the schema of each file in turn, and then gives their `Columns`."""

    def __init__(
        self, fields: Sequence[str] | None, wanted: object, fill: object, nesting_max: int
    ) -> None:
        """`wanted` and `fill` are the user's `types=` and `fill=`, which are checked here."""
        self._fields = fields
        self._wanted = {
            name: _arrow_type(f"types[{name!r}]", kind)
            for name, kind in by_name("types", wanted).items()
        }
        self._fill = by_name("fill", fill)
        self._nesting_max = nesting_max
        self._seen: dict[str, None] = {}  # All files' columns, in order.
        self._types: dict[str, tuple[Any, str]] = {}  # With the file that last changed the type.
        self._first_file = ""
        self._latest: Sequence[tuple[str, Any]] | None = None

    @property
    def named(self) -> set[str]:
        """The columns that the user has named."""
        return {*(self._fields or ()), *self._wanted, *self._fill}

    def add(self, file: str, columns: Sequence[tuple[str, Any]]) -> None:
        """`columns` has the name and type of each, and `file` is for messages."""
        if columns == self._latest:
            return
        self._latest = columns
        present: dict[str, list[Any]] = {}
        for name, kind in columns:
            present.setdefault(name, []).append(kind)
        if self._fields is None and self._seen and self._seen.keys().isdisjoint(present):
            raise DataError(
                f"{file} has no column in common with {self._first_file}: it has "
                f"{_some(present)}, not {_some(self._seen)}"
            )
        self._first_file = self._first_file or file
        self._seen |= dict.fromkeys(present)
        for name in self._fields or present:
            if name in present:
                self._add_column(file, name, present[name])
            elif name not in self._fill:
                raise InvalidArgument(
                    f"{file} has no column {name!r}; it has {_some(present)} (a column that "
                    "fill= names may be missing)"
                )

    def columns(self) -> Columns:
        names = list(self._fields or self._seen)
        for option, given in (("types", self._wanted), ("fill", self._fill)):
            for name in sorted(given.keys() - self._seen.keys() - {*names}):
                raise InvalidArgument(
                    f"{option} names {name!r}, but the files have only {_some(self._seen)}"
                )
        kinds, fill = {}, {}
        for name in names:
            kind = self._types.get(name, (self._wanted.get(name, pa.null()), ""))[0]
            if self._fill.get(name) is not None:
                fill[name] = _fill_value(name, self._fill[name], _plain(kind))
                kind = fill[name].type
            kinds[name] = kind
        return Columns(pa.schema(kinds), fill, sorted(self._wanted))

    def _add_column(self, file: str, name: str, kinds: list[Any]) -> None:
        if len(kinds) > 1:
            raise DataError(f"{file} has two columns called {name!r}")
        try:
            describe(kind := kinds[0], self._nesting_max - 1)
        except DataError as error:
            raise DataError(f"column {name!r} of {file} {error}") from None
        if name in self._wanted:
            kind = _retyped(_plain(kind), self._wanted[name])
            if kind is None:
                raise InvalidArgument(
                    f"column {name!r} of {file} is {_name_of(kinds[0])}, which types= cannot "
                    f"make {_name_of(self._wanted[name])}"
                )
        known, other = self._types.setdefault(name, (kind, file))
        common = _common_type(known, kind)
        if common is None:
            raise DataError(
                f"column {name!r} is {_name_of(known)} in {other} but {_name_of(kind)} in {file}; "
                "give it one type with types=, or leave it out of fields="
            )
        if common != known:
            self._types[name] = common, file


def columns_of(schema: Iterable[Any]) -> list[tuple[str, Any]]:
    """Each field's name, and the type in which to read it."""
    return [(field.name, _with_shapes(field)) for field in schema]


def _with_shapes(field: Any, depth: int = 0) -> Any:
    """Hugging Face stores Array2D and the like as lists of lists, with the shape in an extension.

    As lists of a fixed size they are arrays, which `batch` stacks.
    """
    kind, notes = field.type, field.metadata or {}
    name, settings = (notes.get(b"ARROW:extension:" + key, b"") for key in (b"name", b"metadata"))
    if isinstance(kind, pa.ExtensionType):  # As it is once `datasets` has been imported.
        name, settings = kind.extension_name.encode(), kind.__arrow_ext_serialize__()
    if name.startswith(b"datasets.features.features.Array"):
        with contextlib.suppress(ValueError, TypeError, LookupError, AttributeError, OverflowError):
            return _shaped(_plain(kind), json.loads(settings)[0])
    if depth < _SHAPED_DEPTH_MAX and types.is_struct(kind):
        parts = [part.with_type(_with_shapes(part, depth + 1)) for part in kind]
        return kind if parts == list(kind) else pa.struct(parts)
    if depth < _SHAPED_DEPTH_MAX and (types.is_list(kind) or types.is_large_list(kind)):
        items = _with_shapes(kind.value_field, depth + 1)
        return kind if items == kind.value_type else pa.large_list(items)
    return kind


def _shaped(kind: Any, shape: Sequence[int | None]) -> Any:
    if not shape:
        return kind
    items = _shaped(kind.value_type, shape[1:])
    return pa.large_list(items) if shape[0] is None else pa.list_(items, shape[0])


def _arrow_type(name: str, kind: Any) -> Any:
    if isinstance(kind, type) and kind in _PYTHON_TYPES:
        return _PYTHON_TYPES[kind]
    try:
        if kind is not None and np.dtype(kind).kind in "biuf":
            return pa.from_numpy_dtype(np.dtype(kind))
    except (TypeError, ValueError, pa.ArrowException):
        pass
    raise InvalidArgument(
        f"{name} must be int, float, bool, str, bytes or a NumPy type of numbers, not {kind!r}"
    )


def _fill_value(name: str, value: object, kind: Any) -> Any:
    """An array of just `value`. It has the type `kind`, unless that is still open."""
    try:
        given = pa.array([value])
        common = _common_type(kind, given.type)
        if common is not None:
            is_open = "null" in _name_of(kind)
            return _cast(given, common if is_open else kind, may_round=True)
    except (pa.ArrowException, ValueError, TypeError, OverflowError):
        pass
    raise InvalidArgument(
        f"fill[{name!r}] is {value!r}, but the column is {_name_of(kind)}; types= can change that"
    )


def _filled(column: Any, value: Any) -> Any:
    """Unlike Arrow's fill_null, this takes every type."""
    is_valid = column.is_valid().to_numpy(zero_copy_only=False)
    places = np.where(is_valid, np.arange(len(column)), len(column))
    return pa.concat_arrays([column, value]).take(places)


def _common_type(first: Any, second: Any) -> Any:
    """None if there is none."""
    if first == second:
        return first
    schemas = [pa.schema({"": _plain(kind)}) for kind in (first, second)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return None


def _plain(kind: Any) -> Any:
    """Without the choices of storage that change no value, and that Arrow would not unify."""
    if types.is_dictionary(kind):
        return _plain(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        return kind if kind.extension_name.startswith("arrow.") else _plain(kind.storage_type)
    if types.is_struct(kind):
        return pa.struct([(field.name, _plain(field.type)) for field in kind])
    if types.is_map(kind):
        return pa.map_(_plain(kind.key_type), _plain(kind.item_type))
    if types.is_fixed_size_list(kind):
        return pa.list_(_plain(kind.value_type), kind.list_size)
    if types.is_nested(kind) and hasattr(kind, "value_type"):
        return pa.large_list(_plain(kind.value_type))
    if types.is_timestamp(kind) and kind.tz:
        return pa.timestamp(kind.unit, "UTC")
    return {"string": pa.large_string(), "binary": pa.large_binary()}.get(_name_of(kind), kind)


def _retyped(kind: Any, wanted: Any) -> Any:
    """A plain type with `wanted` for its values, also within lists. None if that has no meaning."""
    if isinstance(kind, pa.FixedShapeTensorType):
        return pa.fixed_shape_tensor(wanted, kind.shape, kind.dim_names, kind.permutation)
    if types.is_large_list(kind) or types.is_fixed_size_list(kind):
        if (inner := _retyped(kind.value_type, wanted)) is None:
            return None
        return (
            pa.large_list(inner) if types.is_large_list(kind) else pa.list_(inner, kind.list_size)
        )
    # As a number, a time would be in whichever unit its file has.
    is_time = types.is_temporal(kind) and wanted != pa.large_string()
    return None if is_time or types.is_nested(kind) else wanted


def _cast(array: Any, kind: Any, may_round: bool) -> Any:
    """Raises where a value would change, but for rounding to a float with `may_round`."""
    stored = array.type
    if stored == kind:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if types.is_dictionary(stored):
        return _cast(array.dictionary_decode(), kind, may_round)
    if isinstance(stored, pa.BaseExtensionType):
        return _cast(array.storage, kind, may_round)
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, _cast(array, kind.storage_type, may_round))
    mask = array.is_null() if array.null_count else None
    if types.is_struct(kind):
        parts = dict(zip((field.name for field in stored), array.flatten(), strict=True))
        absent = pa.nulls(len(array))
        children = [_cast(parts.get(f.name, absent), f.type, may_round) for f in kind]
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=mask)
    if types.is_large_list(kind) or types.is_fixed_size_list(kind):
        lengths = pc.list_value_length(array).fill_null(0).to_numpy()
        offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
        items = _cast(array.flatten(), kind.value_type, may_round)
        return pa.LargeListArray.from_arrays(offsets, items, mask=mask).cast(kind)
    return _cast_values(array, kind, may_round)


def _cast_values(array: Any, kind: Any, may_round: bool) -> Any:
    is_number = types.is_integer(array.type) or types.is_floating(array.type)
    result = array.cast(kind, safe=not (may_round and is_number and types.is_floating(kind)))
    if is_number and types.is_boolean(kind):
        changed = pc.not_equal(array.cast(pa.float64(), safe=False), result.cast(pa.float64()))
    elif is_number and types.is_floating(kind) and kind != pa.float64():
        before, after = (pc.is_inf(a.cast(pa.float64(), safe=False)) for a in (array, result))
        changed = pc.not_equal(before, after)
    else:
        return result
    if changed.true_count:
        raise ValueError(f"{array.filter(changed)[0]} is out of its range")
    return result


def _name_of(kind: Any) -> str:
    return describe(kind, check.COUNT_MAX)


def _some(names: Iterable[str]) -> str:
    shown = [repr(name) for name in names]
    return ", ".join(shown[:_NAMES_SHOWN]) + (" and more" if len(shown) > _NAMES_SHOWN else "")
