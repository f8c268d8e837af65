"""A rank that evaluates what a test sends it. Usage: FOLDER PROCESS, or FOLDER under torchrun."""

import argparse
import contextlib
import itertools
import logging
import os
import resource
import subprocess
import sys
from multiprocessing.connection import Client
from pathlib import Path

import headrace as hr

options = argparse.Namespace(log=None, shift=0, variable=None)
warnings = []
loader = batches = None


def note(sample, rng):
    """Writes a line for each call, which is the same only for one sample in one epoch."""
    if os.path.exists(f"{options.log}.fails.{os.getpid()}"):
        raise ValueError("this process alone fails")
    with open(options.log, "a") as file:
        file.write(f"{sample} {rng.integers(2**62)}\n")
    if sample == "0":  # A library that goes through all variables does not depend on the rank.
        subprocess.run(["true"], env=os.environ, check=True)
    return int(sample) + options.shift + int(os.environ.get(options.variable or "", 0))


def dataset(folder, native=False):
    lines = hr.text_lines(f"{folder}/*.txt", index=False)
    return (lines if native else lines.random_map(note)).shuffle(window=16).batch(4)


def start(native=False, **arguments):
    global loader, batches
    defaults = {"rank": "auto", "lanes": 8, "workers": 1}
    loader = hr.Loader(dataset(sys.argv[1], native), **defaults | arguments)
    batches = iter(loader)


def take(count=None):
    return [[*map(int, batch)] for batch in itertools.islice(batches, count)]


def next_epoch():
    global batches
    batches = iter(loader)


def sharing():
    stats = loader.stats()
    return stats["peers"], stats["unshared"]


def sources():
    """The transports over which other ranks' workers have sent batches."""
    used = [w for w in loader.stats()["workers"] if "PEER" in w["tags"] and w["batches"]]
    return {worker["transport"] for worker in used}


def descendants(pid="self"):
    files = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for file in files for child in file.read_text().split()]
    return {child: descendants(child) for child in children}


def job_processes():
    """They are the children of the fork server."""
    return [pid for forked in descendants().values() for pid in forked]


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10


def ports():
    """The addresses on which this process listens for TCP, as /proc/net/tcp writes them."""
    files = {os.path.realpath(path).rpartition(":")[2] for path in Path("/proc/self/fd").iterdir()}
    tables = [path.read_text() for path in Path("/proc/self/net").glob("tcp*")]
    rows = [line.split() for table in tables for line in table.splitlines()[1:]]
    return [row[1] for row in rows if row[3] == "0A" and f"[{row[9]}]" in files]


def _serve(folder, process):
    options.log = f"{folder}/calls"
    handler = logging.Handler()
    handler.emit = lambda record: warnings.append(record.getMessage())
    logging.getLogger("headrace").addHandler(handler)
    with Client(f"{folder}/control") as test, contextlib.suppress(EOFError):
        test.send((process, os.getpid()))
        while code := test.recv():
            *statements, expression = code.split("; ")
            exec("\n".join(statements), globals())
            test.send(eval(expression))


if __name__ == "__main__":
    _serve(sys.argv[1], int(sys.argv[2] if sys.argv[2:] else os.environ["RANK"]))
