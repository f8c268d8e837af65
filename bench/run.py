"""Measures Headrace and its peers in one run, and prints medians and ratios as Markdown."""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import coordination
import dataloader
import disk_cache
import encryption
import flat_costs
import formats
import growth
import indexes
import mixing
import packing
import rates
import recipes
import recovery
import saving
import scale
import servers
import sessions
import sharing
import tables
import text
import tf_data_service
import tokens
import usage
import workers
import workloads

QUIET_PEERS = {"TF_CPP_MIN_LOG_LEVEL": "2", "NO_GCE_CHECK": "true", "CUDA_VISIBLE_DEVICES": ""}
QUIET_PEERS |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


def measure_idle_worker() -> tuple[float, float]:
    """Seconds from starting a native worker until it has joined, and its resident megabytes."""
    with servers.pool(0) as (address, _):
        start = time.perf_counter()
        command = (*servers.NATIVE, "worker", "--dispatcher", address)
        with servers.running(*command, stderr=subprocess.PIPE) as (worker, _):
            servers.await_joining(worker)
            return time.perf_counter() - start, usage.megabytes(worker.pid, "VmRSS")


def report_idle_worker() -> None:
    seconds, megabytes = map(
        statistics.median, zip(*(measure_idle_worker() for _ in range(9)), strict=True)
    )
    print(f"\nAn idle native worker is ready in {seconds:.3f} s and holds {megabytes:.0f} MB.")


def main() -> None:
    parts = [*rates.SYSTEMS, "workers", "idle", "recovery", "padding", "sweep", "scale"]
    parts += [
        "coordination",
        "sessions",
        "encryption",
        "formats",
        "tokens",
        "packing",
        "mixing",
        "text",
        "dataloader",
        "disk-cache",
        "flat-costs",
        "growth",
        "indexes",
        "tables",
        "saving",
        "tf-data",
        *recipes.PARTS,
    ]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True, help="has requirements/bench.txt")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=4, help="of each rate's measurement")
    parser.add_argument("--chart", metavar="FILE", help="where to draw the rates, such as x.svg")
    recipes.add_options(parser)
    options = parser.parse_args()
    os.environ.update(QUIET_PEERS)

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["HEADRACE_CACHE_DIR"] = str(folder / ".cache")
        with_images = {"images", "recovery", "sweep", "encryption", "formats", "dataloader"}
        if {*with_images, "tf-data"} & {*options.only}:
            workloads.write_images(folder)
            sizes = [path.stat().st_size for path in folder.glob("*/*.jpg")]
            print(f"{len(sizes)} images of {statistics.mean(sizes) / 1000:.0f} KB on average")
        if chosen := [name for name in rates.SYSTEMS if name in options.only]:
            rates.report(chosen, folder, options)
        if "workers" in options.only:
            workers.report(options.rounds, options.seconds)
        if "idle" in options.only:
            report_idle_worker()
        if "recovery" in options.only:
            recovery.report(folder, options.rounds)
        if "padding" in options.only:
            sharing.report_padding()
        if "sweep" in options.only:
            sharing.report_sweep(folder, options.rounds)
        if "scale" in options.only:
            scale.report()
        if "coordination" in options.only:
            coordination.report(options.peer_python, options.rounds)
        if "sessions" in options.only:
            sessions.report(options.peer_python, options.rounds, options.seconds)
        if "encryption" in options.only:
            encryption.report(folder, options.rounds, options.seconds)
        if "formats" in options.only:
            formats.report(options.peer_python, folder, options.rounds, options.seconds)
        if "tokens" in options.only:
            tokens.report(options.peer_python, options.rounds, options.seconds)
        if "mixing" in options.only:
            mixing.report(options.rounds)
        if "packing" in options.only:
            packing.report(folder)
        if "text" in options.only:
            text.report(options.peer_python, options.rounds, options.seconds)
        if "dataloader" in options.only:
            dataloader.report(folder, options.rounds, options.seconds)
            dataloader.report_second_loader(options.rounds)
        if "indexes" in options.only:
            indexes.report(folder, options.rounds, options.seconds)
        if "disk-cache" in options.only:
            disk_cache.report(folder)
        if "tables" in options.only:
            tables.report(folder, options.rounds, options.seconds)
        if "saving" in options.only:
            saving.report(folder, options.rounds)
        if "flat-costs" in options.only:
            flat_costs.report(folder, options.rounds)
        if "growth" in options.only:
            growth.report(folder, options.rounds)
        if "tf-data" in options.only:
            tf_data_service.report(options.peer_python, folder, options.rounds, options.seconds)
        recipes.report(options)


if __name__ == "__main__":
    main()
