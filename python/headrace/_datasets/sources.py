"""The sources that need no file format."""

import builtins
import functools
import glob
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

import numpy as np

from headrace import _core
from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument, NotFound
from headrace._base.pickling import Codec
from headrace._code.user_code import UserCode
from headrace._datasets import versions
from headrace._datasets.dataset import Dataset
from headrace._datasets.file_list import FileList


class Indexable(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


def range(start: int, stop: int | None = None, step: int = 1) -> Dataset:
    """The integers of the built-in `range`."""
    if stop is None:
        start, stop = 0, start
    limit = check.COUNT_MAX // 2
    bounds = {"start": start, "stop": stop, "step": step}
    start, stop, step = (check.integer(f"range: {k}", v, -limit, limit) for k, v in bounds.items())
    if step == 0:
        raise InvalidArgument("range: step must not be zero")
    length = len(builtins.range(start, stop, step))
    return Dataset({"range": {"start": start, "step": step}, "length": length})


def from_arrays(arrays: Any) -> Dataset:
    """The rows of an array, or of dicts and tuples of arrays of one length. A list is an array.

    A loader copies the arrays when it is made, once for each host. A memory map goes by its path.
    """
    columns = _columns(arrays, "arrays")
    try:
        length = _core.count_rows(columns, Codec())
    except InvalidArgument as error:
        raise InvalidArgument(f"from_arrays: {error}") from None
    return Dataset({"arrays": {"constant": 0}, "length": length}, _constants=(columns,))


def from_indexable(data: Indexable) -> Dataset:
    """`data[0]` to `data[len(data) - 1]`, as from a list or a PyTorch dataset."""
    if not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        raise check.wrong_type(
            "from_indexable: data", "something with __len__ and __getitem__", data
        )
    source = {"indexable": {"index": 0}, "length": len(data)} | versions.of_items(data)
    return Dataset(source, _functions=(UserCode("from_indexable", data),))


def from_splits(
    splits: Iterable[Any] | str | os.PathLike[str], read: Callable[[Any], Iterable[Any]]
) -> Dataset:
    """The samples that `read(split)` yields for each split. Splits are read in parallel.

    `splits` is a list of anything, or a glob pattern whose matches are given as absolute paths.
    """
    check.function("from_splits: read", read)
    if isinstance(splits, str | os.PathLike):
        listed = _match(check.path("from_splits: splits", splits))
    elif isinstance(splits, set | frozenset) or not isinstance(splits, Iterable):
        # A set's order may differ between ranks, which would then read different streams.
        raise check.wrong_type("from_splits: splits", "a list or a glob pattern", splits)
    else:
        listed = list(splits)
    if not listed:
        raise InvalidArgument("from_splits: the list of splits is empty")
    return FileList(listed, functools.partial(_of_splits, read)).source()


def _of_splits(read: Callable[[Any], Iterable[Any]], listed: list[Any]) -> Dataset:
    source = {"splits": {"index": 0}, "length": len(listed), "versions": versions.of_paths(listed)}
    return Dataset(source, _functions=(UserCode("from_splits", read, listed),))


def _match(pattern: str) -> list[str]:
    paths = [pattern] if os.path.isfile(pattern) else glob.glob(pattern, recursive=True)
    if not paths:
        raise NotFound(f"from_splits: nothing matches {os.path.abspath(pattern)}")
    return sorted(map(os.path.abspath, paths))


def _columns(tree: Any, path: str) -> Any:
    if isinstance(tree, Mapping):
        return {key: _columns(item, f"{path}[{key!r}]") for key, item in tree.items()}
    if isinstance(tree, tuple):
        items = (_columns(item, f"{path}[{i}]") for i, item in enumerate(tree))
        return getattr(type(tree), "_make", tuple)(items)
    if isinstance(tree, list) and tree and isinstance(tree[0], str | bytes):
        return np.array(tree, dtype=object)
    try:
        array = np.asarray(Codec.simplify(tree))
    except ValueError as error:
        raise InvalidArgument(
            f"from_arrays: the rows of {path} differ in shape; from_indexable takes such data"
        ) from error
    if isinstance(tree, list) and array.dtype.kind in "fcSU":
        _check_numbers_kept(tree, array, path)
    return array


def _check_numbers_kept(rows: list[Any], array: Any, path: str) -> None:
    """To give a list's items one type, NumPy makes floats of large ints, and text of numbers."""
    is_text = array.dtype.kind in "SU"
    if not is_text and not (abs(array) >= 2.0 ** (np.finfo(array.dtype).nmant + 1)).any():
        return
    given = np.array(rows, dtype=object).ravel()
    for before, after in zip(given, array.ravel().tolist(), strict=True):
        number = before.item() if hasattr(before, "item") else before
        if isinstance(number, int | float if is_text else int) and number != after:
            raise InvalidArgument(
                f"from_arrays: the items of {path} have no common type but {array.dtype}, in "
                f"which {number} would be {after!r}; give them one type, or use from_indexable"
            )
