"""Files of records with an index: their batches, and when they get one."""

import gzip
import json
import os
import random

import pytest

import headrace as hr
from conformance import data
from storage_servers import WebServer
from support import plain, read

FORMATS = {
    "txt": (hr.text_lines, data.text_file),
    "jsonl": (hr.jsonl, data.jsonl_file),
    "json": (hr.json, data.json_file),
    "csv": (hr.csv, data.csv_file),
    "tfrecord": (hr.tfrecord, data.tfrecord_file),
    "tar": (hr.webdataset, data.webdataset_file),
}
PARTS = (range(300), range(0), range(300, 301), range(301, 560))


def numbers(folder, counts=(30, 1, 69)):
    first = 0
    for part, count in enumerate(counts):
        lines = "".join(f"{n}\n" for n in range(first, first + count))
        (folder / f"{part}.jsonl").write_text(lines)
        first += count
    return folder / "*.jsonl"


def rows(loader):
    return [n for batch in loader for n in batch.tolist()]


@pytest.mark.parametrize("extension", FORMATS)
def test_local_files_have_a_length_an_order_and_a_global_shuffle(tmp_path, extension):
    source, write = FORMATS[extension]
    for number, records in enumerate(PARTS):
        (tmp_path / f"{number}.{extension}").write_bytes(write(records))
    streamed = read(source(tmp_path, index=False), lanes=1)
    dataset = source(tmp_path)
    assert len(dataset) == len(streamed) == 560
    assert read(dataset) == streamed
    assert [plain(dataset[i]) for i in (0, 300, 301, -1)] == [
        streamed[i] for i in (0, 300, 301, -1)
    ]
    assert read(dataset.shuffle()) == [streamed[i] for i in read(hr.range(560).shuffle())]
    assert len(hr.Loader(dataset.batch(7), rank=1, world_size=2)) == 40


@pytest.mark.parametrize("seed", range(12))
def test_an_index_finds_the_lines_and_errors_that_a_stream_does(tmp_path, seed, caplog):
    """A third of these files are large enough to be scanned in parts."""
    rng = random.Random(seed)
    end = rng.choice([b"\n", b"\r\n", b"\r"])
    sizes = [0, 0, 1, 7, 300] + [70_000, 70_000, 5 << 20] * (seed % 3 == 0)
    lines = [b"%d" % n + b"x" * size if size else b"" for n, size in enumerate(
        rng.choices(sizes, [40, 40, 40, 40, 40, 40, 40, 1][: len(sizes)], k=400)
    )]  # fmt: skip
    bad = rng.randrange(300, 400)
    lines[bad] = b"\xff"
    path = tmp_path / "a.txt"
    path.write_bytes(rng.choice([b"", b"\xef\xbb\xbf"]) + end.join(lines) + end * (seed % 2))
    keep_blank = seed % 4 == 1
    streamed = hr.text_lines(path, keep_blank=keep_blank, split_bytes=None).skip_errors()
    dataset = hr.text_lines(path, keep_blank=keep_blank)
    assert read(dataset.skip_errors(), lanes=None, workers=0).count("") == (
        lines.count(b"") if keep_blank else 0
    )
    assert sorted(read(dataset.skip_errors())) == sorted(read(streamed))
    with pytest.raises(hr.DataError, match=rf"a\.txt, line {bad + 1} at byte \d+: it is not UTF-8"):
        read(dataset.shuffle())


def test_each_rank_reads_only_its_own_records(tmp_path):
    (tmp_path / "a.jsonl").write_text("0\n1\noops\n3\n4\n5\n6\n7\n")
    dataset = hr.jsonl(tmp_path).batch(2)
    assert plain(read(dataset, rank=0, world_size=2)) == [[0, 1], [4, 5]]
    with pytest.raises(hr.DataError, match="line 3"):
        read(dataset, rank=1, world_size=2)


def test_lanes_and_sharding_ask_for_lanes_unless_the_source_has_decided(tmp_path):
    pattern = numbers(tmp_path, (4, 4))
    in_lanes = [0, 1, 4, 5, 2, 3, 6, 7]
    for options in {"lanes": 2}, {"sharding": "file"}:
        assert rows(hr.Loader(hr.jsonl(pattern).batch(2), **options)) == in_lanes
        assert rows(hr.Loader(hr.jsonl(pattern, index=True).batch(2), **options)) == [*range(8)]
    for options in {"index": False}, {"split_bytes": None}:
        assert rows(hr.Loader(hr.jsonl(pattern, **options).batch(2))) == in_lanes
    with pytest.raises(hr.InvalidArgument, match="jsonl: split_bytes"):
        hr.jsonl(pattern, index=True, split_bytes=100)
    with pytest.raises(TypeError, match="jsonl: index"):
        hr.jsonl(pattern, index="yes")


@pytest.mark.parametrize("pack", [gzip.compress, lambda text: text.decode().encode("utf-16")])
def test_one_file_that_cannot_seek_leaves_all_without_an_index(tmp_path, pack):
    pattern = numbers(tmp_path)
    (tmp_path / "1.jsonl").write_bytes(pack(b"30\n"))
    with pytest.raises(TypeError, match="index=True"):
        len(hr.jsonl(pattern))
    assert sorted(read(hr.jsonl(pattern))) == [*range(100)]


def test_more_than_16_gib_are_not_indexed_by_default(tmp_path):
    pattern = numbers(tmp_path)
    os.truncate(tmp_path / "2.jsonl", 16 << 30)
    with pytest.raises(TypeError, match="index=True"):
        len(hr.jsonl(pattern))


