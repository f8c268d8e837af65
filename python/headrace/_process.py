"""What native objects need of a process that ends or forks."""

import os
import sys
import weakref
from collections.abc import Callable

from headrace._errors import InvalidArgument

# Whatever has gRPC running: its process, and its name for an error.
_networked: "weakref.WeakKeyDictionary[object, tuple[int, str]]" = weakref.WeakKeyDictionary()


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


def check_grpc() -> None:
    for process, what in list(_networked.values()):
        if process != os.getpid():
            raise InvalidArgument(
                f"this process was forked while a {what} was open, which gRPC does not survive; "
                f'close the {what.lower()} first, or start processes with the "spawn" method'
            )


def use_grpc(user: object, what: str) -> None:
    """Until `user` is collected or given to `leave_grpc`, forked children cannot."""
    check_grpc()
    _networked[user] = os.getpid(), what


def leave_grpc(user: object) -> None:
    _networked.pop(user, None)
