"""How the rate grows with the pool, when a stage sleeps and so needs no core of its own."""

import statistics
import time

import numpy as np

import headrace as hr
import servers
import workloads

_SIZES = (1, 2, 4, 8, 16, 32)
_SLEEP_SECONDS = 0.01
_BATCH_SIZE = 4


def report(rounds: int, seconds: float) -> None:
    print("\n| Workers | Indexed | Of linear | In 32 lanes | Of linear |\n|---|---|---|---|---|")
    single: list[float] = []
    for size in _SIZES:
        with servers.pool(size) as (address, _):
            rates = [
                statistics.median(_rate(address, lanes, seconds) for _ in range(rounds))
                for lanes in (None, _SIZES[-1])
            ]
        single = single or rates
        pairs = zip(rates, single, strict=True)
        cells = [f"{rate:,.0f} samples/s | {rate / (size * one):.0%}" for rate, one in pairs]
        print(f"| {size} | {' | '.join(cells)} |", flush=True)


def _rate(address: str, lanes: int | None, seconds: float) -> float:
    def wait(sample: np.int64) -> np.int64:
        time.sleep(_SLEEP_SECONDS)
        return sample

    samples = hr.range(10**7)
    if lanes:
        samples = samples.filter(lambda _: True)
    batches = samples.map(wait).batch(_BATCH_SIZE)
    with hr.Loader(batches, service=address, lanes=lanes) as loader:
        stream = iter(loader)
        next(stream)
        workloads.consume(stream, workloads.WARM_UP_SECONDS)
        return _BATCH_SIZE * workloads.consume(stream, seconds)
