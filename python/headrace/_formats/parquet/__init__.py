"""Parquet files, with a split for each row group."""

import dataclasses
import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any

from headrace import _core
from headrace._base.errors import ModuleError
from headrace._base.paths import is_url
from headrace._code.user_code import UserCode
from headrace._datasets import versions
from headrace._datasets.dataset import Dataset, Json
from headrace._datasets.file_list import FileList
from headrace._datasets.settling import Settling
from headrace._formats.files import Pattern, column_names, common_options
from headrace._formats.partitions import partitions_of
from headrace._storage import File, list_files, naming
from headrace._storage.patterns import items_of

EXTENSIONS = (".parquet", ".parq", ".pq")


def parquet(
    pattern: Pattern,
    *,
    fields: Sequence[str] | None = None,
    types: Mapping[str, Any] | None = None,
    fill: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    max_record_bytes: int | str = "1GiB",
    max_decompressed_bytes: int | str = "1TiB",
    max_depth: int = 64,
) -> Dataset:
    """A dict for each row of some Parquet files, with all columns or those in `fields`.

    Numbers keep their type, lists of numbers are arrays, structs are dicts and nulls are None.
    `types` converts columns, as in {"x": np.float32}. `fill` maps a column to the value that it
    has where it is null or missing. Folders such as `year=2024/` are columns too.
    """
    options = {
        "max_record_bytes": max_record_bytes,
        "max_decompressed_bytes": max_decompressed_bytes,
    }
    with naming("parquet"):
        names = column_names(fields)
        limits = json.dumps(common_options(options, None, max_depth)["limits"])
        record_bytes_max, bytes_max, nesting_max = _core.check_limits(limits)
    try:
        from headrace._formats.parquet.plan import plan
        from headrace._formats.parquet.reader import Reader
        from headrace._formats.schemas import Unifier
    except ModuleNotFoundError as error:
        raise ModuleError("parquet: to read Parquet, run `pip install pyarrow`") from error

    patterns = items_of("parquet: pattern", pattern)
    files = list_files("parquet", patterns, EXTENSIONS, storage_options)
    with naming("parquet"):
        unifier = Unifier(names, types, fill, nesting_max)
        partitions = partitions_of(patterns, [file.path for file in files], unifier.named)
        columns, groups = plan(files, partitions, unifier, bytes_max, storage_options)
    reader = Reader(storage_options, files, columns, record_bytes_max)
    by_path: dict[str, dict[int, Any]] = {file.path: {} for file in files}
    for group in groups:
        by_path[group.path][group.number] = group
    listed = FileList(files, functools.partial(_of_files, reader, by_path))
    return dataclasses.replace(_of_groups(reader, groups), _files=listed)


def _of_files(reader: Any, groups: Mapping[str, dict[int, Any]], files: Sequence[File]) -> Dataset:
    return _of_groups(reader, [group for file in files for group in groups[file.path].values()])


def _of_groups(reader: Any, groups: list[Any]) -> Dataset:
    source: Json = {"splits": {"index": 0}, "length": len(groups), "versions": _versions_of(groups)}
    rows = [group.rows for group in groups]
    source["unevenness"] = max(rows) * len(rows) / sum(rows) if any(rows) else 0
    functions = (UserCode("from_splits", reader, groups, may_draw=False),)
    return Dataset(source, _functions=functions, _settle=_settle)


def _settle(dataset: Dataset, settling: Settling) -> Dataset:
    """The row groups' lengths give the dataset a length, and change how a shuffle deals them."""
    source = dataset._source
    if settling.access != "streamed" and settling.is_ordered:
        source = source | {"split_lengths": [group.rows for group in dataset._functions[0].splits]}
    return dataclasses.replace(dataset, _source=source, _settle=None)


def _versions_of(groups: Sequence[Any]) -> list[Json]:
    """Of all URLs and a sample of the local files, each under the number of its first split."""
    firsts = [n for n, group in enumerate(groups) if n == 0 or group.path != groups[n - 1].path]
    sampled = {firsts[place] for place in _core.sampled_numbers(len(firsts))}
    return [
        versions.entry(n, group.path, tag=group.version, digest=str(group.footer_checksum))
        for n, group in ((n, groups[n]) for n in firsts)
        if n in sampled or is_url(group.path)
    ]
