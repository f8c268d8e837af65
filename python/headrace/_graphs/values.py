"""Python values as a graph's types, tensors, attrs and op inputs. `what` names one in an error."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace import _core
from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument, InvalidType

_RANK_MAX = 32
# NumPy's kinds of number. A value may be converted to a kind of the same or a higher rank.
_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}
_PYTHON_TYPES = {"b": "bool", "i": "int64", "u": "uint64", "f": "float32", "c": "complex64"}


def type_name(what: str, dtype: Any) -> str:
    if isinstance(dtype, str) and _core.is_graph_type(check.text(what, dtype)):
        return dtype
    try:
        known = np.dtype(dtype)
    except (TypeError, ValueError):
        known = None
    if dtype is not None and known is not None:
        name = "string" if known.kind in "SUTO" else known.name
        if _core.is_graph_type(name):
            return name
    raise InvalidType(f"{what} must be a type such as 'float32' or numpy.int64, not {dtype!r}")


def sizes(what: str, shape: object) -> list[int] | None:
    """The sizes of a shape, with -1 for an unknown size. None if the rank is unknown."""
    if shape is None:
        return None
    if not isinstance(shape, list | tuple):
        raise check.wrong_type(what, "a list of sizes", shape)
    _check_rank(what, len(shape))
    return [-1 if size is None else check.integer(f"a size in {what}", size, -1) for size in shape]


def has_type(value: object) -> bool:
    """True for NumPy's values. Python's numbers and lists take whichever type an op needs."""
    return hasattr(value, "dtype")


def own_type(what: str, value: object) -> str:
    array = _array(what, value)
    if has_type(value) or array.dtype.kind not in _PYTHON_TYPES:
        return type_name(f"the type of {what}", array.dtype)
    return _PYTHON_TYPES[array.dtype.kind]


def to_array(what: str, value: object, dtype: str) -> NDArray[Any]:
    """Floats may lose precision. Any other loss is refused."""
    if dtype == "string":
        return _strings(what, value)
    if dtype in ("resource", "variant"):
        raise InvalidType(f"{what} must be a {dtype}, which only a node can give")
    if dtype == "bfloat16":
        import ml_dtypes  # noqa: F401  It teaches NumPy the name.
    array, wanted = _array(what, value), np.dtype(dtype)
    if array.dtype == wanted:
        # Pillow's masks have 255 for True.
        return np.asarray(array.view(np.uint8) != 0) if wanted.kind == "b" else array
    if array.size:
        if _RANKS.get(_kind(array.dtype), len(_RANKS)) > _RANKS[_kind(wanted)]:
            found = "strings" if array.dtype.kind in "SUT" else array.dtype.name
            raise InvalidType(f"{what} must be {dtype}, and cannot be made from {found}")
        if wanted.kind in "iu" and not np.can_cast(array.dtype, wanted):
            limits = np.iinfo(wanted)
            for item in (int(array.min()), int(array.max())):
                if not limits.min <= item <= limits.max:
                    raise InvalidArgument(f"{what} must be {dtype}, which cannot hold {item}")
    return array.astype(wanted)


def to_attr(what: str, value: Any) -> _core.Attr:
    if isinstance(value, list | tuple):
        items = [to_attr(what, item) for item in value]
        try:
            return _core.Attr.of_list(items)
        except InvalidArgument as error:
            raise InvalidArgument(f"{what}: {error}") from None
    if isinstance(value, bool | np.bool_):
        return _core.Attr.of_bool(bool(value))
    if isinstance(value, numbers.Integral):
        return _core.Attr.of_int(check.int64(what, value))
    if isinstance(value, numbers.Real):
        return _core.Attr.of_float(float(value))
    if isinstance(value, str | bytes):
        return _core.Attr.of_bytes(_encode(what, value))
    if isinstance(value, type | np.dtype):
        return _core.Attr.of_type(type_name(what, value))
    if isinstance(value, np.ndarray):
        return _core.Attr.of_array(to_array(what, value, own_type(what, value)))
    raise check.wrong_type(what, "a number, a string, a type, an array or a list", value)


def _check_rank(what: str, rank: int) -> None:
    if rank > _RANK_MAX:
        raise InvalidArgument(f"{what} may have at most {_RANK_MAX} axes, not {rank}")


def _kind(dtype: Any) -> str:
    return "f" if dtype.kind == "V" and dtype.name == "bfloat16" else str(dtype.kind)


def _array(what: str, value: object) -> NDArray[Any]:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InvalidArgument(f"{what} is not an array: {error}") from None
    _check_rank(what, array.ndim)
    if array.dtype.kind == "f" and not has_type(value) and array.max(initial=0) >= 2**63:
        # NumPy takes a mix of small and huge ints for floats.
        items = np.array(value, object)
        if all(isinstance(item, numbers.Integral) for item in items.flat):
            if items.min() < 0:
                raise InvalidArgument(f"{what} has ints that no one 64-bit type can hold")
            return items.astype(np.uint64)
    if array.dtype.kind == "O":
        for item in array.flat:
            if not isinstance(item, str | bytes):
                raise check.wrong_type(what, "made of 64-bit numbers or of strings", item)
    return array


def _encode(what: str, item: object) -> bytes:
    if isinstance(item, str):
        return item.encode(errors="surrogateescape")
    if isinstance(item, bytes):
        return bytes(item)
    raise check.wrong_type(what, "made of strings or bytes", item)


def _strings(what: str, value: object) -> NDArray[Any]:
    # As objects, since NumPy's own strings would lose their trailing zeros.
    items = np.array(value, object)
    _check_rank(what, items.ndim)
    encoded = [_encode(what, item) for item in items.flat]
    return np.array(encoded, object if encoded else bytes).reshape(items.shape)


class Symbolic:
    """A value that a graph computes, as opposed to a Python value."""

    name: str
    dtype: str
    _handle: "Symbolic | None" = None  # A variable's, which ops take as a resource.


def fit_attrs(
    op: str, args: Sequence[_core.Arg], attrs: Mapping[str, Any]
) -> tuple[dict[str, _core.Attr], dict[str, str]]:
    """The native attrs, and the type in each of those that holds one type of `args`."""
    has_many = {arg.type_attr: arg.has_many_types for arg in args}
    native, types = {}, {}
    for key, value in attrs.items():
        what = f"{op}: the attr {key!r}"
        if has_many.get(key):
            if not isinstance(value, list | tuple):
                raise check.wrong_type(what, "a list of types", value)
            items = [_core.Attr.of_type(type_name(what, item)) for item in value]
            native[key] = _core.Attr.of_list(items)
        elif key in has_many:
            types[key] = type_name(what, value)
            native[key] = _core.Attr.of_type(types[key])
        elif key == "shape":
            native[key] = _core.Attr.of_shape(sizes(what, value))
        else:
            native[key] = to_attr(what, value)
    return native, types


def fit_inputs(
    op: str,
    args: Sequence[_core.Arg],
    inputs: Sequence[Any],
    types: Mapping[str, str],
    to_output: Callable[[str, Any, str], Symbolic],
) -> list[str | list[str]]:
    """The name or names for each of `args`. `to_output` takes what, a value and its type."""
    whats = [f"{op}: its input {arg.name!r}" for arg in args]
    groups = []
    for what, arg, given in zip(whats, args, inputs, strict=True):
        if arg.is_list and not isinstance(given, list | tuple):
            raise check.wrong_type(what, "a list", given)
        groups.append(given if arg.is_list else [given])
    rows = list(zip(whats, args, groups, strict=True))
    known = _infer([(what, arg, item) for what, arg, group in rows for item in group]) | {**types}

    def name(what: str, arg: _core.Arg, item: Any) -> str:
        if isinstance(item, Symbolic) and item._handle is not None and arg.type == "resource":
            item = item._handle
        dtype = known.get(arg.type_attr) or arg.type or _type_of(what, arg, item)
        return to_output(what, item, dtype).name

    names = [[name(what, arg, item) for item in group] for what, arg, group in rows]
    return [group if arg.is_list else group[0] for arg, group in zip(args, names, strict=True)]


def _infer(items: list[tuple[str, _core.Arg, Any]]) -> dict[str, str]:
    """A type attr follows the graph's own values, or else arrays, or else Python's numbers."""
    types: dict[str, str] = {}
    for what, arg, item in sorted(items, key=lambda each: _type_priority(each[2])):
        if isinstance(item, Symbolic) and item._handle is not None and arg.type == "resource":
            types = {"dtype": item.dtype, "T": item.dtype} | types
        elif arg.type_attr and not arg.has_many_types and arg.type_attr not in types:
            types[arg.type_attr] = _type_of(what, arg, item)
    return types


def _type_priority(item: object) -> int:
    if isinstance(item, Symbolic):
        return 0
    if has_type(item):
        return 1
    return 3 if isinstance(item, int) else 2


def _type_of(what: str, arg: _core.Arg, item: object) -> str:
    if isinstance(item, Symbolic):
        return item.dtype
    if arg.type and not has_type(item):
        return arg.type
    if isinstance(item, list | tuple) and not item:
        return "int64"  # Most likely a scalar's shape.
    return own_type(what, item)
