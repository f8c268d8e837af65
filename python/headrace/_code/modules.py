"""On the trainer: which modules are the user's own, and what their code imports."""

import contextlib
import dataclasses
import dis
import functools
import glob
import importlib.util
import os
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle

_NOT_OWN = (
    os.path.dirname(os.__file__) + os.sep,
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
)
# The module of the user's script. In a process that multiprocessing spawns it has the second name.
SCRIPT_NAMES = ("__main__", "__mp_main__")
_INSTALLED = ("/site-packages/", "/dist-packages/", "<frozen ")
_LOOKUPS = frozenset({"globals", "eval", "exec"})
_IMPORT = dis.opmap["IMPORT_NAME"]

# By path: the spec of the import, which a reload replaces, and the text when it was first seen.
_sources: dict[str, tuple[object, bytes]] = {}


@dataclasses.dataclass(frozen=True)
class Module:
    file: str | None  # None for a namespace package.
    folders: tuple[str, ...] | None  # Of a package.


@dataclasses.dataclass(frozen=True)
class Scan:
    """What a code object and all its nested functions refer to."""

    codes: frozenset[types.CodeType]
    names: frozenset[str]
    texts: frozenset[str]
    imports: frozenset[str]  # `from a import b` gives a and a.b, although b may be no module.
    top_level_imports: frozenset[str]  # Those outside its functions.


class OwnModules:
    """The modules that are not installed. A package with compiled parts counts as installed."""

    def __init__(self, is_left_out: Callable[[str], bool]) -> None:
        self._is_left_out = is_left_out
        self._found: dict[str, Module | None] = {}
        files = {name: str(attribute(name, "__file__")) for name in sys.modules.copy()}
        self._foreign = {top(name) for name, file in files.items() if file.endswith(".so")}
        self._foreign |= {*SCRIPT_NAMES}
        self._by_value = cloudpickle.list_registry_pickle_by_value()
        candidates = (name for name, file in files.items() if not is_installed(file))
        # In the order in which their imports ended.
        self.loaded = {name: module for name in candidates if (module := self.find(name))}
        for name in self.loaded:
            self.source(name)

    def find(self, name: str) -> Module | None:
        """The module if it is the user's own, else None. It imports nothing."""
        if name not in self._found:
            is_foreign = top(name) in self._foreign or name in self._by_value
            module = None if is_foreign else self._locate(name)
            paths = [*filter(None, [module.file]), *(module.folders or ())] if module else []
            is_own = paths and not any(is_installed(p) or self._is_left_out(p) for p in paths)
            self._found[name] = module if is_own else None
        return self._found[name]

    def source(self, name: str) -> bytes:
        """The text of an imported module when it was first seen, without later edits."""
        module, spec = self.find(name), attribute(name, "__spec__")
        if not module or not module.file:
            return b""
        if spec is None or _sources.get(module.file, (None,))[0] is not spec:
            with contextlib.suppress(OSError), open(module.file, "rb") as file:
                _sources[module.file] = spec, file.read()
        return _sources.get(module.file, (None, b""))[1]

    def scan(self, name: str) -> Scan:
        is_package = (module := self.find(name)) and module.folders is not None
        return _scan_source(self.source(name), name if is_package else name.rpartition(".")[0])

    def _locate(self, name: str) -> Module | None:
        parent, _, last = name.rpartition(".")
        if name in sys.modules:
            file, folders = attribute(name, "__file__"), attribute(name, "__path__")
        elif parent:
            package = self.find(parent)
            for stem in (os.path.join(f, last) for f in (package and package.folders) or ()):
                if os.path.isfile(file := os.path.join(stem, "__init__.py")):
                    return Module(file, (stem,))
                if os.path.isfile(stem + ".py"):
                    return Module(stem + ".py", None)
                if os.path.isdir(stem):
                    return Module(None, (stem,))
            return None
        else:
            spec = importlib.util.find_spec(name) if name.isidentifier() else None
            file, folders = (spec.origin, spec.submodule_search_locations) if spec else (None, None)
        try:
            if file is not None and not (file.endswith(".py") and os.path.isabs(file)):
                return None
            if file and file not in _sources and not os.path.isfile(file):
                return None
            places = None if folders is None else tuple(map(os.path.abspath, folders))
        except Exception:  # Anything can be put into sys.modules.
            return None
        return Module(file and os.path.abspath(file), places)


def looks_up_by_name(code: types.CodeType) -> bool:
    """Whether it may use globals that it does not name."""
    codes = (each for each in scan(code, None).codes if _LOOKUPS.intersection(each.co_names))
    steps = (step for each in codes for step in dis.get_instructions(each))
    return any(step.opname == "LOAD_GLOBAL" and step.argval in _LOOKUPS for step in steps)


def global_names(code: types.CodeType) -> list[str]:
    """Those that it and its nested functions and classes read, in order."""
    steps = (step for each in scan(code, None).codes for step in dis.get_instructions(each))
    return sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})


def top(name: str) -> str:
    return name.partition(".")[0]


def attribute(name: str, key: str) -> Any:
    try:
        # Any ordinary look at a lazy module would load it.
        return object.__getattribute__(sys.modules[name], "__dict__")[key]
    except (AttributeError, KeyError):
        return None


def is_installed(path: str) -> bool:
    is_usual = path.startswith(_NOT_OWN) or any(part in path for part in _INSTALLED)
    return is_usual or (os.path.isabs(path) and _is_below_install_folder(os.path.dirname(path)))


@functools.cache
def _is_below_install_folder(folder: str) -> bool:
    """Whether it is in a folder that `pip install --target` has filled."""
    roots = (root for root in sys.path if root and folder.startswith(root + os.sep))
    name = glob.escape
    return any(
        glob.glob(f"{name(root)}/{name(folder[len(root) + 1 :].split(os.sep)[0])}-*.dist-info")
        for root in roots
    )


@functools.lru_cache(maxsize=4096)
def _scan_source(source: bytes, package: str) -> Scan:
    try:
        return scan(compile(source, "", "exec", dont_inherit=True), package)
    except (SyntaxError, ValueError):  # If it is imported, the worker says so.
        return Scan(*[frozenset()] * 5)


def scan(code: types.CodeType, package: str | None) -> Scan:
    codes = [code]
    for each in codes:  # The loop also visits what it appends.
        codes += [value for value in each.co_consts if isinstance(value, types.CodeType)]
    return Scan(
        codes=frozenset(codes),
        names=frozenset(name for each in codes for name in each.co_names),
        texts=frozenset(text for each in codes for text in each.co_consts if type(text) is str),
        imports=frozenset(name for each in codes for name in _imports(each, package)),
        top_level_imports=frozenset(_imports(code, package)),
    )


def _imports(code: types.CodeType, package: str | None) -> Iterator[str]:
    if _IMPORT not in code.co_code[::2]:
        return
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opcode == _IMPORT:
            with contextlib.suppress(ImportError):
                name = importlib.util.resolve_name("." * level.argval + step.argval, package)
                yield name
                yield from (f"{name}.{member}" for member in members.argval or () if member != "*")
