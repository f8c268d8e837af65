"""From samples to Arrow's columns, in such a way that each sample can be rebuilt as it was.

A layout begins empty and widens with the samples that it meets. docs/formats.md has the mapping.
"""

import dataclasses
import datetime
import functools
import itertools
import json
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from headrace._base.errors import DataError
from headrace._datasets.dataset import Json
from headrace._formats.saved import METADATA_KEY, VERSION

_DEPTH_MAX = 24
_KEYS_MAX = 4096
_TUPLE_FIELDS_MAX = 32  # A longer tuple is stored as a list.
_PLAIN = {
    "none": pa.bool_(),
    "bool": pa.bool_(),
    "int": pa.int64(),
    "float": pa.float64(),
    "str": pa.large_string(),
    "bytes": pa.large_binary(),
    "date": pa.date32(),
}
_FORM_OF_TYPE: dict[type, str] = {
    kind: kind.__name__ for kind in (bool, int, float, str, bytes, list, dict)
}
_FORM_OF_TYPE |= {datetime.date: "date", type(None): "none"}
_NUMBERS = {np.dtype(code).name for code in "?bhiqBHIQefd"}
# Arrow lacks these, so their bytes are stored as another type.
_STORED_AS = {"bfloat16": "uint16", "complex64": "float32", "complex128": "float64"}
_TIMES = {f"{kind}64[{u}]" for kind in ("datetime", "timedelta") for u in ("s", "ms", "us", "ns")}
_STRINGS = {"str": pa.large_string(), "bytes": pa.large_binary()}
_ARRAY = "array_"  # With a dtype's name, it is the name of a form.
_PLACEHOLDER = "empty"


class _Absent:
    """Stands for the value of a key that a dict lacks."""


class Unstorable(DataError):
    """Its message has what is wrong, and `path` the keys that lead to that value."""

    path = ""


@dataclasses.dataclass
class Form:
    """One kind of value, such as dicts or float32 arrays."""

    # Of arrays: each axis' size, or None where that varies. Absent if their ranks differ.
    shape: list[int | None] | None = None
    slots: dict[Any, "Slot"] = dataclasses.field(default_factory=dict)  # A list has only "item".


@dataclasses.dataclass
class Slot:
    """What has been seen at one place in the samples."""

    has_none: bool = False
    may_be_absent: bool = False
    forms: dict[str, Form] = dataclasses.field(default_factory=dict)

    def to_json(self) -> Json:
        forms = [
            [name, form.shape, [[key, slot.to_json()] for key, slot in form.slots.items()]]
            for name, form in self.forms.items()
        ]
        return {"none": self.has_none, "absent": self.may_be_absent, "forms": forms}

    @classmethod
    def from_json(cls, stored: Json) -> Self:
        forms = {
            name: Form(shape, {key: cls.from_json(slot) for key, slot in slots})
            for name, shape, slots in stored["forms"]
        }
        return cls(stored["none"], stored["absent"], forms)


def encode(layout: Slot, samples: Sequence[Any], first: int = 0) -> Any:
    """A record batch of the samples, to which it widens `layout`. Errors count from `first`."""
    try:
        column = _encode(layout, samples, 0)
    except Unstorable as error:
        number = next((first + n for n, each in enumerate(samples) if _is_unstorable(each)), None)
        which = "the samples" if number is None else f"sample {number}"
        raise DataError(f"cannot save {which}: sample{error.path} {error}") from None
    rule = _rule(layout)
    if layout.has_none or [*layout.forms] not in (["dict"], ["tuple"]):
        column = pa.StructArray.from_arrays([column], ["value"])
        rule = {"kind": "ONE_OF", "fields": [rule | {"name": "value"}]}
    metadata = {METADATA_KEY: json.dumps({"version": VERSION, "restore": rule})}
    return pa.RecordBatch.from_struct_array(column).replace_schema_metadata(metadata)


def _is_unstorable(sample: Any) -> bool:
    try:
        _encode(Slot(), [sample], 0)
    except Unstorable:
        return True
    return False


