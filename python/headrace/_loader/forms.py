"""Files are read through an index or in lanes. A state continues in the form that it is of."""

import dataclasses
from collections.abc import Mapping
from typing import get_args

from headrace._datasets.dataset import Dataset
from headrace._datasets.settling import Access, Settling
from headrace._loader.fingerprint import describe_source


class Forms:
    """The settled forms of a loader's dataset. `own` is the one that its arguments choose."""

    def __init__(self, dataset: Dataset, asks_for_lanes: bool, settling: Settling) -> None:
        self._dataset, self._settling = dataset, settling
        self._made: dict[Access, Dataset] = {}
        self._access: Access = "lanes" if asks_for_lanes else "default"
        self.own = self._form(self._access)

    def renew(self) -> None:
        """Settles the dataset again, which may compute a cache."""
        self._made.clear()
        self.own = self._form(self._access)

    def of_state(self, state: object) -> Dataset:
        """`own`, unless only another has the state's source."""
        source = state.get("source") if isinstance(state, Mapping) else None
        if source is None or source == describe_source(self.own):
            return self.own
        forms = map(self._form, reversed(get_args(Access)))
        return next((form for form in forms if describe_source(form) == source), self.own)

    def _form(self, access: Access) -> Dataset:
        if access not in self._made:
            settling = dataclasses.replace(self._settling, access=access)
            self._made[access] = self._dataset._settled(settling)
        return self._made[access]
