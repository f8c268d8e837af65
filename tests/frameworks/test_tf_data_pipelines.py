"""The service gives the elements that plain tf.data does, and refuses what it cannot run."""

import collections
import re

import numpy as np
import pytest
import tensorflow as tf
from test_tf_data_pipelines_cases import CASES, imagenet_training, names, uneven, write_files
from tf_data_support import TRUST, Policy, Pool, service

from support import NATIVE_COMMAND, Cluster

Dataset = tf.data.Dataset
# Decoders round differently, most at a crop's edge. A normalised pixel spans about 4.4.
PIXEL_ERROR_MAX = 0.3
PIXEL_ERROR_MEAN = 0.03


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    write_files(folder)
    return folder


@pytest.fixture(scope="module")
def one_worker(_isolated_environment, tmp_path_factory, root):
    with Pool(tmp_path_factory.mktemp("one"), root) as pool:
        yield pool.start(1)


@pytest.fixture(scope="module")
def three_workers(_isolated_environment, tmp_path_factory, root):
    with Pool(tmp_path_factory.mktemp("three"), root) as pool:
        yield pool.start(3)


def in_order(pool, dataset, **options):
    return pool.read(dataset, max_outstanding_requests=1, **options)


def counted(elements):
    return collections.Counter(map(repr, elements))


@pytest.mark.parametrize("name", CASES)
def test_a_pipeline_gives_what_it_does_in_plain_tf_data(one_worker, root, name):
    dataset = CASES[name](root)
    expected = list(dataset.as_numpy_iterator())
    elements = in_order(one_worker, dataset)
    assert len(elements) == len(expected) > 0
    for ours, theirs in zip(tf.nest.flatten(elements), tf.nest.flatten(expected), strict=True):
        if name.startswith("image"):
            np.testing.assert_allclose(ours, theirs, atol=PIXEL_ERROR_MAX, strict=True)
            assert np.abs(ours - theirs).mean() < PIXEL_ERROR_MEAN
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


def test_imagenet_training_sees_each_image_in_each_pass_with_a_new_crop(three_workers, root):
    batches = three_workers.read(imagenet_training(root), Policy.DYNAMIC)
    images = np.concatenate([images for images, _ in batches])
    labels = np.concatenate([labels for _, labels in batches]).argmax(axis=1)
    every = [10 * shard + row for shard in range(4) for row in range(3 + shard)]
    assert sorted(labels) == sorted(every * 2)
    assert images.shape == (36, 24, 24, 3)
    assert len({image.tobytes() for image in images}) == 36


@pytest.mark.parametrize("policy", [Policy.DYNAMIC, Policy.FILE, Policy.DATA, Policy.FILE_OR_DATA])
def test_shuffled_files_give_each_line_once_in_each_pass(three_workers, root, policy):
    files = Dataset.list_files(str(root / "text-*")).repeat(2)
    lines = files.interleave(tf.data.TextLineDataset, 2).shuffle(10)
    assert counted(three_workers.read(lines, policy)) == counted(lines.as_numpy_iterator())


def test_zipped_rows_stay_aligned_when_they_are_dealt(three_workers, root):
    lines = tf.data.TextLineDataset(names(root, "text-*"))
    rows = Dataset.zip(lines, Dataset.range(60).flat_map(uneven), Dataset.range(500))
    assert counted(three_workers.read(rows, Policy.DYNAMIC)) == counted(rows.as_numpy_iterator())


def test_shuffles_follow_their_seeds_and_stay_within_a_pass(one_worker):
    def two_passes(**options):
        dataset = Dataset.range(40).shuffle(40, **options).repeat(2)
        first, second = np.reshape(in_order(one_worker, dataset), (2, 40)).tolist()
        assert sorted(first) == sorted(second) == list(range(40)) != first
        return first, second

    first, second = two_passes(seed=7)
    assert first != second
    assert two_passes(seed=7) == (first, second)
    assert two_passes() != two_passes()
    first, second = two_passes(reshuffle_each_iteration=False)
    assert first == second

    pairs = Dataset.zip(*(Dataset.range(i, i + 30).shuffle(8, seed=3) for i in (0, 100)))
    assert {second - first for first, second in in_order(one_worker, pairs)} == {100}


@pytest.mark.parametrize("policy", [Policy.OFF, Policy.DYNAMIC, Policy.DATA])
def test_a_split_by_a_seeded_shuffle_leaks_nothing(one_worker, policy):
    rows = Dataset.range(1000).shuffle(1000, seed=1, reshuffle_each_iteration=False)
    held_out = list(rows.take(200).as_numpy_iterator())
    assert sorted(held_out + one_worker.read(rows.skip(200), policy)) == list(range(1000))


def test_a_cache_freezes_the_randomness_before_it_and_not_that_after_it(one_worker):
    drawn = Dataset.range(5).map(lambda _: tf.random.uniform([])).cache().repeat(2)
    before, after = np.transpose(
        in_order(one_worker, drawn.map(lambda x: (x, tf.random.uniform([]))))
    )
    assert before[:5].tolist() == before[5:].tolist()
    assert len(set(before)) == 5
    assert len(set(after)) == 10


def test_all_that_is_not_supported_is_listed_at_registration(one_worker, root):
    dataset = (
        Dataset.range(4)
        .cache(str(root / "cached"))
        .scan(tf.constant(0, tf.int64), lambda total, x: (total + x, total))
        .flat_map(lambda x: Dataset.range(x).unique())
        .map(lambda x: tf.numpy_function(abs, [x], tf.int64))
        .map(lambda x: tf.cast(tf.cast(x, tf.uint64) * 2, tf.int64))
        .map(lambda x: tf.size(tf.strings.lower(tf.as_string(x), "utf-8")))
        .map(lambda x: tf.SparseTensor([[0]], [x], [1]))
    )
    with pytest.raises(tf.errors.UnimplementedError) as raised:
        service.register_dataset(one_worker.address, dataset)
    for what in ("cache() in a file", "ScanDataset", "UniqueDataset", "PyFunc", "sparse"):
        assert what in raised.value.message
    assert re.search(r"Mul \([^)]*uint64\).*StringLower \([^)]*'encoding'", raised.value.message)


