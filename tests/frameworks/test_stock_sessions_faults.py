"""Tasks that start late, restart, die or freeze."""

import concurrent.futures
import contextlib
import json
import signal

import pytest
import tensorflow as tf
from stock_client import (
    WORKER,
    Endless,
    configure,
    connect,
    initialised,
    target,
    v1,
    variable,
)

from support import addresses, wait_until

pytestmark = pytest.mark.usefixtures("graph")
pairs = pytest.mark.parametrize(
    ("ps_kind", "worker_kind"), [("ours", "ours"), ("ours", "stock"), ("stock", "ours")]
)


def test_a_master_waits_for_a_task_that_starts_late(tasks):
    spec, count = addresses(ps=1, worker=1), variable(4)
    master, update = tasks.ours(spec, "worker"), count.assign(5)
    with connect(master) as session, concurrent.futures.ThreadPoolExecutor() as threads:
        step = threads.submit(session.run, update)
        with (
            connect(master, operation_timeout_in_ms=300) as hasty,
            pytest.raises(tf.errors.DeadlineExceededError),
        ):
            hasty.run(update)
        tasks.ours(spec, "ps")
        assert step.result() == 5


@pairs
def test_a_restarted_ps_aborts_the_old_session_and_serves_a_new_one(tasks, ps_kind, worker_kind):
    spec, weight = addresses(ps=1, worker=1), variable(3.0)
    ps, master = tasks.of_kind(ps_kind, spec, "ps"), tasks.of_kind(worker_kind, spec, "worker")
    with tf.device(WORKER):
        doubled = weight * 2
    with initialised(master) as session:
        assert session.run(doubled) == 6
        ps.kill()
        tasks.of_kind(ps_kind, spec, "ps")
        for fetch in (doubled, doubled, weight.initializer):
            with pytest.raises(tf.errors.AbortedError):
                session.run(fetch)
    with initialised(master) as session:
        assert session.run(doubled) == 6


@pairs
def test_a_step_ends_when_its_ps_is_killed(tasks, ps_kind, worker_kind):
    spec, endless = addresses(ps=1, worker=1), Endless()
    ps, master = tasks.of_kind(ps_kind, spec, "ps"), tasks.of_kind(worker_kind, spec, "worker")
    with initialised(master) as session, endless.running(session) as step:
        ps.kill()
        assert isinstance(step.exception(), tf.errors.UnavailableError | tf.errors.AbortedError)
        if worker_kind == "stock":  # It closes a session only when all tasks answer.
            tasks.of_kind(ps_kind, spec, "ps")


def test_a_master_that_is_told_to_stop_gives_errors_that_clients_recover_from(tasks):
    spec, total = addresses(worker=1), tf.constant(1) + 1
    master = tasks.ours(spec, "worker")

    def run_until_error(session, steps):
        while True:
            steps.append(session.run(total))

    for _ in range(8):
        session, steps = connect(master), []
        with concurrent.futures.ThreadPoolExecutor(4) as threads:
            runs = [threads.submit(run_until_error, session, steps) for _ in range(4)]
            wait_until(lambda steps=steps: len(steps) > 50)
            master.process.terminate()
            assert master.process.wait() == 0
            master = tasks.ours(spec, "worker")  # A client that had no call open waits for it.
        for run in runs:
            assert isinstance(run.exception(), tf.errors.UnavailableError | tf.errors.AbortedError)
        with contextlib.suppress(tf.errors.AbortedError):
            session.close()


@pairs
def test_a_monitored_session_recovers_from_its_checkpoint_when_the_ps_restarts(
    tasks, ps_kind, worker_kind
):
    spec, weight = addresses(ps=1, worker=1), variable(1.0)
    ps, master = tasks.of_kind(ps_kind, spec, "ps"), tasks.of_kind(worker_kind, spec, "worker")
    with v1.device(v1.train.replica_device_setter(1, worker_device=WORKER)):
        step = v1.train.get_or_create_global_step()
        update = v1.train.GradientDescentOptimizer(0.25).minimize(tf.square(weight), step)
    saver, prefix = v1.train.Saver(sharded=True), str(tasks.root / "model")
    with v1.train.MonitoredTrainingSession(
        target(master),
        checkpoint_dir=str(tasks.root),
        scaffold=v1.train.Scaffold(saver=saver),
        config=configure(),
        save_checkpoint_secs=None,
        save_summaries_steps=None,
        log_step_count_steps=None,
    ) as session:
        for done in range(1, 6):
            session.run(update)
            if done == 3:
                session.run_step_fn(lambda step_context: saver.save(step_context.session, prefix))
        assert session.run([step, weight]) == [5, 0.5**5]
        ps.kill()
        tasks.of_kind(ps_kind, spec, "ps")
        session.run(update)
        assert session.run([step, weight]) == [4, 0.5**4]


@pytest.mark.parametrize(
    ("worker_kind", "master_kind"), [("ours", "ours"), ("ours", "stock"), ("stock", "ours")]
)
def test_a_restarted_master_displaces_its_old_sessions_on_a_worker(tasks, worker_kind, master_kind):
    worker = tasks.of_kind(worker_kind, addresses(alone=1), "alone")
    masters = [tasks.of_kind(master_kind, addresses(alone=1), "alone") for _ in range(2)]
    old, new = (connect(m, {"chief": [m.address], "worker": [worker.address]}) for m in masters)
    with tf.device(WORKER):
        x = v1.placeholder(tf.float32, [])
        square = x * x
    with old, new:
        assert [session.run(square, {x: 3}) for session in (old, new)] == [9, 9]
        for _ in range(30):  # What a stock master reports depends on which task fails first.
            with pytest.raises(tf.errors.AbortedError):
                old.run(square, {x: 3})


@pytest.mark.parametrize(
    ("job", "task", "blow"),
    [("ps", 0, signal.SIGKILL), ("ps", 0, signal.SIGSTOP), ("worker", 1, signal.SIGKILL)],
    ids=["killed_ps", "frozen_ps", "killed_bystander"],
)
def test_with_a_coordinator_a_lost_peer_aborts_steps_and_the_next_run_is_clean(
    tasks, job, task, blow
):
    spec, endless = addresses(ps=1, worker=2), Endless()
    tasks.coordinate("--cluster", json.dumps(spec), "--heartbeat-timeout", "2s")
    flags = ("--coordinator", tasks.address)
    servers = {
        name: tasks.ours(spec, *name, *flags) for name in [("ps", 0), ("worker", 0), ("worker", 1)]
    }
    master = servers["worker", 0]
    for run in (1, 2):
        for server in servers.values():
            server.wait_for("joined", 1 if server is servers[job, task] else run)
        with initialised(master) as session, endless.running(session) as step:
            servers[job, task].process.send_signal(blow)
            with pytest.raises(tf.errors.AbortedError, match=f"/job:{job}/.*task:{task}"):
                step.result()
            with pytest.raises(tf.errors.AbortedError):
                session.run(endless.loop)
            servers[job, task].kill()
        servers[job, task] = tasks.ours(spec, job, task, *flags)
