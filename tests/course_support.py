"""Corpora in which no token occurs twice, and runs of several ranks, for changes of course."""

import collections
import contextlib
import gzip
import itertools
import json
import random

import numpy as np

import headrace as hr
from support import plain

ROW = 4  # The tokens in a window of a token file.
NAMES = ("web", "code", "books", "math", "wiki")
INPUT_SPAN = 1_000_000
_FILE_SPAN = 10_000
_ENDINGS = {"tokens": ".bin", "jsonl": ".jsonl", "gzip": ".jsonl.gz", "splits": ".json"}


def input_of(token):
    return NAMES[token // INPUT_SPAN]


def shares(tokens):
    counts = collections.Counter(map(input_of, tokens))
    return {name: count / len(tokens) for name, count in counts.items()}


def read_split(path):
    with open(path) as file:
        return [{"ids": ids} for ids in json.load(file)]


class Corpus:
    """A folder of one input's files. `kind` is one of _ENDINGS. No token is 0."""

    def __init__(self, root, name, kind, *documents, lengths=(1, 2, 3, 5, 9, 14)):
        self.folder, self.name, self.kind = root / name, name, kind
        self._lengths = [ROW] if kind == "tokens" else lengths
        self.files = []  # The tokens of each.
        self.folder.mkdir()
        for count in documents:
            self.add_file(count)

    def add_file(self, count):
        """Its name sorts anywhere among the others. Returns its tokens."""
        rng = random.Random(f"{self.name} {len(self.files)}")
        first = NAMES.index(self.name) * INPUT_SPAN + len(self.files) * _FILE_SPAN + 1
        ends = [*itertools.accumulate(rng.choices(self._lengths, k=count), initial=first)]
        documents = [[*range(*bounds)] for bounds in itertools.pairwise(ends)]
        lines = "".join(json.dumps({"ids": ids}) + "\n" for ids in documents).encode()
        content = {
            "tokens": np.arange(first, ends[-1], dtype=np.int64).tobytes(),
            "jsonl": lines,
            "gzip": gzip.compress(lines, compresslevel=0, mtime=0),
            "splits": json.dumps(documents).encode(),
        }[self.kind]
        (self.folder / f"{rng.getrandbits(32):08x}{_ENDINGS[self.kind]}").write_bytes(content)
        self.files.append(range(first, ends[-1]))
        return self.files[-1]

    @property
    def tokens(self):
        return [*itertools.chain(*self.files)]

    def dataset(self):
        pattern = str(self.folder / f"*{_ENDINGS[self.kind]}")
        if self.kind == "tokens":
            return hr.tokens(pattern, length=ROW, dtype="int64")
        if self.kind == "splits":
            return hr.from_splits(pattern, read_split)
        return hr.jsonl(pattern, index=self.kind == "jsonl")


def tokens_in(batch, valid):
    return [token for token in np.ravel(batch["ids"][:valid]).tolist() if token]


class Run:
    """Takes steps on all ranks of one job after another, and keeps their tokens and state."""

    def __init__(self, **options):
        self.options = {"workers": 0, "last_step": "pad"} | options
        self.state, self.changes, self.tokens, self.stats = None, [], [], {}

    def take(self, dataset, steps=None, world_size=1, allow_changes=True):
        """Returns the new tokens. Without `steps` it goes on to the epoch's end."""
        with contextlib.ExitStack() as stack:
            loaders = [
                stack.enter_context(
                    hr.Loader(dataset, rank=rank, world_size=world_size, **self.options)
                )
                for rank in range(world_size)
            ]
            for loader in loaders if self.state else ():
                self.changes = loader.load_state_dict(self.state, allow_changes=allow_changes)
            taken, state = [], loaders[0].state_dict()
            for batches in itertools.islice(zip(*loaders, strict=True), steps):
                for batch, loader in zip(batches, loaders, strict=True):
                    taken += tokens_in(batch, loader.num_valid)
                state = loaders[0].state_dict()
                assert all(loader.state_dict() == state for loader in loaders[1:])
            self.stats = loaders[0].stats()["inputs"]
        self.state = json.loads(json.dumps(state))
        self.tokens += taken
        return taken


def joined(batches):
    return [*itertools.chain(*batches)]


def steps_of(loader, steps=None):
    return plain(list(itertools.islice(loader, steps)))


def state_after(dataset, steps, **options):
    with hr.Loader(dataset, workers=0, **options) as loader:
        return steps_of(loader, steps), loader.state_dict()
