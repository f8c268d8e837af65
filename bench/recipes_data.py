"""The files of the recipes, made from a folder of the user's or generated.

Each function fills `folder`, and returns a sentence that says with what.
"""

import itertools
import math
import os
import shutil
import statistics
import sys
from pathlib import Path

import av
import numpy as np
import soundfile
from numpy.typing import NDArray
from PIL import Image

import workloads
from workloads import SAMPLE_RATE

_IMAGENET_SIDE = 500
_LARGE_PIXELS = 500_000
_GENERATED = 16
_VIDEO_FRAMES = workloads.CLIP_FRAMES * max(workloads.CLIP_STRIDES.values())


def write_photos(source: Path | None, folder: Path) -> str:
    """Of ImageNet's size. Its files are of high quality, and most have full-size colour planes."""
    files = []
    for i, original in enumerate(_find(source, ".jpg", ".jpeg") if source else []):
        files.append(folder / f"{i}.jpg")
        with Image.open(original) as image:
            if max(image.size) <= _IMAGENET_SIDE:
                shutil.copyfile(original, files[-1])
                continue
            smaller = image.convert("RGB")
        smaller.thumbnail((_IMAGENET_SIDE, _IMAGENET_SIDE), Image.Resampling.LANCZOS)
        smaller.save(files[-1], quality=96, subsampling="4:2:0" if i % 4 == 3 else "4:4:4")
    if not source:
        files = _generate_photos(folder, workloads.HEIGHT, workloads.WIDTH, noise=24)
    return _spread(files, folder, source, _describe_photos(files))


def write_large_photos(source: Path | None, folder: Path) -> str:
    """Those of half a megapixel or more, as they are."""
    if not source:
        files = _generate_photos(folder, 853, 1280, noise=6)
    elif large := [p for p in _find(source, ".jpg", ".jpeg") if _pixels(p) >= _LARGE_PIXELS]:
        files = _copy(large, folder)
    else:
        return f"{source} has no large photographs. {write_large_photos(None, folder)}"
    return _spread(files, folder, source, _describe_photos(files))


def write_speech(source: Path | None, folder: Path, *, joined: bool = False) -> str:
    """`joined` adds the next utterances to each, until it fills Whisper's window."""
    originals = _find(source, ".flac") if source else []
    utterances = [*map(_read_utterance, originals)] if source else _generate_speech()
    if source and not joined:
        files = _copy(originals, folder)
    else:
        files = [folder / f"{i}.flac" for i in range(len(utterances))]
        for i, path in enumerate(files):
            sound = _fill_window(utterances[i:] + utterances[:i]) if joined else utterances[i]
            soundfile.write(path, sound, SAMPLE_RATE)
    seconds = statistics.mean(soundfile.info(path).duration for path in files)
    return _spread(files, folder, source, f"utterances of {seconds:.1f} s")


def write_videos(source: Path | None, folder: Path) -> str:
    if source:
        files = _copy(_find(source, ".mp4"), folder)
    else:
        files = [_generate_video(folder / f"{seed}.mp4", seed) for seed in range(2)]
    frames, pixels, keyframes = zip(*map(_survey_video, files), strict=True)
    if min(frames) < _VIDEO_FRAMES:
        sys.exit(f"Each video in {source} must have at least {_VIDEO_FRAMES} frames.")
    spacing = statistics.mean(count / keys for count, keys in zip(frames, keyframes, strict=True))
    what = f"videos of {statistics.mean(frames):.0f} frames, a keyframe in {spacing:.0f}"
    return _spread(files, folder, source, f"{what}, {statistics.mean(pixels) / 1e6:.2f} megapixels")


def _find(source: Path, *suffixes: str) -> list[Path]:
    """As many as are needed, taken evenly from all below `source`."""
    paths = sorted(path for path in source.rglob("*") if path.suffix.lower() in suffixes)
    if not paths:
        sys.exit(f"{source} has no {suffixes[0]} files.")
    return paths[:: math.ceil(len(paths) / workloads.IMAGE_COUNT)]


def _copy(originals: list[Path], folder: Path) -> list[Path]:
    return [
        shutil.copyfile(path, folder / f"{i}{path.suffix.lower()}")
        for i, path in enumerate(originals)
    ]


def _spread(files: list[Path], folder: Path, source: Path | None, what: str) -> str:
    """Links the files into 16 class folders, each as often as it takes to make an epoch."""
    for i, path in enumerate(itertools.islice(itertools.cycle(files), workloads.IMAGE_COUNT)):
        (folder / f"class{i % 16}").mkdir(exist_ok=True)
        os.link(path, folder / f"class{i % 16}" / f"{i}{path.suffix}")
    kilobytes = statistics.mean(path.stat().st_size for path in files) / 1000
    for path in files:
        path.unlink()
    origin = f"From {source}" if source else "Generated, not real"
    return f"{origin}: {len(files)} {what} and {kilobytes:,.0f} KB on average."


def _pixels(path: Path) -> int:
    with Image.open(path) as image:
        return image.width * image.height


def _describe_photos(files: list[Path]) -> str:
    return f"images of {statistics.mean(map(_pixels, files)) / 1e6:.2f} megapixels"


def _generate_photos(folder: Path, height: int, width: int, noise: float) -> list[Path]:
    rng = np.random.default_rng(0)
    files = [folder / f"{i}.jpg" for i in range(_GENERATED)]
    for path in files:
        workloads.generate_image(rng, height, width, noise).save(path, quality=94)
    return files


def _read_utterance(path: Path) -> NDArray[np.int16]:
    sound, rate = soundfile.read(path, dtype="int16")
    if rate != SAMPLE_RATE or sound.ndim != 1 or not sound.size:
        sys.exit(f"{path} is not mono sound at {SAMPLE_RATE} Hz.")
    return np.asarray(sound)


def _generate_speech() -> list[NDArray[np.int16]]:
    """Tones under noise, about as long as the utterances of LibriSpeech's training sets."""
    rng = np.random.default_rng(0)
    utterances = []
    for seconds in rng.uniform(8, 16, _GENERATED):
        times = np.arange(int(seconds * SAMPLE_RATE)) / SAMPLE_RATE
        tones = np.sin(2 * np.pi * rng.uniform(100, 3000, (4, 1)) * times).sum(axis=0)
        sound = 1500 * tones * np.sin(9 * times) + rng.normal(0, 60, len(times))
        utterances.append(sound.astype(np.int16))
    return utterances


def _fill_window(utterances: list[NDArray[np.int16]]) -> NDArray[np.int16]:
    window, sound = workloads.WHISPER_SECONDS * SAMPLE_RATE, np.zeros(0, np.int16)
    following = itertools.cycle(utterances)
    while len(sound) < window:
        sound = np.concatenate([sound, next(following)])
    return sound[:window]


def _generate_video(path: Path, seed: int) -> Path:
    """Ten seconds of a pan across a generated image, in H.264."""
    frames, height, width = 300, 360, 640
    rng = np.random.default_rng(seed)
    scene = np.asarray(workloads.generate_image(rng, height + frames, width + frames, noise=6))
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30, {"preset": "veryfast", "g": "60"})
        stream.height, stream.width = height, width
        for i in range(frames):
            view = np.ascontiguousarray(scene[i // 3 : i // 3 + height, i : i + width])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(view, "rgb24")))
        container.mux(stream.encode())
    return path


def _survey_video(path: Path) -> tuple[int, int, int]:
    """Its frames, the pixels of one, and its keyframes."""
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        keys = [packet.is_keyframe for packet in container.demux(stream) if packet.size]
        return len(keys), stream.height * stream.width, sum(keys)
