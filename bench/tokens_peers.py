"""The workload of tokens.py on the peers. Each runs in one process, which takes the least CPU."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import tokens_data
from tokens_data import BATCH_SIZE, LENGTH, Batches


def write_litdata(folder: Path) -> None:
    """LitData and Zephon cannot read bare tokens, so they get them in LitData's own format."""
    from litdata.streaming import Cache, TokensLoader

    cache = Cache(str(folder / "litdata"), chunk_bytes="64MB", item_loader=TokensLoader(LENGTH))
    for number, window in enumerate(tokens_data.mapped(folder).reshape(-1, LENGTH)):
        cache[number] = window
    cache.done()
    cache.merge()


def shuffled_numbers(count: int) -> Iterator[np.ndarray[Any, Any]]:
    rng = np.random.default_rng(0)
    while True:
        yield from rng.permutation(count).reshape(-1, BATCH_SIZE)


def numpy_loop(folder: Path) -> Batches:
    """As nanoGPT's get_batch, but the file is mapped only once."""
    ids = np.memmap(folder / "train.bin", np.uint16, "r")
    for numbers in shuffled_numbers(len(ids) // LENGTH):
        yield np.stack([ids[i : i + LENGTH] for i in (numbers * LENGTH).tolist()])


def numpy_gather(folder: Path) -> Batches:
    """Nothing but the copy, so it is the ceiling."""
    rows = tokens_data.mapped(folder).reshape(-1, LENGTH)
    for numbers in shuffled_numbers(len(rows)):
        yield rows[numbers]


def on_grain(folder: Path) -> Batches:
    import grain

    rows = grain.MapDataset.source(tokens_data.mapped(folder).reshape(-1, LENGTH))
    batches = rows.shuffle(seed=0).repeat().batch(BATCH_SIZE, batch_fn=np.stack)
    yield from batches.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))


def on_litdata(folder: Path) -> Batches:
    from litdata.streaming import StreamingDataLoader, StreamingDataset, TokensLoader

    dataset = StreamingDataset(
        str(folder / "litdata"), item_loader=TokensLoader(LENGTH), shuffle=True
    )
    loader = StreamingDataLoader(dataset, batch_size=BATCH_SIZE, collate_fn=np.stack)
    while True:
        yield from loader


def on_zephon(folder: Path) -> Batches:
    from zephon import Pipeline
    from zephon.io import Dataset
    from zephon.work import StaticMixtureWorkSource

    source = StaticMixtureWorkSource(
        [Dataset.from_path("train", str(folder / "litdata"))],
        {"train": 1.0},
        shuffle_within_shard=True,
        exhausted_policy="repeat",
        stop_after_passes=None,
    )
    for batch in Pipeline(source).batch(microbatch_size=BATCH_SIZE).options(runner="inline"):
        yield np.stack([record.payload for record in batch.records])


if __name__ == "__main__":
    os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"
    if sys.argv[1] == "write":
        write_litdata(Path(sys.argv[2]))
    else:
        tokens_data.main(
            {
                "NumPy loop over a memory map": numpy_loop,
                "NumPy, one gather": numpy_gather,
                "Grain": on_grain,
                "LitData": on_litdata,
                "Zephon": on_zephon,
            }
        )
