"""What lies among data, or in its place, and is none. The rules are the core's: see io/litter.h."""

import itertools
import os
import re
from collections.abc import Iterable

from headrace import _core
from headrace._base.errors import DataError
from headrace._base.paths import Entry, is_url, redact
from headrace._storage.tree import Trees

# A Git LFS pointer has a version, a SHA-256 digest and a size, on three lines.
POINTER_SIZES = range(126, 142)
_POINTER_REQUESTS_MAX = 32

CACHE_ENDING = ".hrcache"  # Of the subfolders of `Dataset.cache`.
SAVED_MANIFEST = "headrace.json"
SAVED_LOCK = ".headrace.lock"
_CACHE = re.compile(r".*\.hrcache|blocks-v\d+-\d+")  # The second is in a `cache_dir`.


def is_litter(name: str) -> bool:
    """For the name of one file or folder."""
    return _core.is_litter(os.fsencode(name)) or is_cache(name)


def is_cache(name: str) -> bool:
    return _CACHE.fullmatch(name) is not None


def is_saved(entries: Iterable[Entry]) -> bool:
    """Whether `Dataset.save` has begun to write the folder that has these."""
    names = {entry.name for entry in entries}
    return SAVED_LOCK in names or {SAVED_MANIFEST, "state.json"} <= names


def refuse_pointers(trees: Trees, files: Iterable[Entry]) -> None:
    """Raises if one of the files is a Git LFS pointer. It reads only those that could be."""
    local: list[str] = []
    remote: list[str] = []
    for file in files:
        if file.size in POINTER_SIZES or (file.size is None and not is_url(file.path)):
            (remote if is_url(file.path) else local).append(file.path)
    for tree, group in itertools.groupby(local + remote[:_POINTER_REQUESTS_MAX], trees.of):
        paths = list(group)
        try:
            heads = tree.heads(paths, POINTER_SIZES.stop)
        except DataError:  # The file's reader says why, and skip_errors may cover that.
            continue
        for path, head in zip(paths, heads, strict=True):
            try:
                _core.refuse_lfs_pointer(head)
            except DataError as error:
                raise DataError(f"{redact(path)}: {error}") from None