def _encode(slot: Slot, values: Sequence[Any], depth: int) -> Any:
    """An array with a row for each value. A null is None, or else a key that is absent."""
    if depth > _DEPTH_MAX:
        raise Unstorable(f"is nested more than {_DEPTH_MAX} deep")
    rows = _rows_by_form(values)
    slot.has_none |= "none" in rows
    slot.may_be_absent |= rows.pop("absent", None) is not None
    if slot.has_none and slot.may_be_absent:
        slot.forms.setdefault("none", Form())
    else:
        rows.pop("none", None)
    new = [name for name in rows if name not in slot.forms]
    slot.forms |= {name: Form() for name in new}
    depth += 1 + (len(slot.forms) > 1)
    columns = {}
    for name, form in slot.forms.items():
        own = rows.get(name, ())
        picked = values if len(own) == len(values) else [values[row] for row in own]
        columns[name] = _spread(_encode_form(name, form, picked, name in new, depth), own, values)
    if len(columns) < 2:
        return next(iter(columns.values()), pa.nulls(len(values)))
    is_null = np.ones(len(values), bool)
    is_null[[*itertools.chain(*rows.values())]] = False
    return pa.StructArray.from_arrays([*columns.values()], [*columns], mask=pa.array(is_null))


def _rows_by_form(values: Sequence[Any]) -> dict[str, Sequence[int]]:
    """In the order in which the forms first occur."""
    kinds = {*map(type, values)}
    if kinds == {np.ndarray}:
        kinds = {value.dtype for value in values}
    if len(kinds) == 1 and kinds.isdisjoint({tuple, np.datetime64, np.timedelta64}):
        return {_form_of(values[0]): range(len(values))}
    rows: dict[str, Any] = {}
    for row, value in enumerate(values):
        rows.setdefault(_FORM_OF_TYPE.get(type(value)) or _form_of(value), []).append(row)
    return rows


def _form_of(value: Any) -> str:
    kind = type(value)
    if kind in _FORM_OF_TYPE:
        return _FORM_OF_TYPE[kind]
    if kind is _Absent:
        return "absent"
    if kind is tuple:
        return "tuple" if len(value) <= _TUPLE_FIELDS_MAX else "long_tuple"
    if kind is np.ndarray or isinstance(value, np.generic):
        dtype = _dtype_name(value.dtype)
        if dtype in _NUMBERS or dtype in _STORED_AS or dtype in _STRINGS:
            return _ARRAY + dtype
        if dtype in _TIMES and kind is not np.ndarray:
            return dtype
        raise Unstorable(f"has the type {dtype}; convert it in a map")
    raise Unstorable(
        f"is a {kind.__module__}.{kind.__qualname__}; make arrays, numbers, "
        "str, bytes or None of it, in plain dicts, tuples and lists"
    )


@functools.lru_cache(maxsize=256)
def _dtype_name(dtype: Any) -> str:
    """A loader gives arrays of bytes as arrays of objects."""
    return {"U": "str", "O": "bytes"}.get(dtype.kind) or str(dtype.name)


def _spread(column: Any, rows: Sequence[int], values: Sequence[Any]) -> Any:
    """`column` at `rows`, and nulls at the other rows of `values`."""
    if len(rows) == len(values):
        return column
    places = np.full(len(values), -1)
    places[[*rows]] = np.arange(len(rows))
    return column.take(pa.array(places, mask=places < 0))


def _encode_form(name: str, form: Form, values: Sequence[Any], is_new: bool, depth: int) -> Any:
    if name in _PLAIN:
        return _converted([True] * len(values) if name == "none" else values, _PLAIN[name])
    if name in _TIMES:
        return pa.array(np.array(values, name).view(np.int64)).cast(pa.from_numpy_dtype(name))
    if name.startswith(_ARRAY):
        return _encode_arrays(name.removeprefix(_ARRAY), form, values, is_new)
    if name in ("list", "long_tuple"):
        items = [*itertools.chain.from_iterable(values)]
        column = _encode_part(form.slots.setdefault("item", Slot()), items, "[...]", depth)
        return _lists([*map(len, values)], column)
    if name == "tuple":
        values = [dict(enumerate(value)) for value in values]
    return _encode_dicts(form, values, is_new, depth)


def _encode_part(slot: Slot, values: Sequence[Any], step: str, depth: int) -> Any:
    try:
        return _encode(slot, values, depth)
    except Unstorable as error:
        error.path = step + error.path
        raise


def _encode_dicts(form: Form, values: Sequence[Any], is_new: bool, depth: int) -> Any:
    for key in dict.fromkeys(itertools.chain.from_iterable(values)):
        if key in form.slots:
            continue
        is_text = type(key) is str and key == key.encode(errors="replace").decode()
        if not is_text and not (type(key) is int and abs(key) < 2**63):
            raise Unstorable(f"has the key {key!r}; keys must be integers, or text in UTF-8")
        form.slots[key] = Slot(may_be_absent=not is_new)
    if len(form.slots) > _KEYS_MAX:
        raise Unstorable(
            f"has more than {_KEYS_MAX:,} different keys in all, each of which would be a column; "
            "make it a list of pairs"
        )
    names = [*map(str, form.slots)]
    if len({*names}) < len(names):
        raise Unstorable("has a number as a key, and the same number as text")
    if not names:  # Not all readers take a struct without fields.
        return pa.StructArray.from_arrays([pa.nulls(len(values))], [_PLACEHOLDER])
    absent = _Absent()
    columns = [
        _encode_part(slot, [value.get(key, absent) for value in values], f"[{key!r}]", depth)
        for key, slot in form.slots.items()
    ]
    return pa.StructArray.from_arrays(columns, names)


