"""A pipeline of several stages and a loader's options for each seed.

Outcomes are recorded by seed, so no choice that this makes may ever change.
"""

import gzip
import itertools
import random
import warnings
import zlib

import numpy as np

import headrace as hr
from conformance import data
from conformance.digests import digest

SEEDS = range(130)
FIRST_INDEXED_SEED = 80  # The earlier ones were recorded with files in lanes.
_STEPS_MAX = 120
_FORMATS = {
    "text": (hr.text_lines, data.text_file),
    "jsonl": (hr.jsonl, data.jsonl_file),
    "csv": (hr.csv, data.csv_file),
    "tfrecord": (hr.tfrecord, data.tfrecord_file),
    "webdataset": (hr.webdataset, data.webdataset_file),
    "parquet": (hr.parquet, data.parquet_file),
}
_RECORDS_BY_FILE = {"one": [90], "even": [12] * 5, "uneven": [3, 70, 1, 25], "gzip": [30, 14]}


def write_files(folder):
    data.copy_images(folder)
    for (name, (_, write)), (layout, counts) in itertools.product(
        _FORMATS.items(), _RECORDS_BY_FILE.items()
    ):
        (folder / name / layout).mkdir(parents=True)
        for number, count in enumerate(counts):
            content = write(range(100 * number, 100 * number + count))
            if layout == "gzip" and name != "parquet":
                content = gzip.compress(content, compresslevel=0, mtime=0)
            (folder / name / layout / f"part{number}").write_bytes(content)
    return folder


def run(seed, folder, state=None, *, default_lanes=None, **workers):
    """The batches' digest or the error's type, and a state from the middle with what follows it.

    With a `state`, it goes on from there. `default_lanes` stands for an earlier release's default.
    """
    steps, states, outcome = [], [], {}
    try:
        with warnings.catch_warnings(action="ignore"):
            dataset, options, epoch = pipeline(seed, folder, None)
            # A state finishes its epoch without an index by itself, unless that changes a split.
            if seed < FIRST_INDEXED_SEED and (not state or "split(" in str(state)):
                dataset, options, epoch = pipeline(seed, folder, False)
            with hr.Loader(dataset, timeout=60, **options, **workers) as loader:
                if default_lanes and not options["lanes"]:
                    runner = loader._runner
                    if runner.job.lanes != default_lanes:
                        runner.job = runner.job.with_lanes(default_lanes)
                loader.set_epoch(epoch)
                if state:
                    loader.load_state_dict(state, moved=True)
                for batch in itertools.islice(loader, _STEPS_MAX - loader.step):
                    steps.append((digest(batch), loader.num_valid))
                    states.append(loader.state_dict())
    except (hr.Error, ArithmeticError) as error:
        return {"error": type(error).__name__}
    if len(steps) > 1:
        middle = len(steps) // 2
        outcome = {"state": states[middle - 1], "rest": digest(steps[middle:])}
    return {"steps": len(steps), "batches": digest(steps)} | outcome


def pipeline(seed, folder, index):
    """A dataset, its loader's options and an epoch. Loaders refuse some of them."""
    rng = random.Random(seed)
    options = {"seed": rng.randrange(3), "lanes": rng.choice([None, None, 1, 2, 3, 5])}
    options["sharding"] = rng.choice([*["file_or_data"] * 6, "data", "data", "file", "hint"])
    if rng.random() < 0.2:
        dataset = _images(rng, folder)
    else:
        dataset = (_mix if rng.random() < 0.25 else _source)(rng, folder, index)
        dataset = _stages(rng, dataset, 3)
        if options["sharding"] == "hint":
            dataset = _stages(rng, dataset.shard(), 1)
        dataset = _group(rng, dataset)
    dataset = _after_grouping(rng, dataset)
    if rng.random() < 0.4:
        options["world_size"] = size = rng.choice([2, 3, 4])
        options["rank"] = rng.randrange(size)
        options["last_step"] = rng.choice(["spread", "spread", "pad", "drop", "uneven"])
        options["coordinated"] = rng.random() < 0.2
    return dataset, options, rng.choice([0, 0, 1, 5])


def _source(rng, folder, index):
    length = rng.randrange(5, 90)
    name = rng.choice(["range", "range", "arrays", "indexable", "splits", "splits", *_FORMATS])
    if name == "range":
        return hr.range(7, 7 + 2 * length, 2)
    if name == "arrays":
        return hr.from_arrays(np.arange(length, dtype=np.int16) * 3)
    if name == "indexable":
        return hr.from_indexable(list(range(length)))
    if name == "splits":
        starts = range(0, 100 * rng.randrange(1, 9), 100)
        return hr.from_splits([range(at, at + rng.randrange(25)) for at in starts], iter)
    options = {} if name == "parquet" else {"split_bytes": rng.choice(["auto", None, 150, 4000])}
    if options:
        options["index"] = index
    dataset = _FORMATS[name][0](folder / name / rng.choice([*_RECORDS_BY_FILE]) / "*", **options)
    return dataset.parse_example({"id": int}) if name == "tfrecord" and length % 2 else dataset


