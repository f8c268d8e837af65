"""The settings of installed packages that a forked worker would inherit, and datasets rely on."""

import contextlib
import dataclasses
import importlib
import sys
from typing import Any, Self

import torch
import torch.distributed as dist
from torch.utils.data._utils import collate

# With their defaults.
_SETTINGS = {
    ("PIL.ImageFile", "LOAD_TRUNCATED_IMAGES"): False,
    ("PIL.Image", "MAX_IMAGE_PIXELS"): 2**30 // 12,
    ("PIL.PngImagePlugin", "MAX_TEXT_CHUNK"): 2**20,
}


@dataclasses.dataclass(frozen=True)
class Surroundings:
    group: tuple[int, int] | None  # The rank and size of torch.distributed.
    settings: dict[tuple[str, str], Any]
    collators: dict[Any, Any]  # What has been registered with default_collate.
    dtype: Any

    @classmethod
    def here(cls) -> Self:
        joined = dist.is_available() and dist.is_initialized()
        return cls(
            group=(dist.get_rank(), dist.get_world_size()) if joined else None,
            settings={
                (module, name): value
                for (module, name), default in _SETTINGS.items()
                if (value := getattr(sys.modules.get(module), name, default)) != default
            },
            collators=added_collators(),
            dtype=torch.get_default_dtype(),
        )

    def apply(self) -> None:
        """In a job's process on a pool."""
        collate.default_collate_fn_map.update(self.collators)
        torch.set_default_dtype(self.dtype)
        for (module, name), value in self.settings.items():
            with contextlib.suppress(ImportError):
                setattr(importlib.import_module(module), name, value)
        if self.group:
            # It knows its rank and size, and reaches no other process.
            dist.distributed_c10d._world._default_pg = dist.ProcessGroup(*self.group)


def added_collators() -> dict[Any, Any]:
    return {
        kind: function
        for kind, function in collate.default_collate_fn_map.items()
        if getattr(function, "__module__", None) != collate.__name__
    }
