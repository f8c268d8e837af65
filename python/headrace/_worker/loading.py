"""In a job's process: makes stages from a code bundle. See headrace._code.bundle."""

import importlib
import io
import os
import pickle
import sys
import types
from typing import Any

from headrace._base.errors import Error, ModuleError, NotFound
from headrace._base.pickling import Codec
from headrace._code import environment, module_state
from headrace._code.bundle import VERSION, Header
from headrace._code.old_pickles import Unpickler
from headrace._code.user_code import UserCode
from headrace._worker import seeding, stages
from headrace._worker.code_cache import SnapshotImporter
from headrace._worker.second_import import protecting_files


def load(constants: list[Any]) -> list[stages.Stage]:
    seeding.seed_torch_on_import()
    seeding.seed(0)
    try:
        is_first_version = isinstance(constants[0], bytes)
        functions, classes, generators = (_load_v1 if is_first_version else _load)(*constants)
    except ModuleNotFoundError as error:
        raise environment.missing(error.name) from error
    return stages.make(functions, Codec(classes), generators)


def _load(versions: list[int], *constants: Any) -> tuple[list[UserCode], list[type], list[Any]]:
    if versions[0] != VERSION:
        raise ModuleError(f"the job's code has format version {versions[0]}, which is not known")
    _check_python(*versions[1:])
    header_bytes, archive, code, joined, arrays = constants
    header: Header = Unpickler(io.BytesIO(header_bytes)).load()
    header.environment.enter()
    importer = _enter_folders(header, archive)
    sys.argv = header.arguments or sys.argv
    apart = iter(arrays)
    buffers = [joined[slice(*span)] if span else next(apart) for span in header.spans]
    unpickler = Unpickler(io.BytesIO(code), buffers=buffers)
    script = sys.modules["__main__"] = sys.modules["__mp_main__"] = _Script("__main__")
    with protecting_files():
        vars(script).update(all_globals := unpickler.load())
        for name, keys in unpickler.load().items():
            assert importer
            _restore(name, keys, unpickler, importer)
    functions = [unpickler.load() for _ in range(unpickler.load())]
    classes, generators, of_script = unpickler.load()
    for each in of_script:
        vars(script).update({each.__name__: each} if each.__name__ == each.__qualname__ else {})
        getattr(each, "__globals__", {}).update(all_globals)
    header.environment.guard_rank_variables()
    return functions, classes, generators


class _Script(types.ModuleType):
    """The worker's `__main__`. It holds those globals of the trainer's script that were sent."""

    def __repr__(self) -> str:  # For pickle's error, which hides any other.
        return "the script, of which workers get only what the stages refer to; name it in a stage"


def _check_python(major: int, minor: int) -> None:
    if (major, minor) != sys.version_info[:2]:
        ours = ".".join(map(str, sys.version_info[:2]))
        raise ModuleError(f"it runs Python {ours}, and the trainer Python {major}.{minor}")


def _enter_folders(header: Header, archive: Any) -> SnapshotImporter | None:
    for path in header.in_place:
        if not os.path.exists(path):
            raise NotFound(
                f"it lacks {path}, which your code names and is too large to be sent unasked; "
                f'mount it, send it with code="{path}", or if no stage reads it pass code="!{path}"'
            )
    if header.environment.is_local:
        sys.path[:] = header.search_path
    folder = header.environment.folder
    has_folder = os.access(folder, os.X_OK)
    importer = None
    if header.modules or not has_folder or archive.tobytes() != pickle.dumps({}):
        importer = SnapshotImporter(archive, header.modules)
        importer.install()
        copies = (importer.root + entry for entry in header.search_path)
        sys.path[:0] = [copy for copy in copies if os.path.realpath(copy) == copy]
        if not has_folder:
            os.makedirs(folder := importer.root + folder, exist_ok=True)
            header.environment.refuse_relative_paths()
    os.chdir(folder)
    importlib.invalidate_caches()
    return importer


def _restore(name: str, keys: list[str], unpickler: Unpickler, importer: SnapshotImporter) -> None:
    try:
        module = importlib.import_module(name)
    except ImportError:  # If the stages do need it, they raise this again.
        module = None
    except SyntaxError as error:
        raise ModuleError(
            f"{name} was edited between its import and the first loader, and does not compile now "
            f"({error}); mend the file, and start the script again"
        ) from error
    except Error:
        raise
    except BaseException as error:
        raise ModuleError(
            f"importing {name} raised {error!r}. A worker imports your modules again. On a pool it "
            "has its own environment variables, and of your files those that were sent; code= "
            "adds others"
        ) from error
    if module:
        module_state.remove_deleted(module, keys)
    for key in keys:
        try:
            node = unpickler.load()
            if module:
                module_state.apply_state(module, key, node, importer.is_copy_of)
        except (Error, ModuleNotFoundError):
            raise
        except Exception as error:
            raise ModuleError(
                f"the global {name}.{key} was pickled, but cannot be unpickled: {error!r}. Give "
                "its class a __reduce__, or move it to a module that the stages do not import"
            ) from error


def _load_v1(data: bytes) -> tuple[list[UserCode], list[type], list[Any]]:
    """Format version 1, from an old journal. Modules are imported from the worker's own path."""
    bundle = Unpickler(io.BytesIO(data)).load()
    _check_python(*bundle.python)
    if os.access(bundle.folder, os.X_OK):
        os.chdir(bundle.folder)
    unpickler = Unpickler(io.BytesIO(bundle.code))
    functions = [unpickler.load() for _ in range(unpickler.load())]
    unpickler.load()
    return functions, unpickler.load(), []
