"""A record of many values takes a small multiple of its size, and reads as a small one does."""

import gzip
import json
import random

import numpy as np
import pytest

import headrace as hr
from support import plain, read, run_script
from tfrecord_support import framed, part

pytestmark = pytest.mark.filterwarnings("ignore:there are 2 workers")

MANY = 20_000  # More values than are left unpacked.


def write_lines(path, values):
    path.write_text("".join(f"{json.dumps(value)}\n" for value in values))
    return hr.jsonl(path)


def random_value(rng, depth=0):
    if depth < 3 and rng.random() < 0.5:
        items = [random_value(rng, depth + 1) for _ in range(rng.randrange(4))]
        return items if rng.random() < 0.5 else {f"é{i}": item for i, item in enumerate(items)}
    numbers = [rng.randrange(-(2**63), 2**63), rng.randrange(-9, 9), rng.random(), 2**64 - 1]
    return rng.choice([None, True, False, "", "é\n" * rng.randrange(99), float("inf"), *numbers])


def test_a_line_of_many_values_is_what_json_loads_gives(tmp_path, service):
    rng = random.Random(0)
    items = [random_value(rng) for _ in range(MANY)]
    values = [items, {"first": 1, "items": items, "last": [[2]]}, dict(enumerate(items))]
    dataset = write_lines(tmp_path / "a.jsonl", values)
    expected = json.loads(json.dumps(values))
    assert plain(read(dataset, lanes=1)) == expected
    assert plain(read(dataset.map(lambda value: value), service=service, lanes=1)) == expected


def test_a_key_that_comes_again_among_many_keeps_its_place(tmp_path):
    pairs = ", ".join(f'"{i % (MANY - 5)}": [{i}]' for i in range(MANY))
    (tmp_path / "a.jsonl").write_text(f'{{{pairs}}}\n{{"x": {10**30}, {pairs}, "x": 1}}\n')
    with hr.Loader(hr.jsonl(tmp_path / "a.jsonl").skip_errors(), lanes=1) as loader:
        [value] = loader
    assert list(value.items()) == list(json.loads(f"{{{pairs}}}").items())


@pytest.mark.parametrize("is_from_python", [False, True])
def test_long_lists_are_batched_padded_and_packed_as_short_ones(tmp_path, service, is_from_python):
    lists = [list(range(MANY)), list(range(-5, 0)), list(range(MANY))]
    dataset = write_lines(tmp_path / "a.jsonl", [{"ids": ids, "x": [*ids, 0.5]} for ids in lists])
    dataset = dataset.map(dict) if is_from_python else dataset
    options = {"service": service, "lanes": 1}
    [padded] = read(dataset.padded_batch(3), **options)
    assert padded["ids"].tolist() == [ids + [0] * (MANY - len(ids)) for ids in lists]
    assert (padded["x"].dtype, padded["x"][0, -2:].tolist()) == (np.float64, [MANY - 1, 0.5])
    [row] = read(dataset.pack("ids", 2 * MANY + 5), **options)
    assert row["ids"].tolist() == [n for ids in lists for n in ids]
    buckets = read(dataset.bucket_by_length("ids", [10], [2, 2]), **options)
    assert sorted(batch["ids"].shape for batch in buckets) == [(1, 5), (2, MANY)]
    [stacked] = read(dataset.take(1).batch(1), **options)
    assert plain(stacked["ids"]) == [[n] for n in lists[0]]


def test_long_lists_of_ints_and_of_floats_are_padded_together(tmp_path):
    lists = [[-0.5] * MANY, [7] * MANY]
    [batch] = read(write_lines(tmp_path / "a.jsonl", lists).padded_batch(2), lanes=1)
    assert (batch.dtype, batch.tolist()) == (np.float64, lists)
    with pytest.raises(hr.DataError, match=str(2**60 + 1)):
        read(write_lines(tmp_path / "b.jsonl", [*lists, [2**60 + 1] * MANY]).padded_batch(3))


