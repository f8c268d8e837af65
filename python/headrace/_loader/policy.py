"""A loader's order, sharding and sharing, and the combinations that cannot work."""

import dataclasses
from typing import Literal

from headrace import _core
from headrace._base.errors import InvalidArgument

Sharding = Literal["file_or_data", "file", "data", "hint", "dynamic", "off"]

STATIC = ("file_or_data", "file", "data", "hint")
UNORDERED = ("dynamic", "off")


@dataclasses.dataclass(frozen=True)
class Policy:
    sharding: str = "file_or_data"
    ordered: bool = True
    coordinated: bool = False
    share: bool = False
    last_step: str = "spread"
    world_size: int = 1
    has_service: bool = False
    named: bool = False

    def on_demand(self, has_lanes: bool) -> bool:
        """Whether the data is dealt out as it is needed. If not, each rank has a fixed share."""
        if self.ordered:
            return False
        if self.sharding == "off" or (self.named and self.has_service):
            return True
        return has_lanes and (self.world_size == 1 or self.sharding == "dynamic")

    def group(self, on_demand: bool) -> _core.Group:
        if not on_demand:
            joins = self.coordinated and self.has_service and self.world_size > 1
            return _core.Group.coordinated if joins else _core.Group.none
        if self.world_size == 1:
            return _core.Group.consumers if self.named and self.has_service else _core.Group.none
        if not self.has_service:
            raise InvalidArgument(
                f'with sharding="{self.sharding}", ranks take their data first come first served, '
                "which needs a service= to keep count"
            )
        if self.last_step != "uneven":
            cause = f'sharding="{self.sharding}"' if self.sharding in UNORDERED else "a name="
            raise InvalidArgument(
                f"the ranks of an unordered job with {cause} take their data first come first "
                f'served, so last_step="{self.last_step}" cannot give them equal steps; pass '
                'last_step="uneven", or use a static policy without a name'
            )
        return _core.Group.consumers


def validate(policy: Policy) -> None:
    name = policy.sharding
    unordered = f'sharding="{name}"' if name in UNORDERED else "ordered=False"
    if policy.ordered and name in UNORDERED:
        raise InvalidArgument(f"with {unordered} the order depends on timing; omit ordered=True")
    if policy.coordinated and not policy.ordered:
        raise InvalidArgument(f"coordinated=True needs a fixed order, which {unordered} gives up")
    if policy.share and not policy.ordered:
        raise InvalidArgument(f"share=True needs the same batches in all jobs; omit {unordered}")
    if policy.share and not policy.has_service:
        raise InvalidArgument("share=True needs a service=, whose workers keep the batches")
    if policy.coordinated and policy.last_step == "uneven":
        raise InvalidArgument(
            "coordinated=True gives every rank a batch in each round; last_step must be "
            '"spread", "pad" or "drop"'
        )
