"""The processes in which a job's Python runs, and the memory that they share."""

import mmap
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import headrace as hr
from support import await_file, is_running, plain, read, run_script, wait_until, with_package


@pytest.fixture(params=["auto", "tcp"])
def pool(request, cluster, monkeypatch):
    """One worker. Over TCP, it passes on what its jobs' processes send."""
    monkeypatch.setenv("HEADRACE_TRANSPORT", request.param)
    return cluster.start(1)


def test_a_job_runs_on_the_main_thread_of_a_process_that_ends_with_it(pool):
    def look(_):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        sys.polluted = getattr(sys, "polluted", 0) + 1
        return os.getpid(), threading.current_thread() is threading.main_thread(), sys.polluted

    options = {"service": pool.address, "memory": 1}
    seen = [read(hr.range(1).map(look), name=name, **options)[0] for name in "ab"]
    assert [row[1:] for row in seen] == [(True, 1)] * 2
    assert len({pool.workers[0].process.pid, seen[0][0], seen[1][0]}) == 3
    wait_until(lambda: not any(is_running(row[0]) for row in seen))


def test_a_job_that_hangs_or_crashes_does_not_touch_another(pool, tmp_path):
    def hang(_):
        (tmp_path / "began").touch()
        await_file(tmp_path / "never")

    with pool.loader(hr.range(10**6).map(lambda _: os.getpid())) as healthy:
        batches = iter(healthy)
        process = next(batches)
        with pool.loader(hr.range(1).map(hang)) as stuck:
            iter(stuck)
            await_file(tmp_path / "began")
            with pytest.raises(hr.DataError, match=r"workers died.*map\(<lambda>\)"):
                read(hr.range(1).map(lambda _: os._exit(1)), service=pool.address)
            assert {next(batches) for _ in range(20_000)} == {process}
    assert pool.workers[0].log.count("joined the dispatcher") == 1


def test_a_killed_process_or_parent_changes_no_batch(pool):
    dataset = hr.range(3000).map(lambda i: (np.full(20_000, i), os.getpid(), os.getppid()))
    with pool.loader(dataset, memory="2MB") as loader:
        for step, (row, process, parent) in enumerate(loader):
            assert row[-1] == step
            if step == 1000:
                os.kill(parent, signal.SIGKILL)
            if step in (500, 1000):
                os.kill(process, signal.SIGKILL)
    assert step == 2999


def test_nothing_outlives_a_killed_worker(cluster):
    (ids,) = read(hr.range(1).map(lambda _: [os.getppid()]), service=cluster.start(1).address)
    with cluster.loader(hr.range(9).repeat().map(lambda _: os.getpid())) as loader:
        ids.append(next(iter(loader)))
        cluster.workers[0].kill()
        wait_until(lambda: not any(map(is_running, ids)))


@pytest.mark.parametrize("has_service", [False, True])
def test_installed_packages_are_imported_once_for_all_loaders(cluster, tmp_path, has_service):
    variables = with_package(tmp_path, "heavy", "1.0")
    with (Path(variables["PYTHONPATH"]) / "heavy/__init__.py").open("a") as file:
        file.write(f"\nprint(file=open({str(tmp_path / 'imports')!r}, 'a'), flush=True)")
    script = """
        import sys, headrace as hr
        def stage(i):
            import heavy
            return i
        service = (sys.argv[1:] or [None])[0]
        for length in (1, 2, 3):
            print(*hr.Loader(hr.range(length).map(stage), service=service))
        if service:
            print(*hr.Loader(hr.range(1).map(lambda _: "heavy" in sys.modules), service=service))
    """
    arguments = [cluster.start().address] if has_service else []
    if has_service:
        cluster.add_worker(variables=variables)
    printed = run_script(tmp_path, script, *arguments, env=os.environ | variables)
    assert printed == "0\n0 1\n0 1 2\n" + "False\n" * has_service
    assert (tmp_path / "imports").read_text() == "\n"


