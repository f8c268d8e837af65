"""Lists remote storage, with many requests at a time."""

import collections
import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from headrace._base.errors import NotFound, PermissionDenied
from headrace._base.paths import Entry, is_http
from headrace._storage.remote import RemoteFile, Storage, run_all
from headrace._storage.remote_store import Store

# For this many files of one folder, a listing is quicker than a request for each.
_LISTED_FILES_MIN = 32


class RemoteTree:
    """See `Tree`."""

    def __init__(self, options: Mapping[str, Any] | None) -> None:
        self._storage = Storage(options, is_listing=True)
        self._listed_folders: set[str] = set()

    def stat(self, paths: Sequence[str]) -> list[Entry | None]:
        found: dict[str, Entry | None] = {}
        names = collections.defaultdict(list)
        for path in paths:
            folder, _, name = path.rpartition("/")
            if not is_http(path) and not folder.endswith("/"):
                names[folder].append(name)
        for folder, wanted in names.items():
            if len(wanted) >= _LISTED_FILES_MIN:
                with contextlib.suppress(PermissionDenied):  # Reading alone may be allowed.
                    prefix = os.path.commonprefix(wanted)  # noqa: RUF071
                    [entries] = self.children([folder], prefix)
                    folders = {entry.path for entry in entries if entry.is_folder}
                    found |= {
                        entry.path: entry
                        for entry in entries
                        if entry.size is not None and entry.path not in folders
                    }
        rest = self._with_stores([path for path in paths if path not in found])
        answers = run_all(_stat(store, path) for store, path in rest)
        found |= {path: entry for (_, path), entry in zip(rest, answers, strict=True)}
        return [found[path] for path in paths]

    def children(self, folders: Sequence[str], prefix: str = "") -> list[list[Entry]]:
        return run_all(self._children(*place, prefix) for place in self._with_stores(folders))

    def heads(self, paths: Sequence[str], count: int) -> list[bytes]:
        files = [RemoteFile(*place, None) for place in self._with_stores(paths)]
        return [head for [head] in run_all(file.read_ranges([(0, count)]) for file in files)]

    def identity(self, path: str) -> str:
        return path

    async def _children(self, store: Store, folder: str, prefix: str) -> list[Entry]:
        try:
            entries = {entry async for entry in store.children(folder, prefix)}
        except NotFound as error:
            if folder in self._listed_folders:
                raise NotFound(f"{error}, though the folder above lists it") from None
            if _lacks_container(error):
                raise
            return []
        self._listed_folders.update(entry.path for entry in entries if entry.is_folder)
        return sorted(entries, key=lambda entry: (entry.name, entry.is_folder, entry.path))

    def _with_stores(self, urls: Sequence[str]) -> list[tuple[Store, str]]:
        return [(self._storage.store(url), url) for url in urls]


async def _stat(store: Store, url: str) -> Entry | None:
    try:
        return await store.find(url)
    except NotFound as error:
        if _lacks_container(error):
            raise
        return None


def _lacks_container(error: NotFound) -> bool:
    """That says more than "nothing matches"."""
    return re.search(" (bucket|repository|revision) does not exist", str(error)) is not None
