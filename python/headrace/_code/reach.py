"""A digest of all that some of the user's functions and values can reach.

Workers import the user's modules, so a code bundle names their functions. Here they count by
value, with their globals, closures and defaults. A global that no such code names does not count,
so a module may hold its rank or the time at which it started.
"""

import contextlib
import dataclasses
import hashlib
import os
import pathlib
import re
import sys
import types
from typing import Any

import numpy as np

from headrace._code import caches, environment, modules
from headrace._code.digest import StablePickler
from headrace._code.pickler import importable_name

# A sentence is no path, even if it ends in a full stop or has a slash.
_PATH = re.compile(r"[~.]{0,2}/.*|\S*/\S*|.*\.\w{1,12}")
_PATH_LENGTH_MAX = 4096
_TEXTS_MAX = 4096
# Code that has one of these may use any global of a module.
_LOOKUPS = frozenset({"getattr", "vars", "__dict__", "attrgetter", "getmembers", "eval", "exec"})
_IMPORTS_BY_NAME = frozenset({"import_module", "__import__"})
# Python sets these on a class, some of them only when it is first pickled or looked at.
_CLASS_NOISE = frozenset(
    {"__dict__", "__weakref__", "__slotnames__", "__doc__", "__module__", "__firstlineno__"}
    | {"__annotations__", "__annotate_func__", "__annotations_cache__", "_abc_impl"}
)
_CODE_PARTS = ("code", "names", "varnames", "freevars", "argcount", "kwonlyargcount", "flags")


@dataclasses.dataclass
class Reach:
    digest: str = ""  # The same in every process that runs the same program.
    paths: set[str] = dataclasses.field(default_factory=set)  # The strings that may name files.
    mapped: set[str] = dataclasses.field(default_factory=set)  # Files that stand for their arrays.
    texts: set[str] = dataclasses.field(default_factory=set)  # Some strings, which may be folders.
    sources: set[str] = dataclasses.field(default_factory=set)  # Modules whose text counts.
    is_whole: bool = True  # False if an object that cannot be pickled counts by its type alone.


@dataclasses.dataclass
class _Found:
    own: modules.OwnModules
    reach: Reach = dataclasses.field(default_factory=Reach)
    modules: set[str] = dataclasses.field(default_factory=set)  # Those that have code in it.
    opened: set[str] = dataclasses.field(default_factory=set)  # Those that are held or imported.
    names: set[str] = dataclasses.field(default_factory=set)  # In the code.
    texts: set[str] = dataclasses.field(default_factory=set)


def reach_of(value: object) -> Reach:
    found = _Found(modules.OwnModules(lambda _: False))
    pickler = _ReachPickler(hashed := hashlib.sha256(), found)
    pickler.dump(value)
    done: set[tuple[str, str]] = set()
    while new := sorted(_named_globals(found) - done):
        done.update(new)
        pickler.dump([(module, key, modules.attribute(module, key)) for module, key in new])
    pickler.dump(_surroundings(found))
    pickler.finish()
    found.reach.digest = hashed.hexdigest()
    return found.reach


def _is_own(module: object) -> bool:
    file = modules.attribute(str(module), "__file__")
    return module in modules.SCRIPT_NAMES or (type(file) is str and not modules.is_installed(file))


def _named_globals(found: _Found) -> set[tuple[str, str]]:
    """Those that the code may use as `module.name`."""
    own = found.own
    if found.names & _IMPORTS_BY_NAME:
        found.opened |= own.loaded.keys()
    unloaded: set[str] = set()  # Only the workers will import these, so their text must tell.
    while new := {name for name in found.opened - unloaded - own.loaded.keys() if own.find(name)}:
        unloaded |= new
        for name in new:
            _add_scan(found, own.scan(name))
    return {
        (module, key)
        for module in found.opened
        if _is_own(module) or own.find(module)
        for key in getattr(sys.modules.get(module), "__dict__", ())
        if key in found.names or (found.names & _LOOKUPS and not key.startswith("__"))
    }


def _add_scan(found: _Found, scan: modules.Scan) -> None:
    found.names |= scan.names
    found.texts |= scan.texts
    found.opened |= {*scan.imports, *map(modules.top, scan.imports)}


def _surroundings(found: _Found) -> list[Any]:
    """The user's modules' text, packages' versions, and what the code reads of the process."""
    used = sorted(found.modules | found.opened)
    own = [name for name in used if found.own.find(name)]
    found.reach.sources = {each.file for each in map(found.own.find, own) if each and each.file}
    if not found.reach.is_whole:  # Such an object is made by its module, perhaps from a file.
        found.reach.paths |= {t for name in own for t in found.own.scan(name).texts if is_path(t)}
    # These belong to a package of the user's that has compiled parts.
    files = (modules.attribute(name, "__file__") for name in used if name not in own)
    script = modules.attribute("__main__", "__file__")
    found.reach.paths |= {
        file for file in files if file and file != script and not modules.is_installed(file)
    }
    packages = {*map(modules.top, used)} - {*map(modules.top, own), *modules.SCRIPT_NAMES}
    variables = found.texts if found.names & {"environ", "getenv"} else set()
    return [
        [(name, found.own.source(name)) for name in own],
        [
            (name, environment.version_of(name))
            for name in sorted(packages - sys.stdlib_module_names)
        ],
        [(name, os.environ[name]) for name in sorted(variables & os.environ.keys())],
        sys.argv[1:] if found.names & {"argv", "parse_args", "parse_known_args"} else [],
        environment.changed_settings(),
    ]