def test_an_example_of_many_values(tmp_path):
    steps = part(1, part(3, part(1, b"\x01\x02"))) + part(1, part(1, part(1, b"ab")))
    strings = part(1, part(1, b"x") * MANY)
    record = part(1, part(1, part(1, b"a") + part(2, strings)))
    record += part(2, part(1, part(1, b"b") + part(2, steps * MANY)))
    (tmp_path / "a.tfrecord").write_bytes(framed([record, part(1, part(1, b"") * (2**20 + 1))]))
    with hr.Loader(hr.tfrecord(tmp_path / "a.tfrecord").parse_example().take(1)) as loader:
        assert plain(list(loader)) == [{"a": [b"x"] * MANY, "b": [[1, 2], [b"ab"]] * MANY}]
    with pytest.raises(hr.DataError, match="more than 1048576 features"):
        read(hr.tfrecord(tmp_path / "a.tfrecord").parse_example())


SIZE = 4_000_000
PEAK = """
import re, sys
import headrace as hr

def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])

list(hr.Loader(hr.range(1)))
before = peak()
with hr.Loader(eval(sys.argv[1]), lanes=1) as loader:
    print(len(next(iter(loader))), peak() - before)
"""
# Each one's pipeline, its file, and the length of its first sample.
RECORDS = {
    "numbers": ("jsonl(PATH)", lambda: b"[" + b"0," * (SIZE // 2) + b"0]\n0\n", SIZE // 2 + 1),
    "tokens": (
        "jsonl(PATH).pack('ids', 2**16)",
        lambda: b'{"ids": [' + b"7," * (SIZE // 2) + b"0]}\n",
        3,
    ),
    "short lists": (
        "jsonl(PATH)",
        lambda: b"[" + b",".join([b"[" + b'"a",null,' * 44 + b"0]"] * (SIZE // 400)) + b"]\n0\n",
        SIZE // 400,
    ),
    "cells": (
        "csv(PATH, skip_rows=0).skip_errors(1)",
        lambda: b"a,b\n" + b"," * 4 * SIZE + b"x\n1,2\n",
        2,
    ),
    "strings": (
        "tfrecord(PATH).parse_example()",
        lambda: framed([part(1, part(1, part(2, part(1, b"\n\0" * (SIZE // 2)))))]),
        1,
    ),
}


@pytest.mark.parametrize("kind", RECORDS)
def test_a_record_takes_a_small_multiple_of_its_size(tmp_path, kind):
    source, make, expected = RECORDS[kind]
    (tmp_path / "a").write_bytes(make())
    source = "hr." + source.replace("PATH", repr(str(tmp_path / "a")))
    length, added = map(int, run_script(tmp_path, PEAK, source).split())
    assert length == expected
    # An element for each value would take over 50 times the size.
    assert added < 40 * SIZE


@pytest.mark.parametrize("source", [hr.text_lines, hr.jsonl])
def test_an_oversized_line_is_refused_before_its_end_or_passed_over(tmp_path, source):
    whole = gzip.compress(b"1\n" + b"7" * 2**24 + b"\n3\n4\n")
    (tmp_path / "whole.gz").write_bytes(whole)
    (tmp_path / "cut.gz").write_bytes(whole[: len(whole) // 2])
    with pytest.raises(hr.DataError, match="line 2 at byte 2: the line has more than 1000 bytes"):
        read(source(tmp_path / "cut.gz", max_record_bytes=1000))
    dataset = source(tmp_path / "whole.gz", max_record_bytes=1000).skip_errors()
    with hr.Loader(dataset, lanes=1) as loader:
        samples = iter(loader)
        first, state = next(samples), loader.state_dict()
    with hr.Loader(dataset, lanes=1) as loader:
        loader.load_state_dict(state)
        assert [*map(int, [first, *loader])] == [1, 3, 4]
