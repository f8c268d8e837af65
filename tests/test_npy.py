"""The source `npy`, on files that NumPy wrote."""

import gzip
import itertools
import os
import signal

import ml_dtypes
import numpy as np
import pytest

import headrace as hr
from storage_servers import WebServer
from support import plain, read, run_script, start_script, wait_until

WIDE = ["i2", "i4", "i8", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
NUMBERS = ["?", "i1", "u1", *(order + code for order in "<>" for code in WIDE)]


def save(path, array, version=None):
    with open(path, "wb") as file:
        np.lib.format.write_array(file, np.asanyarray(array), version)
    return path


def shards(folder, sizes=(5, 0, 1, 14)):
    """Returns all their rows."""
    rows = np.arange(3 * sum(sizes), dtype=np.int32).reshape(-1, 3)
    for number, part in enumerate(np.split(rows, np.cumsum(sizes)[:-1])):
        np.save(folder / f"{number}.npy", part)
    return rows


@pytest.mark.parametrize("dtype", [*NUMBERS, ml_dtypes.bfloat16])
def test_every_type_of_number_in_either_byte_order(tmp_path, dtype):
    values = np.arange(30).reshape(5, 2, 3) * 3
    array = (values + 1j if np.dtype(dtype).kind == "c" else values).astype(dtype)
    np.save(tmp_path / "a.npy", array)
    [batch] = read(hr.npy(tmp_path / "a.npy").batch(5))
    assert batch.dtype.name == array.dtype.name and batch.dtype.isnative
    assert batch.tolist() == array.tolist()


@pytest.mark.parametrize(
    "array",
    [
        np.arange(4.0),
        np.zeros((3, 0, 2)),
        np.array(["", "naïve", "a\0b/", "\U0001f30a"]),
        np.array([["a", "é"], ["bcd", ""]], ">U3"),
        np.array([b"", b"\xff\0x", b"ab"]),
    ],
    ids=["scalars", "empty rows", "text", "big-endian text", "bytes"],
)
def test_rows_are_those_of_from_arrays(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    ours, theirs = read(hr.npy(tmp_path)), read(hr.from_arrays(np.array(array.tolist())))
    assert [*map(type, ours)] == [*map(type, theirs)]
    assert plain(ours) == plain(theirs) == array.tolist()


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_version_of_the_header(tmp_path, version):
    assert plain(read(hr.npy(save(tmp_path / "a", [[1, 2], [3, 4]], version)))) == [[1, 2], [3, 4]]


def test_a_long_header_from_python_2(tmp_path):
    text = b"{'descr': '|u1', 'fortran_order': False, 'shape': (2L, 1L), }".ljust(5000) + b"\n"
    (tmp_path / "a.npy").write_bytes(b"\x93NUMPY\1\0" + (5001).to_bytes(2, "little") + text + b"ab")
    assert plain(read(hr.npy(tmp_path))) == [[97], [98]]


def test_files_are_one_indexed_dataset(tmp_path):
    rows = shards(tmp_path)
    dataset = hr.npy(tmp_path)
    assert len(dataset) == 20 and dataset[5].tolist() == rows[5].tolist()
    assert plain(read(dataset)) == plain(read(hr.npy(tmp_path / "*.npy"))) == rows.tolist()

    def batches(source):
        return plain(read(source.shuffle().repeat(2).batch(7, "pad"), seed=3))

    assert batches(dataset) == batches(hr.from_arrays(rows))


def test_a_dict_of_patterns_gives_dicts(tmp_path):
    (tmp_path / "x").mkdir()
    arrays = {"x": shards(tmp_path / "x"), "y": np.arange(20.0)}
    dataset = hr.npy({"x": tmp_path / "x", "y": save(tmp_path / "y.npy", arrays["y"])})
    expected = read(hr.from_arrays(arrays).shuffle().batch(6))
    assert plain(read(dataset.shuffle().batch(6))) == plain(expected)
    with pytest.raises(hr.InvalidArgument, match="npy: 'y' has 20 rows, but 'x' has 5"):
        hr.npy({"x": tmp_path / "x" / "0.npy", "y": tmp_path / "y.npy"})
    with pytest.raises(hr.InvalidArgument, match="npy: pattern is empty"):
        hr.npy({})
    with pytest.raises(TypeError, match="a key of pattern must be a string"):
        hr.npy({0: tmp_path / "y.npy"})


def test_unpadded_numbers_never_pair_rows_wrongly(tmp_path):
    for number in range(12):
        np.save(tmp_path / f"x-{number}.npy", [number])
        np.save(tmp_path / f"y-{number}.npy", [number])
    whole = save(tmp_path / "all.npy", np.arange(12))

    def pairs(x, y):
        [batch] = read(hr.npy({"x": x, "y": y}).batch(12))
        return batch["x"].tolist(), batch["y"].tolist()

    for y in whole, tmp_path / "y-{0..11}.npy":
        with pytest.raises(hr.InvalidArgument, match=r"'x'.*x-11\.npy sorts before .*x-2\.npy"):
            pairs(tmp_path / "x-*", y)
    in_order, as_text = [*range(12)], sorted(range(12), key=str)
    assert pairs(tmp_path / "x-{0..11}.npy", whole) == (in_order, in_order)
    assert pairs(tmp_path / "x-*", tmp_path / "y-*") == (as_text, as_text)
    assert pairs(sorted(tmp_path.glob("x-*")), whole) == (as_text, in_order)


def test_an_array_in_place_of_a_pattern_is_refused():
    with pytest.raises(TypeError, match="from_arrays"):
        hr.npy(np.arange(3))


@pytest.mark.parametrize("files", [1, 4100], ids=["one", "thousands"])
@pytest.mark.parametrize("again", [np.zeros((2, 3)), np.zeros((3, 2), np.int64)])
def test_a_file_that_is_saved_again_at_the_same_size_is_an_error(tmp_path, files, again):
    for number in range(files):
        np.save(tmp_path / f"{number:04}.npy", np.zeros((2, 3), np.int64))
    dataset = hr.npy(tmp_path)
    np.save(tmp_path / "0000.npy", again)
    for attempt in lambda: dataset[1], lambda: read(dataset.skip_errors().batch(2)):
        with pytest.raises(hr.DataError, match=r"0000\.npy: its header has changed"):
            attempt()


def test_a_server_without_ranges_is_named_once(tmp_path, caplog):
    save(tmp_path / "a.npy", np.arange(2**20))
    with WebServer(tmp_path) as web:
        assert hr.npy(f"{web.url}/a.npy")[-1] == 2**20 - 1
        assert not caplog.text
        web.has_ranges = False
        dataset = hr.npy(f"{web.url}/a.npy")
        assert [dataset[-2], dataset[-1]] == [2**20 - 2, 2**20 - 1]
    assert caplog.text.count(f"{web.url} ignores Range") == 1


def test_thousands_of_files(tmp_path):
    for number in range(4100):
        np.save(tmp_path / f"{number:04}.npy", [number])
    [batch] = read(hr.npy(tmp_path).batch(5000))
    assert batch.tolist() == list(range(4100))


@pytest.mark.parametrize("has_ranges", [True, False])
def test_urls_and_local_files_together(tmp_path, service, has_ranges):
    rows = shards(tmp_path)
    with WebServer(tmp_path) as web:
        web.has_ranges = has_ranges
        dataset = hr.npy([f"{web.url}/{{0..1}}.npy", tmp_path / "2.npy", f"{web.url}/3.npy"])
        ours = read(dataset.shuffle().batch(8), service=service)
        assert dataset[19].tolist() == rows[19].tolist()
    assert plain(ours) == plain(read(hr.from_arrays(rows).shuffle().batch(8)))


def test_a_url_is_read_by_ranges_and_at_one_version(tmp_path):
    path = save(tmp_path / "a.npy", np.arange(100_000).reshape(-1, 10))
    with WebServer(tmp_path) as web:
        dataset = hr.npy(f"{web.url}/a.npy").batch(4)
        web.sent.clear()
        assert dataset[500][:, 0].tolist() == [20_000, 20_010, 20_020, 20_030]
        assert web.sent == [("a.npy", 128 + 160_000, 128 + 160_320)]
        save(path, np.zeros((10_000, 10), np.int64))
        with pytest.raises(hr.FailedPrecondition, match=r"a\.npy was replaced"):
            dataset[500]


def test_ctrl_c_ends_the_wait_for_a_header(tmp_path):
    save(tmp_path / "a.npy", np.arange(1000))
    script = """
        import signal, sys, headrace
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        headrace.npy(sys.argv[1])
    """
    with WebServer(tmp_path) as web:
        web.fault = lambda number: ("stall", 10)  # The listing's one byte arrives.
        with start_script(tmp_path, script, f"{web.url}/a.npy") as process:
            wait_until(lambda: web.stalled)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=10)[1].splitlines()[-1] == "KeyboardInterrupt"


def test_a_huge_file_is_not_loaded(tmp_path):
    array = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.uint8, (2**23, 2**10))
    array[-1] = 7
    script = """
        import re
        import headrace as hr
        [row] = hr.Loader(hr.npy("a.npy").skip(2**23 - 1))
        print(row.sum(), re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1])
    """
    total, peak_kib = map(
        int, run_script(tmp_path, script.replace("a.npy", str(array.filename))).split()
    )
    assert total == 7 * 2**10 and peak_kib < 2**19


