"""The image recipes with torchvision and timm, on PyTorch's DataLoader and on the drop-in."""

import functools
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from PIL import ImageFilter
from torchvision import datasets, transforms
from torchvision.transforms import v2

import peer_torch
import workloads
from workloads import CROP, MEAN, STD


def compose(workload: str, tensors: bool) -> Any:
    """On tensors it is of torchvision's v2, and on Pillow images of the first version."""
    if workload == "deit":
        return deit()
    if workload == "dino":
        return DinoViews(tensors)
    kit = v2 if tensors else transforms
    steps = [kit.RandomResizedCrop(CROP), kit.RandomHorizontalFlip()]
    if workload == "basic":
        return kit.Compose(steps if tensors else [*steps, kit.PILToTensor()])
    erase = kit.RandomErasing(workloads.ERASE_PROBABILITY, inplace=True)
    return kit.Compose([*steps, kit.RandAugment(), *normalizing(tensors), erase])


def normalizing(tensors: bool) -> list[Any]:
    if tensors:
        return [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)]
    return [transforms.ToTensor(), transforms.Normalize(MEAN, STD, inplace=True)]


def deit() -> Any:
    from timm.data import create_transform

    return create_transform(
        CROP,
        is_training=True,
        auto_augment="rand-m9-mstd0.5-inc1",
        interpolation="bicubic",
        re_prob=workloads.ERASE_PROBABILITY,
        re_mode="pixel",
    )


class DinoViews:
    def __init__(self, tensors: bool) -> None:
        kit = v2 if tensors else transforms
        blur = v2.GaussianBlur(workloads.DINO_BLUR_SIZE) if tensors else self._blur_with_pillow
        self._views = []
        for view in workloads.DINO_VIEWS:
            steps = [
                kit.RandomResizedCrop(
                    view.size, view.scale, interpolation=kit.InterpolationMode.BICUBIC
                ),
                kit.RandomHorizontalFlip(),
                kit.RandomApply([kit.ColorJitter(*workloads.DINO_JITTER)], 0.8),
                kit.RandomGrayscale(0.2),
                kit.RandomApply([blur], view.blur),
            ]
            if view.solarize:
                steps.append(kit.RandomSolarize(128, view.solarize))
            self._views.append(kit.Compose(steps + normalizing(tensors)))

    def __call__(self, image: Any) -> list[Any]:
        return [view(image) for view in self._views]

    @staticmethod
    def _blur_with_pillow(image: Any) -> Any:
        return image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2.0)))


def decode_with_torchcodec(path: str) -> Any:
    from torchcodec.decoders import decode_jpeg

    return decode_jpeg(path, mode="RGB")


def load(
    workload: str, folder: Path, decode: Callable[[str], Any] | None = None, **options: Any
) -> workloads.Arrays:
    """Without `decode`, Pillow decodes."""
    loader = decode or datasets.folder.default_loader
    dataset = datasets.ImageFolder(folder, compose(workload, bool(decode)), loader=loader)
    for images, _ in peer_torch.endless(dataset, workload, **options):
        for view in images if isinstance(images, list) else [images]:
            yield view.numpy()


def drop_in(workload: str, folder: Path, **options: Any) -> workloads.Arrays:
    from headrace.torch import DataLoader

    return load(workload, folder, kind=DataLoader, **options)


if __name__ == "__main__":
    torch.set_num_threads(1)
    on_tensors = functools.partial(load, decode=peer_torch.decode)
    workloads.main(
        {
            "DataLoader, Pillow": load,
            "DataLoader, tensors": on_tensors,
            "DataLoader, tensors, twice the workers": functools.partial(
                on_tensors, workers_a_core=2
            ),
            "DataLoader, tensors by torchcodec": functools.partial(
                load, decode=decode_with_torchcodec
            ),
            "Drop-in": drop_in,
            "Drop-in, native=True": functools.partial(drop_in, native=True),
        }
    )
