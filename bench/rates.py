"""The three data workloads on Headrace, its peers and the ceilings."""

import json
import re
import statistics
import subprocess
import sys
from argparse import Namespace
from pathlib import Path
from typing import NamedTuple

from workloads import Result

_HERE = Path(__file__).parent
# Each system's script, by the start of its name.
_SCRIPTS = {
    "Ceiling": "ceilings.py",
    "DataLoader": "peer_torch.py",
    "Grain": "peer_grain.py",
    "Headrace": "ours.py",
    "Ray": "peer_ray.py",
    "SPDL": "peer_spdl.py",
    "tf.data": "peer_tensorflow.py",
}
_LOCAL, _SERVICE = "Headrace", "Headrace service"
_TCP = "Headrace service, TCP"
_LOOP = "Ceiling: the Python loop"
_ALWAYS = [_SERVICE, _TCP, "tf.data service", "DataLoader", "Grain", "Ray Data", "SPDL"]
_ONLY_IMAGES = ["tf.data", "tf.data, usual recipe", "DataLoader, Pillow", "Ceiling: only decoding"]
# The others are compared with the first.
SYSTEMS = {
    "images": [_LOCAL, *_ALWAYS, *_ONLY_IMAGES],
    "small": [*_ALWAYS, _LOOP],
    "large": [*_ALWAYS, "Ceiling: memcpy", "Ceiling: raw TCP"],
}
_UNITS = {"images": "images/s", "small": "elements/s", "large": "GB/s"}


class Command(NamedTuple):
    python: str
    script: str  # In this folder. It ends with `workloads.main`.


def report(chosen: list[str], folder: Path, options: Namespace) -> None:
    """`folder` has the files of `workloads.write_images`."""
    rates = {}
    for workload in chosen:
        commands = {system: _command(system, options.peer_python) for system in SYSTEMS[workload]}
        medians = compare(workload, _UNITS[workload], commands, folder, options)
        rates[workload] = {system: median.rate for system, median in medians.items()}
    if options.chart:
        panels = {f"{workload} ({_UNITS[workload]})": rates[workload] for workload in chosen}
        for panel in panels.values():
            panel.pop(_LOOP, None)  # Beside it, no other bar would show.
        command = [options.peer_python, _HERE / "chart.py", options.chart, json.dumps(panels)]
        subprocess.run(command, check=True)


def compare(
    workload: str, unit: str, commands: dict[str, Command], folder: Path, options: Namespace
) -> dict[str, Result]:
    """Prints a table whose ratios are to the first system, and returns each one's medians."""
    runs: dict[str, list[Result]] = {system: [] for system in commands}
    # Systems take turns, so that a slow spell of the machine hits all alike.
    for number in range(1, options.rounds + 1):
        for system, results in runs.items():
            results.append(_measure(commands[system], system, workload, folder, options.seconds))
            progress = f"{workload}, {system}: {_figure(results[-1].rate)} {unit}"
            print(f"round {number}: {progress}", file=sys.stderr)
    _print_table(workload, unit, runs)
    return {system: _median(results) for system, results in runs.items()}


def _command(system: str, peer_python: str) -> Command:
    script = next(script for start, script in _SCRIPTS.items() if system.startswith(start))
    return Command(peer_python if script.startswith("peer") else sys.executable, script)


def _measure(how: Command, system: str, workload: str, folder: Path, seconds: float) -> Result:
    python, script = how
    command = [python, str(_HERE / script), system, workload, str(folder), str(seconds)]
    result = subprocess.run(command, capture_output=True, text=True)
    # Ray may fail in shutting down under an endless stream, when it has been measured already.
    figures = re.search(r"^\[[\d.e, +-]+\]$", result.stdout, re.MULTILINE)
    if not figures or (result.returncode != 0 and script != _SCRIPTS["Ray"]):
        sys.exit(f"{system} failed on {workload}:\n{result.stderr}")
    return Result(*json.loads(figures[0]))


def _median(results: list[Result]) -> Result:
    return Result(*map(statistics.median, zip(*results, strict=True)))


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def _print_table(workload: str, unit: str, runs: dict[str, list[Result]]) -> None:
    ours = _median(next(iter(runs.values()))).rate
    print(f"\n| {workload} | {unit} | Range | Ratio | CPU | In the trainer | Memory |")
    print("|---|---|---|---|---|---|---|")
    for system, results in sorted(runs.items(), key=lambda run: -_median(run[1]).rate):
        median = _median(results)
        cells = [system, _figure(median.rate)]
        cells += [f"{_figure(min(results).rate)} to {_figure(max(results).rate)}"]
        cells += [f"{_figure(ours / median.rate)}x"]
        cells += [f"{_figure(seconds * 1e6)} µs" for seconds in median[1:3]]
        print(f"| {' | '.join(cells)} | {median.megabytes:,.0f} MB |", flush=True)