def test_a_state_resumes_only_on_the_same_files(tmp_path):
    shards(tmp_path)

    def loader():
        return hr.Loader(hr.npy(tmp_path).shuffle().batch(3))

    with loader() as first:
        batches = iter(first)
        assert len([*itertools.islice(batches, 2)]) == 2
        state, rest = first.state_dict(), plain(list(batches))
    with loader() as second:
        second.load_state_dict(state)
        assert plain(list(second)) == rest
    save(tmp_path / "2.npy", np.zeros((1, 3), np.int32))
    with pytest.raises(hr.InvalidArgument, match=r"2\.npy has changed"):
        loader().load_state_dict(state)
    (tmp_path / "2.npy").rename(tmp_path / "2b.npy")
    with pytest.raises(hr.InvalidArgument, match=r"file list differs at .*2b\.npy"):
        loader().load_state_dict(state)


def test_a_file_that_is_cut_short_between_reads_is_an_error(tmp_path):
    path = save(tmp_path / "a.npy", np.arange(100_000))
    dataset = hr.npy(path)
    assert dataset[0] == 0
    os.truncate(path, 200)
    with pytest.raises(hr.DataError, match=r"a\.npy: it has 200 bytes"):
        dataset[99_999]


def test_a_file_that_is_cut_short_during_a_read_is_an_error(tmp_path):
    script = """
        import faulthandler, os, sys
        import numpy as np
        import headrace as hr
        for attempt in range(20):
            if attempt == 5:
                faulthandler.enable()
            np.lib.format.open_memmap(sys.argv[1], "w+", np.uint8, (64, 2**20))
            with hr.Loader(hr.npy(sys.argv[1]).repeat().batch(16)) as loader:
                try:
                    for _ in loader:
                        os.truncate(sys.argv[1], 200)
                except hr.DataError as error:
                    print("a.npy" in str(error))
    """
    with start_script(tmp_path, script, str(tmp_path / "a.npy")) as process:
        assert process.communicate(timeout=100)[0].split() == ["True"] * 20


