"""What all native formats share: cutting files, shuffling them, and resuming in them."""

import gzip
import itertools

import numpy as np
import pytest

import headrace as hr
from support import flat, plain, read, run_script


def numbers(path, values, compress=False):
    data = "".join(f"{n}\n" for n in values).encode()
    path.write_bytes(gzip.compress(data, mtime=0) if compress else data)
    return path


def test_one_huge_file_spreads_over_the_workers(tmp_path, cluster):
    filler = "x" * 50_000
    rows = "".join(f"{n},{filler}\n" for n in range(1100))
    (tmp_path / "huge.csv").write_text("n,filler\n" + rows)
    cluster.start(workers=2)
    dataset = hr.csv(tmp_path / "huge.csv", fields=["n"], types={"n": int}, index=False).batch(10)
    with cluster.loader(dataset) as loader:
        assert flat(batch["n"] for batch in loader) == list(range(1100))
        assert all(worker["batches"] > 30 for worker in loader.stats()["workers"])
    assert hr.Loader(hr.text_lines(tmp_path / "huge.csv", index=False)).state_dict()["lanes"] == 3
    whole = hr.text_lines(tmp_path / "huge.csv", split_bytes=None)
    assert hr.Loader(whole).state_dict()["lanes"] == 1


def test_a_large_file_gives_the_batches_that_the_cpp_loader_gives(tmp_path):
    """LargeFile.IsCutAsInPython in loader/loader_test.cc has the same file and the same order."""
    path = tmp_path / "large.jsonl"
    path.write_text("".join(f"{n}{' ' * 2**21}\n" for n in range(25)))
    order = " ".join(str(n) for batch in read(hr.jsonl(path, index=False).batch(3)) for n in batch)
    assert order == "0 1 2 9 10 11 17 18 19 3 4 5 12 13 14 20 21 22 6 7 8 15 16 23 24"


def test_shuffling_one_class_shards_mixes_the_classes(tmp_path):
    for shard in range(256):
        numbers(tmp_path / f"{shard:03}.jsonl", [shard] * 200)
    # The window is smaller than a shard, so this is the work of the splits' order alone.
    batches = read(hr.jsonl(tmp_path, index=False).shuffle(window=100).batch(64))
    assert np.mean([len(set(batch.tolist())) for batch in batches]) >= 12


def test_a_samples_randomness_does_not_depend_on_the_cuts(tmp_path, service):
    path = numbers(tmp_path / "a.jsonl", range(200))

    def draws(**options):
        dataset = hr.jsonl(path, **options).random_map(lambda n, rng: (n, rng.random()))
        return sorted(read(dataset, service=service, lanes=2))

    assert draws(split_bytes=100) == draws()


def test_resuming_reads_nothing_before_its_place(tmp_path):
    path = numbers(tmp_path / "a.jsonl", range(10_000, 90_000))
    dataset = hr.jsonl(path, index=False).batch(100)
    with hr.Loader(dataset) as loader:
        assert len(list(itertools.islice(loader, 700))) == 700
        state = loader.state_dict()
    with path.open("r+b") as file:
        file.seek(60_000)
        file.write(b"?" * 300_000)
    with hr.Loader(dataset) as loader:
        with pytest.raises(hr.InvalidArgument, match="other data"):
            loader.load_state_dict(state)
        # As if the damage had been there all along.
        loader.load_state_dict(state | {"data": loader.state_dict()["data"]})
        assert flat(loader) == list(range(80_000, 90_000))


def test_a_lost_worker_changes_no_batch(tmp_path, cluster):
    for file in range(9):
        numbers(tmp_path / f"{file}.jsonl", range(file * 900, file * 900 + 900), compress=file % 2)
    dataset = hr.jsonl(tmp_path / "*.jsonl", split_bytes=1500).shuffle(window=50).batch(7)
    cluster.start()
    for _ in range(2):
        cluster.add_worker(native=True)
    with cluster.loader(dataset, memory=1) as loader:
        batches = iter(loader)
        first = list(itertools.islice(batches, 400))
        cluster.workers[0].kill()
        assert plain([*first, *batches]) == plain(read(dataset))


def test_a_file_that_changes_size_is_an_error_and_refuses_a_state(tmp_path):
    path = numbers(tmp_path / "a.jsonl", range(100))
    dataset = hr.jsonl(path)
    state = hr.Loader(dataset).state_dict()
    numbers(path, range(10))
    with pytest.raises(hr.DataError, match=r"a\.jsonl.*has 20 bytes, but had 290"):
        read(dataset)
    with pytest.raises(hr.InvalidArgument, match=r"file list differs at .*a\.jsonl"):
        hr.Loader(hr.jsonl(path)).load_state_dict(state)
    path.unlink()
    with pytest.raises(hr.NotFound, match=r"a\.jsonl"):
        read(dataset)


@pytest.mark.parametrize("source", [hr.text_lines, hr.jsonl, hr.csv, hr.tfrecord])
def test_the_stub_of_a_failed_download_is_no_empty_file(tmp_path, source):
    for name, content in [("a.gz", b""), ("b.GZ", b"\x1f"), ("c.zst", b"\x28\xb5")]:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(hr.DataError, match=f"{name}.*truncated"):
            read(source(tmp_path / name))


def test_joined_files_lose_all_their_byte_order_marks(tmp_path):
    (tmp_path / "a.txt").write_bytes("1\n".encode("utf-8-sig") * 2)
    assert read(hr.text_lines(tmp_path / "a.txt")) == ["1", "1"]


def test_a_misspelt_option_is_refused(tmp_path):
    with pytest.raises(TypeError, match="unexpected keyword argument 'split_size'"):
        hr.jsonl(tmp_path, split_size=1)


def test_a_billion_samples_shuffle_in_constant_memory(tmp_path):
    script = """
        import itertools, re, sys
        import headrace as hr
        with hr.Loader(hr.range(int(sys.argv[1])).shuffle().batch(1000), memory="1MB") as loader:
            seen = {int(n) for batch in itertools.islice(loader, 50) for n in batch}
        peak = re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1]
        print(len(seen), max(seen), peak)
    """
    small, large = ([*map(int, run_script(tmp_path, script, n).split())] for n in (10**5, 10**9))
    assert large[0] == 50_000
    assert large[1] > 0.99 * 10**9
    assert large[2] - small[2] < 8 * 1024  # In KiB. One bit for each sample would be 122,070.
