"""Digests of batches, and the fixtures that hold those of earlier releases."""

import hashlib
import json
from unittest import mock

import numpy as np

import headrace as hr
from conformance.data import FIXTURES
from headrace._loader import state

CASES_FILE = FIXTURES / "cases.json"
RANDOM_FILE = FIXTURES / "random_pipelines.json"
# An entry of those two is of the plan version that was current when it was recorded. If that is
# not 1, its key says so, and an entry is added only where a later version gives other batches.
PLANS = range(1, state.PLAN + 1)
# The number of lanes that each random pipeline got when it was recorded under plan version 1.
LANES_FILE = FIXTURES / "random_pipelines_lanes.json"


def key_for(name, plan):
    return name if plan == 1 else f"{name} (plan {plan})"


def recorded_for(recorded, name, plan=state.PLAN):
    """The entry that holds under that plan version, or None."""
    keys = (key_for(name, earlier) for earlier in range(plan, 0, -1))
    return next((recorded[key] for key in keys if key in recorded), None)


def without_state(outcome):
    return {key: value for key, value in outcome.items() if key != "state"}


def under_plan(plan):
    """Within it, loaders plan new epochs as the release with that plan version did."""
    return mock.patch.object(state, "PLAN", plan)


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
