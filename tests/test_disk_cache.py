"""The disk cache of remote data."""

import email.utils
import gzip
import os
import random
import shutil
import signal
import stat
import time
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace as hr
from storage_servers import WebServer, s3_options, s3_server
from support import plain, read, run_script, start_script, wait_until, write_images

MIB = 2**20


def lines_of(seed, size=5 * MIB // 2):
    draw = random.Random(seed)
    return [draw.randbytes(8192).hex()[1:] for _ in range(size // 16384)]


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def web(tmp_path):
    (tmp_path / "bucket").mkdir()
    with WebServer(tmp_path) as server:
        yield server


def serve(web, name, lines):
    """A dataset of one file."""
    (web.folder / "bucket" / name).write_text("".join(f"{line}\n" for line in lines))
    return hr.text_lines(f"{web.url}/bucket/{name}")


def fetched(web):
    """The bytes that were sent since the last call, but for looks at a file's first one."""
    sent, web.sent[:] = web.sent[:], []
    return sum(end - start for _, start, end in sent if end > 1)


def blocks(cache):
    return sorted(cache.glob("blocks-*/??/" + "?" * 48))


def used(cache):
    return sum(path.stat().st_size for path in blocks(cache))


def write_lines(path, number):
    path.write_text("\n".join(lines_of(number)))


def write_gzip(path, number):
    path.write_bytes(gzip.compress("\n".join(lines_of(number)).encode(), 1))


def write_npy(path, number):
    with path.open("wb") as file:
        np.save(file, np.random.default_rng(number).integers(99, size=(300, 1000)))


def write_arrow(path, number):
    table = pa.table({"text": lines_of(number)})
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=50)


def write_parquet(path, number):
    pq.write_table(pa.table({"text": lines_of(number)}), path, row_group_size=50)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("source", "write"),
    [
        (hr.text_lines, write_lines),
        (hr.text_lines, write_gzip),
        (hr.npy, write_npy),
        (hr.parquet, write_parquet),
        (hr.arrow, write_arrow),
    ],
)
def test_s3_is_asked_for_each_byte_once(web, cache, source, write, workers):
    for number in range(2):
        write(web.folder / "bucket" / f"{number}.data", number)
    web.answer = lambda request: "list-type" in request.path and (200, {}, b"<ListBucketResult/>")
    dataset = source("s3://bucket/{0..1}.data", storage_options=s3_options(web.url))
    dataset = dataset.shuffle().batch(32)
    with hr.Loader(dataset, workers=0) as loader:
        expected = [plain(list(loader)) for _ in range(2)]
    assert fetched(web) and not cache.exists()

    with hr.Loader(dataset, workers=workers, cache_dir=cache) as loader:
        assert plain(list(loader)) == expected[0]
        assert fetched(web) == sum(path.stat().st_size for path in web.folder.glob("bucket/*"))
        web.requests.clear()
        assert plain(list(loader)) == expected[1]
    assert plain(read(dataset, workers=workers, cache_dir=cache)) == expected[0]
    assert not web.requests


@pytest.mark.usefixtures("long_attempts")
def test_images_come_from_the_cache_after_their_server_has_gone(tmp_path, cache):
    (root := tmp_path / "images").mkdir()
    write_images(root, classes=2, each=4)
    (root / "large").mkdir()
    for size in 0, MIB, 5 * MIB + 1:
        (root / "large" / f"{size}.jpg").write_bytes(random.Random(size).randbytes(size))
    with s3_server() as options:
        system = fsspec.filesystem("s3", **options)
        system.mkdir("data")
        system.pipe({f"data/{p.relative_to(root)}": p.read_bytes() for p in root.glob("*/*")})
        dataset = hr.image_folder("s3://data", storage_options=options | {"retry_seconds": 0.1})
        first = read(dataset.batch(4), workers=0, cache_dir=cache)
    second = read(dataset.batch(4), workers=0, cache_dir=cache)
    assert plain(first) == plain(second) == plain(read(hr.image_folder(root).batch(4)))


def test_images_whose_index_tells_no_version_are_kept_but_never_stale(web, cache):
    write_images(root := web.folder / "bucket", classes=2, each=3)
    dataset = hr.image_folder(f"{web.url}/bucket/").batch(6)
    read(dataset, workers=0, cache_dir=cache), fetched(web)
    changed = next(root.glob("*/*"))
    changed.write_bytes(changed.read_bytes()[::-1])
    images = read(dataset, workers=0, cache_dir=cache)
    assert plain(images) == plain(read(hr.image_folder(root).batch(6)))
    assert fetched(web) == changed.stat().st_size


READER = """
    import sys
    import headrace as hr
    url, cache = sys.argv[1:]
    with hr.Loader(hr.text_lines(url).batch(64), workers=0, lanes=1, cache_dir=cache) as loader:
        print(sum(map(len, loader)))
"""


def test_processes_that_miss_together_download_once(tmp_path, web, cache):
    serve(web, "a.txt", lines := lines_of(0, 8 * MIB))
    listings = []

    def hold_blocks_until_all_have_listed(request):
        if request.headers["Range"] == "bytes=0-0":
            listings.append(request)
        elif request.headers["Range"] == f"bytes=0-{MIB - 1}":
            wait_until(lambda: len(listings) >= 6)  # Each also asks whether there are ranges.

    web.answer = hold_blocks_until_all_have_listed
    url = f"{web.url}/bucket/a.txt"
    (script := tmp_path / "script").mkdir()
    readers = [start_script(script, READER, url, cache) for _ in range(3)]
    assert [reader.communicate()[0] for reader in readers] == [f"{len(lines)}\n"] * 3
    assert sum(end - start for _, start, end in web.sent if end - start >= MIB) == 8 * MIB


def test_a_process_that_is_killed_while_it_fetches_blocks_nobody(tmp_path, web, cache):
    dataset = serve(web, "a.txt", lines := lines_of(0, 8 * MIB))
    data = (web.folder / "bucket" / "a.txt").read_bytes()

    def stall_in_the_second_block(request):
        if request.headers["Range"].startswith(f"bytes={MIB}-"):
            request._send(200, {}, data, ("stall", 2 * MIB))
            raise OSError

    web.answer = stall_in_the_second_block
    with start_script(tmp_path, READER, f"{web.url}/bucket/a.txt", cache) as victim:
        wait_until(lambda: web.stalled)
        victim.send_signal(signal.SIGKILL)
    web.answer = lambda request: None
    fetched(web)
    assert read(dataset, workers=0, lanes=1, cache_dir=cache) == lines
    assert fetched(web) == 7 * MIB


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:5000] + bytes([data[5000] ^ 1]) + data[5001:],
        lambda data: data[:-1],
        lambda data: data[: 16 + 4104 * 3 + 8],
        lambda data: data[: len(data) // 2].ljust(len(data), b"\0"),  # As SIGKILL leaves it.
        lambda data: data + b"x",
        lambda data: b"",
    ],
)
def test_a_damaged_block_is_fetched_again(web, cache, damage):
    dataset = serve(web, "a.txt", lines := lines_of(0, 2 * MIB))
    options = {"workers": 0, "lanes": 1, "cache_dir": cache, "cache_size": 2 * MIB + 8192}
    read(dataset, **options), fetched(web)
    block = blocks(cache)[0]
    block.write_bytes(damage(block.read_bytes()))
    assert (read(dataset, **options), fetched(web)) == (lines, MIB)
    assert (read(dataset, **options), fetched(web)) == (lines, 0)


