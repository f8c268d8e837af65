"""The documents of text.py, and what each of its ranks does with any system."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tokens_data import LENGTH

EOS = 50_256
TOKENIZER = "tokenizer.json"
# The first run tells the cost of starting. The second is subtracted from the third.
RUNS = ("short", "short", "long")
STEP, END = "@step", "@end"

_DOCUMENTS_IN_FILE = 256  # Zephon reads a file from its start for each fetch, so they are small.
_TOKENS_IN_FILE = 200_000
_SHORT_FILES = 8
_WORDS = 1_000_000
_MARKS = [",", ".", ",", ".", ".\n\n", "\u2019s", ":", ' "', "?", " \u2014"]
_STEPS_APART_MAX = 8


class Job(NamedTuple):
    documents: Path  # A folder of JSON Lines files.
    tokenizer: Path
    rank: int
    world_size: int
    batch_size: int

    def files(self) -> list[Path]:
        return sorted(self.documents.glob("*.jsonl"))


System = Callable[[Job], Iterator[int]]  # Makes one pass, and yields each step's number of tokens.


def write(folder: Path, tokens: float) -> None:
    """Documents of log-normal lengths, whose words follow Zipf's law, as those of prose do.

    Half of the words are among the 100 commonest. One in 25 is not in GPT-2's vocabulary, so that
    a tokenizer's cache of words keeps meeting new ones. `folder` has the tokenizer.
    """
    rng = np.random.default_rng(0)
    vocabulary = json.loads((folder / TOKENIZER).read_bytes())["model"]["vocab"]
    ordered = sorted(vocabulary, key=vocabulary.get)
    common = np.array([f" {t[1:]}" for t in ordered if re.fullmatch("\u0120[A-Za-z]+", t)], object)
    endings = np.array([t for t in ordered if re.fullmatch("[a-z]{2,}", t)], object)
    rare = rng.choice(common, _WORDS) + rng.choice(endings, _WORDS)
    words = np.concatenate([np.array(_MARKS[:2], object), common[:9], _MARKS[2:], common[9:], rare])
    for name, count in (
        ("short", _SHORT_FILES),
        ("long", 2 * _SHORT_FILES + tokens / _TOKENS_IN_FILE),
    ):
        (folder / name).mkdir()
        for number in range(int(count)):
            lengths = rng.lognormal(np.log(400), 1, _DOCUMENTS_IN_FILE).astype(int) + 1
            ranks = (rng.pareto(0.45, lengths.sum()) * 25 % len(words)).astype(int)
            texts = (
                "".join(part.tolist()) for part in np.split(words[ranks], lengths.cumsum()[:-1])
            )
            records = ({"id": i, "text": text} for i, text in enumerate(texts))
            lines = [(json.dumps(each, ensure_ascii=False) + "\n").encode() for each in records]
            (path := folder / name / f"{number:05}.jsonl").write_bytes(b"".join(lines))
            np.save(path.with_suffix(".npy"), np.cumsum([0, *map(len, lines)]))  # For Grain.


def compiled(path: Path) -> Any:
    """Its threads are off, as they would only add to the CPU time."""
    import tokenizers

    tokenizers.set_max_threads(1)
    return tokenizers.Tokenizer.from_file(path).compile()


def count(job: Job, batch: Any) -> int:
    """Of a batch's tokens. The last batch may have fewer rows."""
    if batch.ndim != 2 or batch.shape[0] > job.batch_size or batch.shape[1] != LENGTH:
        raise ValueError(f"a batch has the shape {batch.shape}")
    return int(batch.shape[0] * LENGTH)


def main(systems: dict[str, System]) -> None:
    """Runs one rank of `SYSTEM FOLDER BATCH_SIZE` from the command line."""
    system, folder, batch_size = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
    rank, world_size = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE"))
    for run in RUNS:
        tokens = 0
        job = Job(folder / run, folder / TOKENIZER, rank, world_size, batch_size)
        for step, more in enumerate(systems[system](job), 1):
            tokens += more
            if step % _STEPS_APART_MAX == 0:  # In training, the ranks keep in step too.
                _await_others(STEP)
        _await_others(f"{END} {tokens}")


def _await_others(line: str) -> None:
    print(f"\n{line}", flush=True)
    if not sys.stdin.readline():
        sys.exit("the benchmark has ended")
