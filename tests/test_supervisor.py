"""Worker processes come back whatever a stage does, and end when their loader closes."""

import contextlib
import ctypes
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

import headrace as hr
from support import COMMAND, is_first, is_running, read, run_script, wait_until


def test_no_exit_status_of_a_stage_stops_the_supervisor(cluster, tmp_path):
    def leave_once(status):
        if is_first(tmp_path / f"{status}"):
            (os._exit if status % 2 == 0 else ctypes.CDLL(None).exit)(status)
        return status

    supervisor = cluster.start().add_worker("--processes", "1")
    for status in (0, 2, 3):
        dataset = hr.from_indexable([status]).map(leave_once)
        assert read(dataset, service=cluster.address) == [status]
    supervisor.wait_for("exited with status [23]", 2)
    assert supervisor.process.poll() is None
    assert supervisor.log.count("joined the dispatcher") == 1


def test_a_process_that_cannot_listen_stops_the_supervisor(service):
    command = [COMMAND, "worker", "--dispatcher", service, "--listen", service, "--processes", "1"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 2
    assert f"cannot listen on {service}" in result.stderr


@pytest.mark.parametrize("flags", [(), ("--processes", "1")])
def test_a_quiet_worker_prints_only_its_address(cluster, flags):
    worker = cluster.start(0, "--quiet").add_worker("--quiet", *flags, join=False)
    assert read(hr.range(1), service=cluster.address) == [0]
    for server in (cluster.dispatcher, worker):
        assert server.log == f"listening on {server.address}\n"


def test_a_loaders_own_workers_print_only_what_stages_do(tmp_path):
    script = """
        import headrace as hr
        list(hr.Loader(hr.range(1).map(lambda x: print("a stage") or x), workers=1))
    """
    assert set(run_script(tmp_path, script).splitlines()) == {"a stage"}


@pytest.mark.parametrize("frozen", ["nobody", "worker", "parent", "all"])
def test_closing_leaves_no_process(tmp_path, frozen):
    def hang(_):
        child = subprocess.Popen(["sh", "-c", "trap '' TERM; echo; exec sleep 100"], stdout=-1)
        child.stdout.readline()
        (tmp_path / "draft").write_text(f"{os.getppid()} {os.getpid()} {child.pid}")
        (tmp_path / "draft").rename(tmp_path / "ids")
        time.sleep(100)

    loader = hr.Loader(hr.range(1).map(hang), workers=1)
    iter(loader)
    wait_until((tmp_path / "ids").exists)
    parent, worker, _ = ids = [*map(int, (tmp_path / "ids").read_text().split())]
    try:
        for pid in {"worker": [worker], "parent": [parent], "all": ids}.get(frozen, []):
            os.kill(pid, signal.SIGSTOP)
            wait_until(lambda pid=pid: ") T " in Path(f"/proc/{pid}/stat").read_text())
        loader.close()
        wait_until(lambda: not any(map(is_running, ids[1:])))
    except BaseException:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(worker, signal.SIGKILL)
        raise
