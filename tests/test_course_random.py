"""Random pipelines go through random changes of course, and give every token once in each pass."""

import collections
import copy
import os
import random

import numpy as np
import pytest

import headrace as hr
from course_support import NAMES, Corpus, Run

SEEDS = range(int(os.environ.get("COURSE_SEEDS", "10")))
SHAPES = ("indexed", "lanes after an index", "mix in lanes", "packed inputs", "streamed")
# What a run cannot do at some steps. The test then takes the cure that the error names.
HELD = "give that input the weight 0 now"

pytestmark = pytest.mark.filterwarnings("ignore:.*(one lane|will be idle):RuntimeWarning")


def take_changed(run, before, dataset, steps, ranks):
    """Goes on with the pipeline `before` for as long as the change must wait."""
    while True:
        try:
            return run.take(dataset, steps, ranks)
        except hr.InvalidArgument as error:
            if "a later state will do" not in str(error):
                raise
        assert run.take(before, 1, allow_changes=False)


def same(sample):
    return sample


def keeps(sample):
    return sample["ids"][0] % 7 != 0


def as_array(sample):
    return {"ids": np.asarray(sample["ids"])}


class Job:
    """A pipeline and its settings, which `change` alters."""

    def __init__(self, root, shape, rng):
        self.shape, self.rng = shape, rng
        self.is_mix = shape in SHAPES[2:4] or (shape != "streamed" and rng.random() < 0.75)
        kinds = {
            "indexed": ["tokens"],
            "lanes after an index": ["jsonl", "tokens"],
            "streamed": ["gzip", "splits"],
        }.get(shape, ["jsonl", "gzip", "splits", "tokens"])
        self.corpora = {}
        for name in NAMES if self.is_mix else NAMES[:1]:
            sizes = [rng.randint(3, 40) for _ in range(rng.randint(1, 4))]
            self.corpora[name] = Corpus(root, name, rng.choice(kinds), *sizes)
        self.passes = {name: rng.choice([1, 1, 2]) for name in self.corpora}
        self.windows = {name: rng.choice([None, 3, 8, 1000]) for name in self.corpora}
        self.weights = {name: rng.randint(1, 5) for name in [*self.corpora][: rng.randint(2, 4)]}
        self.schedule = None
        self.maps = collections.Counter()
        self.length, self.size = rng.randint(3, 12), rng.randint(1, 4)
        self.by = "ids" if shape == "mix in lanes" and rng.random() < 0.7 else None
        self.filters = shape in SHAPES[1:3] and rng.random() < 0.25
        self.ending = rng.choice([*["pack"] * 4, "whole", "shuffled rows", "buckets", "padded"])
        self.nests = self.is_mix and shape in SHAPES[:2] and rng.random() < 0.2
        self.late = set()  # The tokens of files that came when a pass of their input may be over.

    def _mapped(self, dataset, place):
        for _ in range(self.maps[place]):
            dataset = dataset.map(same)
        return dataset

    def _input(self, name):
        dataset = self._mapped(self.corpora[name].dataset(), name)
        if self.windows[name]:
            dataset = dataset.shuffle(window=self.windows[name])
        if self.passes[name] > 1:
            dataset = dataset.repeat(self.passes[name])
        if self.shape == "packed inputs":
            return dataset.pack("ids", self.length, outputs=["ids"])
        # Without `by`, a mix of indexed inputs would be indexed.
        return dataset.filter(bool) if self.shape == "mix in lanes" and not self.by else dataset

    def dataset(self):
        dataset = self._input(NAMES[0])
        if self.is_mix:
            weights = {0: self.weights} | (self.schedule or {})
            inputs = {name: self._input(name) for name in self.weights}
            dataset = hr.mix(inputs, weights, stop="all", by=self.by)
        if self.nests:
            dataset = hr.mix({"all": dataset})
        dataset = self._mapped(dataset.filter(keeps) if self.filters else dataset, "mixed")
        if self.shape in ("indexed", "packed inputs"):
            return dataset.batch(self.size)
        if self.ending == "padded":
            return dataset.map(as_array).padded_batch(self.size)
        if self.ending == "buckets":
            return dataset.map(as_array).bucket_by_length("ids", [3, 8], 3, window=12)
        if self.ending == "whole":
            dataset = dataset.pack("ids", self.length, split=False, too_long="split", window_rows=5)
        else:
            dataset = dataset.pack("ids", self.length)
        if self.ending == "shuffled rows":
            dataset = dataset.shuffle(window=4)
        return self._mapped(dataset, "rows").batch(self.size)

    def change(self):
        rng = self.rng
        kinds = ["files", "map", "length", "size"] + ["weights", "add", "drop"] * self.is_mix
        kind, name = rng.choice(kinds), rng.choice([*self.corpora])
        if kind == "files":
            for _ in range(rng.randint(1, 2)):
                self.late.update(self.corpora[name].add_file(rng.randint(1, 20)))
        elif kind == "map":
            self.maps[rng.choice([name, "mixed", "rows"])] = rng.randrange(3)
        elif kind == "length" and (self.ending != "shuffled rows" or self.shape == "packed inputs"):
            self.length = rng.randint(3, 12)
        elif kind == "size":
            self.size = rng.randint(1, 4)
        elif kind == "drop" and len(self.weights) > 1:
            self.weights.pop(name, None)
        elif kind in ("add", "weights"):
            self.weights[name] = rng.choice([0, 1, 2, 9])
        if not any(self.weights.values()):
            self.weights[next(iter(self.weights))] = 1
        later = {name: rng.randint(1, 4) for name in self.weights}
        self.schedule = {rng.randint(5, 150): later} if rng.random() < 0.2 else None

    def check(self, tokens):
        counts = collections.Counter(tokens)
        if self.filters:
            with hr.Loader(
                hr.mix([c.dataset() for c in self.corpora.values()], stop="all").filter(keeps),
                workers=0,
            ) as all_kept:
                kept = {int(token) for sample in all_kept for token in sample["ids"]}
        for name, corpus in self.corpora.items():
            for token in corpus.tokens:
                most = self.passes[name] if not self.filters or token in kept else 0
                least = min(1, most) if token in self.late else most
                assert least <= counts.pop(token, 0) <= most, (name, token)
        assert not counts


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("seed", SEEDS)
def test_every_token_comes_once_in_each_pass(tmp_path, shape, seed):
    rng = random.Random(f"{shape} {seed}")
    job = Job(tmp_path, shape, rng)
    can_ask = shape != "streamed" and not all(c.kind != "jsonl" for c in job.corpora.values())
    run = Run(seed=seed, **({"lanes": rng.randint(1, 4)} if can_ask and rng.random() < 0.7 else {}))
    run.take(last := job.dataset(), rng.randint(1, 6), rng.randint(1, 3))
    for _ in range(rng.randint(1, 5)):
        before = dict(job.weights)
        for _ in range(rng.randint(1, 3)):
            job.change()
        steps, ranks = rng.choice([0, 1, 2, 5, 12]), rng.randint(1, 3)
        try:
            take_changed(run, last, job.dataset(), steps, ranks)
        except hr.InvalidArgument as error:
            assert HELD in str(error)
            job.weights, job.schedule = dict.fromkeys(before, 0) | job.weights, None
            take_changed(run, last, job.dataset(), steps, ranks)
        last = job.dataset()
        if rng.random() < 0.3:
            # The state needs no flag now, and gives the same batches to any number of ranks.
            other = copy.deepcopy(run)
            whole = other.take(job.dataset(), 4, allow_changes=False)
            parts = [run.take(job.dataset(), 2, allow_changes=False) for _ in range(2)]
            assert parts[0] + parts[1] == whole and run.state == other.state
    job.weights, job.schedule = dict.fromkeys(job.corpora, 1), None
    take_changed(run, last, job.dataset(), None, rng.randint(1, 3))
    job.check(run.tokens)