def test_blocks_that_have_changed_places_are_not_used(web, cache):
    dataset = serve(web, "a.txt", lines := lines_of(0, 2 * MIB))
    read(dataset, workers=0, cache_dir=cache)
    shutil.copyfile(*blocks(cache))
    next(cache.glob("*/ledger")).write_bytes(b"\xff" * 24)
    assert read(dataset, workers=0, lanes=1, cache_dir=cache) == lines


def test_the_cache_may_be_deleted_while_it_is_in_use(web, cache):
    dataset = serve(web, "a.txt", lines := lines_of(0))
    with hr.Loader(dataset, workers=0, lanes=1, cache_dir=cache) as loader:
        assert list(loader) == lines
        shutil.rmtree(cache)
        assert list(loader) == lines
        fetched(web)
        assert (list(loader), fetched(web)) == (lines, 0)


def test_a_new_version_takes_the_place_of_the_old_in_a_full_cache(web, cache):
    options = {"workers": 0, "lanes": 1, "cache_dir": cache, "cache_size": 2 * MIB + 8192}
    for seed in range(2):
        dataset = serve(web, "a.txt", lines := lines_of(seed, 2 * MIB))
        assert read(dataset, **options) == lines
        fetched(web)
        assert (read(dataset, **options), fetched(web)) == (lines, 0)


def answer_with(web, content, **headers):
    web.answer = lambda request: (200, dict(headers), content(request))


