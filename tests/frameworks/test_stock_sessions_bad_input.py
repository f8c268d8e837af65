"""Bad graphs, tensors and files. Each refusal names its node, and the server goes on."""

import contextlib

import numpy as np
import pytest
import tensorflow as tf
from stock_client import PS, connect, device, v1, variable
from tensorflow.core.framework.tensor_pb2 import TensorProto
from wire import call, create_session, graph_of, register, run_graph, run_step

from support import addresses

pytestmark = pytest.mark.usefixtures("graph")

INVALID = tf.errors.InvalidArgumentError
TOO_LARGE = (INVALID, tf.errors.ResourceExhaustedError)
KEPT = [1.0, 2.0, 3.0]


def constant(name, content, *shape, dtype="DT_FLOAT"):
    dims = " ".join(f"dim {{ size: {size} }}" for size in shape)
    tensor = f"dtype: {dtype} tensor_shape {{ {dims} }} {content}"
    return f"""node {{ name: "{name}" op: "Const" attr {{ key: "dtype" value {{ type: {dtype} }} }}
        attr {{ key: "value" value {{ tensor {{ {tensor} }} }} }} }}"""


def node(name, op, *inputs):
    return f"""node {{ name: "{name}" op: "{op}" input: {list(inputs)}
        attr {{ key: "T" value {{ type: DT_FLOAT }} }} }}"""


ONE = constant("one", "float_val: 1")
BAD_GRAPHS = {
    "cycle": node("bad", "Neg", "bad_too") + node("bad_too", "Neg", "bad"),
    "control_cycle": ONE + node("bad", "Neg", "one", "^bad"),
    "missing_input": node("bad", "Neg", "nowhere"),
    "missing_output": ONE + node("bad", "Neg", "one:1"),
    "too_few_inputs": ONE + node("bad", "Mul", "one"),
    "missing_attr": 'node { name: "bad" op: "Const" }',
    "repeated_name": constant("bad", "") * 2,
    "wrong_type": constant("whole", "", dtype="DT_INT32") + node("bad", "Neg", "whole"),
    "wrong_shape": constant("wide", "", 2, 3) + node("bad", "MatMul", "wide", "wide"),
    "negative_size": constant("bad", "", -2),
    "too_few_bytes": constant("bad", 'tensor_content: "1234"', 2),
    "too_many_bytes": constant("bad", 'tensor_content: "123456789"', 2),
    "short_strings": constant("bad", r'tensor_content: "\002\177ab"', 2, dtype="DT_STRING"),
    "past_the_limit": constant("bad", "float_val: 1", 2**32 + 1),
    "past_64_bits": constant("bad", "float_val: 1", 2**40, 2**40),
}


class Victim:
    """A ps with a variable, a master, and a session that must outlive what is done to them."""

    def __init__(self, tasks):
        spec = addresses(ps=1, worker=1)
        self.ps, self.master = tasks.ours(spec, "ps"), tasks.ours(spec, "worker")
        self.kept = variable(KEPT, name="kept")
        self.session = connect(self.master)
        self.session.run(self.kept.initializer)

    @contextlib.contextmanager
    def refuses(self, kind=INVALID, name="bad"):
        with pytest.raises(kind, match=r"\{\{node " + name):
            yield
        assert self.session.run(self.kept * 2).tolist() == [2, 4, 6]


@pytest.fixture
def victim(tasks):
    made = Victim(tasks)
    with made.session:
        yield made


@pytest.mark.parametrize("case", BAD_GRAPHS)
def test_a_bad_graph_is_refused_by_a_master_and_by_a_worker(victim, case):
    graph = graph_of(BAD_GRAPHS[case], device("ps"))
    kind = TOO_LARGE if case.startswith("past") else INVALID
    with victim.refuses(kind):
        run_step(victim.master, create_session(victim.master, graph), "bad:0")
    call(victim.ps, "Worker/CreateWorkerSession", {1: "session"})
    with victim.refuses(kind):
        run_graph(victim.ps, "session", register(victim.ps, "session", graph), step=1)


