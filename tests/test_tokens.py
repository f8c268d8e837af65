"""The source `tokens`.

Megatron's own builder wrote its fixtures. nanoGPT, OLMo and llm.c write with NumPy, as here.
"""

import gzip
import itertools
import os
import random
import shutil
import signal
import struct

import numpy as np
import pytest

import headrace as hr
from foreign_fixtures import DOCUMENTS, MEGATRON
from storage_servers import WebServer
from support import plain, read, run_script, start_script

TEXTS = [[*itertools.chain(*document)] for document in DOCUMENTS]
TEXT = [*itertools.chain(*TEXTS)]


def bare(path, ids, dtype="uint16"):
    np.array(ids, dtype).tofile(path)
    return path


def llmc(path, ids, dtype="uint16"):
    header = np.zeros(256, np.int32)
    header[:3] = *{"uint16": (20240520, 1), "uint32": (20240801, 7)}[dtype], len(ids)
    path.write_bytes(header.tobytes() + np.array(ids, dtype).tobytes())
    return path


def npy(path, ids, dtype="uint16"):
    with open(path, "wb") as file:
        np.save(file, np.array(ids, dtype))
    return path


def ids_of(dataset, **options):
    return [sample["ids"].tolist() for sample in read(dataset, **options)]


def megatron(folder, name="uint16"):
    for extension in ("bin", "idx"):
        shutil.copy(MEGATRON / f"{name}.{extension}", folder / f"a.{extension}")
    return folder / "a.bin"


def overwrite(path, offset, form, *values):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(struct.pack(form, *values))


@pytest.mark.parametrize("dtype", ["uint16", "uint32"])
@pytest.mark.parametrize("write", [bare, llmc, npy])
def test_windows_have_the_files_type(tmp_path, write, dtype):
    path = write(tmp_path / "a.bin", range(50_000, 50_011), dtype)
    dataset = hr.tokens(path, length=4, dtype=dtype if write is bare else None)
    [batch] = read(dataset.batch(8))
    assert len(dataset) == 2 and [*batch] == ["ids"] and batch["ids"].dtype == dtype
    assert batch["ids"].tolist() == np.arange(50_000, 50_008).reshape(2, 4).tolist()
    assert dataset[1]["ids"].flags.writeable


def test_olmo_files_are_npy_by_name_alone(tmp_path):
    array = np.memmap(tmp_path / "part-0-00000.npy", np.uint32, "w+", shape=6)
    array[:] = [1, 2, 100_257, 3, 4, 100_257]
    array.flush()
    assert ids_of(hr.tokens(tmp_path, dtype=np.uint32, eos=100_257)) == [
        [1, 2, 100_257],
        [3, 4, 100_257],
    ]


@pytest.mark.parametrize("seed", range(12))
def test_windows_are_slices_of_all_files_joined(tmp_path, seed):
    rng = random.Random(seed)
    length = rng.randint(1, 9)
    overlap, keep = rng.randrange(length), seed % 2
    text = [*range(1, rng.randint(length + 1, 60))]
    cuts = [0, *sorted(rng.choices(range(len(text)), k=5)), len(text)]
    for number, (start, end) in enumerate(itertools.pairwise(cuts)):
        rng.choice([bare, llmc, npy])(tmp_path / f"{number}.bin", text[start:end])
    remainder = "keep" if keep else "drop"
    dataset = hr.tokens(tmp_path, length, "uint16", overlap=overlap, remainder=remainder)
    slices = [text[i : i + length] for i in range(0, len(text) - overlap, length - overlap)]
    windows = [window for window in slices if keep or len(window) == length]
    assert ids_of(dataset) == windows
    expected = hr.from_indexable([{"ids": np.array(window, np.uint16)} for window in windows])
    assert plain(read(dataset.shuffle().padded_batch(3, "pad"))) == plain(
        read(expected.shuffle().padded_batch(3, "pad"))
    )


