"""On the trainer: reads the footers of Parquet files, and lists their row groups."""

import concurrent.futures
import contextlib
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from headrace._base.errors import DataError
from headrace._base.paths import redact, redact_v1
from headrace._formats.parquet.file import Footer, Prefetched, open_parquet, read_footer
from headrace._formats.partitions import Partition
from headrace._formats.schemas import Columns, Unifier, columns_of
from headrace._storage import Client, File

_THREADS = 32


class RowGroup(str):
    """A split. As text it is its name, which errors show and loader states remember."""

    path: str
    size: int  # The file's.
    version: str  # The file's, as `File` has it.
    footer_checksum: int
    number: int
    rows: int
    first_row: int  # In its file.
    folders: Mapping[str, Any] = {}  # The columns that its file's folders give.

    @property
    def name_v1(self) -> str:
        """As states of version 1 remember it."""
        return redact_v1(self.path) + self[self.rindex(", row group ") :]


@dataclasses.dataclass(frozen=True)
class _Summary:
    """What is kept of a footer, which may be large."""

    name: str
    decompressed_bytes: int
    columns: list[tuple[str, Any]]
    groups: list[RowGroup]


def plan(
    files: Sequence[File],
    partitions: Sequence[Partition],
    unifier: Unifier,
    decompressed_bytes_max: int,
    storage_options: Mapping[str, Any] | None,
) -> tuple[Columns, list[RowGroup]]:
    """The columns to give, and at least one row group. There is a partition for each file."""
    client = Client(storage_options, files, is_listing=True)
    groups = []
    with contextlib.ExitStack() as stack:
        threads = concurrent.futures.ThreadPoolExecutor(_THREADS)
        stack.callback(threads.shutdown, wait=False, cancel_futures=True)
        for summary in threads.map(functools.partial(_summarize, client), files, partitions):
            if summary.decompressed_bytes > decompressed_bytes_max:
                raise DataError(
                    f"{summary.name} decompresses to {summary.decompressed_bytes} bytes; "
                    f"max_decompressed_bytes is {decompressed_bytes_max}"
                )
            unifier.add(summary.name, summary.columns)
            groups += summary.groups
    return unifier.columns(), [group for group in groups if group.rows] or groups[:1]


def _summarize(client: Client, file: File, partition: Partition) -> _Summary:
    name = redact(file.path)
    footer = read_footer(client.open(file), name)
    metadata = footer.metadata
    try:
        schema = open_parquet(pa.BufferReader(b""), metadata).schema_arrow
        columns = columns_of(schema)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DataError(f"{name} has a schema that pyarrow cannot read: {error}") from None
    stored = [*map(metadata.row_group, range(metadata.num_row_groups))]
    counts = [group.num_rows for group in stored]
    # Some writers leave the file's own count at 0. The pages then tell who is right.
    is_agreed = sum(counts) == metadata.num_rows or sum(counts) == _count_rows(footer, schema)
    if not is_agreed or min(counts, default=0) < 0:
        raise DataError(f"{name} has a damaged footer: its counts of rows disagree")
    partition = {key: value for key, value in partition.items() if key not in schema.names}
    columns += [(key, pa.scalar(value).type) for key, value in partition.items()]
    groups: list[RowGroup] = []
    for number, rows in enumerate(counts or [0]):
        group = RowGroup(f"{name}, row group {number} with {rows} rows")
        group.path, group.size, group.version = file.path, footer.file.size(), file.version
        group.footer_checksum, group.number, group.rows = footer.checksum, number, rows
        group.first_row = groups[-1].first_row + groups[-1].rows if groups else 0
        if partition:
            group.folders = partition
        groups.append(group)
    return _Summary(name, sum(group.total_byte_size for group in stored), columns, groups)


def _count_rows(footer: Footer, schema: Any) -> int | None:
    """Reads one column to its end. None if that fails."""
    try:
        with Prefetched(footer.file, ()) as source:
            return int(open_parquet(source, footer.metadata).scan_contents(schema.names[:1]))
    except (pa.ArrowException, OSError):
        return None
