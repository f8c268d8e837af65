"""Sources for TFRecord files and WebDataset archives."""

from collections.abc import Iterable
from typing import Unpack

from headrace._datasets.dataset import Dataset
from headrace._formats import files, records


def tfrecord(pattern: files.Pattern, **options: Unpack[records.Options]) -> Dataset:
    """The bytes of each record of TFRecord files, for `parse_example`. Checksums are verified."""
    return records.from_files("tfrecord", pattern, {}, options)


def webdataset(
    pattern: files.Pattern,
    *,
    fields: str | Iterable[str] | None = None,
    **options: Unpack[records.Options],
) -> Dataset:
    """`{"__key__": str, extension: bytes}` for each run of tar members that share a name.

    `fields` lists the extensions to keep, such as `["jpg", "cls"]`.
    """
    if isinstance(fields, Iterable):
        fields = [fields] if isinstance(fields, str) else list(fields)
    given = {"fields": files.names("webdataset: fields", fields)}
    return records.from_files("webdataset", pattern, given, options)
