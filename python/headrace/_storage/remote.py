"""Reaches URLs through fsspec, and reads ranges of their bytes whatever the network does."""

import asyncio
import concurrent.futures
import copy
import functools
import logging
import re
import threading
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from headrace._base.errors import Cancelled, Error, FailedPrecondition, InvalidArgument, ModuleError
from headrace._base.paths import is_http, redact
from headrace._storage import remote_failures as failures
from headrace._storage import versions
from headrace._storage.remote_buckets import GcsStore, S3Store
from headrace._storage.remote_retries import Outage, Policy, Retries
from headrace._storage.remote_store import FsspecStore, Reply, Store, gather

T = TypeVar("T")

_PACKAGES = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs", "az": "adlfs"}
_PACKAGES |= {"http": "aiohttp", "https": "aiohttp", "abfs": "adlfs"}
_PACKAGES |= {"hf": "aiohttp huggingface_hub"}
WAIT_SECONDS = 0.2  # Between looks at whether a read is still wanted.
_WASTED_BYTES_MAX = 4 * 2**20
_SMALL_FILE_BYTES = 2**20  # The cache fetches such a file whole, with or without ranges.


class Storage:
    """The stores that one source's `storage_options` lead to. Thread-safe.

    Their connections close when it is dropped. `pins` has the commits of repositories of the Hub.
    """

    def __init__(
        self,
        options: Mapping[str, Any] | None,
        is_listing: bool = False,
        pins: Mapping[str, str] | None = None,
        outage: Outage | None = None,
    ) -> None:
        self._policy = Policy(options or {}, is_listing, outage or Outage())
        self._options = {k: v for k, v in (options or {}).items() if k != "retry_seconds"}
        self._pins = pins or {}
        self._stores: dict[str, Store] = {}
        self._lock = threading.Lock()

    def store(self, url: str) -> Store:
        """Not for the event loop's thread."""
        origin = _origin(url)
        with self._lock:
            if origin not in self._stores:
                self._stores[origin] = self._connect(url)
            return self._stores[origin]

    def _connect(self, url: str) -> Store:
        protocol = url.partition("://")[0].lower()
        if re.search(r"::\w+://", url):
            raise InvalidArgument(f"{redact(url)} is a chain of URLs, which is not supported")
        policy = copy.copy(self._policy)
        retries = Retries(policy)
        while True:
            try:
                return self._make_store(url, protocol, policy)
            except Error:
                raise
            except ImportError as error:
                command = f"pip install fsspec {_PACKAGES.get(protocol, '')}".rstrip()
                reason = "" if protocol in _PACKAGES else f" ({error})"
                raise ModuleError(f"to read {protocol}:// URLs, run `{command}`{reason}") from error
            except Exception as error:
                if not failures.is_failed_refresh(error):
                    reason = failures.describe(error, self._options)
                    raise InvalidArgument(f"cannot open {redact(url)} ({reason})") from None
                run(retries.pause_after(error, f"cannot open {url}"))

    def _make_store(self, url: str, protocol: str, policy: Policy) -> Store:
        import fsspec

        system = fsspec.get_filesystem_class(protocol)
        options = system._get_kwargs_from_urls(url) | self._options
        # A shared instance would answer from listings that it made earlier.
        options |= {"skip_instance_cache": True, "use_listings_cache": False}
        if is_http(url):
            from headrace._storage.remote_http import HttpStore

            return HttpStore(system(**HttpStore.with_defaults(options)), policy)
        library = system.__module__.partition(".")[0]
        if library == "huggingface_hub" and not url.startswith("hf://buckets/"):
            from headrace._storage.remote_hub import HubStore

            return HubStore(options, policy, self._pins)
        if library == "s3fs":
            return S3Store(system(**S3Store.with_defaults(options)), policy)
        if library == "gcsfs":
            return GcsStore(system(**GcsStore.with_defaults(options)), policy)
        return FsspecStore(system(**options), policy)


def _origin(url: str) -> str:
    return "/".join(url.split("/", 3)[:3])