def replacing(old, new):
    return lambda content: content.replace(old, new.ljust(len(old)))


@pytest.mark.parametrize(
    ("array", "change", "words"),
    [
        (np.array([{}, []], object), bytes, "Python objects"),
        (np.zeros(2, [("shape", "i4"), ("b", "f4")]), bytes, "structured"),
        (np.zeros(2, "M8[s]"), bytes, r"dtype, '<M8\[s\]', is not supported"),
        (np.zeros(2, "V2"), bytes, r"dtype, '\|V2', is not supported"),
        (np.zeros((2, 3), order="F"), bytes, "Fortran order.*ascontiguousarray"),
        (np.float32(1), bytes, "single value"),
        (np.zeros((2, 4), np.int32), bytes, r"int32\[4\], but those of .*a\.npy are int32\[3\]"),
        (np.zeros((2, 3)), bytes, r"float64\[3\], but those of"),
        (np.arange(9), lambda content: content[:-1], "truncated: it has 199 bytes"),
        (np.arange(9), lambda content: content[:40], "truncated within its header"),
        (np.arange(9), lambda content: content * 2, "more than one array"),
        (np.arange(9), lambda content: content[128:], "no .npy header"),
        (np.arange(9), lambda content: b"", "no .npy header"),
        (np.arange(9), lambda content: b"PK\3\4" + content, "npz archive"),
        (np.arange(9), gzip.compress, "compressed.*unpack it"),
        (np.arange(9), replacing(b"Y\1", b"Y\4"), "version, 4, is unknown"),
        (np.arange(9), replacing(b"(9,), }", b"(-9,),}"), "no valid 'shape'"),
        (np.arange(9), replacing(b"(9,), }" + b" " * 20, b"(9,%d)}" % 2**62), "impossible shape"),
        (np.arange(9), replacing(b"descr", b"dtype"), "no 'descr'"),
        (np.arange(9), replacing(b"False", b"0"), "no 'fortran_order'"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, array, change, words):
    save(tmp_path / "a.npy", np.zeros((1, 3), np.int32))
    path = save(tmp_path / "b.npy", array)
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(hr.DataError, match=rf"npy: .*b\.npy.*{words}"):
        hr.npy(tmp_path)


def test_damage_anywhere_in_a_header_gives_rows_or_an_error(tmp_path):
    path = save(tmp_path / "a.npy", np.array([["ab", "c"]] * 3))
    intact, refused = path.read_bytes(), 0
    for place, byte in itertools.product(range(72), b"\0\xff9(),'"):
        path.write_bytes(intact[:place] + bytes([byte]) + intact[place + 1 :])
        try:
            assert hr.npy(path)[2].tolist() == ["ab", "c"]
        except hr.DataError as error:
            refused += "a.npy" in str(error)
    assert refused > 200
