"""Dispatchers and workers as separate processes."""

import concurrent.futures
import itertools
import os
import resource
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import headrace as hr
from support import (
    COMMAND,
    NATIVE_COMMAND,
    ancestors,
    await_timeout,
    is_running,
    patiently,
    plain,
    read,
    real_rows,
    start_script,
    undisturbed,
    wait_until,
    with_package,
)


def slow(sample):
    time.sleep(0.002)
    return sample


INDEXED = hr.range(600).shuffle().map(slow).batch(4)
SEQUENTIAL = hr.from_splits(range(16), lambda n: range(100 * n, 100 * n + 30 + n))
SEQUENTIAL = SEQUENTIAL.shuffle(window=16).map(slow).batch(4)
EACH_KIND = pytest.mark.parametrize("dataset", [INDEXED, SEQUENTIAL], ids=["indexed", "sequential"])


def transports(loader):
    return {worker["transport"] for worker in loader.stats()["workers"]}


def test_images_are_the_same_on_every_transport_and_pool(images, service, cluster, monkeypatch):
    dataset = hr.image_folder(images).shuffle().decode_image("image")
    dataset = dataset.random_resized_crop("image", 96).random_flip("image").batch(4)

    def run(transport, **options):
        with hr.Loader(dataset, seed=3, **options) as loader:
            epochs = [batch["image"].tobytes() for _ in range(2) for batch in loader]
            assert transports(loader) == {transport}
        return epochs

    expected = run("direct", workers=1)
    assert run("direct", workers=5) == expected
    assert run("shared_memory", service=service) == expected
    cluster.start().add_worker(native=True)
    monkeypatch.setenv("HEADRACE_TRANSPORT", "tcp")
    for encryption in ("auto", "always"):
        monkeypatch.setenv("HEADRACE_ENCRYPTION", encryption)
        assert run("tcp", service=cluster.address) == expected


def test_the_loader_and_workers_may_start_before_the_dispatcher(cluster):
    cluster.add_worker(join=False).wait_for("waiting for the dispatcher")
    with hr.Loader(hr.range(5), service=cluster.address) as loader:
        batches = iter(loader)
        cluster.start()
        assert list(batches) == [0, 1, 2, 3, 4]


@EACH_KIND
def test_a_worker_that_joins_mid_epoch_takes_a_share(cluster, service, dataset):
    endless = dataset.repeat()  # So that the epoch outlasts a newcomer that is slow to catch up.
    with hr.Loader(endless, service=cluster.start(1).address) as loader:
        batches = iter(loader)
        seen = list(itertools.islice(batches, 10))
        cluster.add_worker()
        wait_until(lambda: len(loader.stats()["workers"]) == 2)
        while any(worker["batches"] <= 10 for worker in loader.stats()["workers"]):
            seen.append(next(batches))
        seen += itertools.islice(batches, 70)  # More than it prefetches.
    with hr.Loader(endless, service=service) as loader:
        assert plain(seen) == real_rows(loader, len(seen))


@EACH_KIND
def test_a_newcomer_that_cannot_load_the_job_is_left_out(cluster, service, tmp_path, dataset):
    expected = undisturbed(dataset, service)
    with hr.Loader(dataset, service=cluster.start(1).address) as loader:
        batches = iter(loader)
        seen = [next(batches)]
        cluster.add_worker(variables=with_package(tmp_path, "PIL", "1.0")).wait_for("loading job")
        with pytest.warns(RuntimeWarning, match="has PIL 1.0, .*Going on without it"):
            loader.connect()
        assert plain([*seen, *batches]) == expected


def test_a_job_outlives_a_restart_of_the_dispatcher(cluster):
    with hr.Loader(hr.range(9000), service=cluster.start(1).address) as loader:
        batches = iter(loader)
        seen = [next(batches)]
        cluster.dispatcher.kill()
        cluster.start().dispatcher.wait_for("job .* started")
        assert [*seen, *batches] == list(range(9000))


def test_ranks_in_separate_processes_share_one_job(cluster, tmp_path):
    script = """
        import sys, headrace as hr
        class Read:
            def __call__(self, split):
                return range(10 * split, 10 * split + 10)
        dataset = hr.from_splits(range(4), Read()).batch(5)
        loader = hr.Loader(dataset, service=sys.argv[1], rank=int(sys.argv[2]), world_size=2)
        loader.connect()
        print("ready", flush=True)
        input()
        batches = iter(loader)
        for _ in range(4):
            print(*next(batches), flush=True)
        input()
    """
    cluster.start(2)
    ranks = []
    for rank in range(2):
        arguments = (cluster.address, rank)
        ranks.append(start_script(tmp_path, script, *arguments, stdin=subprocess.PIPE))
        assert ranks[-1].stdout.readline() == "ready\n"
    for rank in ranks:
        print(file=rank.stdin, flush=True)
    samples = [int(s) for rank in ranks for _ in range(4) for s in rank.stdout.readline().split()]
    for rank in ranks:
        rank.communicate("\n")
    assert sorted(samples) == list(range(40))
    assert cluster.dispatcher.log.count("started") == 1
    assert all(worker.log.count("loading job") == 1 for worker in cluster.workers)


def test_a_rank_that_stops_holds_nobody_up(cluster, service):
    expected = undisturbed(SEQUENTIAL, service)
    cluster.start().add_worker("--memory", "1KB")
    options = {"service": cluster.address, "world_size": 2, "last_step": "uneven"}
    with hr.Loader(SEQUENTIAL, rank=1, **options) as laggard:
        late = iter(laggard)
        first = next(late)
        assert plain(read(SEQUENTIAL, rank=0, **options)) == expected[0::2]
        assert plain([first, *late]) == expected[1::2]


