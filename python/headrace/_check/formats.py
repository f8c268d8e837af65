"""Tells the format of a file, for `headrace check`."""

import re
from collections.abc import Callable
from typing import Any

from headrace._base.errors import DataError
from headrace._base.paths import redact, split_query
from headrace._formats import binary, image_folder, parquet, text

EXTENSIONS: dict[str, tuple[str, ...]] = {
    "tfrecord": binary.TFRECORD_EXTENSIONS,
    "webdataset": binary.WEBDATASET_EXTENSIONS,
    "text_lines": text.TEXT_EXTENSIONS,
    "jsonl": text.JSONL_EXTENSIONS,
    "csv": text.CSV_EXTENSIONS,
    "parquet": parquet.EXTENSIONS,
    "image": image_folder.EXTENSIONS,
}
HEAD_BYTES = 12

_AFTER_EXTENSION = re.compile(r"([-_.]\d+-of-\d+|\.(gz|gzip|zst|zstd|zlib|z))+$")


def by_name(path: str) -> str | None:
    name = _AFTER_EXTENSION.sub("", split_query(path)[0].lower())
    return next((kind for kind, endings in EXTENSIONS.items() if name.endswith(endings)), None)


def by_content(path: str, head: bytes, first_as: Callable[[str], list[Any]]) -> str:
    """`first_as(format)` reads one record. A table cannot be told from other text."""
    if head.startswith(b"PAR1"):
        return "parquet"
    if image_folder.HEAD.match(head):
        return "image"
    for kind in ("tfrecord", "webdataset"):
        try:
            first_as(kind)
        except DataError:
            continue
        return kind
    for line in first_as("text_lines"):
        if isinstance(line, DataError) or "\0" in line:
            raise DataError(f"{redact(path)}: its format cannot be told; pass --format")
        if line.lstrip().startswith("{"):
            return "jsonl"
    return "text_lines"
