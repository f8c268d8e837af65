"""A state continues in the form that it is of.

Files are read through an index or in lanes, and the rules of planning have versions.
"""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple, get_args

from headrace._datasets.dataset import Dataset
from headrace._datasets.settling import Access, Settling
from headrace._loader import state as _state
from headrace._loader.fingerprint import describe_source


class Form(NamedTuple):
    dataset: Dataset  # Settled.
    plan: int  # The version of the planning rules. See docs/formats.md.


class Forms:
    """The settled forms of a loader's dataset. `own` is the one that its arguments choose."""

    def __init__(self, dataset: Dataset, asks_for_lanes: bool, settling: Settling) -> None:
        self._dataset, self._settling = dataset, settling
        self._made: dict[tuple[Access, int], Form] = {}
        self._access: Access = "lanes" if asks_for_lanes else "default"
        self.own = self._form(self._access, _state.PLAN)

    def renew(self) -> None:
        """Settles the dataset again, which may compute a cache."""
        self._made.clear()
        self.own = self._form(self._access, _state.PLAN)

    def of_state(self, state: object) -> Form:
        """With the state's plan, and the access of `own` unless only another has its source."""
        if not isinstance(state, Mapping):
            return self.own
        plan = _state.plan_of(state)
        accesses = (self._access, *reversed(get_args(Access)))
        forms = (self._form(access, plan) for access in accesses)
        fitting = (form for form in forms if describe_source(form.dataset) == state.get("source"))
        return next(fitting, self._form(self._access, plan))

    def _form(self, access: Access, plan: int) -> Form:
        if (access, plan) not in self._made:
            if plan > 1 or plan == _state.PLAN:
                dataset = self._dataset._settled(dataclasses.replace(self._settling, access=access))
            else:
                dataset = self._form(access, _state.PLAN).dataset
            self._made[access, plan] = Form(dataset if plan > 1 else _drawn_only(dataset), plan)
        return self._made[access, plan]


def _drawn_only(dataset: Dataset) -> Dataset:
    """Without the inputs of weight 0, which plan version 1 did not have. Their constants stay."""
    if not dataset._inputs:
        return dataset
    kind, message = next(iter(dataset._source.items()))
    kept = [
        (entry, _drawn_only(each))
        for entry, each in zip(message["inputs"], dataset._inputs, strict=True)
        if kind != "mix" or entry["weight"] or any(entry.get("later_weights", ()))
    ]
    inputs = [entry | {"pipeline": each._pipeline} for entry, each in kept]
    source = dataset._source | {kind: message | {"inputs": inputs}}
    if kind == "mix":
        source["length"] = len(kept)
    return dataclasses.replace(dataset, _source=source, _inputs=tuple(each for _, each in kept))
