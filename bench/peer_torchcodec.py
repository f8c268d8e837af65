"""Clips by torchcodec, on PyTorch's DataLoader."""

import functools
import random
from pathlib import Path
from typing import Any

import torch
from torchcodec import transforms
from torchcodec.decoders import VideoDecoder
from torchvision.transforms import v2

import peer_torch
import workloads
from workloads import CROP


class Clips:
    def __init__(self, workload: str, folder: Path, in_decoder: bool, **options: Any) -> None:
        self._paths = sorted(folder.glob("*/*.mp4"))
        self._stride = workloads.CLIP_STRIDES[workload]
        self._scaled = workload == "clips"
        self._crop = v2.RandomResizedCrop(CROP) if self._scaled else v2.RandomCrop(CROP)
        self._options = options
        # A crop in the decoder is chosen before the file is opened, so its size must be known.
        self._sizes = _frame_sizes(self._paths)
        self._in_decoder = in_decoder

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> Any:
        steps = self._decoder_steps(index) if self._in_decoder else None
        decoder = VideoDecoder(self._paths[index], transforms=steps, **self._options)
        span = (workloads.CLIP_FRAMES - 1) * self._stride + 1
        start = random.randint(0, len(decoder) - span)
        clip = decoder[start : start + span : self._stride]
        # The frames lie channels last in memory, and are copied fastest that way.
        return (clip if self._in_decoder else self._crop(clip)).permute(0, 2, 3, 1)

    def _decoder_steps(self, index: int) -> list[Any]:
        if not self._scaled:
            return [transforms.RandomCrop((CROP, CROP))]
        box = self._crop.make_params([torch.empty(0, *self._sizes[index])])
        return [
            transforms.RandomCrop((box["height"], box["width"])),
            transforms.Resize((CROP, CROP)),
        ]


def _frame_sizes(paths: list[Path]) -> list[tuple[int, int]]:
    """Most of the paths are links to the same few files."""
    sizes = {}
    for inode, path in {path.stat().st_ino: path for path in paths}.items():
        metadata = VideoDecoder(path, seek_mode="approximate").metadata
        sizes[inode] = metadata.height, metadata.width
    return [sizes[path.stat().st_ino] for path in paths]


def load(
    workload: str,
    folder: Path,
    in_decoder: bool = False,
    seek_mode: str = "approximate",
    threads: int = 1,
) -> workloads.Arrays:
    clips = Clips(workload, folder, in_decoder, seek_mode=seek_mode, num_ffmpeg_threads=threads)
    for batch in peer_torch.endless(clips, workload):
        yield batch.numpy()


if __name__ == "__main__":
    torch.set_num_threads(1)
    workloads.main(
        {
            "torchcodec": load,
            "torchcodec, exact seeks": functools.partial(load, seek_mode="exact"),
            "torchcodec, decoder transforms": functools.partial(load, in_decoder=True),
            "torchcodec, threads": functools.partial(load, threads=workloads.CORES),
        }
    )
