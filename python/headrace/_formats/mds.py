"""The source for MosaicML's MDS shards. Here their index.json is read."""

import dataclasses
import functools
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from headrace import _core
from headrace._base import arguments as check
from headrace._base.errors import DataError, InvalidArgument, NotFound
from headrace._base.paths import is_url, join, redact, split_query
from headrace._datasets.dataset import Dataset, Json
from headrace._datasets.file_list import FileList
from headrace._formats.files import Listing, names
from headrace._storage import Client, File, find_files, naming
from headrace._storage.patterns import locate

Pickles = Literal["refuse", "load", "leave out"]

EXTENSIONS = (".mds",)
INDEX_NAME = "index.json"
_INDEX_BYTES_MAX = 2**30


@dataclasses.dataclass(frozen=True)
class _Stored:
    """One of a shard's files, as index.json describes it."""

    path: str
    size: int


@dataclasses.dataclass(frozen=True)
class _Shard:
    samples: int
    columns: list[Json]
    raw: _Stored
    compressed: _Stored | None
    compression: str


def mds(
    folder: str | os.PathLike[str],
    *,
    fields: Sequence[str] | None = None,
    allow_pickle: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """A dict for each sample of a folder that MosaicML's `MDSWriter` wrote, with random access.

    `fields` chooses columns. JPEG and PNG columns give the files' bytes, for `decode_image`. A
    `pkl` column can run any code, so it is read only with `allow_pickle=True`.
    """
    root = locate("mds: folder", folder)
    root = (root if is_url(root) else os.path.abspath(root)).removesuffix("/" + INDEX_NAME)
    if split_query(root)[1]:
        raise InvalidArgument(f"mds: folder cannot have a query, as {redact(root)} does")
    pickles: Pickles = "load" if check.flag("mds: allow_pickle", allow_pickle) else "refuse"
    return of_folder(root, names("mds: fields", fields), pickles, storage_options)


def of_folder(
    root: str, wanted: Sequence[str], pickles: Pickles, storage_options: Mapping[str, Any] | None
) -> Dataset:
    """`root` is absolute, or a URL. If no column is `wanted`, all are."""
    [index] = find_files("mds", [join(root, INDEX_NAME)], storage_options)
    if not index:
        raise NotFound(
            f"mds: {redact(root)} has no {INDEX_NAME}; concatenate() joins several folders"
        )
    with naming("mds"):
        shards = _read_index(index, root, storage_options)
        columns = _choose(shards, wanted)
    for column in columns:
        column["is_left_out"] |= pickles == "leave out" and column["encoding"] == "pkl"
    message = {"paths": 0, "shards": 1, "columns": columns, "allows_pickles": pickles == "load"}
    with naming(f"mds: {redact(index.path)}"):
        _core.check_source(json.dumps({"mds": message}))
    files = _find_shards(shards, storage_options)
    rows = [
        (s.samples, s.raw.size, _packed_bytes(s, f)) for s, f in zip(shards, files, strict=True)
    ]
    by_file = dict(zip(files, rows, strict=True))
    return FileList(files, functools.partial(_of_files, message, by_file, storage_options)).source()


def _of_files(
    message: Json,
    rows: Mapping[File, tuple[int, int, int]],
    storage_options: Mapping[str, Any] | None,
    files: list[File],
) -> Dataset:
    import numpy as np

    table = np.array([rows[file] for file in files], np.int64)
    listing = Listing("mds", files, storage_options)
    return listing.dataset("mds", message, {"length": int(table[:, 0].sum())}, table)


def _read_index(index: File, root: str, storage_options: Mapping[str, Any] | None) -> list[_Shard]:
    path = redact(index.path)
    if (index.size or 0) > _INDEX_BYTES_MAX:
        raise DataError(f"{path} has more than {_INDEX_BYTES_MAX} bytes")
    text = Client(storage_options, [index]).open(index).read(0, index.size or _INDEX_BYTES_MAX)
    try:
        described = json.loads(text)
        if described["version"] != 2:
            raise ValueError(f"its version is {described['version']!r}, and not 2")
        if not described["shards"]:
            raise ValueError("it lists no shards")
        return [_parse_shard(shard, root) for shard in described["shards"]]
    except KeyError as error:
        raise DataError(f"{path} is no MDS index: it lacks {error}") from None
    except (TypeError, ValueError, RecursionError) as error:
        raise DataError(f"{path} is no MDS index: {error}") from None


def _parse_shard(shard: Json, root: str) -> _Shard:
    def stored(file: Json) -> _Stored:
        name = check.text("a basename", file["basename"])
        if name.startswith("/") or ".." in name.split("/"):
            raise ValueError(f"the shard {name!r} is outside its folder")
        return _Stored(join(root, name), check.integer("a shard's bytes", file["bytes"]))

    if shard["format"] != "mds":
        raise ValueError(f"a shard has the format {shard['format']!r}")
    lists = (shard[f"column_{what}"] for what in ("names", "encodings", "sizes"))
    columns = [
        {
            "name": check.text("a column's name", name),
            "encoding": check.text("a column's encoding", encoding),
            "size": None if size is None else check.integer("a column's size", size),
        }
        for name, encoding, size in zip(*lists, strict=True)
    ]
    if len({column["name"] for column in columns}) != len(columns):
        raise ValueError("it names a column twice")
    samples = check.integer("a shard's samples", shard["samples"], 0, 2**32 - 1)
    compressed = stored(shard["zip_data"]) if shard["zip_data"] else None
    compression = str(shard.get("compression")).partition(":")[0]
    return _Shard(samples, columns, stored(shard["raw_data"]), compressed, compression)


def _choose(shards: Sequence[_Shard], wanted: Sequence[str]) -> list[Json]:
    def listed(shard: _Shard) -> str:
        return ", ".join(f"{column['name']} ({column['encoding']})" for column in shard.columns)

    first = shards[0]
    for shard in shards:
        if shard.columns != first.columns:
            raise DataError(
                f"{redact(shard.raw.path)} has the columns {listed(shard)}, but "
                f"{redact(first.raw.path)} has {listed(first)}"
            )
    for name in wanted:
        if all(name != column["name"] for column in first.columns):
            raise InvalidArgument(f"fields names {name!r}, but the columns are {listed(first)}")
    return [c | {"is_left_out": bool(wanted) and c["name"] not in wanted} for c in first.columns]


def _packed_bytes(shard: _Shard, file: File) -> int:
    """Zero if `file` is the shard itself."""
    if not shard.compressed or file.path == shard.raw.path:
        return 0
    if shard.compression not in ("bz2", "gz", "zstd"):
        raise DataError(
            f"mds: {redact(file.path)} is compressed with {shard.compression}, which is not "
            "supported; unpack the shards, or write them with zstd, gz or bz2"
        )
    return shard.compressed.size


def _find_shards(shards: Sequence[_Shard], storage_options: Mapping[str, Any] | None) -> list[File]:
    """Each shard's own file or, where that is missing, the compressed one."""

    def find(files: Sequence[_Stored]) -> dict[_Stored, File]:
        found = find_files("mds", [file.path for file in files], storage_options)
        return {file: entry for file, entry in zip(files, found, strict=True) if entry}

    found = find([shard.raw for shard in shards])
    chosen = [s.raw if s.raw in found else s.compressed or s.raw for s in shards]
    found |= find([file for file in chosen if file not in found])
    for file in chosen:
        if file not in found:
            raise NotFound(f"mds: {redact(file.path)} is in {INDEX_NAME}, but does not exist")
        if found[file].size not in (None, file.size):
            raise DataError(
                f"mds: {redact(file.path)} has {found[file].size} bytes, and {INDEX_NAME} says "
                f"{file.size}"
            )
    return [dataclasses.replace(found[file], size=file.size) for file in chosen]
