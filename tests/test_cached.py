"""`Dataset.cache` changes no batch, is never stale, and refuses what is random."""

import itertools
import os
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace as hr
from column_support import exact
from headrace import _core
from headrace._saving import cache
from save_support import note, notes, samples
from support import picture, read, run_script, write_files


def entries(folder):
    return len(os.listdir(folder))


def test_it_is_computed_at_its_first_use_and_only_then(tmp_path):
    log, folder = tmp_path / "log", tmp_path / "cache"
    dataset = hr.range(20).map(lambda n: note(log, n)).filter(lambda n: n % 2).cache(folder)
    assert not folder.exists() and repr(dataset.batch(2)) == "<headrace.Dataset: cached, batch>"
    assert read(dataset, workers=0) == list(range(1, 20, 2))
    assert len(dataset) == 10 and dataset[-1] == 19 and len(read(dataset.shuffle(), lanes=2)) == 10
    assert [n for n, _ in notes(log)] == list(range(20)) and entries(folder) == 1


def test_the_loaders_pool_computes_it(tmp_path, cluster):
    cluster.start().add_worker(variables={"PLACE": "pool"})
    dataset = hr.range(8).map(lambda _: os.environ.get("PLACE")).cache(tmp_path / "cache")
    assert read(dataset, service=cluster.address) == read(dataset) == ["pool"] * 8


def tagged(n):
    return {"n": n, "x": np.full(2, n, np.float32)}


def drawing(dataset):
    return dataset.random_map(lambda sample, rng: (sample, rng.random()))


BEFORE = {
    "nothing": lambda d, _: d,
    "map": lambda d, _: d.map(tagged),
    "take": lambda d, _: d.map(tagged).take(700),
    "skip and shard": lambda d, _: d.skip(3).map(tagged).shard(3, 1),
    "split": lambda d, _: d.map(tagged).split(0.4)[1],
    "repeat": lambda d, _: d.take(300).repeat(2).map(tagged),
    "last repeat": lambda d, _: d.take(300).map(tagged).repeat(2),
    "concatenate": lambda d, _: hr.concatenate([d.skip(1500), d.take(99).map(abs)]).map(tagged),
    "cache": lambda d, cached: cached(d.skip(5).map(abs)).shard(2, 1).map(tagged),
}
AFTER = {
    "indexed": lambda d: drawing(drawing(d).shuffle().repeat(2)).batch(50),
    "lanes": lambda d: drawing(d.filter(lambda _: True).shuffle().batch(50)),
    "split": lambda d: drawing(d.split(0.3, seed=1)[1].batch(50)),
    "mix": lambda d: drawing(hr.mix([d.shuffle(), d]).batch(50)),
}


@pytest.mark.parametrize("before", BEFORE)
def test_batches_are_the_same_with_and_without_it(tmp_path, before):
    def epoch(dataset):
        with hr.Loader(dataset, seed=5, workers=0) as loader:
            loader.set_epoch(1)
            return exact(list(loader))

    plain = BEFORE[before](hr.range(1600), lambda d: d)
    cached = BEFORE[before](hr.range(1600), lambda d: d.cache(tmp_path)).cache(tmp_path)
    for name, after in AFTER.items():
        if (before, name) != ("repeat", "split"):
            assert epoch(after(cached)) == epoch(after(plain)), name


def test_batches_before_it_are_the_same_too(tmp_path):
    summed = hr.range(50).batch(4, "pad", collate=sum).map(int)
    assert samples(drawing(summed.cache(tmp_path))) == samples(drawing(summed))
    last = hr.range(50).map(tagged).batch(8)
    for rank in range(2):
        place = {"rank": rank, "world_size": 2}
        assert samples(last.cache(tmp_path), **place) == samples(last, **place)


def test_images_are_augmented_as_without_it(tmp_path, images):
    small = hr.image_folder(images).decode_image("image").resize("image", 20)
    assert small.cache(tmp_path).classes == small.classes
    first, second = (
        samples(each.shuffle().random_resized_crop("image", 8).random_flip("image").batch(7))
        for each in (small, small.cache(tmp_path))
    )
    assert first == second


def test_a_state_fits_a_cache_that_was_built_again(tmp_path, monkeypatch):
    dataset = hr.range(30).map(tagged).cache(tmp_path / "cache").shuffle().batch(4)
    whole = samples(dataset)
    with hr.Loader(dataset, workers=0) as loader:
        first, state = list(itertools.islice(loader, 3)), loader.state_dict()
    (tmp_path / "cache").rename(tmp_path / "lost")
    monkeypatch.setattr("headrace._saving.save.CHECKPOINT_SECONDS", 0)
    with hr.Loader(dataset, workers=0) as loader:
        loader.load_state_dict(state)
        assert exact(first + list(loader)) == whole


def write_parquet(path, text):
    pq.write_table(pa.table({"x": [text]}), path)


def write_image(path, text):
    picture(int(text), 8, 8).save(path, "PNG")


