"""Every wait has a way out, and nothing is left behind."""

import concurrent.futures
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

import headrace as hr
from support import COMMAND, free_address, is_running, read, run_script, start_script, wait_until

# For scripts that are to print nothing. On a busy machine, a worker's start is worth a notice.
NO_NOTICES = 'logging.getLogger("headrace").addFilter(lambda note: "waiting for" not in note.msg)'


def stuck(marker):
    """A dataset whose worker writes its process id to `marker`, and then never answers."""

    def hang(_):
        marker.write_text(str(os.getpid()))
        time.sleep(3600)

    return hr.range(1).map(hang)


def stuck_pid(marker):
    return int(wait_until(lambda: marker.exists() and marker.read_text()))


def test_close_cancels_calls_in_flight_and_later_ones(cluster, tmp_path):
    loader = hr.Loader(stuck(tmp_path / "pid"), service=cluster.start(1).address)
    batches = iter(loader)
    with concurrent.futures.ThreadPoolExecutor(3) as threads:
        calls = [threads.submit(next, batches) for _ in range(3)]
        stuck_pid(tmp_path / "pid")
        loader.close()
        assert [type(call.exception()) for call in calls] == [hr.Cancelled] * 3
    for call in (batches.__next__, loader.__iter__, loader.connect, lambda: loader.set_epoch(1)):
        with pytest.raises(hr.Cancelled, match="closed"):
            call()
    loader.close()
    cluster.workers[0].wait_for("freed job")
    cluster.dispatcher.wait_for("job .* ended")


def test_close_cancels_a_connect_that_has_no_dispatcher(cluster):
    loader = hr.Loader(hr.range(1), service=cluster.address, timeout=3600)
    iter(loader)
    with concurrent.futures.ThreadPoolExecutor(1) as threads:
        call = threads.submit(loader.connect)
        loader.close()
        assert isinstance(call.exception(), hr.Cancelled)


def test_dropping_the_loader_frees_its_code_on_the_worker(cluster, tmp_path):
    class Samples:
        def __len__(self):
            return 10**9

        def __getitem__(self, index):
            self.used = True
            return index

        def __del__(self):
            if hasattr(self, "used"):
                (tmp_path / "freed").touch()

    loader = hr.Loader(hr.from_indexable(Samples()), service=cluster.start(1).address)
    assert next(iter(loader)) == 0
    assert not (tmp_path / "freed").exists()
    del loader
    wait_until((tmp_path / "freed").exists)


def test_a_cancelled_batch_does_not_hold_up_the_next_job(cluster, tmp_path):
    def crawl(_):
        (tmp_path / "started").touch()
        time.sleep(0.01)

    with hr.Loader(
        hr.range(10**6).map(crawl).batch(10**5), service=cluster.start(1).address
    ) as slow:
        iter(slow)
        wait_until((tmp_path / "started").exists)
    assert read(hr.range(2).map(abs), service=cluster.address) == [0, 1]


def test_a_worker_recovers_from_a_stage_that_never_returns(cluster, tmp_path):
    with hr.Loader(stuck(tmp_path / "pid"), service=cluster.start(1).address) as loader:
        iter(loader)
        process = stuck_pid(tmp_path / "pid")
    assert read(hr.range(2).map(abs), service=cluster.address) == [0, 1]
    wait_until(lambda: not is_running(process))


def test_a_worker_that_is_signalled_does_not_restart_for_a_stuck_stage(cluster, tmp_path):
    worker = cluster.start(0, "--worker-timeout", "60s").add_worker("--drain-timeout", "60s")
    (tmp_path / "lines").write_text("line\n")
    # This job keeps the worker draining, since its lane cannot move to a frozen worker.
    with cluster.loader(hr.text_lines(tmp_path / "lines").repeat(), lanes=1) as holder:
        next(iter(holder))
        heir = cluster.add_worker(native=True)
        wait_until(lambda: len(holder.stats()["workers"]) == 2)
        with heir.frozen():
            with cluster.loader(stuck(tmp_path / "pid")) as loader:
                iter(loader)
                stuck_pid(tmp_path / "pid")
                worker.process.terminate()
                wait_until(lambda: hr.status(worker.address)["worker"]["draining"])
            worker.process.terminate()
    assert worker.process.wait(60) == 0
    assert "restarting" not in worker.log


@pytest.mark.parametrize("stages", ["batch(2)", "map(fractions.Fraction).batch(2000)"])
def test_a_program_may_end_while_a_daemon_thread_reads(tmp_path, stages):
    script = f"""
        import fractions, logging, threading, headrace as hr
        {NO_NOTICES}
        loader = hr.Loader(hr.range(9).repeat().{stages}, workers=1)
        loader.connect()
        def prefetch():
            for _ in loader:
                pass
        threading.Thread(target=prefetch, daemon=True).start()
        while not loader.stats()["batches"]:
            pass
    """
    with start_script(tmp_path, script) as trainer:
        assert (trainer.communicate(timeout=60), trainer.returncode) == (("", ""), 0)


