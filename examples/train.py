"""Trains a small NumPy classifier on JPEG files: in one process, then from a pool of workers."""

import argparse
import sys
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tqdm import tqdm

import headrace as hr
from local_server import server

BATCH_SIZE = 64
CLASS_COLOURS = {"desert": (170, 130, 90), "forest": (90, 150, 100), "sea": (90, 120, 170)}


class Classifier:
    """Softmax regression on a coarse grid of pixels."""

    def __init__(self, classes: int) -> None:
        self.weights = np.zeros((7 * 7 * 3, classes), np.float32)

    def step(self, images: NDArray[np.uint8], labels: NDArray[np.int64]) -> float:
        """Learns from one batch, and returns its loss."""
        features = images[:, 16::32, 16::32].reshape(len(images), -1) / np.float32(128) - 1
        logits = features @ self.weights
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        chances = odds / odds.sum(axis=1, keepdims=True)
        truth = np.arange(len(labels)), labels
        loss = np.log(1 / chances[truth].clip(1e-9)).mean()
        chances[truth] -= 1
        self.weights -= 0.02 * features.T @ chances / len(labels)
        return float(loss)


def train(title: str, loader: hr.Loader, classes: int, steps: int) -> list[int]:
    """Returns a checksum of each batch."""
    loader.connect()
    model = Classifier(classes)
    checksums: list[int] = []
    losses = []
    images = 0
    start = time.perf_counter()
    with tqdm(total=steps, desc=title, unit="batch", leave=False) as progress:
        while len(checksums) < steps:
            for batch in loader:
                losses.append(model.step(batch["image"], batch["label"]))
                checksums.append(zlib.crc32(batch["image"], zlib.crc32(batch["label"])))
                images += loader.num_valid
                rate = images / (time.perf_counter() - start)
                progress.set_postfix_str(f"{rate:,.0f} images/s, loss {losses[-1]:.2f}", False)
                progress.update()
                if len(checksums) == steps:
                    break
    print(f"{title}: {rate:,.0f} images/s, loss {losses[0]:.2f} -> {losses[-1]:.2f}")
    return checksums


def make_photos(folder: Path, each: int = 128) -> None:
    rng = np.random.default_rng(0)
    for name, colour in CLASS_COLOURS.items():
        (folder / name).mkdir()
        for i in range(each):
            patches = rng.normal(colour, 60, (40, 50, 3)).clip(0, 255).astype(np.uint8)
            Image.fromarray(patches).resize((500, 375)).save(folder / name / f"{i}.jpg", quality=90)


def compare(folder: Path, steps: int) -> None:
    dataset = (
        hr.image_folder(folder)
        .shuffle()
        .decode_image("image")
        .random_resized_crop("image", 224)
        .random_flip("image")
        .batch(BATCH_SIZE)
    )
    classes = len(dataset.classes)
    print(f"Training for {steps} steps on {folder} (classes: {classes})")

    with hr.Loader(dataset, seed=0, world_size=1) as loader:
        local = train("In one process", loader, classes, steps)

    with (
        server("dispatcher", "--listen", "127.0.0.1:0") as address,
        server("worker", "--dispatcher", address),
        server("worker", "--dispatcher", address),
        hr.Loader(dataset, seed=0, world_size=1, service=address) as loader,
    ):
        served = train("From a dispatcher and two workers", loader, classes, steps)

    if local != served:
        sys.exit("The two runs gave different batches.")
    print(f"Both runs gave the same {steps} batches.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with a subfolder of images per class")
    parser.add_argument("--steps", type=int, default=100)
    arguments = parser.parse_args()
    if arguments.steps < 1:
        parser.error("--steps must be at least 1")
    with tempfile.TemporaryDirectory(prefix="photos-") as scratch:
        if arguments.data is None:
            make_photos(Path(scratch))
        try:
            compare(arguments.data or Path(scratch), arguments.steps)
        except hr.Error as error:
            sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
