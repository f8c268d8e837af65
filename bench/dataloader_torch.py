"""Measures `SYSTEM WORKLOAD FOLDER SECONDS` for dataloader.py. Only the loader's class differs."""

import contextlib
import itertools
import json
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchvision import datasets, transforms

import servers
import usage
import workloads

_WARM_UP_BATCHES = 12
_EPOCH_BATCHES = 6
_STEP_SECONDS = 0.3  # Long enough for the workers to keep up, as with a model on an accelerator.
_PAGE_BYTES = 4096
_MEMORY_WORKERS = 4


def image_folder(folder: Path) -> Any:
    """With torchvision's ImageNet recipe."""
    steps = [transforms.RandomResizedCrop(workloads.CROP), transforms.RandomHorizontalFlip()]
    steps += [transforms.ToTensor(), transforms.Normalize(workloads.MEAN, workloads.STD)]
    return datasets.ImageFolder(folder, transforms.Compose(steps))


def batches_a_second(loader: Iterable[Any], seconds: float) -> float:
    batches = iter(loader)
    for _ in itertools.islice(batches, _WARM_UP_BATCHES):
        pass
    start = time.perf_counter()
    for count, (rows, _) in enumerate(batches, 1):
        # Memory that was mapped but never read would not count as delivered.
        rows.numpy().view(np.uint8).reshape(-1)[::_PAGE_BYTES].sum()
        # Workers finish in step, so only whole rounds of them are counted.
        if (elapsed := time.perf_counter() - start) >= seconds and count % _WARM_UP_BATCHES == 0:
            return count / elapsed
    raise ValueError("the epoch ended")


def seconds_to_first_batch(loader: Iterable[Any]) -> float:
    start = time.perf_counter()
    batches = iter(loader)
    next(batches)
    return time.perf_counter() - start


class Rows:
    """Reads every page of each row."""

    def __init__(self, rows: Any) -> None:
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> int:
        row = self._rows[index]
        return len(row) if isinstance(row, str) else int(row[::_PAGE_BYTES].sum())


def megabytes_near_the_end(loader: Any) -> float:
    """Of this process and all below it."""
    batches = iter(loader)
    for _ in itertools.islice(batches, len(loader) * 9 // 10):
        pass
    return usage.family_megabytes()


def measure_memory(kind: Any, system: str, workload: str) -> float:
    rows: Any = [
        f"/data/train/class{i % 1000}/image_{i:09}.jpg"
        for i in range(10**6 * (workload == "paths"))
    ]
    if workload == "array":
        rows = np.ones((1 << 14, 1 << 16), np.uint8)
    options: dict[str, Any] = {
        "batch_size": len(rows) // 200,
        "shuffle": True,
        "num_workers": _MEMORY_WORKERS,
    }
    with contextlib.ExitStack() as stack:
        if "pool" in system:
            pool = servers.pool(_MEMORY_WORKERS)
            options["service"] = stack.enter_context(pool)[0]
        loader = kind(Rows(rows), persistent_workers="persistent" in system, **options)
        return megabytes_near_the_end(loader)


def measure(system: str, workload: str, folder: Path, seconds: float) -> float:
    kind = torch.utils.data.DataLoader
    if system.startswith("Headrace"):
        from headrace.torch import DataLoader as kind
    if workload in ("array", "paths"):
        return measure_memory(kind, system, workload)
    options = {"batch_size": workloads.BATCH_SIZE, "num_workers": workloads.CORES}
    options["persistent_workers"] = "persistent" in system
    dataset = image_folder(folder)
    if workload == "start":  # With small batches, so that the start is most of it.
        return 1e3 * seconds_to_first_batch(kind(dataset, **options | {"batch_size": 1}))
    if workload == "epoch":
        dataset = torch.utils.data.Subset(dataset, range(_EPOCH_BATCHES * workloads.BATCH_SIZE))
        loader = kind(dataset, shuffle=True, **options)
        for _ in loader:
            time.sleep(_STEP_SECONDS)
        return 1e3 * seconds_to_first_batch(loader)
    worth: float = workloads.BATCH_SIZE
    if workload == "large":
        rows = torch.from_numpy(workloads.ready_row("large"))
        dataset = torch.utils.data.TensorDataset(
            rows.repeat(8, 1, 1, 1), torch.arange(8 * len(rows))
        )
        worth = rows.nbytes / 1e9
    sampler = torch.utils.data.RandomSampler(dataset, num_samples=10**9)
    return worth * batches_a_second(kind(dataset, sampler=sampler, **options), seconds)


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(json.dumps(measure(sys.argv[1], sys.argv[2], Path(sys.argv[3]), float(sys.argv[4]))))
