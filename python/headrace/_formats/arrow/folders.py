"""Lists Arrow files. In a folder from `save_to_disk`, `state.json` says which, in what order."""

import itertools
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from headrace._base.errors import DataError, InvalidArgument
from headrace._base.paths import is_url, join, redact, split_query
from headrace._formats import saved
from headrace._formats.files import Pattern
from headrace._storage import File, list_files, naming
from headrace._storage.patterns import items_of
from headrace._storage.tree import Trees

EXTENSIONS = (".arrow", ".arrows", ".feather", ".ipc")
_JSON_BYTES_MAX = 64 * 2**20


def list_arrow_files(
    pattern: Pattern, split: str | None, storage_options: Mapping[str, Any] | None
) -> tuple[list[File], list[str]]:
    """The files, and the local folders and globs in which they were looked for."""
    folders = _Folders(Trees("arrow", storage_options))
    items = items_of("arrow: pattern", pattern)
    with naming("arrow"):
        expanded = [path for item in items for path in folders.expand(item, split)]
    files = list_files("arrow", expanded, EXTENSIONS, storage_options)
    named = {*expanded}
    kept = []
    with naming("arrow"):
        for folder, group in itertools.groupby(files, lambda file: _cut(file.path)[0]):
            found = [*group]
            is_named = all(file.path in named for file in found)
            kept += found if is_named else folders.saved_among(folder, found)
    listed = {file.path for file in files}
    local = (os.path.abspath(item) for item in expanded if not is_url(item))
    return kept, [item for item in local if item not in listed]


class _Folders:
    def __init__(self, trees: Trees) -> None:
        self._trees = trees

    def expand(self, item: str, split: str | None) -> list[str]:
        """The files of a saved dataset, or else `item` itself."""
        is_folder = self._may_be_folder(item)
        if is_folder and not is_url(item):
            saved.check_whole(item)
        splits = self._names(item, "dataset_dict.json", "splits") if is_folder else None
        if splits is None and split is not None:
            raise InvalidArgument(
                f"split= needs a folder that DatasetDict.save_to_disk wrote, and {redact(item)} "
                "has no dataset_dict.json"
            )
        if splits is not None:
            if split is None or split not in splits:
                problem = "choose one with split=" if split is None else f"there is no {split!r}"
                raise InvalidArgument(f"{redact(item)} has the splits {splits}; {problem}")
            item = join(item, split)
        names = self._saved(item) if is_folder else None
        if names == []:
            raise DataError(f"the dataset in {redact(item)} is empty, and has no files")
        return [item] if names is None else [join(item, name) for name in names]

    def saved_among(self, folder: str, files: Sequence[File]) -> list[File]:
        """For what a glob or a parent folder has found.

        The `map` and `shuffle` of a loaded dataset leave their results beside its own files.
        """
        by_name = {_cut(file.path)[1]: file for file in files}
        return [by_name[name] for name in self._saved(folder) or () if name in by_name] or [*files]

    def _may_be_folder(self, item: str) -> bool:
        if "*" in item or "{" in item:
            tree = self._trees.of(item)
            return "://" not in item and any(e and e.is_folder for e in tree.stat([item]))
        [entry] = self._trees.of(item).stat([item])
        return entry is None or entry.is_folder  # A web server need not show a folder.

    def _saved(self, folder: str) -> list[str] | None:
        return self._names(folder, "state.json", "_data_files", "filename")

    def _names(self, folder: str, name: str, key: str, inner: str = "") -> list[str] | None:
        """A list in a JSON file. None if there is no such file, or it is not Hugging Face's."""
        path = join(folder, name)
        tree = self._trees.of(path)
        [entry] = tree.stat([path])
        if entry is None or entry.is_folder:
            return None
        try:
            state = json.loads(tree.heads([path], entry.size or _JSON_BYTES_MAX)[0])
            if not isinstance(state, dict) or key not in state:
                return None
            if state.get("_indices_data_files"):
                raise ValueError("an old release of `datasets` wrote it; load it and save it again")
            names = [each[inner] if inner else each for each in state[key]]
            if not all(isinstance(each, str) and each for each in names):
                raise ValueError(f"{key!r} must list names")
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise DataError(f"{redact(path)} cannot be read: {error}") from None
        return names


def _cut(path: str) -> tuple[str, str]:
    """Its folder and its name."""
    plain, query = split_query(path)
    folder, _, name = plain.rpartition("/")
    return f"{folder}/{query}", name
