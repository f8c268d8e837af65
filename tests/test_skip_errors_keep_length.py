"""The form of skip_errors that keeps random access."""

import itertools
import random

import pytest

import headrace as hr
from support import flat, read, real_rows, wait_until


def numbers(count, bad, max_fraction=0.5):
    bad = frozenset(bad)

    def check(number):
        if number in bad:
            raise KeyError(number)
        return number

    return hr.range(count).map(check).skip_errors(max_fraction, keep_length=True)


def others(count, bad):
    return [n for n in range(count) if n not in bad]


def test_a_bad_sample_leaves_its_batch_short(caplog):
    dataset = numbers(10, {1, 6, 7}).batch(4)
    with hr.Loader(dataset) as loader:
        assert len(dataset) == len(loader) == 3
        for epoch in range(2):
            assert [(b.tolist(), loader.num_valid) for b in loader] == [
                ([0, 2, 3], 3),
                ([4, 5], 2),
                ([8, 9], 2),
            ]
            assert loader.stats()["skipped"] == 3 * (epoch + 1)
            assert caplog.text.count("failed on sample 6") == epoch + 1
            assert f"skipped 3 of 10 samples in epoch {epoch}" in caplog.text


@pytest.mark.parametrize(("remainder", "last"), [("pad", [([8, 9, 8, 9], 2)]), ("drop", [])])
def test_batches_that_must_have_one_size_are_padded(remainder, last):
    with hr.Loader(numbers(10, {1}).batch(4, remainder), workers=0) as loader:
        batches = [(batch.tolist(), loader.num_valid) for batch in loader]
    assert batches == [([0, 2, 3, 0], 3), ([4, 5, 6, 7], 4), *last]


