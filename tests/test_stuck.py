"""Reads and stages that never return, and processes that are frozen."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

import headrace as hr
from support import (
    await_file,
    await_timeout,
    flat,
    is_first,
    is_running,
    run_script,
    start_script,
    wait_until,
)

# Like a hard NFS mount that has gone: while the file in GATE is there, no read of a .txt returns.
DEAD_MOUNT = r"""
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
ssize_t pread(int file, void* data, size_t size, off_t offset) {
  char link[64], path[4096] = {0};
  sprintf(link, "/proc/self/fd/%d", file);
  if (readlink(link, path, sizeof path - 1) > 0 && strstr(path, ".txt") &&
      access(getenv("GATE"), F_OK) == 0) {
    for (;;) pause();
  }
  return syscall(SYS_pread64, file, data, size, offset);
}
"""


@pytest.fixture
def dead_mount(tmp_path):
    """The variables of a process whose reads hang while tmp_path has a file called gate."""
    library = tmp_path / "dead.so"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(command, input=DEAD_MOUNT, text=True, check=True)
    for number in range(4):
        (tmp_path / f"{number}.txt").write_text("".join(f"{n}\n" for n in range(number, 400, 4)))
    return {"LD_PRELOAD": str(library), "GATE": str(tmp_path / "gate")}


@pytest.mark.parametrize("stages", ["", ".map(int)"])
@pytest.mark.parametrize("started", [False, True])
def test_a_read_that_never_returns_is_named_and_left_behind(tmp_path, dead_mount, stages, started):
    script = f"""
        import pathlib, headrace as hr
        from support import await_timeout, patiently
        with hr.Loader(hr.text_lines("*.txt"){stages}, timeout=0.2, workers=1) as loader:
            if {started}:
                patiently(loader.connect)
            pathlib.Path("gate").touch()
            batches = patiently(loader.__iter__) if {started} else None
            await_timeout(lambda: list(batches or loader), r"read.*/\\d\\.txt")
        print("closed")
    """
    variables = os.environ | dead_mount | {"PYTHONPATH": str(Path(__file__).parent)}
    assert run_script(tmp_path, script, cwd=tmp_path, env=variables) == "closed\n"


def test_a_read_that_never_returns_while_files_are_indexed_is_named(tmp_path, dead_mount):
    script = """
        import pathlib, headrace as hr
        dataset = hr.text_lines("*.txt")
        pathlib.Path("gate").touch()
        try:
            hr.Loader(dataset, timeout=0.2)
        except hr.DeadlineExceeded as error:
            print(error)
    """
    output = run_script(tmp_path, script, cwd=tmp_path, env=os.environ | dead_mount)
    assert f"waiting for storage to answer a read of {tmp_path}/" in output


def test_ctrl_c_ends_a_program_whose_read_never_returns(tmp_path, dead_mount):
    script = """
        import pathlib, signal, headrace as hr
        signal.signal(signal.SIGINT, signal.default_int_handler)
        loader = hr.Loader(hr.text_lines("*.txt"))
        loader.connect()
        pathlib.Path("gate").touch()
        list(loader)
    """
    with start_script(tmp_path, script, cwd=tmp_path, env=os.environ | dead_mount) as trainer:
        assert "which has been reading" in trainer.stderr.readline()
        trainer.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in trainer.communicate(timeout=60)[1]


@pytest.mark.parametrize("options", [{}, {"sharding": "dynamic"}])
def test_a_worker_whose_reads_hang_is_given_up(cluster, tmp_path, dead_mount, options):
    (tmp_path / "gate").touch()
    cluster.start(0, "--worker-timeout", "1s").add_worker("--threads", "2", native=True)
    stuck = cluster.add_worker("--threads", "2", native=True, variables=dead_mount)
    with cluster.loader(hr.text_lines(tmp_path / "*.txt"), **options) as loader:
        assert flat(map(int, loader)) == list(range(400))
        stuck.wait_for("does not return; restarting")


def hang_once(marker):
    def stage(number):
        if number == 7 and is_first(marker):
            time.sleep(3600)
        return number

    return stage


def test_a_batch_whose_stage_hangs_is_computed_elsewhere(cluster, tmp_path):
    cluster.start(2, "--worker-timeout", "1s")
    with cluster.loader(hr.range(50).map(hang_once(tmp_path / "pid"))) as loader:
        assert list(loader) == list(range(50))
        wait_until(lambda: any("restarting" in worker.log for worker in cluster.workers))


def test_a_slow_worker_is_not_restarted_while_nobody_else_has_its_batch(cluster, tmp_path):
    def slow(number):
        (tmp_path / str(os.getpid())).touch()
        await_file(tmp_path / "gate")
        return number

    cluster.start(2, "--worker-timeout", "1s")
    with hr.Loader(hr.range(1).map(slow), service=cluster.address, timeout=0.5, memory=1) as loader:
        batches = iter(loader)
        while len([*tmp_path.glob("[0-9]*")]) < 2:
            await_timeout(batches.__next__, "")
        for _ in range(5):
            await_timeout(batches.__next__, "batch 0")
        assert not any("restarting" in worker.log for worker in cluster.workers)


def test_without_a_service_stuck_and_frozen_workers_are_given_up(tmp_path):
    def freeze_once(number):
        if number == 50 and is_first(tmp_path / "frozen"):
            os.kill(os.getpid(), signal.SIGSTOP)
        return number

    stuck = hr.Loader(hr.range(99).map(hang_once(tmp_path / "pid")), workers=2)
    frozen = hr.Loader(hr.range(99).map(freeze_once), workers=1)
    with stuck, frozen:
        passes = iter(stuck), iter(frozen)
        assert [*map(list, passes)] == [list(range(99))] * 2
    wait_until(lambda: not is_running(int((tmp_path / "frozen").read_text())))
