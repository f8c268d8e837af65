"""Whole training recipes for images, sound and video, on Headrace and its peers."""

import argparse
import functools
import itertools
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import rates
import recipes_data
from workloads import Result


class Recipe(NamedTuple):
    inputs: str  # The option that names the user's folder.
    write: Callable[[Path | None, Path], str]
    unit: str
    ours: list[str]
    baselines: list[str]  # A peer's name, and after a comma a set-up that may be its fastest.
    other_setups: list[str]


_PHOTOS = "photos", recipes_data.write_photos, "images/s"
_LARGE_PHOTOS = "photos", recipes_data.write_large_photos, "images/s"
_SPEECH = "speech", recipes_data.write_speech, "utterances/s"
_LONG_SPEECH = "speech", functools.partial(recipes_data.write_speech, joined=True), "utterances/s"
_VIDEOS = "videos", recipes_data.write_videos, "clips/s"

_OURS, _DROP_IN = ["Headrace"], ["Drop-in, native=True", "Drop-in"]
_PILLOW, _TENSORS = "DataLoader, Pillow", "DataLoader, tensors"
_CODEC = "DataLoader, tensors by torchcodec"
_DALI = ["DALI", "DALI, twice the threads"]
_OTHERS = ["DataLoader, tensors, twice the workers", _CODEC, "DALI, decoding whole images"]
_WHISPER = _OURS, ["DataLoader"], ["DataLoader, extracting batches"]
_CLIPS = (
    _OURS,
    ["torchcodec"],
    ["torchcodec, exact seeks", "torchcodec, decoder transforms", "torchcodec, threads"],
)

PARTS = {
    "recipes": {
        "basic": Recipe(*_PHOTOS, _OURS, [_TENSORS, *_DALI], [_PILLOW, *_OTHERS]),
        "modern": Recipe(*_PHOTOS, [*_OURS, *_DROP_IN], [_PILLOW, *_DALI], [_TENSORS, *_OTHERS]),
        "deit": Recipe(*_PHOTOS, _OURS, [_PILLOW], []),
        "megapixel": Recipe(*_LARGE_PHOTOS, ["Headrace, reduce=True"], _OURS, []),
        "dino": Recipe(*_PHOTOS, _OURS, [_PILLOW], [_TENSORS]),
    },
    "audio": {
        "whisper": Recipe(*_SPEECH, *_WHISPER),
        "whisper-30s": Recipe(*_LONG_SPEECH, *_WHISPER),
    },
    "video": {
        "clips": Recipe(*_VIDEOS, *_CLIPS),
        "clips-unscaled": Recipe(*_VIDEOS, *_CLIPS),
    },
}


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(f"options of {', '.join(PARTS)}").add_argument
    add("--photos", type=_folder, metavar="DIR", help="has JPEG photographs")
    add("--speech", type=_folder, metavar="DIR", help="has FLAC files, mono at 16 kHz")
    add("--videos", type=_folder, metavar="DIR", help="has MP4 files")
    names = [name for part in PARTS.values() for name in part]
    add("--rows", nargs="+", choices=names, default=names, help="only these workloads")
    add("--every-setup", action="store_true", help="also the peers' other set-ups")


def _folder(name: str) -> Path:
    if not Path(name).is_dir():
        raise argparse.ArgumentTypeError(f"{name} is not a folder")
    return Path(name)


def report(options: argparse.Namespace) -> None:
    for part, recipes in PARTS.items():
        chosen = {name: recipe for name, recipe in recipes.items() if name in options.rows}
        if part in options.only and chosen:
            _print_leads(chosen, _measure(chosen, options))


def _measure(
    recipes: dict[str, Recipe], options: argparse.Namespace
) -> dict[str, dict[str, Result]]:
    medians = {}
    for name, recipe in recipes.items():
        systems = [*recipe.ours, *recipe.baselines]
        systems += recipe.other_setups if options.every_setup else []
        commands = {system: _command(system, recipe, options.peer_python) for system in systems}
        with tempfile.TemporaryDirectory() as scratch:
            print(f"\n{recipe.write(getattr(options, recipe.inputs), Path(scratch))}")
            medians[name] = rates.compare(name, recipe.unit, commands, Path(scratch), options)
    return medians


def _command(system: str, recipe: Recipe, peer_python: str) -> rates.Command:
    if system.startswith("Headrace"):
        return rates.Command(sys.executable, "recipes_ours.py")
    if system.startswith("DALI"):
        return rates.Command(peer_python, "peer_dali.py")
    if system.startswith("torchcodec"):
        return rates.Command(peer_python, "peer_torchcodec.py")
    script = "peer_whisper.py" if recipe.inputs == "speech" else "recipes_torch.py"
    return rates.Command(peer_python if system == _CODEC else sys.executable, script)


def _print_leads(recipes: dict[str, Recipe], medians: dict[str, dict[str, Result]]) -> None:
    """Against each peer in the fastest of the set-ups that were measured."""
    print("\n| Workload | System | Against | Faster by | Less CPU by |")
    print("|---|---|---|---|---|")
    for name, recipe in recipes.items():
        results = medians[name]
        peers = sorted(results.keys() - recipe.ours, key=results.__getitem__)
        fastest = {setup.partition(",")[0]: setup for setup in peers}
        for system, peer in itertools.product(recipe.ours, sorted(fastest.values())):
            ours, theirs = results[system], results[peer]
            leads = ours.rate / theirs.rate, theirs.cpu_seconds / ours.cpu_seconds
            print(f"| {name} | {system} | {peer} | {leads[0]:.2f}x | {leads[1]:.2f}x |")
