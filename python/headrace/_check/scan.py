"""Reads files to their ends, for `headrace check`."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from headrace import _core
from headrace._base.errors import DataError, Error, InvalidArgument, ModuleError
from headrace._base.paths import redact, split_query
from headrace._check import arrays
from headrace._check.report import Report, Tally
from headrace._formats import arrow, image_folder, mds, npy, parquet, tokens
from headrace._storage import Client, File, naming
from headrace._storage.litter import POINTER_SIZES
from headrace._storage.patterns import COMPRESSION

# The core's formats, and those that are read otherwise.
EXTENSIONS = {name: (*_core.check_format(json.dumps({name: {}})),) for name in _core.format_names()}
EXTENSIONS |= {
    "parquet": parquet.EXTENSIONS,
    "image": image_folder.EXTENSIONS,
    "audio": (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3"),
    "npy": npy.EXTENSIONS,
    "arrow": arrow.EXTENSIONS,
    "tokens": tokens.EXTENSIONS,
    "mds": mds.EXTENSIONS,
}

_AFTER_EXTENSION = re.compile(rf"([-_.]\d+-of-\d+|{COMPRESSION})+$")
_RECORDS_AT_ONCE = 64
_ARRAY_BYTES_AT_ONCE = 16 * 2**20
_MEDIA_BYTES_MAX = {"image": 2**30, "audio": 2**32}
_WHOLE = "(record)"


@dataclasses.dataclass(frozen=True)
class Settings:
    format: str | None
    common: dict[str, Any]  # The fields of a Format message that all formats share.
    options: dict[str, Any]  # Each format's own message takes those that it has.
    storage_options: Mapping[str, Any] | None
    pixels_max: int
    dtype: str | None  # Of tokens.
    types: Mapping[str, Any]  # These two are for tables that pyarrow reads.
    fill: Mapping[str, Any]

    def describe(self, kind: str) -> str:
        return json.dumps({kind: self.options} | self.common)


def format_of(client: Client, file: File, settings: Settings) -> str:
    """By the file's extension, or else by its content."""
    if settings.format:
        return settings.format
    name = _AFTER_EXTENSION.sub("", split_query(file.path)[0].lower())
    if name.endswith(tokens.EXTENSIONS) and settings.dtype:
        return "tokens"
    if name.endswith(npy.EXTENSIONS):
        return "npy"
    if name.endswith(".bin"):  # Any bytes may be tokens, but these formats have checksums.
        with contextlib.suppress(Error):
            kind = _core.sniff_format(client.open(file), json.dumps(settings.common))
            if kind in ("tfrecord", "webdataset"):
                return kind
    kinds = [kind for kind, extensions in EXTENSIONS.items() if name.endswith(extensions)]
    if len(kinds) == 1:
        return kinds[0]
    opened = client.open(file)
    if kinds:  # As for .json, which JSON Lines files have too.
        sniffed = _core.sniff_format(opened, json.dumps(settings.common))
        return sniffed if sniffed in kinds else kinds[0]
    head = opened.read(0, image_folder.HEAD_BYTES)
    if head.startswith(b"PAR1"):
        return "parquet"
    if head.startswith(npy.MAGIC):
        return "npy"
    if head.startswith(arrow.MAGICS):
        return "arrow"
    if image_folder.HEAD.match(head):
        return "image"
    return _core.sniff_format(opened, json.dumps(settings.common))


