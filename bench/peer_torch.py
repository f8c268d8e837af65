"""The workloads on PyTorch's DataLoader."""

import sys
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch.utils.data import DataLoader, RandomSampler
from torchvision.transforms import v2

import workloads


def decode(path: str) -> Any:
    return torchvision.io.decode_image(path, mode="RGB")


def endless(
    data: Any, workload: str, kind: Any = DataLoader, workers_a_core: int = 1, **options: Any
) -> Any:
    """A loader that shuffles `data` again and again, in one epoch."""
    samples = workloads.DELIVERIES[workload].samples
    return kind(
        data,
        batch_size=samples if samples > 1 else None,
        sampler=RandomSampler(data, num_samples=sys.maxsize),
        num_workers=workers_a_core * workloads.CORES,
        **options,
    )


def loader(workload: str, folder: Path, tensors: bool) -> workloads.Arrays:
    if workload == "images":
        steps = [v2.RandomResizedCrop(workloads.CROP), v2.RandomHorizontalFlip()]
        if tensors:
            data = torchvision.datasets.ImageFolder(folder, v2.Compose(steps), loader=decode)
        else:
            data = torchvision.datasets.ImageFolder(folder, v2.Compose([*steps, v2.PILToTensor()]))
    else:
        data = Ready(torch.from_numpy(workloads.ready_row(workload)))
    for batch in endless(data, workload):
        yield batch[0].numpy()


class Ready:
    def __init__(self, row: Any) -> None:
        self._row = row

    def __len__(self) -> int:
        return workloads.IMAGE_COUNT

    def __getitem__(self, index: int) -> tuple[Any]:
        # Without a copy, every element would be the same piece of shared memory.
        return (self._row.clone(),)


if __name__ == "__main__":
    torch.set_num_threads(1)
    workloads.main(
        {
            "DataLoader": lambda workload, folder: loader(workload, folder, tensors=True),
            "DataLoader, Pillow": lambda workload, folder: loader(workload, folder, tensors=False),
        }
    )
