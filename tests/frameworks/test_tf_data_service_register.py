"""Pipelines of ours, read by a stock tf.data client."""

import contextlib
import itertools
import os
import shutil
import sys

import numpy as np
import pytest
import tensorflow as tf
from tf_data_support import Policy, Pool, numbers, pool_of, service, take

import headrace as hr
from support import ROOT, blocks, free_address, plain, read, together


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    """Two workers, of which one runs Python."""
    with pool_of(tmp_path_factory, 1) as made:
        made.add_worker(native=False)
        yield made


def published(pool, dataset, name, policy=Policy.DYNAMIC, **options):
    hr.register(dataset, service=pool.address, name=name, **options)
    return pool.from_id(name, policy)


def epoch(dataset):
    return sorted(plain(list(dataset.as_numpy_iterator())))


def test_python_stages_and_the_element_spec(pool):
    def describe(x):
        return {"z": np.full((2, 3), x, np.float32), "pair": (x % 2 == 0, x / 2), "name": f"n{x}"}

    hr.register(hr.range(10).map(describe).batch(4), service=pool.address, name="described")
    dataset = service.from_dataset_id("distributed_epoch", pool.address, "described")
    assert dataset.element_spec == {
        "z": tf.TensorSpec([None, 2, 3], tf.float32),
        "pair": (tf.TensorSpec([None], tf.bool), tf.TensorSpec([None], tf.float64)),
        "name": tf.TensorSpec([None], tf.string),
    }
    rows = sorted(dataset.unbatch().as_numpy_iterator(), key=lambda row: row["name"])
    assert plain(rows) == [plain(describe(x) | {"name": b"n%d" % x}) for x in range(10)]


def test_each_pass_has_the_batches_of_a_loaders_epoch(pool):
    indexed = hr.range(200).shuffle().batch(8)
    in_lanes = hr.range(2000).shuffle().filter(lambda x: x % 3).batch(8)
    for name, dataset in {"indexed": indexed, "in lanes": in_lanes}.items():
        batches = published(pool, dataset, name, seed=5)
        with hr.Loader(dataset, seed=5, service=pool.address) as loader:
            for _ in range(2):
                assert epoch(batches) == sorted(plain(list(loader)))


def test_a_mix_in_lanes_has_its_proportions_and_its_end_without_a_merge(pool):
    many = hr.from_splits(range(32), lambda split: range(10 * split, 10 * split + 10))
    one = hr.from_splits([-5], lambda start: range(start, 0)).repeat()
    got = np.array(epoch(published(pool, hr.mix([many, one], [4, 1]), "mixed", lanes=4)))
    assert got[got >= 0].tolist() == list(range(320))
    assert (got < 0).sum() == pytest.approx(80, abs=2)


