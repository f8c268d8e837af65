"""What the sources of all native formats share: their options, and cutting files into splits."""

import dataclasses
import json
import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any, TypedDict

from headrace import _core, _storage
from headrace._base import arguments as check
from headrace._base.errors import InvalidType
from headrace._base.pickling import Codec
from headrace._code.user_code import UserCode
from headrace._datasets import sources
from headrace._datasets import versions as _versions
from headrace._datasets.dataset import Dataset, Json
from headrace._storage import File

Pattern = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

# Loader states refer to splits, so the rule that these make is part of their format.
_SPLIT_BYTES_MIN = 16 * 2**20
_SPLITS_WANTED = 256
# A file is cut if it is more than this share of the data. For some formats that takes a scan.
_SHARE_MAX = 1 / 16
_SHARE_MAX_WITH_SCAN = 1 / 4

_NOTICE_SECONDS = 5.0
_log = logging.getLogger("headrace")


class Options(TypedDict, total=False):
    """The keywords that all these sources take. docs/files.md has their meaning."""

    storage_options: Mapping[str, Any] | None
    split_bytes: int | str | None
    max_record_bytes: int | str
    max_decompressed_bytes: int | str


def from_files(
    kind: str,
    pattern: Pattern,
    extensions: tuple[str, ...],
    given: Json,
    options: Options,
    *,
    encoding: str | None = None,
    nesting: int = 64,
) -> Dataset:
    """`kind` is the source's name, and `given` the JSON form of its message in formats.proto."""
    import numpy as np

    described = describe_format(kind, given, options, encoding=encoding, nesting=nesting)
    storage_options = options.get("storage_options")
    files = _storage.list_files(kind, pattern, extensions, storage_options)
    spacing_of = _spacing(kind, described, options.get("split_bytes", "auto"), files)
    splits = [
        (number, -1 if file.size is None else file.size, *cut)
        for number, file in enumerate(files)
        for cut in [(0, 0), *_find_cuts(described, file, spacing_of(file), storage_options)]
    ]
    source: Json = {"paths": 0, "splits": 1, "format": described}
    functions: tuple[UserCode, ...] = ()
    if any(_storage.is_url(file.path) for file in files):
        source["open"] = {"index": 0}
        functions = (UserCode("flat_map", _storage.Opener(storage_options, files)),)
    paths = np.array([os.fsencode(file.path) for file in files], dtype=object)
    constants = (paths, np.array(splits, dtype=np.int64))
    ends = [
        next_[2] if next_[0] == this[0] else this[1] for this, next_ in pairwise([*splits, (-1,)])
    ]
    sizes = [end - split[2] for split, end in zip(splits, ends, strict=True)]
    versions = {"versions": _versions.of_urls(kind, files, storage_options)}
    return Dataset({"files": source} | sources.sized(sizes) | versions, constants, functions)


def describe_format(
    kind: str, given: Json, options: Options, *, encoding: str | None = None, nesting: int = 64
) -> Json:
    """The JSON form of a Format message."""
    for name in sorted(options.keys() - Options.__annotations__.keys()):
        raise InvalidType(f"{kind}() got an unexpected keyword argument {name!r}")
    record_bytes = options.get("max_record_bytes", "1GiB")
    decompressed_bytes = options.get("max_decompressed_bytes", "1TiB")
    limits = {
        "record_bytes": check.byte_count(f"{kind}: max_record_bytes", record_bytes),
        "decompressed_bytes": check.byte_count(
            f"{kind}: max_decompressed_bytes", decompressed_bytes
        ),
        "nesting": nesting,
    }
    return {kind: given, "limits": limits, "encoding": encoding or ""}


def open_records(
    described: Json, file: File, storage_options: Mapping[str, Any] | None
) -> _core.Records:
    """Reads a whole file in this process."""
    stage = _OpenHere(_storage.Opener(storage_options, [file]))
    return _core.Records(json.dumps(described), os.fsencode(file.path), file.size, stage)


@dataclasses.dataclass(frozen=True)
class _OpenHere:
    """An opener in the form of a worker's `Stage`, which would also seed the global generators."""

    opener: _storage.Opener
    name = "open"
    describe = str
    codec = Codec()

    def call(self, request: Any, _key: int) -> Callable[[int], tuple[bytes, ...]]:
        chunks: Iterator[bytes] = self.opener(request)
        return lambda _key: () if (chunk := next(chunks, None)) is None else (chunk,)


def _spacing(
    kind: str, described: Json, split_bytes: object, files: list[File]
) -> Callable[[File], int]:
    """How far apart a file's cuts are to be. Zero: it stays whole."""
    if split_bytes is None:
        return lambda _: 0
    if split_bytes == "auto":
        total = sum(file.size or 0 for file in files)
        spacing = max(_SPLIT_BYTES_MIN, total // _SPLITS_WANTED)
        share = _SHARE_MAX if _core.cuts_anywhere(json.dumps(described)) else _SHARE_MAX_WITH_SCAN
        size_min = max(2 * spacing, total * share)
    else:
        size_min = spacing = check.byte_count(f"{kind}: split_bytes", split_bytes)
    return lambda file: spacing if (file.size or 0) > size_min else 0


def _find_cuts(
    described: Json, file: File, spacing: int, storage_options: Mapping[str, Any] | None
) -> list[tuple[int, int]]:
    if not spacing:
        return []
    next_notice = time.monotonic() + _NOTICE_SECONDS

    def poll(offset: int) -> None:
        nonlocal next_notice
        if time.monotonic() >= next_notice:
            next_notice = time.monotonic() + 6 * _NOTICE_SECONDS
            _log.warning(
                "headrace: scanning %s to spread it over the workers (%.0f%% so far); "
                "split_bytes=None leaves it whole",
                _storage.redact(file.path),
                100 * offset / (file.size or 1),
            )

    return open_records(described, file, storage_options).find_cuts(spacing, poll)
