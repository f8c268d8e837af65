"""On a worker: the record batches of a row group."""

import copy
import functools
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from headrace import _core
from headrace._base.errors import DataError, Error, FailedPrecondition
from headrace._base.paths import is_url, redact
from headrace._formats.blocks import Block, Exporter, has_python_columns
from headrace._formats.parquet.file import Footer, Prefetched, open_parquet, read_footer
from headrace._formats.parquet.plan import RowGroup
from headrace._formats.schemas import Columns
from headrace._storage import BlockReader, File

# A shuffle has many row groups open, which then share the last of these.
_BATCH_BYTES_MIN = 2**20
_BATCH_BYTES_MAX = 4 * 2**20
_ALL_BATCHES_BYTES = 32 * 2**20
_BATCH_ROWS_MAX = 2**16
# A footer does not tell how large a dictionary's values are once they are repeated. So where rows
# vary in size, a few are read first, and never many at once.
_FIRST_VARYING_ROWS = 16
_VARYING_ROWS_MAX = 4096
_FOOTERS_KEPT = 32


class Reader(BlockReader):
    __name__ = "parquet"
    _columns: Columns | None = None  # For the pickles of earlier releases.

    def __init__(
        self,
        storage_options: Mapping[str, Any] | None,
        files: Iterable[File],
        columns: Columns,
        record_bytes_max: int,
    ) -> None:
        super().__init__(storage_options, files)
        self._columns = columns
        self._names: list[str] = columns.schema.names
        self._record_bytes_max = record_bytes_max
        self.makes_values = has_python_columns(columns.schema)

    def blocks(self, group: RowGroup) -> Iterator[Block]:
        """See BlockReader in pipeline/host.h."""
        exporter = self._exporter
        for batch in self.batches(group):
            exporter = exporter or Exporter(batch.schema, converts_whole_columns=True)
            yield exporter.export(batch, 0)

    def file_of(self, group: RowGroup) -> tuple[str, int]:
        return group.path, group.first_row

    def batches(self, group: RowGroup) -> Iterator[Any]:
        """They have the table's columns. An error comes at the row that is at fault."""
        if not group.rows:
            return
        done = 0
        try:
            for stored, size in self._stored_batches(group):
                for batch in self._conformed(stored, size, group):
                    yield batch
                    done += len(batch)
        except Error:
            raise
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"cannot read on from row {done}: {str(error).strip()}") from None
        if done != group.rows:
            raise DataError(f"it is damaged: {done} of its rows could be read")

    def _stored_batches(self, group: RowGroup) -> Iterator[tuple[Any, int]]:
        """Each with its bytes."""
        footer = self._footer(group)
        spans = self._spans(footer.metadata, group.number)
        path = group.path
        remote = copy.copy(footer.file)  # Other threads read the file's other row groups.
        source = Prefetched(remote, spans) if is_url(path) else pa.OSFile(os.fsencode(path))
        with source:
            file = open_parquet(source, footer.metadata)
            self._open_files.add(file)
            schema = file.schema_arrow
            kinds = dict(zip(schema.names, schema.types, strict=True))
            names = [name for name in self._names if name in kinds]
            if all(pa.types.is_primitive(kinds[name]) for name in names):
                row_bytes = sum(kinds[name].bit_width for name in names) // 8
                count = count_max = self._rows_that_fit(row_bytes, _BATCH_ROWS_MAX)
            else:
                row_bytes = footer.metadata.row_group(group.number).total_byte_size // group.rows
                count_max = self._rows_that_fit(row_bytes, _VARYING_ROWS_MAX)
                count = min(count_max, _FIRST_VARYING_ROWS)
            for batch in file.iter_batches(count, [group.number], names, use_threads=False):
                batch.validate()
                size = batch.get_total_buffer_size()
                file.reader.set_batch_size(
                    self._rows_that_fit(size // max(len(batch), 1), count_max)
                )
                yield batch, size

    def _rows_that_fit(self, row_bytes: int, count_max: int) -> int:
        share = _ALL_BATCHES_BYTES // max(len(self._open_files), 1)
        batch_bytes = min(max(share, _BATCH_BYTES_MIN), _BATCH_BYTES_MAX)
        return min(max(batch_bytes // max(row_bytes, 1), 1), count_max)

    @functools.cached_property
    def _open_files(self) -> weakref.WeakSet[Any]:
        return weakref.WeakSet()

    def _conformed(self, batch: Any, size: int, group: RowGroup) -> Iterator[Any]:
        if size <= self._record_bytes_max or batch.nbytes <= self._record_bytes_max:
            try:
                columns = self._columns
                whole = (
                    columns.conform(batch, group.folders) if columns else batch.select(self._names)
                )
            except DataError:
                if len(batch) == 1:
                    raise
            else:
                yield whole
                return
        if len(batch) == 1:
            raise DataError(
                f"the row has {batch.nbytes} bytes; max_record_bytes is {self._record_bytes_max}"
            )
        yield from self._conformed(batch[: len(batch) // 2], size, group)
        yield from self._conformed(batch[len(batch) // 2 :], size, group)

    @functools.cached_property
    def _exporter(self) -> Exporter | None:
        return (
            Exporter(self._columns.schema, converts_whole_columns=True) if self._columns else None
        )

    def _spans(self, metadata: Any, number: int) -> Iterator[tuple[int, int]]:
        """Where the wanted columns of a row group lie.

        column() ends the process if the footer is damaged there. So this runs only once pyarrow's
        reader, which raises instead, has looked at the same columns.
        """
        prefixes = tuple(f"{name}." for name in self._names)
        for index in range(metadata.num_columns):
            if f"{metadata.schema.column(index).path}.".startswith(prefixes):
                chunk = metadata.row_group(number).column(index)
                start = chunk.data_page_offset
                if chunk.has_dictionary_page and 0 < chunk.dictionary_page_offset < start:
                    start = chunk.dictionary_page_offset
                yield start, start + chunk.total_compressed_size

    def _footer(self, group: RowGroup) -> Footer:
        """A footer can be large, so the latest ones are kept for the file's other row groups."""
        changed = FailedPrecondition("the file has changed since parquet() listed it")
        path = group.path
        size, stamp = (group.size, 0) if is_url(path) else _core.stat_file(os.fsencode(path))
        if size != group.size:
            raise changed
        footer = self._footers(File(path, size, group.version), stamp)
        if footer.checksum != group.footer_checksum:
            raise changed
        return footer

    @functools.cached_property
    def _footers(self) -> Callable[[File, int], Footer]:
        # A cache that referred to `self` would keep it and its connections alive.
        client = copy.copy(self)
        client.outage = self.outage
        return functools.lru_cache(_FOOTERS_KEPT)(
            lambda file, _: read_footer(client.open(file), redact(file.path))
        )
