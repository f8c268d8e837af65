"""Runs a pipeline in the caller's thread: for `workers=0`, and for `dataset[i]`."""

import contextlib
import json
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from headrace import _core
from headrace._base.pickling import LocalCodec
from headrace._code.bundle import Bundler
from headrace._code.user_code import UserCode
from headrace._worker import seeding, stages

_POLL_SECONDS = 0.0002  # For the reader's thread to pass a result on.


class Inline:
    """The user's own functions, not copies. They draw the same numbers as on workers."""

    def __init__(self, functions: Sequence[UserCode]) -> None:
        self._generators = Bundler().generators(functions) if functions else []
        self.codec = LocalCodec()
        self.stages = stages.make(functions, self.codec, self._generators)
        self._lock = threading.RLock()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with self._lock, seeding.restoring(self._generators):
            yield
        # Ctrl-C, or leaving the debugger, is no fault of a sample that skip_errors could drop.
        if (error := self.codec.interruption) is not None:
            self.codec.interruption = None
            raise error

    def step(self, attempt: Callable[[float], Any], run_task: Callable[[], bool]) -> Any:
        """Runs tasks until there are none, or `attempt` gives more than what it waits for."""
        while isinstance(result := attempt(_POLL_SECONDS), str):
            with self.running():
                if not run_task():
                    break
        return result


class Indexer:
    """Computes single outputs of a pipeline that has random access."""

    def __init__(
        self, pipeline: dict[str, Any], constants: Sequence[object], functions: Sequence[UserCode]
    ) -> None:
        self._inline = inline = Inline(functions)
        job = json.dumps({"pipeline": pipeline})
        self._outputs = _core.IndexedOutputs(job, [*constants], inline.stages, inline.codec)

    def get(self, index: int) -> Any:
        with self._inline.running():
            return self._outputs.get(index)

    def trace(self, index: int) -> list[str]:
        """See DescribeRows in pipeline/provenance.h."""
        with self._inline.running():
            return self._outputs.trace(index)
