"""Lists and opens the files of a source, on disk or in remote storage."""

import contextlib
import copy
import dataclasses
import functools
import itertools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from headrace import _core
from headrace._base.errors import Error
from headrace._base.paths import Entry, Pin, redact
from headrace._storage.litter import refuse_pointers
from headrace._storage.patterns import Matcher, items_of
from headrace._storage.tree import Trees

if TYPE_CHECKING:
    from headrace._storage.remote import RemoteFile, Storage
    from headrace._storage.remote_retries import Outage

# To other sources a folder's marker is a file without records, which loader states count.
_REFUSING_EMPTY_FILES = ("check", "parquet", "webdataset")


@dataclasses.dataclass(frozen=True, repr=False)
class File:
    path: str  # Absolute, or a URL.
    size: int | None  # None if a web server does not tell.
    version: str = ""  # Empty for a local file, and if the storage tells none. See versions.py.
    pin: Pin | None = None

    def __repr__(self) -> str:
        return f"File({redact(self.path)!r}, {self.size}, {self.version!r})"


def list_files(
    name: str, pattern: Any, extensions: tuple[str, ...], storage_options: Mapping[str, Any] | None
) -> list[File]:
    """The files that `pattern` names; at least one. In folders, `extensions` tells which count,
    unless it is empty. `name` is the source's, for messages.
    """
    items = items_of(f"{name}: pattern", pattern)
    trees = Trees(name, storage_options)
    matcher = Matcher(trees, extensions)
    with naming(name):
        files = matcher.files(items)
        if name != "check":  # It reports each bad file, and goes on.
            refuse_pointers(trees, files)
    for doubt in matcher.doubts:
        warnings.warn(f"{name}: {doubt}", RuntimeWarning, stacklevel=3)
    if name in _REFUSING_EMPTY_FILES:
        files = _without_markers(files)
    return [File(file.path, file.size, file.version, file.pin) for file in files]


def find_files(
    name: str, paths: Sequence[str], storage_options: Mapping[str, Any] | None
) -> list[File | None]:
    """The file at each path, which is absolute or a URL and no pattern, or else None."""
    found: list[Entry | None] = []
    trees = Trees(name, storage_options)
    with naming(name):
        for tree, group in itertools.groupby(paths, trees.of):
            found += tree.stat(list(group))
        refuse_pointers(trees, (entry for entry in found if entry and not entry.is_folder))
    return [
        File(e.path, e.size, e.version, e.pin) if e and not e.is_folder else None for e in found
    ]


def _without_markers(files: list[Entry]) -> list[Entry]:
    """Without the empty objects that mark folders."""
    markers = {file.path for file in files if file.size == 0}
    if not markers:
        return files
    folders = {file.path[:i] for file in files for i, c in enumerate(file.path) if c == "/"}
    markers &= folders
    return [file for file in files if file.path not in markers]


@contextlib.contextmanager
def naming(name: str) -> Iterator[None]:
    """Puts a source's name before its errors."""
    try:
        yield
    except Error as error:
        raise type(error)(f"{name}: {error}") from error.__cause__


# A file as native code names it: its URL, and the size and the version that it must have.
_Listed = tuple[str | bytes, int | None, str]


class Client:
    """Reads URLs for the native `File`, which calls `read` and `stream` from any thread.

    It travels to workers without its cached properties, and connects there on first use. Of
    `files`, which it is to read, it keeps only the commits at which they were listed. With
    `is_listing`, it gives up as soon as a listing would.
    """

    # For the pickles of earlier releases.
    _pins: Mapping[str, str] = {}
    _is_listing = False

    _cached: _core.WeakUrlReader | None = None

    def __init__(
        self,
        storage_options: Mapping[str, Any] | None = None,
        files: Iterable[File | Entry] = (),
        is_listing: bool = False,
    ) -> None:
        self._options = dict(storage_options or {})
        self._pins = dict(file.pin for file in files if file.pin)
        self._is_listing = is_listing

    def open(self, file: File) -> _core.File:
        """A local file or a URL, for use in this process."""
        return _core.File(os.fsencode(file.path), file.size, file.version, self, self._cached)

    def reading_through(self, cached: _core.WeakUrlReader) -> Self:
        """A copy that opens files through the disk cache. It stays in this process."""
        client = copy.copy(self)
        client.outage, client._cached = self.outage, cached
        return client

    def read(
        self,
        requests: Sequence[tuple[_Listed, Sequence[tuple[int, int]]]],
        is_cancelled: Callable[[], bool] = bool,
    ) -> list[tuple[str, list[bytes]]]:
        """For each file and its (start, end) ranges: the version that was served, and the bytes."""
        from headrace._storage.remote import run_all

        files = [(self._remote(file), ranges) for file, ranges in requests]
        contents = run_all((file.read_ranges(ranges) for file, ranges in files), is_cancelled)
        return [(file.version, data) for (file, _), data in zip(files, contents, strict=True)]

    def examine(
        self, files: Sequence[_Listed], is_cancelled: Callable[[], bool] = bool
    ) -> list[tuple[int | None, str, bool] | None]:
        """For each file, see `RemoteFile.examine`."""
        from headrace._storage.remote import run_all

        remote = [*map(self._remote, files)]
        return run_all((file.examine() for file in remote), is_cancelled)

    def stream(
        self, file: _Listed, start: int, ahead_until: int | None, first_bytes: int = 0
    ) -> Iterator[bytes]:
        """See `Stream`."""
        from headrace._storage.remote_stream import Stream

        return Stream(self._remote(file), start, ahead_until, first_bytes)

    def _remote(self, file: _Listed) -> "RemoteFile":
        from headrace._storage.remote import RemoteFile

        url = os.fsdecode(file[0])
        return RemoteFile(self._storage.store(url), url, *file[1:])

    def __getstate__(self) -> dict[str, Any]:
        cached = functools.cached_property
        kind = type(self)
        return {k: v for k, v in vars(self).items() if not isinstance(getattr(kind, k, 0), cached)}

    @functools.cached_property
    def _storage(self) -> "Storage":
        from headrace._storage.remote import Storage

        return Storage(self._options, self._is_listing, self._pins, self.outage)

    @functools.cached_property
    def outage(self) -> "Outage":
        from headrace._storage.remote_retries import Outage

        return Outage()


def share_outage(functions: Iterable[object]) -> None:
    """Makes the clients among a job's functions give up together. Comes before their first use."""
    clients = [function for function in functions if isinstance(function, Client)]
    for client in clients[1:]:
        client.outage = clients[0].outage


# Journals hold these two names, in pickles and in the keys of shared streams.
class Opener(Client):
    """The client of a source of records or arrays."""


class Fetcher(Client):
    """The client of an `image_folder`."""


class BlockReader(Opener):
    """The client of a source of columns, which also decodes them: see pipeline/host.h."""

    # Whether Python makes some column's values, so that threads would wait for the GIL.
    makes_values = True

    def file_of(self, split: Any) -> tuple[str, int]:
        """For a source of splits: the path of that one's file, and its first row there."""
        raise NotImplementedError
