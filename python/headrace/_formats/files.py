"""What the sources of all native formats share: their options, and their lists of files."""

import codecs
import collections
import dataclasses
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from headrace import _core, _storage
from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument
from headrace._base.paths import is_url
from headrace._code.user_code import UserCode
from headrace._datasets import versions
from headrace._datasets.dataset import Dataset, Json
from headrace._storage import File

Pattern = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

# Where iconv spells an encoding otherwise than Python.
_ICONV_SPELLINGS = {
    "-sig": "",
    "-le": "le",
    "-be": "be",
    "euc_": "euc-",
    "iso2022_": "iso-2022-",
    "mac-roman": "macintosh",
}


def common_options(options: Mapping[str, Any], encoding: object, max_depth: object) -> Json:
    """The fields of a Format message that all formats share. The core has their defaults."""
    limits = {
        name: check.byte_count(f"max_{name}", options[f"max_{name}"])
        for name in ("record_bytes", "decompressed_bytes")
        if f"max_{name}" in options
    }
    if max_depth is not None:
        limits["nesting"] = check.integer("max_depth", max_depth, 0, 2**32 - 1)
    return {"limits": limits, "encoding": _iconv_name(encoding)}


def names(name: str, value: object) -> list[str]:
    """For an option that lists names. In its message, an empty list stands for None."""
    if value is None:
        return []
    if isinstance(value, str) or not isinstance(value, Sequence):
        raise check.wrong_type(name, "a list of strings", value)
    if not value:
        raise InvalidArgument(f"{name} is empty; give it one name or more, or None for all")
    return [check.text(f"{name}: each", item) for item in value]


def column_names(fields: object) -> list[str] | None:
    """For the `fields` of a table."""
    if fields is None:
        return None
    if not isinstance(fields, list | tuple) or not all(isinstance(name, str) for name in fields):
        raise check.wrong_type("fields", "a list of column names", fields)
    if not fields:
        raise InvalidArgument("fields is empty")
    [(name, count)] = collections.Counter(fields).most_common(1)
    if count > 1:
        raise InvalidArgument(f"fields names {name!r} twice")
    return list(fields)


@dataclasses.dataclass(frozen=True)
class Listing:
    """The files of a source that the core reads."""

    kind: str
    files: list[File]
    storage_options: Mapping[str, Any] | None

    def open(self) -> list[_core.File]:
        return [*map(_storage.Client(self.storage_options, self.files).open, self.files)]

    def inspected(self, message: Json) -> Dataset:
        """For a source that reads its length from its files: see SourceKind::inspect."""
        with _storage.naming(self.kind):
            length, table = _core.inspect_files(json.dumps({self.kind: message}), self.open())
        return self.dataset(self.kind, message, {"length": length}, table)

    def dataset(self, field: str, message: Json, more: Json, table: object) -> Dataset:
        """`message` is that `field` of a Source message, and `more` has its other fields.

        The dataset's constants are the paths and `table`.
        """
        import numpy as np

        functions: tuple[UserCode, ...] = ()
        if any(is_url(file.path) for file in self.files):
            message = message | {"open": {"index": 0}}
            functions = (UserCode("flat_map", _storage.Opener(self.storage_options, self.files)),)
        paths = np.array([os.fsencode(file.path) for file in self.files], dtype=object)
        more = more | {"versions": versions.of_urls(self.kind, self.files, self.storage_options)}
        return Dataset({field: message} | more, (paths, table), functions)


def _iconv_name(encoding: object) -> str:
    """From any of Python's names to iconv's. Empty for None."""
    if encoding is None:
        return ""
    text = check.text("encoding", encoding)
    try:
        text = codecs.lookup(text).name
    except (LookupError, ValueError):
        raise InvalidArgument(f"encoding must be one such as 'cp1252', not {encoding!r}") from None
    for ours, theirs in _ICONV_SPELLINGS.items():
        text = text.replace(ours, theirs)
    return text
