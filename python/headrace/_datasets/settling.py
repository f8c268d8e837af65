"""Some sources take their final form only when a loader, `len()` or an index needs it."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal, Self

from headrace import _core
from headrace._datasets.saving import Workers

# How files that could have an index are read:
# - "default": as their source's `index=` and their own size and kind say.
# - "lanes": in order, unless their source has `index=True`.
# - "streamed": in order.
Access = Literal["default", "lanes", "streamed"]


@dataclasses.dataclass(frozen=True)
class Settling:
    """What a source may go by."""

    access: Access = "default"
    cache: _core.CacheOptions = dataclasses.field(default_factory=_core.CacheOptions)
    is_ordered: bool = True  # Whether the loader is.
    workers: Workers = dataclasses.field(default_factory=Workers)  # For what `cache` computes.

    def before(self, stages: Sequence[dict[str, Any]]) -> Self:
        """For the source of these stages.

        An index changes which samples `split` picks, and `take` or `skip` after `shuffle`. Then no
        loader may ask for lanes, or a validation set could overlap with its training set.
        """
        names = [next(iter(stage)) for stage in stages]
        shuffled = names[names.index("shuffle") :] if "shuffle" in names else []
        if "split" in names or (self.access == "lanes" and {"take", "skip"} & {*shuffled}):
            return dataclasses.replace(self, access="default")
        return self
