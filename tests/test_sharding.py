"""Sharding policies, unordered jobs and equal steps."""

import collections
import itertools
import os

import pytest

import headrace as hr
from support import await_file, flat, plain, read, real_rows

FILES = hr.from_splits(range(6), lambda n: range(100 * n, 100 * n + 11 + n))
SAMPLES = [100 * n + i for n in range(6) for i in range(11 + n)]
STATIC = ["file", "data", "file_or_data", "hint"]


def marked(dataset, sharding):
    return dataset.shard() if sharding.lower() == "hint" else dataset


@pytest.mark.parametrize("sharding", ["FILE", "Data", "file_OR_data", "HINT", "Dynamic"])
@pytest.mark.parametrize("ordered", [None, False])
def test_each_policy_gives_every_sample_once(service, sharding, ordered):
    dataset = marked(FILES.map(abs), sharding).shuffle(window=9).repeat(2).batch(4)
    with hr.Loader(dataset, service=service, sharding=sharding, ordered=ordered) as loader:
        assert loader.sharding == sharding.lower()
        assert loader.ordered == (ordered is None and sharding != "Dynamic")
        epochs = [plain(list(loader)) for _ in range(2)]
    assert flat(epochs[0]) == flat(epochs[1]) == sorted(SAMPLES * 2)
    assert epochs[0] != epochs[1]


@pytest.mark.parametrize("sharding", STATIC)
def test_a_static_policy_does_not_depend_on_the_workers(service, sharding):
    dataset = marked(FILES, sharding).shuffle(window=9).batch(4)
    expected = plain(read(dataset, service=service, sharding=sharding))
    assert plain(read(dataset, workers=3, sharding=sharding)) == expected


def test_what_each_static_policy_divides(service):
    def batches(dataset, **options):
        return plain(read(dataset.batch(4), service=service, **{"lanes": 2} | options))

    two = hr.from_splits([0, 4], lambda start: range(start, start + 4))
    assert batches(two, sharding="file") == batches(two) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert batches(two, sharding="data") == [[0, 2, 4, 6], [1, 3, 5, 7]]
    assert batches(two, lanes=4) == [[0, 4], [1, 5], [2, 6], [3, 7]]
    assert batches(two.batch(2).shard(), sharding="hint") == [[[0, 1], [4, 5]], [[2, 3], [6, 7]]]


def test_stages_after_the_hint_run_once_for_each_sample(service, tmp_path):
    def note(sample):
        with open(tmp_path / "calls", "a") as file:
            print(sample, file=file)
        return sample

    with hr.Loader(
        FILES.shard().map(note).repeat(), service=service, sharding="hint", memory=1
    ) as loader:
        assert sorted(itertools.islice(loader, 40)) == SAMPLES[:40]
    assert max(collections.Counter((tmp_path / "calls").read_text().split()).values()) == 1


@pytest.mark.parametrize("source", [hr.range(20), hr.from_splits([20], range)])
def test_shard_with_numbers_keeps_a_part_of_the_whole_dataset(source):
    assert [read(source.shard(3, i)) for i in range(3)] == [[*range(i, 20, 3)] for i in range(3)]


@pytest.mark.parametrize("dataset", [hr.range(50), FILES, FILES.take(30)])
def test_with_sharding_off_each_worker_gives_the_whole_dataset(service, dataset):
    whole = sorted(read(dataset, lanes=1))
    tagged = dataset.shuffle().map(lambda sample: (os.getpid(), sample))
    for options, workers in (({"service": service}, 2), ({"workers": 3}, 3)):
        copies = collections.defaultdict(list)
        for worker, sample in read(tagged, sharding="off", **options):
            copies[worker].append(sample)
        assert [sorted(copy) for copy in copies.values()] == [whole] * workers
        assert len({tuple(copy) for copy in copies.values()}) == workers


def test_a_policy_means_the_same_in_upper_case():
    assert sorted(read(hr.range(5), sharding="OFF", workers=2)) == sorted([*range(5)] * 2)


def test_dynamic_lanes_batch_across_their_splits(service):
    dataset = hr.from_splits(range(3000), lambda n: [2 * n, 2 * n + 1]).batch(32)
    batches = read(dataset, service=service, sharding="dynamic")
    assert flat(batches) == list(range(6000))
    assert sum(len(batch) < 32 for batch in batches) <= 2


