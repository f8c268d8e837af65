"""Ranks in processes of their own, which run peer_rank.py."""

import contextlib
import functools
import os
import signal
import socket
import subprocess
import sys
import tempfile
from multiprocessing.connection import Connection
from pathlib import Path

import headrace as hr
import peer_rank
from support import free_address, wait_until

SCRIPT = peer_rank.__file__
SAMPLES = 8 * 96


def torchrun_variables(count):
    """For each process: what torchrun sets on one host, without its store."""
    host, port = free_address().split(":")
    common = {"MASTER_ADDR": host, "MASTER_PORT": port, "TORCHELASTIC_RUN_ID": "none"}
    common |= {"WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count}
    return [common | {"RANK": rank, "LOCAL_RANK": rank} for rank in range(count)]


class Rank:
    def __init__(self, connection, pid):
        self.connection = connection
        self.pid = pid

    def __call__(self, code):
        """Runs statements that are joined by "; ", and returns the value of the last."""
        self.connection.send(code)
        return self.connection.recv()

    def await_sharing(self, peers, reason=""):
        def holds():
            found, why = self("sharing()")
            return found == peers and (reason in why if reason else not why)

        wait_until(holds)


def on_all(ranks, code):
    """Like calling each, but at the same time."""
    for rank in ranks:
        rank.connection.send(code)
    return [rank.connection.recv() for rank in ranks]


class Job(contextlib.ExitStack):
    """Eight files of numbers, and the processes that read them."""

    def __enter__(self):
        # A socket's path must be short.
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        for file in range(8):
            numbers = range(file, SAMPLES, 8)
            (self.folder / f"{file}.txt").write_text("".join(f"{n}\n" for n in numbers))
        self._listener = self.enter_context(socket.socket(socket.AF_UNIX))
        self._listener.bind(f"{self.folder}/control")
        self._listener.listen()
        self._listener.settimeout(100)
        self.processes = []
        return self

    def run(self, command, variables):
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        process = subprocess.Popen(command, env=environment)
        self.processes.append(self.enter_context(process))
        self.callback(process.kill)

    def start(self, variables):
        """A rank for each set of variables."""
        for number, own in enumerate(variables):
            self.run([sys.executable, SCRIPT, self.folder, str(number)], own)
        return self.accept(len(variables))

    def accept(self, count):
        ranks = {}
        while len(ranks) < count:
            connection = self.enter_context(Connection(self._listener.accept()[0].detach()))
            number, pid = connection.recv()
            ranks[number] = Rank(connection, pid)
        return [ranks[number] for number in sorted(ranks)]

    def finish(self, ranks):
        """Ends them, with their loaders open."""
        for rank in ranks:
            rank.connection.send(None)
        assert not any(process.wait(60) for process in self.processes)

    def kill_workers(self, rank):
        pids = rank("job_processes()")
        assert pids
        for pid in pids:
            os.kill(pid, signal.SIGKILL)

    def calls_per_sample(self):
        """How often the stage has run for a sample in an epoch, on average."""
        calls = (self.folder / "calls").read_text().splitlines()
        assert len(set(calls)) >= SAMPLES
        return len(calls) / len(set(calls))

    @functools.cache  # noqa: B019
    def expected(self, rank, world_size, epoch=0, shift=0, native=False):
        """The rank's batches if it shares with nobody."""
        vars(peer_rank.options).update(log=os.devnull, shift=shift)
        dataset = peer_rank.dataset(self.folder, native)
        with hr.Loader(dataset, rank=rank, world_size=world_size, lanes=8, workers=0) as loader:
            loader.set_epoch(epoch)
            return [[*map(int, batch)] for batch in loader]