def test_with_an_overlap_of_one_each_token_but_the_first_is_a_target_once(tmp_path):
    dataset = hr.tokens(bare(tmp_path / "a.bin", range(41)), 9, "uint16", overlap=1)
    [batch] = read(dataset.shuffle().batch(5))
    assert sorted(batch["ids"][:, 1:].ravel()) == [*range(1, 41)]


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int32", "int64"])
def test_a_token_marks_the_documents_and_a_file_ends_one(tmp_path, dtype):
    for name, ids in {"a": [1, 2, 9, 9, 3], "b": [], "c": [9, *[4] * 70, 9]}.items():
        npy(tmp_path / f"{name}.npy", ids, dtype)
    assert ids_of(hr.tokens(tmp_path, eos=9)) == [[1, 2, 9], [9], [3], [9], [*[4] * 70, 9]]
    assert ids_of(hr.tokens(tmp_path, bos=9)) == [[1, 2], [9], [9, 3], [9, *[4] * 70], [9]]


def test_marks_are_found_across_reads_and_not_between_tokens(tmp_path):
    ids = np.random.default_rng(0).choice([1, 256, 257], 300_000, p=[0.499, 0.499, 0.002])
    dataset = hr.tokens(bare(tmp_path / "a.bin", ids), dtype="uint16", eos=257)
    assert ids_of(dataset) == plain(np.split(ids, np.flatnonzero(ids[:-1] == 257) + 1))


@pytest.mark.parametrize(
    ("name", "dtype"), [("uint16", "uint16"), ("int32", "int32"), ("multimodal", "int64")]
)
def test_megatron(name, dtype):
    for pattern in (name, f"{name}.bin", f"{name}.idx", f"{name}*"):
        documents = hr.tokens(MEGATRON / pattern)
        assert ids_of(documents) == TEXTS and documents[0]["ids"].dtype == dtype
    assert ids_of(hr.tokens(MEGATRON / name, 10)) == [TEXT[:10], TEXT[10:20]]
    assert ids_of(hr.tokens(MEGATRON / name, eos=0)) == [text for text in TEXTS if text]


def test_megatrons_sequences_stand_in_where_it_marks_no_documents():
    both = hr.tokens([MEGATRON / "sequences", MEGATRON / "uint16"])
    assert ids_of(both) == [*itertools.chain(*DOCUMENTS), *TEXTS]


def test_documents_can_be_packed():
    rows = read(hr.tokens(MEGATRON / "uint16").pack("ids", 5), lanes=1)
    assert np.concatenate([row["ids"] for row in rows]).tolist() == TEXT


# The index has 6 sequences. Their lengths are at byte 34, offsets at 58, and 6 bounds at 106.
@pytest.mark.parametrize(
    ("offset", "form", "value", "words"),
    [
        (0, "6s", b"TNTIDX", "no Megatron index"),
        (9, "<Q", 2, "version, 2"),
        (17, "B", 0, "type, 0"),
        (17, "B", 9, "type, 9"),
        (17, "B", 4, "tokens at byte"),
        (18, "<Q", 5, "5 sequences"),
        (18, "<Q", 2**62 + 6, "claims"),
        (26, "<Q", 2**61 + 6, "claims"),
        (154, "B", 0, "155 bytes"),
        (34, "<i", -1, "document 0: it puts -1 tokens"),
        (34, "<i", 3, "document 0: .* ends at byte 6, and the next begins at 8"),
        (42, "<i", 2**31 - 1, "document 1: it puts 2147483647 tokens"),
        (54, "<i", 13, "describes 48 bytes, but its .bin file has 50"),
        (58, "<q", 2, "begins at byte 2"),
        (66, "<q", -8, "document 0: it puts 2 tokens"),
        (74, "<q", 2**40, "document 1: it puts 1 tokens"),
        (106, "<q", 1, "from sequence 1 to 6"),
        (114, "<q", -1, "document 0: it goes from sequence 0 to -1"),
        (122, "<q", 0, "document 1: it goes from sequence 1 to 0"),
        (146, "<q", 5, "from sequence 0 to 5, but it has 6"),
    ],
)
def test_an_index_that_lies_is_named(tmp_path, offset, form, value, words):
    path = megatron(tmp_path)
    overwrite(tmp_path / "a.idx", offset, form, value)
    with pytest.raises(hr.DataError, match=rf"a\.idx.*{words}"):
        dataset = hr.tokens(path)
        [dataset[i] for i in range(len(dataset))]


