"""What a DataLoader needs to know of its samplers. They all run in the trainer."""

import copy
import hashlib
import itertools
import re
from collections.abc import Iterable, Mapping
from typing import Any

from torch.utils import data

from headrace._loader import ranks as _ranks
from headrace.torch._generators import Generators
from headrace.torch._lane import has_state

_CHAIN_MAX = 8
_STOCK = (
    data.SequentialSampler,
    data.RandomSampler,
    data.SubsetRandomSampler,
    data.WeightedRandomSampler,
    data.DistributedSampler,
)


def describe(indices: Any) -> str:
    """The indices as text that is the same in every process, which a repr need not be."""
    if hasattr(indices, "tolist"):
        return repr(indices.tolist())
    if isinstance(indices, Mapping):
        indices = list(indices.items())
    if not isinstance(indices, list | tuple):
        return re.sub(r" at 0x[0-9a-f]+", "", repr(indices))
    return repr(indices) if are_integers(indices) else f"[{', '.join(map(describe, indices))}]"


def are_integers(indices: Any) -> bool:
    return type(indices) is int or (type(indices) is list and {*map(type, indices)} == {int})


def derive_seed(*parts: object) -> int:
    """The result must be the same in every release."""
    text = " ".join(map(str, parts)).encode(errors="backslashreplace")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little") >> 1


class Sampling:
    """A loader's nested samplers. For an iterable dataset, only its epoch and generators matter."""

    def __init__(self, loader: Any) -> None:
        self.is_iterable = isinstance(loader.dataset, data.IterableDataset)
        self.outer = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        self._chain = [loader.dataset if self.is_iterable else self.outer]
        while len(self._chain) < _CHAIN_MAX and not self.is_iterable:
            if (inner := getattr(self._chain[-1], "sampler", None)) is None:
                break
            self._chain.append(inner)
        self._batcher = self.outer if type(self.outer) is data.BatchSampler else None
        inner = self._batcher.sampler if self._batcher is not None else self.outer
        self._stock: Any = inner if type(inner) in _STOCK else None
        self.distributed = inner if type(inner) is data.DistributedSampler else None
        self.batch_size = loader.batch_size if self._batcher is None else self._batcher.batch_size
        self.generators = Generators(loader.generator, self._chain)

    @property
    def can_prefetch_deeply(self) -> bool:
        """Whether drawing further ahead than PyTorch does has no effect that a script can see."""
        keeps_drawing = (
            type(self._stock) is data.RandomSampler and self._stock.generator is not None
        )
        return self._stock is not None and not keeps_drawing

    @property
    def stride(self) -> int:
        """How many samples of a plain DistributedSampler all ranks take in a step."""
        if self.distributed is None:
            return 0
        return int(self.distributed.num_replicas * (self.batch_size or 1))

    def place(self) -> tuple[int, int]:
        """The rank and the world size."""
        for sampler in self._chain:
            found = getattr(sampler, "rank", None), getattr(sampler, "num_replicas", None)
            if isinstance(found[0], int) and isinstance(found[1], int):
                return found[0], found[1]
        return _ranks.best_guess()

    def name(self) -> str:
        if (sampler := self.distributed) is not None:
            return f"DistributedSampler(shuffle={sampler.shuffle}, seed={sampler.seed})"
        return " of ".join(type(sampler).__name__ for sampler in self._chain)

    def epoch(self) -> int | None:
        """What `set_epoch` was given, if there is such a method."""
        return next((int(holder.epoch) for holder in self._with_epochs()), None)

    def set_epoch(self, epoch: int | None) -> None:
        if epoch is not None and (holders := self._with_epochs()):
            holders[0].set_epoch(epoch)

    def states(self) -> list[Any]:
        return [copy.deepcopy(sampler.state_dict()) for sampler in self.with_states()]

    def load_states(self, states: list[Any]) -> None:
        for sampler, state in zip(self.with_states(), states, strict=True):
            sampler.load_state_dict(copy.deepcopy(state))

    def with_states(self) -> list[Any]:
        samplers = [] if self.is_iterable else self._chain
        return [sampler for sampler in samplers if has_state(sampler)]

    def rest(self, taken: int) -> Iterable[Any]:
        """This rank's share of a plain DistributedSampler's epoch, after `taken` of all samples."""
        sampler: Any = self.distributed
        whole = data.DistributedSampler(sampler.dataset, 1, 0, sampler.shuffle, sampler.seed)
        whole.set_epoch(sampler.epoch)
        order = list(whole)
        left, ranks = order[taken:], sampler.num_replicas
        if sampler.drop_last:
            del left[len(left) - len(left) % ranks :]
        else:
            left += itertools.islice(itertools.cycle(order), -len(left) % ranks)
        share: Iterable[Any] = left[sampler.rank :: ranks]
        if self._batcher is not None:
            share = data.BatchSampler(share, self.batch_size, self._batcher.drop_last)
        return share

    def _with_epochs(self) -> list[Any]:
        return [
            holder
            for holder in self._chain
            if hasattr(holder, "set_epoch") and hasattr(getattr(holder, "epoch", None), "__index__")
        ]
