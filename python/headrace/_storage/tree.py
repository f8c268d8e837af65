"""Folders on disk and in remote storage, behind one interface."""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from headrace._base import arguments as check
from headrace._base.errors import DataError, NotFound
from headrace._base.paths import Entry, is_url, redact

_DEPTH_MAX = 256
EXTENSION = re.compile(r"\.[a-z]\w*$")


class Tree(Protocol):
    """Each method takes many paths, since remote storage answers them at once."""

    def stat(self, paths: Sequence[str]) -> Sequence[Entry | None]:
        """None for what does not exist."""

    def children(self, folders: Sequence[str], prefix: str = "") -> Sequence[list[Entry]]:
        """Sorted by name; at least those that start with `prefix`. A missing folder has none.

        It is an error if the folder above has listed it, or if it is a link to nothing.
        """

    def heads(self, paths: Sequence[str], count: int) -> Sequence[bytes]:
        """The first bytes of each file. What is no regular file has none."""

    def identity(self, path: str) -> str:
        """The same for all paths that lead to one place."""


class Disk:
    def __init__(self) -> None:
        self._real_folders: dict[str, str] = {}
        self._listed_folders: set[str] = set()

    def stat(self, paths: Sequence[str]) -> list[Entry | None]:
        return [*map(self._stat, paths)]

    def children(self, folders: Sequence[str], prefix: str = "") -> list[list[Entry]]:
        return [*map(self._children, folders)]

    def heads(self, paths: Sequence[str], count: int) -> list[bytes]:
        return [self._head(path, count) for path in paths]

    def identity(self, path: str) -> str:
        if os.path.islink(path):
            return os.path.realpath(path)
        folder, name = os.path.split(path)
        if folder not in self._real_folders:
            self._real_folders[folder] = os.path.realpath(folder)
        return os.path.join(self._real_folders[folder], name)

    @staticmethod
    def _stat(path: str) -> Entry | None:
        try:
            found = os.stat(path)
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None
        except OSError as error:
            raise DataError(f"cannot read {path}: {error.strerror}") from error
        size = found.st_size if stat.S_ISREG(found.st_mode) else None
        return Entry(path, os.path.basename(path), stat.S_ISDIR(found.st_mode), size)

    def _children(self, folder: str) -> list[Entry]:
        try:
            with os.scandir(folder) as found:
                entries = sorted(Entry(e.path, e.name, _may_be_folder(e)) for e in found)
        except (FileNotFoundError, NotADirectoryError, ValueError):
            if folder in self._listed_folders or _is_below_broken_link(folder):
                raise NotFound(f"{folder} is gone, or is a link to nothing") from None
            return []
        except OSError as error:
            raise DataError(f"cannot list {folder}: {error.strerror}") from error
        self._listed_folders.update(entry.path for entry in entries if entry.is_folder)
        return entries

    @staticmethod
    def _head(path: str, count: int) -> bytes:
        if not os.path.isfile(path):  # Opening a pipe would wait for its writer.
            return b""
        try:
            with open(path, "rb", buffering=0) as file:
                return file.read(count)
        except OSError as error:
            raise DataError(f"cannot read {path}: {error.strerror}") from error


def _may_be_folder(entry: os.DirEntry[str]) -> bool:
    """A link to nothing may stand for a disk that is not mounted, unless named like a file."""
    if entry.is_dir():
        return True
    is_broken = entry.is_symlink() and not os.path.exists(entry.path)
    return is_broken and not EXTENSION.search(entry.name.lower())


def _is_below_broken_link(path: str) -> bool:
    while not os.path.lexists(path):
        path = os.path.dirname(path)
    return not os.path.exists(path)


class Trees:
    """The trees of one listing."""

    def __init__(self, name: str, options: Mapping[str, Any] | None) -> None:
        if options is not None and not isinstance(options, Mapping):
            raise check.wrong_type(f"{name}: storage_options", "a dict", options)
        self._options = options
        self._disk = Disk()
        self._remote: Tree | None = None

    def of(self, path: str) -> Tree:
        if not is_url(path):
            return self._disk
        if self._remote is None:
            from headrace._storage.remote_tree import RemoteTree

            self._remote = RemoteTree(self._options)
        return self._remote


def walk(
    tree: Tree, folders: Iterable[str], above: Iterable[str] = ()
) -> Iterator[tuple[str, list[Entry]]]:
    """Each of the folders and of those below them, with its entries, a level at a time.

    The caller may remove entries that are not to be entered. Follows links, except those that lead
    back to a folder on the way here, or to one of `above`.
    """
    level = [(folder, frozenset(map(tree.identity, above))) for folder in folders]
    for _ in range(_DEPTH_MAX):
        level = [
            (folder, ancestors | {real})
            for folder, ancestors in level
            if (real := tree.identity(folder)) not in ancestors
        ]
        if not level:
            return
        below = []
        listings = tree.children([folder for folder, _ in level])
        for (folder, ancestors), entries in zip(level, listings, strict=True):
            yield folder, entries
            below += [(entry.path, ancestors) for entry in entries if entry.is_folder]
        level = below
    if level:
        raise DataError(f"{redact(level[0][0])} lies more than {_DEPTH_MAX} folders deep")
