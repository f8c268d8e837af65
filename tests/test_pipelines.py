"""What each source and stage means."""

import itertools
import random

import numpy as np
import pytest

import headrace as hr
from support import plain, read


def count_from(start):
    return range(start, start + 50 + start % 7)


SPLITS = [0, 100, 200, 300, 400, 500, 600]
SPLIT_SAMPLES = [sample for split in SPLITS for sample in count_from(split)]


def flat(batches):
    return [sample for batch in plain(batches) for sample in batch]


@pytest.mark.parametrize("arguments", [(0,), (5,), (3, 9), (10, -5, -4), (4, 2)])
def test_range_is_the_built_in_one(arguments):
    assert read(hr.range(*arguments)) == list(range(*arguments))


@pytest.mark.parametrize(
    ("remainder", "batches", "valid"),
    [
        ("keep", [[0, 1, 2], [3, 4]], [3, 2]),
        ("drop", [[0, 1, 2]], [3]),
        ("pad", [[0, 1, 2], [3, 4, 3]], [3, 2]),
    ],
)
@pytest.mark.parametrize("filtered", [False, True])
def test_batch_remainders(service, filtered, remainder, batches, valid):
    dataset = hr.range(5).filter(lambda _: True) if filtered else hr.range(5)
    with hr.Loader(dataset.batch(3, remainder), service=service, lanes=1) as loader:
        seen = [(batch.tolist(), loader.num_valid) for batch in loader]
    assert seen == list(zip(batches, valid, strict=True))


def test_shuffle_is_a_new_permutation_for_each_seed_epoch_and_pass():
    with hr.Loader(hr.range(100).shuffle().repeat(2).batch(100)) as loader:
        orders = plain([*loader, *loader, *read(hr.range(100).shuffle().batch(100), seed=1)])
    assert all(sorted(order) == list(range(100)) for order in orders)
    assert len({tuple(order) for order in [*orders, range(100)]}) == 6


def test_a_seed_gives_these_batches_in_every_release():
    assert read(hr.range(10).shuffle(), seed=7) == [0, 5, 4, 3, 6, 9, 1, 2, 7, 8]


def test_a_huge_range_shuffles_and_skips_at_once():
    dataset = hr.range(10**15).shuffle().skip(10**15 - 3)
    assert len(set(read(dataset))) == 3


def test_take_and_skip_divide_a_shuffled_epoch():
    shuffled = hr.range(50).shuffle()
    assert read(shuffled.take(20)) + read(shuffled.skip(20)) == read(shuffled)


@pytest.mark.parametrize("seed", range(40))
def test_random_pipelines_agree_with_plain_python(service, seed):
    rng = random.Random(seed)
    expected = list(range(rng.randrange(40)))
    dataset = rng.choice([hr.range(len(expected)), hr.from_indexable(expected)])
    if seed % 3 == 0:
        dataset = hr.from_splits([expected[:7], [], expected[7:]], iter)
    for _ in range(rng.randrange(6)):
        n = rng.randrange(1, 12)
        batches = [expected[i : i + n] for i in range(0, len(expected), n)]
        dataset, expected = rng.choice(
            [
                (dataset.map(lambda x, n=n: x + n), [x + n for x in expected]),
                (dataset.filter(lambda x: x % 3), [x for x in expected if x % 3]),
                (
                    dataset.flat_map(lambda x: [x] * (x % 3)),
                    [x for x in expected for _ in range(x % 3)],
                ),
                (dataset.take(3 * n), expected[: 3 * n]),
                (dataset.skip(n), expected[n:]),
                (dataset.repeat(n % 3), expected * (n % 3)),
                (dataset.repeat().take(n), list(itertools.islice(itertools.cycle(expected), n))),
                (dataset.batch(n).map(lambda b: int(b.sum())), [sum(b) for b in batches]),
            ]
        )
    assert read(dataset, service=service, lanes=1) == expected


def test_lanes_take_turns_and_pass_over_those_that_have_ended(service):
    dataset = hr.from_splits(["a", "", "bcd", "ef"], iter)
    assert "".join(read(dataset, service=service)) == "abecfd"


@pytest.mark.parametrize("lanes", [2, 3, 7])
def test_every_sample_of_every_split_comes_once_per_pass(service, lanes):
    dataset = hr.from_splits(SPLITS, count_from).shuffle(window=20).repeat(2).batch(8)
    with hr.Loader(dataset, service=service, lanes=lanes) as loader:
        first, second = flat(list(loader)), flat(list(loader))
    assert sorted(first) == sorted(second) == sorted(SPLIT_SAMPLES * 2)
    assert first != second


def test_shuffling_mixes_splits_of_one_class_each(service):
    dataset = hr.from_splits(range(256), lambda label: [label] * 20).shuffle(window=64).batch(64)
    assert np.mean([len(set(batch)) for batch in read(dataset, service=service)]) >= 12


def test_a_shuffle_after_a_filter_still_permutes_everything(service):
    dataset = hr.range(2000).filter(lambda x: x % 2).shuffle(window=1).batch(50)
    batches = read(dataset, service=service)
    assert sorted(flat(batches)) == list(range(1, 2000, 2))
    assert np.ptp(batches[0]) > 1500


def test_an_endless_repeat_loads_unequal_splits_evenly(service):
    dataset = hr.from_splits([["short"], ["long"] * 9], iter).repeat().batch(1).take(400)
    assert read(dataset, service=service).count(["short"]) == 40


def test_take_and_skip_at_the_end_slice_the_merged_stream(service):
    dataset = hr.from_splits(SPLITS, count_from).batch(4)
    whole = plain(read(dataset, service=service))
    assert plain(read(dataset.skip(5).take(30).map(list).skip(2), service=service)) == whole[7:35]


def test_take_in_the_middle_runs_as_one_lane_with_a_warning():
    with pytest.warns(RuntimeWarning, match="one lane"):
        batches = read(hr.from_splits(SPLITS, count_from).take(70).batch(10))
    assert flat(batches) == SPLIT_SAMPLES[:70]


def test_a_held_out_set_never_overlaps_the_rest():
    base = hr.range(5000).filter(lambda _: True)
    with pytest.warns(RuntimeWarning, match="one lane"):
        rest = flat(read(base.skip(500).shuffle().batch(32)))
    assert read(base.take(500)) == list(range(500))
    assert sorted(rest) == list(range(500, 5000))


def test_large_batches_get_few_lanes_so_that_little_is_dropped():
    assert len(read(hr.range(5000).filter(lambda _: True).batch(512, "drop"))) == 9


def test_an_epoch_that_lanes_drop_whole_is_a_warning(service):
    with pytest.warns(RuntimeWarning, match="the epoch is empty"):
        assert read(hr.from_splits([3, 3], range).batch(4, "drop"), service=service) == []


def test_a_pattern_gives_absolute_paths(tmp_path, monkeypatch, service):
    for name in ("b.txt", "a é.txt", "c.csv"):
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path)
    paths = read(hr.from_splits("*.txt", lambda path: [path]), service=service)
    assert paths == [str(tmp_path / "a é.txt"), str(tmp_path / "b.txt")]


def test_a_dataset_is_not_changed_by_extending_it():
    base = hr.range(3)
    base.batch(2)
    assert read(base) == [0, 1, 2]
    assert repr(base.shuffle().batch(2)) == "<headrace.Dataset: range, shuffle, batch>"
