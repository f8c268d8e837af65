"""Where indexes are kept, and what happens when they or their data change."""

import os
import random
import shutil
import subprocess
import sys
import time

import pytest

import headrace as hr
from conformance import data
from storage_servers import WebServer
from support import ROOT, read, run_script, start_script

COUNT = 20_000  # Enough for the index to be mapped.
LINES = [f"line {n}" for n in range(COUNT)]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "indexes"


@pytest.fixture
def path(tmp_path):
    (tmp_path / "data").mkdir()
    (path := tmp_path / "data" / "a.txt").write_text("\n".join(LINES) + "\n")
    return path


def lines(path, **options):
    return [line for batch in read(hr.text_lines(path, **options).batch(500)) for line in batch]


def stored(folder):
    return {each.name: each.stat().st_ino for each in folder.glob("*.hrindex")}


def index(*arguments):
    command = [sys.executable, "-m", "headrace", "index", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def swap_two_middle_lines(path):
    """The size, the count and both ends stay."""
    changed = [*LINES]
    changed[5000], changed[15_000] = changed[15_000], changed[5000]
    path.write_text("\n".join(changed) + "\n")
    return changed


def test_an_index_is_small_private_and_built_once(cache, path):
    assert lines(path) == LINES
    [file] = cache.glob("*.hrindex")
    assert file.stat().st_size < 2.5 * COUNT
    assert file.stat().st_mode & 0o077 == 0
    before = stored(cache)
    assert lines(path) == LINES
    assert stored(cache) == before
    assert os.listdir(path.parent) == ["a.txt"]


def test_cache_dir_takes_the_index(cache, path, tmp_path):
    assert len(read(hr.text_lines(path).batch(500), cache_dir=tmp_path / "own")) == 40
    assert len(stored(tmp_path / "own" / "indexes")) == 1
    assert not cache.exists()


def test_processes_that_start_together_agree(cache, path, tmp_path):
    script = "import sys, headrace as hr; print(len(hr.text_lines(sys.argv[1])))"
    (tmp_path / "count.py").write_text(script)
    command = [sys.executable, tmp_path / "count.py", path]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(3)]
    assert [int(run.communicate()[0]) for run in runs] == [COUNT] * 3
    assert len(stored(cache)) == 1
    assert len(os.listdir(cache)) == 2  # With the lock.


@pytest.mark.parametrize("is_beside", [False, True])
def test_a_stale_index_is_rebuilt(cache, path, is_beside):
    if is_beside:
        assert index(path).returncode == 0
    assert lines(path) == LINES
    changed = swap_two_middle_lines(path)
    assert lines(path) == changed


@pytest.mark.parametrize("seed", range(12))
def test_a_damaged_index_is_rebuilt(cache, path, seed):
    assert len(hr.text_lines(path)) == COUNT
    [file] = cache.glob("*.hrindex")
    sound = file.read_bytes()
    rng, content = random.Random(seed), bytearray(sound)
    at = rng.randrange([72, 5000, len(sound)][seed % 3])
    content[at] ^= 1 << rng.randrange(8)
    file.write_bytes(content[:at] if seed >= 9 else content)
    assert lines(path) == LINES
    assert file.read_bytes() == sound


def test_an_index_that_is_cut_short_while_it_is_mapped_is_rebuilt(cache, path):
    dataset = hr.text_lines(path)
    assert dataset[0] == LINES[0]
    [file] = cache.glob("*.hrindex")
    assert str(file) in open("/proc/self/maps").read()  # noqa: SIM115
    os.truncate(file, 100)
    assert dataset[-1] == LINES[-1]


def test_data_that_changes_under_a_loader_is_an_error_that_names_it(cache, path):
    dataset = hr.text_lines(path)
    assert dataset[0] == LINES[0]
    path.write_bytes(path.read_bytes().replace(b"line 9999\n", b"line 9999 "))
    with pytest.raises(hr.DataError, match=r"a\.txt: .*(19999 records|contents)"):
        dataset[15_000]
    os.truncate(path, 100)
    with pytest.raises(hr.DataError, match=r"a\.txt: it has 100 bytes"):
        dataset[15_000]


