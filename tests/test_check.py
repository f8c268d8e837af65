"""The command `headrace check`."""

import contextlib
import gzip
import io
import os
import pty
import shutil
import subprocess
import tarfile
import termios

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

from foreign_fixtures import MDS, MEGATRON
from storage_servers import WebServer
from support import COMMAND, NATIVE_COMMAND, picture
from test_litter import POINTER
from tfrecord_support import example, framed, sequences


def check(*arguments, program=COMMAND):
    command = [program, "check", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=100)


def lines(result):
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


def jpeg():
    picture(0, 40, 60).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def tar(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    root = tmp_path_factory.mktemp("clean")
    records = [example(ids=[b"a"], x=np.ones(3)), example(x=np.ones(5)) + sequences(s=[1, 2]), b"?"]
    (root / "a.tfrecord-00000-of-00001").write_bytes(framed(records))
    (root / "b.TAR").write_bytes(tar({"0.jpg": jpeg(), "0.cls": b"1", "1.jpg": jpeg()}))
    (root / "c.jsonl.zst").write_bytes(zstandard.compress(b'{"a": 1, "b": []}\n{"a": null}\n'))
    (root / "d.CSV.GZ").write_bytes(gzip.compress(b"zip;town\n01234;Aach\n"))
    (root / "e.txt").write_text("one\ntwo\n")
    (root / "f.jpg").write_bytes(jpeg())
    pq.write_table(pa.table({"n": [1, 2], "ids": [[1], [2, 3]]}), root / "g.parquet")
    return root


CLEAN = """\
csv: 1 file, 1 record
  zip   str  in 1
  town  str  in 1
image: 1 file, 1 record
jsonl: 1 file, 2 records
  a  int   in 1
     None  in 1
  b  list  in 1
parquet: 1 file, 2 records
  n    int            in 2
  ids  int64[1 to 2]  in 2
text_lines: 1 file, 2 records
  (record)  str  in 2
tfrecord: 1 file, 3 records
  ids           bytes[1]              in 1
  x             float32[3 to 5]       in 2
  s             sequence of int64[2]  in 1
  (no Example)  bytes[1]              in 1
webdataset: 1 file, 2 records
  __key__  str    in 2
  jpg      bytes  in 2
  cls      bytes  in 1
no bad records
"""


def test_counts_and_fields_of_every_format(clean):
    result = check(clean)
    assert (result.stdout, result.stderr, result.returncode) == (CLEAN, "", 0)


def test_remote_files_and_files_without_extensions(clean, tmp_path):
    names = [path.name if "CSV" in path.name else path.name[0] for path in sorted(clean.iterdir())]
    for path, name in zip(sorted(clean.iterdir()), names, strict=True):
        shutil.copy(path, tmp_path / name)
    assert check(tmp_path / "*").stdout == CLEAN
    with WebServer(tmp_path) as server:
        assert check(*(f"{server.url}/{name}" for name in names)).stdout == CLEAN


def test_each_problem_is_named_and_the_scan_goes_on(clean, tmp_path):
    records = bytearray(framed([b"first", b"second", b"third"]))
    records[35] ^= 1
    contents = {
        "a.tfrecord": records[:-1],
        "b.tar": tar({"0.jpg": jpeg(), "1.jpg": jpeg()[:-200]}),
        "c.jsonl": b'{"a": 1}\n{"a": \x1b}\n{"a": 2}\n',
        "d.csv": b"a,b\n1\n2,3\n",
        "e.png": b"<html>",
        "f.parquet": (clean / "g.parquet").read_bytes()[:-9],
        "g.bin": bytes(range(128, 256)),
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    result = check(tmp_path / "*")
    assert result.returncode == 1
    assert {"jsonl: 1 file, 3 records", "a int in 2"} <= {*lines(result)}
    expected = [
        "5 bad records:",
        "a.tfrecord, record 2 at byte 21: ",
        "b.tar, sample 2, 1.jpg: ",
        "c.jsonl, line 2 at byte 9: it is not valid JSON",
        "d.csv, line 2 at byte 4: the row has 1 cell",
        "e.png: ",
        "3 unreadable files:",
        "a.tfrecord, record 3 at byte 43: ",
        "f.parquet is truncated",
        "g.bin: its format cannot be told",
    ]
    for words, line in zip(expected, lines(result)[-len(expected) :], strict=True):
        assert words in line
    assert "\x1b" not in result.stdout


def test_long_lists_are_cut_short(tmp_path):
    path = tmp_path / "data.jsonl"
    path.write_text("".join(f'{{"key{i}": 1}}\nbad\n' for i in range(100)))
    found = lines(check(path))
    assert found[51:53] == ["and 50 more fields", "100 bad records:"]
    assert found[73:] == ["and 80 more"]


def test_options_for_tables(tmp_path):
    path = tmp_path / "table.dat"
    path.write_bytes('Title\n"é\t1,5\ny\t\n'.encode("cp1252"))
    flags = "--format csv --encoding cp1252 --skip-rows 1 --names a,b --delimiter \\t --unquoted"
    flags += " --types b=float --fill b=0 --decimal , --fields b"
    result = check(path, *flags.split())
    assert lines(result) == ["csv: 1 file, 2 records", "b float in 2", "no bad records"]


def test_types_and_fill_serve_all_formats(tmp_path):
    (tmp_path / "a.csv").write_text("x,txt\n?,\n1,a\n")
    (tmp_path / "b.jsonl").write_text('{"x": 1, "txt": "\\ud83d"}\r{"x": null}\n')
    pq.write_table(pa.table({"x": [1, None]}), tmp_path / "c.parquet")
    (tmp_path / "d.tar").write_bytes(tar({"0.x": b"", "0.txt": b"", "1.x": b""}))
    flags = "--fields x,txt --types x=float32 --fill x=0,txt=none --missing ? --quoted"
    result = check(tmp_path, *flags.split(), "--surrogates", "replace", "--line-ends", "any")
    table = ["x float32 in 2", "txt str in 2"]
    assert lines(result) == [
        *("csv: 1 file, 2 records", *table),
        *("jsonl: 1 file, 2 records", *table),
        *("parquet: 1 file, 2 records", *table),
        *("webdataset: 1 file, 2 records", "__key__ str in 2", "x bytes in 2", "txt bytes in 2"),
        "no bad records",
    ]


def test_each_git_lfs_pointer_is_reported(tmp_path):
    for name in "a.csv", "b.npy", "c.parquet", "d.png", "e.tar":
        (tmp_path / name).write_text(POINTER)
    result = check(tmp_path)
    assert (result.returncode, result.stdout.count("Git LFS pointer")) == (1, 5)


def test_limits_can_be_set(clean):
    result = check(clean, "--max-pixels", 100, "--max-depth", 1)
    assert "max_pixels=100" in result.stdout
    assert "max_depth=" in result.stdout
    result = check(clean, "--max-record-bytes", 2, "--max-decompressed-bytes", 9)
    assert "max_record_bytes=" in result.stdout
    assert "max_decompressed_bytes=" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "PATTERN"),
        (["/no/such/*.csv"], "nothing matches"),
        (["a.csv", "--types", "a=date"], "must be int, float, bool or str"),
        (["a.csv", "--max-record-bytes", "lots"], "a size such as"),
    ],
)
def test_bad_usage(arguments, words):
    result = check(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr
    assert "Traceback" not in result.stderr


def test_a_terminal_gets_a_progress_bar(clean):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    subprocess.run([COMMAND, "check", clean / "e.txt"], stderr=theirs, check=True)
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
        while more := terminal.read(1000):
            shown += more
    assert b"0%|" in shown


def test_the_native_command_points_to_the_package():
    assert "  check " in subprocess.check_output([NATIVE_COMMAND, "--help"], text=True)
    result = check("a.csv", "--format", "csv", program=NATIVE_COMMAND)
    assert result.returncode == 2
    assert "needs the Python package" in result.stderr


def test_numpy_files(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((70_000, 2, 3), np.float32))
    np.save(tmp_path / "b.npy", np.arange(30))
    np.save(tmp_path / "empty.npy", np.arange(0))
    shutil.copy(tmp_path / "b.npy", tmp_path / "part-00000")
    result = check(tmp_path)
    assert result.returncode == 0 and lines(result) == [
        "npy: 4 files, 70,060 records",
        "(record) float32[2, 3] in 70,000",
        "int64 in 60",
        "no bad records",
    ]
    os.truncate(tmp_path / "b.npy", 200)
    result = check(tmp_path)
    assert result.returncode == 1 and "b.npy is truncated" in result.stdout


def test_token_files_show_the_range_of_their_ids(tmp_path):
    result = check(MEGATRON / "uint16.bin")
    assert result.returncode == 0
    assert lines(result)[:3] == [
        "tokens: 1 file, 25 records",
        "(document) in .idx in 5",
        "ids uint16 in [0 to 50000] in 25",
    ]
    np.arange(3, 9, dtype=np.uint32).tofile(tmp_path / "a.npy")
    (tmp_path / "b.bin").write_bytes(b"abcde")
    result = check(tmp_path, "--dtype", "uint32")
    assert result.returncode == 1 and "ids uint32 in [3 to 8] in 6" in lines(result)
    assert "b.bin: its 5 bytes are no whole number of uint32" in result.stdout
    assert "--dtype uint16" in check(tmp_path / "b.bin").stdout


def test_a_bin_file_may_hold_records(tmp_path):
    (tmp_path / "a.bin").write_bytes(framed([b"one"]))
    assert lines(check(tmp_path))[0] == "tfrecord: 1 file, 1 record"


def test_mds_folders_are_read_without_their_pickles(tmp_path):
    result = check(MDS / "rich")
    assert result.returncode == 0 and "str str in 2" in lines(result) and "pkl" not in result.stdout
    shard = shutil.copytree(MDS / "plain", tmp_path / "plain") / "shard.00002.mds"
    shard.write_bytes(shard.read_bytes()[:-1] + b"\xff")
    result = check(tmp_path)
    assert result.returncode == 1 and lines(result)[0] == "mds: 3 files, 14 records"
    assert "column 'text': it is not UTF-8" in result.stdout and "1 bad record:" in lines(result)
