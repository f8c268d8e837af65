"""One stock tf.data client on two services: our dispatcher and worker against stock ones."""

import contextlib
import json
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import servers
import usage

_SCRIPT = str(Path(__file__).with_name("tf_data_service_tensorflow.py"))
_SYSTEMS = ("Headrace", "tf.data service")
# The form of a rate, and its unit.
_WORKLOADS = {
    "images": ("{:,.0f}", "images/s"),
    "small": ("{:,.0f}", "elements/s"),
    "large": ("{:.2f}", "GB/s"),
}
_KILL_LANES = 4


def report(peer_python: str, folder: Path, rounds: int, seconds: float) -> None:
    """`folder` has the files of workloads.write_images."""
    print(
        "\n| Workload | Service | Median | Range | Headrace is faster by | Worker's peak memory |"
    )
    print("|---|---|---|---|---|---|")
    for workload, (form, unit) in _WORKLOADS.items():
        runs: dict[str, list[tuple[float, float]]] = {system: [] for system in _SYSTEMS}
        # Systems take turns, so that a slow spell of the machine hits both alike.
        for _ in range(rounds):
            for system in _SYSTEMS:
                runs[system].append(_measure(peer_python, system, workload, folder, seconds))
        our_rate, our_memory = map(statistics.median, zip(*runs["Headrace"], strict=True))
        for system in _SYSTEMS:
            rates, sizes = zip(*runs[system], strict=True)
            rate, memory = statistics.median(rates), statistics.median(sizes)
            spread = f"{form.format(min(rates))} to {form.format(max(rates))}"
            speed, size = "", f"{memory:.0f} MB"
            if system != "Headrace":
                speed = f"{our_rate / rate:.2f}x"
                size += f": {memory / our_memory:.2f}x"
            cells = (workload, system, f"{form.format(rate)} {unit}", spread, speed, size)
            print(f"| {' | '.join(cells)} |")
    _report_repeats(peer_python, folder, rounds)


@contextlib.contextmanager
def _ours(folder: Path, workers: int, *flags: str) -> Iterator[tuple[str, list[servers.Process]]]:
    access = ("--trust=127.0.0.1", f"--data-root={folder}")
    with contextlib.ExitStack() as stack:
        start = (*servers.NATIVE, "dispatcher", "--listen=127.0.0.1:0", *access, *flags)
        _, address = stack.enter_context(servers.running(*start))
        start = (*servers.NATIVE, "worker", "--dispatcher", address, *access)
        processes = [
            stack.enter_context(servers.running(*start, stderr=subprocess.PIPE))[0]
            for _ in range(workers)
        ]
        for process in processes:
            servers.await_joining(process)
        yield address, processes


@contextlib.contextmanager
def _stock(peer_python: str) -> Iterator[tuple[str, list[servers.Process]]]:
    with (
        servers.running(peer_python, _SCRIPT, "dispatcher") as (_, address),
        servers.running(peer_python, _SCRIPT, "worker", address) as (worker, _),
    ):
        yield address, [worker]


def _client(peer_python: str, *arguments: object) -> float:
    command = [peer_python, _SCRIPT, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"The client failed:\n{result.stderr}")
    return float(json.loads(result.stdout))


def _measure(
    peer_python: str, system: str, workload: str, folder: Path, seconds: float
) -> tuple[float, float]:
    """The rate, and the worker's peak megabytes."""
    with _ours(folder, 1) if system == "Headrace" else _stock(peer_python) as (address, (worker,)):
        rate = _client(peer_python, "time", address, workload, folder, seconds)
        return rate, usage.megabytes(worker.pid, "VmHWM")


def _report_repeats(peer_python: str, folder: Path, rounds: int) -> None:
    repeats = []
    for _ in range(rounds):
        with _ours(folder, 2, f"--lanes={_KILL_LANES}") as (address, (victim, _)):
            repeats.append(int(_client(peer_python, "kill", address, victim.pid)))
    print(
        f"\nKilling a worker that held {_KILL_LANES // 2} lanes repeated from {min(repeats)} to "
        f"{max(repeats)} elements, and lost none."
    )