class Scanner:
    """Its scans yield how many more bytes of the files they are done with."""

    def __init__(self, settings: Settings, report: Report, files: Sequence[File]) -> None:
        self._files = files
        self._settings = settings
        self._report = report
        self._mds_folders: set[str] = set()
        self._client = Client(settings.storage_options, files)
        self._threads = concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0)))

    def scan(self) -> Iterator[int]:
        for kind, group in itertools.groupby(self._files, self._format_of):
            if kind in _MEDIA_BYTES_MAX:
                yield from self._scan_media(group, kind)
                continue
            for file in group:
                yield from self._scan_file(file, kind) if kind else [file.size or 0]

    def _format_of(self, file: File) -> str | None:
        try:
            return format_of(self._client, file, self._settings)
        except Error as error:
            self._give_up(error)
            return None

    def _give_up(self, error: Exception) -> None:
        # These are faults of the command, which every file would meet.
        if isinstance(error, InvalidArgument | ModuleError):
            raise error
        self._report.bad_files.add(str(error))

    def _scan_file(self, file: File, kind: str) -> Iterator[int]:
        tally = self._report.tallies[kind]
        tally.files += 1
        done = 0
        try:
            if file.size in POINTER_SIZES:
                with naming(f"{kind}: {redact(file.path)}"):
                    _core.refuse_lfs_pointer(self._client.open(file).read(0, POINTER_SIZES.stop))
            read = {
                "parquet": self._parquet_rows,
                "arrow": self._arrow_rows,
                "npy": self._array_rows,
                "tokens": self._tokens,
                "mds": self._mds_samples,
            }.get(kind)
            for offset in read(file, tally) if read else self._records(file, kind):
                yield offset - done
                done = offset
        except (Error, OSError) as error:
            self._give_up(error)
        yield max((file.size or 0) - done, 0)

    def _records(self, file: File, kind: str) -> Iterator[int]:
        """Yields offsets in the file."""
        tally = self._report.tallies[kind]
        records = _core.Records(self._settings.describe(kind), self._client.open(file))
        before = tally.records
        while values := records.read(_RECORDS_AT_ONCE):
            if kind == "webdataset":
                check = functools.partial(self._check_members, file)
                checked = self._threads.map(check, values, itertools.count(tally.records - before))
                values = [*itertools.starmap(self._noting_damage, checked)]
            tally.records += len(values)
            for value in values:
                if isinstance(value, Exception):
                    self._report.bad_records.add(str(value))
                elif kind == "tfrecord":
                    _count_features(tally, value)
                else:
                    _count_fields(tally, value)
            yield records.file_offset

    def _noting_damage(self, sample: Any, damage: list[str]) -> Any:
        for message in damage:
            self._report.damaged_images.add(message)
        return sample

    def _check_members(self, file: File, sample: Any, index: int) -> tuple[Any, list[str]]:
        """The sample, or an error for a bad image or sound; and the damage in readable ones."""
        found: list[str] = []
        if isinstance(sample, Exception):
            return sample, found
        for extension, content in sample.items():
            kinds = [
                kind for kind in _MEDIA_BYTES_MAX if f".{extension}".endswith(EXTENSIONS[kind])
            ]
            if not kinds:
                continue
            place = f"{redact(file.path)}, sample {index + 1}, {sample['__key__']}.{extension}"
            try:
                if damage := self._decode(kinds[0], content):
                    found.append(f"webdataset: {place}: {damage}")
            except DataError as error:
                return DataError(f"webdataset: {place}: {error}"), found
        return sample, found

    def _array_rows(self, file: File, tally: Tally) -> Iterator[int]:
        """Yields rough offsets in the file."""
        rows = npy.of_columns({None: [file]}, self._settings.storage_options)
        size = file.size or _ARRAY_BYTES_AT_ONCE
        batches = rows.batch(max(1, min(2**16, len(rows) * _ARRAY_BYTES_AT_ONCE // size)))
        for number in range(len(batches)):
            batch = batches[number]
            tally.records += len(batch)
            shape = str([*batch.shape[1:]]) if batch.ndim > 1 else ""
            tally.add_field(_WHOLE, batch.dtype.name + shape, count=len(batch))
            yield (file.size or 0) * (number + 1) // len(batches)

    def _arrow_rows(self, file: File, tally: Tally) -> Iterator[int]:
        """Yields rough offsets in the file."""
        settings = self._settings
        fields = settings.options["fields"] or None
        rows = arrow.of_files(
            [file], settings.storage_options, fields, settings.types, settings.fill
        )
        count = len(rows)
        for first in range(0, count, _RECORDS_AT_ONCE):
            for number in range(first, min(first + _RECORDS_AT_ONCE, count)):
                try:
                    _count_fields(tally, rows[number])
                except DataError as error:
                    if "has a bad value" not in str(error):
                        raise
                    self._report.bad_records.add(f"arrow: {error}")
                tally.records += 1
            yield (file.size or 0) * first // count

    def _tokens(self, file: File, tally: Tally) -> Iterator[int]:
        return arrays.scan_tokens(file, self._settings.dtype, self._settings.storage_options, tally)

    def _mds_samples(self, file: File, tally: Tally) -> Iterator[int]:
        """A folder's first shard stands for all that its index.json lists."""
        if (folder := file.path.rpartition("/")[0]) not in self._mds_folders:
            self._mds_folders.add(folder)
            fields, options = self._settings.options["fields"], self._settings.storage_options
            for sample in arrays.mds_samples(folder, fields, options, self._report):
                _count_fields(tally, sample)
        yield file.size or 0

    def _parquet_rows(self, file: File, tally: Tally) -> Iterator[int]:
        """Yields rough offsets in the file."""
        try:
            from headrace._formats.parquet.plan import plan
            from headrace._formats.parquet.reader import Reader
            from headrace._formats.schemas import Unifier
            from headrace._formats.values import rows_of
        except ModuleNotFoundError as error:
            raise ModuleError("to read Parquet, run `pip install pyarrow`") from error

        settings = self._settings
        limits = json.dumps(settings.common["limits"])
        record_bytes_max, bytes_max, depth_max = _core.check_limits(limits)
        unifier = Unifier(
            settings.options["fields"] or None, settings.types, settings.fill, depth_max
        )
        try:
            columns, groups = plan([file], [{}], unifier, bytes_max, settings.storage_options)
        except (DataError, InvalidArgument) as error:
            raise DataError(f"parquet: {error}") from None
        reader = Reader(settings.storage_options, [file], columns, record_bytes_max)
        for done, group in enumerate(groups, 1):
            try:
                for row in itertools.chain.from_iterable(map(rows_of, reader.batches(group))):
                    tally.records += 1
                    _count_fields(tally, row)
            except DataError as error:
                raise DataError(f"parquet: {group}: {error}") from None
            yield (file.size or 0) * done // len(groups)

    def _scan_media(self, files: Iterator[File], kind: str) -> Iterator[int]:
        tally = self._report.tallies[kind]
        while some := list(itertools.islice(files, _RECORDS_AT_ONCE)):
            tally.files += len(some)
            tally.records += len(some)
            faults = self._threads.map(self._media_fault, some, itertools.repeat(kind))
            for file, (fault, is_readable) in zip(some, faults, strict=True):
                if fault:
                    report = self._report
                    problems = report.damaged_images if is_readable else report.bad_records
                    problems.add(f"{kind}: {redact(file.path)}: {fault}")
                yield file.size or 0

    def _media_fault(self, file: File, kind: str) -> tuple[str, bool]:
        """What is wrong with it, if anything, and whether it can be read."""
        bytes_max = _MEDIA_BYTES_MAX[kind]
        if (file.size or 0) > bytes_max:
            return f"it has more than {bytes_max} bytes", False
        try:
            return self._decode(kind, self._client.open(file).read(0, bytes_max)), True
        except Error as error:
            return str(error), False

    def _decode(self, kind: str, content: bytes) -> str:
        """Returns the damage in a file that can be read all the same."""
        if kind == "image":
            return _core.check_image(content, self._settings.pixels_max)
        _core.check_audio(content)
        return ""


def _count_features(tally: Tally, record: bytes) -> None:
    try:
        features = _core.list_features(record)
    except DataError:
        features = {}
    for name, (type_name, length) in features.items():
        tally.add_field(name, type_name, length)
    if not features:
        tally.add_field("(no Example)", "bytes", len(record))


def _count_fields(tally: Tally, record: Any) -> None:
    fields: Iterable[tuple[str, Any]] = (
        record.items() if isinstance(record, dict) else [(_WHOLE, record)]
    )
    for name, value in fields:
        if isinstance(value, np.ndarray):
            tally.add_field(name, value.dtype.name, len(value) if value.ndim else None)
        else:
            tally.add_field(name, "None" if value is None else type(value).__name__)