@pytest.mark.parametrize("source", [hr.range(4000), hr.from_splits(range(4000), lambda n: [n])])
def test_an_unordered_job_does_not_wait_for_a_slow_sample(cluster, tmp_path, source):
    def held_back(number):
        if number == 0:
            await_file(tmp_path / "gate")
        return number

    with cluster.start(2).loader(source.map(held_back), ordered=False) as loader:
        samples = iter(loader)
        early = list(itertools.islice(samples, 4000 - 4 * 256))  # Four requests may wait with it.
        (tmp_path / "gate").touch()
        assert sorted([*early, *samples]) == list(range(4000))


def test_unordered_slices_and_empty_datasets(service):
    options = {"service": service, "sharding": "dynamic"}
    assert (
        sorted(read(FILES.take(20), **options) + read(FILES.skip(20), lanes=1, **options))
        == SAMPLES
    )
    assert read(hr.range(0), name="nothing", **options) == []
    assert read(FILES.filter(lambda _: False), **options) == []
    with pytest.raises(hr.DataError, match="nothing to repeat"):
        read(hr.from_splits([0, 0], range).repeat(), **options)
    with hr.Loader(FILES.repeat(), **options) as loader:
        assert set(itertools.islice(loader, 5000)) == set(SAMPLES)


@pytest.mark.parametrize("last_step", ["pad", "drop", "uneven"])
@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize(
    "dataset", [hr.range(26), hr.from_splits([0, 1], lambda n: range(n, 26, 2))]
)
def test_equal_steps_also_with_fewer_files_than_ranks(service, dataset, ordered, last_step):
    options = {"service": service, "world_size": 5, "ordered": ordered, "last_step": last_step}
    ranks = []
    for rank in range(5):
        with hr.Loader(dataset.batch(4), rank=rank, **options) as loader:
            ranks.append(real_rows(loader))
    samples = flat(itertools.chain(*ranks))
    assert {len(rank) for rank in ranks} == {"pad": {2}, "drop": {1}, "uneven": {1, 2}}[last_step]
    assert len(samples) == len(set(samples)) == (20 if last_step == "drop" else 26)


def test_peers_with_one_rank_get_the_same_batches(service):
    dataset = FILES.shuffle(window=9).batch(3)
    peers = [hr.Loader(dataset, service=service, rank=1, world_size=2) for _ in range(3)]
    steps = [plain(step) for step in zip(*peers, strict=True)]
    assert len(steps) > 10
    assert all(first == second == third for first, second, third in steps)


RANKED = {"rank": 0, "world_size": 2}
SERVED = {"service": "127.0.0.1:1"}


@pytest.mark.parametrize(
    ("dataset", "options", "message"),
    [
        (FILES, {"sharding": "files"}, "sharding must be one of 'file_or_data', 'file'"),
        (FILES, {"target_workers": "near"}, "target_workers must be one of 'auto', 'any', 'local'"),
        (hr.range(9), {"sharding": "file"}, "needs a source with files"),
        (FILES, {"sharding": "file", "lanes": 7}, "cannot fill 7 lanes from 6 splits"),
        (FILES, {"sharding": "hint"}, r"needs exactly one shard\(\)"),
        (FILES.shard(), {}, 'marks the place for sharding="hint"'),
        (FILES, {"sharding": "dynamic", "ordered": True}, "the order depends on timing"),
        (FILES, {"sharding": "off", "coordinated": True}, "coordinated=True needs a fixed order"),
        (FILES, {"coordinated": True, "last_step": "uneven"}, "every rank a batch in each round"),
        (FILES, {"share": True}, "share=True needs a service="),
        (FILES, {"share": True, "ordered": False, **SERVED}, "the same batches in all jobs"),
        (FILES, {"sharding": "dynamic", **RANKED}, "needs a service= to keep count"),
        (FILES, {"sharding": "off", **RANKED, **SERVED}, 'pass last_step="uneven"'),
        (
            FILES,
            {"ordered": False, "name": "a", **RANKED, **SERVED},
            "cannot give them equal steps",
        ),
        (
            FILES.bucket_by_length(None, [5], 2).skip(1),
            {"coordinated": True},
            "break up its rounds",
        ),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(dataset, options, message):
    with pytest.raises(hr.InvalidArgument, match=message):
        hr.Loader(dataset, **options)
