"""On the trainer: pickles a pipeline's Python into constants of its job. See docs/formats.md."""

import contextlib
import dataclasses
import io
import os
import pickle
import sys
import types
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from headrace._base.errors import InvalidArgument, InvalidType
from headrace._base.pickling import Codec
from headrace._code import module_state, modules
from headrace._code.environment import Environment, WorkerScope
from headrace._code.pickler import CodePickler, path_to_unpicklable, try_pickling_global
from headrace._code.snapshot import Snapshot
from headrace._code.sorted_sets import SortingPickler
from headrace._code.user_code import CodeBundle, UserCode

VERSION = 2

_GENERATORS_MAX = 1000
_OWN_ARRAY_BYTES_MIN = 64 << 10  # Smaller buffers are joined into one constant.
_ALIGNMENT = 64
_IMPORT_BY_NAME = frozenset({"import_module", "__import__"})
_READ_ARGUMENTS = frozenset({"argv", "parse_args", "parse_known_args"})


@dataclasses.dataclass(frozen=True)
class Header:
    environment: Environment
    modules: dict[str, modules.Module]  # The user's own.
    search_path: list[str]
    in_place: list[str]  # Paths that the modules name, and that were too large to send.
    arguments: list[str] | None  # sys.argv, if the modules read it.
    # For each out-of-band buffer: its range in the joined bytes, or None if it is sent separately.
    spans: list[tuple[int, int] | None]


@dataclasses.dataclass
class _Dependencies:
    """The modules, names and strings that the stages use, directly or through imports."""

    own: set[str] = dataclasses.field(default_factory=set)
    installed: set[str] = dataclasses.field(default_factory=set)
    required: set[str] = dataclasses.field(default_factory=set)  # Top-level names.
    names: set[str] = dataclasses.field(default_factory=set)  # Of globals and attributes.
    texts: set[str] = dataclasses.field(default_factory=set)


class Bundler:
    """Bundles a loader's functions before each pass. Unchanged code gives equal constants."""

    def __init__(self, code: object = None) -> None:
        self._snapshot = Snapshot(code)
        self._own: set[str] = set()  # The user's modules that earlier bundles needed.
        self._sends_script = False  # Whether to send all of the script's globals.
        self._shared: list[Any] = []
        self._shared_digest = 0

    def pack(
        self, functions: Sequence[UserCode], scope: WorkerScope, *, is_shared: bool = False
    ) -> CodeBundle:
        """For a pool, or if it `is_shared` with peers, sets pickle alike in all processes."""
        own = modules.OwnModules(self._snapshot.is_left_out)
        kind = SortingPickler if is_shared or scope != "local" else CodePickler
        file, pickler, uses = self._pickle(functions, own, kind=kind)
        self._shared = pickler.shared
        self._shared_digest = _digest(self._shared)
        files, in_place = self._snapshot.take(own, uses.own, bool(uses.names & _IMPORT_BY_NAME))
        joined, arrays, spans = _join_small_buffers(pickler.buffers)
        imports = sorted(filter(_is_worth_importing, uses.installed))
        packages = {*map(modules.top, imports)} - {"headrace"}
        folders = {os.path.dirname(path) for path in files}
        search_path = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
        header = Header(
            environment=Environment.here(scope, packages, uses.required, uses.texts),
            modules={name: found for name in sorted(uses.own) if (found := own.find(name))},
            search_path=[
                entry
                for entry in search_path
                if scope == "local" or any(f"{f}/".startswith(f"{entry}/") for f in folders)
            ],
            in_place=in_place,
            arguments=sys.argv if uses.names & _READ_ARGUMENTS else None,
            spans=spans,
        )
        common = b""
        if is_shared and scope == "local":
            shared = Environment.of_all_ranks(packages, uses.required, uses.texts)
            common = pickle.dumps(dataclasses.replace(header, environment=shared, search_path=[]))
            guarded = dataclasses.replace(header.environment, withheld=shared.withheld)
            header = dataclasses.replace(header, environment=guarded)
        contents = (pickle.dumps(header), pickle.dumps(files), file.getbuffer(), joined)
        constants = [
            [VERSION, *sys.version_info[:2]],
            *(np.frombuffer(each, np.uint8) for each in contents),
            arrays,
        ]
        return CodeBundle(constants, imports, Codec(pickler.classes), common)

    def has_shared_memory_changed(self) -> bool:
        """Since the last bundle. PyTorch's forked workers would see such a change."""
        return _digest(self._shared) != self._shared_digest

    def generators(self, functions: Sequence[UserCode]) -> list[Any]:
        """The random generators that the functions hold. They need not be picklable."""
        found: list[Any] = []
        with contextlib.suppress(InvalidType):
            self._pickle(functions, modules.OwnModules(self._snapshot.is_left_out), found)
        return found

    def _pickle(
        self,
        functions: Sequence[UserCode],
        own: modules.OwnModules,
        generators: list[Any] | None = None,
        kind: type[CodePickler] = CodePickler,
    ) -> tuple[io.BytesIO, CodePickler, _Dependencies]:
        """Modules' states must precede the functions, but the functions show which are needed.

        So this pickles again until the set of modules stops growing.
        """
        while True:
            names = [name for name in own.loaded if name in self._own]
            imports = {each for name in names for each in own.scan(name).imports}
            by_name = module_state.library_objects({i for i in imports if not own.find(i)})
            reader = module_state.StateReader(own, by_name)
            states = {name: reader.read(name) for name in names}
            pickler = kind(file := io.BytesIO(), by_name)
            if generators is not None:
                generators.clear()
                pickler.generators = generators
            pickler.dump(_script_globals() if self._sends_script else {})
            pickler.dump({name: list(state) for name, state in states.items()})
            for node in (node for state in states.values() for node in state.values()):
                pickler.dump(node)
            first = len(pickler.code)
            pickler.dump(len(functions))
            for function in functions:
                _dump_function(pickler, function)
            uses = _find_dependencies(pickler, first, reader.needed, own)
            of_script = [each for each in pickler.code if each.__module__ in modules.SCRIPT_NAMES]
            needs_script = "__main__" in uses.installed or any(
                type(each) is types.FunctionType and modules.looks_up_by_name(each.__code__)
                for each in of_script
            )
            if uses.own <= self._own and needs_script <= self._sends_script:
                break
            self._sends_script |= needs_script
            self._own |= uses.own
        if len(pickler.generators) > _GENERATORS_MAX:
            raise InvalidArgument(
                f"the stages hold {len(pickler.generators):,} random generators, and at most "
                f"{_GENERATORS_MAX:,} can be reseeded for each sample; use random_map"
            )
        pickler.dump((list(pickler.classes), list(pickler.generators), of_script))
        uses.own |= self._own
        return file, pickler, uses


