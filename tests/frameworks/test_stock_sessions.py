"""A stock client on one of our servers: sessions, their variables, and how they end."""

import json
import subprocess

import numpy as np
import pytest
import tensorflow as tf
from stock_client import (
    PS,
    Endless,
    configure,
    connect,
    device,
    devices_of,
    initialised,
    target,
    v1,
    variable,
)

from support import NATIVE_COMMAND, addresses, plain, wait_until

pytestmark = pytest.mark.usefixtures("graph")


@pytest.fixture
def server(tasks):
    return tasks.alone()


def is_uninitialised(session, each):
    try:
        session.run(each)
    except tf.errors.FailedPreconditionError:
        return True
    return False


def test_a_server_without_a_cluster_runs_a_step(server):
    with connect(server) as session:
        assert devices_of(session) == {device("localhost")}
        assert plain(session.run(tf.constant([[3, 4]]) @ tf.constant([[5], [6]]))) == [[39]]


def test_closing_one_session_leaves_another(server):
    x = v1.placeholder(tf.float32)
    with connect(server) as kept:
        with connect(server) as closed:
            assert [session.run(x * x, {x: 3}) for session in (kept, closed)] == [9, 9]
        assert kept.run(x + x, {x: 4}) == 8


def test_an_interactive_session_evaluates_tensors(server):
    session = v1.InteractiveSession(target(server), config=configure())
    try:
        assert (tf.constant(6.0) * 7).eval() == 42
    finally:
        session.close()


def test_a_fed_tensor_cuts_off_what_makes_it(server):
    middle = v1.placeholder(tf.float32, name="unfed") + 1
    with connect(server) as session:
        assert session.run([middle * 2, middle], {middle: 5}) == [10, 5]
        with pytest.raises(tf.errors.InvalidArgumentError, match="unfed"):
            session.run(middle)


@pytest.mark.parametrize("way", ["constant", "feed"])
def test_120_megabytes_go_in(server, way):
    values = np.linspace(-1, 2, 30_000_000, dtype=np.float32).reshape(5000, 6000)
    x = tf.constant(values) if way == "constant" else v1.placeholder(tf.float32, values.shape)
    with connect(server) as session:
        feeds = {x: values} if way == "feed" else {}
        assert session.run([tf.reduce_min(x), tf.reduce_max(x)], feeds) == [-1, 2]


def test_120_megabytes_come_out(server):
    with connect(server) as session:
        result = session.run(tf.fill([5000, 6000], 0.25))
    assert result.shape == (5000, 6000)
    assert (result == 0.25).all()


def test_constants_of_one_value_take_memory_only_when_they_are_used(master):
    with tf.device(PS):
        for _ in range(3):
            tf.constant(0.1, shape=[1 << 28])
        slots = [tf.constant(0.5, shape=[1 << 10, 1 << 9]), tf.constant("ab", shape=[1 << 18])]
        slots.append(tf.function(lambda: tf.constant(0, tf.int64, [1 << 18]))())
    with connect(master) as session:
        found = [(each.shape, {*each.flat}) for each in session.run(slots)]
    assert found == [((1 << 10, 1 << 9), {0.5}), ((1 << 18,), {b"ab"}), ((1 << 18,), {0})]


def test_variables_outlive_the_session_that_made_them(server):
    count = variable(1, "")
    with connect(server) as session:
        assert is_uninitialised(session, count)
        session.run(count.initializer)
    for expected in (2, 3):
        with connect(server) as session:
            assert session.run(count.assign_add(1)) == expected


def test_an_isolated_session_neither_sees_nor_shows_its_variables(server):
    count = variable(1, "")
    with (
        connect(server) as first,
        connect(server) as second,
        connect(server, isolate_session_state=True) as apart,
        connect(server, isolate_session_state=True) as also_apart,
    ):
        first.run(count.initializer)
        for session, value in [(apart, 20), (also_apart, 30)]:
            assert is_uninitialised(session, count)
            session.run(count.assign(value))
        second.run(count.assign_add(1))
        assert [each.run(count) for each in (first, second, apart, also_apart)] == [2, 2, 20, 30]


def test_only_an_isolated_reference_variable_may_reuse_a_name_with_another_shape(server):
    def initialise(value, **options):
        with tf.Graph().as_default(), connect(server, **options) as session:
            made = variable(value, "", name="same", use_resource=False)
            session.run(made.initializer)
            return plain(session.run(made))

    assert initialise([1, 2]) == [1, 2]
    with pytest.raises(tf.errors.InvalidArgumentError, match="shape"):
        initialise([1, 2, 3])
    assert initialise([1, 2, 3], isolate_session_state=True) == [1, 2, 3]


