"""What test_ray.py runs inside its sandbox: `python ray_drivers.py FUNCTION`."""

import contextlib
import functools
import itertools
import logging
import os
import signal
import sys
import time
from pathlib import Path
from unittest import mock

import pytest
import ray
from ray._private.node import Node
from ray.cluster_utils import Cluster

import headrace as hr
import headrace.ray
from support import ancestors, wait_until

OTHER_NODE = "127.0.0.2"


def cluster():
    """A head without CPUs, where drivers run, and a node with room for three actors."""
    nodes = Cluster(enable_token_auth=True)
    small = {"object_store_memory": 80 << 20, "include_dashboard": False}
    small["resources"] = {"TPU": 0}  # Ray would ask the cloud's metadata server about any.
    # Without a dashboard, all that this process does is report usage, once even if that is off.
    with mock.patch.object(Node, "start_api_server"):
        nodes.add_node(num_cpus=0, **small)
    nodes.add_node(num_cpus=3, node_ip_address=OTHER_NODE, **small)
    print("ready at", nodes.address, flush=True)
    signal.pause()


def servers(kind):
    """The process id of each such server, with that of its actor."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if f"\0headrace\0{kind}\0" in (folder / "cmdline").read_text():
                parent = (folder / "stat").read_text().rpartition(")")[2].split()[1]
                found[int(folder.name)] = int(parent)
    return found


def kill(pid):
    with contextlib.suppress(ProcessLookupError):  # The pool may have drained it just now.
        os.kill(pid, signal.SIGKILL)


@functools.cache
def worker_and_actor():
    """They are above two fork servers, until they are killed."""
    return [*itertools.islice(ancestors(), 2, 4)]


def slow(number):
    time.sleep(0.02)
    return number, *worker_and_actor()


class Trainer:
    """Checks that each number comes once and in order."""

    def __init__(self, loader):
        self._batches = iter(loader)
        self._next = 0
        self._seen = set()

    def step(self):
        """Returns the process that has made the batch, and its actor's."""
        numbers, workers, actors = next(self._batches)
        assert numbers.tolist() == [self._next, self._next + 1]
        self._next += 2
        return int(workers[0]), int(actors[0])

    def read_until_a_new_worker_serves(self):
        while (source := self.step()) in self._seen:
            pass
        self._seen.add(source)
        return source


def elastic():
    dataset = hr.range(10**9).map(slow).batch(2)
    # Each takes half of the node, so Ray cannot place a third.
    sizes = {"min_workers": 0, "max_workers": 3, "cpus_per_worker": 1.5, "shrink_after": 3}
    with headrace.ray.Pool(**sizes) as pool:
        assert (pool.size, servers("worker")) == (0, {})
        with hr.Loader(dataset, service=pool.address) as loader:
            trainer = Trainer(loader)
            _, actor = trainer.read_until_a_new_worker_serves()
            trainer.read_until_a_new_worker_serves()
            kill(actor)
            worker, _ = trainer.read_until_a_new_worker_serves()

            ((dispatcher, actor),) = servers("dispatcher").items()
            kill(actor)
            wait_until(lambda: dispatcher not in servers("dispatcher"), 100)
            kill(worker)
            # Only a dispatcher can have told the trainer of this one.
            trainer.read_until_a_new_worker_serves()

            # Steps that take six times as long as a batch need only one worker.
            wait_until(lambda: trainer.step() and pool.size == 2, 100)
            while pool.size != 1 or len(servers("worker")) != 1:
                trainer.step()
                time.sleep(0.25)
            for _ in range(30):  # Past those that the drained worker was given.
                trainer.step()
        wait_until(lambda: pool.size == 0 and not servers("worker"), 100)
        assert hr.status(pool.address)["kind"] == "dispatcher"
    assert not servers("dispatcher")


def travelling():
    """Ends by waiting to be killed with its pool open."""
    import beside_the_driver

    ray.init(runtime_env={"py_modules": ["apart/uploaded"], "env_vars": {"FROM_THE_JOB": "1000"}})
    pool = headrace.ray.Pool(
        max_workers=1,
        actor_options={"runtime_env": {"env_vars": {"FROM_THE_POOL": "10000"}}},
        worker_flags=["--tag", "MINE"],
    )

    def stage(number):
        import uploaded

        variables = int(os.environ["FROM_THE_JOB"]) + int(os.environ["FROM_THE_POOL"])
        return number + uploaded.VALUE + variables

    dataset = hr.range(4).map(stage).map(beside_the_driver.add_ten).batch(4)

    @ray.remote
    def train():
        assert ray.util.get_node_ip_address() == OTHER_NODE
        with pytest.raises(hr.Unauthenticated):
            hr.status(pool.address)
        with hr.Loader(dataset, service=pool.address, token_file=pool.token_file) as loader:
            print(pool, pool.token_file)
            return [batch.tolist() for batch in loader]

    assert ray.get(train.remote()) == [[11110, 11111, 11112, 11113]]
    (worker,) = hr.status(pool.address)["pool"]["workers"]
    assert worker["address"].startswith(f"{OTHER_NODE}:") and worker["tags"] == ["MINE"]
    print("open", flush=True)
    signal.pause()


class Warnings(logging.Handler):
    text = ""

    def emit(self, record):
        self.text += record.getMessage()


def mistakes():
    for arguments, message in [
        ({"min_workers": -1}, "min_workers must be at least 0"),
        ({"min_workers": 3, "max_workers": 2}, "max_workers must be at least 3"),
        ({"cpus_per_worker": -1}, "cpus_per_worker must be at least 0"),
        ({"shrink_after": "1m"}, "shrink_after must be a number"),
        ({"worker_flags": "--tag A"}, "worker_flags must be a list of strings"),
        ({"worker_flags": ["--memory", 5]}, "each of worker_flags must be a string"),
        ({"worker_flags": ["--processes=2"]}, "cannot have --processes"),
        ({"dispatcher_flags": ["--quiet"]}, "cannot have --quiet"),
        ({"actor_options": {"lifetime": "detached"}}, "cannot have 'lifetime'"),
        ({"actor_options": {"colour": 1}}, "actor_options: .*colour"),
        ({"token_file": "/no/such"}, "cannot read the token file"),
        ({"dispatcher_flags": ["--no-such"]}, "dispatcher cannot start: .*--no-such"),
    ]:
        with pytest.raises(hr.Error, match=message):
            headrace.ray.Pool(**arguments)

    logging.getLogger("headrace").addHandler(warnings := Warnings())
    with (
        mock.patch("headrace.ray._manager._NOTICE_SECONDS", 0),
        headrace.ray.Pool(cpus_per_worker=4),
    ):
        wait_until(lambda: "Ray has not yet placed 1 of the pool's 1" in warnings.text, 100)
    pool = headrace.ray.Pool(worker_flags=["--no-such"])
    wait_until(
        lambda: "a worker of the pool: its process ended with status 2" in warnings.text, 100
    )

    ray.shutdown()
    pool.close()
    assert not ray.is_initialized()
    wait_until(lambda: not servers("dispatcher"), 100)


if __name__ == "__main__":
    sys.path.append(os.getcwd())
    globals()[sys.argv[1]]()
