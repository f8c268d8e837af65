"""Ranks share a job unless a value in their stages differs, and then that value is named."""

import argparse
import enum
import io
import os
import subprocess
import sys

import numpy as np
import pytest

import headrace as hr
from headrace._code.bundle import Bundler
from headrace._code.differences import describe, summarize
from headrace._code.old_pickles import Unpickler
from headrace._code.sorted_sets import SortingPickler
from support import wait_until

SETS = """
import dataclasses, enum, hashlib, pathlib
import headrace as hr, helper
from headrace._code.bundle import Bundler

class Colour(enum.Enum):
    RED, GREEN, BLUE, GREY = range(4)
@dataclasses.dataclass(frozen=True)
class Word:
    text: str
class Tags(set):
    pass

words = set("abcdefghi")
held = {"nested": [frozenset(words), {(w, 1) for w in words}, {frozenset({w, "z"}) for w in words}],
        "others": ({*Colour}, {*map(Word, words)}, Tags(words)),
        "mixed": {*map(pathlib.Path, words), None, 2}}
stage = lambda i: (i in {"x", "y", "z", "w"}, words, held, helper.STOP)
bundle = Bundler().pack(hr.range(1).map(stage)._functions, "shared")
print(hashlib.sha256(b"".join(bytes(each) for each in bundle.constants[1:5])).hexdigest())
"""


def test_sets_pickle_alike_under_any_hash_seed(tmp_path):
    (tmp_path / "script.py").write_text(SETS)
    (tmp_path / "helper.py").write_text("STOP = {'en': set('the quick brown fox')}")
    digests = {
        subprocess.check_output(
            [sys.executable, "script.py"], cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "123"
    }
    assert len(digests) == 1


class Node:
    def __init__(self):
        self.neighbours = set()


class Kind(enum.Enum):
    ONE, TWO = range(2)


def test_sorted_sets_keep_their_items_identity_and_cycles():
    shared, one, other = {3, "a", (1, "b"), (1, 2), None, Kind.TWO}, Node(), Node()
    one.neighbours |= {one, other}
    frozen = frozenset({other})
    other.neighbours = frozen
    SortingPickler(file := io.BytesIO()).dump([shared, shared, one.neighbours, frozen])
    first, second, neighbours, frozen = Unpickler(io.BytesIO(file.getvalue())).load()
    assert first == shared and first is second and type(frozen) is frozenset
    assert sorted(node.neighbours is neighbours for node in neighbours) == [False, True]
    assert all(node.neighbours == frozen for node in frozen)


def stages(rank, what):
    args = argparse.Namespace(length=9, local_rank=rank if what == "args" else 0)
    table = {"rows": np.arange(5000) + (rank if what == "array" else 0), "words": set("abcdef")}
    many = [*range(100_000), rank if what == "list" else 0]

    def encode(sample):
        return {"ids": [sample, len(many), len(table)] * args.length}

    return hr.range(500).map(encode).pack("ids", 16)


@pytest.mark.parametrize(
    ("what", "named"),
    [
        ("args", "map(encode) -> args.local_rank"),
        ("array", "map(encode) -> table['rows']"),
        ("list", "map(encode) -> many"),
    ],
)
def test_only_the_value_that_differs_is_named(what, named):
    ranks = [stages(rank, what)._functions for rank in range(2)]
    summaries = [summarize(each, Bundler().pack(each, "shared")) for each in ranks]
    assert describe(*summaries) == named
    assert len(summaries[0]) < 16_384


def test_any_bytes_can_be_described():
    assert "more" in describe(bytes(range(256)) * 999, b"".join(b"%d\n" % n for n in range(9)))


def test_ranks_on_a_service_are_told_why_they_do_not_share(cluster, capfd):
    cluster.start(workers=1)
    options = {"service": cluster.address, "world_size": 2}
    with (
        hr.Loader(stages(0, "args"), rank=0, **options) as first,
        hr.Loader(stages(1, "args"), rank=1, **options) as second,
    ):
        for loader in first, second:
            next(iter(loader))
        wait_until(lambda: first.stats()["unshared"] and second.stats()["unshared"])
        assert (
            "ranks 0 and 1 differ in map(encode) -> args.local_rank," in first.stats()["unshared"]
        )
    assert capfd.readouterr().err.count("args.local_rank") == 2
