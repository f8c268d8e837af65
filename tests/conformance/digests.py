"""Digests of batches, and the fixtures that hold those of earlier releases."""

import hashlib
import json

import numpy as np

import headrace as hr
from conformance.data import FIXTURES

CASES_FILE = FIXTURES / "cases.json"
RANDOM_FILE = FIXTURES / "random_pipelines.json"


def digest(value):
    """Of the values, their types and shapes, and the order of a dict's keys."""
    return hashlib.sha256(repr(_exact(value)).encode()).hexdigest()[:16]


def _exact(value):
    if isinstance(value, dict):
        return {key: _exact(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value).__name__, [*map(_exact, value)]
    if isinstance(value, np.ndarray | np.generic):
        content = _exact(value.tolist()) if value.dtype.hasobject else value.tobytes()
        return type(value).__name__, value.dtype.str, value.shape, content
    assert value is None or isinstance(value, bytes | str | int | float), type(value)
    return value


def open_loader(dataset, **options):
    return hr.Loader(dataset, seed=7, lanes=3, **options)


def two_epochs(dataset, **options):
    """The digest of each batch, by epoch."""
    with open_loader(dataset, **options) as loader:
        return [[*map(digest, loader)] for _ in range(2)]


def load(path):
    return json.loads(path.read_text()) if path.exists() else {}