def test_a_file_without_a_version_is_not_kept(web, cache, capfd):
    for content in b"old\n", b"new\n":
        answer_with(web, lambda _, content=content: content)
        dataset = hr.text_lines(f"{web.url}/a.txt")
        assert read(dataset, workers=0, cache_dir=cache) == [content.decode().strip()]
    assert not blocks(cache)
    assert "a.txt is not cached, since its storage tells no version" in capfd.readouterr().err


def test_a_time_of_change_in_seconds_does_not_hide_a_quick_change(web, cache):
    for word in "one", "two":
        changed = {"Last-Modified": email.utils.formatdate(time.time(), usegmt=True)}
        answer_with(web, lambda _, word=word: word.encode(), **changed)
        assert read(hr.text_lines(f"{web.url}/a.txt"), workers=0, cache_dir=cache) == [word]
    assert len(blocks(cache)) == 1


@pytest.mark.parametrize(
    "query",
    [
        "X-Amz-Algorithm=A&X-Amz-Date={0}&X-Amz-Credential={0}&X-Amz-Signature={0}",
        "AWSAccessKeyId={0}&Expires={0}&Signature={0}&versionId=3",
        "X-Goog-Date={0}&X-Goog-Signature={0}",
        "sv=2022&se={0}&sp=r&sig={0}",
    ],
)
def test_a_url_that_is_signed_anew_is_the_same_file_and_no_secret_is_stored(web, cache, query):
    serve(web, "a.txt", ["one"])
    for secret, size in ("first-secret", 4), ("second-secret", 0):
        url = web.url.replace("://", f"://me:{secret}@") + f"/bucket/a.txt?{query.format(secret)}"
        dataset = hr.text_lines(url)
        fetched(web)
        assert (read(dataset, workers=0, cache_dir=cache), fetched(web)) == (["one"], size)
    for path in cache.rglob("*"):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077
        assert b"secret" not in os.fsencode(path.name) + (
            path.read_bytes() if path.is_file() else b""
        )


def test_a_query_may_choose_between_files_of_one_size_and_version(web, cache):
    answer_with(web, lambda request: request.path[-1].encode(), ETag='"same"')
    dataset = hr.text_lines([f"{web.url}/get?sv=1&sig=s&id={n}" for n in "123"])
    assert read(dataset, workers=0, lanes=1, cache_dir=cache) == ["1", "2", "3"]


@pytest.mark.parametrize("source", ["text_lines", "npy"])
def test_an_epoch_larger_than_the_cache_gains_all_that_fits(web, cache, source):
    write = write_npy if source == "npy" else write_lines
    for number in range(4):
        write(web.folder / "bucket" / f"{number}.data", number)
    total = sum(path.stat().st_size for path in web.folder.glob("bucket/*"))
    dataset = getattr(hr, source)(f"{web.url}/bucket/{{0..3}}.data").shuffle().batch(100)
    local = getattr(hr, source)(f"{web.folder}/bucket/{{0..3}}.data").batch(100)
    expected = sorted(row for batch in plain(read(local)) for row in batch)
    for seed in range(3):
        fetched(web)
        batches = plain(read(dataset, seed=seed, workers=0, cache_dir=cache, cache_size="5MiB"))
        assert sorted(row for batch in batches for row in batch) == expected
        assert 4 * MIB < used(cache) <= 5 * MIB
        assert seed == 0 or fetched(web) < total - 4 * MIB + 20_000


def test_a_new_dataset_displaces_closed_ones_and_spares_open_ones(web, cache):
    a, b, c = (serve(web, name, lines_of(name, 2 * MIB)) for name in "abc")
    options = {"workers": 0, "lanes": 1, "cache_dir": cache, "cache_size": 4 * MIB + 16384}

    def cost(dataset):
        fetched(web), read(dataset, **options)
        return fetched(web) / MIB

    assert [cost(each) for each in (a, b, a, c, a, c)] == [2, 2, 0, 2, 0, 0]
    with hr.Loader(a, **options) as first, hr.Loader(b, **options) as third:
        with hr.Loader(c, **options) as second:
            list(first), list(second), fetched(web)
            for _ in range(2):
                list(first), list(second), list(third)
                assert {name for name, *_ in web.sent} == {"b"} and fetched(web) == 2 * MIB
        wait_until(lambda: list(third) and not fetched(web))
        assert list(first) and not fetched(web)


@pytest.mark.parametrize("join", [hr.mix, hr.concatenate])
def test_each_input_of_a_dataset_is_cached(web, cache, join):
    words = {name: [name * 9] * 4 for name in "ab"}
    for name, lines in words.items():
        serve(web, name, lines)
    first, second = (hr.text_lines(f"{web.url}/bucket/{name}", index=True) for name in words)
    dataset = join([first.map(str.upper), hr.range(4).map(str), second])
    samples = read(dataset, workers=1, cache_dir=cache)
    assert {"A" * 9, "b" * 9} < {*samples} and fetched(web) == 80
    assert read(dataset, workers=1, cache_dir=cache) == samples and not fetched(web)


