"""On a worker: the rows of a row group."""

import copy
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from headrace import _core
from headrace._base.errors import DataError, Error, FailedPrecondition
from headrace._base.paths import is_url, redact
from headrace._formats.parquet.file import Footer, Prefetched, open_parquet, read_footer
from headrace._formats.parquet.plan import RowGroup
from headrace._formats.schemas import Columns
from headrace._formats.values import rows, values
from headrace._storage import Client, File

_BATCH_BYTES = 4 * 2**20
_FIRST_BATCH_ROWS = 16
_BATCH_ROWS_MAX = 1024
_FOOTERS_KEPT = 32


class Reader(Client):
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

    def __call__(self, group: RowGroup) -> Iterator[dict[str, Any]]:
        if not group.rows:
            return
        done = 0
        try:
            for batch in self._batches(group):
                for row in self._rows(batch, group):
                    yield row
                    done += 1
        except Error:
            raise
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"cannot read on from row {done}: {str(error).strip()}") from None
        if done != group.rows:
            raise DataError(f"it is damaged: {done} of its rows could be read")

    def _batches(self, group: RowGroup) -> Iterator[Any]:
        footer = self._footer(group)
        spans = self._spans(footer.metadata, group.number)
        row_bytes = footer.metadata.row_group(group.number).total_byte_size // group.rows
        count_max = min(max(_BATCH_BYTES // max(row_bytes, 1), 1), _BATCH_ROWS_MAX)
        path = group.path
        source = Prefetched(footer.file, spans) if is_url(path) else pa.OSFile(os.fsencode(path))
        with source:
            file = open_parquet(source, footer.metadata)
            # A footer does not tell how large a dictionary's values are once they are repeated.
            count = min(count_max, _FIRST_BATCH_ROWS)
            stored = {*file.schema_arrow.names}
            names = [name for name in self._names if name in stored]
            for batch in file.iter_batches(count, [group.number], names, use_threads=False):
                fitting = _BATCH_BYTES * len(batch) // max(batch.nbytes, 1)
                file.reader.set_batch_size(min(max(fitting, 1), count_max))
                yield batch

    def _rows(self, batch: Any, group: RowGroup) -> Iterator[dict[str, Any]]:
        """Fails at the row that is at fault."""
        if batch.nbytes <= self._record_bytes_max:
            try:
                whole = self._columns.conform(batch, group.folders) if self._columns else batch
                converted = rows(self._names, [_values(whole, name) for name in self._names])
            except DataError:
                if len(batch) == 1:
                    raise
            else:
                yield from converted
                return
        if len(batch) == 1:
            raise DataError(
                f"the row has {batch.nbytes} bytes; max_record_bytes is {self._record_bytes_max}"
            )
        yield from self._rows(batch[: len(batch) // 2], group)
        yield from self._rows(batch[len(batch) // 2 :], group)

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


def _values(batch: Any, name: str) -> list[Any]:
    try:
        return values(batch.column(name))
    except (pa.ArrowException, ValueError, OverflowError) as error:
        raise DataError(f"column {name!r} has a bad value: {error}") from None
