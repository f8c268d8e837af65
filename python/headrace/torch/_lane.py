"""Reads one copy of an iterable dataset, and finds a place in it again."""

import dataclasses
import itertools
import sys
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
import torch

from headrace._base.errors import DataError
from headrace._base.pickling import as_array
from headrace.torch._batch_spec import BatchSpec

_DEPTH_MAX = 6
_OBJECTS_MAX = 10_000
_ITEMS_MAX = 61  # A digest samples about this many items of a long list or an array.

# Two checksums of the samples so far: floating-point values, and all others. States store it.
Digest = tuple[int, int]


@dataclasses.dataclass(frozen=True)
class LanePosition:
    taken: int = 0  # Batches.
    digest: Digest | None = (0, 0)  # None if it is not known.
    # If they have a state_dict(): the "dataset"'s and the "iterator"'s. A worker adds its global
    # "generators". With nothing taken, it is from the end of the last epoch.
    state: dict[str, Any] | None = None
    ended: bool = False


class Lane:
    """Iterates over the dataset, and yields each batch's samples before they are collated."""

    def __init__(
        self, spec: BatchSpec, start: LanePosition, may_be_exhausted: bool = False
    ) -> None:
        """`start` has a state, or is the beginning. For `may_be_exhausted`, see `__next__`."""
        self._spec = spec
        self.taken, self.digest, self.ended = start.taken, start.digest, start.ended
        self._may_be_exhausted = may_be_exhausted
        state = start.state or {}
        if "dataset" in state:
            spec.dataset.load_state_dict(state["dataset"])
        samples: Any = iter(() if start.ended else spec.dataset)
        self._samples = samples
        if "iterator" in state and start.taken and not start.ended:
            samples.load_state_dict(state["iterator"])

    @property
    def has_state(self) -> bool:
        return has_state(self._spec.dataset) or has_state(self._samples)

    def place(self) -> LanePosition:
        owners = {"dataset": self._spec.dataset, "iterator": self._samples}
        state = {name: owner.state_dict() for name, owner in owners.items() if has_state(owner)}
        return LanePosition(self.taken, self.digest, state or None, self.ended)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        size = self._spec.batch_size if self._spec.batched else 1
        group = self._take(size)
        if not group and self._may_be_exhausted:
            # Given the state of an epoch's end, some datasets first finish that epoch.
            self._samples, self.ended = iter(self._spec.dataset), False
            group = self._take(size)
        self._may_be_exhausted = False
        if not group or (self.ended and self._spec.drop_last):
            raise StopIteration
        self.taken += 1
        self.digest = self.digest and _extend(self.digest, group)
        return group if self._spec.batched else group[0]

    def _take(self, size: int | None) -> list[Any]:
        group = [] if self.ended else list(take(self._samples, size or 0))
        self.ended = len(group) != size
        # A Hugging Face stream would go back to a loaded state at the start of each later epoch.
        if vars(self._spec.dataset).get("_starting_state_dict"):
            self._spec.dataset._starting_state_dict = None
        return group


def take(items: Iterator[Any], count: int | None) -> Iterator[Any]:
    """Like islice, but without the iterator's own __iter__, which many datasets' iterators lack."""
    return itertools.islice(map(next, itertools.repeat(items)), count)


def has_state(owner: Any) -> bool:
    return hasattr(owner, "state_dict") and hasattr(owner, "load_state_dict")


def can_load(dataset: Any, place: LanePosition, is_exact: bool) -> bool:
    """Whether loading the position's state is as good as reading the dataset again up to there."""
    return bool(place.state) and not (is_exact and place.taken and _drops_a_buffer(dataset, set()))


def _drops_a_buffer(value: Any, seen: set[int]) -> bool:
    """The state of a Hugging Face stream leaves out the samples in its shuffle buffer."""
    if type(value).__name__ == "BufferShuffledExamplesIterable":
        return True
    if id(value) in seen or len(seen) > _OBJECTS_MAX or "datasets" not in sys.modules:
        return False
    seen.add(id(value))
    attributes = vars(value).values() if type(value).__dictoffset__ else ()
    parts = value[:_ITEMS_MAX] if isinstance(value, list | tuple) else attributes
    return any(_drops_a_buffer(part, seen) for part in parts if hasattr(type(part), "__iter__"))


def check_replay(
    dataset: Any, place: LanePosition, digest: Digest | None, with_floats: bool
) -> None:
    """`digest` is that of reading as far as `place` again."""
    first = 0 if with_floats else 1
    if place.digest and (not digest or digest[first:] != place.digest[first:]):
        raise DataError(
            f"{type(dataset).__name__} was read again to find its place after batch {place.taken}, "
            "and gave other samples, so some would be lost and others repeated. Seed its "
            "randomness (for webdataset: shuffle(n, seed=...) and shardshuffle with seed=), give "
            "it state_dict() and load_state_dict(), or accept that with allow_inexact_replay=True"
        )


def _extend(digest: Digest, samples: list[Any]) -> Digest:
    sums = [*digest]
    for sample in samples:
        _add(sample, sums, 0)
    return sums[0], sums[1]


def _add(value: Any, sums: list[int], depth: int) -> None:
    """Adds some bytes of each part, which are the same in every process and release."""
    if isinstance(value, torch.Tensor):
        value = as_array(value) if value.is_cpu else None
    if isinstance(value, int | float):
        is_float, data = isinstance(value, float), repr(value).encode()
    elif isinstance(value, np.ndarray | np.generic):
        some = value if value.size < _ITEMS_MAX else value.flat[:: _stride(value.size)]
        is_float, data = value.dtype.kind in "fcV", b"" if value.dtype.hasobject else some.tobytes()
    elif isinstance(value, str | bytes):
        text = value[:: _stride(len(value) // _ITEMS_MAX)]
        is_float = False
        data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    else:
        for item in _items(value, depth) if depth < _DEPTH_MAX else ():
            _add(item, sums, depth + 1)
        return
    sums[not is_float] = zlib.crc32(data, sums[not is_float])


def _items(value: Any, depth: int) -> Any:
    if isinstance(value, list | tuple):
        return value[:: _stride(len(value))]
    if isinstance(value, Mapping):
        return itertools.islice(value.values(), _ITEMS_MAX)
    if hasattr(type(value), "__array_interface__"):  # Such as an image of Pillow's.
        return [np.asarray(value)]
    is_record = dataclasses.is_dataclass(value) or depth == 0
    return getattr(value, "__dict__", {}).values() if is_record else ()


def _stride(length: int) -> int:
    return length // _ITEMS_MAX | 1
