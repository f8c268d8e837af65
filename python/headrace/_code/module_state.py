"""The globals, class attributes and closures of the user's own modules, as the trainer has them.

A worker imports such a module, which makes its locks, handles and registrations anew. The trainer's
state is then laid over it.
"""

import argparse
import contextlib
import dataclasses
import enum
import os
import pathlib
import pkgutil
import sys
import types
from collections.abc import Callable, Collection
from typing import Any, NoReturn

from headrace._code import modules
from headrace._code.pickler import SCALARS, try_pickling
from headrace._errors import InvalidType, ModuleError

_ABSENT = object()
_RECORDS = (argparse.Namespace, types.SimpleNamespace)
_WRAPPERS = ("__func__", "__wrapped__", "fget", "fset", "fdel", "func")
_MADE_BY_PYTHON = (types.GetSetDescriptorType, types.MemberDescriptorType)


@dataclasses.dataclass(frozen=True)
class Copy:
    value: Any


@dataclasses.dataclass(frozen=True)
class Named:
    """Something that an import gives."""

    name: str


@dataclasses.dataclass(frozen=True)
class Parts:
    """The worker's own object of this type stays, and gets these attributes or items."""

    kind: str
    parts: dict[Any, "Copy | Named | Parts"]


Node = Copy | Named | Parts


def library_objects(imports: Collection[str]) -> dict[int, str]:
    """By id: those modules' markers, and the likes of os.environ, which must not be copied."""
    found = {}
    for name in sorted(imports & sys.modules.keys()):
        is_standard = modules.top(name) in sys.stdlib_module_names
        for key, value in [*getattr(sys.modules[name], "__dict__", {}).items()]:
            kind = type(value)
            if kind in SCALARS or callable(value) or issubclass(kind, types.ModuleType | tuple):
                continue
            is_marker = kind is object or (kind.__dictoffset__ and not hasattr(kind, "__len__"))
            if key[:2] != "__" and (is_standard or (is_marker and not _attributes(value))):
                found[id(value)] = f"{name}:{key}"
    return found


class Reader:
    """On the trainer. `needed` gets the modules that the states name."""

    def __init__(self, own: modules.OwnModules, by_name: dict[int, str]) -> None:
        self._own = own
        self._by_name = by_name
        self._can_pickle: dict[int, tuple[object, bool]] = {}
        self._open: set[int] = set()
        self.needed: set[str] = set()

    def read(self, name: str) -> dict[str, Node]:
        self._module, self._codes = name, self._own.scan(name).codes
        return {
            key: self._node(value, key)
            for key, value in _attributes(sys.modules[name]).items()
            if value is not sys.modules.get(f"{name}.{key}", _ABSENT)
        }

    def _node(self, value: Any, place: str) -> Node:
        """`place` is the qualified name of what is defined there, if anything is."""
        kind = type(value)
        if kind in SCALARS:
            return Copy(value)
        if self._is_defined_at(value, place):
            return self._parts(value, place)
        if name := self._by_name.get(id(value)) or _importable_name(value):
            self.needed.add(name.partition(":")[0])
            return Named(name)
        if kind in (set, frozenset) and all(type(item) is str for item in value):
            return Copy(_Ordered(kind, sorted(value)))
        if id(value) not in self._can_pickle:
            pickler = try_pickling(value)
            if (
                pickler and pickler.uses_device
            ):  # Such as the model. Each worker would open the GPU.
                pickler = None
            self.needed |= pickler.modules if pickler else set()
            self._can_pickle[id(value)] = value, pickler is not None
        if self._can_pickle[id(value)][1]:
            return Copy(value)
        is_open = issubclass(kind, (dict, list, *_RECORDS)) or self._own.find(kind.__module__)
        return self._parts(value, "") if is_open else Parts(kind.__qualname__, {})

    def _is_defined_at(self, value: Any, place: str) -> bool:
        if issubclass(type(value), type | types.FunctionType):
            return (value.__module__, value.__qualname__) == (self._module, place)
        return any(self._is_defined_at(inner, place) for inner in wrapped(value).values())

    def _parts(self, value: Any, place: str) -> Parts:
        if id(value) in self._open:
            return Parts(type(value).__qualname__, {})
        self._open.add(id(value))
        is_class, is_own = issubclass(type(value), type), self._is_own_function(value)
        found = _slots(value) if is_class or is_own or not place else wrapped(value)
        if is_own and value.__code__ not in self._codes:  # Its file has been edited.
            found["__code__"] = value.__code__
        parts = {
            key: self._node(item, f"{place}.{key}" if is_class else place)
            for key, item in found.items()
        }
        if is_class and issubclass(value, enum.Enum):
            parts = {key: node for key, node in parts.items() if isinstance(node, Parts)}
        self._open.remove(id(value))
        return Parts(type(value).__qualname__, parts)

    def _is_own_function(self, value: Any) -> bool:
        if type(value) is not types.FunctionType:
            return False
        return bool(value.__code__.co_filename == modules.attribute(self._module, "__file__"))


