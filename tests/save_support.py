"""What the tests of `save` and `cache` share."""

import datetime
import os
from pathlib import Path

import ml_dtypes
import numpy as np

import headrace as hr
from column_support import exact
from support import read

# tests/fixtures/saved_v1 has these. To make such a folder: hr.from_indexable(VARIED).save(FOLDER)
VARIED = [
    {
        "id": 0,
        "label": np.int64(3),
        "image": np.arange(6, dtype=np.uint8).reshape(2, 3),
        "ids": np.array([1, 2], np.int32),
        "row": np.array([0.5, 1.5], np.float32),
        "half": np.array([1.5], ml_dtypes.bfloat16),
        "words": np.array(["a", "bc"]),
        "pair": (b"\xff", [1, 2]),
        "score": 1,
        "note": None,
        "more": {7: {}, "when": np.datetime64(5, "ms"), "day": datetime.date(2024, 2, 29)},
    },
    {
        "id": 1,
        "label": np.int64(4),
        "image": np.ones((1, 2), np.uint8),
        "ids": np.array([], np.int32),
        "row": np.array([2.5, 3.5], np.float32),
        "half": np.array([], ml_dtypes.bfloat16),
        "words": np.array(["é"]),
        "pair": (b"", [], True),
        "score": 0.5,
    },
]


def samples(dataset, **options):
    return exact(read(dataset, **{"workers": 0} | options))


def sorted_keys(value):
    """A saved dict has its keys in the order in which they were first seen."""
    if isinstance(value, dict):
        return {key: sorted_keys(value[key]) for key in sorted(value, key=str)}
    return type(value)(map(sorted_keys, value)) if isinstance(value, list | tuple) else value


def contents(folder):
    """Every file below it."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def note(log, value):
    """For stages: appends a line to a file, and returns the value."""
    with open(log, "a") as file:
        file.write(f"{value} {os.getpid()}\n")
    return value


def notes(log):
    """The values that `note` has logged, each with its process."""
    lines = Path(log).read_text().splitlines() if Path(log).exists() else []
    return [tuple(map(int, line.split())) for line in lines]


def rows_of(folder):
    return read(hr.arrow(folder), workers=0)