def test_a_program_may_end_while_daemon_threads_are_in_any_call(cluster, tmp_path):
    script = """
        import contextlib, sys, threading, time, headrace as hr
        absent, coordinator, table = sys.argv[1:]
        graph = hr.Graph()
        one = graph.constant(1)
        session = hr.Session(None, graph)
        agent = hr.join(coordinator, 0, on_error=print)
        calls = [
            lambda: list(hr.Loader(hr.range(9).batch(2), workers=1)),
            lambda: hr.Session(None, graph).run(one),
            lambda: session.run(one),
            lambda: hr.status(absent, timeout=0.01),
            lambda: hr.join(absent, 0, timeout=0.01),
            lambda: agent.get("absent", timeout=0.01),
            lambda: hr.csv(table, split_bytes=100),
            lambda: hr.DeviceName("/wrong"),
        ]
        def repeat(call, began):
            while True:
                with contextlib.suppress(hr.Error):
                    call()
                began.set()
        events = [threading.Event() for _ in calls]
        for pair in zip(calls, events):
            threading.Thread(target=repeat, args=pair, daemon=True).start()
        for event in events:
            event.wait()
        class Slow:  # Draws out the exit, as a framework's modules do.
            def __del__(self, sleep=time.sleep):
                sleep(0.2)
        sys.modules["slow"] = Slow()
    """
    (tmp_path / "table.csv").write_text("a,b\n" * 1000)
    coordinator = cluster.coordinate("--tasks", "worker=1").address
    assert run_script(tmp_path, script, free_address(), coordinator, tmp_path / "table.csv") == ""


TRAINER = f"""
    import logging, os, pathlib, signal, sys, time, headrace as hr
    {NO_NOTICES}
    signal.signal(signal.SIGINT, signal.default_int_handler)
    marker = pathlib.Path(sys.argv[1])
    def hang(_):
        marker.write_text(str(os.getpid()))
        time.sleep(3600)
    loader = hr.Loader(hr.range(1).map(hang), workers=1)
    try:
        list(loader)
    except KeyboardInterrupt:
        try:
            list(loader)
        except hr.Cancelled:
            print("cancelled")
"""


@pytest.mark.parametrize(("fate", "output"), [(signal.SIGINT, "cancelled\n"), (signal.SIGKILL, "")])
def test_local_workers_end_with_the_trainer(tmp_path, fate, output):
    with start_script(tmp_path, TRAINER, tmp_path / "pid", start_new_session=True) as trainer:
        worker = stuck_pid(tmp_path / "pid")
        os.killpg(trainer.pid, fate)
        # The pipes close only when the supervisor and the worker have gone too.
        assert trainer.communicate(timeout=60) == (output, "")
    wait_until(lambda: not is_running(worker))


@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_servers_stop_while_a_reader_is_blocked(cluster, tmp_path, monkeypatch, transport):
    monkeypatch.setenv("HEADRACE_TRANSPORT", transport)
    cluster.start(program=COMMAND).add_worker("--drain-timeout", "1h")
    with hr.Loader(stuck(tmp_path / "pid"), service=cluster.address) as loader:
        iter(loader)
        stuck_pid(tmp_path / "pid")
        for server in (cluster.dispatcher, cluster.workers[0]):
            server.process.terminate()
            assert server.process.wait(timeout=60) == 0


def test_servers_stop_while_a_trainer_is_frozen(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_TRANSPORT", "tcp")
    script = """
        import sys, numpy as np, headrace as hr
        rows = hr.from_arrays(np.zeros((1, 30_000_000), np.uint8)).repeat()
        for _ in hr.Loader(rows, service=sys.argv[1]):
            print(flush=True)
    """
    cluster.start().add_worker("--drain-timeout", "1h")
    with start_script(tmp_path, script, cluster.address, stderr=subprocess.DEVNULL) as job:
        try:
            job.stdout.readline()
            job.send_signal(signal.SIGSTOP)
            for server in (cluster.workers[0], cluster.dispatcher):
                server.process.terminate()
                assert server.process.wait(timeout=60) == 0
        finally:
            job.kill()


@pytest.mark.parametrize("local", [True, False])
def test_closed_loaders_leave_no_threads_descriptors_or_shared_memory(service, local):
    def usage():
        names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
        threads = sum(name.startswith("headrace") for name in names)
        segments = Path("/proc/self/maps").read_text().count("memfd:headrace")
        return threads, segments, len(os.listdir("/proc/self/fd"))

    def run():
        dataset = hr.range(10**6).batch(50_000)
        assert len(read(dataset, service=None if local else service)) == 20

    run()
    before = usage()
    for _ in range(10):
        run()
    wait_until(lambda: all(now <= then for now, then in zip(usage(), before, strict=True)))
