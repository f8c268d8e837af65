"""The inputs and attrs of `Graph.op`, fitted to the op's signature."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from headrace import _core
from headrace._base import arguments as check
from headrace._graphs import values


class Symbolic:
    """A value that a graph computes, as opposed to a Python value."""

    name: str
    dtype: str
    _handle: Symbolic | None = None  # A variable's, which ops take as a resource.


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
            items = [_core.Attr.of_type(values.type_name(what, item)) for item in value]
            native[key] = _core.Attr.of_list(items)
        elif key in has_many:
            types[key] = values.type_name(what, value)
            native[key] = _core.Attr.of_type(types[key])
        elif key == "shape":
            native[key] = _core.Attr.of_shape(values.sizes(what, value))
        else:
            native[key] = values.to_attr(what, value)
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
    if values.has_type(item):
        return 1
    return 3 if isinstance(item, int) else 2


def _type_of(what: str, arg: _core.Arg, item: object) -> str:
    if isinstance(item, Symbolic):
        return item.dtype
    if arg.type and not values.has_type(item):
        return arg.type
    if isinstance(item, list | tuple) and not item:
        return "int64"  # Most likely a scalar's shape.
    return values.own_type(what, item)
