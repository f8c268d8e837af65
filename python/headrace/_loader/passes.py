"""The iterator over one epoch of a loader."""

import functools
from collections.abc import Callable
from typing import Any, Self

from headrace import _core
from headrace._base.errors import Cancelled
from headrace._loader.connection import Connection, exit_if_program_ends


class Pass:
    __slots__ = ("_connection", "_current", "_next", "_on_end", "_on_interrupt")

    def __init__(
        self,
        connection: Connection,
        current: _core.Pass,
        on_interrupt: Callable[[], None],
        on_end: Callable[[], None],
    ) -> None:
        self._connection = connection
        self._current = current
        self._on_interrupt = on_interrupt
        self._on_end = on_end
        self._next = connection.reader.next

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        try:
            result = self._next(self._current, 0)
            if isinstance(result, str):
                result = self._connection.wait(functools.partial(self._next, self._current))
        except KeyboardInterrupt:
            self._on_interrupt()
            raise
        except Cancelled:
            exit_if_program_ends()
            raise
        if result:
            return result[0]
        self._on_end()
        raise StopIteration
