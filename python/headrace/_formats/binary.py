"""Sources for TFRecord files and WebDataset archives."""

from collections.abc import Iterable
from typing import Unpack

from headrace._base import arguments
from headrace._base.errors import InvalidArgument
from headrace._datasets.dataset import Dataset
from headrace._formats import files

TFRECORD_EXTENSIONS = (".tfrecord", ".tfrecords", ".tfrec", ".tfr", ".record", ".records")
WEBDATASET_EXTENSIONS = (".tar", ".tgz", ".tzst")


def tfrecord(pattern: files.Pattern, **options: Unpack[files.Options]) -> Dataset:
    """The bytes of each record of TFRecord files, for `parse_example`. Checksums are verified."""
    return files.from_files("tfrecord", pattern, TFRECORD_EXTENSIONS, {}, options)


def webdataset(
    pattern: files.Pattern,
    *,
    fields: str | Iterable[str] | None = None,
    **options: Unpack[files.Options],
) -> Dataset:
    """`{"__key__": str, extension: bytes}` for each run of tar members that share a name.

    `fields` lists the extensions to keep, such as `["jpg", "cls"]`.
    """
    description = {"fields": [] if fields is None else _extensions(fields)}
    return files.from_files("webdataset", pattern, WEBDATASET_EXTENSIONS, description, options)


def _extensions(fields: str | Iterable[str]) -> list[str]:
    if not isinstance(fields, Iterable):
        raise arguments.wrong_type("fields", "a list of extensions", fields)
    names = [fields] if isinstance(fields, str) else list(fields)
    if not names:
        raise InvalidArgument("fields must name an extension, or be None for all")
    return [arguments.text("each of fields", name).removeprefix(".") for name in names]