@pytest.mark.parametrize(
    "tensor",
    [
        TensorProto(dtype="DT_FLOAT", tensor_shape={"dim": [{"size": 2}]}, tensor_content=b"123"),
        tf.make_tensor_proto([1, 2], tf.int32),
    ],
    ids=["wrong_length", "wrong_type"],
)
def test_a_bad_feed_is_refused(victim, graph, tensor):
    with tf.device(PS):
        update = victim.kept.assign_add(v1.placeholder(tf.float32, name="bad")).read_value()
    session = create_session(victim.master, graph.as_graph_def())
    with victim.refuses():
        run_step(victim.master, session, update.name, {2: {1: "bad:0", 2: tensor}})


def test_an_update_of_the_wrong_shape_is_refused(victim):
    amount = v1.placeholder(tf.float32)
    with victim.refuses():
        victim.session.run(victim.kept.assign_add(amount, name="bad"), {amount: [1, 1]})


@pytest.mark.parametrize("index", [3, -1, 2**40])
def test_an_index_out_of_range_is_refused(victim, index):
    indices, handle = v1.placeholder(tf.int64, [1]), victim.kept.handle
    for op in [
        tf.raw_ops.ResourceGather(resource=handle, indices=indices, dtype=tf.float32, name="bad"),
        tf.raw_ops.ResourceScatterAdd(resource=handle, indices=indices, updates=[1.0], name="bad"),
        tf.gather(KEPT, indices, name="bad"),
    ]:
        with victim.refuses():
            victim.session.run(op, {indices: [index]})


def test_the_limit_on_a_tensor_can_be_lowered(tasks):
    server = tasks.alone("--tensor-limit", "1KiB")
    graph = graph_of(constant("fits", "float_val: 1", 256) + constant("bad", "float_val: 1", 257))
    session = create_session(server, graph)
    with pytest.raises(TOO_LARGE, match=r"\{\{node bad\}\}"):
        run_step(server, session, "bad:0")
    assert run_step(server, session, "fits:0") == [1] * 256


@pytest.mark.parametrize("way", ["outside", "root/../outside", "root/link", "root_too"])
def test_a_checkpoint_outside_the_data_root_is_refused(victim, tasks, tmp_path, way):
    saver = v1.train.Saver()
    saver.save(victim.session, f"{tasks.root}/good", write_meta_graph=False, write_state=False)
    outside = tmp_path / ("root_too" if way == "root_too" else "outside")
    outside.mkdir()
    (tasks.root / "link").symlink_to(outside)
    for file in tasks.root.glob("good*"):
        (outside / file.name).write_bytes(file.read_bytes())
    before, names = sorted(outside.iterdir()), saver.saver_def
    for step, prefix, op in [
        (names.save_tensor_name, "new", "SaveV2"),
        (names.restore_op_name, "good", "RestoreV2"),
    ]:
        with victim.refuses((tf.errors.PermissionDeniedError, INVALID), f"save/{op}"):
            victim.session.run(step, {names.filename_tensor_name: f"{tmp_path}/{way}/{prefix}"})
    assert sorted(outside.iterdir()) == before


@pytest.mark.parametrize("part", ["index", "data-00000-of-00001"])
@pytest.mark.parametrize("damage", ["flipped", "cut", "emptied"])
def test_a_damaged_checkpoint_is_refused(victim, tasks, part, damage):
    saver = v1.train.Saver()
    victim.session.run(victim.kept.assign(np.full(3, 9.0)))
    prefix = saver.save(victim.session, f"{tasks.root}/c", write_meta_graph=False)
    victim.session.run(victim.kept.initializer)
    file = tasks.root / f"c.{part}"
    good = file.read_bytes()
    flipped = good[:5] + bytes([good[5] ^ 1]) + good[6:]
    file.write_bytes({"flipped": flipped, "cut": good[:-3], "emptied": b""}[damage])
    names = saver.saver_def
    with victim.refuses((tf.errors.DataLossError, tf.errors.OutOfRangeError), "save/RestoreV2"):
        victim.session.run(names.restore_op_name, {names.filename_tensor_name: prefix})
