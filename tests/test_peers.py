"""Ranks on one host that have no service share their work, and never depend on each other."""

import os
import signal
import socket
import threading
from pathlib import Path

import pytest

import headrace as hr
from headrace._loader.peers.host import HostExchange
from headrace._loader.peers.records import Offer, Record, decode
from peer_support import Job, on_all, torchrun_variables
from support import is_running, wait_until


@pytest.fixture
def job():
    with Job() as made:
        yield made


def slurm_variables(count, step=0):
    common = {"SLURM_JOB_ID": os.getpid(), "SLURM_STEP_ID": step, "SLURM_STEP_NUM_NODES": 1}
    return [common | {"SLURM_STEP_NUM_TASKS": count, "SLURM_PROCID": n} for n in range(count)]


def test_each_sample_is_computed_once_also_after_the_code_has_changed(job):
    ranks = job.start(torchrun_variables(3))
    taken = on_all(ranks, "start(workers=2); take()")
    assert taken == [job.expected(rank, 3) for rank in range(3)]
    assert on_all(ranks, "sharing(), sources(), ports()") == 3 * [((2, ""), {"shared_memory"}, [])]
    assert job.calls_per_sample() < 1.1

    taken = on_all(ranks, "options.shift = 1000; next_epoch(); take(5)")
    assert taken == [job.expected(rank, 3, epoch=1, shift=1000)[:5] for rank in range(3)]
    for rank in ranks:
        rank.await_sharing(2)
    states = on_all(ranks, "loader.state_dict()")
    assert states == 3 * [states[0]]

    # One goes back while the others go on.
    on_all(ranks, "take(7)")
    ranks[1](f"loader.load_state_dict({states[0]}); next_epoch()")
    for rank, start in enumerate((12, 5, 12)):
        assert ranks[rank]("take()") == job.expected(rank, 3, epoch=1, shift=1000)[start:]
    assert on_all(ranks, "warnings") == 3 * [[]]
    job.finish(ranks)


def test_ranks_that_seek_together_share_that_work(job):
    ranks = job.start(torchrun_variables(3))
    on_all(ranks, "start(memory=1); take(1)")
    taken = on_all(ranks, "loader.seek(60); next_epoch(); take()")
    assert taken == [job.expected(rank, 3)[60:] for rank in range(3)]
    assert job.calls_per_sample() < 2  # The windows at both ends are read twice.


def test_one_rank_traces_another_while_both_go_on(job):
    ranks = job.start(torchrun_variables(2))
    on_all(ranks, "start(); take(3)")
    rows = ranks[0]("loader.trace(40, rank=1)")
    lines = [Path(row["file"]).read_text().splitlines()[row["line"] - 1] for row in rows]
    assert [*map(int, lines)] == job.expected(1, 2)[40]
    assert on_all(ranks, "take()") == [job.expected(rank, 2)[3:] for rank in range(2)]
    assert on_all(ranks, "sharing(), warnings") == 2 * [((1, ""), [])]


