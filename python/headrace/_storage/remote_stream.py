"""Reads a remote file in order, and ahead of its reader."""

import collections
import concurrent.futures
import threading
import weakref
from collections.abc import Iterator

from headrace._storage.remote import WAIT_SECONDS, RemoteFile, submit

_AHEAD_BYTES_MAX = 256 * 2**20  # For all streams of the process.
_FIRST_BLOCK_BYTES = 64 * 2**10
_BLOCK_BYTES_MAX = 8 * 2**20
_BLOCKS_MAX = 4
_GROWTH = 4

_streams: "weakref.WeakSet[Stream]" = weakref.WeakSet()
_streams_lock = threading.Lock()


class Stream(Iterator[bytes]):
    """The file's bytes from `offset` on, with an empty chunk for each 0.2 s of waiting.

    The first request starts at once, and is the only one until a second chunk is asked for. Bytes
    after `ahead_until` are fetched only on demand. Dropping the stream ends its requests. After an
    error it only raises that error.
    """

    def __init__(
        self, file: RemoteFile, offset: int, ahead_until: int | None, first_bytes: int
    ) -> None:
        self._file = file
        self._offset = offset  # Of the first byte that has not been requested.
        self._ahead_until = ahead_until
        self._block_bytes = max(first_bytes, _FIRST_BLOCK_BYTES)
        self._blocks: collections.deque[concurrent.futures.Future[bytes]] = collections.deque()
        self._given = 0
        self.held_bytes = 0
        self._lengths: collections.deque[int] = collections.deque()
        self._error: BaseException | None = None
        self._release = weakref.finalize(self, _release, file, self._blocks)
        self._release.atexit = False
        with _streams_lock:
            _streams.add(self)
        self._request(is_needed=True)

    def __next__(self) -> bytes:
        if not self._release.alive:
            raise self._error or StopIteration
        if not self._blocks:
            self._request(is_needed=True)
        self._read_ahead()
        if not concurrent.futures.wait([self._blocks[0]], WAIT_SECONDS).done:
            return b""
        block = self._blocks.popleft()
        self.held_bytes -= self._lengths.popleft()
        self._error = block.exception()
        if self._error or not (chunk := block.result()):
            with _streams_lock:
                _streams.discard(self)
            self._release()
            raise self._error or StopIteration
        self._read_ahead()
        self._given += 1
        return chunk

    def _read_ahead(self) -> None:
        blocks_max = min(self._given, _BLOCKS_MAX if self._file.has_ranges else 1)
        while len(self._blocks) < blocks_max and self._request(is_needed=False):
            pass

    def _request(self, is_needed: bool) -> bool:
        with _streams_lock:
            held = [stream.held_bytes for stream in _streams]
        share = _AHEAD_BYTES_MAX // (_BLOCKS_MAX * len(held))
        length = min(self._block_bytes, max(share, _FIRST_BLOCK_BYTES))
        stops = [stop for stop in (self._file.size, self._ahead_until) if stop is not None]
        if not is_needed and (
            any(self._offset >= stop for stop in stops) or sum(held) + length > _AHEAD_BYTES_MAX
        ):
            return False
        self._block_bytes = min(_GROWTH * self._block_bytes, _BLOCK_BYTES_MAX)
        for stop in stops:
            if self._offset < stop <= self._offset + length:
                length, self._block_bytes = stop - self._offset, _FIRST_BLOCK_BYTES
        self._blocks.append(submit(self._file.read(self._offset, self._offset + length)))
        self._lengths.append(length)
        self.held_bytes += length
        self._offset += length
        return True


def _release(file: RemoteFile, blocks: collections.deque[concurrent.futures.Future[bytes]]) -> None:
    while blocks:
        blocks.pop().cancel()
    submit(file.close())
