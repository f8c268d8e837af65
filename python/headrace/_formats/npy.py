"""The source for NumPy's .npy files."""

import functools
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument, InvalidType
from headrace._base.paths import redact
from headrace._datasets.dataset import Dataset
from headrace._datasets.file_list import FileList
from headrace._formats.files import Listing, Pattern
from headrace._storage import File, list_files

EXTENSIONS = (".npy",)
MAGIC = b"\x93NUMPY"


def npy(
    pattern: Pattern | Mapping[str, Pattern], *, storage_options: Mapping[str, Any] | None = None
) -> Dataset:
    """The rows of .npy files, one file after another, with random access. Files are not loaded.

    A dict of patterns with equally many rows gives a dict for each row.
    """
    patterns: dict[str | None, Any] = {None: pattern}
    if isinstance(pattern, Mapping):
        patterns = {check.text("npy: a key of pattern", key): each for key, each in pattern.items()}
    if not patterns:
        raise InvalidArgument("npy: pattern is empty")
    columns = {}
    for key, each in patterns.items():
        if hasattr(each, "dtype") and getattr(each.dtype, "kind", "") not in ("U", "O"):
            raise InvalidType("npy: pattern must name files; from_arrays() takes an array")
        columns[key] = list_files("npy", each, EXTENSIONS, storage_options)
    if len(columns) > 1:
        _check_pairing(patterns, columns)
        return of_columns(columns, storage_options)
    [(key, files)] = columns.items()
    return FileList(files, functools.partial(_of_one_column, key, storage_options)).source()


def _of_one_column(
    key: str | None, storage_options: Mapping[str, Any] | None, files: list[File]
) -> Dataset:
    return of_columns({key: files}, storage_options)


def of_columns(
    columns: Mapping[str | None, list[File]], storage_options: Mapping[str, Any] | None
) -> Dataset:
    """With the one key None, a sample is a bare row."""
    described = [{"name": key, "files": len(files)} for key, files in columns.items()]
    listing = Listing("npy", [*itertools.chain(*columns.values())], storage_options)
    return listing.inspected({"paths": 0, "headers": 1, "columns": described})


def _check_pairing(
    patterns: Mapping[str | None, Any], columns: Mapping[str | None, list[File]]
) -> None:
    """Matches are sorted as text, so x-10 precedes x-2. That is safe only if all columns agree."""
    places = {key: _out_of_numeric_order(files) for key, files in columns.items()}
    for key, files in columns.items():
        given = patterns[key]
        is_spelled_out = isinstance(given, list | tuple) and len(given) == len(files)
        if places[key] and not is_spelled_out and any(p != places[key] for p in places.values()):
            first, second = (redact(file.path) for file in files[places[key][0] :][:2])
            raise InvalidArgument(
                f"npy: the rows of {key!r} may be paired with the wrong ones, because {first} "
                f"sorts before {second}; give the order with a list of the files, or with braces "
                "as in x-{0..11}.npy"
            )


def _out_of_numeric_order(files: Sequence[File]) -> list[int]:
    """The files that precede the next one as text, but follow it by the numbers in their names."""

    def padded(file: File) -> str:
        return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), file.path)

    pairs = enumerate(itertools.pairwise(files))
    return [i for i, (a, b) in pairs if a.path < b.path and padded(a) > padded(b)]
