"""What tasks are called and whom they know: placement, replicas, propagation and sparse jobs."""

import contextlib
import select
import socket

import pytest
import tensorflow as tf
from stock_client import (
    PS,
    WORKER,
    connect,
    device,
    devices_of,
    initialised,
    traced,
    v1,
    variable,
)

from support import addresses, free_address, together

pytestmark = pytest.mark.usefixtures("graph")

# Or a stock master would fuse the nodes that a test looks for.
AS_WRITTEN = {"graph_options": {"rewrite_options": {"disable_meta_optimizer": True}}}
TRAINED = [3, 7, 8]
SHARING = {"experimental": {"share_session_state_in_clusterspec_propagation": True}}


@pytest.fixture(params=["ours", "stock_master", "stock_workers"])
def trio(request, tasks):
    """Three servers that know nothing of each other. The first is to be the master."""
    stock = {"ours": [], "stock_master": [0], "stock_workers": [1, 2]}[request.param]
    return [
        tasks.stock(addresses(localhost=1), "localhost") if i in stock else tasks.alone()
        for i in range(3)
    ]


def spec_of(**jobs):
    return {job: [server.address for server in servers] for job, servers in jobs.items()}


def train_with_control_flow(session, worker, ps=PS):
    """Tensors go both ways between the tasks, in a loop and in both branches."""
    weight = variable(1, ps, name=f"weight{session.graph.version}")
    with tf.device(worker):
        times = v1.placeholder(tf.int32, [])
        total = tf.while_loop(lambda i, _: i < times, lambda i, x: (i + 1, x + weight), (0, 1))[1]
        result = tf.cond(total < 5, lambda: weight.assign_add(total), lambda: weight.assign(total))
    session.run(weight.initializer)
    return [session.run(result, {times: n}) for n in (1, 2, 0)]


def test_nodes_are_placed_by_partial_names_and_ties(master_of):
    x, weight = v1.placeholder(tf.float32, []), variable(2.0, "/job:ps/task:1")
    unnamed = tf.square(x, "unnamed")
    with tf.device("/job:ps"):
        partial = tf.square(unnamed, "partial")
    with v1.colocate_with(weight):
        tied = tf.square(partial, "tied")
    with tf.device(WORKER):
        update = weight.assign_add(tied, name="update", read_value=False)
    with initialised(master_of(ps="ours", worker="ours"), **AS_WRITTEN) as session:
        _, places = traced(session, update, {x: 2})
        assert session.run(weight) == 258
    assert [places[name] for name in ("unnamed", "partial", "tied", "update")] == [
        device("worker"),
        device("ps", 0),
        device("ps", 1),
        device("ps", 1),
    ]


@pytest.mark.parametrize(
    ("name", "forgiven"), [("/job:ps/task:1/device:GPU:0", True), ("/job:ps/task:2", False)]
)
def test_soft_placement_forgives_a_missing_gpu_but_not_a_missing_task(master_of, name, forgiven):
    master, x = master_of(ps="ours", worker="ours"), v1.placeholder(tf.float32, [])
    with tf.device(name):
        square = tf.square(x, "astray")
    for soft in (False, True):
        with connect(master, allow_soft_placement=soft) as session:
            if soft and forgiven:
                result, places = traced(session, square, {x: 3})
                assert (result, places["astray"]) == (9, device("ps", 1))
            else:
                with pytest.raises(tf.errors.InvalidArgumentError, match="astray"):
                    session.run(square, {x: 3})


def test_the_partitions_are_given_on_request(master_of):
    weight, metadata = variable(2.0, name="weight"), v1.RunMetadata()
    with tf.device(WORKER):
        result = tf.square(weight.value(), "result")
    with initialised(master_of(ps="ours", worker="ours")) as session:
        options = v1.RunOptions(output_partition_graphs=True)
        assert session.run(result, options=options, run_metadata=metadata) == 4
    parts = {part.node[0].device: part.node for part in metadata.partition_graphs}
    assert parts.keys() == {device("ps"), device("worker")}
    assert {"VarHandleOp", "_Send"} <= {node.op for node in parts[device("ps")]}
    assert {"_Recv", "Square"} <= {node.op for node in parts[device("worker")]}


