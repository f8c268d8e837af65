"""Prints the seconds to the first batch of two Loaders, one after the other, for dataloader.py."""

import json
import time
from typing import Any

import headrace as hr


def crop(size: int) -> Any:
    import torch
    from torchvision.transforms import v2

    return v2.RandomCrop(size)(torch.rand(3, 64, 64))


def seconds_to_first_batch(size: int) -> float:
    start = time.perf_counter()
    with hr.Loader(hr.range(1000).map(lambda _: crop(size)).batch(8)) as loader:
        next(iter(loader))
        return time.perf_counter() - start


if __name__ == "__main__":
    print(json.dumps([seconds_to_first_batch(size) for size in (32, 48)]))
