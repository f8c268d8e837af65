"""`headrace status`, against real servers of every kind."""

import concurrent.futures
import json
import os
import re
import signal
import socket
import subprocess

import pytest

import headrace as hr
from support import COMMAND, NATIVE_COMMAND, ROOT, await_line, free_address, wait_until


def ask(*arguments, **options):
    command = [NATIVE_COMMAND, "status", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)


def test_a_pool_shows_its_workers_and_each_rank_of_a_job(cluster):
    cluster.start()
    worker = cluster.add_worker("--tag", "spot", native=True)
    dataset = hr.range(1000).batch(10)
    ranks = [cluster.loader(dataset, name="a\x1b[2Jb", rank=r, world_size=2) for r in range(2)]
    with ranks[0], ranks[1]:
        assert [len(list(loader)) for loader in ranks] == [50, 50]
        wait_until(lambda: hr.status(cluster.address)["pool"]["batches"] == 100)
        text = ask(cluster.address).stdout
        (job,) = json.loads(ask(cluster.address, "--json").stdout)["pool"]["jobs"]
    assert text.startswith(f"dispatcher {hr.__version__} at {cluster.address}, up ")
    assert re.search(rf"\n  {worker.address} +\d+ +no .* SPOT\n", text)
    assert r"job 'a\x1b[2Jb': 2 ranks" in text
    assert re.search(r"RANK .* WAITING .*\n  0 .*% .*\n  1 .*% ", text)
    assert job["name"] == "a\x1b[2Jb"
    assert [(rank["rank"], rank["batches"]) for rank in job["ranks"]] == [(0, 50), (1, 50)]


def test_a_worker_says_that_it_has_no_dispatcher(cluster):
    worker = cluster.add_worker(native=True, join=False)
    assert re.search(r"not ready: .*dispatcher", ask(worker.address).stdout)
    cluster.start()
    wait_until(lambda: hr.status(worker.address)["not_ready"] == "")
    assert hr.status(worker.address)["worker"]["joined"]


def test_a_coordinator_names_who_is_missing_at_a_barrier(cluster):
    cluster.coordinate("--tasks", "worker=3")
    assert {task["state"] for task in hr.status(cluster.address)["run"]["tasks"]} == {"absent"}
    with cluster.agents(3) as agents, concurrent.futures.ThreadPoolExecutor() as threads:
        agents[1].progress(41)
        agents[1].set("key", "value")
        waiting = [threads.submit(agents[i].barrier, "épo\nch", timeout=100) for i in (0, 2)]

        def settled():
            run = hr.status(cluster.address)["run"]
            arrived = [barrier["arrived"] for barrier in run["barriers"]]
            return run if arrived == [2] and "step" in run["tasks"][1] else None

        try:
            run = wait_until(settled)
            text = ask(cluster.address).stdout
        finally:
            agents[1].barrier("épo\nch")
        for each in waiting:
            each.result()
        assert hr.status(cluster.address)["run"]["barriers"] == []
    assert run["barriers"][0]["missing"] == ["/job:worker/task:1"]
    assert [task.get("step") for task in run["tasks"]] == [None, 41, None]
    assert "3 of 3 tasks alive, 1 key" in text
    host = f"{socket.gethostname()}, pid {os.getpid()}"
    assert re.search(rf"/job:worker/task:1 +alive +{host} +\S+ s ago +41 ", text)
    assert re.search(r"épo\\x0ach +\S+ s +2 +/job:worker/task:1\n", text)


def test_a_coordinator_says_why_the_run_has_failed(cluster):
    with cluster.coordinate("--tasks", "worker=2").agents(2) as agents:
        agents[1].report_error("the loss is NaN")
        assert re.search(r"the run has failed: .*the loss is NaN", ask(cluster.address).stdout)


def test_a_graph_server_gives_its_device(cluster):
    assert "device: /job:localhost/replica:0/task:0" in ask(cluster.serve().address).stdout


def test_watching_outlives_a_restart_and_ends_cleanly(cluster):
    cluster.start()
    command = [COMMAND, "status", cluster.address, "--watch", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, **pipes) as watcher:
        try:
            assert json.loads(watcher.stdout.readline())["kind"] == "dispatcher"
            cluster.dispatcher.kill()
            await_line(watcher, f"headrace: the server at {cluster.address}")
            cluster.coordinate()
            await_line(watcher, '"kind":"coordinator"')
        finally:
            watcher.send_signal(signal.SIGINT)
    assert watcher.returncode == 0


def test_no_server_is_an_error_that_names_the_address():
    result = ask(address := free_address())
    assert (result.returncode, result.stdout) == (1, "")
    assert f"the server at {address}" in result.stderr
    with pytest.raises(hr.Unavailable, match=address):
        hr.status(address)
    assert "HOST:PORT" in ask("nonsense").stderr


def test_a_silent_server_is_given_up_on():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        result = ask(f"127.0.0.1:{silent.getsockname()[1]}", "--timeout", "200ms")
    assert result.returncode == 1
    assert "no answer in 0.2 s" in result.stderr


def test_a_wrong_token_learns_nothing(cluster):
    result = ask(cluster.start().address, env=os.environ | {"HEADRACE_TOKEN": "wrong"})
    assert (result.returncode, result.stdout) == (1, "")
    assert "token" in result.stderr


def test_every_flag_has_help_and_is_in_the_docs():
    docs = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    overview = subprocess.check_output([COMMAND, "--help"], text=True)
    names = re.findall(r"^  (\w+)  +\w", overview.partition("Subcommands:")[2], re.MULTILINE)
    for_files = {"check", "index"}
    assert {*names} == {
        "dispatcher",
        "worker",
        "coordinator",
        "server",
        "status",
        "stop",
        *for_files,
    }
    for name in names:
        text = subprocess.check_output([COMMAND, name, "--help"], text=True)
        entries = re.split(r"\n  (?=-)", text)[1:]
        assert entries
        for entry in entries:
            flag = re.search(r"--[\w-]+", entry)[0]
            assert re.search(r"\s\s\w+ ", entry), f"{name} {flag} has no help"
            # Their flags are described as the options of the sources.
            option = flag[2:].replace("-", "_").replace("unquoted", "quoted")
            assert flag == "--help" or flag in docs or (name in for_files and option in docs), flag