def test_a_url_is_refused_at_registration_by_a_dispatcher_without_a_data_root(tmp_path):
    with Cluster(tmp_path) as cluster:
        cluster.run("dispatcher", "--listen", cluster.address, *TRUST, program=NATIVE_COMMAND)
        records = tf.data.TFRecordDataset(["local", "unheard-of://bucket/train-0"])
        with pytest.raises(tf.errors.UnimplementedError, match="unheard-of:// URLs"):
            service.register_dataset(cluster.address, records)


def test_no_file_outside_the_data_root_is_read(one_worker, root, tmp_path):
    outside = tmp_path / "outside"
    outside.write_text("private\n")
    (root / "link").symlink_to(outside)
    for name in (outside, root / "link", root / ".." / tmp_path.name / "outside"):
        with pytest.raises(tf.errors.PermissionDeniedError, match="--data-root"):
            service.register_dataset(one_worker.address, tf.data.TextLineDataset(str(name)))
    computed = Dataset.from_tensors(str(root)).map(lambda top: tf.strings.join([top, "/link"]))
    for dataset in (computed.flat_map(tf.data.TextLineDataset), computed.map(tf.io.read_file)):
        with pytest.raises(tf.errors.PermissionDeniedError, match="--data-root"):
            one_worker.read(dataset)


def test_errors_have_tensorflows_codes_and_name_their_cause(one_worker, root):
    damaged = bytearray((root / "images-0.tfrecord").read_bytes())
    damaged[-10] ^= 1
    (root / "damaged").write_bytes(damaged)
    records = tf.data.TFRecordDataset(str(root / "damaged"))
    photos = Dataset.from_tensor_slices([*names(root, "photo-*"), str(root / "vocabulary")])
    images = Dataset.zip(photos.shuffle(5).map(tf.io.read_file), Dataset.range(5))
    wanted = {"absent": tf.io.FixedLenFeature([], tf.int64)}
    failures = [
        (
            images.map(lambda image, _: tf.io.decode_jpeg(image)),
            tf.errors.InvalidArgumentError,
            "element 4 of its source, '.*vocabulary'",
        ),
        (
            records.take(1).map(lambda record: tf.io.parse_single_example(record, wanted)),
            tf.errors.InvalidArgumentError,
            "record 1 of .*damaged.*the record: feature 'absent'",
        ),
        (records, tf.errors.DataLossError, "damaged, record 3"),
        (tf.data.TextLineDataset(str(root / "missing")), tf.errors.NotFoundError, "missing"),
        (
            tf.data.TextLineDataset(str(root / "vocabulary")).map(tf.strings.to_number),
            tf.errors.InvalidArgumentError,
            "MapDataset.*record 1 of .*vocabulary.*StringToNumber",
        ),
        (Dataset.range(3).map(tf.range).batch(3), tf.errors.InvalidArgumentError, "padded_batch"),
        (Dataset.range(4).map(tf.range).padded_batch(4, [2]), tf.errors.DataLossError, "padded"),
    ]
    for dataset, error, cause in failures:
        with pytest.raises(error):
            list(dataset)
        with pytest.raises(error, match=cause):
            one_worker.read(dataset)
    assert in_order(one_worker, records.ignore_errors()) == list(
        records.take(2).as_numpy_iterator()
    )


def test_assert_cardinality_raises_where_tf_data_does(one_worker, three_workers):
    expect = tf.data.experimental.assert_cardinality
    five = Dataset.range(9).filter(lambda x: x < 5)
    failed = tf.errors.FailedPreconditionError
    for wrong in (4, 6, tf.data.INFINITE_CARDINALITY):
        for dataset in (five, Dataset.range(5)):
            with pytest.raises(failed):
                list(dataset.apply(expect(wrong)))
            for policy in (Policy.OFF, Policy.DATA):
                with pytest.raises(failed, match="assert_cardinality"):
                    three_workers.read(dataset.apply(expect(wrong)), policy)
        with pytest.raises(failed, match="but the dataset has 5"):
            three_workers.read(Dataset.range(5).apply(expect(wrong)), Policy.DYNAMIC)
    assert in_order(one_worker, five.apply(expect(5)).repeat(2)) == [*range(5)] * 2
    assert in_order(one_worker, five.apply(expect(9)).take(3)) == [0, 1, 2]
    for dataset, policy in [(five, Policy.DATA), (Dataset.range(5), Policy.DYNAMIC)]:
        assert sorted(three_workers.read(dataset.apply(expect(5)), policy)) == [*range(5)]
    with pytest.raises(tf.errors.UnimplementedError, match=r"assert_cardinality.*after distribute"):
        one_worker.read(five.apply(expect(5)), Policy.DYNAMIC)
    assert len(list(three_workers.distribute(five, Policy.DYNAMIC).apply(expect(5)))) == 5


def test_ignore_errors_logs_if_it_is_asked_to(one_worker):
    for word, logs in [("unlogged", False), ("logged", True)]:
        parsed = Dataset.from_tensor_slices(["1", word]).map(tf.strings.to_number)
        assert one_worker.read(parsed.ignore_errors(log_warning=logs)) == [1]
    (line,) = one_worker.workers[0].wait_for("ignore_errors.*")
    assert "StringToNumber" in line
