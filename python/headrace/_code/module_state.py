"""The globals, class attributes and closures of the user's own modules, as the trainer has them.

A worker imports such a module, which creates its locks, handles and registrations. Then it applies
the trainer's state. If the script has set `config.SIZE = 64`, the worker's module gets that value.
"""

import argparse
import contextlib
import contextvars
import dataclasses
import enum
import pathlib
import sys
import threading
import types
from collections.abc import Callable, Collection
from typing import Any, NoReturn

from headrace._base.errors import InvalidType, ModuleError
from headrace._code import caches, modules, old_pickles
from headrace._code.pickler import SCALARS, importable_name, try_pickling_global

_ABSENT = object()
# If one of these cannot be pickled whole, its items are sent one by one.
_CONTAINERS = (
    dict,
    list,
    argparse.Namespace,
    types.SimpleNamespace,
    threading.local,
    contextvars.ContextVar,
)
_WRAPPERS = ("__func__", "__wrapped__", "fget", "fset", "fdel", "func")
_RESULTS, _OVERLOADS, _VALUE = "<results>", "<overloads>", "<value>"  # Keys of Parts.
_MADE_BY_PYTHON = (types.GetSetDescriptorType, types.MemberDescriptorType)


@dataclasses.dataclass(frozen=True)
class Copy:
    value: Any


@dataclasses.dataclass(frozen=True)
class Named:
    """An object that the worker imports, as "module:name"."""

    name: str


@dataclasses.dataclass(frozen=True)
class Parts:
    """The worker's own object of this type stays, and gets these attributes or items."""

    kind: str
    parts: dict[Any, "Copy | Named | Parts"]


Node = Copy | Named | Parts


def library_objects(imports: Collection[str]) -> dict[int, str]:
    """The names, by id, of objects that must not be copied: sentinels, os.environ and the like."""
    found = {}
    for name in sorted(imports & sys.modules.keys()):
        is_standard = modules.top(name) in sys.stdlib_module_names
        for key, value in [*getattr(sys.modules[name], "__dict__", {}).items()]:
            kind = type(value)
            if kind in SCALARS or callable(value) or issubclass(kind, types.ModuleType | tuple):
                continue
            is_marker = kind is object or (kind.__dictoffset__ and not hasattr(kind, "__len__"))
            if key[:2] != "__" and (is_standard or (is_marker and not attributes_of(value))):
                found[id(value)] = f"{name}:{key}"
    return found


class StateReader:
    """On the trainer: reads modules' states. `needed` collects the modules that they refer to."""

    def __init__(self, own: modules.OwnModules, by_name: dict[int, str]) -> None:
        self._own = own
        self._by_name = by_name
        self._can_pickle: dict[int, tuple[object, bool]] = {}
        self._visiting: set[int] = set()
        self.needed: set[str] = set()

    def read(self, name: str) -> dict[str, Node]:
        self._module, self._codes = name, self._own.scan(name).codes
        return {
            key: self._node(value, key)
            for key, value in attributes_of(sys.modules[name]).items()
            if value is not sys.modules.get(f"{name}.{key}", _ABSENT)
        }

    def _node(self, value: Any, place: str) -> Node:
        """`place` is the qualified name of what is defined there, if anything is."""
        kind = type(value)
        if kind in SCALARS:
            return Copy(value)
        if self._is_defined_at(value, place):
            return self._parts(value, place)
        if name := self._by_name.get(id(value)) or importable_name(value):
            self.needed.add(name.partition(":")[0])
            return Named(name)
        if id(value) not in self._can_pickle:
            pickler = try_pickling_global(value)
            self.needed |= pickler.modules if pickler else set()
            self._can_pickle[id(value)] = value, pickler is not None
        if self._can_pickle[id(value)][1]:
            return Copy(value)
        is_container = issubclass(kind, _CONTAINERS) or self._own.find(kind.__module__)
        return self._parts(value, "") if is_container else Parts(kind.__qualname__, {})

    def _is_defined_at(self, value: Any, place: str) -> bool:
        if issubclass(type(value), type | types.FunctionType):
            return (value.__module__, value.__qualname__) == (self._module, place)
        return any(self._is_defined_at(inner, place) for inner in wrapped(value).values())

    def _parts(self, value: Any, place: str) -> Parts:
        if id(value) in self._visiting:
            return Parts(type(value).__qualname__, {})
        self._visiting.add(id(value))
        is_class, is_own = issubclass(type(value), type), self._is_own_function(value)
        found = _slots(value) if is_class or is_own or not place else wrapped(value)
        if is_own and value.__code__ not in self._codes:  # Its file has been edited.
            found["__code__"] = value.__code__
        if issubclass(type(found.get("__wrapped__")), type):  # A decorator has taken its name.
            self._by_name[id(found["__wrapped__"])] = f"{self._module}:{place}.__wrapped__"
        if type(value) is caches.CachedFunction and (results := caches.results_of(value)):
            found[_RESULTS] = [
                each for each in results if not isinstance(self._node(each, ""), Parts)
            ]
        if type(value) is types.FunctionType and caches.is_dispatcher(value):
            found[_OVERLOADS] = {
                k: v for k, v in vars(value)["registry"].items() if not self._is_home_of(v)
            }
        parts = {
            key: self._node(item, f"{place}.{key}" if is_class else place)
            for key, item in found.items()
        }
        if is_class and issubclass(value, enum.Enum):
            parts = {key: node for key, node in parts.items() if isinstance(node, Parts)}
            parts |= {name: self._parts(each, "") for name, each in value.__members__.items()}
        self._visiting.remove(id(value))
        return Parts(type(value).__qualname__, parts)

    def _is_home_of(self, function: Any) -> bool:
        return bool(getattr(function, "__module__", None) == self._module)

    def _is_own_function(self, value: Any) -> bool:
        if type(value) is not types.FunctionType:
            return False
        return bool(value.__code__.co_filename == modules.attribute(self._module, "__file__"))


