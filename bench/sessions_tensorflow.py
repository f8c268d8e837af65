"""Stock TensorFlow: serve SPEC JOB, time MASTER SECONDS WORKLOAD..., or count MASTER STEPS..."""

import contextlib
import itertools
import json
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1

_WORKER = "/job:worker/task:0"
_WARM_UP_SECONDS = 1.5

Step = Callable[[], object]


def _ready(session: Any, fetch: Any, feeds: dict[Any, Any], op: str) -> Any:
    """Runs a first step, and checks that the variables are on the ps and `op` on the worker."""
    session.run(v1.global_variables_initializer())
    metadata = v1.RunMetadata()
    result = session.run(fetch, feeds, v1.RunOptions(output_partition_graphs=True), metadata)
    nodes = [node for part in metadata.partition_graphs for node in part.node]
    for kind, job in [("VarHandleOp", "/job:ps"), (op, "/job:worker")]:
        assert {node.device.split("/replica")[0] for node in nodes if node.op == kind} == {job}
    return result


def step(session: Any) -> Step:
    total = v1.get_variable("scalar", initializer=1.0) + 2.0
    assert _ready(session, total, {}, "AddV2") == 3
    return lambda: session.run(total)


def pull(session: Any) -> Step:
    """The worker picks one element by a fed index, so it needs the whole 16 MiB."""
    index = v1.placeholder(tf.int32, [])
    element = tf.gather(v1.get_variable("large", [4 << 20]).read_value(), index)
    _ready(session, element, {index: 0}, "GatherV2")
    indices = itertools.cycle(range(0, 4 << 20, 4099))
    return lambda: session.run(element, {index: next(indices)})


def mlp(session: Any) -> Step:
    images, labels = v1.placeholder(tf.float32, [None, 784]), v1.placeholder(tf.int64, [None])

    def layer(name: str, x: Any, width: int) -> Any:
        weights = v1.get_variable(f"{name}/weights", [x.shape[1], width])
        return tf.nn.bias_add(x @ weights, v1.get_variable(f"{name}/bias", [width]))

    logits = layer("second", tf.nn.relu(layer("first", images, 512)), 10)
    loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
    update = v1.train.AdamOptimizer().minimize(loss, v1.train.get_or_create_global_step())
    rng = np.random.default_rng(0)
    batches = itertools.cycle(
        {images: rng.standard_normal((128, 784), np.float32), labels: rng.integers(10, size=128)}
        for _ in range(64)
    )
    _ready(session, update, next(batches), "SparseSoftmaxCrossEntropyWithLogits")
    return lambda: session.run(update, next(batches))


@contextlib.contextmanager
def prepared(master: str, workload: str) -> Iterator[Step]:
    with (
        tf.Graph().as_default(),
        v1.device(v1.train.replica_device_setter(1, worker_device=_WORKER)),
        v1.Session(f"grpc://{master}") as session,
    ):
        yield {"step": step, "pull": pull, "mlp": mlp}[workload](session)


def seconds_for_each(run: Step, seconds: float) -> float:
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        run()
        count += 1
    return elapsed / count


def measure(master: str, workload: str, seconds: float) -> float:
    with prepared(master, workload) as run:
        seconds_for_each(run, _WARM_UP_SECONDS)
        return seconds_for_each(run, seconds)


def main() -> None:
    match sys.argv[1:]:
        case ["serve", spec, job]:
            server = tf.distribute.Server(json.loads(spec), job, 0)
            print(f"listening on {server.target}", flush=True)
            server.join()
        case ["time", master, seconds, *workloads]:
            print(json.dumps({name: measure(master, name, float(seconds)) for name in workloads}))
        case ["count", master, *marks]:
            with prepared(master, "step") as run:
                for done, mark in itertools.pairwise([0, *map(int, marks)]):
                    for _ in range(mark - done):
                        run()
                    print(mark, flush=True)
                    input()


if __name__ == "__main__":
    main()
