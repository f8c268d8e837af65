"""One script on headrace.torch.DataLoader and on PyTorch's, with the same build of PyTorch."""

import json
import statistics
import subprocess
import sys
from pathlib import Path

_SCRIPT = str(Path(__file__).with_name("dataloader_torch.py"))
_SYSTEMS = ("Headrace", "PyTorch")
# The title and the unit. For times, less is better.
_WORKLOADS = {
    "images": ("Pillow dataset", "images/s"),
    "large": ("9.6 MB batches, light work", "GB/s"),
    "epoch": ("First batch of epoch 2", "ms"),
    "unforeseen": ("The same, if the script draws random numbers", "ms"),
}


def report(folder: Path, rounds: int, seconds: float) -> None:
    """`folder` has the files of `workloads.write_images`."""
    runs: dict[tuple[str, str], list[float]] = {(w, s): [] for w in _WORKLOADS for s in _SYSTEMS}
    # Systems take turns, so that a slow spell of the machine hits both alike.
    for _ in range(rounds):
        for (workload, system), values in runs.items():
            values.append(_measure(system, workload, folder, seconds))

    print("\n| Workload | DataLoader | Median | Range | Headrace is faster by |")
    print("|---|---|---|---|---|")
    for (workload, system), values in runs.items():
        title, unit = _WORKLOADS[workload]
        ours, median = statistics.median(runs[workload, "Headrace"]), statistics.median(values)
        ratio = median / ours if unit == "ms" else ours / median
        lead = "" if system == "Headrace" else f"{ratio:.2f}x"
        spread = f"{_figure(min(values))} to {_figure(max(values))}"
        print(f"| {title} | {system} | {_figure(median)} {unit} | {spread} | {lead} |")


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.2f}"


def _measure(system: str, workload: str, folder: Path, seconds: float) -> float:
    command = [sys.executable, _SCRIPT, system, workload, str(folder), str(seconds)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{system}'s DataLoader failed on {workload}:\n{result.stderr}")
    return float(json.loads(result.stdout))
