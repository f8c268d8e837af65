"""Describes batches as TensorFlow does, in the bytes of its StructuredValue message."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from headrace._base.errors import InvalidArgument

# TensorFlow's numbers.
_TYPES = {
    "float32": 1,
    "float64": 2,
    "int32": 3,
    "uint8": 4,
    "int16": 5,
    "int8": 6,
    "string": 7,
    "complex64": 8,
    "int64": 9,
    "bool": 10,
    "bfloat16": 14,
    "uint16": 17,
    "complex128": 18,
    "float16": 19,
    "uint32": 22,
    "uint64": 23,
}
_TENSOR, _TUPLE, _DICT = 33, 52, 53


def of_batch(batch: Any, known_axes: slice) -> bytes:
    """Only the sizes of `known_axes` are promised for later batches."""

    def leaf(value: Any) -> bytes | None:
        if isinstance(value, str | bytes):
            return _tensor("string", ())
        if isinstance(value, list) and all(isinstance(item, str | bytes) for item in value):
            name, shape = "string", (len(value),)
        elif isinstance(value, np.ndarray | np.generic | bool | int | float):
            array = np.asarray(value)
            name, shape = "string" if array.dtype.kind in "SU" else array.dtype.name, array.shape
        else:
            return None
        known = range(len(shape))[known_axes]
        return _tensor(name, (size if axis in known else None for axis, size in enumerate(shape)))

    return _describe(batch, leaf)


def of_specs(specs: Any) -> bytes:
    """From a nest of tf.TensorSpec, or of anything else with a shape and a dtype."""

    def leaf(spec: Any) -> bytes | None:
        if not hasattr(spec, "shape") or not hasattr(spec, "dtype"):
            return None
        has_rank = getattr(spec.shape, "rank", 0) is not None
        return _tensor(getattr(spec.dtype, "name", spec.dtype), spec.shape if has_rank else None)

    return _describe(specs, leaf)


def _describe(value: Any, leaf: Any) -> bytes:
    if (described := leaf(value)) is not None:
        return bytes(described)
    if isinstance(value, tuple | list):
        return _sized(_TUPLE, b"".join(_sized(1, _describe(item, leaf)) for item in value))
    if not isinstance(value, Mapping):
        raise InvalidArgument(
            f"TensorFlow has no tensor for a {type(value).__name__}; elements must be arrays, "
            "numbers or strings, in dicts or tuples"
        )
    if not all(isinstance(key, str) for key in value):
        raise InvalidArgument("TensorFlow takes only dicts whose keys are strings")
    entries = (_sized(1, key.encode()) + _sized(2, _describe(value[key], leaf)) for key in value)
    return _sized(_DICT, b"".join(_sized(1, entry) for entry in entries))


def _tensor(dtype: str, shape: Iterable[int | None] | None) -> bytes:
    if dtype not in _TYPES:
        raise InvalidArgument(f"a TensorFlow client cannot be sent arrays of {dtype}")
    if shape is None:
        axes = _number(3, 1)
    else:
        axes = b"".join(_sized(2, _number(1, -1 if size is None else size)) for size in shape)
    return _sized(_TENSOR, _sized(2, axes) + _number(3, _TYPES[dtype]))


def _number(field: int, value: int) -> bytes:
    return _varint(field << 3) + _varint(value % 2**64)


def _sized(field: int, content: bytes) -> bytes:
    return _varint(field << 3 | 2) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
