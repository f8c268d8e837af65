"""TFRecord files against tf.data, and WebDataset archives against the webdataset package."""

import json
import statistics
import subprocess
import sys
from pathlib import Path

import formats_data

_OURS = str(Path(__file__).with_name("formats_ours.py"))
_PEERS = str(Path(__file__).with_name("formats_peers.py"))
_TITLES = {"records": "TFRecord with parse_example", "images": "WebDataset images"}
_SYSTEMS = {
    "records": ("Headrace", "Headrace, parsing first", "tf.data"),
    "images": ("Headrace", "webdataset", "webdataset, Pillow"),
}


def report(peer_python: str, folder: Path, rounds: int, seconds: float) -> None:
    """`folder` has the files of `workloads.write_images`."""
    formats_data.write_archives(folder)
    _run(peer_python, _PEERS, "write", str(folder))
    runs: dict[tuple[str, str], list[float]] = {(w, s): [] for w in _SYSTEMS for s in _SYSTEMS[w]}
    # Systems take turns, so that a slow spell of the machine hits all alike.
    for _ in range(rounds):
        for key, rates in runs.items():
            script = (sys.executable, _OURS) if "Headrace" in key[1] else (peer_python, _PEERS)
            rates.append(json.loads(_run(*script, *key, str(folder), str(seconds))))

    print("\n| Workload | System | Median | Range | Headrace is faster by |")
    print("|---|---|---|---|---|")
    for (workload, system), rates in runs.items():
        median = statistics.median(rates)
        ratio = statistics.median(runs[workload, "Headrace"]) / median
        lead = "" if "Headrace" in system else f"{ratio:.2f}x"
        figures = f"{median:,.0f} {workload}/s | {min(rates):,.0f} to {max(rates):,.0f}"
        print(f"| {_TITLES[workload]} | {system} | {figures} | {lead} |")


def _run(*command: str) -> str:
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{result.stderr}")
    return result.stdout
