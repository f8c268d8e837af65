"""Files of records in any native format: with an index, or in order from splits."""

import dataclasses
import itertools
import json
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

from headrace import _core, _storage
from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument, InvalidType
from headrace._base.paths import redact
from headrace._base.progress import Progress, Reminder
from headrace._datasets.dataset import Dataset, Json
from headrace._datasets.file_list import FileList
from headrace._datasets.settling import Settling
from headrace._formats.files import Listing, Pattern, common_options

_log = logging.getLogger("headrace")


class Options(TypedDict, total=False):
    """The keywords that all these sources take. docs/files.md has their meaning."""

    index: bool | None
    storage_options: Mapping[str, Any] | None
    split_bytes: int | str | None
    max_record_bytes: int | str
    max_decompressed_bytes: int | str


def from_files(
    kind: str,
    pattern: Pattern,
    given: Json,
    options: Options,
    encoding: str | None = None,
    max_depth: int | None = None,
) -> Dataset:
    """`kind` is the source's name, and `given` the JSON form of its message in formats.proto."""
    for name in sorted(options.keys() - Options.__annotations__.keys()):
        raise InvalidType(f"{kind}() got an unexpected keyword argument {name!r}")
    with _storage.naming(kind):
        described = {kind: given} | common_options(options, encoding, max_depth)
        split_bytes = options.get("split_bytes", "auto")
        spacing, index = _spacing(split_bytes), _index(options.get("index"), split_bytes)
    extensions = _core.check_format(json.dumps(described))
    storage_options = options.get("storage_options")
    files = _storage.list_files(kind, pattern, (*extensions,), storage_options)
    records = _Records(Listing(kind, files, storage_options), described, index, spacing)
    return FileList(files, records.source_of, is_cut=True).source()


@dataclasses.dataclass(frozen=True)
class _Records:
    """Settles the source of a dataset that `from_files` began."""

    listing: Listing
    described: Json
    index: bool | None
    spacing: int | None
    group_sizes: Sequence[int] = ()  # Of runs of the files that are each cut by themselves.
    _cuts: list[tuple[Any, float, int]] = dataclasses.field(default_factory=list)  # Made once.

    def source_of(self, files: list[_storage.File], group_sizes: Sequence[int] = ()) -> Dataset:
        listing = dataclasses.replace(self.listing, files=files)
        settle = _Records(listing, self.described, self.index, self.spacing, group_sizes)
        dataset = listing.dataset("files", {"paths": 0, "format": self.described}, {}, None)
        return dataclasses.replace(dataset, _settle=settle)

    def __call__(self, dataset: Dataset, settling: Settling) -> Dataset:
        source = dict(dataset._source)
        message = source.pop("files")
        if (table := self._counts(settling)) is not None:
            source = {"indexed_files": message | {"counts": 1}, **source}
            source["length"] = int(table[:, 1].sum())
        else:
            table, unevenness, size = self._splits(settling.cache)
            source = {"files": message | {"splits": 1}, **source}
            source |= {"length": len(table), "unevenness": unevenness, "bytes": size}
        paths, _, *others = dataset._constants
        constants = (paths, table, *others)
        return dataclasses.replace(dataset, _source=source, _constants=constants, _settle=None)

    def _counts(self, settling: Settling) -> Any:
        is_declined = self.index is None and settling.access == "lanes"
        if self.index is False or is_declined or settling.access == "streamed":
            return None
        indexing = _core.Indexing.always if self.index else _core.Indexing.by_default
        return index_files(self.listing, self.described, indexing, settling)

    def _splits(self, cache: _core.CacheOptions) -> tuple[Any, float, int]:
        import numpy as np

        if not self._cuts:
            files = _core.through_cache(self.listing.open(), cache)
            described, cuts = json.dumps(self.described), []
            ends = itertools.accumulate(self.group_sizes or [len(files)], initial=0)
            for first, end in itertools.pairwise(ends):
                notices = _scan_notices(self.listing.files[first:end])
                table, *rest = _core.cut_files(described, files[first:end], self.spacing, notices)
                cuts.append((table + np.array([first, 0, 0, 0]), *rest))
            tables, unevenness, sizes = zip(*cuts, strict=True)
            self._cuts.append((np.concatenate(tables), max(unevenness), sum(sizes)))
        return self._cuts[0]


def index_files(
    listing: Listing, described: Json, indexing: _core.Indexing, settling: Settling
) -> Any:
    """See IndexFiles in formats/indexing.h."""
    cache, timeout = settling.cache, settling.workers.get("timeout")
    files = _core.through_cache(listing.open(), cache)
    reminder = Reminder()

    def poll(done: int, total: int, awaited: str) -> None:
        if not awaited:
            progress.show(done, total)
        elif reminder.is_due():
            _log.warning("headrace: waiting for storage to answer a read of %s", awaited)

    with Progress(f"indexing {listing.kind} files, once", "B") as progress:
        return _core.index_files(json.dumps(described), files, indexing, cache, timeout, poll)


def _scan_notices(files: Sequence[_storage.File]) -> Callable[[int, int], None]:
    """Logs the progress of a long scan for cuts."""
    reminder = Reminder()

    def poll(number: int, offset: int) -> None:
        if reminder.is_due():
            _log.warning(
                "headrace: scanning %s to spread it over the workers (%.0f%% so far); "
                "split_bytes=None leaves it whole",
                redact(files[number].path),
                100 * offset / (files[number].size or 1),
            )

    return poll


def _index(index: object, split_bytes: object) -> bool | None:
    if index is None:
        return None if split_bytes == "auto" else False
    if check.flag("index", index) and split_bytes != "auto":
        raise InvalidArgument("split_bytes cuts files for lanes, which index=True does without")
    return bool(index)


def _spacing(split_bytes: object) -> int | None:
    """As CutOptions in formats/splits.h has it."""
    if split_bytes is None:
        return 0
    return None if split_bytes == "auto" else check.byte_count("split_bytes", split_bytes)
