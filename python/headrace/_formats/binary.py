"""Sources for TFRecord files and WebDataset archives."""

import base64
from collections.abc import Iterable, Mapping
from typing import Unpack

from headrace._base import arguments as check
from headrace._datasets.dataset import Dataset
from headrace._formats import files, records
from headrace._formats.types import by_name


def tfrecord(pattern: files.Pattern, **options: Unpack[records.Options]) -> Dataset:
    """The bytes of each record of TFRecord files, for `parse_example`. Checksums are verified."""
    return records.from_files("tfrecord", pattern, {}, options)


def webdataset(
    pattern: files.Pattern,
    *,
    fields: str | Iterable[str] | None = None,
    fill: Mapping[str, bytes | None] | None = None,
    **options: Unpack[records.Options],
) -> Dataset:
    """`{"__key__": str, extension: bytes}` for each run of tar members that share a name.

    `fields` lists the extensions to keep, such as `["jpg;png", "cls"]`, where "jpg;png" is the
    first of these that a sample has. Each sample must have them all, but for those that `fill` maps
    to the content of a missing member.
    """
    if isinstance(fields, Iterable):
        fields = [fields] if isinstance(fields, str) else list(fields)
    given = {"fields": files.names("webdataset: fields", fields), "fills": describe_fills(fill)}
    return records.from_files("webdataset", pattern, given, options)


def describe_fills(fill: object) -> list[dict[str, str]]:
    fills = []
    for field, content in by_name("webdataset: fill", fill).items():
        fills.append({"field": field})
        if isinstance(content, bytes):
            fills[-1]["content"] = base64.b64encode(content).decode()
        elif content is not None:
            raise check.wrong_type(f"webdataset: fill[{field!r}]", "bytes or None", content)
    return fills
