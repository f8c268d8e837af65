"""On the trainer: finds the record batches of Arrow files, and their common columns."""

import concurrent.futures
import contextlib
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from headrace import _core
from headrace._base.errors import DataError
from headrace._base.paths import redact
from headrace._formats.schemas import Columns, Unifier, columns_of
from headrace._storage import Client, File

_THREADS = 32
_ROWS = 0  # The kind of message: see formats/arrow/ipc_layout.h.


@dataclasses.dataclass(frozen=True)
class Table:
    rows: int
    columns: Columns
    schemas: list[bytes]  # Each file's schema message. Equal ones are one object.
    sizes: Any  # These two are as Source.Arrow in pipeline.proto has them.
    messages: Any
    distinct: dict[str, Any]  # Each different schema, by its first file's name.


def plan(
    files: Sequence[File], unifier: Unifier, storage_options: Mapping[str, Any] | None
) -> Table:
    client = Client(storage_options, files, is_listing=True)
    known: dict[bytes, bytes] = {}
    schemas, sizes, tables, distinct = [], [], [], {}
    with contextlib.ExitStack() as stack:
        threads = concurrent.futures.ThreadPoolExecutor(_THREADS)
        stack.callback(threads.shutdown, wait=False, cancel_futures=True)
        layouts = threads.map(functools.partial(_read_layout, client), files)
        for number, (size, schema, messages) in enumerate(layouts):
            if schema not in known:
                name = redact(files[number].path)
                unifier.add(name, _columns_of(name, schema))
                distinct[name] = pa.ipc.open_stream(schema).schema
            schemas.append(known.setdefault(schema, schema))
            sizes.append(size)
            tables.append(np.column_stack([np.full(len(messages), number), messages]))
    messages = np.concatenate(tables)
    rows = sum(messages[messages[:, 3] == _ROWS, 4].tolist())
    return Table(rows, unifier.columns(), schemas, np.array(sizes, np.int64), messages, distinct)


def _read_layout(client: Client, file: File) -> tuple[int, bytes, Any]:
    opened = client.open(file)
    try:
        return opened.size(), *_core.read_arrow_layout(opened)
    except DataError as error:
        raise DataError(f"{redact(file.path)}: {error}") from None


def _columns_of(name: str, schema: bytes) -> list[tuple[str, Any]]:
    try:
        fields = pa.ipc.open_stream(schema).schema
        str(fields)  # Fails unless the names at all depths are UTF-8.
        return columns_of(fields)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DataError(f"{name} has a schema that pyarrow cannot read: {error}") from None
