"""The trainer's working folder, variables and packages, as a job's process gets them."""

import contextlib
import dataclasses
import importlib.metadata
import importlib.util
import os
import sys
from collections.abc import Collection, Iterable, Iterator
from typing import Any, Literal

from headrace import _core
from headrace._base.errors import FailedPrecondition, ModuleError, NotFound
from headrace._code import modules

# Who runs a job: the trainer's own processes, a pool for this trainer, or one for several.
WorkerScope = Literal["local", "own", "shared"]

TOKEN = "HEADRACE_TOKEN"

_JOB_VARIABLES = (
    *("WORLD_SIZE", "GROUP_WORLD_SIZE", "ROLE_WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"),
    *("SLURM_NTASKS", "SLURM_NPROCS", "SLURM_NNODES", "HOROVOD_SIZE"),
)
_RANK_VARIABLES = (
    *("RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK", "NODE_RANK", "ROLE_RANK"),
    *("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "JOB_COMPLETION_INDEX", "TF_CONFIG"),
    *("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    *("PMI_RANK", "PMIX_RANK", "HOROVOD_RANK", "HOROVOD_LOCAL_RANK"),
)
LAUNCHER_VARIABLES = _JOB_VARIABLES + _RANK_VARIABLES
# Globals of installed packages that scripts often change, with their defaults.
_SETTINGS = {
    ("PIL.ImageFile", "LOAD_TRUNCATED_IMAGES"): False,
    ("PIL.Image", "MAX_IMAGE_PIXELS"): 2**30 // 12,
    ("PIL.PngImagePlugin", "MAX_TEXT_CHUNK"): 2**20,
}
# Those through which users' code reaches files and variables.
_OS_LIBRARIES = {
    *("headrace", "os", "collections"),
    *("posixpath", "genericpath", "pathlib", "glob", "shutil"),
}


def changed_settings() -> tuple[dict[tuple[str, str], Any], str | None]:
    """`settings` and `dtype`, as an Environment has them."""
    found = {key: modules.attribute(*key) for key in _SETTINGS if key[0] in sys.modules}
    settings = {key: value for key, value in found.items() if value != _SETTINGS[key]}
    torch = sys.modules.get("torch")
    dtype = str(torch.get_default_dtype()).removeprefix("torch.") if torch else None
    return settings, None if dtype == "float32" else dtype


def worker_variables() -> dict[str, str]:
    """This process's environment, changed so that every worker computes the same values.

    It lacks the token, which users' code and its subprocesses would inherit.
    """
    # Workers already fill the CPUs, so libraries' own thread pools would only contend.
    variables = {"OMP_NUM_THREADS": "1", **os.environ, "PYTHONHASHSEED": "0"}
    variables.pop(TOKEN, None)
    return variables


@dataclasses.dataclass(frozen=True)
class Environment:
    is_local: bool
    folder: str
    variables: dict[str, str]
    withheld: list[str]  # Variables that differ between the ranks that share the job.
    packages: dict[str, str | None]  # The installed ones that the code uses, with their versions.
    required: list[str]  # Those of them that it cannot do without.
    settings: dict[tuple[str, str], Any]  # Those of _SETTINGS that have been changed.
    dtype: str | None  # PyTorch's default, likewise.

    @classmethod
    def here(
        cls,
        scope: WorkerScope,
        used: Iterable[str],
        required: Iterable[str],
        texts: Collection[str],
    ) -> "Environment":
        """`texts` are the strings in the code, among them the names of variables that it reads."""
        changed = changed_settings()
        if scope == "local":
            return cls(True, os.getcwd(), worker_variables(), [], {}, [], *changed)
        present = [name for name in LAUNCHER_VARIABLES if name in os.environ]
        withheld = [name for name in present if scope == "shared" and name in _RANK_VARIABLES]
        names = [*present, *(name for name in _variables_set_by_script() if name in texts)]
        variables = {name: os.environ[name] for name in names if name not in withheld}
        packages = {name: version_of(name) for name in sorted(used) if _is_findable(name)}
        required = sorted({*required} & {*packages})
        return cls(False, os.getcwd(), variables, withheld, packages, required, *changed)

    @classmethod
    def of_all_ranks(
        cls, used: Iterable[str], required: Iterable[str], texts: Collection[str]
    ) -> "Environment":
        """What must be equal for ranks to take batches from each other's own processes."""
        shared = cls.here("shared", used, required, texts)
        named = sorted(os.environ.keys() & {*texts} - {TOKEN, *_RANK_VARIABLES})
        variables = shared.variables | {name: os.environ[name] for name in named}
        return dataclasses.replace(shared, variables=variables)

    def enter(self) -> None:
        """On a worker, before the job's imports."""
        if self.is_local:
            os.environ.clear()
        os.environ.update(self.variables)
        if self.is_local and self.withheld:
            self._watch_rank_variables()
        for name, theirs in self.packages.items():
            if not _is_findable(name):
                if name in self.required:
                    raise missing(name, theirs)
            elif theirs and (ours := version_of(name)) and modules.top(ours) != modules.top(theirs):
                raise ModuleError(
                    f"it has {name} {ours}, and the trainer {theirs}; install one major version on "
                    "both"
                )
        with contextlib.suppress(ImportError):  # The stages do not use it, then.
            if self.dtype:
                torch = importlib.import_module("torch")
                torch.set_default_dtype(getattr(torch, self.dtype))
        for (module, key), value in self.settings.items():
            with contextlib.suppress(ImportError):
                setattr(importlib.import_module(module), key, value)

    def guard_rank_variables(self) -> None:
        """On a worker, after the job's imports: makes it an error to read a withheld variable."""
        if self.is_local or not (withheld := self.withheld):
            return

        class Guarded(type(os.environ)):  # type: ignore[misc]
            def __getitem__(self, name: str) -> Any:
                if name in withheld and not _is_importing():
                    raise FailedPrecondition(
                        f"a stage reads {name}, but several trainers share this job's batches. "
                        "Leave the division to the Loader, or read it in the trainer and let the "
                        "stage refer to that value"
                    )
                return super().__getitem__(name)

        os.environ.__class__ = Guarded

    def _watch_rank_variables(self) -> None:
        """A rank's own process may read them, but from then on its batches are for no other."""
        watched = {*self.withheld}
        listed: dict[
            str, str
        ] = {}  # Libraries that go through all variables look up these objects.

        class Watched(type(os.environ)):  # type: ignore[misc]
            def __iter__(self) -> Iterator[str]:
                return (listed.setdefault(name, name) for name in super().__iter__())

            def __getitem__(self, name: str) -> Any:
                if name in watched and (
                    _is_users_call() or not (listed.get(name) is name or _is_importing())
                ):
                    watched.clear()
                    _core.refuse_peers(f"a stage reads {name}, which differs between the ranks")
                return super().__getitem__(name)

        os.environ.__class__ = Watched

    def refuse_relative_paths(self) -> None:
        """For a worker without the trainer's folder: a relative path not sent is a clear error."""

        def check(path: Any, must_exist: bool = False, is_listing: bool = False) -> None:
            if not isinstance(path, str | bytes | os.PathLike) or os.path.isabs(path):
                return
            is_partial = is_listing and not os.fsdecode(path).strip("./")
            is_here = not is_partial and os.access(path, os.F_OK)
            if is_here or not os.getcwd().endswith(self.folder):
                return
            # Libraries try names as paths first, such as a model's on a hub.
            if must_exist or _is_users_call():
                raise (NotFound if must_exist else FailedPrecondition)(
                    f"the path {os.fsdecode(path)!r} is relative to the trainer's working folder, "
                    f"{self.folder}, which this worker lacks; mount that, or send the file with "
                    "code="
                )

        def on_event(event: str, arguments: tuple[Any, ...]) -> None:
            if event in ("open", "os.mkdir"):
                check(arguments[0], must_exist=True)
            elif event in ("os.listdir", "os.scandir"):
                check(arguments[0] or ".", is_listing=True)

        def checking(stat: Any) -> Any:
            def checked(path: Any, **options: Any) -> Any:
                check(None if options.get("dir_fd") else path)
                return stat(path, **options)

            return checked

        sys.addaudithook(on_event)
        os.stat, os.lstat = checking(os.stat), checking(os.lstat)


def _is_users_call() -> bool:
    """Whether the nearest caller outside the standard library is not an installed package."""
    frame: Any = sys._getframe(1)
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _OS_LIBRARIES:
        frame = frame.f_back
    return frame is not None and not modules.is_installed(frame.f_code.co_filename)


def missing(name: str | None, version: str | None = None) -> ModuleError:
    has = f", of which the trainer has {version}" if version else ""
    return ModuleError(f"it has no module {name!r}{has}; install that there, or send it with code=")


def _variables_set_by_script() -> list[str]:
    with open("/proc/self/environ", "rb") as file:
        at_start = {*file.read().split(b"\0")}
    changed = (
        name for name, value in os.environb.items() if b"=".join((name, value)) not in at_start
    )
    return sorted({*map(os.fsdecode, changed)} - {TOKEN})


def _is_findable(name: str) -> bool:
    return name in sys.modules or (name.isidentifier() and bool(importlib.util.find_spec(name)))


def version_of(name: str) -> str | None:
    if isinstance(version := modules.attribute(name, "__version__"), str):
        return str.__str__(version)
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(name)
    return None


def _is_importing() -> bool:
    """Many libraries look at the rank when they are imported, to decide who logs."""
    frame: Any = sys._getframe()
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None
