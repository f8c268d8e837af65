"""On a worker: decodes a record batch, whose messages sources/arrow.cc has read or mapped."""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from headrace._base.errors import DataError
from headrace._formats.arrow.spill import Spill
from headrace._formats.blocks import Block, Exporter, has_python_columns
from headrace._formats.schemas import Columns
from headrace._storage import BlockReader, File


class Decoder(BlockReader):
    __name__ = "arrow"

    def __init__(
        self,
        storage_options: Mapping[str, Any] | None,
        files: Iterable[File],
        schemas: Sequence[bytes],
        columns: Columns,
    ) -> None:
        super().__init__(storage_options, files)
        self._schemas = schemas
        self._columns = columns
        self.makes_values = has_python_columns(columns.schema)

    def decode(
        self,
        file: int,
        number: int,
        messages: Sequence[tuple[int, int, object]],
        are_mapped: bool,
        heap_bytes_max: int | None,
        folder: bytes,
    ) -> Block:
        """See BlockReader in pipeline/host.h. A message is an address, a size and an owner."""
        if (batch := self._spill.get(number)) is not None:
            return self._exporter.export(batch, 0)
        buffers = [pa.foreign_buffer(*message) for message in messages]
        try:
            batch = self._read(self._schemas[file], buffers)
            heap_bytes = _bytes_outside(batch, buffers if are_mapped else [])
            if not are_mapped and _bytes_outside(batch, buffers) < heap_bytes:
                heap_bytes = max(heap_bytes, sum(map(len, buffers)))  # A view keeps all alive.
            if heap_bytes_max is not None and heap_bytes > heap_bytes_max:
                batch.validate(full=True)
                batch, heap_bytes = self._spill.put(number, batch, os.fsdecode(folder)), 0
        except (pa.ArrowException, OSError, StopIteration) as error:
            raise DataError(f"it is damaged: {str(error).strip()}") from None
        return self._exporter.export(batch, heap_bytes)

    def _read(self, schema: bytes, messages: list[Any]) -> Any:
        if schema not in self._options_by_schema:
            stored, names = pa.ipc.open_stream(schema).schema.names, {*self._columns.schema.names}
            wanted = [number for number, name in enumerate(stored) if name in names]
            options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=wanted or [0])
            self._options_by_schema[schema] = options
        stream = pa.PythonFile(_Joined([pa.py_buffer(schema), *messages]), "r")
        reader = pa.ipc.open_stream(stream, options=self._options_by_schema[schema])
        batch = reader.read_next_batch()
        # Converting a column trusts its offsets.
        batch.validate(full=self._columns.converts(batch.schema))
        return self._columns.conform(batch, {})

    @functools.cached_property
    def _options_by_schema(self) -> dict[bytes, Any]:
        return {}

    @functools.cached_property
    def _exporter(self) -> Exporter:
        return Exporter(self._columns.schema, converts_whole_columns=False)

    @functools.cached_property
    def _spill(self) -> Spill:
        return Spill()


class _Joined:
    """A stream of some buffers, from which pyarrow reads without a copy. No read spans two."""

    closed = False

    def __init__(self, buffers: list[Any]) -> None:
        self._buffers = buffers[::-1]

    def read_buffer(self, count: int) -> Any:
        if not self._buffers:
            return b""
        if count >= len(buffer := self._buffers.pop()):
            return buffer
        self._buffers.append(buffer.slice(count))
        return buffer.slice(0, count)

    def read(self, count: int) -> bytes:
        return bytes(self.read_buffer(count))

    def close(self) -> None:
        self._buffers.clear()


def _bytes_outside(batch: Any, messages: Sequence[Any]) -> int:
    spans = [(message.address, message.address + message.size) for message in messages]
    inside = sum(
        buffer.size
        for column in batch.columns
        for buffer in _buffers_of(column)
        if buffer is not None and any(start <= buffer.address < end for start, end in spans)
    )
    return max(int(batch.get_total_buffer_size()) - inside, 0)


def _buffers_of(array: Any) -> list[Any]:
    """Without those of dictionaries within it."""
    own: list[Any] = array.buffers()
    return own + _buffers_of(array.dictionary) if pa.types.is_dictionary(array.type) else own