def test_under_slurm_also_with_two_processes_for_a_rank(job):
    ranks = job.start(slurm_variables(4))
    rank = "int(os.environ['SLURM_PROCID']) // 2"
    taken = on_all(ranks, f"start(native=True, rank={rank}, world_size=2); take()")
    assert taken == [job.expected(process // 2, 2, native=True) for process in range(4)]
    assert on_all(ranks, "sharing(), sources()") == 4 * [((3, ""), {"shared_memory"})]


def test_no_rank_depends_on_one_that_stops_is_killed_or_closes(job):
    ranks = job.start(torchrun_variables(4))
    taken = on_all(ranks, "start(memory=1); take(4)")[0]
    ranks[0].await_sharing(3)

    job.kill_workers(ranks[1])
    taken += ranks[0]("take(8)")
    assert ranks[1]("take()") == job.expected(1, 4)[4:]
    ranks[0].await_sharing(3)

    stopped = [ranks[1].pid, *ranks[1]("job_processes()")]
    killed = ranks[2]("job_processes()")
    try:
        for pid in stopped:
            os.kill(pid, signal.SIGSTOP)
        os.kill(ranks[2].pid, signal.SIGKILL)
        ranks[3]("loader.close()")
        taken += ranks[0]("take(20)")
        ranks[0].await_sharing(0, "the workers of rank 1 cannot be used")
    finally:
        for pid in stopped:
            os.kill(pid, signal.SIGCONT)
    ranks[0].await_sharing(1)
    assert taken + ranks[0]("take()") == job.expected(0, 4)
    wait_until(lambda: not any(map(is_running, killed)))


def test_an_error_in_one_ranks_worker_does_not_fail_another_rank(job):
    ranks = job.start(torchrun_variables(2))
    taken = on_all(ranks, "start(memory=1); take(4)")[0]
    ranks[0].await_sharing(1)
    for pid in ranks[1]("job_processes()"):
        (job.folder / f"calls.fails.{pid}").touch()
    assert taken + ranks[0]("take()") == job.expected(0, 2)


def test_a_rank_warns_once_if_it_is_alone_and_uses_one_that_comes_late(job):
    first, late, stranger = job.start([*slurm_variables(2), slurm_variables(2, step=1)[1]])
    taken = on_all([first, stranger], "start(native=True, memory=1); take(10)")[0]
    for rank in (first, stranger):
        rank.await_sharing(0, "no other rank has a loader with the same pipeline")
    wait_until(lambda: first("warnings"))

    assert late("start(native=True); take(10)") == job.expected(1, 2, native=True)[:10]
    first.await_sharing(1)
    assert taken + first("take()") == job.expected(0, 2, native=True)
    assert first("next_epoch(); take()") == job.expected(0, 2, epoch=1, native=True)
    assert any("PEER" in worker["tags"] for worker in first("loader.stats()['workers']"))
    (warning,) = first("loader.close(); warnings")
    assert "no other rank has a loader" in warning
    assert stranger("sharing()")[0] == 0


def test_a_rank_that_finds_no_peer_keeps_no_other_ranks_batches(job):
    (job.folder / "large").write_text(("x" * 2**18 + "\n") * 64)
    for number in range(64):
        (job.folder / f"{number}.large").hardlink_to(job.folder / "large")
    (rank,) = job.start(slurm_variables(256)[:1])
    before = rank("peak_bytes()")
    lines = "hr.text_lines(f'{sys.argv[1]}/*.large', index=False).batch(8)"
    assert rank(f"loader = hr.Loader({lines}, rank='auto', workers=2); len([*loader])") == 2
    assert rank("peak_bytes()") - before < 200 << 20  # A step has 512 MiB.


def test_ranks_whose_stages_differ_keep_their_own_batches_and_say_why(job):
    ranks = job.start(torchrun_variables(2))
    expected = [job.expected(rank, 2, shift=rank) for rank in range(2)]
    assert on_all(ranks, "options.shift = int(os.environ['RANK']); start(); take()") == expected
    for rank in ranks:
        rank.await_sharing(0, "ranks 0 and 1 differ in random_map(note) -> options.shift;")
    for (warning,) in on_all(ranks, "loader.close(); warnings"):
        assert "options.shift" in warning

    reading = "options.shift, options.variable = 0, 'LOCAL_RANK'; start(seed=0, name='b'); take()"
    assert on_all(ranks, reading) == expected
    for rank in ranks:
        rank.await_sharing(0, "a stage reads LOCAL_RANK")


def test_a_given_token_must_be_the_same(job):
    variables = [
        own | {"HEADRACE_TOKEN": token}
        for own, token in zip(torchrun_variables(3), ("right", "right", "wrong"), strict=True)
    ]
    ranks = job.start(variables)
    on_all(ranks, "start(native=True)")
    ranks[0].await_sharing(1, "the workers of rank 2 cannot be used: wrong token")
    ranks[2].await_sharing(0, "wrong token")


def sockets_of_peers():
    own = {os.path.realpath(path).rpartition(":")[2] for path in Path("/proc/self/fd").iterdir()}
    rows = [line.split() for line in Path("/proc/net/unix").read_text().splitlines()]
    names = {row[-1] for row in rows if f"[{row[6]}]" in own}
    return [name for name in names if name.startswith(("@headrace-peer", "@headrace-ranks"))]


def threads_of_peers():
    return [t for t in threading.enumerate() if t.name in ("headrace-peers", "headrace-store")]


def test_only_lanes_with_workers_listen_and_only_until_they_close(job, monkeypatch):
    for name, value in torchrun_variables(2)[0].items():
        monkeypatch.setenv(name, str(value))
    lines = hr.text_lines(f"{job.folder}/*.txt", index=False).batch(4)
    for dataset, workers, reason in ((hr.range(9).batch(2), 1, ""), (lines, 0, "workers=0")):
        with hr.Loader(dataset, rank="auto", workers=workers) as loader:
            next(iter(loader))
            assert not sockets_of_peers() and not threads_of_peers()
            assert loader.stats()["peers"] == 0
            assert reason in (told := loader.stats()["unshared"]) and bool(told) == bool(reason)
    with hr.Loader(lines, rank="auto") as loader:
        loader.connect()
        assert len(sockets_of_peers()) == 2 and len(threads_of_peers()) == 1
    wait_until(lambda: not sockets_of_peers() and not threads_of_peers())


def test_without_a_launcher_a_rank_says_that_it_cannot_share(job):
    (rank,) = job.start([{}])
    taken = rank("start(native=True, rank=1, world_size=2); take()")
    assert taken == job.expected(1, 2, native=True)
    rank.await_sharing(0, "no launcher or framework identifies this run")
    assert len(rank("start(native=True, rank=0, world_size=2); warnings")) == 1


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs a second user")
def test_another_users_process_is_told_nothing():
    exchange = HostExchange(name := f"test-{os.getpid()}")
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as other:
        os.seteuid(65534)
        try:
            other.connect(f"\0headrace-ranks-{name}-0")
        finally:
            os.seteuid(0)
        exchange.wait(30)
        exchange.publish(b"the token")
        assert other.recv(100) == b""
    exchange.close()


def test_a_malformed_record_is_ignored():
    record = Record(1, 2, "host", offers=(Offer(5, 1, 1, "token", "aa", "bb"),))
    data = record.encode()
    assert decode(data, 2) == record
    assert decode(data, 3) is None
    changes = {b":5,": b":-5,", b'"bb"': b'"xyz"', b'"token",': b"7,", b'"host",': b'"\\ud800",'}
    damaged = [data.replace(old, new) for old, new in changes.items()]
    for each in (*damaged, data[:-1], b"[]", b"{}", b"\xff", b"[" * 100_000):
        assert decode(each, 2) is None