def is_path(text: str) -> bool:
    return len(text) < _PATH_LENGTH_MAX and _PATH.fullmatch(text) is not None


class _ReachPickler(StablePickler):
    def __init__(self, hashed: Any, found: _Found) -> None:
        super().__init__(hashed)
        self._hashed, self._found = hashed, found
        self._by_name[id(os.environ)] = "os:environ"

    def finish(self) -> None:
        for buffer in self.buffers:
            self._hashed.update(buffer)

    def persistent_id(self, obj: Any) -> Any:
        if type(obj) is str and is_path(obj):
            self._found.reach.paths.add(obj)
        if type(obj) is str and len(texts := self._found.reach.texts) < _TEXTS_MAX:
            texts.add(obj[:_PATH_LENGTH_MAX])
        return super().persistent_id(obj)

    def reducer_override(self, obj: Any) -> Any:
        kind, found = type(obj), self._found
        if issubclass(kind, types.ModuleType):
            found.opened.add(obj.__name__)
            return str, (obj.__name__,)
        if kind is types.CodeType:
            fixed = [getattr(obj, f"co_{part}") for part in _CODE_PARTS]
            return tuple, (self._digest([fixed, obj.co_exceptiontable, obj.co_consts], False),)
        # Below, the parts are a state, which may refer to the object itself.
        if issubclass(kind, type | types.FunctionType | caches.CachedFunction):
            found.modules.add(str(obj.__module__))
            if (parts := self._parts_of_code(obj)) is not None:
                return tuple, (), parts
        elif (file := self._mapped_file(obj)) is not None:
            return tuple, (file, obj.shape, obj.strides, obj.dtype)
        elif issubclass(kind, pathlib.PurePath):
            found.reach.paths.add(str(obj))
            found.reach.texts.add(str(obj))
        elif kind is np.ndarray and obj.dtype.kind == "U" and obj.size and is_path(obj.flat[0]):
            found.reach.paths.update(obj.ravel().tolist())
        try:
            reduced = super().reducer_override(obj)
            if reduced is not NotImplemented or issubclass(kind, type | types.FunctionType):
                return reduced
            reduce = self.dispatch_table.get(kind)
            return reduce(obj) if reduce else obj.__reduce_ex__(5)
        except Exception:
            found.reach.is_whole = False
            return str, (kind.__qualname__,)

    def _parts_of_code(self, obj: Any) -> list[Any] | None:
        """None for what belongs to an installed package, whose version stands for it."""
        is_own = _is_own(obj.__module__)
        if isinstance(obj, type):
            attributes = {
                key: value
                for key, value in vars(obj).items()
                if key not in _CLASS_NOISE and type(value) is not types.MemberDescriptorType
            }
            return [obj.__qualname__, type(obj), obj.__bases__, attributes] if is_own else None
        if not is_own and importable_name(obj):
            return None
        if type(obj) is caches.CachedFunction:
            return [obj.__wrapped__, caches.results_of(obj)]
        if caches.is_dispatcher(obj):
            return [dict(obj.registry)]
        cells = {}
        for number, cell in enumerate(obj.__closure__ or ()):
            with contextlib.suppress(ValueError):  # It is empty.
                cells[number] = cell.cell_contents
        defaults = obj.__defaults__, obj.__kwdefaults__
        return [obj.__code__, self._globals_of(obj), cells, defaults, vars(obj)]

    def _globals_of(self, function: Any) -> dict[str, Any]:
        held = function.__globals__
        self._found.modules.add(home := str(held.get("__name__")))
        if home in sys.modules and not _is_own(home):  # As for a library's decorator.
            return {}
        _add_scan(self._found, modules.scan(function.__code__, held.get("__package__")))
        if modules.looks_up_by_name(function.__code__):
            return {key: value for key, value in held.items() if not key.startswith("__")}
        return {key: held[key] for key in modules.global_names(function.__code__) if key in held}

    def _mapped_file(self, obj: Any) -> tuple[bytes, int] | None:
        """Such an array may be far too large to read."""
        if type(obj) not in (np.ndarray, np.memmap) or obj.flags.writeable or not obj.flags.forc:
            return None
        if place := self._find(obj.ctypes.data, obj.nbytes):
            self._found.reach.mapped.add(os.fsdecode(place[0]))
        return place

    def _digest(self, value: object, notes_sharing: bool = True) -> bytes:
        """Which of a code's constants are one object depends on whether it came from a .pyc."""
        inner = _ReachPickler(hashed := hashlib.sha256(), self._found)
        inner.fast = not notes_sharing
        inner.dump(value)
        inner.finish()
        return hashed.digest()
