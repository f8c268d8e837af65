"""How a DataLoader's dataset becomes batches, in the trainer or on a worker."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self


@dataclasses.dataclass(frozen=True)
class BatchSpec:
    dataset: Any
    collate: Callable[[Any], Any]
    initialise: Callable[[int], None] | None
    batched: bool
    batch_size: int | None
    drop_last: bool
    workers: int  # As get_worker_info() counts them.

    @classmethod
    def of(cls, loader: Any) -> Self:
        return cls(
            dataset=loader.dataset,
            collate=loader.collate_fn,
            initialise=loader.worker_init_fn,
            batched=loader.batch_sampler is not None,
            batch_size=loader.batch_size,
            drop_last=loader.drop_last,
            workers=max(1, loader.num_workers),
        )

    def user_objects(self) -> tuple[Any, ...]:
        return self.dataset, self.collate, self.initialise

    def samples(self, indices: Any) -> Any:
        """Of a map-style dataset: what `collate` is given."""
        if not self.batched:
            return self.dataset[indices]
        if get_all := getattr(self.dataset, "__getitems__", None):
            return get_all(indices)
        return [self.dataset[index] for index in indices]
