"""What it costs to store samples with `save`, beside `map` and `save_to_disk` of `datasets`."""

import json
import shutil
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

import usage

_SAMPLES = {"small": 200_000, "tokens": 50_000, "images": 2_000}


def _small(n: int) -> dict[str, Any]:
    return {"id": n, "score": n / 2, "text": "a few words"}


def _tokens(n: int) -> dict[str, Any]:
    return {"ids": np.full(200 + n % 600, n, np.int32)}


def _images(n: int) -> dict[str, Any]:
    return {"image": np.full((224, 224, 3), n % 256, np.uint8), "label": n}


def report(folder: Path, rounds: int) -> None:
    print("\n| Samples | Headrace, µs of CPU each | `datasets` | Ratio |\n|---|---|---|---|")
    for kind in _SAMPLES:
        ours = _median("headrace", kind, folder, rounds)
        theirs = _median("datasets", kind, folder, rounds)
        print(f"| {kind} | {ours:.1f} | {theirs:.1f} | {theirs / ours:.1f}x |")


def _median(system: str, kind: str, folder: Path, rounds: int) -> float:
    costs = []
    for _ in range(rounds):
        command = [sys.executable, __file__, system, kind, str(folder / "saved")]
        costs.append(json.loads(subprocess.check_output(command)))
        shutil.rmtree(folder / "saved")
    return float(statistics.median(costs))


def _measure(system: str, kind: str, folder: str) -> None:
    make, count = {"small": _small, "tokens": _tokens, "images": _images}[kind], _SAMPLES[kind]
    if system == "headrace":
        import headrace as hr

        start = usage.family_cpu_seconds()
        length = len(hr.range(count).map(make).save(folder, workers=1))
    else:
        import datasets

        datasets.disable_progress_bars()
        start = usage.family_cpu_seconds()
        # Without its type, `datasets` stores an image as lists, which is far slower.
        image = datasets.Array3D((224, 224, 3), "uint8")
        typed = datasets.Features({"image": image, "label": datasets.Value("int64")})
        mapped = datasets.Dataset.from_dict({"n": np.arange(count)}).map(
            make,
            input_columns="n",
            remove_columns="n",
            features=typed if kind == "images" else None,
        )
        mapped.save_to_disk(folder)
        length = len(mapped)
    assert length == count
    print(json.dumps(1e6 * (usage.family_cpu_seconds() - start) / count))


if __name__ == "__main__":
    _measure(*sys.argv[1:])