def _mix(rng, folder, index, depth=0):
    def one_input():
        nests = not depth and rng.random() < 0.15
        dataset = _mix(rng, folder, index, 1) if nests else _source(rng, folder, index)
        return _stages(rng, dataset, 2).map(_number)

    inputs = [one_input() for _ in range(rng.randrange(1, 4))]
    return hr.mix(inputs, [rng.randrange(1, 5) for _ in inputs], rng.choice(["first", "all"]))


def _stages(rng, dataset, count_max):
    for _ in range(rng.randrange(count_max + 1)):
        n = rng.randrange(2, 9)
        dataset = rng.choice(
            [
                lambda d, n: d.shuffle(),
                lambda d, n: d.shuffle(window=n),
                lambda d, n: d.shuffle(window_bytes=60 * n),
                lambda d, n: d.map(_number),
                lambda d, n: d.random_map(_add_noise),
                lambda d, n: d.filter(lambda x: _number(x) % n),
                lambda d, n: d.flat_map(lambda x: [x] * (_number(x) % 3)),
                lambda d, n: d.map(lambda x: 1000 // (_number(x) % (n + 5))).skip_errors(),
                lambda d, n: d.skip_errors(),
                lambda d, n: d.take(8 * n),
                lambda d, n: d.skip(n),
                lambda d, n: d.repeat(n % 2 + 2),
                lambda d, n: d.shard(2 + n % 2, n % 2),
                lambda d, n: d.split(0.4, seed=n)[n % 2],
            ]
        )(dataset, n)
    return dataset


def _group(rng, dataset):
    size, remainder = rng.randrange(1, 8), rng.choice(["keep", "keep", "drop", "pad"])
    if rng.random() < 0.1:
        dataset = dataset.repeat()
    tokens = dataset.map(_tokens)
    return rng.choice(
        [
            dataset,
            *[dataset.batch(size, remainder)] * 3,
            dataset.batch(size, remainder, collate=lambda samples: sum(map(_number, samples))),
            tokens.padded_batch(size, remainder, pad_value=-1),
            tokens.bucket_by_length("ids", [3, 6], size, remainder, window=20),
            tokens.bucket_by_length(lambda x: len(x["ids"]), [4, 9], 3, pad_to_boundary=True),
            tokens.pack("ids", 3 * size),
            tokens.pack("ids", 8).shuffle(window=5).batch(size, remainder),
        ]
    )


def _after_grouping(rng, dataset):
    others = [dataset.take(9), dataset.skip(2), dataset.repeat(2), dataset.shuffle(window=3)]
    return rng.choice([*[dataset] * 6, *others, dataset.map(lambda batch: {"batch": batch})])


def _images(rng, folder):
    dataset = hr.image_folder(folder / "images").repeat(2)
    dataset = rng.choice([dataset, dataset.shuffle(), dataset.shard(), dataset.skip_errors()])
    channels = rng.choice([3, 3, 1])
    dataset = dataset.decode_image("image", channels=channels)
    for _ in range(rng.randrange(4)):
        n = rng.randrange(6, 70)
        dataset = rng.choice(
            [
                dataset.resize("image", n),
                dataset.resize("image", (n, 20)),
                dataset.center_crop("image", n),
                dataset.random_resized_crop("image", n),
                dataset.random_flip("image"),
                dataset.map(lambda sample: sample),
                dataset.shuffle(window=4),
            ]
        )
    dataset = rng.choice([dataset.center_crop, dataset.random_resized_crop])("image", (12, 17))
    if rng.random() < 0.5:
        dataset = dataset.random_flip("image", 0.7)
    if rng.random() < 0.5:
        first = rng.random() < 0.5
        dataset = dataset.normalize(
            "image", [0.4] * channels, [0.3] * channels, channels_first=first
        )
    return rng.choice([dataset, dataset.batch(3), dataset.batch(5, "pad")])


def _number(sample):
    if isinstance(sample, dict):
        return int(sample["id"] if "id" in sample else sample["cls"])
    if isinstance(sample, str | bytes):
        return zlib.crc32(sample.encode() if isinstance(sample, str) else sample) % 1000
    return int(sample)


def _add_noise(sample, rng):
    return _number(sample) + int(rng.bit_generator.random_raw() % 50)


def _tokens(sample):
    number = _number(sample)
    return {"ids": np.arange(number, number + number % 9 + 1, dtype=np.int32)}