def test_the_gradient_of_a_models_input_is_computed_only_if_it_is_fetched(master_of):
    weights, x = variable([[2.0]]), v1.placeholder(tf.float32)
    train = v1.train.GradientDescentOptimizer(1).minimize(tf.raw_ops.MatMul(a=x, b=weights))
    of_input = x.graph.get_tensor_by_name("gradients/MatMul_grad/MatMul:0")
    options = v1.RunOptions(output_partition_graphs=True)
    with initialised(master_of(ps="ours", worker="ours")) as session:
        for fetches, products in [([train], 2), ([train, of_input], 3), ([of_input.op], 2)]:
            metadata = v1.RunMetadata()
            session.run(fetches, {x: [[1]]}, options, metadata)
            ops = [node.op for part in metadata.partition_graphs for node in part.node]
            assert ops.count("MatMul") == products
        assert session.run(weights) == 0


@pytest.mark.parametrize("role", ["ps", "worker", "chief"])
def test_a_task_keeps_its_replica_in_a_fixed_cluster(tasks, role):
    spec = addresses(ps=1, worker=1, chief=1)
    servers = {
        job: tasks.ours(spec, job, 0, *(["--replica", "1"] if job == role else [])) for job in spec
    }
    names = {job: device(job, replica=int(job == role)) for job in spec}
    with connect(servers["chief"]) as session:
        assert devices_of(session) == set(names.values())
        assert train_with_control_flow(session, names["worker"], names["ps"]) == TRAINED
        assert train_with_control_flow(session, WORKER) == TRAINED


@pytest.mark.parametrize("kind", ["ours", "stock"])
def test_propagation_renames_a_server_of_another_replica(tasks, kind):
    master = tasks.of_kind(kind, addresses(alone=1), "alone")
    server = tasks.ours(addresses(first=1), "first", 0, "--replica", "3")
    with connect(server) as session:
        assert devices_of(session) == {device("first", replica=3)}
    with connect(master, spec_of(renamed=[master, server])) as session:
        assert devices_of(session) == {device("renamed", 0), device("renamed", 1)}
        names = (device("renamed", 0), device("renamed", 1))
        assert train_with_control_flow(session, *names) == TRAINED


def test_a_propagated_cluster_takes_every_spelling_of_a_device(trio):
    places = {
        "": 0,
        "/job:crew/task:0": 0,
        "/job:crew/task:1": 1,
        "/job:crew/task:2/device:CPU:0": 2,
        "/job:crew/replica:0/task:1/device:CPU:0": 1,
        "/job:crew/task:2/cpu:0": 2,
    }
    x = total = v1.placeholder(tf.float32, [])
    expected = {}
    for name, task in places.items():
        total = total * x
        total.op._set_device_from_string(name)  # tf.device would respell it.
        expected[total.op.name] = device("crew", task)
    with connect(trio[0], spec_of(crew=trio), **AS_WRITTEN) as session:
        result, ran = traced(session, total, {x: 2})
    assert result == 128
    assert {name: ran[name] for name in expected} == expected


def test_one_graph_runs_on_two_propagated_clusters_of_one_master(trio):
    count = variable(0, "/job:crew/task:1")
    with (
        connect(trio[0], spec_of(crew=[trio[0], trio[1]]), **SHARING) as first,
        connect(trio[0], spec_of(crew=[trio[0], trio[2]]), **SHARING) as second,
    ):
        for session in (first, second):
            session.run(count.initializer)
        update = count.assign_add(1)
        assert [each.run(update) for each in (first, first, second, first)] == [1, 2, 1, 3]


def test_servers_have_a_different_name_in_each_of_several_sessions_at_once(trio):
    a, b, c = trio
    specs = [
        spec_of(chief=[a], ps=[b], worker=[c]),
        spec_of(chief=[a], ps=[c], worker=[b]),
        spec_of(ps=[a, c], worker=[b]),
        spec_of(ps=[b], worker=[a]),
    ]

    def train(session):
        with session.graph.as_default():
            return train_with_control_flow(session, WORKER)

    with contextlib.ExitStack() as stack:
        sessions = [connect(a, spec, tf.Graph()) for spec in specs]
        for session, spec in zip(sessions, specs, strict=True):
            stack.callback(session.close)
            assert devices_of(session) == {
                device(job, task) for job in spec for task in range(len(spec[job]))
            }
        assert together(train, sessions) == [TRAINED] * 4


