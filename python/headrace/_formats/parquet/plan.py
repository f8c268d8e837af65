"""On the trainer: reads the footers of Parquet files, and lists their row groups."""

import concurrent.futures
import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from headrace._base.errors import DataError, InvalidArgument
from headrace._base.paths import redact, redact_v1
from headrace._formats.parquet.file import open_parquet, read_footer
from headrace._formats.parquet.values import describe
from headrace._storage import Client, File

_THREADS = 32
_NAMES_SHOWN = 20


class RowGroup(str):
    """A split. As text it is its name, which errors show and loader states remember."""

    path: str
    size: int  # The file's.
    version: str  # The file's, as `File` has it.
    footer_checksum: int
    number: int
    rows: int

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
    fields: list[str] | None,
    decompressed_bytes_max: int,
    nesting_max: int,
    storage_options: Mapping[str, Any] | None,
) -> tuple[list[str], list[RowGroup]]:
    """The columns to read, and at least one row group."""
    client = Client(storage_options, files, is_listing=True)
    names = fields
    known: dict[str, tuple[str, str]] = {}  # Each column's type, and the file that showed it.
    groups = []
    with contextlib.ExitStack() as stack:
        threads = concurrent.futures.ThreadPoolExecutor(_THREADS)
        stack.callback(threads.shutdown, wait=False, cancel_futures=True)
        for summary in threads.map(lambda file: _summarize(client, file), files):
            if summary.decompressed_bytes > decompressed_bytes_max:
                raise DataError(
                    f"{summary.name} decompresses to {summary.decompressed_bytes} bytes; "
                    f"max_decompressed_bytes is {decompressed_bytes_max}"
                )
            present = [name for name, _ in summary.columns]
            if names is None:
                names = present
            elif fields is None and set(present) != set(names):
                raise _other_columns(redact(files[0].path), names, summary.name, present)
            _check_columns(summary, names, known, nesting_max)
            groups += summary.groups
    return names or [], [group for group in groups if group.rows] or groups[:1]


def _summarize(client: Client, file: File) -> _Summary:
    name = redact(file.path)
    footer = read_footer(client.open(file), name)
    metadata = footer.metadata
    try:
        schema = open_parquet(pa.BufferReader(b""), metadata).schema_arrow
        columns = [(field.name, field.type) for field in schema]
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DataError(f"{name} has a schema that pyarrow cannot read: {error}") from None
    stored = [*map(metadata.row_group, range(metadata.num_row_groups))]
    counts = [group.num_rows for group in stored]
    if sum(counts) != metadata.num_rows or min(counts, default=0) < 0:
        raise DataError(f"{name} has a damaged footer: its counts of rows disagree")
    groups = []
    for number, rows in enumerate(counts or [0]):
        group = RowGroup(f"{name}, row group {number} with {rows} rows")
        group.path, group.size, group.version = file.path, footer.file.size(), file.version
        group.footer_checksum, group.number, group.rows = footer.checksum, number, rows
        groups.append(group)
    return _Summary(name, sum(group.total_byte_size for group in stored), columns, groups)


def _check_columns(
    summary: _Summary, names: list[str], known: dict[str, tuple[str, str]], nesting_max: int
) -> None:
    types: dict[str, list[Any]] = {}
    for name, kind in summary.columns:
        types.setdefault(name, []).append(kind)
    for name in names:
        if name not in types:
            raise InvalidArgument(f"{summary.name} has no column {name!r}; it has {_some(types)}")
        if len(types[name]) > 1:
            raise DataError(f"{summary.name} has two columns called {name!r}")
        try:
            ours = describe(types[name][0], nesting_max - 1)
        except DataError as error:
            raise DataError(f"column {name!r} of {summary.name} {error}") from None
        if ours == "null":  # A writer that saw no value could not tell the type.
            continue
        theirs, other = known.setdefault(name, (ours, summary.name))
        if ours != theirs:
            raise DataError(
                f"column {name!r} is {theirs} in {other} but {ours} in {summary.name}; leave it "
                "out of fields=, or read the files as separate datasets"
            )


def _other_columns(first: str, names: list[str], second: str, present: list[str]) -> DataError:
    if not set(names) - set(present):
        first, names, second, present = second, present, first, names
    missing = _some([name for name in names if name not in present])
    return DataError(f"{second} lacks {missing}, which {first} has; choose columns with fields=")


def _some(names: Any) -> str:
    shown = [repr(name) for name in names]
    return ", ".join(shown[:_NAMES_SHOWN]) + (" and more" if len(shown) > _NAMES_SHOWN else "")
