"""The workload of tokens.py on Headrace."""

from pathlib import Path

import headrace as hr
import tokens_data
from tokens_data import BATCH_SIZE, LENGTH, SHARDS, Batches


def windows(path: Path) -> Batches:
    data = hr.tokens(path, length=LENGTH, dtype="uint16").shuffle().repeat().batch(BATCH_SIZE)
    with hr.Loader(data) as loader:
        for batch in loader:
            yield batch["ids"]


if __name__ == "__main__":
    tokens_data.main(
        {
            "Headrace": lambda folder: windows(folder / "train.bin"),
            f"Headrace, {SHARDS} files": lambda folder: windows(folder / "shards"),
        }
    )