def test_a_cache_folder_that_cannot_be_written_costs_only_time(path, tmp_path):
    script = """
        import sys, headrace as hr
        print(sum(map(len, hr.Loader(hr.text_lines(sys.argv[1]).batch(999)))))
    """
    variables = os.environ | {"HEADRACE_CACHE_DIR": str(path / "below a file")}
    run = start_script(tmp_path, script, path, env=variables, stderr=subprocess.PIPE)
    output, errors = run.communicate()
    assert int(output) == COUNT
    assert errors.count("a.txt cannot be stored") == 1


def test_unused_indexes_go_after_a_month_and_other_files_stay(cache, path):
    assert len(hr.text_lines(path)) == COUNT
    [unused] = stored(cache)
    (cache / "mine.hrindex").touch()
    for file in cache.iterdir():
        os.utime(file, (time.time() - 31 * 86_400,) * 2)
    assert len(hr.text_lines(path, keep_blank=True)) == COUNT
    assert unused not in stored(cache)
    assert len(stored(cache)) == 2


def test_the_command_writes_indexes_beside_the_data(cache, path, tmp_path):
    (path.parent / "b.csv").write_bytes(data.csv_file(range(7)))
    (path.parent / "c.tar").write_bytes(data.webdataset_file(range(3)))
    run = index(path.parent)
    assert (run.returncode, run.stderr) == (0, "")
    assert "text_lines: 1 file, 20,000 records" in run.stdout
    assert "csv: 1 file, 7 records" in run.stdout
    assert stored(path.parent).keys() == {".a.txt.hrindex", ".b.csv.hrindex", ".c.tar.hrindex"}
    before = stored(path.parent)
    assert index(path.parent / "*").returncode == 0
    assert stored(path.parent) == before

    copy = shutil.copytree(path.parent, tmp_path / "copy")
    assert lines(copy / "a*") == LINES
    assert len(hr.csv(copy / "b.csv", types={"id": int}, fields=["id"])) == 7
    assert not cache.exists()
    assert (
        len(hr.csv(copy / "b.csv", names=["a", "b"], skip_rows=3)) == 6
    )  # Its records start elsewhere.
    assert len(stored(cache)) == 1


def test_the_command_names_what_it_cannot_index(path):
    (path.parent / "b.tfrecord").write_bytes(data.tfrecord_file(range(3))[:-1])
    run = index(path.parent)
    assert run.returncode == 1
    assert "b.tfrecord" in run.stderr
    assert (path.parent / ".a.txt.hrindex").exists()
    assert index(path.parent / "missing").returncode == 2


def test_an_uploaded_index_spares_the_scan(cache, path):
    assert index(path).returncode == 0
    with WebServer(path.parent) as server:
        dataset = hr.text_lines(f"{server.url}/a.txt", index=True)
        assert dataset[12_345] == LINES[12_345]
        fetched = sum(end - start for name, start, end in server.sent if name == "a.txt")
        assert fetched < path.stat().st_size

        swap_two_middle_lines(path)
        with pytest.raises(hr.DataError, match=r"a\.txt.*changed since it was indexed"):
            read(hr.text_lines(f"{server.url}/a.txt", index=True).batch(500).skip(10))


def test_an_index_of_version_1_is_used(cache, path):
    path.write_text("one\n\ntwo\n" * 150)
    os.utime(path, (1_700_000_000, 1_700_000_000))
    shutil.copy(ROOT / "tests/fixtures/index_v1.hrindex", path.parent / ".a.txt.hrindex")
    assert lines(path) == ["one", "two"] * 150
    assert not cache.exists()


def test_ctrl_c_stops_a_scan(tmp_path):
    script = """
        import os, signal, sys, threading, headrace as hr
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        os.truncate(sys.argv[1], 1 << 40)
        dataset = hr.text_lines(sys.argv[1], index=True, max_record_bytes=1000)
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            len(dataset)
        except KeyboardInterrupt:
            print("stopped")
    """
    (tmp_path / "a.txt").write_text("a line\n" * 100)
    assert run_script(tmp_path, script, tmp_path / "a.txt").strip() == "stopped"