def test_no_change_to_an_index_gives_other_tokens(tmp_path):
    path = megatron(tmp_path)
    index = (tmp_path / "a.idx").read_bytes()
    for offset, change in itertools.product(range(len(index)), (1, 0x80)):
        changed = bytearray(index)
        changed[offset] ^= change
        (tmp_path / "a.idx").write_bytes(changed)
        try:
            dataset = hr.tokens(path)
            found = [dataset[i]["ids"].tolist() for i in range(len(dataset))]
        except hr.DataError as error:
            assert "a.idx" in str(error)
        else:  # A bound between documents may move by a sequence, which nothing can tell.
            assert [*itertools.chain(*found)] == TEXT and offset >= 106


@pytest.mark.parametrize("size", [0, 48, 49, 51, 52])
def test_a_bin_file_must_be_what_its_index_describes(tmp_path, size):
    os.truncate(path := megatron(tmp_path), size)
    with pytest.raises(hr.DataError, match=rf"a\.idx: .*\.bin file .* {size}"):
        hr.tokens(path, length=2)


@pytest.mark.parametrize(
    ("write", "change", "words"),
    [
        (bare, lambda data: data[:-1], "15 bytes are no whole number of uint16"),
        (bare, gzip.compress, "gzip"),
        (bare, lambda _: b"version https://git-lfs.github.com/spec/v1\n\n", "LFS"),
        (bare, lambda _: b"PK\3\4\0\0", "zip"),
        (llmc, lambda data: data[:-2], "1038 bytes, and its llm.c header describes 1040"),
        (llmc, lambda data: data + b"ab", "1042 bytes"),
        (llmc, lambda data: data[:600], "within its llm.c header"),
        (llmc, lambda data: data[:4] + b"\2" + data[5:], "version, 2"),
        (npy, lambda data: data[:-2], "truncated"),
        (npy, lambda data: data.replace(b"<u2", b"<f2"), "float16, but tokens are integers"),
        (npy, lambda data: data.replace(b"<u2", b">u2"), "big-endian"),
        (npy, lambda data: data.replace(b"(8,), ", b"(2,4),"), r"npy\(\) gives its rows"),
    ],
)
def test_a_bad_file_is_named(tmp_path, write, change, words):
    bare(tmp_path / "a.bin", range(8))
    path = write(tmp_path / "b.bin", range(8))
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(hr.DataError, match=rf"tokens: .*b\.bin: .*{words}"):
        hr.tokens(tmp_path, 2, "uint16")


def test_a_type_is_never_guessed(tmp_path):
    llmc(tmp_path / "a.bin", range(8))
    bare(tmp_path / "b.bin", range(8))
    with pytest.raises(hr.InvalidArgument, match=r"b\.bin: it has no header .* dtype="):
        hr.tokens(tmp_path, 2)
    with pytest.raises(hr.InvalidArgument, match=r"dtype is int16, but .*a\.bin says .* uint16"):
        hr.tokens(tmp_path, 2, "int16")
    with pytest.raises(hr.InvalidArgument, match=r"dtype is uint32, but .*int32\.idx says"):
        hr.tokens(MEGATRON / "int32", 2, "uint32")
    with pytest.raises(hr.DataError, match=r"int32\.bin holds int32, but .*a\.bin holds uint16"):
        hr.tokens([tmp_path / "a.bin", MEGATRON / "int32"], 2)
    with pytest.raises(hr.DataError, match=r"float32\.idx: it holds float32"):
        hr.tokens(MEGATRON / "float32")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, r"a\.bin has no \.idx file .* length="),
        ({"length": 0}, "length must be at least 1"),
        ({"length": 9}, "8 tokens, too few for one window of length 9"),
        ({"length": 2, "overlap": 2}, "overlap must be at most 1"),
        ({"length": 2, "overlap": -1}, "overlap must be at least 0"),
        ({"length": 2, "remainder": "pad"}, "remainder"),
        ({"length": 2, "eos": 1}, "pass only one"),
        ({"length": 2.0}, "length"),
        ({"length": 2, "dtype": "float32"}, "dtype must be an integer type"),
        ({"length": 2, "dtype": ">u2"}, "dtype must be an integer type"),
        ({"length": 2, "dtype": "nonsense"}, "dtype"),
        ({"eos": 1, "overlap": 1}, "need a length"),
        ({"eos": 1, "bos": 1}, "not both"),
        ({"eos": 50}, "eos is 50, but no file has that token"),
        ({"bos": 65_537}, "bos is 65537, which no uint16 can be"),
    ],
)
def test_bad_arguments(tmp_path, options, words):
    with pytest.raises((hr.InvalidArgument, hr.InvalidType), match=f"^tokens: .*{words}"):
        hr.tokens(bare(tmp_path / "a.bin", range(8)), **{"dtype": "uint16"} | options)


