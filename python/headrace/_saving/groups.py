"""Samples travel to the saving process in groups, since one at a time would be slow."""

import json
from typing import Any

from headrace import _core
from headrace._datasets.dataset import Dataset, Json
from headrace._loader.loader import Loader

Group = tuple[list[Any], int]  # Some samples, and about how many bytes they have.

_ERRORS_MAX = 3
_SAMPLES_MAX = 64
_BYTES_MAX = 1 << 20
# An indexed plan cannot end a group by its bytes. With this many groups, few slow or large samples
# are still spread over a pool, and the cost of the groups is still small.
_INDEXED_GROUPS_MIN = 4096


class GroupLoader(Loader):
    """Gives the groups of epoch 0, whatever this process's rank is. `dataset` is settled."""

    def __init__(self, dataset: Dataset, **options: Any) -> None:
        super().__init__(_grouped(dataset), rank=0, world_size=1, **options)
        self._runner.open_settings().options.one_epoch = True

    def skips(self, before: Json) -> Json:
        """How many samples were skipped, and a few errors. `before` is that of a loaded state."""
        runner = self._runner
        assert runner.connection
        runner.connection.warn()
        # A lane's position has its counts, and an index has none.
        count = runner.stat("skipped") + (0 if runner.job.lanes else before["count"])
        errors = [*dict.fromkeys(before["errors"] + runner.connection.skip_notes)]
        return {"count": max(count, before["count"]), "errors": errors[:_ERRORS_MAX]}


def _grouped(dataset: Dataset) -> Dataset:
    has_lanes = _core.count_lanes(json.dumps({"pipeline": dataset._pipeline})) > 0
    samples = _SAMPLES_MAX if has_lanes else len(dataset) // _INDEXED_GROUPS_MIN
    window = {"window_samples": min(max(samples, 1), _SAMPLES_MAX), "window_bytes": _BYTES_MAX}
    return dataset._then({"group": window})