def _encode_arrays(dtype: str, form: Form, values: Sequence[Any], is_new: bool) -> Any:
    shapes = {value.shape for value in values}
    if not is_new:
        shapes.add(None if form.shape is None else tuple(form.shape))
    form.shape = _common_shape(shapes)
    if dtype in _STRINGS:
        items = [item for value in values for item in value.ravel().tolist()]
        if dtype == "bytes" and {*map(type, items)} - {bytes}:
            raise Unstorable("is an array of objects; make it a list")
        column, sizes = _converted(items, _STRINGS[dtype]), [value.size for value in values]
    else:
        stored = np.dtype(_STORED_AS.get(dtype, dtype))
        column = pa.array(_joined(values, form.shape == [], stored))
        if form.shape is not None and _is_regular(dtype, form.shape):
            for size in filter(None, reversed(form.shape)):
                column = pa.FixedSizeListArray.from_arrays(column, size)
            return _lists([*map(len, values)], column) if None in form.shape else column
        sizes = [value.nbytes // stored.itemsize for value in values]
    axes = pa.array([value.shape for value in values], pa.large_list(pa.int64()))
    return pa.StructArray.from_arrays([_lists(sizes, column), axes], ["data", "shape"])


def _joined(values: Sequence[Any], are_scalars: bool, stored: Any) -> Any:
    if not values:
        return np.empty(0, stored)
    return (np.array(values) if are_scalars else np.concatenate(values, axis=None)).view(stored)


def _common_shape(shapes: set[Any]) -> list[int | None] | None:
    """Arrow's fixed sizes are from 1 to 2^31 - 1."""
    if None in shapes or len({*map(len, shapes)}) > 1:
        return None
    fixed = (axis[0] if len({*axis}) == 1 else None for axis in zip(*shapes, strict=True))
    return [size if size and size < 2**31 else None for size in fixed]


def _is_regular(dtype: str, shape: list[int | None]) -> bool:
    """Whether lists within lists hold such arrays, in a way that a reader makes arrays of."""
    return dtype in _NUMBERS and None not in shape[1:]


def _lists(lengths: Sequence[int], items: Any) -> Any:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=offsets[1:])
    return pa.LargeListArray.from_arrays(offsets, items)


def _converted(values: Sequence[Any], kind: Any) -> Any:
    try:
        return pa.array(values, kind)
    except OverflowError:
        raise Unstorable("is an integer that int64 cannot hold") from None
    except UnicodeError:
        raise Unstorable("has half a surrogate pair, which UTF-8 cannot hold") from None


def _rule(slot: Slot) -> Json:
    """A Restore message. It is empty where a reader of Arrow gives the values as they were."""
    rules = [_rule_of_form(name, form) | {"name": name} for name, form in slot.forms.items()]
    if len(rules) > 1:
        return {"kind": "ONE_OF", "fields": rules}
    return {key: part for rule in rules for key, part in rule.items() if key != "name"}


def _rule_of_form(name: str, form: Form) -> Json:
    if name.startswith(_ARRAY):
        dtype = name.removeprefix(_ARRAY)
        if form.shape is None or not _is_regular(dtype, form.shape):
            return {"kind": "SHAPED", "dtype": dtype}
        return (
            {"kind": "SCALAR"} if not form.shape and dtype in ("bool", "int64", "float64") else {}
        )
    if name in ("list", "long_tuple"):
        item = form.slots["item"]
        is_as_read = name == "list" and item.forms.keys() <= {"str", "bytes", "dict"}
        rule = _rule(item)
        return {} if is_as_read and not rule else {"kind": name.upper(), "fields": [rule]}
    if name in ("dict", "tuple"):
        slots = form.slots or {_PLACEHOLDER: Slot(may_be_absent=True)}
        fields = [f for f in itertools.starmap(_field, slots.items()) if f.keys() != {"name"}]
        return {"kind": name.upper(), "fields": fields} if fields else {}
    return {"kind": "NONE"} if name == "none" else {}


def _field(key: str | int, slot: Slot) -> Json:
    named = {"position": key} if isinstance(key, int) else {"name": key}
    return _rule(slot) | named | ({"may_be_absent": True} if slot.may_be_absent else {})
