"""Lists and opens the files of a source, on disk or in remote storage."""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from headrace._base.errors import Error
from headrace._base.paths import Entry, Pin, is_url, redact
from headrace._storage.patterns import Matcher, items_of
from headrace._storage.tree import Trees

if TYPE_CHECKING:
    from headrace._storage.remote import Storage
    from headrace._storage.remote_retries import Outage

__all__ = [
    "Client",
    "Fetcher",
    "File",
    "Opener",
    "is_url",
    "list_files",
    "naming",
    "pins_of",
    "redact",
    "share_outage",
]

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
    """The files that `pattern` names; at least one. In folders, `extensions` tells which count.

    `name` is the source's, for messages.
    """
    items = items_of(f"{name}: pattern", pattern)
    matcher = Matcher(Trees(name, storage_options), extensions)
    with naming(name):
        files = matcher.files(items)
    for doubt in matcher.doubts:
        warnings.warn(f"{name}: {doubt}", RuntimeWarning, stacklevel=3)
    if name in _REFUSING_EMPTY_FILES:
        files = _without_markers(files)
    return [File(file.path, file.size, file.version, file.pin) for file in files]


def _without_markers(files: list[Entry]) -> list[Entry]:
    """Without the empty objects that mark folders."""
    markers = {file.path for file in files if file.size == 0}
    if not markers:
        return files
    folders = {file.path[:i] for file in files for i, c in enumerate(file.path) if c == "/"}
    markers &= folders
    return [file for file in files if file.path not in markers]


def pins_of(files: Iterable[File | Entry]) -> dict[str, str]:
    return dict(file.pin for file in files if file.pin)


@contextlib.contextmanager
def naming(name: str) -> Iterator[None]:
    """Puts a source's name before its errors."""
    try:
        yield
    except Error as error:
        raise type(error)(f"{name}: {error}") from error.__cause__


class Client:
    """Travels to workers without its cached properties, and connects there on first use.

    Of `files`, which it is to read, it keeps only the commits at which they were listed.
    """

    def __init__(
        self, storage_options: Mapping[str, Any] | None = None, files: Iterable[File | Entry] = ()
    ) -> None:
        self._options = dict(storage_options or {})
        self._pins = pins_of(files)

    def __getstate__(self) -> dict[str, Any]:
        cached = functools.cached_property
        kind = type(self)
        return {k: v for k, v in vars(self).items() if not isinstance(getattr(kind, k, 0), cached)}

    @functools.cached_property
    def storage(self) -> "Storage":
        from headrace._storage.remote import Storage

        return Storage(self._options, pins=self._pins, outage=self.outage)

    @functools.cached_property
    def outage(self) -> "Outage":
        from headrace._storage.remote_retries import Outage

        return Outage()


def share_outage(functions: Iterable[object]) -> None:
    """Makes the clients among a job's functions give up together. Comes before their first use."""
    clients = [function for function in functions if isinstance(function, Client)]
    for client in clients[1:]:
        client.outage = clients[0].outage


class Opener(Client):
    def __call__(self, request: tuple[Any, ...]) -> Iterator[bytes]:
        """From (url, offset, ahead_until, size[, version]) to the file's bytes. See `Stream`.

        The size and the version are as listed. A file with others is a FailedPrecondition.
        """
        from headrace._storage.remote import RemoteFile
        from headrace._storage.remote_stream import Stream

        url, offset, ahead_until, size, *version = request
        file = RemoteFile(self.storage.store(url), url, size, *map(_text, version))
        return Stream(file, offset, ahead_until)


class Fetcher(Client):
    def __call__(self, requests: Sequence[str | bytes | tuple[Any, ...]]) -> list[bytes]:
        """The whole contents of small files. Each request is a URL, or (url, size, version)."""
        from headrace._storage.remote import RemoteFile, run_all

        files = []
        for request in requests:
            url, size, version = request if isinstance(request, tuple) else (request, None, "")
            url = _text(url)
            files.append(RemoteFile(self.storage.store(url), url, size, _text(version)))
        return run_all(file.read_all() for file in files)


def _text(value: str | bytes | None) -> str:
    return value.decode() if isinstance(value, bytes) else value or ""
