"""The basic and modern recipes on DALI, without a GPU."""

import functools
import math
from pathlib import Path
from typing import Any

import numpy as np
from nvidia.dali import fn, pipeline_def, types
from nvidia.dali import math as dali_math
from nvidia.dali.auto_aug.rand_augment import rand_augment

import workloads
from workloads import CROP

_BOX = {"random_area": [0.08, 1.0], "random_aspect_ratio": [3 / 4, 4 / 3], "num_attempts": 10}
_FILTER = {"size": [CROP, CROP], "interp_type": types.INTERP_LINEAR, "antialias": True}
_MEAN, _STD = ([255 * value for value in values] for values in (workloads.MEAN, workloads.STD))


def cropped(files: Any, whole: bool) -> Any:
    if whole:
        return fn.random_resized_crop(fn.decoders.image(files), **_BOX, **_FILTER)
    return fn.resize(fn.decoders.image_random_crop(files, **_BOX), **_FILTER)


def erased(images: Any) -> Any:
    """Of torchvision's sizes. It fills with the mean colour, which normalising turns into zero."""
    area = fn.random.uniform(range=[0.02, 0.33])
    ratio = dali_math.exp(fn.random.uniform(range=[math.log(0.3), math.log(3.3)]))
    shape = dali_math.min(dali_math.sqrt(fn.stack(area * ratio, area / ratio)), 1.0)
    anchor = fn.random.uniform(range=[0, 1], shape=[2]) * (1 - shape)
    fill = [round(level) for level in _MEAN]
    return fn.erase(
        images, anchor=anchor, shape=shape, axis_names="HW", normalized=True, fill_value=fill
    )


def recipe(workload: str, folder: Path, whole: bool) -> tuple[Any, Any]:
    files, labels = fn.readers.file(file_root=str(folder), shuffle_after_epoch=True)
    images = cropped(files, whole)
    if workload == "basic":
        return fn.flip(images, horizontal=fn.random.coin_flip()), labels
    images = rand_augment(
        images, 2, 9, shape=(CROP, CROP), fill_value=0, interp_type=types.INTERP_NN
    )
    if fn.random.coin_flip(probability=workloads.ERASE_PROBABILITY):
        images = erased(images)
    # A flip costs nothing here, and the steps before it treat left and right alike.
    mirror = fn.random.coin_flip()
    return fn.crop_mirror_normalize(images, mean=_MEAN, std=_STD, mirror=mirror), labels


def load(
    workload: str, folder: Path, whole: bool = False, threads_a_core: int = 1
) -> workloads.Arrays:
    define = pipeline_def(
        batch_size=workloads.BATCH_SIZE,
        num_threads=threads_a_core * workloads.CORES,
        device_id=None,
        enable_conditionals=workload == "modern",
    )
    pipeline = define(recipe)(workload, folder, whole)
    while True:
        images, _ = pipeline.run()
        yield np.asarray(images.as_tensor())


if __name__ == "__main__":
    workloads.main(
        {
            "DALI": load,
            "DALI, twice the threads": functools.partial(load, threads_a_core=2),
            "DALI, decoding whole images": functools.partial(load, whole=True),
        }
    )
