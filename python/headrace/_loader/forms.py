"""A state continues in the form that it is of.

Files are read through an index or in lanes, the rules of planning have versions, and a change of
course leaves a history.
"""

import dataclasses
import functools
from typing import get_args

from headrace._datasets.dataset import Dataset, Json
from headrace._datasets.settling import Access, Settling
from headrace._loader import description, state
from headrace._loader.fingerprint import describe_source
from headrace._loader.history import applied, inputs_of


@dataclasses.dataclass(frozen=True)
class Form:
    """A way to run a loader's dataset."""

    settled: Dataset
    settling: Settling = dataclasses.field(compare=False)
    plan: int  # The version of the planning rules. See docs/formats.md.
    history: Json = dataclasses.field(default_factory=dict)  # See history.py.
    course: bytes = b""  # A Course message, once the course has changed.

    @functools.cached_property
    def dataset(self) -> Dataset:
        return applied(self.settled, self.history, self.settling)

    def on_course(self, course: bytes) -> "Form":
        changed = dataclasses.replace(self, course=course)
        vars(changed)["dataset"] = self.dataset  # It may have taken long to make.
        return changed


class Forms:
    """The settled forms of a loader's dataset. `own` is the one that its arguments choose."""

    def __init__(self, dataset: Dataset, asks_for_lanes: bool, settling: Settling) -> None:
        self._dataset, self._settling = dataset, settling
        self._settled: dict[Access, Dataset] = {}
        self._made: dict[tuple[Access, int], Form] = {}
        self._access: Access = "lanes" if asks_for_lanes else "default"
        self.own = self._form(self._access, state.PLAN)

    def renew(self) -> None:
        """Settles the dataset again, which may compute a cache."""
        self._settled.clear()
        self._made.clear()
        self.own = self._form(self._access, state.PLAN)

    def of_state(self, saved: state.Saved) -> Form:
        """With the state's plan, and the access of `own` unless only another has its sources."""
        accesses = (self._access, *reversed(get_args(Access)))
        forms = (self._form(access, saved.plan) for access in accesses)
        fitting = (each for each in forms if _fits(saved.tree, each.settled, saved.tree_version))
        return next(fitting, self._form(self._access, saved.plan))

    def _form(self, access: Access, plan: int) -> Form:
        if (access, plan) not in self._made:
            settling = dataclasses.replace(self._settling, access=access)
            if access not in self._settled:
                self._settled[access] = self._dataset._settled(settling)
            dataset = self._settled[access]
            dataset = _drawn_only(dataset) if plan == 1 else dataset
            self._made[access, plan] = Form(dataset, settling, plan)
        return self._made[access, plan]


def _fits(saved: Json, dataset: Dataset, version: int) -> bool:
    """Whether the sources that both have are read in the same way."""
    if not description.is_mix(dataset, version):
        if dataset._files and len(dataset._files.items) > saved.get("count", 2**62):
            # Whether the lengths of the splits differ may change with the new ones.
            kinds = saved["source"], describe_source(dataset, version)
            if "split_lengths" in dataset._source and all(k.startswith("splits") for k in kinds):
                return True
        return bool(describe_source(dataset, version) == saved["source"])
    known = saved.get("dropped", {}) | saved.get("inputs", {})
    named = inputs_of(dataset).items()
    return all(_fits(known[name], each, version) for name, each in named if name in known)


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