@pytest.mark.parametrize("shared", [False, True], ids=["isolated", "shared"])
def test_propagation_isolates_variables_unless_told_to_share_them(trio, shared):
    spec, options = spec_of(crew=trio), SHARING if shared else {}
    counts = [variable(1, f"/job:crew/task:{task}") for task in (0, 1)]
    ready = [count.is_initialized() for count in counts]
    with connect(trio[0], spec, **options) as first, connect(trio[0], spec, **options) as second:
        first.run(v1.global_variables_initializer())
        assert first.run(ready) == [True, True]
        assert second.run(ready) == [shared, shared]


def test_a_propagated_session_does_not_see_the_servers_own_variables(tasks):
    server, count = tasks.alone(), variable(1, "")
    with connect(server) as own, connect(server, spec_of(crew=[server])) as propagated:
        own.run(count.initializer)
        with pytest.raises(tf.errors.FailedPreconditionError):
            propagated.run(count)
        propagated.run(count.assign(5))
        assert own.run(count) == 1


def test_a_partial_run_spans_a_propagated_cluster(trio):
    a, b, c = (v1.placeholder(tf.float32, []) for _ in range(3))
    with tf.device("/job:crew/task:1"):
        first = a + b
    with tf.device("/job:crew/task:2"):
        second = first * c
    with connect(trio[0], spec_of(crew=trio)) as session:
        run = session.partial_run_setup([first, second], [a, b, c])
        assert session.partial_run(run, first, {a: 2, b: 3}) == 5
        assert session.partial_run(run, second, {c: 4}) == 20


def test_a_propagated_cluster_must_hold_its_master(tasks):
    master, other = tasks.alone(), tasks.alone()
    with (
        connect(master, spec_of(crew=[other])) as session,
        pytest.raises(tf.errors.InvalidArgumentError),
    ):
        session.run(tf.constant(1))


def test_a_job_may_be_one_task_with_any_index(tasks):
    server = tasks.ours({"crew": {41: free_address()}}, "crew", 41)
    with connect(server) as session, tf.device("/job:crew/task:41"):
        assert devices_of(session) == {device("crew", 41)}
        assert session.run(tf.constant(2.0) * 3) == 6


@pytest.mark.parametrize(("ps", "worker"), [("ours", "ours"), ("ours", "stock"), ("stock", "ours")])
def test_a_worker_that_knows_only_the_ps_trains_while_the_others_are_down(tasks, ps, worker):
    whole = addresses(ps=1, worker=4)
    tasks.of_kind(ps, whole, "ps")
    master = tasks.of_kind(worker, whole | {"worker": {2: whole["worker"][2]}}, "worker", 2)
    with connect(master) as session:
        assert devices_of(session) == {device("ps"), device("worker", 2)}
        assert train_with_control_flow(session, "/job:worker/task:2") == TRAINED


def test_a_ps_pulls_from_workers_that_are_missing_from_its_spec(tasks):
    whole = addresses(ps=1, worker=2)
    tasks.ours({"ps": whole["ps"]}, "ps")
    for task, address in enumerate(whole["worker"]):
        master = tasks.ours(whole | {"worker": {task: address}}, "worker", task)
        with connect(master) as session:
            assert train_with_control_flow(session, f"/job:worker/task:{task}") == TRAINED


def test_tasks_that_know_only_themselves_work_together_under_a_master_that_knows_both(tasks):
    whole = addresses(ps=1, worker=1, chief=1)
    for job in ("ps", "worker"):
        tasks.ours({job: whole[job]}, job)
    with connect(tasks.ours(whole, "chief")) as session:
        assert train_with_control_flow(session, WORKER) == TRAINED


@pytest.mark.parametrize("filters", [["/job:ps"], ["/job:ps", WORKER], ["/task:0"]])
def test_a_task_that_device_filters_leave_out_is_never_contacted(tasks, filters):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        spec = addresses(ps=1, worker=2)
        spec["worker"].append(f"127.0.0.1:{silent.getsockname()[1]}")
        tasks.ours(spec, "ps")
        with connect(tasks.ours(spec, "worker"), device_filters=filters) as session:
            assert devices_of(session) == {device("ps"), device("worker")}
            assert train_with_control_flow(session, WORKER) == TRAINED
            with tf.device("/job:worker/task:2"), pytest.raises(tf.errors.InvalidArgumentError):
                session.run(tf.constant(1))
        assert not select.select([silent], [], [], 0)[0]
