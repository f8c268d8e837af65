"""What users may say of the features of tf.train.Example records."""

import base64
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace._base import arguments
from headrace._base.errors import InvalidArgument

_ANY_LENGTH = -1
_TYPES = {"bytes": "BYTES", "string": "BYTES", "str": "TEXT"}
_TYPES |= {"int": "INT64", "int64": "INT64", "float": "FLOAT32", "float32": "FLOAT32"}


def describe(features: Mapping[str, Any] | None) -> list[dict[str, Any]]:
    """The features as ExampleFeature messages. None gives none, which stands for all."""
    if features is None:
        return []
    if not isinstance(features, Mapping):
        raise arguments.wrong_type("features", "a dict such as {'label': int}", features)
    if not features:
        raise InvalidArgument("features must name a feature, or be None for all")
    return [_feature(arguments.text("a feature's name", n), spec) for n, spec in features.items()]


def _feature(name: str, spec: Any) -> dict[str, Any]:
    label = f"feature {name!r}"
    in_sequence = hasattr(spec, "allow_missing")
    # TensorFlow's descriptions are named tuples, which are told apart by their fields.
    fields = getattr(spec, "_fields", None)
    if in_sequence:  # FixedLenSequenceFeature, whose default_value is for padding.
        spec = spec.dtype, [None, *_shape(label, spec.shape)], [] if spec.allow_missing else None
    elif fields == ("shape", "dtype", "default_value"):  # FixedLenFeature.
        spec = spec.dtype, spec.shape, spec.default_value
    elif fields == ("dtype",):  # VarLenFeature.
        spec = spec.dtype, [None], []
    elif not isinstance(spec, tuple):
        spec = spec, ()
    elif fields or len(spec) not in (2, 3):
        raise InvalidArgument(
            f"{label} must be a type, (type, shape) or (type, shape, default), or a "
            f"FixedLenFeature, VarLenFeature or FixedLenSequenceFeature, not {spec!r}"
        )

    kind, shape, default = _type(label, spec[0]), _shape(label, spec[1]), (*spec, None)[2]
    if _ANY_LENGTH in shape[1:] or 0 in shape:
        raise InvalidArgument(
            f"the sizes of {label} must be positive, and only the first may be None, not {shape}"
        )
    feature = {"name": name, "type": kind, "shape": shape, "in_sequence": in_sequence}
    return feature if default is None else feature | {"fill": _fill(label, kind, shape, default)}


def _type(label: str, value: Any) -> str:
    name = value.__name__ if isinstance(value, type) else getattr(value, "name", value)
    if isinstance(name, str) and (kind := _TYPES.get(name.removesuffix("_"))):
        return kind
    raise InvalidArgument(
        f"the type of {label} must be bytes, str, int (int64) or float (float32), which are all "
        f"that a record can hold, not {value!r}"
    )


def _shape(label: str, value: Any) -> list[int]:
    return [
        _ANY_LENGTH
        if size is None
        else arguments.integer(f"each size of {label}", size, _ANY_LENGTH, 2**31 - 1)
        for size in (value if hasattr(value, "__iter__") else [value])
    ]


def _fill(label: str, kind: str, shape: list[int], default: Any) -> dict[str, list[Any]]:
    array = np.array(default.numpy() if hasattr(default, "numpy") else default, dtype=object)
    values = array.ravel().tolist()
    count = math.prod(size for size in shape if size != _ANY_LENGTH)
    if array.ndim == 0:
        values *= count
    if len(values) % count if _ANY_LENGTH in shape else len(values) != count:
        raise InvalidArgument(
            f"the default of {label} has {len(values)} values, which do not fit shape {shape}"
        )
    name = f"the default of {label}"
    if kind == "INT64":
        return {"integers": [arguments.int64(name, v) for v in values]}
    if kind == "FLOAT32":
        return {"floats": [_float(name, value) for value in values]}
    return {"strings": [_string(name, value) for value in values]}


def _float(name: str, value: Any) -> float | str:
    if isinstance(value, float | np.floating) and not math.isfinite(value):
        return arguments.json_number(float(value))
    number = arguments.number(name, value)
    if abs(number) > float(np.finfo(np.float32).max):
        raise InvalidArgument(f"{name} must fit a float32, not {value}")
    return number


def _string(name: str, value: object) -> str:
    data = value if isinstance(value, bytes) else arguments.text(name, value).encode()
    return base64.b64encode(data).decode()
