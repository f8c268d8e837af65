"""The workloads, and the one way in which every system is timed."""

import contextlib
import json
import math
import os
import random
import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import usage

BATCH_SIZE = 64
CROP = 224
HEIGHT, WIDTH = 375, 500
IMAGE_COUNT = 1024
ROW_SHAPES = {"small": (1024,), "large": (BATCH_SIZE, CROP, CROP, 3)}
DINO_BATCH_SIZE, DINO_BLUR_SIZE, DINO_JITTER = 16, 9, (0.4, 0.4, 0.2, 0.1)
SPEECH_BATCH_SIZE, SAMPLE_RATE, WHISPER_SECONDS = 16, 16_000, 30
CLIP_BATCH_SIZE, CLIP_FRAMES = 2, 16
CLIP_STRIDES = {"clips": 4, "clips-unscaled": 1}
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
ERASE_PROBABILITY = 0.25
CORES = len(os.sched_getaffinity(0))

WARM_UP_SECONDS = 1.5
_MEMORY_SAMPLES = 5
_PAGE_BYTES = 4096

Arrays = Generator[Any, None, None]


class Result(NamedTuple):
    rate: float  # Samples, elements or gigabytes a second.
    cpu_seconds: float  # For each sample, element or batch, in all processes.
    trainer_cpu_seconds: float  # Likewise, in the process that takes them.
    megabytes: float


class View(NamedTuple):
    size: int
    scale: tuple[float, float]
    blur: float  # These two are probabilities.
    solarize: float = 0


DINO_VIEWS = [View(CROP, (0.4, 1), 1), View(CROP, (0.4, 1), 0.1, 0.2)]
DINO_VIEWS += [View(96, (0.05, 0.4), 0.5)] * 6


class Delivery(NamedTuple):
    """What every system must give for a workload. The order of an array's axes is free."""

    dtype: str
    shapes: list[tuple[int, ...]]  # Of the arrays of a batch, which come one after another.
    samples: int = 1  # How many a batch counts as.
    batches_a_round: int = 1  # Workers finish in step, so of slow batches only whole rounds count.


def _recipe(dtype: str, samples: int, *shapes: tuple[int, ...]) -> Delivery:
    return Delivery(dtype, [(samples, *shape) for shape in shapes], samples, CORES)


_IMAGE = (3, CROP, CROP)
DELIVERIES = {
    "images": Delivery("uint8", [ROW_SHAPES["large"]], BATCH_SIZE),
    **{workload: Delivery("uint8", [shape]) for workload, shape in ROW_SHAPES.items()},
    **dict.fromkeys(["basic", "megapixel"], _recipe("uint8", BATCH_SIZE, _IMAGE)),
    **dict.fromkeys(["modern", "deit"], _recipe("float32", BATCH_SIZE, _IMAGE)),
    "dino": _recipe("float32", DINO_BATCH_SIZE, *[(3, v.size, v.size) for v in DINO_VIEWS]),
    **dict.fromkeys(["whisper", "whisper-30s"], _recipe("float32", SPEECH_BATCH_SIZE, (80, 3000))),
    **dict.fromkeys(CLIP_STRIDES, _recipe("uint8", CLIP_BATCH_SIZE, (CLIP_FRAMES, *_IMAGE))),
}


def generate_image(rng: np.random.Generator, height: int, width: int, noise: float) -> Image.Image:
    """Patches of colour, under noise with that standard deviation."""
    coarse = Image.fromarray(rng.integers(0, 256, (12, 16, 3), dtype=np.uint8))
    pixels = np.asarray(coarse.resize((width, height))) + rng.normal(0, noise, (height, width, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def write_images(folder: Path) -> None:
    """JPEG files of about 140 KB, in 16 classes."""
    rng = np.random.default_rng(0)
    for i in range(IMAGE_COUNT):
        path = folder / f"class{i % 16}" / f"{i}.jpg"
        path.parent.mkdir(exist_ok=True)
        generate_image(rng, HEIGHT, WIDTH, noise=24).save(path, quality=94)


def image_paths(folder: Path) -> list[str]:
    return sorted(map(str, folder.glob("*/*.jpg")))


def crop_box() -> tuple[int, int, int, int]:
    """The top, left, height and width of a random resized crop, as torchvision and we draw it."""
    while True:
        area = HEIGHT * WIDTH * random.uniform(0.08, 1)
        ratio = math.exp(random.uniform(math.log(3 / 4), math.log(4 / 3)))
        height, width = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if height <= HEIGHT and width <= WIDTH:
            top, left = random.randint(0, HEIGHT - height), random.randint(0, WIDTH - width)
            return top, left, height, width


def ready_row(workload: str) -> NDArray[np.uint8]:
    """The element that `small` or `large` delivers again and again."""
    return np.random.default_rng(0).integers(0, 256, ROW_SHAPES[workload], dtype=np.uint8)


def measure(workload: str, arrays: Iterable[Any], seconds: float) -> Result:
    """Times an endless stream of arrays after a warm-up. Its makers are this process's children."""
    stream = iter(arrays)
    delivery = DELIVERIES[workload]
    for shape in delivery.shapes:
        array = next(stream)
        if array.dtype != delivery.dtype or array.size != math.prod(shape):
            raise ValueError(f"{workload} gave {array.dtype}{array.shape}")
        del array  # Some peers lend their buffers in turn, and would wait for this one.
    arrays_a_round = len(delivery.shapes) * delivery.batches_a_round
    consume(stream, WARM_UP_SECONDS, arrays_a_round)

    before = usage.family_cpu_seconds(), time.process_time()
    start = time.perf_counter()
    samples = consume(stream, seconds, arrays_a_round) * delivery.samples / len(delivery.shapes)
    elapsed, own = time.perf_counter() - start, time.process_time() - before[1]
    family = usage.family_cpu_seconds() - before[0]

    # Reading the memory takes time, in which a system also fills its buffers as in training.
    megabytes = 0.0
    for _ in range(_MEMORY_SAMPLES):
        megabytes = max(megabytes, usage.family_megabytes())
        consume(stream, 0.1)
    worth = math.prod(ROW_SHAPES[workload]) / 1e9 if workload == "large" else 1
    return Result(samples * worth, family / elapsed / samples, own / elapsed / samples, megabytes)


def consume(stream: Iterator[Any], seconds: float, multiple: int = 1) -> float:
    """Arrays a second, over a number of them that `multiple` divides."""
    start = time.perf_counter()
    for count, array in enumerate(stream, 1):
        if array.nbytes > _PAGE_BYTES:
            # Memory that was mapped but never read would not count as delivered.
            array.ravel("K")[:: _PAGE_BYTES // array.itemsize].sum()
        if (elapsed := time.perf_counter() - start) >= seconds and count % multiple == 0:
            return count / elapsed
    raise ValueError("the stream ended")


def main(systems: dict[str, Callable[[str, Path], Arrays]]) -> None:
    """Measures `SYSTEM WORKLOAD FOLDER SECONDS` from the command line, and prints the result."""
    system, workload, folder, seconds = sys.argv[1:]
    with contextlib.closing(systems[system](workload, Path(folder))) as arrays:
        print(json.dumps(measure(workload, arrays, float(seconds))), flush=True)