def test_no_loader_can_make_held_out_samples_overlap(tmp_path):
    dataset = hr.jsonl(numbers(tmp_path))
    shuffled = dataset.shuffle()
    for first, second in dataset.split(0.2), (shuffled.skip(20), shuffled.take(20)):
        assert sorted(read(first) + read(second, lanes=1)) == [*range(100)]
        assert sorted(read(first, sharding="file") + read(second)) == [*range(100)]


def test_the_inputs_of_a_mix_get_an_index(tmp_path):
    dataset = hr.jsonl(numbers(tmp_path))
    mixes = [hr.mix([each.shuffle(), hr.range(-50, 0)]) for each in (dataset, hr.range(100))]
    assert read(mixes[0]) == read(mixes[1])


def test_a_pool_gives_the_same_batches(tmp_path, service):
    dataset = hr.jsonl(numbers(tmp_path)).shuffle().map(lambda n: -n).batch(8)
    assert plain(read(dataset, service=service)) == plain(read(dataset, workers=0))


@pytest.mark.parametrize("extension", FORMATS)
def test_urls_get_an_index_only_when_asked(tmp_path, extension):
    source, write = FORMATS[extension]
    (tmp_path / f"a.{extension}").write_bytes(write(range(40)))
    with WebServer(tmp_path) as server:
        url = f"{server.url}/a.{extension}"
        with pytest.raises(TypeError, match="index=True"):
            len(source(url))
        assert read(source(url, index=True).shuffle()) == read(source(tmp_path).shuffle())


def test_a_record_above_the_limit_is_bad_and_its_neighbours_are_not(tmp_path):
    (tmp_path / "a.txt").write_text(f"a\n{'x' * (5 << 20)}\nb\n{'y' * 2000}\nc\n")
    assert [len(line) for line in read(hr.text_lines(tmp_path))] == [1, 5 << 20, 1, 2000, 1]
    limited = hr.text_lines(tmp_path, max_record_bytes=1000)
    assert read(limited.skip_errors()) == ["a", "b", "c"]
    for index, line in (1, 2), (3, 4):
        with pytest.raises(hr.DataError, match=f"line {line} .*max_record_bytes"):
            limited[index]


@pytest.mark.parametrize("extension", ["jsonl", "json", "csv", "tfrecord", "tar"])
def test_a_truncated_file_is_refused_before_the_first_batch(tmp_path, extension):
    source, write = FORMATS[extension]
    cut = 30_000 if extension == "tar" else -5
    (tmp_path / f"a.{extension}").write_bytes(write(range(30))[:cut])
    with pytest.raises(hr.DataError, match=rf"a\.{extension}.*truncated"):
        hr.Loader(source(tmp_path).skip_errors())


def test_a_state_resumes_with_other_ranks_and_refuses_other_files(tmp_path):
    pattern = numbers(tmp_path)
    loader = hr.Loader(hr.jsonl(pattern).shuffle().batch(4), rank=0, world_size=2)
    next(iter(loader))
    state = json.loads(json.dumps(loader.state_dict()))
    resumed = hr.Loader(hr.jsonl(pattern).shuffle().batch(5))
    resumed.load_state_dict(state)
    assert rows(resumed) == read(hr.range(100).shuffle())[8:]

    with pytest.raises(hr.InvalidArgument, match=r"was jsonl\(index=True\) and is now jsonl"):
        hr.Loader(hr.jsonl(pattern, index=False).shuffle().batch(4)).load_state_dict(state)
    (tmp_path / "1.jsonl").write_text("30\n100\n")
    with pytest.raises(hr.InvalidArgument, match=r"differs at .*1\.jsonl"):
        hr.Loader(hr.jsonl(pattern).shuffle().batch(4)).load_state_dict(state)


@pytest.mark.parametrize("index", [None, True])
@pytest.mark.parametrize("steps", [0, 3, 26, 27])
def test_a_state_in_lanes_finishes_its_epoch_so_and_the_next_has_the_index(tmp_path, index, steps):
    pattern = numbers(tmp_path)

    def loader(index):
        made = hr.Loader(hr.jsonl(pattern, index=index).shuffle().batch(4), seed=3)
        made.set_epoch(5)
        return made

    batches = iter(before := loader(False))
    for _ in range(steps):
        next(batches, None)
    state = before.state_dict()
    (resumed := loader(index)).load_state_dict(state)
    if state["step"]:
        (again := loader(index)).load_state_dict(resumed.state_dict())
        assert rows(resumed) == rows(again) == rows(batches)
    (fresh := loader(index)).set_epoch(6 if steps else 5)
    assert rows(resumed) == rows(fresh)
    assert (len(resumed), resumed.state_dict()) == (25, fresh.state_dict())


def test_a_refused_state_in_lanes_leaves_the_loader_where_it_was(tmp_path):
    pattern = numbers(tmp_path)
    other = hr.Loader(hr.jsonl(pattern, index=False).batch(4), seed=1)
    loader = hr.Loader(hr.jsonl(pattern).batch(4))
    batches = iter(loader)
    next(batches), next(batches)
    state = loader.state_dict()
    with pytest.raises(hr.InvalidArgument, match="seed"):
        loader.load_state_dict(other.state_dict())
    assert loader.state_dict() == state
    assert rows(loader) == [*range(8, 100)]