def _script_globals() -> dict[str, Any]:
    found = {k: v for k, v in vars(sys.modules["__main__"]).items() if not k.startswith("__")}
    return {name: value for name, value in found.items() if try_pickling_global(value)}


def _dump_function(pickler: CodePickler, function: UserCode) -> None:
    try:
        pickler.dump(function)
    except Exception as error:
        raise unsendable(function.name, [function.target, function.splits], error) from error


def unsendable(
    name: str, parts: Sequence[Any], error: BaseException, **options: Any
) -> InvalidType:
    """The error for the stage `name`. It points to the object in `parts` that cannot be pickled."""
    paths = (path_to_unpicklable(part, **options) for part in parts)
    path = next(filter(None, paths), "its contents")
    return InvalidType(
        f"{name} cannot be sent to workers, because of {path}: "
        f"{error}. Make open files, locks and connections on first use. If the trainer has made "
        "this one by reading a sample, reset it before the pass, or drop it in __getstate__"
    )


def _find_dependencies(
    pickler: CodePickler, first: int, needed: set[str], own: modules.OwnModules
) -> _Dependencies:
    """`pickler.code[first:]` belongs to the stages, and the rest to the modules' states."""
    uses = _Dependencies()
    wanted = pickler.modules | needed
    for place, function in ((n, f) for n, c in enumerate(pickler.code) for f in _functions_in(c)):
        home = str(function.__globals__.get("__name__"))
        is_ours = modules.top(home) == "headrace"
        if is_ours or own.find(home) or home not in pickler.modules:
            scan = modules.scan(function.__code__, function.__globals__.get("__package__"))
            wanted |= scan.imports
            if place >= first and not is_ours:
                uses.required |= {*map(modules.top, scan.imports)}
                uses.names |= scan.names & _IMPORT_BY_NAME
                uses.texts |= scan.texts
            uses.installed |= scan.imports if place >= first else set()
    uses.installed |= (pickler.modules | needed) - {"__main__"}
    uses.required |= {*map(modules.top, pickler.modules)}
    while new := {name for name in _with_parents(wanted) - uses.own if own.find(name)}:
        uses.own |= new
        for name in new:
            scan = own.scan(name)
            wanted |= scan.imports
            uses.names |= scan.names
            uses.texts |= scan.texts
            uses.installed |= scan.top_level_imports & sys.modules.keys()
            uses.installed |= scan.imports & {"__main__"}
        # `package.part.f()` needs a part that only the script may have imported.
        parts = (name.rpartition(".") for name in own.loaded)
        wanted |= {"".join(p) for p in parts if p[0] in uses.own and p[2] in uses.names}
        wanted |= {*own.loaded} if uses.names & _IMPORT_BY_NAME else set()
    uses.installed = {name for name in uses.installed if not own.find(modules.top(name))} - uses.own
    return uses


def _functions_in(code: Any) -> Iterator[types.FunctionType]:
    owners = code.__mro__ if isinstance(code, type) else ()
    for value in (code, *(value for owner in owners for value in vars(owner).values())):
        for each in (value, *module_state.wrapped(value).values()):
            if type(each) is types.FunctionType and each.__module__ == code.__module__:
                yield each


def _with_parents(names: set[str]) -> set[str]:
    return {name.rsplit(".", cut)[0] for name in names for cut in range(name.count(".") + 1)}


def _is_worth_importing(name: str) -> bool:
    """Whether the fork server should import the module before it forks the job's process."""
    package = modules.top(name)
    if package in sys.stdlib_module_names or package.startswith("__") or not package.isidentifier():
        return False
    return name in sys.modules or package not in sys.modules or package == "headrace"


def _join_small_buffers(
    buffers: list[memoryview],
) -> tuple[bytearray, list[Any], list[tuple[int, int] | None]]:
    joined, arrays = bytearray(), []
    spans: list[tuple[int, int] | None] = []
    for buffer in buffers:
        if buffer.nbytes >= _OWN_ARRAY_BYTES_MIN:
            arrays.append(np.frombuffer(buffer, np.uint8))
            spans.append(None)
        else:
            joined += bytes(-len(joined) % _ALIGNMENT)
            spans.append((len(joined), len(joined) + buffer.nbytes))
            joined += buffer
    return joined, arrays, spans


def _digest(buffers: list[Any]) -> int:
    digest = 0
    for buffer in buffers:
        digest = zlib.crc32(buffer, digest)
    return digest