def test_a_stock_client_gets_no_stand_in_for_a_bad_sample(pool):
    dataset = hr.range(12).map(lambda n: n * (1 // int(n % 3 < 2))).skip_errors(keep_length=True)
    assert epoch(published(pool, dataset, "gaps")) == [n for n in range(12) if n % 3 < 2]


def test_images(pool, images):
    dataset = hr.image_folder(images).decode_image("image").random_resized_crop("image", 32)
    batches = published(pool, dataset.batch(10, remainder="drop"), "images", Policy.FILE)
    assert batches.element_spec["image"] == tf.TensorSpec([10, 32, 32, 3], tf.uint8)
    got = sorted(batch["image"].tobytes() for batch in batches.as_numpy_iterator())
    assert got == sorted(batch["image"].tobytes() for batch in read(dataset.batch(10)))


def test_without_sharding_each_worker_gives_a_copy_in_an_order_of_its_own(pool):
    first, second = epoch(published(pool, hr.range(30).shuffle().batch(30), "copies", Policy.OFF))
    assert first != second
    assert sorted(first) == sorted(second) == list(range(30))


def test_take_and_skip_count_the_whole_stream(pool):
    dataset = hr.range(5000).filter(lambda x: x % 2 == 0).batch(2).skip(3).take(2)
    assert epoch(published(pool, dataset, "sliced")) == [[12, 14], [16, 18]]


def test_single_samples_and_a_given_element_spec(pool):
    words = hr.from_arrays({"word": ["a", "bc"], "size": np.arange(2)})
    got = published(pool, words, "words").as_numpy_iterator()
    assert sorted((row["word"], row["size"]) for row in got) == [(b"a", 0), (b"bc", 1)]
    spec = tf.TensorSpec(None, tf.int64)
    empty = published(pool, hr.range(0), "empty", element_spec=spec)
    assert (empty.element_spec, list(empty)) == (spec, [])


def test_coordinated_consumers_get_one_bucket_at_each_step(pool):
    rows = hr.range(600).map(lambda x: np.ones(x * 7 % 12 + 1, np.int32))
    batches = rows.repeat().bucket_by_length(None, [4, 8], 2)
    assert published(pool, batches, "buckets").element_spec == tf.TensorSpec([None, None], tf.int32)
    options = {"job_name": "buckets", "num_consumers": 2}
    consumers = [iter(pool.from_id("buckets", consumer_index=i, **options)) for i in range(2)]
    first, second = together(
        lambda each: [(batch.shape[1] - 1) // 4 for batch in itertools.islice(each, 30)], consumers
    )
    assert first == second
    assert set(first) == {0, 1, 2}


def test_registering_again_replaces_the_dataset_for_later_jobs(pool):
    running = iter(published(pool, hr.range(500), "changing"))
    got = take(running, 1)
    assert epoch(published(pool, hr.range(3), "changing")) == [0, 1, 2]
    assert sorted(got + numbers(running)) == list(range(500))


def test_errors_name_their_cause(pool):
    failing = published(pool, hr.range(10).map(lambda x: 1 // (x - 7)), "failing")
    with pytest.raises(tf.errors.OpError, match="ZeroDivisionError"):
        epoch(failing)
    spec = tf.TensorSpec([], tf.int64)
    with pytest.raises(tf.errors.InvalidArgumentError, match="no tensor for"):
        epoch(published(pool, hr.range(3).map(lambda x: {x}), "sets", element_spec=spec))
    for dataset, options, cause in [
        (hr.range(0), {}, "is empty"),
        (hr.range(3), {"name": ""}, "name"),
        (hr.range(3), {"element_spec": [None]}, "no tensor for a NoneType"),
        (hr.range(3), {"element_spec": {1: spec}}, "keys are strings"),
    ]:
        with pytest.raises(hr.InvalidArgument, match=cause):
            hr.register(dataset, **{"service": pool.address, "name": "n"} | options)
    with pytest.raises(hr.Unavailable, match="did not answer"):
        hr.register(hr.range(3), service=free_address(), name="n", timeout=0.1)


def readable(folder, text):
    return [path.name for path in folder.iterdir() if text in path.read_bytes()]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_journals_of_every_version_are_read(tmp_path, monkeypatch, version):
    """It has the datasets "graph" and "ours", and the job "job", whose first pass has ended."""
    (tmp_path / "state").mkdir()
    fixture = ROOT / f"tests/fixtures/tf_data_v{version}.journal"
    shutil.copy(fixture, tmp_path / "state/tf-data.journal")
    monkeypatch.setenv("HEADRACE_TOKEN", "the-token-of-the-fixture-0123456789")
    with Pool(tmp_path) as pool:
        pool.start(1, "--state-dir", tmp_path / "state", "--worker-timeout", "3s")
        assert epoch(pool.from_id("ours")) == [[3, 4], [5]]
        named = pool.from_id("graph", Policy.DYNAMIC, job_name="job")
        assert epoch(named) == []
        # The second was being read, by a worker that then died.
        rest = epoch(named)
        assert 0 < len(rest) < 100
        assert rest == list(range(100 - len(rest), 100))
        assert epoch(named) == list(range(100))
    assert readable(tmp_path / "state", b"RangeDataset") == []


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="it holds the bytecode of 3.11")
@pytest.mark.parametrize("version", [1, 2])
def test_python_stages_of_every_version_are_read_from_a_journal(tmp_path, monkeypatch, version):
    (tmp_path / "state").mkdir()
    fixture = ROOT / f"tests/fixtures/tf_data_stages_v{version}.journal"
    shutil.copy(fixture, tmp_path / "state/tf-data.journal")
    monkeypatch.setenv("HEADRACE_TOKEN", "the-token-of-the-fixture-0123456789")
    with Pool(tmp_path) as pool:
        pool.start(0, "--state-dir", tmp_path / "state").add_worker(native=False)
        assert sorted(epoch(pool.from_id("staged", Policy.FILE))) == [[10, 11], [12, 13]]


def test_a_stage_that_crashes_is_run_again_and_then_named(pool, tmp_path):
    def crash(number, times):
        with (tmp_path / f"{times}").open("a") as log:
            if number == 7 and log.tell() < times:
                print(file=log, flush=True)
                os._exit(1)
        return number

    spec = tf.TensorSpec([], tf.int64)
    once, always = (hr.range(20).map(lambda x, n=n: crash(x, n)) for n in (1, 99))
    assert sorted(epoch(published(pool, once, "once", element_spec=spec))) == list(range(20))
    with pytest.raises(tf.errors.OpError, match="processes died while computing"):
        epoch(published(pool, always, "always", element_spec=spec))


def test_the_journal_shows_no_secret_and_waits_for_its_token(tmp_path, monkeypatch):
    state = tmp_path / "state"
    url = "https://user:hunter2@example.invalid/a?signature=hunter2"

    @contextlib.contextmanager
    def started(token, run):
        monkeypatch.setenv("HEADRACE_TOKEN", token * 32)
        (tmp_path / run).mkdir()
        with Pool(tmp_path / run) as pool:
            yield pool.start(1, "--state-dir", state)

    with started("a", "first") as pool:
        hr.register(hr.from_arrays({"url": [url]}), service=pool.address, name="ours")
        service.register_dataset(
            pool.address, tf.data.Dataset.from_tensors(url), dataset_id="graph"
        )
    assert readable(state, b"hunter2") == []
    with started("b", "second") as pool:
        pool.dispatcher.wait_for("was written under another token")
        with pytest.raises(tf.errors.NotFoundError, match="ours"):
            pool.from_id("ours", element_spec=tf.TensorSpec([], tf.string))
        assert epoch(published(pool, hr.range(3), "new")) == [0, 1, 2]
    with started("a", "third") as pool:
        assert epoch(pool.from_id("ours")) == [{"url": url.encode()}]
        assert epoch(pool.from_id("graph")) == [url.encode()]


def test_the_examples_in_the_docs_run(cluster):
    page = ROOT / "docs" / "tf-data.md"
    for line in blocks(page, "sh")[0].splitlines():
        cluster.run(*line.replace("127.0.0.1:5050", cluster.address).split()[1:])
    script = "\n".join(blocks(page, "python tensorflow"))
    exec(script.replace("127.0.0.1:5050", cluster.address), {})