@dataclasses.dataclass(frozen=True)
class _Ordered:
    """A set that pickles alike on all ranks."""

    kind: type
    items: list[str]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.kind, (self.items,)


def _importable_name(value: Any) -> str | None:
    with contextlib.suppress(Exception):
        if issubclass(type(value), types.ModuleType):
            name = object.__getattribute__(value, "__dict__")["__name__"]
            found, name = sys.modules[name], name + ":"
        elif callable(value):
            found, name = sys.modules[value.__module__], f"{value.__module__}:{value.__qualname__}"
            for key in value.__qualname__.split("."):
                found = getattr(found, key)
        else:
            return None
        if found is value and not name.startswith(("__main__:", "__mp_main__:")):
            return str(name)
    return None


def _attributes(owner: Any) -> dict[str, Any]:
    """Without what Python itself keeps there."""
    if not type(owner).__dictoffset__:
        return {}
    return {
        key: value
        for key, value in [*vars(owner).items()]
        if type(key) is str
        and key.isidentifier()
        and not (key.startswith("__") and key.endswith("__") and not callable(value))
        and key not in ("_abc_impl", "__annotate__", "__annotate_func__", "__loader__")
        and not issubclass(type(value), _MADE_BY_PYTHON)
    }


def wrapped(value: Any) -> dict[str, Any]:
    """The functions inside a decorator's or a descriptor's object."""
    found = {}
    for key in _WRAPPERS:
        with contextlib.suppress(Exception):
            if callable(inner := object.__getattribute__(value, key)) and inner is not value:
                found[key] = inner
    return found


def _slots(value: Any) -> dict[Any, Any]:
    """An object's state. Items are under (key,), and a closure's cells under their numbers."""
    found: dict[Any, Any] = _attributes(value)
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        found |= {(key,): item for key, item in items if type(key) in SCALARS}
    elif type(value) is types.FunctionType:
        found |= {key: getattr(value, key) for key in ("__defaults__", "__kwdefaults__")}
        for number, cell in enumerate(value.__closure__ or ()):
            with contextlib.suppress(ValueError):  # It is empty.
                found[number] = cell.cell_contents
    return found


def lay_over(
    owner: Any, key: Any, node: Node, path: str, is_sent: Callable[[str, str], bool]
) -> None:
    """On a worker. `is_sent(ours, theirs)` tells whether a path is the copy of the trainer's."""
    ours = (_slots(owner) if type(key) is not str else {}).get(key, _ABSENT)
    if type(key) is str:
        ours = (wrapped(owner) | getattr(owner, "__dict__", {}).copy()).get(key, _ABSENT)
    if isinstance(node, Parts) and type(ours).__qualname__ == node.kind:
        for inner, part in node.parts.items():
            step = f"[{inner[0]!r}]" if type(inner) is tuple else f".{inner}"
            lay_over(ours, inner, part, path + step, is_sent)
        return
    if isinstance(node, Parts):
        value: Any = Unsent(path, node.kind)
    else:
        value = node.value if isinstance(node, Copy) else pkgutil.resolve_name(node.name)
    are_paths = all(isinstance(each, str | pathlib.PurePath) for each in (ours, value))
    if value is not ours and not (are_paths and is_sent(os.fspath(ours), os.fspath(value))):
        _put(owner, key, value, path)


def _put(owner: Any, key: Any, value: Any, path: str) -> None:
    try:
        if type(key) is int:
            owner.__closure__[key].cell_contents = value
        elif type(key) is tuple:
            if isinstance(owner, list) and key[0] == len(owner):
                owner.append(None)
            owner[key[0]] = value
        elif key == "__code__":
            owner.__code__ = value.replace(co_filename=owner.__code__.co_filename)
        elif key in ("__defaults__", "__kwdefaults__"):
            if not isinstance(value, Unsent):
                setattr(owner, key, value)
        elif isinstance(owner, type):
            type.__setattr__(owner, key, value)
        elif key not in _WRAPPERS or type(owner).__dictoffset__:
            vars(owner)[key] = value
    except (IndexError, TypeError, ValueError) as error:
        raise ModuleError(
            f"{path} is not as its file defines it; if that was edited after it was imported, "
            "reload the module or start the script again"
        ) from error


class Unsent:
    """Stands for what cannot be pickled, and what an import does not make. Any use is an error."""

    def __init__(self, path: str, kind: str) -> None:
        self._message = (
            f"{path} cannot be sent to workers, as it holds a {kind}, and importing its module "
            "does not make it. Make it on first use, and if the trainer has used it, reset it "
            "before the pass"
        )

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise InvalidType(self._message)

    __getattr__ = __call__ = __getitem__ = __setitem__ = __contains__ = _refuse
    __iter__ = __next__ = __len__ = __bool__ = __enter__ = __exit__ = _refuse