def write_text(path, text):
    path.write_text(text)


def contents_of(path):
    with open(path) as file:
        return file.read()


@pytest.mark.parametrize(
    ("suffix", "write", "source"),
    [
        ("jsonl", write_text, hr.jsonl),
        ("txt", write_text, lambda folder: hr.text_lines(folder, index=False)),
        ("txt", write_text, hr.files),
        ("parquet", write_parquet, hr.parquet),
        ("png", write_image, hr.image_folder),
        (
            "txt",
            write_text,
            lambda folder: hr.from_splits(f"{folder}/*", lambda p: [contents_of(p)]),
        ),
        ("txt", write_text, lambda f: hr.from_indexable(sorted(f.iterdir())).map(contents_of)),
        ("txt", write_text, lambda f: hr.from_arrays([f"{f}/1.txt"]).map(contents_of)),
        ("txt", write_text, lambda f: hr.concatenate([hr.range(2), hr.text_lines(f)])),
        ("txt", write_text, lambda f: hr.range(2).map(lambda _, p=f / "1.txt": contents_of(p))),
    ],
)
def test_a_changed_file_is_seen(tmp_path, suffix, write, source):
    (data := tmp_path / "data").mkdir()
    for number in range(3):
        write(data / f"{number}.{suffix}", str(number))

    def check(expected_entries):
        cached = source(data).cache(tmp_path / "cache")
        assert sorted(map(repr, samples(cached)[1])) == sorted(map(repr, samples(source(data))[1]))
        assert entries(tmp_path / "cache") == expected_entries

    check(1)
    check(1)
    write(data / f"1.{suffix}", "7")
    check(2)
    check(2)


def test_a_file_outside_the_sample_or_with_its_old_time_is_seen(tmp_path):
    (data := tmp_path / "data").mkdir()
    paths = [data / f"{number:04}.txt" for number in range(2100)]
    for path in paths:
        path.write_text("a")
    unsampled = min({*range(len(paths))} - {*_core.sampled_numbers(len(paths))})
    dataset = hr.files(data).cache(tmp_path / "cache")
    assert {sample["bytes"] for sample in read(dataset)} == {b"a"}
    paths[unsampled].write_text("b")
    assert read(dataset)[unsampled]["bytes"] == b"b"
    before = paths[0].stat()
    paths[0].write_text("c")
    os.utime(paths[0], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert read(dataset)[0]["bytes"] == b"c"


def test_a_named_file_that_appears_or_is_another_is_seen(tmp_path, monkeypatch):
    dataset = hr.range(1).map(lambda _: os.path.exists("words.txt") and contents_of("words.txt"))
    write_files(tmp_path, {"a/words.txt": "a", "b/words.txt": "bb"})
    for place, expected in (".", False), ("a", "a"), ("b", "bb"), (".", False), ("a", "a"):
        monkeypatch.chdir(tmp_path / place)
        assert read(dataset.cache(tmp_path / "cache"), workers=0) == [expected]
    assert entries(tmp_path / "cache") == 3


def test_other_settings_and_arrays_are_seen(tmp_path, caplog):
    pixels = np.arange(4 * 6 * 6 * 3).astype(np.uint8).reshape(4, 6, 6, 3)
    for array, size in (pixels, 3), (pixels, 4), (pixels[::-1], 4), (pixels, 3):
        dataset = hr.from_arrays(array).resize(None, size)
        assert samples(dataset.cache(tmp_path)) == samples(dataset)
    assert entries(tmp_path) == 3 and "differs in the stages" in caplog.text


PROGRAM = {
    "train.py": """
        import dataclasses, functools, os, sys
        import numpy as np
        import headrace as hr
        import config
        from tools import helper

        GLOBAL = 10
        WORDS = {"a", "b", "c", "d"}
        TABLE = np.zeros(1000, int)
        UNUSED = os.getpid()
        config.SET_BY_SCRIPT = 20

        @dataclasses.dataclass
        class Scale:
            factor: int = 30
            def __call__(self):
                return self.factor + 40

        def make(closed):
            def stage(n, default=50):
                import lazy
                values = [GLOBAL, closed, default, Scale()(), int(TABLE.sum()), sorted(WORDS)]
                values += [config.SET_BY_SCRIPT, helper(), lazy.value(), os.environ["SIZE"]]
                return values
            return stage

        os.environ["SIZE"] = "60"
        stage = make(70)
        dataset = hr.range(1).map(stage).cache(sys.argv[1])
        assert list(hr.Loader(dataset, workers=0)) == [stage(0)]
    """,
    "config.py": "import os, time\nSTARTED = time.time()\nSET_BY_SCRIPT = 0\n",
    "tools/__init__.py": "from tools.inner import helper\n",
    "tools/inner.py": """
        import functools, threading
        import deep
        LOCK = threading.Lock()

        @functools.cache
        def helper():
            with LOCK:
                return deep.Deep.attribute + 80
    """,
    "deep.py": "class Deep:\n    attribute = 90\n",
    "lazy.py": "def value():\n    import lazier\n    return lazier.VALUE\n",
    "lazier.py": "VALUE = 11\n",
}


def test_any_change_of_the_code_is_seen_and_nothing_else(tmp_path):
    def run(files, hash_seed):
        for path in tmp_path.glob("**/*.pyc") if files is not PROGRAM else ():
            path.unlink()
        write_files(tmp_path, files)
        script = (tmp_path / "train.py").read_text()
        run_script(tmp_path, script, "cache", cwd=tmp_path, env=os.environ | hash_seed)
        return entries(tmp_path / "cache")

    commented = PROGRAM | {"train.py": "\n        # A comment.\n" + PROGRAM["train.py"]}
    for number, files in enumerate([PROGRAM, PROGRAM, commented]):
        assert run(files, {"PYTHONHASHSEED": str(number)}) == 1
    edits = [(f"{n}", f"{n + 2}") for n in (20, 30, 40, 50, 60, 70, 80, 90, 11)]
    edits += [("= 10", "= 12"), ("np.zeros", "np.ones"), ('"d"', '"e"')]
    for count, edit in enumerate(edits, 2):
        assert run({name: text.replace(*edit) for name, text in PROGRAM.items()}, {}) == count, edit


def test_a_mapped_array_counts_by_its_file(tmp_path):
    for value in 1, 1, 2:
        if not (path := tmp_path / "a.npy").exists() or value == 2:
            np.save(path, np.full(3, value))
        array = np.load(path, mmap_mode="r")
        dataset = hr.range(3).map(lambda n, array=array: int(array[n])).cache(tmp_path / "cache")
        assert read(dataset, workers=0) == [value] * 3 and entries(tmp_path / "cache") == value


def test_what_cannot_be_compared_is_refused(tmp_path):
    numbers = (n for n in range(3))
    with pytest.raises(hr.InvalidType, match="numbers"):
        read(hr.range(3).map(lambda _: next(numbers)).cache(tmp_path), workers=0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda d: d.shuffle().take(2), r"shuffle\(\) is random"),
        (drawing, r"random_map\(\) is random"),
        (lambda d: d.random_flip(), r"random_flip\(\) is random"),
        (lambda d: d.random_resized_crop(None, 4), r"random_resized_crop\(\) is random"),
        (lambda d: d.color_jitter(None, 0.1), r"color_jitter\(\) is random"),
        (lambda d: hr.concatenate([d, d.shuffle()]), r"shuffle\(\) is random"),
        (lambda d: hr.mix([d, d], by="ids"), "cache each of its datasets"),
        (lambda d: hr.mix([d, d], {0: [1, 0], 2: [1, 1]}), "cache each of its datasets"),
        (lambda d: d.repeat(), "never ends"),
    ],
)
def test_it_is_refused_after_a_random_stage(tmp_path, make, message):
    with pytest.raises(hr.InvalidArgument, match=f"^cache: .*{message}"):
        make(hr.range(4)).cache(tmp_path)


