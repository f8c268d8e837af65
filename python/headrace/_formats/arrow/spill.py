"""Keeps decoded record batches on disk, where reading a few rows of one is cheap."""

import mmap
import os
import tempfile
import threading
import weakref
from typing import Any

import pyarrow as pa

from headrace._base.errors import ResourceExhausted

_FIRST_FILE_BYTES = 2**28
_ALIGNMENT = 64


class Spill:
    """Its files have no name, so they go when the process does. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: dict[int, Any] = {}
        self._descriptor = -1
        self._mapped: Any = pa.py_buffer(
            b""
        )  # Of the newest file, which has holes from `_used` on.
        self._used = 0

    def get(self, number: int) -> Any:
        """None if the batch has not been put here."""
        stream = self._kept.get(number)
        return None if stream is None else pa.ipc.open_stream(stream).read_next_batch()

    def put(self, number: int, batch: Any, folder: str) -> Any:
        """Returns an equal batch that reads the disk."""
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        stream = memoryview(sink.getvalue())
        try:
            descriptor, offset, mapped = self._reserve(len(stream), folder)
            while stream:
                written = os.pwrite(descriptor, stream, offset)
                stream, offset = stream[written:], offset + written
        except OSError as error:
            raise ResourceExhausted(
                "a shuffle keeps compressed, converted or remote record batches on disk, and "
                f"cannot write to {folder}: {error.strerror}; cache_dir= chooses another folder"
            ) from None
        self._kept[number] = mapped
        return self.get(number)

    def _reserve(self, size: int, folder: str) -> tuple[int, int, Any]:
        """Each file is twice the size of the one before, so that there are few to hold open."""
        with self._lock:
            if self._used + size > len(self._mapped):
                room = max(size, 2 * len(self._mapped), _FIRST_FILE_BYTES)
                os.makedirs(folder, mode=0o700, exist_ok=True)
                with tempfile.TemporaryFile(dir=folder) as file:
                    file.truncate(room)
                    self._mapped = pa.py_buffer(mmap.mmap(file.fileno(), room, prot=mmap.PROT_READ))
                    self._descriptor, self._used = os.dup(file.fileno()), 0
                weakref.finalize(self, os.close, self._descriptor)
            offset = self._used
            self._used += -(-size // _ALIGNMENT) * _ALIGNMENT
            return self._descriptor, offset, self._mapped.slice(offset, size)