@pytest.mark.parametrize("options", [{}, {"length": 4, "overlap": 1}, {"eos": 0}], ids=str)
def test_urls(tmp_path, service, options):
    megatron(tmp_path)
    names = "a.bin"
    if options:
        llmc(tmp_path / "b.bin", [*range(30), 0, 4])
        names = "{a,b}.bin"
    with WebServer(tmp_path) as web:
        remote = hr.tokens(f"{web.url}/{names}", **options).shuffle().padded_batch(3)
        ours = plain(read(remote, service=service))
    assert ours == plain(read(hr.tokens(tmp_path, **options).shuffle().padded_batch(3)))


def test_consecutive_windows_of_a_url_take_one_request(tmp_path):
    bare(tmp_path / "a.bin", range(10_000))
    with WebServer(tmp_path) as web:
        batches = hr.tokens(f"{web.url}/a.bin", 11, "uint16", overlap=1).batch(4)
        web.sent.clear()
        assert batches[100]["ids"][:, 0].tolist() == [4000, 4010, 4020, 4030]
        assert web.sent == [("a.bin", 8000, 8082)]


def test_a_state_resumes_only_with_the_same_windows(tmp_path):
    path = bare(tmp_path / "a.bin", range(21))

    def loader(length, overlap):
        return hr.Loader(hr.tokens(path, length, "uint16", overlap=overlap).shuffle())

    with loader(5, 1) as first:
        next(iter(first))
        state = first.state_dict()
    with pytest.raises(hr.InvalidArgument, match=r"was tokens\(length=5, overlap=1"):
        loader(4, 0).load_state_dict(state)
    bare(path, range(1, 22))
    with pytest.raises(hr.InvalidArgument, match=r"a\.bin has changed"):
        loader(5, 1).load_state_dict(state)


def test_a_huge_file_is_not_loaded(tmp_path):
    os.truncate(bare(tmp_path / "a.bin", []), 2**40)
    overwrite(tmp_path / "a.bin", 2**40 - 2, "<H", 7)
    dataset = hr.tokens(tmp_path, 2048, "uint16")
    assert len(dataset) == 2**28 and dataset[-1]["ids"].sum() == 7
    assert read(dataset.shuffle().batch(4).take(1))[0]["ids"].shape == (4, 2048)


def test_a_long_search_for_documents_is_logged_and_ctrl_c_ends_it(tmp_path):
    os.truncate(path := bare(tmp_path / "a.bin", []), 2**40)
    script = """
        import signal, sys, headrace
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        headrace.tokens(sys.argv[1], dtype="uint16", eos=1)
    """
    with start_script(tmp_path, script, str(path)) as process:
        try:
            assert f"reading all of {path}" in process.stderr.readline()
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=30)[1].splitlines()[-1] == "KeyboardInterrupt"
        finally:
            process.kill()


def test_a_file_that_is_cut_short_while_it_is_mapped_is_an_error(tmp_path):
    script = """
        import faulthandler, os, sys
        import numpy as np
        import headrace as hr
        for attempt in range(12):
            np.ones(2**23, np.uint16).tofile(sys.argv[1])
            with hr.Loader(hr.tokens(sys.argv[1], 2**18, "uint16").repeat().batch(16)) as loader:
                try:
                    for step, batch in enumerate(loader):
                        assert batch["ids"].all()
                        faulthandler.enable() if attempt % 2 else faulthandler.disable()
                        if step == 2:
                            os.truncate(sys.argv[1], [1000, 2**24 - 2][attempt % 3 == 0])
                except hr.DataError as error:
                    print("a.bin" in str(error))
    """
    assert run_script(tmp_path, script, str(tmp_path / "a.bin")).split() == ["True"] * 12
