"""Compares the batches that come from blocks of columns with those that come from samples."""

import warnings

import numpy as np

import headrace as hr


def exact(value):
    """Equal only for values of the same types, shapes, order and bytes."""
    if isinstance(value, dict):
        return [(key, exact(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value).__name__, [exact(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        content = value.tolist() if value.dtype.kind == "O" else value.tobytes()
        return type(value).__name__, str(value.dtype), value.shape, content
    return type(value).__name__, repr(value)


def outcome(dataset, **options):
    """The batches up to the end or to an error, and then that error's message."""
    batches = []
    options = {"workers": 0, "seed": 3} | options
    # Some pipelines run as one lane, and some drop all of their samples.
    with warnings.catch_warnings(action="ignore"), hr.Loader(dataset, **options) as loader:
        try:
            for batch in loader:
                batches.append(exact(batch))
        except hr.DataError as error:
            batches.append(str(error))
    return batches


def picked_at_random(dataset, rng):
    """With some of the stages that only pick samples."""
    stages = [
        lambda d: d.shuffle(window=rng.choice([7, 100]), window_bytes=rng.choice([9000, "1MiB"])),
        lambda d: d.take(rng.randrange(1, 200)),
        lambda d: d.repeat(rng.randrange(1, 3)),
        lambda d: d.shard(3, rng.randrange(3)),
    ]
    if rng.random() < 0.2:
        dataset = dataset.split(0.4)[0]
    if rng.random() < 0.3:
        dataset = dataset.skip(rng.randrange(9))
    for stage in rng.sample(stages, rng.randrange(4)):
        dataset = stage(dataset)
    return dataset


def assert_batches_as_its_samples(dataset, rng, **options):
    """A `map` before the batch stage makes a sample of each row."""
    size, remainder = rng.choice([1, 2, 5, 16, 64, 500]), rng.choice(["keep", "drop", "pad"])
    padding = rng.choice([None, None, {}, {"pad_value": 1}, {"pad_to": 6}, {"pad_to": 2}])

    ragged = rng.choice([(), (), (), "c0", "a", 0])

    def batched(rows):
        if padding is None:
            return rows.batch(size, remainder, ragged=ragged)
        return rows.padded_batch(size, remainder, **padding)

    expected = outcome(batched(dataset.map(lambda row: row)), **options)
    assert outcome(batched(dataset), **options) == expected