def test_every_stage_is_known_to_be_random_or_not():
    names = {"bucket_by_length": "bucket", "decode_image": "decode"}
    unknown = {names.get(name, name) for name in _core.stage_names()}
    unknown -= cache.PICKING_STAGES | cache.OTHER_FIXED_STAGES | {"group"}
    assert unknown == {
        *("shuffle", "random_resized_crop", "random_crop", "random_flip", "random_vertical_flip"),
        *("color_jitter", "random_grayscale", "gaussian_blur", "solarize", "random_erase", "mixup"),
        *("rand_augment", "trivial_augment", "auto_augment", "random_affine", "spec_augment"),
    }


def held(generator):
    return lambda d: d.map(lambda _: generator.random())


@pytest.mark.parametrize(
    ("make", "workers"),
    [
        (lambda d: d.map(lambda _: random.random()), 2),
        (lambda d: d.map(lambda n: np.random.rand() if n == 17 else 0).skip_errors(), 1),
        (lambda d: d.filter(lambda _: np.random.normal() > 0), 0),
        (lambda d: d.flat_map(lambda _: (n and random.random() for n in range(2))), 0),
        (lambda d: d.take(1).map(lambda _: random.random()), 0),
        (held(np.random.default_rng(0)), 0),
    ],
)
def test_a_stage_that_draws_is_refused(tmp_path, make, workers):
    with pytest.raises(hr.FailedPrecondition, match=r"<lambda>.*draws random numbers"):
        read(make(hr.range(20)).cache(tmp_path), workers=workers)


def test_a_stage_may_draw_while_it_sets_itself_up(tmp_path):
    model = []

    def stage(row):
        model[:] = model or [np.random.rand() * 0 + 1]
        row["n"] += model[0] + np.random.default_rng(0).integers(1)
        return row

    dataset = hr.range(3).map(lambda n: {"n": n}).map(stage).cache(tmp_path)
    assert read(dataset, workers=1) == [{"n": 1}, {"n": 2}, {"n": 3}]