@pytest.mark.parametrize("resource", [True, False], ids=["resource", "reference"])
@pytest.mark.parametrize(
    ("containers", "cleared"),
    [([], [""]), (["a"], ["a"]), (["a", "b"], ["a", "b"]), (["unknown"], [])],
)
def test_a_reset_ends_all_sessions_and_clears_the_named_containers(
    server, resource, containers, cleared
):
    variables = {}
    for name in ("", "a", "b"):
        with v1.container(name):
            variables[name] = variable(1.0, "", use_resource=resource)
    old = connect(server)
    old.run(v1.global_variables_initializer())
    v1.Session.reset(target(server), containers, configure())
    for use in (lambda: old.run(variables["b"]), old.close):
        with pytest.raises(tf.errors.AbortedError):
            use()
    with connect(server) as new:
        assert [name for name, each in variables.items() if is_uninitialised(new, each)] == cleared


@pytest.mark.parametrize(("ps", "worker"), [("ours", "ours"), ("ours", "stock"), ("stock", "ours")])
def test_a_reset_reaches_the_other_tasks(tasks, ps, worker):
    master, count = tasks.mix(ps, worker), variable(1)
    with connect(master) as session:
        session.run(count.initializer)
    with connect(master) as session:
        assert session.run(count) == 1
    v1.Session.reset(target(master), config=configure())
    with connect(master) as session:
        assert is_uninitialised(session, count)


def test_closing_a_session_cancels_its_step_on_all_tasks(tasks):
    master, endless = tasks.mix("ours", "ours"), Endless()
    with connect(master) as session, connect(master) as watcher:
        session.run(v1.global_variables_initializer())
        with endless.running(session) as step:
            session.close()
            with pytest.raises(tf.errors.CancelledError, match="Session::Close"):
                step.result()
        wait_until(lambda: endless.is_still(watcher))


def test_a_graph_grows_while_a_step_runs(server):
    endless = Endless("", "")
    with initialised(server) as session, endless.running(session) as step:
        late = variable(5, "")
        session.run(late.initializer)
        assert session.run(late * 2) == 10
        assert not step.done()


def test_the_sessions_timeout_ends_a_step(server):
    endless = Endless("", "")
    with connect(server) as session, connect(server, operation_timeout_in_ms=1000) as hasty:
        session.run(v1.global_variables_initializer())
        with pytest.raises(tf.errors.DeadlineExceededError):
            hasty.run(endless.loop)
        wait_until(lambda: endless.is_still(session))


def test_an_unsupported_op_is_refused_by_name_only_when_a_step_needs_it(server):
    x = v1.placeholder(tf.float32, [2, 2])
    unsupported = tf.linalg.cholesky(x, name="factor")
    with connect(server) as session:
        with pytest.raises(tf.errors.UnimplementedError, match="Cholesky") as refusal:
            session.run(unsupported, {x: np.eye(2)})
        assert "{{node factor}}" in refusal.value.message
        assert session.run(tf.reduce_sum(x), {x: np.eye(2)}) == 2


def test_a_caller_without_a_token_is_refused_unless_it_is_trusted(tasks):
    server = tasks.run("server", "--listen", "127.0.0.1:0", program=NATIVE_COMMAND)
    with (
        connect(server) as session,
        pytest.raises(tf.errors.PermissionDeniedError, match=r"--trust 127\.0\.0\.1"),
    ):
        session.run(tf.constant(1))


def refusal_to_start(address):
    spec = json.dumps({"ps": [address]})
    command = [NATIVE_COMMAND, "server", "--cluster", spec, "--job", "ps", "--task", "0"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode > 0
    return result.stderr


@pytest.mark.parametrize("address", ["127.0.0.1", "127.0.0.1:port", "127.0.0.1:70000"])
def test_a_server_does_not_start_at_a_malformed_address(address):
    assert address in refusal_to_start(address)


def test_a_server_does_not_start_on_a_port_in_use(tasks):
    first = tasks.ours(addresses(ps=1), "ps")
    assert first.address in refusal_to_start(first.address)
    with connect(first) as session:
        assert session.run(tf.constant(1)) == 1
