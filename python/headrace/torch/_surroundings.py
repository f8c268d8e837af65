"""The state of PyTorch that a forked worker would inherit, and that datasets rely on."""

import dataclasses
from typing import Any, Self

import torch.distributed as dist
from torch.utils.data._utils import collate


@dataclasses.dataclass(frozen=True)
class Surroundings:
    group: tuple[int, int] | None  # The rank and size of torch.distributed.
    collators: dict[Any, Any]  # What has been registered with default_collate.

    @classmethod
    def here(cls) -> Self:
        joined = dist.is_available() and dist.is_initialized()
        return cls(
            group=(dist.get_rank(), dist.get_world_size()) if joined else None,
            collators=added_collators(),
        )

    def apply(self) -> None:
        """In a job's process on a pool."""
        collate.default_collate_fn_map.update(self.collators)
        if self.group:
            # It knows its rank and size, and reaches no other process.
            dist.distributed_c10d._world._default_pg = dist.ProcessGroup(*self.group)


def added_collators() -> dict[Any, Any]:
    return {
        kind: function
        for kind, function in collate.default_collate_fn_map.items()
        if getattr(function, "__module__", None) != collate.__name__
    }
