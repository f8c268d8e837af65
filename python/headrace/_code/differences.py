"""Names the values in which two ranks' stages differ. See service/code_summary.h for the format.

A summary only explains why two jobs differ. It decides nothing, so it may be coarse.
"""

import collections
import contextlib
import itertools
import pickle
import sys
import types
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from headrace import _core
from headrace._base.paths import redact
from headrace._code import module_state, modules
from headrace._code.bundle import Header
from headrace._code.pickler import SCALARS, importable_name, parts_of
from headrace._code.sorted_sets import SortingPickler
from headrace._code.user_code import CodeBundle, UserCode

_BYTES_MAX = 15_000
_PATH_LENGTH_MAX = 120
_LINE_OVERHEAD = 10


def summarize(functions: Sequence[UserCode], bundle: CodeBundle) -> bytes:
    """Digests of the values that the functions hold, each with its path. `bundle` is of them."""
    header: Header = pickle.loads(bundle.constants[1])  # type: ignore[arg-type]
    waiting = collections.deque(_roots(functions, header))
    room = _BYTES_MAX - sum(_cost(path) for path, _ in waiting)
    seen: dict[int, Any] = {}
    leaves = []
    while waiting:  # Breadth first, so that what there is no room for is digested in larger pieces.
        path, value = waiting.popleft()
        if id(value) in seen:
            continue
        steps = itertools.islice(_steps(value), room // _LINE_OVERHEAD + 1)
        parts = [(path + step, part) for step, part in steps]
        cost = sum(_cost(inner) for inner, _ in parts)
        if type(value) not in SCALARS:
            seen[id(value)] = value
        if parts and cost <= room:
            room -= cost
            waiting += parts
        else:
            leaves.append((path, value))
    lines = (f"{_digest(value, seen):08x} {_shown(path)}\n" for path, value in leaves)
    return "".join(lines).encode(errors="backslashreplace")[:_BYTES_MAX]


def describe(ours: bytes, theirs: bytes) -> str:
    """Completes "the ranks' stages differ in ..."."""
    return _core.name_differences(ours, theirs)


def _roots(functions: Sequence[UserCode], header: Header) -> Iterator[tuple[str, Any]]:
    for function in functions:
        yield function.name, function.target
        if len(function.splits):
            yield f"the splits of {function.name}", function.splits
    for name in sorted(header.modules.keys() & sys.modules.keys() - {*modules.SCRIPT_NAMES}):
        yield name, types.SimpleNamespace(**module_state.attributes_of(sys.modules[name]))
    yield "sys.argv", repr(header.arguments)
    yield "the working folder", header.environment.folder
    yield "the versions of packages", repr(header.environment.packages)
    if not header.environment.is_local:
        yield "os.environ", header.environment.variables


def _steps(value: Any) -> Iterator[tuple[str, Any]]:
    """None for what is sent by its name, or has no parts that users know."""
    if type(value) in SCALARS or importable_name(value) or hasattr(type(value), "__array__"):
        return
    if isinstance(value, set | frozenset):
        return
    for step, part in parts_of(value):
        if not (step == ".__class__" and importable_name(part)):
            yield step, part


def _shown(path: str) -> str:
    return redact(path).replace("\n", " ")[-_PATH_LENGTH_MAX:]


def _cost(path: str) -> int:
    return _LINE_OVERHEAD + min(len(path), _PATH_LENGTH_MAX)


def _digest(value: Any, seen: dict[int, Any]) -> int:
    """It leaves out the values in `seen`, which have lines of their own."""
    digest = 0

    def add(data: Any) -> None:
        nonlocal digest
        digest = zlib.crc32(data, digest)

    class Digester(SortingPickler):
        def persistent_id(self, obj: Any) -> Any:
            is_elsewhere = obj is not value and id(obj) in seen and not importable_name(obj)
            return 0 if is_elsewhere else super().persistent_id(obj)

    with contextlib.suppress(Exception):  # Workers do not get such a value either.
        (pickler := Digester(types.SimpleNamespace(write=add))).dump(value)
        for buffer in pickler.buffers:
            add(buffer)
    return digest
