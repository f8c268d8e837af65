"""What every kind of remote storage offers, and the store for any protocol that fsspec knows."""

import abc
import asyncio
import concurrent.futures
import contextlib
import dataclasses
import functools
import re
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from typing import Any, TypeVar

from headrace._base.errors import DataError, NotFound, PermissionDenied
from headrace._base.paths import Entry, join, redact
from headrace._storage import versions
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


class FsspecStore(Store):
    """Uses only what every file system has."""

    def __init__(self, system: Any, policy: Policy) -> None:
        # Those without an event loop, such as FTP, may have one connection for all calls.
        super().__init__(system, policy, REQUESTS_MAX if system.async_impl else 1)

    async def get(self, url: str, start: int, end: int, is_first: bool) -> Reply:
        before = None
        if is_first:
            info = await self._call("info", url)
            if info.get("contentEncoding") == "gzip":
                raise DataError(
                    f"{redact(url)} is stored with Content-Encoding: gzip, so it cannot be read in "
                    "parts; remove that from its metadata"
                )
            before = size, version = info["size"], versions.of_info(info)
            if size is not None and start >= (end := min(end, size)):
                return Reply.of(b"", start, size, version)
        data = await self._call("cat_file", url, start=start, end=end)
        # Only a look afterwards tells which version the bytes came from.
        info = await self._call("info", url)
        if before not in (None, (info["size"], versions.of_info(info))):
            raise ConnectionError("it changed while it was read")
        if len(data) > end - start:
            raise ConnectionError(f"the server sent {len(data)} bytes in place of {end - start}")
        size = start if info["size"] is None and not data else info["size"]
        return Reply.of(data, start, size, versions.of_info(info))

    async def find(self, url: str) -> Entry:
        entry = await self._stat(url)
        # Hadoop, s3fs-fuse and others mark a folder with an empty object of its name.
        may_be_folder = not entry.is_folder and (entry.size == 0 or url.endswith("/"))
        if may_be_folder and await self._has_keys_below(url):
            return Entry(url, entry.name, True)
        return entry

    async def children(self, folder: str, prefix: str) -> AsyncIterator[Entry]:
        # A listing of many pages may take any time, so another request shows that the server is up.
        await self._stat(folder)
        listing = functools.partial(self._call, "ls", folder, detail=True)
        own_name = self.system._strip_protocol(folder).strip("/")
        for info in await self.persist(f"cannot list {folder}", listing, is_long=True):
            if (name := info["name"].strip("/")) != own_name:
                yield _entry(join(folder, name.rpartition("/")[2]), info)
            elif info["type"] == "directory" and info["name"].endswith("//"):
                raise DataError(f"cannot list {redact(folder)}: a name in it has a doubled slash")

    async def _stat(self, url: str) -> Entry:
        info = functools.partial(self._call, "info", url)
        return _entry(url, await self.persist(f"cannot read {url}", info))

    async def _has_keys_below(self, folder: str) -> bool:
        with contextlib.suppress(DataError, NotFound, PermissionDenied):
            return bool([entry async for entry in self.children(folder, "")])
        return False

    async def _call(self, method: str, url: str, **arguments: Any) -> Any:
        path = self.system._strip_protocol(url)
        if self.system.async_impl:
            return await getattr(self.system, f"_{method}")(path, **arguments)
        future: concurrent.futures.Future[Any] = concurrent.futures.Future()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    self.system.invalidate_cache()  # Some keep listings whatever they are told.
                    future.set_result(getattr(self.system, method)(path, **arguments))
                except Exception as error:
                    future.set_exception(error)

        # A stalled call in an executor's thread would keep the process from ending.
        threading.Thread(target=run, name="headrace-storage", daemon=True).start()
        return await asyncio.wrap_future(future)


def _entry(url: str, info: Mapping[str, Any]) -> Entry:
    name = url.rstrip("/").rpartition("/")[2]
    if info["type"] != "file":  # A link's size in a listing is that of its own text.
        return Entry(url, name, info["type"] == "directory")
    return Entry(url, name, False, info.get("size"), versions.of_info(info))
