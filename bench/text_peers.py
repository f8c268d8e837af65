"""The workload of text.py on the peers, all with the same release of `tokenizers` as Headrace.

Each rank runs without worker processes or threads, which takes the least CPU.
"""

import functools
import itertools
import json
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import text_data
from text_data import EOS, Job
from tokens_data import LENGTH

_ZEPHON_CHUNK = 256  # Of documents. Ranks get whole chunks, and the default is 16,384.
_LITDATA_CHUNK_BYTES = "64MB"

_compiled = functools.cache(text_data.compiled)


def _encode(tokenizer: Any, line: bytes) -> np.ndarray[Any, Any]:
    ids = np.from_dlpack(tokenizer.encode(json.loads(line)["text"]).ids_dlpack)
    return np.concatenate([ids, [EOS]], dtype=np.int32)


def on_zephon(job: Job) -> Iterator[int]:
    """Its own `tokenize` and `pack_flat`, with the index that it asks for.

    It expects a tokenizer of `transformers`, which holds `tokenizers` at a far slower release. So
    it gets a function that is called in the same way.
    """
    from zephon import Pipeline
    from zephon.io import Dataset
    from zephon.work import StaticMixtureWorkSource

    compiled = text_data.compiled(job.tokenizer)

    def tokenizer(texts: list[str], **_options: object) -> dict[str, Any]:
        return {"input_ids": [np.from_dlpack(e.ids_dlpack) for e in compiled.encode_batch(texts)]}

    source = StaticMixtureWorkSource(
        [Dataset.from_path("train", str(job.documents))], {"train": 1.0}, _ZEPHON_CHUNK
    )
    marks = {"special_tokens": "eos", "eos_token_id": EOS, "add_attention_mask": False}
    pipeline = (
        Pipeline(source)
        .tokenize(tokenizer, field="text", **marks)
        .pack_flat(LENGTH, algorithm="wrap")
        .batch(microbatch_size=job.batch_size)
        .options(runner="inline", world_size=job.world_size, global_rank=job.rank)
        .options(aggregate_dir=str(job.documents.with_suffix(".zephon")))
    )
    for batch in pipeline:
        yield text_data.count(job, np.stack([each.payload["input_ids"] for each in batch.records]))


def index_for_zephon(folder: Path) -> None:
    from zephon.build_index import build_index

    for run in {*text_data.RUNS}:
        build_index("jsonl", folder / run, progress=False)


class _Lines:
    """Grain has no reader of JSON Lines, so this is a source with the lines' offsets given."""

    def __init__(self, files: list[Path]) -> None:
        self._files = [path.open("rb", buffering=0) for path in files]
        offsets = (np.load(path.with_suffix(".npy")).tolist() for path in files)
        self._lines = [
            (file.fileno(), end - start, start)
            for file, each in zip(self._files, offsets, strict=True)
            for start, end in itertools.pairwise(each)
        ]

    def __len__(self) -> int:
        return len(self._lines)

    def __getitem__(self, index: int) -> bytes:
        return os.pread(*self._lines[index])


def on_grain(job: Job) -> Iterator[int]:
    """Each rank takes a slice, tokenises in a `map`, and packs with Grain's concat-then-split."""
    import grain

    tokenizer = text_data.compiled(job.tokenizer)
    lines = grain.MapDataset.source(_Lines(job.files()))[job.rank :: job.world_size]
    documents = lines.map(lambda line: {"ids": _encode(tokenizer, line)})
    stream = documents.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    rows = grain.experimental.ConcatThenSplitIterDataset(stream, length_struct={"ids": LENGTH})
    for batch in rows.batch(job.batch_size):
        yield text_data.count(job, batch["ids"])


def _tokenize_file(tokenizer: Path, path: str) -> Iterator[np.ndarray[Any, Any]]:
    with open(path, "rb") as file:
        yield from (_encode(_compiled(tokenizer), line) for line in file)


def _optimized(job: Job) -> Path:
    return job.documents.with_suffix(".litdata")


def optimize_for_litdata(job: Job) -> Iterator[int]:
    """LitData packs only what it has tokenised ahead of time, as in its guide to pre-training."""
    from litdata import StreamingDataset, TokensLoader, optimize

    shutil.rmtree(folder := _optimized(job), ignore_errors=True)
    optimize(
        functools.partial(_tokenize_file, job.tokenizer),
        [*map(str, job.files())],
        str(folder),
        chunk_bytes=_LITDATA_CHUNK_BYTES,
        item_loader=TokensLoader(),
        num_workers=1,
        start_method="fork",
        verbose=False,
    )
    yield len(StreamingDataset(str(folder), item_loader=TokensLoader(LENGTH))) * LENGTH


def on_litdata(job: Job) -> Iterator[int]:
    """It gives ids alone: no positions and no bounds of documents."""
    from litdata import StreamingDataLoader, StreamingDataset, TokensLoader

    dataset = StreamingDataset(str(_optimized(job)), item_loader=TokensLoader(LENGTH))
    for batch in StreamingDataLoader(dataset, batch_size=job.batch_size, collate_fn=np.stack):
        yield text_data.count(job, batch)


if __name__ == "__main__":
    if sys.argv[1] == "index":
        index_for_zephon(Path(sys.argv[2]))
    else:
        text_data.main(
            {
                "Zephon": on_zephon,
                "Grain": on_grain,
                "LitData's optimize": optimize_for_litdata,
                "LitData's streaming": on_litdata,
            }
        )
