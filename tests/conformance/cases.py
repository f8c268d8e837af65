"""A case for every registered stage, source and format.

After adding one, record the digests of its batches:

    PYTHONPATH=tests .venv/bin/python -m conformance.record
"""

import functools
import re
import shutil

import numpy as np

import headrace as hr
import tokenizer_support
from arrow_tables import write_arrow
from conformance import data, media
from conformance.case_types import CoveredElsewhere, Damage, Format, Source, Stage
from conformance.data import EXAMPLES, NUMBERS, SEQUENCES
from foreign_fixtures import MDS, MEGATRON

BLIND = "it never looks into a sample"


def not_a_number(stage):
    return Damage(None, rf"{stage}\(<lambda>\)", TypeError)


def replacing(old, new):
    return lambda content: content.replace(old, new, 1)


STAGES = [
    Stage("shuffle", lambda d: d.shuffle(window=4), NUMBERS, BLIND),
    Stage("take", lambda d: d.take(9), NUMBERS, BLIND),
    Stage("skip", lambda d: d.skip(4), NUMBERS, BLIND),
    Stage("repeat", lambda d: d.repeat(2), NUMBERS[:8], BLIND),
    Stage("shard", lambda d: d.shard(3, 1), NUMBERS, BLIND),
    Stage("split", lambda d: d.split(0.3, seed=2)[0], NUMBERS, BLIND),
    Stage("map", lambda d: d.map(lambda n: int(n) * 3), NUMBERS, not_a_number("map")),
    Stage(
        "map/random",
        lambda d: d.random_map(
            lambda n, rng: int(n) + 100 * int(rng.bit_generator.random_raw() % 99)
        ),
        NUMBERS,
        not_a_number("random_map"),
    ),
    Stage(
        "filter",
        lambda d: d.filter(lambda n: n % 3).map(int),
        NUMBERS,
        not_a_number("filter"),
        indexed=False,
    ),
    Stage(
        "flat_map",
        lambda d: d.flat_map(lambda n: [int(n), -int(n)][: (n + 2) % 3]),
        NUMBERS,
        not_a_number("flat_map"),
        indexed=False,
    ),
    Stage(
        "skip_errors",
        lambda d: d.map(lambda n: 60 // int(n % 4)).skip_errors(0.35),
        [1, 2, 3, 4, 5, 6, 7, 8, 9, 0, 10, 11, 12, 13, 0],
        Damage(None, r"6 of 15 samples were bad.*max_fraction", skippable=False),
        indexed=False,
    ),
    Stage(
        "skip_errors/keep_length",
        lambda d: d.map(lambda n: 60 // int(n % 4)).skip_errors(0.35, keep_length=True).batch(3),
        [1, 2, 3, 4, 5, 6, 7, 8, 9, 0, 10, 11, 12, 13, 0],
        Damage(None, r"6 of 15 samples were bad.*max_fraction", skippable=False),
    ),
    Stage("batch", lambda d: d.batch(3), NUMBERS, Damage({}, "batch", skippable=False)),
    Stage(
        "batch/padded",
        lambda d: d.padded_batch(3, "pad", pad_value=-1),
        SEQUENCES,
        Damage({"ids": np.zeros((2, 2), np.int32)}, "batch.*ids", skippable=False),
    ),
    Stage(
        "batch/collated",
        lambda d: d.batch(2, "drop", collate=lambda numbers: sum(numbers)),
        NUMBERS,
        Damage(None, r"collate\(<lambda>\)", TypeError, skippable=False),
    ),
    Stage(
        "bucket_by_length",
        lambda d: d.bucket_by_length("ids", [2, 5], 2, window=6),
        SEQUENCES,
        Damage({"text": "a"}, "bucket_by_length.*'ids'", skippable=False),
        indexed=False,
    ),
    Stage(
        "pack",
        lambda d: d.pack("ids", 4),
        SEQUENCES,
        Damage({"ids": "text"}, "pack.*'ids'", skippable=False),
        indexed=False,
    ),
    Stage(
        "tokenize",
        lambda d: d.tokenize("text", tokenizer_support.letters(), bos="<s>", eos=1),
        [{"text": "the cat sat on a mat"[n : 2 * n]} for n in NUMBERS],
        Damage({"text": None}, r"tokenize failed on .*\['text'\] is None"),
    ),
    Stage(
        "pack/whole",
        lambda d: d.pack(
            "ids",
            6,
            split=False,
            too_long="split",
            max_segments=3,
            outputs={"ids": "uint16", "positions": "uint8", "cu_seqlens": None},
            window_rows=3,
        ),
        SEQUENCES,
        Damage({"ids": [70_000]}, "pack.*'ids'.*70000.*uint16", skippable=False),
        indexed=False,
    ),
    Stage(
        "batch_by_size",
        lambda d: d.batch_by_size("ids", 12, window=6),
        SEQUENCES,
        Damage({"ids": [1] * 13}, "batch_by_size.*length is 13", skippable=False),
        indexed=False,
    ),
    Stage(
        "parse_example",
        lambda d: d.parse_example({"id": int, "pair": (float, [2]), "name": bytes}),
        EXAMPLES,
        Damage(EXAMPLES[0][:-3], "parse_example"),
    ),
    Stage(
        "drop",
        lambda d: d.drop("extra"),
        [{"extra": [0] * number, "number": number} for number in NUMBERS],
        Damage({"number": 1}, r"drop failed on sample .*no field \['extra'\]"),
    ),
    *media.STAGES,
    Stage(
        "group",
        lambda d: d._then({"group": {"window_samples": 2, "window_bytes": 999}}),
        NUMBERS,
        BLIND,
    ),
    Stage(
        "restore",
        lambda d: d._then({"restore": {"kind": "TUPLE", "fields": [{"position": 0}]}}),
        [{"0": np.int64(number)} for number in NUMBERS],
        Damage(7, "restore failed on sample .*metadata does not describe"),
    ),
]


class Reciprocals:
    def __init__(self, pole):
        self._pole = pole

    def __len__(self):
        return 12

    def __getitem__(self, index):
        return index if index != self._pole else 1 // 0


def lines(folder, middle=b"b1\nb2\nb3\n", index=False):
    for name, content in (("a", b"a1\na2\n"), ("b", middle), ("c", b"c1\n")):
        (folder / f"{name}.txt").write_bytes(content)
    return hr.text_lines(folder, index=index)


def images_with_one_removed(folder):
    dataset = hr.image_folder(root := data.copy_images(folder))
    (root / "dog" / "5.png").unlink()
    return dataset


def npy_files(folder):
    rows = np.arange(24, dtype=">i4").reshape(12, 2)
    for name, array in (("x0", rows[:5]), ("x1", rows[5:]), ("y", np.array([*"abcdefghijkl"]))):
        np.save(folder / f"{name}.npy", array)
    return hr.npy({"x": folder / "x*", "y": folder / "y.npy"})


def token_files(folder, **options):
    for name, ids in (
        ("a", range(1, 18)),
        ("b", []),
        ("c", [0, *range(18, 30), 0, 5, 0, 0, 7] * 2),
    ):
        np.array(ids, np.uint16).tofile(folder / f"{name}.bin")
    return hr.tokens(folder, dtype="uint16", **options)


def whole_files(folder):
    for number in range(12):
        (folder / f"{number:02}.dat").write_bytes(bytes(range(number + 1)))
    return hr.files(folder)


def name_and_bytes(sample):
    return sample["path"].rpartition("/")[2], sample["bytes"]


def mds_shards(folder):
    return hr.mds(shutil.copytree(MDS / "plain", folder, dirs_exist_ok=True))


def cutting_short(name, make):
    """The file loses a byte after it has been listed."""

    def damaged(folder):
        dataset, path = make(folder), folder / name
        path.write_bytes(path.read_bytes()[:-1])
        return dataset

    return Damage(damaged, re.escape(name), skippable=False)


def concatenated(second):
    return hr.concatenate([hr.range(100, 106).shuffle(), second])


def arrow_files(folder):
    for part, numbers in enumerate((range(5), range(5, 12))):
        table = {"id": list(numbers), "text": [f"row {n}" for n in numbers]}
        write_arrow(folder / f"{part}.arrow", table, ("stream", "file")[part], batch_rows=3)
    return hr.arrow(folder)


def arrow_files_with_a_bad_value(folder):
    arrow_files(folder)
    path = folder / "1.arrow"
    path.write_bytes(path.read_bytes().replace(b"row 7", b"row \xff"))
    return hr.arrow(folder)


def mixed(second):
    return hr.mix([hr.range(100, 106).shuffle(), second], [1, 2], stop="all")


def scheduled(second):
    inputs = {"first": hr.range(100, 106), "second": second, "third": hr.range(200, 203).repeat(2)}
    return hr.mix(inputs, {0: [1, 2, 0], 7: [1, 1, 3]}, stop="all").shuffle()


SOURCES = [
    Source("range", lambda _: hr.range(30, -5, -3), "it has no input"),
    Source(
        "arrays",
        lambda _: hr.from_arrays({"x": np.arange(24.0).reshape(12, 2), "y": [*"abcdefghijkl"]}),
        "its arrays are checked and copied before the job starts",
    ),
    Source(
        "indexable",
        lambda _: hr.from_indexable(Reciprocals(None)),
        Damage(
            lambda _: hr.from_indexable(Reciprocals(5)),
            r"from_indexable\(Reciprocals\).*5",
            ZeroDivisionError,
        ),
    ),
    Source(
        "splits",
        lambda _: hr.from_splits([4, 0, 7, 2], range),
        Damage(
            lambda _: hr.from_splits([4, "oops"], range),
            r"from_splits\(range\).*oops",
            TypeError,
            skippable=False,
        ),
        indexed=False,
    ),
    Source(
        "image_files",
        lambda _: hr.image_folder(data.IMAGE_FOLDER),
        Damage(images_with_one_removed, r"dog/5\.png: No such file", skippable=False),
    ),
    Source(
        "files",
        lines,
        Damage(lambda folder: lines(folder, b"b1\n\xff\nb3\n"), r"b\.txt, line 2"),
        indexed=False,
    ),
    Source(
        "indexed_files",
        functools.partial(lines, index=True),
        Damage(lambda folder: lines(folder, b"b1\n\xff\nb3\n", True), r"b\.txt, line 2"),
    ),
    Source("npy", npy_files, cutting_short("x1.npy", npy_files)),
    Source(
        "tokens",
        lambda folder: token_files(folder, length=5, overlap=1),
        cutting_short("c.bin", lambda folder: token_files(folder, length=5)),
    ),
    Source(
        "tokens/marked",
        lambda folder: token_files(folder, eos=0),
        cutting_short("c.bin", lambda folder: token_files(folder, eos=0)),
    ),
    Source(
        "tokens/megatron",
        lambda _: hr.tokens([MEGATRON / "uint16", MEGATRON / "sequences"]),
        "tests/test_tokens.py changes each byte of an index",
    ),
    Source("mds", mds_shards, cutting_short("shard.00001.mds", mds_shards)),
    Source(
        "whole_files",
        lambda folder: whole_files(folder).map(name_and_bytes),
        cutting_short("05.dat", whole_files),
    ),
    Source(
        "concatenate",
        lambda _: concatenated(hr.from_indexable(Reciprocals(None))),
        Damage(
            lambda _: concatenated(hr.from_indexable(Reciprocals(5))),
            r"from_indexable\(Reciprocals\).*5",
            ZeroDivisionError,
        ),
    ),
    Source(
        "cached",
        lambda folder: (
            hr.range(30).shard(2, 1).cache(folder).random_map(lambda n, rng: n + rng.random())
        ),
        "its files are those of an arrow source, and are checked when a loader is made",
    ),
    Source("arrow", arrow_files, Damage(arrow_files_with_a_bad_value, r"sample 7 .*1\.arrow")),
    Source(
        "mix",
        lambda _: mixed(hr.from_indexable(Reciprocals(None))),
        Damage(
            lambda _: mixed(hr.from_indexable(Reciprocals(5))),
            r"from_indexable\(Reciprocals\).*5",
            ZeroDivisionError,
        ),
        had_splits=True,
    ),
    Source(
        "mix/scheduled",
        lambda _: scheduled(hr.from_indexable(Reciprocals(None))),
        Damage(
            lambda _: scheduled(hr.from_indexable(Reciprocals(5))),
            r"input 'second' of mix: from_indexable\(Reciprocals\).*5",
            ZeroDivisionError,
        ),
    ),
    CoveredElsewhere(
        "supplied",
        same_batches="frameworks/test_dataloader.py::"
        "test_augmentations_follow_the_seed_and_not_the_workers",
        resume="frameworks/test_dataloader_state.py::"
        "test_a_resumed_run_is_the_run_that_was_not_interrupted",
        damage="frameworks/test_dataloader.py::"
        "test_an_exception_keeps_its_type_and_the_pass_can_go_on",
    ),
    CoveredElsewhere(
        "imported",
        same_batches="frameworks/test_tf_data_pipelines.py::"
        "test_a_pipeline_gives_what_it_does_in_plain_tf_data",
        resume="frameworks/test_tf_data_service_faults.py::"
        "test_a_replacement_goes_on_with_the_copy_of_a_killed_worker",
        damage="frameworks/test_tf_data_pipelines.py::"
        "test_errors_have_tensorflows_codes_and_name_their_cause",
    ),
]

FORMATS = [
    Format(
        "text_lines",
        hr.text_lines,
        data.text_file,
        Damage(replacing(b"line 5", b"line \xff"), "part1, line 3"),
    ),
    Format(
        "jsonl", hr.jsonl, data.jsonl_file, Damage(replacing(b": 5", b": ?"), "part1, line .*JSON")
    ),
    Format(
        "json",
        functools.partial(hr.json, types={"id": int}),
        data.json_file,
        Damage(replacing(b": 5", b': "x"'), "part1, item 3"),
    ),
    Format(
        "csv",
        functools.partial(hr.csv, types={"id": int}),
        data.csv_file,
        Damage(replacing(b"\n5,", b"\nx,"), "part1, .*'id'"),
    ),
    Format(
        "tfrecord",
        hr.tfrecord,
        data.tfrecord_file,
        Damage(replacing(b"name 5", b"name ?"), "part1, record .*checksum"),
    ),
    Format(
        "webdataset",
        hr.webdataset,
        data.webdataset_file,
        Damage(replacing(b"00005.txt", b"00005.tx?"), "part1, sample 3", skippable=False),
    ),
    Format(
        "parquet",
        hr.parquet,
        data.parquet_file,
        Damage(lambda content: content[:-20], "part1", skippable=False),
        variants=("whole",),
    ),
]

CASES = [case for case in (*STAGES, *SOURCES, *FORMATS) if not isinstance(case, CoveredElsewhere)]
