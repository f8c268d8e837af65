"""The source for NumPy's .npy files."""

from collections.abc import Mapping
from typing import Any

from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument
from headrace._datasets.dataset import Dataset
from headrace._formats.files import Listing, Pattern
from headrace._storage import File, list_files


def npy(
    pattern: Pattern | Mapping[str, Pattern], *, storage_options: Mapping[str, Any] | None = None
) -> Dataset:
    """The rows of .npy files, one file after another, with random access. Files are not loaded.

    A dict of patterns with equally many rows gives a dict for each row.
    """
    is_dict = isinstance(pattern, Mapping)
    patterns: Mapping[str, Any] = pattern if isinstance(pattern, Mapping) else {"": pattern}
    if not patterns:
        raise InvalidArgument("npy: pattern is empty")
    files: list[File] = []
    columns = []
    for key, each in patterns.items():
        name = {"name": check.text("npy: a key of pattern", key)} if is_dict else {}
        files += (listed := list_files("npy", each, (".npy",), storage_options))
        columns.append(name | {"files": len(listed)})
    message = {"paths": 0, "headers": 1, "columns": columns}
    return Listing("npy", files, storage_options).inspected(message)
