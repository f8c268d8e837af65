"""What native objects need of a process that ends or forks."""

import os
import sys
import weakref
from collections.abc import Callable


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
