"""Trains an embedding table that is sharded over two ps tasks, from two worker processes.

Each sample is a pair of items and how alike they are. The model's guess is their rows' dot product.
"""

import argparse
import contextlib
import json
import subprocess
import sys

import numpy as np

import headrace as hr
from local_server import server

ITEMS, WIDTH, SHARDS, WORKERS = 1000, 8, 2, 2
EPOCHS, BATCH_SIZE, LEARNING_RATE = 6, 256, 0.05


class Table:
    """Item i is row i // SHARDS of the variable on ps task i % SHARDS."""

    def __init__(self, g: hr.Graph) -> None:
        self.g = g
        self.shards = []
        for task in range(SHARDS):
            with g.device(f"/job:ps/task:{task}"):
                shape = [ITEMS // SHARDS, WIDTH]
                noise = g.op("RandomStandardNormal", shape, dtype="float32")
                self.shards.append(g.variable(f"table/{task}", 0.1 * noise, shape=shape))

    def lookup(self, items: hr.Output) -> hr.Output:
        places = self._split(self.g.op("Range", 0, self.g.op("Size", items), 1), items)
        rows = map(hr.Variable.gather, self.shards, self._split(items // SHARDS, items))
        stitched: hr.Output = self.g.op("DynamicStitch", places, list(rows))
        return stitched

    def subtract(self, items: hr.Output, changes: hr.Output) -> hr.Operation:
        parts = self._split(items // SHARDS, items), self._split(changes, items)
        return self.g.group(map(hr.Variable.scatter_sub, self.shards, *parts))

    def _split(self, values: hr.Output, items: hr.Output) -> list[hr.Output]:
        shard = (items % SHARDS).astype("int32")
        return list(self.g.op("DynamicPartition", values, shard, num_partitions=SHARDS))


def samples(count: int = 100_000) -> hr.Dataset:
    rng = np.random.default_rng(0)
    truth = rng.normal(0, WIDTH**-0.25, (ITEMS, WIDTH))
    left, right = rng.integers(ITEMS, size=(2, count))
    likeness = (truth[left] * truth[right]).sum(axis=1, keepdims=True)
    return hr.from_arrays({"left": left, "right": right, "likeness": likeness})


def connect(g: hr.Graph, cluster: hr.ClusterSpec, rank: int) -> hr.Session:
    """A worker needs to know only itself and the ps tasks. All sessions share the variables."""
    own = cluster.address("worker", rank)
    known = {"ps": cluster.as_dict()["ps"], "worker": {rank: own}}
    return hr.Session(own, g, known, isolate=False, timeout=60)


def work(cluster: hr.ClusterSpec, rank: int) -> None:
    g = hr.Graph()
    table = Table(g)
    left, right = (g.placeholder("int64", [None], name=name) for name in ("left", "right"))
    left_rows, right_rows = table.lookup(left), table.lookup(right)
    guess = (left_rows * right_rows).sum(axis=1, keepdims=True)
    error = guess - g.placeholder("float32", [None, 1], name="likeness")
    loss = (error * error).mean()
    step = LEARNING_RATE * error
    train = g.group(
        table.subtract(left, step * right_rows), table.subtract(right, step * left_rows)
    )

    dataset = samples().shuffle().batch(BATCH_SIZE, remainder="drop")
    with (
        connect(g, cluster, rank) as session,
        hr.Loader(dataset, rank=rank, world_size=WORKERS, last_step="drop") as loader,
    ):
        for epoch in range(EPOCHS):
            # A batch's keys are the placeholders' names.
            losses = [session.run([loss, train], batch)[0] for batch in loader]
            sys.stdout.write(f"worker {rank}, epoch {epoch}: loss {np.mean(losses):.4f}\n")
            sys.stdout.flush()


def launch() -> None:
    with contextlib.ExitStack() as running:

        def start(count: int) -> list[str]:
            flags = ("--listen", "127.0.0.1:0")
            return [running.enter_context(server("server", *flags)) for _ in range(count)]

        cluster = hr.ClusterSpec({"ps": start(SHARDS), "worker": start(WORKERS)})
        g = hr.Graph()
        Table(g)
        with connect(g, cluster, 0) as session:
            session.run(g.initializer())

        command = [sys.executable, __file__, "--cluster", json.dumps(cluster.as_dict())]
        workers = []
        for rank in range(WORKERS):
            workers.append(running.enter_context(subprocess.Popen([*command, f"--rank={rank}"])))
            running.callback(workers[-1].terminate)
        if any(worker.wait() for worker in workers):
            sys.exit("A worker has failed.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cluster", help="be one worker of this running cluster, given as JSON")
    parser.add_argument("--rank", type=int, default=0)
    arguments = parser.parse_args()
    try:
        if arguments.cluster:
            work(hr.ClusterSpec(arguments.cluster), arguments.rank)
        else:
            launch()
    except hr.Error as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
