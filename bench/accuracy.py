"""Trains one small network on torchvision's augmentations and on ours, and compares accuracies.

Both get the same `ImageFolder` and `Compose`, and only the DataLoader differs. A third run has no
augmentation, to show how large a difference the figures can reveal. This file needs no other here.
"""

import argparse
import gzip
import math
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import nn
from torchvision import transforms
from torchvision.datasets import ImageFolder

import headrace.torch

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
STOCK, NATIVE, CONTROL = "torchvision", "Headrace, native", "No augmentation"
BATCH_SIZE = 128
MEAN, STD = [0.3] * 3, [0.35] * 3


class Outcome(NamedTuple):
    accuracy: float  # Percent of the test images.
    augmented_accuracy: float  # The same, after torchvision has augmented them.
    loss: float  # Of the last epoch. Stronger augmentation raises it.
    seconds: float


def write_fashion_mnist(source: Path, folder: Path, options: argparse.Namespace) -> None:
    splits = ("train", "train", options.images), ("test", "t10k", options.test_images)
    for split, prefix, count in splits:
        pixels = gzip.decompress((source / f"{prefix}-images-idx3-ubyte.gz").read_bytes())
        labels = gzip.decompress((source / f"{prefix}-labels-idx1-ubyte.gz").read_bytes())
        images = np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 28, 28)
        for i, (image, label) in enumerate(zip(images[:count], labels[8:], strict=False)):
            path = folder / split / str(label) / f"{i}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(path, compress_level=1)


def augmenting(size: int) -> Any:
    return transforms.Compose(
        [
            transforms.RandomResizedCrop(size, scale=(0.6, 1.0)),
            transforms.RandomHorizontalFlip(),
            transforms.RandAugment(),
            transforms.ToTensor(),
            transforms.Normalize(MEAN, STD),
            transforms.RandomErasing(p=0.25),
        ]
    )


def plain(size: int) -> Any:
    steps = [transforms.Resize(size), transforms.CenterCrop(size), transforms.ToTensor()]
    return transforms.Compose([*steps, transforms.Normalize(MEAN, STD)])


def network(classes: int) -> Any:
    layers, channels = [], 3
    for width, stride in (32, 1), (64, 2), (64, 1), (128, 2), (128, 1):
        layers += [nn.Conv2d(channels, width, 3, stride, padding=1, bias=False)]
        layers += [nn.BatchNorm2d(width), nn.ReLU()]
        channels = width
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)
    return nn.Sequential(*layers, *head)


def training_loader(system: str, folder: Path, options: argparse.Namespace) -> Any:
    compose = plain(options.size) if system == CONTROL else augmenting(options.size)
    dataset = ImageFolder(folder / "train", compose)
    arguments: dict[str, Any] = {"batch_size": BATCH_SIZE, "shuffle": True, "drop_last": True}
    arguments |= {"num_workers": options.workers, "persistent_workers": options.workers > 0}
    if system == NATIVE:
        return headrace.torch.DataLoader(dataset, native=True, **arguments)
    return torch.utils.data.DataLoader(dataset, **arguments)


def test_batches(folder: Path, compose: Any, options: argparse.Namespace) -> list[Any]:
    """Made once, by PyTorch's DataLoader, so that every network gets the same."""
    torch.manual_seed(0)
    dataset = ImageFolder(folder / "test", compose)
    loader = torch.utils.data.DataLoader(dataset, BATCH_SIZE, num_workers=options.workers)
    return [[part.to(options.device, copy=True) for part in batch] for batch in loader]


def train(model: Any, loader: Any, options: argparse.Namespace) -> float:
    """Returns the mean loss of the last epoch."""
    optimizer = torch.optim.SGD(model.parameters(), 0.1, 0.9, weight_decay=5e-4, nesterov=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, options.epochs * len(loader))
    for _ in range(options.epochs):
        losses = []
        for images, labels in loader:
            logits = model(images.to(options.device))
            loss = nn.functional.cross_entropy(logits, labels.to(options.device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            losses.append(loss.detach())
    return float(torch.stack(losses).mean())


def percent_right(model: Any, batches: list[Any]) -> float:
    model.eval()
    with torch.no_grad():
        right = torch.cat([model(images).argmax(1) == labels for images, labels in batches])
    return 100 * float(right.float().mean())


def compare(folder: Path, options: argparse.Namespace) -> dict[str, list[Outcome]]:
    tests = [test_batches(folder, steps(options.size), options) for steps in (plain, augmenting)]
    outcomes: dict[str, list[Outcome]] = {STOCK: [], NATIVE: [], CONTROL: []}
    for seed in range(options.seeds):
        for system, found in outcomes.items():
            torch.manual_seed(seed)
            loader = training_loader(system, folder, options)
            model = network(len(loader.dataset.classes)).to(options.device)
            start = time.perf_counter()
            loss = train(model, loader, options)
            seconds = time.perf_counter() - start
            clean, augmented = (percent_right(model, batches) for batches in tests)
            found.append(Outcome(clean, augmented, loss, seconds))
            print(f"seed {seed}, {system}: {found[-1]}", file=sys.stderr, flush=True)
    print(
        f"{len(loader.dataset):,} training images, {options.epochs} epochs, {options.seeds} seeds, "
        f"{options.workers} workers, PyTorch {torch.__version__} on {options.device}"
    )
    return outcomes


def print_table(outcomes: dict[str, list[Outcome]]) -> None:
    print("\nMeans and standard deviations over the seeds:\n")
    print("| Trained with | Test accuracy, % | On augmented images, % | Last loss | Seconds |")
    print("|---|---|---|---|---|")
    for system, found in outcomes.items():
        cells = [
            f"{statistics.mean(values):.{digits}f} ± {statistics.stdev(values):.{digits}f}"
            for values, digits in zip(zip(*found, strict=True), (2, 2, 3, 1), strict=True)
        ]
        print(f"| {system} | {' | '.join(cells)} |")
    ours, theirs = ([run.accuracy for run in outcomes[system]] for system in (NATIVE, STOCK))
    difference = statistics.mean(ours) - statistics.mean(theirs)
    error = math.sqrt((statistics.variance(ours) + statistics.variance(theirs)) / len(ours))
    print(f"\nNative less torchvision: {difference:+.2f} points, standard error {error:.2f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, default=FASHION_MNIST, help="its .gz files, or has train/ and test/")
    add("--images", type=int, default=60_000, help="how many of Fashion-MNIST to train on")
    add("--test-images", type=int, default=10_000, help="how many of Fashion-MNIST to test on")
    add("--size", type=int, default=28, help="of the network's input")
    add("--epochs", type=int, default=5)
    add("--seeds", type=int, default=5)
    add("--workers", type=int, default=len(os.sched_getaffinity(0)))
    add("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    if options.seeds < 2 or options.epochs < 1 or options.images < BATCH_SIZE:
        parser.error(f"it takes at least 2 seeds, 1 epoch and {BATCH_SIZE} images")
    if (options.data / "train").is_dir():
        print_table(compare(options.data, options))
        return
    if not (options.data / "train-images-idx3-ubyte.gz").is_file():
        parser.error(f"{options.data} has no data: install Debian's dataset-fashion-mnist")
    with tempfile.TemporaryDirectory() as scratch:
        write_fashion_mnist(options.data, Path(scratch), options)
        print_table(compare(Path(scratch), options))


if __name__ == "__main__":
    main()
