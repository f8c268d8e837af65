"""One dispatcher's CPU and memory under a large simulated cluster."""

import subprocess
import sys
import tempfile

import servers

_SIZES = (250, 500, 1000)
_SPLITS_PER_READER = 1000
_SECONDS = 100


def report() -> None:
    print("\n| Workers, and readers | Splits | Took | CPU | Peak memory | Wait for a grant |")
    print("|---|---|---|---|---|---|")
    for peers in _SIZES:
        print(_measure(peers, peers * _SPLITS_PER_READER), flush=True)


def _measure(peers: int, splits: int) -> str:
    # Not in the system's temporary folder, which may be in memory and then costs nothing to sync.
    with tempfile.TemporaryDirectory(dir=servers.BUILD) as folder:
        flags = ("--listen", "127.0.0.1:0", "--state-dir", folder)
        with servers.running(*servers.NATIVE, "dispatcher", *flags) as (dispatcher, address):
            load = [servers.BUILD / "bench" / "dispatcher_load", address, peers, splits, _SECONDS]
            with subprocess.Popen(
                [*map(str, load)], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            ) as cluster:
                assert cluster.stdout
                cluster.stdout.readline()
                before = servers.cpu_seconds(dispatcher.pid)
                if not (result := cluster.stdout.readline()):
                    sys.exit("the simulated cluster failed")
                seconds, median, longest = map(float, result.split())
                cores = (servers.cpu_seconds(dispatcher.pid) - before) / seconds
                memory = servers.megabytes(dispatcher.pid, "VmHWM")
    waits = f"{median * 1000:.0f} ms; at most {longest * 1000:.0f} ms"
    return (
        f"| {peers:,} | {splits:,} | {seconds:.0f} s | {cores:.2f} cores | {memory:.0f} MB "
        f"| {waits} |"
    )
