"""Closes native objects at the end of a `with` block, of their owner or of the process."""

import os
import sys
import weakref
from collections.abc import Callable
from typing import Self


class Closing:
    """A context manager that calls `close`."""

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def at_end(owner: object, finish: Callable[[bool], None]) -> None:
    """Calls `finish` when `owner` is collected or this process ends, but never in a fork.

    It may be called twice. Its argument says whether it is multiprocessing that calls.
    """
    process = os.getpid()

    def call(by_multiprocessing: bool) -> None:
        if os.getpid() == process:
            finish(by_multiprocessing)

    weakref.finalize(owner, call, False)
    if helpers := sys.modules.get("multiprocessing.util"):
        # Its children may end without the interpreter's own exit handlers.
        helpers.Finalize(owner, call, (True,), exitpriority=0)
