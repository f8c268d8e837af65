"""Users' code on a worker, and what it starts, is not handed the pool's token."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

import headrace as hr
from access_support import TOKEN
from support import COMMAND, ancestors, read


def inherited(_):
    """All that a stage and its subprocess have been given, and the worker above them too."""
    found = [repr(dict(os.environ)), subprocess.check_output("env", text=True, close_fds=False)]
    commands = {pid: Path(f"/proc/{pid}/cmdline").read_bytes() for pid in ancestors()}
    ours = (
        pid for pid, line in commands.items() if b"fork_server" in line or b"--dispatcher" in line
    )
    processes = ["self", *ours]
    for process in (Path(f"/proc/{each}") for each in processes):
        found += [(process / name).read_text(errors="replace") for name in ("environ", "cmdline")]
        for file in (process / "fd").iterdir():
            with contextlib.suppress(FileNotFoundError):  # It has just been closed.
                found.append(os.readlink(file))
    return "\n".join(found)


def assert_is_clean(**options):
    (found,) = read(hr.range(1).map(inherited), **options)
    assert "PYTHONHASHSEED=0" in found
    found = found.replace("HEADRACE_TOKEN=\0", "")  # A worker wipes the value that it was given.
    assert [
        word for word in (TOKEN, "HEADRACE_TOKEN", "memfd:headrace-token") if word in found
    ] == []


@pytest.fixture(autouse=True)
def _token(monkeypatch):
    monkeypatch.setenv("HEADRACE_TOKEN", TOKEN)


@pytest.mark.parametrize("has_service", [False, True])
def test_a_loaders_own_workers(cluster, has_service):
    assert_is_clean(workers=1, service=cluster.start().address if has_service else None)


@pytest.mark.parametrize("flags", [(), ("--processes", "1")])
@pytest.mark.parametrize("from_file", [False, True])
def test_a_pools_workers(cluster, tmp_path, flags, from_file):
    variables = {}
    if from_file:
        (tmp_path / "token").write_text(TOKEN)
        flags += ("--token-file", tmp_path / "token")
        variables["HEADRACE_TOKEN"] = "that of another pool"
    cluster.start().add_worker(*flags, variables=variables)
    assert_is_clean(service=cluster.address)


def test_a_native_worker_and_its_supervisor_show_no_token(cluster):
    supervisor = cluster.start().add_worker("--processes", "1", native=True).process.pid
    (worker,) = Path(f"/proc/{supervisor}/task/{supervisor}/children").read_text().split()
    for process in (supervisor, worker):
        assert TOKEN not in Path(f"/proc/{process}/environ").read_text(errors="replace")


def test_an_unfit_token_is_named_by_its_variable(monkeypatch):
    monkeypatch.setenv("HEADRACE_TOKEN", "x" * 1025)
    command = [COMMAND, "worker", "--dispatcher", "127.0.0.1:1"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.returncode, "the token in HEADRACE_TOKEN must" in result.stderr) == (2, True)