def attributes_of(owner: Any) -> dict[str, Any]:
    """The object's own attributes, without those that the interpreter maintains."""
    if not (type(owner).__dictoffset__ or issubclass(type(owner), threading.local)):
        return {}
    return {
        key: value
        for key, value in [*vars(owner).items()]
        if type(key) is str
        and not (key.startswith("__") and key.endswith("__") and not callable(value))
        and key not in ("_abc_impl", "__annotate__", "__annotate_func__", "__loader__")
        and not issubclass(type(value), _MADE_BY_PYTHON)
    }


def wrapped(value: Any) -> dict[str, Any]:
    """The functions inside a decorator's or a descriptor's object."""
    found: dict[str, Any] = {}
    for key in _WRAPPERS:
        with contextlib.suppress(Exception):
            inner = object.__getattribute__(value, key)
            if callable(inner) and not any(inner is each for each in (value, *found.values())):
                found[key] = inner
    return found


def _slots(value: Any) -> dict[Any, Any]:
    """An object's state. Items are under (key,), and a closure's cells under their numbers."""
    found: dict[Any, Any] = attributes_of(value)
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        found |= {(key,): item for key, item in items if type(key) in SCALARS}
    elif type(value) is contextvars.ContextVar:
        found |= {_VALUE: value.get()} if value in contextvars.copy_context() else {}
    elif isinstance(value, type) and issubclass(value, enum.Enum):
        found |= value.__members__
    elif type(value) is types.FunctionType:
        found |= {key: getattr(value, key) for key in ("__defaults__", "__kwdefaults__")}
        for number, cell in enumerate(value.__closure__ or ()):
            with contextlib.suppress(ValueError):  # It is empty.
                found[number] = cell.cell_contents
    return found


def apply_state(module: Any, key: str, node: Node, is_copy_of: Callable[[str, str], bool]) -> None:
    """On a worker: sets one global. A path stays if it `is_copy_of` the trainer's in a snapshot."""

    def merged(ours: Any, node: Node, path: str) -> Any:
        if isinstance(node, Named):
            return old_pickles.resolve(node.name)
        if isinstance(node, Copy):
            are_paths = all(isinstance(each, str | pathlib.PurePath) for each in (ours, node.value))
            return ours if are_paths and is_copy_of(str(ours), str(node.value)) else node.value
        if type(ours).__qualname__ != node.kind:
            return Unpicklable(path, node.kind)
        present = _slots(ours) | wrapped(ours)
        for inner, part in node.parts.items():
            step = f"[{inner[0]!r}]" if type(inner) is tuple else f".{inner}"
            value = merged(old := present.get(inner, _ABSENT), part, path + step)
            ours = ours if value is old else _put(ours, inner, value, path + step)
        return ours

    vars(module)[key] = merged(vars(module).get(key, _ABSENT), node, f"{module.__name__}.{key}")


def remove_deleted(module: Any, keys: Collection[str]) -> None:
    """On a worker: removes the globals that the trainer has deleted."""
    for key in attributes_of(module).keys() - {*keys}:
        if not issubclass(type(vars(module)[key]), types.ModuleType):
            del vars(module)[key]


def _put(owner: Any, key: Any, value: Any, path: str) -> Any:
    """Sets one slot. Returns `owner`, or its replacement if it is immutable."""
    if key == _RESULTS:
        return caches.with_results(owner.__wrapped__, owner.cache_parameters(), value)
    if key == "__func__" and type(owner) in (staticmethod, classmethod):
        return type(owner)(value)
    try:
        if key == _OVERLOADS:
            caches.with_overloads(owner, {} if isinstance(value, Unpicklable) else value)
        elif key == _VALUE:
            owner.set(value)
        elif type(key) is int:
            owner.__closure__[key].cell_contents = value
        elif type(key) is tuple:
            if isinstance(owner, list) and key[0] == len(owner):
                owner.append(None)
            owner[key[0]] = value
        elif key == "__code__":
            owner.__code__ = value.replace(co_filename=owner.__code__.co_filename)
        elif key in ("__defaults__", "__kwdefaults__"):
            if not isinstance(value, Unpicklable):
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
    return owner


class Unpicklable:
    """Replaces a value that neither pickling nor the import provides. Any use of it is an error."""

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
