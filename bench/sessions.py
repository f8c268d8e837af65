"""A stock TensorFlow client on a ps and a worker: our servers against stock ones."""

import contextlib
import json
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import servers
import usage

_SCRIPT = str(Path(__file__).with_name("sessions_tensorflow.py"))
_SYSTEMS = ("Headrace", "TensorFlow")
_JOBS = ("ps", "worker")
# The unit, and the figure for a step of so many seconds.
_WORKLOADS: dict[str, tuple[str, Callable[[float], str]]] = {
    "step": ("µs", lambda seconds: f"{seconds * 1e6:.0f}"),
    "pull": ("GB/s", lambda seconds: f"{(16 << 20) / seconds / 1e9:.2f}"),
    "mlp": ("ms", lambda seconds: f"{seconds * 1e3:.2f}"),
}
_STEPS = ("20000", "100000")


def report(peer_python: str, rounds: int, seconds: float) -> None:
    runs: dict[str, list[dict[str, float]]] = {system: [] for system in _SYSTEMS}
    # Systems take turns, so that a slow spell of the machine hits both alike.
    for _ in range(rounds):
        for system in _SYSTEMS:
            runs[system].append(_measure(peer_python, system, seconds))

    print("\n| Workload | System | Median | Range | Headrace is faster by |")
    print("|---|---|---|---|---|")
    for workload, (unit, figure) in _WORKLOADS.items():
        ours = statistics.median(run[workload] for run in runs["Headrace"])
        for system in _SYSTEMS:
            times = [run[workload] for run in runs[system]]
            median = statistics.median(times)
            spread = " to ".join(sorted(map(figure, (min(times), max(times))), key=float))
            lead = "" if system == "Headrace" else f"{median / ours:.2f}x"
            print(f"| {workload} | {system} | {figure(median)} {unit} | {spread} | {lead} |")

    ours, stock = (statistics.median(run["idle"] for run in runs[system]) for system in _SYSTEMS)
    print(f"\nAn idle server holds {ours:.0f} MB, and a stock one {stock:.0f} MB.")
    _report_growth(peer_python)


@contextlib.contextmanager
def _cluster(peer_python: str, system: str) -> Iterator[tuple[str, list[servers.Process]]]:
    """Gives the worker's address, and both processes."""
    addresses = servers.free_addresses(len(_JOBS))
    spec = json.dumps({job: [address] for job, address in zip(_JOBS, addresses, strict=True)})
    command = (
        (*servers.NATIVE, "server", "--trust=127.0.0.1", "--cluster", spec, "--task=0", "--job")
        if system == "Headrace"
        else (peer_python, _SCRIPT, "serve", spec)
    )
    with contextlib.ExitStack() as stack:
        yield addresses[-1], [stack.enter_context(servers.running(*command, j))[0] for j in _JOBS]


def _measure(peer_python: str, system: str, seconds: float) -> dict[str, float]:
    """Seconds for a step of each workload, and the megabytes of an idle server."""
    with _cluster(peer_python, system) as (master, processes):
        idle = max(usage.megabytes(process.pid, "VmRSS") for process in processes)
        command = [peer_python, _SCRIPT, "time", master, str(seconds), *_WORKLOADS]
        result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"The client failed on {system}:\n{result.stderr}")
    return {"idle": idle, **json.loads(result.stdout)}


def _report_growth(peer_python: str) -> None:
    rows = ["\n| Steps | Headrace's ps holds | Its worker holds |\n|---|---|---|"]
    with _cluster(peer_python, "Headrace") as (master, processes):
        command = [peer_python, _SCRIPT, "count", master, *_STEPS]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as client:
            assert client.stdout
            for line in client.stdout:
                sizes = (f"{usage.megabytes(each.pid, 'VmRSS'):.1f} MB" for each in processes)
                rows.append(f"| {int(line):,} | {' | '.join(sizes)} |")
                print(file=client.stdin, flush=True)
    if client.returncode != 0:
        sys.exit("The client failed in its long run.")
    print(*rows, sep="\n")
