"""How full the rows of `pack` are for log-normal lengths, and what packing costs."""

import time
from pathlib import Path
from typing import Any

import numpy as np

import headrace as hr

_DOCUMENTS = 100_000
# The documents' median length, the deviation of its logarithm, and the rows' length.
_SHAPES = ((400, 1.0, 2048), (665, 0.5, 2048), (400, 1.0, 8192), (400, 1.0, 131_072))
_BATCH_TOKENS = 2**17


def report(folder: Path) -> None:
    print("\n| Median, sigma, row | Packing | Full | CPU for a token, in all |\n|---|---|---|---|")
    for median, sigma, length in _SHAPES:
        path = folder / f"documents-{median}-{sigma}-{length}.bin"
        tokens = _write(path, median, sigma)
        documents = hr.tokens(path, dtype="uint16", eos=2).shuffle()
        whole = {"split": False, "too_long": "split"}
        settings: dict[str, dict[str, Any]] = {
            "whole": whole,
            "whole, ids alone": whole | {"outputs": []},
            "cut, ids alone": {"outputs": []},
        }
        for title, options in settings.items():
            rows = documents.pack("ids", length, **options).batch(_BATCH_TOKENS // length)
            places, seconds = _measure(rows)
            print(
                f"| {median}, {sigma}, {length:,} | {title} | {tokens / places:.2%} | "
                f"{seconds / tokens * 1e9:.1f} ns |"
            )
        path.unlink()


def _write(path: Path, median: int, sigma: float) -> int:
    lengths = np.random.default_rng(0).lognormal(np.log(median), sigma, _DOCUMENTS).astype(int) + 1
    tokens = np.ones(lengths.sum(), np.uint16)
    tokens[np.cumsum(lengths) - 1] = 2
    tokens.tofile(path)
    return len(tokens)


def _measure(dataset: hr.Dataset) -> tuple[int, float]:
    """An epoch's tokens with their padding, and its CPU time. The workers are threads."""
    with hr.Loader(dataset) as loader:
        start = time.process_time()
        places = sum(batch["ids"].size for batch in loader)
        return places, time.process_time() - start
