"""With index=True, compressed and transcoded files are read from copies in the disk cache."""

import bz2
import functools
import gzip
import io
import lzma
import random
import shutil
import subprocess
import tarfile
import zipfile

import pytest
import zstandard

import headrace as hr
from conformance import data
from storage_servers import WebServer
from support import COMMAND, plain, read

FORMATS = {
    "txt": (hr.text_lines, data.text_file),
    "jsonl": (hr.jsonl, data.jsonl_file),
    "csv": (functools.partial(hr.csv, quoted=True), data.csv_file),
    "tfrecord": (hr.tfrecord, data.tfrecord_file),
    "tar": (hr.webdataset, data.webdataset_file),
}
LINES = [random.Random(n).randbytes(500).hex() for n in range(2500)]
TEXT = "\n".join(LINES).encode()


def zipped(content):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("data", content)
    return file.getvalue()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def packed(tmp_path):
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(TEXT, 1))
    return tmp_path / "a.txt.gz"


def blocks(cache):
    return sorted(cache.glob("blocks-*/??/*"))


def lines(path, index=True, **options):
    batches = read(hr.text_lines(path, index=index).batch(500), **{"workers": 0, **options})
    return [line for batch in batches for line in batch]


@pytest.mark.parametrize("extension", FORMATS)
def test_the_batches_are_those_of_the_plain_files(tmp_path, cache, extension):
    source, write = FORMATS[extension]
    packers = [gzip.compress, bytes, zstandard.compress, lzma.compress, bz2.compress, zipped]
    for number, pack in enumerate(packers):
        content = write(range(40 * number, 40 * number + (30 if number != 4 else 0)))
        (tmp_path / f"plain-{number}").write_bytes(content)
        (tmp_path / f"packed-{number}").write_bytes(pack(content))
    expected, dataset = (source(tmp_path / name, index=True) for name in ("plain-*", "packed-*"))
    assert len(dataset) == len(expected) == 150
    assert plain([dataset[0], dataset[-1]]) == plain([expected[0], expected[-1]])
    batches = plain(read(expected.shuffle().padded_batch(16)))
    assert plain(read(dataset.shuffle().padded_batch(16))) == batches
    assert plain(read(dataset.shuffle().padded_batch(16), cache_dir=cache)) == batches
    assert len(blocks(cache)) == 4


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_text_of_any_encoding(tmp_path, pack, encoding):
    (tmp_path / "a").write_bytes(pack("n,t\r\n1,\u00e9\r\n2,\u20ac\r\n3,z".encode(encoding)))
    dataset = hr.csv(tmp_path / "a", index=True, encoding="cp1252")
    assert [dataset[i]["t"] for i in (2, 0, 1)] == ["z", "\u00e9", "\u20ac"]


def test_each_encoding_has_a_copy_of_its_own(tmp_path):
    (tmp_path / "a").write_bytes(b"\xe9\n")
    for encoding in "cp1252", "cp1251":
        dataset = hr.text_lines(tmp_path / "a", index=True, encoding=encoding)
        assert dataset[0] == b"\xe9".decode(encoding)


def test_a_large_record_and_one_beyond_the_limit(tmp_path):
    contents = [random.Random(n).randbytes(size) for n, size in enumerate([5 << 20, 7 << 20, 9])]
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz", compresslevel=1) as archive:
        for number, content in enumerate(contents):
            (member := tarfile.TarInfo(f"{number}.bin")).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    dataset = hr.webdataset(tmp_path / "a.tar.gz", index=True, max_record_bytes="6MiB")
    assert [dataset[2]["bin"], dataset[0]["bin"]] == [contents[2], contents[0]]
    with pytest.raises(hr.DataError, match="max_record_bytes"):
        dataset[1]


def test_a_file_is_unpacked_once_and_again_if_its_copy_is_damaged(packed, cache):
    assert lines(packed, cache_dir=cache, workers=2) == LINES
    written = {path: path.stat().st_ino for path in blocks(cache)}
    for number, path in enumerate(written):  # A link keeps a file's number from being used again.
        (cache / str(number)).hardlink_to(path)
    assert lines(packed, cache_dir=cache) == LINES
    assert len(written) == 3 and {path: path.stat().st_ino for path in blocks(cache)} == written
    first, second, _ = written
    first.unlink()
    second.write_bytes(second.read_bytes()[::-1])
    assert lines(packed, cache_dir=cache) == LINES


def test_a_file_that_is_written_anew_takes_the_room_of_its_old_copy(packed, cache):
    for text in LINES, LINES[::-1], LINES:
        packed.write_bytes(gzip.compress("\n".join(text).encode(), 0))
        assert lines(packed, cache_dir=cache, cache_size="2.6MB") == text


def test_data_that_cannot_fit_is_refused_before_it_is_unpacked(packed, cache):
    words = rf"a\.txt\.gz: unpacking takes \d+ bytes, and the cache in {cache} may hold 2000000"
    with pytest.raises(hr.Error, match=words):
        lines(packed, cache_dir=cache, cache_size="2MB")
    assert not blocks(cache)


def test_two_datasets_that_do_not_fit_together_do_not_evict_each_other(packed, cache):
    other = shutil.copy(packed, packed.with_name("b.txt.gz"))
    options = {"workers": 0, "cache_dir": cache, "cache_size": "4MB"}
    with hr.Loader(hr.text_lines(packed, index=True).batch(2500), **options) as loader:
        assert plain(list(loader)) == [LINES]
        with pytest.raises(hr.Error, match=r"b\.txt\.gz cannot be unpacked.*raise cache_size="):
            lines(other, **options)
    assert lines(other, **options) == LINES


def test_a_truncated_file_is_refused_when_it_is_indexed(packed):
    packed.write_bytes(packed.read_bytes()[:-9])
    with pytest.raises(hr.DataError, match=r"a\.txt\.gz.*truncated"):
        len(hr.text_lines(packed, index=True))


@pytest.mark.parametrize("name", ["a.txt", "a.txt.gz"])
def test_a_remote_file_is_downloaded_once_for_its_index_and_all_epochs(packed, cache, name):
    packed.with_name("a.txt").write_bytes(TEXT)
    with WebServer(packed.parent) as server:
        for _ in range(2):
            assert lines(f"{server.url}/{name}", cache_dir=cache, workers=1) == LINES
        sent = sum(end - start for _, start, end in server.sent if end > 1)
        assert sent == packed.with_name(name).stat().st_size
        assert lines(f"{server.url}/{name}") == LINES


def test_a_pools_workers_unpack_into_their_own_folder(packed, cluster, cache):
    subprocess.run([COMMAND, "index", packed], check=True, capture_output=True)
    cluster.start().add_worker(f"--cache-dir={cache}")
    assert lines(packed, service=cluster.address, workers=None) == LINES
    assert len(blocks(cache)) == 3 and not (cache / "indexes").exists()
