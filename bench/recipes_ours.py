"""The recipes on Headrace's own stages."""

import functools
from collections.abc import Sequence
from pathlib import Path

import headrace as hr
import workloads
from workloads import CROP

_VIEWS = [f"view{i}" for i in range(len(workloads.DINO_VIEWS))]


def photos(folder: Path, reduce: bool = False) -> hr.Dataset:
    return hr.image_folder(folder).shuffle().repeat().decode_image("image", reduce=reduce)


def basic(folder: Path, reduce: bool = False) -> hr.Dataset:
    return photos(folder, reduce).random_resized_crop("image", CROP).random_flip("image")


def modern(folder: Path) -> hr.Dataset:
    images = basic(folder).rand_augment("image").normalize("image", channels_first=True)
    return images.random_erase("image", workloads.ERASE_PROBABILITY)


def deit(folder: Path) -> hr.Dataset:
    import recipes_torch

    return photos(folder).transform("image", recipes_torch.deit())


def dino(folder: Path) -> hr.Dataset:
    data = photos(folder)
    for name, view in zip(_VIEWS, workloads.DINO_VIEWS, strict=True):
        data = (
            data.random_resized_crop(
                "image", view.size, scale=view.scale, interpolation="bicubic", into=name
            )
            .random_flip(name)
            .color_jitter(name, *workloads.DINO_JITTER, p=0.8)
            .random_grayscale(name, 0.2)
            .gaussian_blur(name, workloads.DINO_BLUR_SIZE, p=view.blur)
        )
        if view.solarize:
            data = data.solarize(name, p=view.solarize)
        data = data.normalize(name, channels_first=True)
    return data.drop("image")


def whisper(folder: Path) -> hr.Dataset:
    sounds = hr.files(folder).shuffle().repeat().decode_audio("bytes", workloads.SAMPLE_RATE)
    return sounds.log_mel("bytes", preset="whisper")


def clips(workload: str, folder: Path) -> hr.Dataset:
    paths = hr.from_arrays({"video": sorted(map(str, folder.glob("*/*.mp4")))}).shuffle().repeat()
    stride = workloads.CLIP_STRIDES[workload]
    data = paths.decode_video("video", workloads.CLIP_FRAMES, stride=stride)
    crop = data.random_resized_crop if workload == "clips" else data.random_crop
    return crop("video", CROP)


def deliver(data: hr.Dataset, workload: str, fields: Sequence[str]) -> workloads.Arrays:
    with hr.Loader(data.batch(workloads.DELIVERIES[workload].samples)) as loader:
        for batch in loader:
            for field in fields:
                yield batch[field]


def load(workload: str, folder: Path, reduce: bool = False) -> workloads.Arrays:
    match workload:
        case "basic" | "megapixel":
            return deliver(basic(folder, reduce), workload, ["image"])
        case "modern":
            return deliver(modern(folder), workload, ["image"])
        case "deit":
            return deliver(deit(folder), workload, ["image"])
        case "dino":
            return deliver(dino(folder), workload, _VIEWS)
        case "whisper" | "whisper-30s":
            return deliver(whisper(folder), workload, ["bytes"])
        case _:
            return deliver(clips(workload, folder), workload, ["video"])


if __name__ == "__main__":
    workloads.main(
        {"Headrace": load, "Headrace, reduce=True": functools.partial(load, reduce=True)}
    )
