"""`Dataset.save` stores each sample once, whichever process is killed."""

import json
import os
import signal

import pytest

import headrace as hr
from save_support import contents, notes, rows_of
from support import ROOT, await_file, finish, is_first, read, start_script, together, wait_until

WITH_SUPPORT = os.environ | {"PYTHONPATH": str(ROOT / "tests")}

# Sample 400 waits for a file. From 500 on there is one more key, so earlier shards are rewritten.
SAVER = """
    import os, signal, sys
    import headrace as hr
    from headrace._saving import save
    from save_support import note
    from support import await_file

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    folder, log, gate, form = sys.argv[1:]

    def work(n):
        if n == 400:
            await_file(gate)
        return {"n": note(log, n)} | ({"late": [n]} if n >= 500 else {})

    if not os.path.exists(gate):
        save.CHECKPOINT_SECONDS = 0
    dataset = hr.range(600).map(work)
    dataset = dataset.filter(lambda row: row["n"] % 5) if form == "lanes" else dataset
    print(len(dataset.save(folder, workers=1, shard_bytes=20_000)))
"""


def start_saver(tmp_path, form, name="saved"):
    arguments = tmp_path / name, tmp_path / "log", tmp_path / "gate", form
    (home := tmp_path / f"script-{os.urandom(4).hex()}").mkdir()
    return start_script(home, SAVER, *arguments, env=os.environ | WITH_SUPPORT)


def rows_so_far(folder):
    manifest = folder / "headrace.json"
    return json.loads(manifest.read_text())["rows"] if manifest.exists() else 0


@pytest.mark.parametrize("form", ["indexed", "lanes"])
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_save_goes_on(tmp_path, form, how):
    folder = tmp_path / "saved"
    with start_saver(tmp_path, form) as first:
        wait_until(lambda: rows_so_far(folder) >= 128, 100)
        first.send_signal(how)
    kept = rows_so_far(folder)
    with pytest.raises(hr.FailedPrecondition, match=f"is unfinished, with {kept} samples"):
        hr.arrow(folder)
    assert [path.name for path in folder.glob("[!.]*")] == ["headrace.json"]
    with pytest.raises(hr.FailedPrecondition, match="another pipeline"):
        hr.range(600).save(folder)

    (tmp_path / "gate").touch()
    finish([start_saver(tmp_path, form)])
    calls = notes(tmp_path / "log")
    assert sum(worker != calls[0][1] for _, worker in calls) <= 600 - kept
    expected = [n for n in range(600) if form == "indexed" or n % 5]
    assert sorted(row["n"] for row in rows_of(folder)) == expected
    finish([start_saver(tmp_path, form, "undisturbed")])
    assert contents(folder / "data") == contents(tmp_path / "undisturbed" / "data")


def test_a_kill_at_any_step_of_writing_loses_and_repeats_nothing(tmp_path):
    """Each attempt is a forked child, which kills itself at its nth sync, rename or removal."""
    script = """
        import itertools, os, signal, sys
        import pyarrow as pa
        import headrace as hr
        from headrace._saving import save, shards
        from headrace._formats.arrow import decoder, plan

        def attempt(folder, fatal):
            if os.fork():
                return os.wait()[1] == 0
            steps = itertools.count()
            def dying(call):
                def step(*arguments, **options):
                    if next(steps) == fatal:
                        os.kill(os.getpid(), signal.SIGKILL)
                    return call(*arguments, **options)
                return step
            for name in ("fsync", "replace", "rename", "rmdir"):
                setattr(os, name, dying(getattr(os, name)))
            dataset.save(folder, workers=0, shard_bytes=250)
            os._exit(0)

        pa.array([0])  # It imports much, which the children then need not.
        save.CHECKPOINT_SECONDS = 0
        dataset = hr.from_indexable([1, 2, 0.5])
        for fatal in itertools.count():
            folder = f"{sys.argv[1]}/{fatal}"
            if attempt(folder, fatal):
                break
            shown = os.listdir(f"{folder}/data") if os.path.exists(f"{folder}/data") else None
            assert attempt(folder, -1) and shown in (None, os.listdir(f"{folder}/data"))
    """
    finish([start_script(tmp_path, script, tmp_path / "saved")])
    first, *others = (tmp_path / "saved").iterdir()
    assert repr(rows_of(first)) == "[1, 2, 0.5]" and len(others) > 20
    assert all(contents(other) == contents(first) for other in others)


def test_ranks_that_save_to_one_folder_do_the_work_once(tmp_path):
    ranks = [start_saver(tmp_path, "indexed") for _ in range(3)]
    wait_until(lambda: rows_so_far(tmp_path / "saved") >= 128, 100)
    (tmp_path / "gate").touch()
    assert finish(ranks) == ["600\n"] * 3
    assert sorted(n for n, _ in notes(tmp_path / "log")) == list(range(600))


def test_a_waiting_rank_names_the_writer_and_takes_over_from_it(tmp_path):
    with start_saver(tmp_path, "indexed") as first:
        wait_until(lambda: rows_so_far(tmp_path / "saved") >= 128, 100)
        second = start_saver(tmp_path, "indexed")
        while f"waiting for process {first.pid} on" not in (line := second.stderr.readline()):
            assert line
        first.kill()
    (tmp_path / "gate").touch()
    assert finish([second]) == ["600\n"]
    assert [row["n"] for row in rows_of(tmp_path / "saved")] == list(range(600))


@pytest.mark.parametrize("has_lanes", [False, True])
def test_a_pool_loses_a_worker(tmp_path, cluster, has_lanes):
    reached, gate = tmp_path / "reached", tmp_path / "gate"

    def work(n):
        if n == 700 and is_first(reached):
            await_file(gate)
        return n

    def kill_the_worker():
        wait_until(lambda: reached.exists() and reached.read_text(), 100)
        cluster.add_worker(variables=WITH_SUPPORT)
        cluster.workers[0].kill()

    cluster.start().add_worker(variables=WITH_SUPPORT)
    dataset = hr.range(2000).map(work)
    dataset = dataset.flat_map(lambda n: [n]) if has_lanes else dataset
    tasks = [lambda: dataset.save(tmp_path / "saved", service=cluster.address), kill_the_worker]
    saved, _ = together(lambda task: task(), tasks)
    assert sorted(read(saved)) == list(range(2000))


def test_a_local_worker_is_killed(tmp_path):
    marker = tmp_path / "killed"

    def work(n):
        if n == 70 and is_first(marker):
            os.kill(os.getpid(), signal.SIGKILL)
        return n

    assert read(hr.range(200).map(work).save(tmp_path / "saved", workers=2)) == list(range(200))
    assert marker.exists()


def test_a_shard_that_was_lost_meanwhile_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("headrace._saving.save.CHECKPOINT_SECONDS", 0)
    dataset = hr.range(9).map(lambda n: 1 // (8 - n))
    with pytest.raises(ZeroDivisionError):
        dataset.save(tmp_path, workers=0, shard_bytes=1)
    (tmp_path / ".unfinished" / "data" / "000002.arrow").write_bytes(b"")
    with pytest.raises(hr.DataError, match=r"000002\.arrow has lost samples"):
        dataset.save(tmp_path, workers=0, shard_bytes=1)