@EACH_KIND
def test_a_requeued_job_starts_at_the_start(service, dataset):
    expected = undisturbed(dataset, service)
    with hr.Loader(dataset, service=service) as earlier:
        assert len(list(itertools.islice(earlier, 50))) == 50
        assert plain(read(dataset, service=service)) == expected


def test_different_jobs_do_not_collide(service):
    datasets = [hr.from_splits([9, 9], range).map(lambda x, k=k: x * k) for k in range(4)]
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        sums = list(threads.map(lambda dataset: sum(read(dataset, service=service)), datasets))
    assert sums == [0, 72, 144, 216]


def test_workers_stay_warm_across_epochs(cluster):
    with hr.Loader(SEQUENTIAL.take(3), service=cluster.start(1).address) as loader:
        assert [len(list(loader)) for _ in range(5)] == [3] * 5
    assert cluster.workers[0].log.count("loading job") == 1


def test_failing_shared_memory_gives_one_warning_and_the_same_batches(cluster):
    def forbid_large_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    cluster.start()
    for _ in range(2):
        cluster.add_worker(preexec_fn=forbid_large_files)
    dataset = hr.range(40).map(lambda i: np.full(100_000, i))
    with hr.Loader(dataset, service=cluster.address) as loader:
        loader.connect()
        with pytest.warns(RuntimeWarning, match=r"shared memory.*File too large.*TCP") as caught:
            assert [row[-1] for _ in range(2) for row in loader] == [*range(40)] * 2
        assert transports(loader) == {"tcp"}
    assert len(caught) == 1


def test_more_workers_than_lanes_is_a_warning(service):
    with pytest.warns(RuntimeWarning, match="2 workers but this pipeline has 1 lane"):
        read(hr.from_splits([3], range), service=service)


def test_a_wait_names_what_it_waits_for(cluster):
    def waits_for(words, dataset):
        with hr.Loader(dataset, service=cluster.address, timeout=0.1) as loader:
            await_timeout(iter(loader).__next__, words)

    stuck = hr.range(1).map(lambda _: time.sleep(600))
    cluster.start()
    waits_for(f"a worker to join the dispatcher at {cluster.address}", stuck)
    lost = cluster.add_worker("--advertise", "127.0.0.1:1", native=True)
    waits_for("a worker that can run Python stages", stuck)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HEADRACE_TRANSPORT", "tcp")
        waits_for("worker 127.0.0.1:1, which cannot be reached", hr.range(1))
    lost.kill()
    waits_for(f"batch 0 from worker {cluster.add_worker().address}", stuck)


def test_an_unreachable_dispatcher_is_named_and_only_when_it_is_needed(cluster):
    with hr.Loader(hr.range(1), service=cluster.address, timeout=0.1) as loader:
        await_timeout(loader.connect, f"{cluster.address}, which cannot be reached", hr.Unavailable)
        cluster.start().add_worker(native=True)
        assert patiently(iter(loader).__next__) == 0


def test_a_workers_address_is_not_mistaken_for_the_dispatchers(cluster):
    with pytest.raises(hr.Error, match="another kind of server"):
        read(hr.range(1), service=cluster.start(1).workers[0].address)


def worker_of_stage(_):
    return next(
        pid for pid in ancestors() if b"--listen" in Path(f"/proc/{pid}/cmdline").read_bytes()
    )


def test_processes_are_supervised(cluster):
    supervisor = cluster.start().add_worker("--processes", "2")
    supervisor.wait_for("joined the dispatcher", 2)
    with hr.Loader(hr.range(99).map(worker_of_stage), service=cluster.address) as loader:
        loader.connect()
        first, second = set(loader)
    os.kill(first, signal.SIGKILL)
    supervisor.wait_for("joined the dispatcher", 3)
    supervisor.wait_for(f"worker process {first} was killed")
    supervisor.kill()
    wait_until(lambda: not is_running(second))
    cluster.dispatcher.wait_for("left", 3)


@pytest.mark.parametrize("command", [COMMAND, NATIVE_COMMAND])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "dispatcher"),
        (["serve"], "serve"),
        (["worker"], "--dispatcher or --address-file is required"),
        (["worker", "--dispatcher", "nowhere"], "--dispatcher: 'nowhere' is not an address"),
        (["worker", "--dispatcher", "127.0.0.1:1", "--processes", "0"], "--processes"),
        (["worker", "--dispatcher", "127.0.0.1:1", "--memory", "lots"], "--memory"),
        (["dispatcher", "--listen", "127.0.0.1:99999"], "--listen"),
        (["dispatcher", "--worker-timeout", "soon"], "--worker-timeout: 'soon'"),
        (["dispatcher", "--job-timeout", "0s"], "--job-timeout: '0s'"),
        (["dispatcher", "--deployment-mode", "near"], "--deployment-mode: 'near' is not colocated"),
        (
            ["dispatcher", "--state-dir", "/proc/version/x"],
            "cannot make the folder /proc/version/x",
        ),
        (["worker", "--dispatcher", "127.0.0.1:1", "--tag", "a b"], "--tag: a tag has"),
        (["dispatcher", "--token-file", "/no/such/file"], "/no/such/file: No such file"),
    ],
)
def test_wrong_flags_are_named(command, arguments, message):
    result = subprocess.run([command, *arguments], capture_output=True, text=True, timeout=60)
    assert result.returncode == 2
    assert message in result.stderr


def test_a_port_in_use_is_named(service):
    command = [COMMAND, "dispatcher", "--listen", service]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 2
    assert f"cannot listen on {service}" in result.stderr
