"""One script on headrace.torch.DataLoader and on PyTorch's, with the same build of PyTorch."""

import json
import statistics
import subprocess
import sys
from pathlib import Path

_SCRIPT = str(Path(__file__).with_name("dataloader_torch.py"))
_SYSTEMS = ("Headrace", "PyTorch")
_PERSISTENT = ("Headrace, persistent", "PyTorch, persistent")
# The title, the unit and the systems. Of times and sizes, less is better.
_WORKLOADS = {
    "images": ("Pillow dataset", "images/s", _SYSTEMS + _PERSISTENT),
    "large": ("9.6 MB batches, light work", "GB/s", _SYSTEMS + _PERSISTENT),
    "start": ("First batch", "ms", _SYSTEMS + _PERSISTENT),
    "epoch": ("First batch of epoch 2", "ms", _SYSTEMS + _PERSISTENT),
    "array": ("Memory with a 1 GiB array", "MB", (*_SYSTEMS, *_PERSISTENT, "Headrace, pool")),
    "paths": ("Memory with a million paths", "MB", (*_SYSTEMS, *_PERSISTENT, "Headrace, pool")),
}


def report(folder: Path, rounds: int, seconds: float) -> None:
    """`folder` has the files of `workloads.write_images`."""
    runs: dict[tuple[str, str], list[float]] = {
        (workload, system): []
        for workload, (*_, systems) in _WORKLOADS.items()
        for system in systems
    }
    # Systems take turns, so that a slow spell of the machine hits all alike.
    for _ in range(rounds):
        for (workload, system), values in runs.items():
            values.append(_measure(system, workload, folder, seconds))

    print("\n| Workload | DataLoader | Median | Range | Ratio to PyTorch, set alike |")
    print("|---|---|---|---|---|")
    medians = {key: statistics.median(values) for key, values in runs.items()}
    for (workload, system), values in runs.items():
        title, unit, _ = _WORKLOADS[workload]
        peer = medians[workload, "PyTorch, persistent" if "persistent" in system else "PyTorch"]
        median = medians[workload, system]
        ratio = f"{median / peer:.2f}x" if system.startswith("Headrace") else ""
        spread = f"{_figure(min(values))} to {_figure(max(values))}"
        print(f"| {title} | {system} | {_figure(median)} {unit} | {spread} | {ratio} |")


def report_second_loader(rounds: int) -> None:
    command = [sys.executable, str(Path(__file__).with_name("second_loader.py"))]
    runs = [json.loads(subprocess.check_output(command)) for _ in range(rounds)]
    first, second = map(statistics.median, zip(*runs, strict=True))
    print(
        f"\nWith a stage that imports torchvision, a script's first Loader gives a batch after "
        f"{first:.2f} s, and its second after {second:.2f} s."
    )


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.2f}"


def _measure(system: str, workload: str, folder: Path, seconds: float) -> float:
    command = [sys.executable, _SCRIPT, system, workload, str(folder), str(seconds)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{system}'s DataLoader failed on {workload}:\n{result.stderr}")
    return float(json.loads(result.stdout))
