"""Measures Headrace and its peers in one run, and prints medians and ratios as Markdown."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import workloads
from servers import running

HERE = Path(__file__).parent
NATIVE_COMMAND = str(HERE.parent / "build" / "headrace")

SCRIPTS = {
    "headrace": "ours.py",
    "service": "ours.py",
    "grpc": "ours.py",
    "tf.data": "peer_tensorflow.py",
    "tf.data service": "peer_tensorflow.py",
    "DataLoader": "peer_torch.py",
    "DataLoader, Pillow": "peer_torch.py",
}
TITLES = {
    "headrace": "Headrace, in process",
    "service": "Headrace service, same host",
    "grpc": "Headrace service, over gRPC",
}
UNITS = {"images": "images/s", "small": "elements/s", "large": "GB/s"}
TRANSPORTED = ["service", "grpc", "tf.data service", "DataLoader"]
SYSTEMS = {"images": list(SCRIPTS), "small": TRANSPORTED, "large": TRANSPORTED}
# A workload, one of ours, the system to compare it with, and the ratio to reach.
TARGETS = [
    ("images", "headrace", "tf.data", 1.3),
    ("images", "headrace", "DataLoader", 2.4),
    ("images", "headrace", "DataLoader, Pillow", 2.4),
    ("images", "service", "headrace", 0.9),
    ("small", "service", "tf.data service", 50),
    ("large", "service", "tf.data service", 4),
    ("large", "grpc", "tf.data service", 2),
]
QUIET_PEERS = {"TF_CPP_MIN_LOG_LEVEL": "2", "NO_GCE_CHECK": "true", "CUDA_VISIBLE_DEVICES": ""}


def measure(system: str, workload: str, folder: Path, options: argparse.Namespace) -> float:
    python = sys.executable if system in TITLES else options.peer_python
    command = [python, HERE / SCRIPTS[system], system, workload, folder, str(options.seconds)]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | QUIET_PEERS)
    if result.returncode != 0:
        sys.exit(f"{system} failed on {workload}:\n{result.stderr}")
    return float(json.loads(result.stdout))


def measure_idle_worker() -> tuple[float, float]:
    """Seconds from starting a native worker until it has joined, and its resident megabytes."""
    quiet = subprocess.DEVNULL
    with running(NATIVE_COMMAND, "dispatcher", "--listen", "127.0.0.1:0", stderr=quiet) as (_, at):
        start = time.perf_counter()
        command = (NATIVE_COMMAND, "worker", "--dispatcher", at)
        with running(*command, stderr=subprocess.PIPE) as (worker, _):
            assert worker.stderr
            next(line for line in worker.stderr if "joined" in line)
            seconds = time.perf_counter() - start
            status = Path(f"/proc/{worker.pid}/status").read_text()
            return seconds, int(re.findall(r"VmRSS:\s+(\d+)", status)[0]) * 1024 / 1e6


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.2f}"


def report(rates: dict[tuple[str, str], list[float]]) -> None:
    medians = {key: statistics.median(values) for key, values in rates.items()}
    print("\n| Workload | System | Median | Range |\n|---|---|---|---|")
    for (workload, system), values in rates.items():
        median = f"{figure(medians[workload, system])} {UNITS[workload]}"
        spread = f"{figure(min(values))} to {figure(max(values))}"
        print(f"| {workload} | {TITLES.get(system, system)} | {median} | {spread} |")
    print("\n| Workload | System | Against | Ratio | Target |\n|---|---|---|---|---|")
    for workload, ours, peer, target in TARGETS:
        if (workload, ours) in medians:
            ratio = medians[workload, ours] / medians[workload, peer]
            verdict = f"{target}x" + ("" if ratio >= target else ", missed")
            names = f"{TITLES[ours]} | {TITLES.get(peer, peer)}"
            print(f"| {workload} | {names} | {ratio:.2f}x | {verdict} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True, help="has TensorFlow and torchvision")
    parser.add_argument("--only", nargs="+", choices=UNITS, default=list(UNITS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=4, help="of each measurement")
    options = parser.parse_args()

    rates: dict[tuple[str, str], list[float]] = {
        (workload, system): [] for workload in options.only for system in SYSTEMS[workload]
    }
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if "images" in options.only:
            workloads.write_images(folder)
            sizes = [path.stat().st_size for path in folder.glob("*/*.jpg")]
            print(f"{len(sizes)} images of {statistics.mean(sizes) / 1000:.0f} KB on average")
        # Systems take turns, so that a slow spell of the machine hits all alike.
        for round_number in range(1, options.rounds + 1):
            for (workload, system), values in rates.items():
                values.append(measure(system, workload, folder, options))
                progress = f"{workload}, {system}: {figure(values[-1])} {UNITS[workload]}"
                print(f"round {round_number}: {progress}", file=sys.stderr)
    report(rates)
    seconds, megabytes = map(
        statistics.median, zip(*(measure_idle_worker() for _ in range(9)), strict=True)
    )
    print(f"\nAn idle native worker is ready in {seconds:.3f} s and holds {megabytes:.0f} MB.")


if __name__ == "__main__":
    main()