def file_behind(array):
    """The inode and the path of the mapping that an array lies in."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, _, _, _, *rest = line.split()
        start, end = (int(address, 16) for address in span.split("-"))
        if start <= array.ctypes.data < end:
            return int(rest[0]), " ".join(rest[1:2])
    raise AssertionError


LOOKS_AT_AN_ARRAY = """
    import os, sys, numpy as np, headrace as hr
    from test_job_processes import file_behind
    array = np.arange(3_000_000).reshape(-1, 1000)
    dataset = hr.range(300).map(lambda i: (int(array[i, 1]), *file_behind(array), os.getpid()))
    with hr.Loader(dataset, service=sys.argv[1]) as loader:
        loader.connect()
        rows = list(loader)
    assert [row[0] for row in rows] == array[:300, 1].tolist()
    print(*(len({row[place] for row in rows}) for place in (1, 3)), rows[0][2])
"""


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_hosts_workers_map_one_copy_of_a_large_array(cluster, tmp_path, is_remote):
    cluster.start(3)
    # Under another user's id, a trainer shares no memory with workers, as if on another host.
    shim = tmp_path / "user.so"
    source = "unsigned geteuid(void) { return 54321; }"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", shim]
    subprocess.run(command, input=source, text=True, check=True)
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    variables |= {"LD_PRELOAD": str(shim), "HEADRACE_TRANSPORT": "tcp"} if is_remote else {}
    printed = run_script(tmp_path, LOOKS_AT_AN_ARRAY, cluster.address, env=variables)
    assert printed == "1 3 /memfd:headrace-data\n"


def test_the_workers_of_from_arrays_hold_one_copy_too(cluster):
    rows = np.arange(2_000_000).reshape(-1, 100)
    cluster.start(1).add_worker(native=True)
    with cluster.loader(hr.from_arrays(rows).batch(1000)) as loader:
        assert np.array_equal(np.concatenate(list(loader)), rows)
        maps = [Path(f"/proc/{w.process.pid}/maps").read_text() for w in cluster.workers]
        lines = [line for text in maps for line in text.splitlines() if "headrace-data" in line]
    assert len(lines) == 2
    assert len({line.split()[4] for line in lines}) == 1


@pytest.mark.parametrize("view", [np.s_[:], np.s_[7:], np.s_[::-3, 5::2]], ids=str)
def test_a_memory_map_goes_by_its_path(service, tmp_path, view):
    np.save(path := tmp_path / "rows.npy", np.arange(400_000).reshape(1000, 400))
    mapped = np.load(path, mmap_mode="r")[view]
    with path.open("rb") as file:
        raw = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    bare = np.frombuffer(raw, np.uint8)

    def look(i):
        files = {file_behind(each)[1] for each in (mapped, bare, np.frombuffer(raw, np.uint8))}
        return mapped[i].tolist(), type(mapped) is np.memmap, *files

    assert read(hr.range(3).map(look), service=service) == [
        (row, True, str(path)) for row in mapped[:3].tolist()
    ]
    assert plain(read(hr.from_arrays(mapped).take(5), service=service)) == mapped[:5].tolist()


def test_a_worker_that_lacks_a_mapped_file_says_so(cluster, tmp_path):
    np.save(path := tmp_path / "rows.npy", np.arange(400_000))
    dataset = hr.from_arrays(np.load(path, mmap_mode="r"))
    with hr.Loader(dataset, service=cluster.start(1).address) as loader:
        path.unlink()
        with pytest.raises(hr.NotFound, match=r"memory map of \S+rows.npy.*np.array"):
            loader.connect()


@pytest.mark.parametrize("seed", range(5))
def test_arrays_of_any_layout_arrive_equal_and_writable(service, tmp_path, seed):
    rng = np.random.default_rng(seed)
    arrays = []
    for number in range(12):
        shape = rng.integers(1, 70, rng.integers(0, 4))
        array = rng.integers(99, size=shape).astype(rng.choice(["u1", ">i4", "f8", "M8[s]", "U3"]))
        if number % 2:
            np.save(tmp_path / f"{number}.npy", array)
            array = np.load(tmp_path / f"{number}.npy", mmap_mode="c" if number % 3 else "r+")
        steps = tuple(slice(None, None, rng.choice([1, 1, 2, -1])) for _ in shape)
        arrays.append(np.asanyarray(array)[*steps, ...].transpose(rng.permutation(len(shape))))
    dataset = hr.range(12).map(lambda i: (repr(arrays[i].tolist()), arrays[i].flags.writeable))
    assert read(dataset, service=service) == [(repr(each.tolist()), True) for each in arrays]
