"""What several trainers save by reading together: padding, and the workers' CPU time."""

import concurrent.futures
import itertools
import statistics
from pathlib import Path

import numpy as np

import headrace as hr
import servers
import usage
import workloads

_RANKS = 8
_SEQUENCES = 200_000
_BOUNDARIES = [32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024]
_BUDGET = 2560  # About the mean cost of those buckets' batches.
_SWEEP_STEPS = 80


def report_padding() -> None:
    lengths = np.random.default_rng(0).lognormal(np.log(100), 0.9, _SEQUENCES).clip(4, 2048)
    tokens = hr.from_arrays(lengths.astype(int)).shuffle().map(lambda n: np.ones(n, np.int8))
    bucketed = tokens.bucket_by_length(None, _BOUNDARIES, 16)
    print(
        f"\n| {_RANKS} ranks | Steps | Padding and waiting | Work for an epoch |\n|---|---|---|---|"
    )
    with servers.pool(2) as (address, _):
        baseline = 0
        for title, dataset, coordinated in (
            ("`padded_batch`", tokens.padded_batch(16), False),
            ("`bucket_by_length`", bucketed, False),
            ("`bucket_by_length`, coordinated", bucketed, True),
            ("`batch_by_size`, coordinated", tokens.batch_by_size(None, _BUDGET), True),
        ):
            ranks = [
                hr.Loader(
                    dataset, service=address, rank=r, world_size=_RANKS, coordinated=coordinated
                )
                for r in range(_RANKS)
            ]
            steps = real = paid = 0
            for batches in zip(*ranks, strict=True):
                steps += 1
                # Every rank waits for the largest batch of the step.
                paid += _RANKS * max(batch.size for batch in batches)
                real += sum(
                    int(b[: r.num_valid].sum()) for b, r in zip(batches, ranks, strict=True)
                )
            for loader in ranks:
                loader.close()
            assert real == lengths.astype(int).sum()
            baseline = baseline or paid
            print(f"| {title} | {steps:,} | {1 - real / paid:.0%} | {paid / baseline:.2f}x |")


def report_sweep(folder: Path, rounds: int) -> None:
    images = hr.image_folder(folder).shuffle().repeat().decode_image("image")
    dataset = images.random_resized_crop("image", workloads.CROP).batch(workloads.BATCH_SIZE)

    def worker_seconds(trainers: int) -> float:
        def train(trial: int) -> None:
            with hr.Loader(dataset, service=address, name=f"trial {trial}", share=True) as loader:
                assert sum(1 for _ in itertools.islice(loader, _SWEEP_STEPS)) == _SWEEP_STEPS

        with servers.pool(2, "--threads", "1") as (address, workers):
            before = sum(usage.cpu_seconds(worker.pid) for worker in workers)
            with concurrent.futures.ThreadPoolExecutor(trainers) as threads:
                list(threads.map(train, range(trainers)))
            return sum(usage.cpu_seconds(worker.pid) for worker in workers) - before

    pairs = [(worker_seconds(1), worker_seconds(8)) for _ in range(rounds)]
    one, eight = map(statistics.median, zip(*pairs, strict=True))
    print(
        f"\nWith share=True, eight trainers cost {eight:.1f} s of the workers' CPU and one costs "
        f"{one:.1f} s: {eight / one:.2f}x."
    )