def test_datasets_share_the_files_that_they_have_in_common(web, cache):
    serve(web, "a", ["a"]), serve(web, "b", ["b", "b"])
    read(hr.text_lines(f"{web.url}/bucket/a"), workers=0, cache_dir=cache)
    both = hr.text_lines(f"{web.url}/bucket/{{a,b}}")
    fetched(web), read(both, workers=0, cache_dir=cache)
    assert fetched(web) == 4


def test_a_lower_limit_evicts_blocks_and_nothing_else(web, cache):
    dataset = serve(web, "a.txt", lines := lines_of(0, 4 * MIB))
    read(dataset, workers=0, cache_dir=cache)
    block = blocks(cache)[0]
    like = block.with_name(block.name[:-1] + "01"[block.name[-1] == "0"])
    (cache / "indexes").mkdir()
    foreign = [cache / "notes", cache / "indexes" / block.name, block.parents[1] / block.name, like]
    for path in foreign:
        shutil.copyfile(block, path)
    assert read(dataset, workers=0, lanes=1, cache_dir=cache, cache_size=1) == lines
    assert blocks(cache) == [like] and all(map(Path.exists, foreign))


@pytest.mark.parametrize("framing", ["length", "chunks"])
@pytest.mark.parametrize("source", ["text_lines", "npy"])
def test_a_server_without_ranges_sends_its_file_once(web, cache, source, framing):
    path = web.folder / "bucket" / "a.data"
    (write_npy if source == "npy" else write_lines)(path, 0)
    web.has_ranges, web.framing = False, framing
    dataset = getattr(hr, source)(f"{web.url}/bucket/a.data").shuffle().batch(10)
    web.requests.clear()
    with hr.Loader(dataset, workers=0, cache_dir=cache) as loader:
        epochs = [sorted(row for batch in plain(list(loader)) for row in batch) for _ in range(2)]
    assert epochs == [sorted(plain(read(getattr(hr, source)(path))))] * 2
    # The first request shows that there are no ranges, and is dropped.
    assert [headers["Range"] for _, headers in web.requests] == ["bytes=0-0", f"bytes=0-{MIB - 1}"]


def test_a_file_without_ranges_may_be_larger_than_the_cache(web, cache):
    web.has_ranges = False
    dataset = serve(web, "a.txt", lines := lines_of(0))
    for _ in range(2):
        assert read(dataset, workers=0, lanes=1, cache_dir=cache, cache_size="1.5MiB") == lines
    assert len(blocks(cache)) == 1


def test_a_pool_uses_its_own_folder_and_local_workers_use_the_loaders(web, cluster, tmp_path):
    dataset, theirs, ours = serve(web, "a.txt", ["one"]), tmp_path / "theirs", tmp_path / "ours"
    cluster.start()
    assert read(dataset, service=cluster.address, workers=1, cache_dir=ours) == ["one"]
    assert len(blocks(ours)) == 1
    shutil.rmtree(ours)
    cluster.add_worker("--processes=1", f"--cache-dir={theirs}", "--cache-size=1MB")
    assert read(dataset, service=cluster.address, cache_dir=ours) == ["one"]
    assert len(blocks(theirs)) == 1 and not blocks(ours)


def test_a_full_disk_is_an_error_that_names_the_file(tmp_path, web, cache):
    dataset = serve(web, "a.txt", lines := lines_of(0))
    script = """
        import resource, sys
        import headrace as hr
        url, cache = sys.argv[1:]
        dataset = hr.text_lines(url).skip_errors()
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        try:
            list(hr.Loader(dataset, workers=0, cache_dir=cache))
        except hr.Error as error:
            print(error)
    """
    message = run_script(tmp_path, script, f"{web.url}/bucket/a.txt", cache)
    assert "a.txt" in message and f"cannot write to the cache: {cache}/blocks" in message
    assert not blocks(cache)
    assert read(dataset, workers=0, lanes=1, cache_dir=cache) == lines


def test_a_folder_that_cannot_be_used_is_named(web, cache):
    cache.write_text("a file")
    with pytest.raises(hr.Error, match=f"cannot use the cache: .*{cache}"):
        read(serve(web, "a.txt", ["one"]).skip_errors(), workers=0, cache_dir=cache)
