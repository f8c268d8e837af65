"""What every kind of remote storage offers."""

import abc
import asyncio
import dataclasses
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any, TypeVar

from headrace._base.errors import DataError, NotFound
from headrace._base.paths import Entry
from headrace._storage.remote_retries import Policy, Retries

T = TypeVar("T")

REQUESTS_MAX = 64
_LONG_ATTEMPT_SECONDS = 1800.0


@dataclasses.dataclass
class Reply:
    """The start of an answer to a request for bytes."""

    read: Callable[[], Awaitable[bytes]]  # The next bytes; empty after the last.
    close: Callable[[], object]
    offset: int = 0  # Of the next byte in the file.
    size: int | None = None  # The file's.
    version: str = ""  # See versions.py.
    is_whole: bool = False  # The server sends the whole file, whatever range it is asked for.
    is_framed: bool = True  # Otherwise a broken connection looks like the end.

    @classmethod
    def of(cls, data: bytes, offset: int, size: int | None, version: str = "") -> "Reply":
        pieces = [b"", data]

        async def read() -> bytes:
            return pieces.pop()

        return cls(read, pieces.clear, offset, size, version)

    def place(self, content_range: str) -> None:
        match = re.fullmatch(r"bytes[ =](\d+)-\d+/(\d+|\*)", content_range.strip())
        if not match:
            raise ConnectionError(f"the server sent the range {content_range!r}")
        self.offset, self.size = int(match[1]), None if match[2] == "*" else int(match[2])


async def gather(works: Iterable[Awaitable[T]]) -> list[T]:
    """Runs many at a time, and stops at the first failure."""
    results: dict[int, T] = {}
    numbered = enumerate(works)

    async def take_turns() -> None:
        for number, work in numbered:
            results[number] = await work

    tasks = [asyncio.create_task(take_turns()) for _ in range(REQUESTS_MAX)]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
    return [results[number] for number in range(len(results))]


class Store(abc.ABC):
    """One fsspec file system. Its methods run on fsspec's event loop."""

    def __init__(self, system: Any, policy: Policy, requests_max: int = REQUESTS_MAX) -> None:
        self.system = system
        self.policy = policy
        self.turns = asyncio.Semaphore(requests_max)

    async def prepare(self, url: str) -> None:  # noqa: B027
        """Comes before `get`. Makes its own attempts."""

    @abc.abstractmethod
    async def get(self, url: str, start: int, end: int, is_first: bool) -> Reply:
        """One attempt. The reply may begin before `start`, and end before or after `end`.

        Unless it `is_first`, the caller knows the file's size and version.
        """

    @abc.abstractmethod
    async def find(self, url: str) -> Entry:
        """Raises NotFound for what does not exist. Makes its own attempts."""

    @abc.abstractmethod
    def children(self, folder: str, prefix: str) -> AsyncIterator[Entry]:
        """At least those whose names start with `prefix`. Makes its own attempts."""

    async def is_listed_as(self, url: str, version: str) -> bool:
        """Whether the file still has that version, though a reply named another. One attempt."""
        return False

    async def persist(
        self, what: str, attempt: Callable[[], Awaitable[T]], is_long: bool = False
    ) -> T:
        retries = Retries(self.policy)
        while True:
            try:
                async with (
                    retries.attempt(self.turns) as stall_seconds,
                    asyncio.timeout(_LONG_ATTEMPT_SECONDS if is_long else stall_seconds),
                ):
                    return await attempt()
            except Exception as error:
                await retries.pause_after(error, what)

    async def read_page(self, what: str, attempt: Callable[[], Awaitable[T]], is_first: bool) -> T:
        """Of a listing. A later page that is missing must not pass for a missing folder."""
        try:
            return await self.persist(what, attempt)
        except NotFound as error:
            if is_first:
                raise
            raise DataError(str(error)) from None
