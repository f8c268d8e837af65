"""What a loader's arguments about order, sharding and sharing come to, and which cannot work."""

import dataclasses
from typing import Literal

from headrace import _core
from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument

Sharding = Literal["file_or_data", "file", "data", "hint", "dynamic", "off"]

_STATIC = ("file_or_data", "file", "data", "hint")
_UNORDERED = ("dynamic", "off")


@dataclasses.dataclass(frozen=True)
class Policy:
    sharding: str
    ordered: bool
    coordinated: bool
    share: bool
    last_step: str
    world_size: int
    has_service: bool
    named: bool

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
            cause = f'sharding="{self.sharding}"' if self.sharding in _UNORDERED else "a name="
            raise InvalidArgument(
                f"the ranks of an unordered job with {cause} take their data first come first "
                f'served, so last_step="{self.last_step}" cannot give them equal steps; pass '
                'last_step="uneven", or use a static policy without a name'
            )
        return _core.Group.consumers


def resolve(
    *,
    sharding: object,
    ordered: object,
    coordinated: object,
    share: object,
    last_step: object,
    world_size: int,
    has_service: bool,
    named: bool,
) -> Policy:
    name = check.choice("sharding", sharding, (*_STATIC, *_UNORDERED))
    policy = Policy(
        sharding=name,
        ordered=name in _STATIC if ordered is None else check.flag("ordered", ordered),
        coordinated=check.flag("coordinated", coordinated),
        share=check.flag("share", share),
        last_step=check.choice("last_step", last_step, _core.LastStep.__members__),
        world_size=world_size,
        has_service=has_service,
        named=named,
    )
    unordered = f'sharding="{name}"' if name in _UNORDERED else "ordered=False"
    if policy.ordered and name in _UNORDERED:
        raise InvalidArgument(f"with {unordered} the order depends on timing; omit ordered=True")
    if policy.coordinated and not policy.ordered:
        raise InvalidArgument(f"coordinated=True needs a fixed order, which {unordered} gives up")
    if policy.share and not policy.ordered:
        raise InvalidArgument(f"share=True needs the same batches in all jobs; omit {unordered}")
    if policy.share and not has_service:
        raise InvalidArgument("share=True needs a service=, whose workers keep the batches")
    if policy.coordinated and policy.last_step == "uneven":
        raise InvalidArgument(
            "coordinated=True gives every rank a batch in each round; last_step must be "
            '"spread", "pad" or "drop"'
        )
    return policy
