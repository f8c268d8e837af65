"""Training and checkpoints, in every mix of our servers and stock ones."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from stock_client import PS, WORKER, configure, initialised, target, v1, variable

from support import together

pytestmark = pytest.mark.usefixtures("graph")

STEPS = 8
OPTIMISERS = {
    "descent": lambda: v1.train.GradientDescentOptimizer(0.3),
    "momentum": lambda: v1.train.MomentumOptimizer(0.1, 0.9),
    "adagrad": lambda: v1.train.AdagradOptimizer(0.3),
    # With the default epsilon, the rounding of a gradient near zero would decide a whole step.
    "adam": lambda: v1.train.AdamOptimizer(0.05, epsilon=1e-4),
}


def layer(name, x, width):
    weights = v1.get_variable(
        f"{name}/weights", [x.shape[1], width], initializer=v1.truncated_normal_initializer()
    )
    return tf.nn.bias_add(x @ weights, v1.get_variable(f"{name}/bias", [width]))


def softmax(rng):
    x, y = v1.placeholder(tf.float32, [None, 12]), v1.placeholder(tf.float32, [None, 4])
    losses = tf.nn.softmax_cross_entropy_with_logits(y, layer("only", x, 4))
    return losses, lambda: {x: rng.normal(size=(16, 12)), y: rng.dirichlet([1] * 4, 16)}


def mlp(rng):
    x, y = v1.placeholder(tf.float32, [None, 12]), v1.placeholder(tf.int64, [None])
    logits = layer("second", tf.nn.relu(layer("first", x, 20)), 4)
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits)
    return losses, lambda: {x: rng.normal(size=(16, 12)), y: rng.integers(4, size=16)}


def embedding(rng, partitioner=None):
    """Each batch repeats some ids, and the last rows are never looked up."""
    ids, y = v1.placeholder(tf.int64, [None]), v1.placeholder(tf.float32, [None])
    table = v1.get_variable("table", [25, 6], partitioner=partitioner)
    losses = tf.square(tf.reduce_sum(v1.nn.embedding_lookup(table, ids), 1) - y)
    return losses, lambda: {ids: rng.integers(20, size=16), y: rng.normal(size=16)}


def split_embedding(rng):
    return embedding(rng, v1.fixed_size_partitioner(2))


class Model:
    """A graph with its variables on two ps tasks, and seeded batches and first weights."""

    def __init__(self, build, optimiser, resources=True):
        rng = np.random.default_rng(0)
        with tf.Graph().as_default() as self.graph:
            with (
                v1.device(v1.train.replica_device_setter(2, worker_device=WORKER)),
                v1.variable_scope("", use_resource=resources),
            ):
                losses, batch = build(rng)
                self.loss = tf.reduce_mean(losses)
                self.step = v1.train.get_or_create_global_step()
                self.update = OPTIMISERS[optimiser]().minimize(self.loss, self.step)
            self.variables = {each.op.name: each for each in v1.global_variables()}
            self.first = {w.op.name: rng.normal(0, 0.3, w.shape) for w in v1.trainable_variables()}
        self.batches = [batch() for _ in range(STEPS)]

    def load_first_weights(self, session):
        for name, value in self.first.items():
            initializer = self.variables[name].initializer
            session.run(initializer, {initializer.inputs[1]: value})

    def train(self, session, batches):
        return [session.run([self.loss, self.update], batch)[0] for batch in batches]

    def trained_by(self, master):
        """All variables, the optimiser's too, and the losses."""
        with initialised(master, graph=self.graph) as session:
            self.load_first_weights(session)
            losses = self.train(session, self.batches)
            return session.run(self.variables) | {"losses": losses}


@pytest.fixture(scope="module")
def reference(master_of):
    """Gives a model, and what an all-stock cluster makes of it."""

    @functools.cache
    def train(*arguments):
        model = Model(*arguments)
        result = model.trained_by(master_of(ps="stock", worker="stock"))
        assert result["global_step"] == STEPS
        assert all(abs(result[name] - first).max() > 0.01 for name, first in model.first.items())
        return model, result

    return train


