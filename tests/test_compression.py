"""xz, bzip2, and zip archives of one file."""

import bz2
import io
import lzma
import random
import tarfile
import zipfile

import pytest

import headrace as hr
from storage_servers import WebServer
from support import read
from tfrecord_support import framed

LINES = [random.Random(n).randbytes(40).hex() for n in range(5000)]
TEXT = "".join(f"{line}\n" for line in LINES).encode()


class Pipe(io.BytesIO):
    """A writer that cannot seek puts each member's sizes after its data."""

    def tell(self):
        raise OSError


def zip_of(members, method=zipfile.ZIP_DEFLATED, kind=io.BytesIO, **options):
    with zipfile.ZipFile(file := kind(), "w", method) as archive:
        for name, content in members.items():
            with archive.open(name, "w", **options) as member:
                member.write(content)
    return file.getvalue()


PACKERS = {
    "xz": lambda data: lzma.compress(data, preset=1),
    "bz2": lambda data: bz2.compress(data, 1),
    "zip": lambda data: zip_of({"data": data}),
}
EACH = pytest.mark.parametrize("ending", PACKERS)


@pytest.fixture
def lines(tmp_path):
    def lines(content, name="data", **options):
        (tmp_path / name).write_bytes(content)
        batches = read(hr.text_lines(tmp_path / name, **options).batch(9999), lanes=1, workers=0)
        return [line for batch in batches for line in batch]

    return lines


@EACH
def test_every_format_is_found_in_a_folder_and_read(tmp_path, ending):
    with tarfile.open(fileobj=(tar := io.BytesIO()), mode="w") as archive:
        (member := tarfile.TarInfo("1.cls")).size = 1
        archive.addfile(member, io.BytesIO(b"7"))
    cases = {
        "csv": (hr.csv, b"a,b\n1,x\n", {"a": "1", "b": "x"}),
        "jsonl": (hr.jsonl, b'{"a": 1}\n', {"a": 1}),
        "txt": (hr.text_lines, "\u00e9\n".encode("utf-16"), "\u00e9"),
        "tfrecord": (hr.tfrecord, framed([b"one"]), b"one"),
        "tar": (hr.webdataset, tar.getvalue(), {"__key__": "1", "cls": b"7"}),
    }
    for extension, (source, content, sample) in cases.items():
        (folder := tmp_path / extension).mkdir()
        (folder / f"a.{extension}.{ending.upper()}").write_bytes(PACKERS[ending](content))
        assert read(source(folder)) == [sample]


@EACH
def test_a_remote_file_resumes(tmp_path, ending):
    (tmp_path / "a").write_bytes(PACKERS[ending](TEXT))
    with WebServer(tmp_path) as server:
        dataset = hr.text_lines(f"{server.url}/a").batch(1000)
        with hr.Loader(dataset, workers=0) as loader:
            first, state = next(iter(loader)), loader.state_dict()
        with hr.Loader(dataset, workers=0) as loader:
            loader.load_state_dict(state)
            assert [line for batch in [first, *loader] for line in batch] == LINES


@pytest.mark.parametrize("ending", ["xz", "bz2"])
def test_streams_may_follow_each_other_and_zeros_may_follow_them(lines, ending):
    pack = PACKERS[ending]
    streams = pack(TEXT[:1001]) + pack(b"") + pack(TEXT[1001:])
    assert lines(streams) == lines(streams + bytes(512)) == LINES
    with pytest.raises(hr.DataError, match="other bytes follow its end"):
        lines(streams + b"the end of a log")


@EACH
def test_a_file_that_was_cut_anywhere_is_refused(lines, ending):
    content = PACKERS[ending](TEXT[:162])
    for size in range(len(content)):
        with pytest.raises(hr.DataError, match=rf"a\.{ending}.* is truncated"):
            lines(content[:size], f"a.{ending}")


@EACH
def test_damage_is_an_error_even_with_skip_errors(tmp_path, ending):
    content, draw = PACKERS[ending](TEXT), random.Random(0)
    for _ in range(10):
        damaged = bytearray(content)
        damaged[draw.randrange(100, len(content) - 100)] ^= 1 << draw.randrange(8)
        (tmp_path / "a").write_bytes(damaged)
        with pytest.raises(hr.DataError, match=r"/a\b"):
            read(hr.text_lines(tmp_path / "a").skip_errors(1.0).batch(9999), workers=0)


@EACH
def test_the_limit_counts_unpacked_bytes(lines, ending):
    content = PACKERS[ending](TEXT)
    assert lines(content, max_decompressed_bytes=len(TEXT)) == LINES
    with pytest.raises(hr.DataError, match="raise max_decompressed_bytes="):
        lines(content, max_decompressed_bytes=len(TEXT) - 1)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
@pytest.mark.parametrize("options", [{}, {"kind": Pipe}, {"force_zip64": True}])
def test_each_way_to_write_a_zip(lines, method, options):
    assert lines(zip_of({"a.txt": TEXT}, method, **options)) == LINES


def test_folders_and_litter_in_a_zip_do_not_count(lines):
    members = {"d/": b"", "d/.DS_Store": b"x", "d/\u00e9t\u00e9.txt": b"one\n", "d/Thumbs.db": b"x"}
    assert lines(zip_of(members | {"__MACOSX/d/._\u00e9t\u00e9.txt": b"x"})) == ["one"]


def test_a_zip_of_several_files_is_refused_before_its_first_sample(tmp_path):
    (tmp_path / "a.zip").write_bytes(zip_of({"train.txt": TEXT, "t\u00e9st.txt": b"x"}))
    words = "a.zip: it is a zip archive of several files, such as 'train.txt' and 't\u00e9st.txt'"
    with pytest.raises(hr.DataError, match=words):
        next(iter(hr.Loader(hr.text_lines(tmp_path / "a.zip"), workers=0)))


@pytest.mark.parametrize("kind", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("options", [{}, {"encoding": "cp1252"}])
def test_a_compressed_tar_archive_is_not_taken_for_its_text(lines, kind, options):
    with tarfile.open(fileobj=(tar := io.BytesIO()), mode="w:xz", format=kind) as archive:
        (member := tarfile.TarInfo("a.txt")).size = len(TEXT)
        archive.addfile(member, io.BytesIO(TEXT))
    with pytest.raises(hr.DataError, match="it is a tar archive"):
        lines(tar.getvalue(), **options)


@pytest.mark.parametrize("members", [{}, {"folder/": b"", ".DS_Store": b"x"}])
def test_a_zip_without_a_file_is_refused(lines, members):
    with pytest.raises(hr.DataError, match="zip archive without a file"):
        lines(zip_of(members))


def test_a_zip_with_a_password_is_refused(lines):
    content = bytearray(zip_of({"a.txt": TEXT}))
    content[6] |= 1
    content[content.rindex(b"PK\1\2") + 8] |= 1
    with pytest.raises(hr.DataError, match="with a password"):
        lines(content)


@EACH
@pytest.mark.parametrize("pattern", ["", "*"])
def test_a_download_beside_its_unpacked_copy_is_not_read_too(tmp_path, ending, pattern):
    (tmp_path / "a.txt").write_bytes(b"a\n")
    for name in "ab":
        (tmp_path / f"{name}.txt.{ending}").write_bytes(PACKERS[ending](f"{name}\n".encode()))
    with pytest.warns(RuntimeWarning, match=rf"passed over .*a\.txt\.{ending}"):
        assert sorted(read(hr.text_lines(tmp_path / pattern))) == ["a", "b"]