def submit(work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
    """Starts it on fsspec's event loop."""
    from fsspec.asyn import get_loop

    return asyncio.run_coroutine_threadsafe(work, get_loop())


def run(work: Coroutine[Any, Any, T], is_cancelled: Callable[[], bool] = bool) -> T:
    future = submit(work)
    try:
        while not concurrent.futures.wait([future], WAIT_SECONDS).done:
            if is_cancelled():
                raise Cancelled("the read was cancelled")
        return future.result()
    finally:
        future.cancel()  # Also after Ctrl-C.


def run_all(
    works: Iterable[Coroutine[Any, Any, T]], is_cancelled: Callable[[], bool] = bool
) -> list[T]:
    """See `gather`. Draws from `works` on the event loop."""
    return run(gather(works), is_cancelled)


@functools.cache
def _warn_of_no_ranges(origin: str) -> None:
    logging.getLogger("headrace").warning(
        "headrace: %s ignores Range, so each read at random downloads its file from the start; "
        "give the loader a cache_dir= with room for the files, or use a server that has ranges",
        redact(origin),
    )


class RemoteFile:
    """One version of a file: any sign of another is a FailedPrecondition.

    `size` and `version` are as listed. Its methods run on the event loop.
    """

    def __init__(self, store: Store, url: str, size: int | None, version: str = "") -> None:
        self.url = url
        self.size = size
        self.version = ""  # As replies spell it.
        self._listed_version = version
        # Until this is known to hold, reads must not overlap in time.
        self.has_ranges = False
        self._store = store
        # Without ranges: the reply that the next read continues, and its bytes from `offset` on.
        self._kept: tuple[Reply, bytes] | None = None
        self._doubtful_end: int | None = None

    async def read(self, start: int, end: int) -> bytes:
        """Short only at the file's end."""
        pieces: list[bytes] = []
        position = start
        await self._store.prepare(self.url)
        retries = Retries(self._store.policy)
        while position < (end := self._within(end)):
            count = len(pieces)
            try:
                try:
                    async with retries.attempt(self._store.turns) as stall_seconds:
                        await self._attempt(position, end, pieces, stall_seconds)
                finally:
                    if len(pieces) > count:
                        position += sum(map(len, pieces[count:]))
                        retries.note_progress()
            except Exception as error:
                what = f"cannot read {redact(self.url)} at byte {position}"
                await retries.pause_after(error, what)
        return b"".join(pieces)

    async def read_ranges(self, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        """Reads them concurrently once the server is known to have ranges. Closes the file."""
        data: list[bytes] = []
        try:
            while len(data) < len(ranges) and not self.has_ranges:
                data.append(await self.read(*ranges[len(data)]))
            if ranges and not self.has_ranges and ranges[0][0] > _WASTED_BYTES_MAX:
                _warn_of_no_ranges(_origin(self.url))
            rest = ranges[len(data) :]
            return data + (await gather(self.read(*each) for each in rest) if rest else [])
        finally:
            await self.close()

    async def examine(self) -> tuple[int | None, str, bool] | None:
        """For the disk cache: its size, its version, and whether the server has ranges.

        None if the listing has told all that matters.
        """
        version = self._listed_version
        is_probed = not version or (is_http(self.url) and not self._is_small())
        if is_probed:
            try:
                await self.read(0, 1)
            finally:
                await self.close()
        await asyncio.sleep(versions.seconds_until_final(version or self.version))
        return (self.size, self.version, self.has_ranges or self._is_small()) if is_probed else None

    async def close(self) -> None:
        if self._kept:
            self._kept[0].close()
            self._kept = None

    def _is_small(self) -> bool:
        return self.size is not None and self.size < _SMALL_FILE_BYTES

    def _within(self, end: int) -> int:
        return end if self.size is None else min(end, self.size)

    async def _attempt(self, start: int, end: int, pieces: list[bytes], stall: float) -> None:
        """Adds to `pieces`, or finds the file's end, or raises."""
        if self._kept and self._kept[0].offset <= start:
            (reply, piece), self._kept = self._kept, None
        else:
            await self.close()
            async with asyncio.timeout(stall):
                reply = await self._store.get(self.url, start, end, not self.has_ranges)
            piece = b""
        try:
            await self._check(reply, start, stall)
            end = self._within(end)
            while reply.offset < end:
                if not piece:
                    async with asyncio.timeout(stall):
                        piece = await reply.read()
                if not piece:
                    self._note_end(reply, start)
                    return
                if wanted := piece[max(start - reply.offset, 0) : end - reply.offset]:
                    pieces.append(wanted)
                used = min(len(piece), end - reply.offset)
                reply.offset, piece = reply.offset + used, piece[used:]
            if reply.is_whole:
                await self.close()
                self._kept = reply, piece
        finally:
            if not self._kept or self._kept[0] is not reply:
                reply.close()

    async def _check(self, reply: Reply, start: int, stall: float) -> None:
        if reply.offset > start:
            raise ConnectionError(f"the server sent the bytes from {reply.offset} on")
        if reply.size is not None:
            self._note_size(reply.size)
        if versions.differ(self.version, reply.version):
            raise FailedPrecondition(f"{redact(self.url)} was replaced while it was being read")
        if not self.version and versions.differ(self._listed_version, reply.version):
            async with asyncio.timeout(stall):
                is_same = await self._store.is_listed_as(self.url, self._listed_version)
            if not is_same:
                raise FailedPrecondition(
                    f"{redact(self.url)} was replaced: its version was {self._listed_version} when "
                    f"it was listed, and is now {reply.version}"
                )
        self.version = self.version or reply.version
        self.has_ranges = not reply.is_whole and self.size is not None

    def _note_size(self, size: int) -> None:
        if self.size not in (None, size):
            raise FailedPrecondition(
                f"{redact(self.url)} has changed: it had {self.size} bytes, and now has {size}"
            )
        self.size = size

    def _note_end(self, reply: Reply, start: int) -> None:
        """The reply has ended before the bytes that were asked for."""
        if not reply.is_whole:
            if reply.offset > start:
                return  # A server may send less than the range.
        elif reply.is_framed:
            if reply.offset < start:
                raise FailedPrecondition(
                    f"{redact(self.url)} has changed: it ends at byte {reply.offset}"
                )
            self._note_size(reply.offset)
            return
        elif self.size is None and reply.offset >= start:
            # With no length to go by, the end is where two replies have ended.
            if self._doubtful_end == reply.offset:
                self.size = reply.offset
                return
            self._doubtful_end = reply.offset
        raise ConnectionError("the connection closed early")
