"""For native=True: from a native pipeline's images to the batch that PyTorch's loader gives."""

import dataclasses
import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import data

from headrace._base.errors import DataError
from headrace._base.pickling import Codec
from headrace._datasets.images.transforms.translation import Container
from headrace._loader import outputs
from headrace.torch._batch_spec import BatchSpec
from headrace.torch._stages import (
    Failure,
    MapStyleStage,
    PackedBatch,
    WorkerEnvironment,
    added_collators,
)

Row = tuple[int, Any]  # The number of a sample's Finish, and its target.

_to_tensor: Any = outputs.converter("torch")


@dataclasses.dataclass(frozen=True)
class Finish:
    """What remains of a folder's __getitem__ once its image has been transformed."""

    container: Container
    target_transform: Callable[[Any], Any] | None

    def image(self, array: Any) -> Any:
        if self.container is Container.ARRAY:
            return array
        if self.container is Container.TENSOR:
            return _to_tensor(array)
        return importlib.import_module("torchvision.tv_tensors").Image(_to_tensor(array))

    def target(self, target: Any) -> Any:
        return target if self.target_transform is None else self.target_transform(target)


def has_own_collate(loader: Any) -> bool:
    is_stock = loader.collate_fn in (data.default_collate, data.default_convert)
    return not is_stock or not added_collators().keys().isdisjoint((tuple, torch.Tensor))


def images_of(batch: Any) -> Any:
    """An array, or a list if their sizes differ. See SuppliedBatches in sources/supplied.cc."""
    return batch["image"] if isinstance(batch, dict) else [row["image"] for row in batch]


def samples_of(spec: BatchSpec, finishes: list[Finish], images: Any, rows: list[Row]) -> Any:
    """What `collate_fn` is given. It copies no image."""
    samples = [
        (finishes[part].image(image), finishes[part].target(target))
        for image, (part, target) in zip(images, rows, strict=True)
    ]
    return samples if spec.batched else samples[0]


def stacked(finishes: list[Finish], images: Any, rows: list[Row]) -> list[Any]:
    """What `default_collate` makes of those samples, for images that are one array already."""
    targets = [finishes[part].target(target) for part, target in rows]
    return [_to_tensor(images), data.default_collate(targets)]


class CollateStage(MapStyleStage):
    """In a worker's process: runs the loader's `collate_fn` on a native pipeline's images."""

    def __init__(
        self, spec: BatchSpec, environment: WorkerEnvironment | None, finishes: list[Finish]
    ) -> None:
        super().__init__(spec, environment)
        self._finishes = finishes

    def __call__(self, answer: Any, codec: Codec) -> tuple[int, PackedBatch | None, Failure | None]:
        request, batch, error = answer

        def samples(rows: list[Row]) -> Any:
            if error is not None:
                raise DataError(error.decode(errors="replace"))
            return samples_of(self.spec, self._finishes, images_of(batch), rows)

        return self._answer(request, codec, samples)