@pytest.fixture
def folder(shared_tasks):
    return Path(tempfile.mkdtemp(dir=shared_tasks.root))


def assert_close(actual, expected):
    for name, value in actual.items():
        np.testing.assert_allclose(value, expected[name], rtol=1e-4, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("optimiser", OPTIMISERS)
@pytest.mark.parametrize("build", [softmax, mlp, embedding, split_embedding])
def test_a_model_trains_to_the_weights_of_a_stock_cluster(master, reference, build, optimiser):
    model, expected = reference(build, optimiser)
    assert_close(model.trained_by(master), expected)


def test_reference_variables_train_to_the_weights_of_a_stock_cluster(master, reference):
    model, expected = reference(mlp, "adam", False)
    assert "ApplyAdam" in {op.type for op in model.graph.get_operations()}
    assert_close(model.trained_by(master), expected)


def test_steps_that_run_at_once_lose_no_update(master):
    total = variable(np.zeros(1000, np.float32))
    with tf.device(WORKER):
        amount = v1.placeholder(tf.float32, [])
        update = total.assign_add(tf.fill([1000], amount), read_value=False)
    with initialised(master) as session:
        together(lambda n: [session.run(update, {amount: n}) for _ in range(25)], [1, 2, 3, 4])
        assert set(session.run(total)) == {250}


@pytest.mark.parametrize("sharded", [False, True], ids=["whole", "sharded"])
def test_checkpoints_pass_to_and_from_stock_tensorflow(master, master_of, folder, sharded):
    values = {
        "matrix": np.arange(12, dtype=np.float32).reshape(3, 4),
        "count": np.int64(-7),
        "flags": np.array([True, False]),
        "words": np.array([b"ab", b"", b"\0xyz"], object),
        "nothing": np.zeros((0, 2)),
    }
    variables = {
        name: variable(value, f"/job:ps/task:{i % 2}", name=name)
        for i, (name, value) in enumerate(values.items())
    }
    with tf.device(PS):
        parts = v1.get_variable("parts", [5, 2], partitioner=v1.fixed_size_partitioner(2))
    variables["parts"] = tf.convert_to_tensor(parts)
    saver = v1.train.Saver(sharded=sharded)
    stock = master_of(ps="stock", worker="stock")
    for name, writer, reader in [("to", master, stock), ("from", stock, master)]:
        with initialised(writer) as session:
            saved = session.run(variables)
            path = saver.save(session, str(folder / name), write_meta_graph=False)
        files = tf.train.load_checkpoint(path)
        np.testing.assert_equal({name: files.get_tensor(name) for name in variables}, saved)
        with v1.Session(target(reader), config=configure(isolate_session_state=True)) as session:
            saver.restore(session, path)
            np.testing.assert_equal(session.run(variables), values | {"parts": saved["parts"]})
    assert not list(folder.glob("*_temp*"))


@pytest.mark.parametrize("build", [mlp, split_embedding])
def test_a_monitored_session_goes_on_from_its_checkpoint(master, reference, folder, build):
    _, expected = reference(build, "adam")
    model = Model(build, "adam")
    with model.graph.as_default():
        scaffold = v1.train.Scaffold(init_fn=lambda _, session: model.load_first_weights(session))
        for batches in (model.batches[:3], model.batches[3:]):
            with v1.train.MonitoredTrainingSession(
                target(master),
                checkpoint_dir=str(folder),
                scaffold=scaffold,
                config=configure(isolate_session_state=True),
                save_summaries_steps=None,
                log_step_count_steps=None,
            ) as session:
                model.train(session, batches)
                result = session.run(model.variables)
    assert_close(result, expected)
    assert tf.train.load_variable(str(folder), "global_step") == STEPS
