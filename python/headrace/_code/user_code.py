"""A user's function in a pipeline, and the packed form in which a job carries such functions."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from headrace import _core
from headrace._base.pickling import Codec


@dataclasses.dataclass(frozen=True)
class UserCode:
    """A function or dataset of the user's that runs on workers. `kind` is the method, as "map"."""

    kind: str
    target: Any
    splits: Sequence[Any] = ()
    may_draw: bool = True  # Whether to seed the global random generators, which takes 8 us.
    is_final: bool = False  # Whether its result is sent before any more of the user's code runs.

    @property
    def name(self) -> str:
        target = getattr(self.target, "func", self.target)
        kind = "map" if self.kind == "fetch" else self.kind  # That is a DataLoader's.
        return f"{kind}({getattr(target, '__name__', type(target).__name__)})"


@dataclasses.dataclass(frozen=True)
class CachedCode(UserCode):
    """Its results are kept by `cache`, so it is an error if it draws random numbers."""

    may_be_skipped: bool = False  # Whether the pipeline has skip_errors.
    notes: str = ""  # The folder in which to note the files that it opens.


@dataclasses.dataclass(frozen=True)
class CodeBundle:
    """A pipeline's pickled Python. The default is for workers that have the functions already."""

    constants: list[object] = dataclasses.field(default_factory=lambda: [None])
    imports: list[str] = dataclasses.field(default_factory=list)
    codec: Codec = dataclasses.field(default_factory=Codec)
    common_header: bytes = b""  # See JobSpec in service/reader/job_spec.h.

    def put_into(self, job: _core.Job) -> _core.Job:
        return job.with_code(self.constants, self.imports, self.codec, self.common_header)
