"""Shuffled windows of token files, against Grain, LitData, Zephon and loops over a memory map."""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import tokens_data

_OURS = str(Path(__file__).with_name("tokens_ours.py"))
_PEERS = str(Path(__file__).with_name("tokens_peers.py"))
_SYSTEMS = (
    "Headrace",
    f"Headrace, {tokens_data.SHARDS} files",
    "NumPy loop over a memory map",
    "NumPy, one gather",
    "Grain",
    "LitData",
    "Zephon",
)


def report(peer_python: str, rounds: int, seconds: float) -> None:
    runs: dict[str, list[float]] = {system: [] for system in _SYSTEMS}
    with tempfile.TemporaryDirectory() as folder:
        tokens_data.write(Path(folder))
        _run(peer_python, _PEERS, "write", folder)
        # Systems take turns, so that a slow spell of the machine hits all alike.
        for _ in range(rounds):
            for system, costs in runs.items():
                script = (sys.executable, _OURS) if "Headrace" in system else (peer_python, _PEERS)
                costs.append(json.loads(_run(*script, system, folder, str(seconds))) * 1e6)

    print("\n| Token windows | CPU for a batch | Range | Headrace is faster by |")
    print("|---|---|---|---|")
    for system, costs in runs.items():
        median = statistics.median(costs)
        ratio = median / statistics.median(runs["Headrace"])
        lead = "" if "Headrace" in system else f"{ratio:.1f}x"
        print(f"| {system} | {median:,.0f} µs | {min(costs):,.0f} to {max(costs):,.0f} | {lead} |")


def _run(*command: str) -> str:
    """The last line that it prints."""
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{result.stderr}")
    return result.stdout.rstrip().rpartition("\n")[2]
