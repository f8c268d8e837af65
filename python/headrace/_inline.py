"""Runs a pipeline in the caller's thread: for `workers=0`, and for `dataset[i]`."""

import contextlib
import json
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from headrace import _core
from headrace._code.shipment import Packer
from headrace._dataset import Dataset
from headrace._pickling import LocalCodec
from headrace._worker import seeding, stages

_POLL_SECONDS = 0.0002  # For the reader's thread to pass a result on.

_outputs: weakref.WeakKeyDictionary[Dataset, tuple["Inline", _core.IndexedOutputs]]
_outputs = weakref.WeakKeyDictionary()


class Inline:
    """The user's own functions, not copies. They draw the same numbers as on workers."""

    def __init__(self, dataset: Dataset) -> None:
        functions = dataset._marked_functions()
        self._generators = Packer().generators(functions) if functions else []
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


def output_of(dataset: Dataset, index: int) -> Any:
    if dataset not in _outputs:
        inline = Inline(dataset)
        job = json.dumps({"pipeline": {"source": dataset._source, "stages": dataset._stages}})
        made = _core.IndexedOutputs(job, [*dataset._constants], inline.stages, inline.codec)
        _outputs[dataset] = inline, made
    inline, outputs = _outputs[dataset]
    with inline.running():
        return outputs.get(index)