def test_a_rank_computes_and_counts_only_its_own_samples():
    computed = []
    dataset = hr.range(8).map(lambda n: computed.append(n) or 6 // (int(n) % 7))
    dataset = dataset.skip_errors(keep_length=True).batch(2)
    with hr.Loader(dataset, rank=1, world_size=2, workers=0) as loader:
        assert real_rows(loader) == [[3, 2], [1]]
        assert loader.stats()["skipped"] == 1
    assert {*computed} == {2, 3, 6, 7}


def test_a_rank_whose_batch_is_all_bad_keeps_in_step(caplog):
    dataset = numbers(100, {2, 3}).take(8).batch(2)
    with hr.Loader(dataset, rank=1, world_size=2, workers=0) as loader:
        [stand_in, last] = [(batch.tolist(), loader.num_valid) for batch in loader]
        assert loader.stats()["skipped"] == 2
    assert stand_in in [([0, 1], 0), ([4, 5], 0), ([6, 7], 0)]
    assert last == ([6, 7], 2)
    assert "all of this rank's samples in step 0 of epoch 0 were bad" in caplog.text
    assert len(read(dataset, rank=1, world_size=2, workers=0)) == 2


def test_a_rank_that_need_not_keep_in_step_gets_nothing_twice():
    bad = {0, 1, 2, 3, 6, 7, 11}
    dataset = numbers(12, bad, 1)
    assert read(dataset) == others(12, bad)
    assert [batch.tolist() for batch in read(dataset.batch(2))] == [[4, 5], [8, 9], [10]]
    assert read(dataset, rank=1, world_size=2, last_step="uneven") == [5, 9]


def test_a_first_look_does_not_use_up_the_epoch():
    with hr.Loader(numbers(9, {0, 1}), workers=0) as loader:
        assert next(iter(loader)) == 2
        assert list(loader) == list(range(2, 9))
        assert (loader.epoch, loader.stats()["skipped"]) == (1, 2)


@pytest.mark.parametrize("seed", range(25))
def test_each_good_sample_comes_once_through_a_resume_on_other_ranks(seed):
    rng = random.Random(seed)
    count = rng.randint(20, 60)
    bad = {*rng.sample(range(count), rng.randint(0, count * 2 // 3))}
    samples = numbers(count, bad, 1).shuffle()
    remainder = rng.choice(["keep", "pad"])
    rows, skipped, state = [], 0, None
    for steps in rng.randint(1, 2), None:
        world_size = rng.randint(2, 3)
        dataset = samples.batch(rng.randint(1, 3), remainder)
        lengths, resumed = set(), state
        for rank in range(world_size):
            with hr.Loader(dataset, rank=rank, world_size=world_size, workers=0) as loader:
                if resumed:
                    loader.load_state_dict(resumed)
                batches = real_rows(loader, steps)
                rows += itertools.chain(*batches)
                skipped += loader.stats()["skipped"]
                lengths.add(len(batches))
                state = loader.state_dict()
        assert len(lengths) == 1
    assert sorted(rows) == others(count, bad)
    assert skipped == len(bad)


def test_an_index_gives_the_short_batch_or_the_bad_samples_error():
    samples = numbers(8, {1, 4, 5})
    assert (len(samples), samples[2], samples.batch(2)[0].tolist()) == (8, 2, [0])
    for dataset, index in (samples, 1), (samples.batch(2), 2):
        with pytest.raises(KeyError):
            dataset[index]


def test_the_fraction_holds():
    assert len(read(numbers(100, range(5), 0.05).batch(8))) == 13
    with pytest.raises(hr.DataError, match=r"5 of 100 samples were bad.*0\.049.*sample 0"):
        read(numbers(100, range(5), 0.049).batch(8))
    with pytest.raises(hr.DataError, match=r"bad.*0\.1, on this rank"):
        read(numbers(1000, range(0, 1000, 5), 0.1).batch(10), rank=3, world_size=4)
    with pytest.raises(hr.DataError, match=r"samples were bad.*max_fraction=0\.01"):
        read(numbers(10, {3}, 0.01).repeat().batch(100))


def test_a_rank_that_draws_the_only_bad_sample_does_not_fail():
    assert len(read(numbers(200, {0}, 0.01).batch(5), rank=0, world_size=20, workers=0)) == 2


@pytest.mark.parametrize("count", [30, 10**9])
def test_nothing_but_bad_samples_is_an_error(count):
    dataset = hr.range(count).decode_image().skip_errors(1, keep_length=True).batch(10)
    with pytest.raises(hr.DataError, match="nothing to deliver; the last: decode_image failed"):
        read(dataset, rank=1, world_size=2)


def test_a_bad_record_of_an_indexed_file_keeps_its_place(tmp_path, caplog):
    (tmp_path / "a.jsonl").write_text("0\n{oops}\n2\n3\n4\n")
    dataset = hr.jsonl(tmp_path / "a.jsonl").skip_errors(keep_length=True).batch(2)
    assert len(dataset) == 3
    assert [batch.tolist() for batch in read(dataset)] == [[0], [2, 3], [4]]
    assert "a.jsonl, line 2" in caplog.text


def test_it_covers_the_datasets_of_a_concatenation():
    parts = [hr.range(n, n + 3).map(lambda n: 12 // int(n % 4)) for n in (0, 3)]
    dataset = hr.concatenate(parts).skip_errors(keep_length=True).batch(2)
    assert [batch.tolist() for batch in read(dataset, workers=0)] == [[12], [6, 4], [12]]
    with pytest.raises(hr.InvalidArgument, match=r"skip_errors\(\), which may follow"):
        len(hr.concatenate([numbers(3, {0}), hr.range(3)]))


def test_a_later_stage_is_not_covered():
    with pytest.raises(ZeroDivisionError):
        read(numbers(4, {1}).map(lambda n: 1 // int(n)), workers=0)


@pytest.mark.parametrize("share", [False, True])
def test_a_lost_worker_changes_no_count(cluster, share):
    cluster.start(workers=2)
    bad = range(0, 2000, 10)
    with cluster.loader(numbers(2000, bad).shuffle().batch(10), share=share) as loader:
        batches = iter(loader)
        first = list(itertools.islice(batches, 20))
        cluster.workers[0].kill()
        assert flat([*first, *batches]) == others(2000, bad)
        assert loader.stats()["skipped"] == 200


def test_the_pool_shows_the_sum_of_the_ranks_counts(cluster):
    cluster.start(workers=1)
    dataset = numbers(40, {0, 1, 4}).batch(4)
    first, second = (cluster.loader(dataset, rank=rank, world_size=2) for rank in range(2))
    with first, second:
        assert flat([*first, *second]) == others(40, {0, 1, 4})
        wait_until(lambda: hr.status(cluster.address)["pool"]["jobs"][0]["skipped"] == 3)


@pytest.mark.parametrize(
    "make",
    [
        lambda skip: skip(hr.from_splits([0, 1], lambda n: range(10 * n, 10 * n + 10))),
        lambda skip: skip(hr.range(20)).filter(lambda n: n < 99),
        lambda skip: hr.mix([skip(hr.range(10)), skip(hr.range(10, 20))], stop="all"),
    ],
    ids=["splits", "filter", "mix"],
)
def test_without_random_access_it_is_the_plain_form(make):
    def batches(keep_length):
        def skip(dataset):
            return dataset.map(lambda n: 60 // (int(n) % 4)).skip_errors(keep_length=keep_length)

        with hr.Loader(make(skip).batch(3), workers=0) as loader:
            return real_rows(loader), loader.stats()["skipped"]

    assert batches(True) == batches(False)
    assert batches(True)[1] == 5


@pytest.mark.parametrize("keep_length", [False, True])
def test_a_state_of_one_form_does_not_resume_the_other(keep_length):
    with hr.Loader(hr.range(9).skip_errors(keep_length=not keep_length).batch(2)) as loader:
        next(iter(loader))
        state = loader.state_dict()
    with (
        hr.Loader(hr.range(9).skip_errors(keep_length=keep_length).batch(2)) as loader,
        pytest.raises(hr.InvalidArgument, match="lanes"),
    ):
        loader.load_state_dict(state)
