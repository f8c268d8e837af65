"""Which share of the data this process reads."""

import os
import sys
from typing import NamedTuple

from headrace import _core
from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument

_WORLD_SIZE_MAX = 2**20
_LIGHTNING = ("lightning", "lightning_fabric", "pytorch_lightning")


class _Launch(NamedTuple):
    rank: int
    world_size: int | None
    evidence: str


def resolve(rank: int | str | None, world_size: int | None) -> tuple[int, int]:
    """The rank and world size. They are never guessed: that would repeat or drop data."""
    if isinstance(rank, str):
        check.choice("rank, if not a number,", rank, ("auto",))
        launch = _launch() or _Launch(0, 1, "no launcher")
        if launch.world_size is None and world_size is None:
            raise InvalidArgument(f'rank="auto" finds {launch.evidence}; pass world_size= too')
        if launch.world_size and world_size not in (None, launch.world_size):
            raise InvalidArgument(
                f'rank="auto" finds {launch.evidence}, but world_size={world_size}'
            )
        rank, world_size = launch.rank, launch.world_size or world_size
    if world_size is None:
        if (found := _launch()) and found.world_size != 1:
            raise InvalidArgument(
                f'this is one of several tasks ({found.evidence}): pass rank="auto", or rank= and '
                "world_size=, to read its share, or world_size=1 to read everything"
            )
        if rank:
            raise InvalidArgument(f"rank={rank} needs world_size=")
        world_size = 1
    world_size = check.integer("world_size", world_size, 1, _WORLD_SIZE_MAX)
    if rank is None and world_size > 1:
        raise InvalidArgument(f"world_size={world_size} needs rank=")
    return check.integer("rank", rank or 0, 0, world_size - 1), world_size


def awaits_framework() -> bool:
    """Lightning's launcher tells no rank, but its Trainer will start torch.distributed."""
    is_launched = "WORLD_SIZE" in os.environ and "RANK" not in os.environ
    has_lightning = any(name in sys.modules for name in _LIGHTNING)
    return is_launched and has_lightning and _framework() is None


def best_guess() -> tuple[int, int]:
    """The launcher's rank and world size, for uses in which a wrong guess does no harm."""
    try:
        return resolve("auto", None)
    except InvalidArgument:
        return 0, 1


def ranks_on_this_host() -> int:
    for name in ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"):
        if (text := os.environ.get(name)) is not None:
            try:
                return max(1, int(text))
            except ValueError:
                raise InvalidArgument(f"{name} must be a number, not {text!r}") from None
    return 1


def _launch() -> _Launch | _core.Launch | None:
    return _framework() or _core.find_launch()


def _framework() -> _Launch | None:
    torch = sys.modules.get("torch.distributed")
    if torch and torch.is_available() and torch.is_initialized():
        size = torch.get_world_size()
        return _Launch(torch.get_rank(), size, f"torch.distributed with {size} ranks")
    # Asking JAX starts its backend, which must not happen before jax.distributed.initialize.
    jax = sys.modules.get("jax")
    if jax and jax.distributed.is_initialized() and (size := jax.process_count()) > 1:
        return _Launch(jax.process_index(), size, f"jax.distributed with {size} processes")
    return None
