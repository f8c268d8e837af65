"""A mix of indexed inputs is indexed, and its inputs have names and weights on a schedule."""

import itertools
import json
import random
from pathlib import Path

import numpy as np
import pytest

import headrace as hr
from support import read, real_rows

SPAN = 1_000_000  # Input n has the numbers from n * SPAN on.


def numbered(*lengths):
    return [hr.range(n * SPAN, n * SPAN + length) for n, length in enumerate(lengths)]


def samples_of(dataset, count=None, **options):
    with hr.Loader(dataset.batch(500), workers=0, **options) as loader:
        rows = itertools.chain.from_iterable(batch.tolist() for batch in loader)
        return np.array([*itertools.islice(rows, count)], dtype=np.int64)


def own(samples, number):
    return (samples[samples // SPAN == number] % SPAN).tolist()


def test_it_has_a_length_an_index_and_no_lanes():
    mixed = hr.mix(dict(zip("ab", numbered(100, 900), strict=True)), {"b": 3, "a": 1})
    samples = samples_of(mixed)
    assert len(mixed) == len(samples) == 400
    assert [mixed[i] for i in range(400)] == samples.tolist()
    assert (own(samples, 0), own(samples, 1)) == ([*range(100)], [*range(300)])
    loader = hr.Loader(mixed.batch(10), rank=1, world_size=4)
    assert len(loader) == 10 and loader.state_dict()["lanes"] == 0


def test_a_far_position_needs_none_before_it():
    mixed = hr.mix([hr.range(2**50), hr.range(-(2**50), 0)], [1, 3], "all")
    assert len(mixed) == 2**51
    nearby = [mixed[2**49 + i] for i in range(8)]
    assert abs(min(n for n in nearby if n >= 0) - 2**47) <= 1
    assert mixed[-1] == 2**50 - 1


@pytest.mark.parametrize("seed", range(25))
def test_random_mixes_keep_to_their_weights_and_resume_on_other_ranks(seed):
    rng = random.Random(seed)
    lengths = [rng.randrange(60, 300) for _ in range(rng.randrange(1, 6))]
    starts = [0, *sorted(rng.sample(range(1, 150), rng.randrange(3)))]
    schedule = {start: [rng.choice([0, 1, 2, rng.random()]) for _ in lengths] for start in starts}
    for weights in schedule.values():
        weights[rng.randrange(len(weights))] += 1
    inputs = [each.repeat() if rng.random() < 0.3 else each for each in numbered(*lengths)]
    mixed = hr.mix(inputs, schedule).take(400)
    samples = samples_of(mixed)
    assert len(samples) == len(mixed) >= 58
    for number, length in enumerate(lengths):
        assert own(samples, number) == [n % length for n in range(len(own(samples, number)))]
        for start, end in itertools.pairwise([*starts, 400]):
            share = schedule[start][number] / sum(schedule[start])
            counts = np.cumsum(samples[start:end] // SPAN == number)
            assert np.all(abs(counts - share * np.arange(1, len(counts) + 1)) <= 2 * (share > 0))

    with hr.Loader(mixed.batch(7), workers=0) as loader:
        real_rows(loader, steps := rng.randrange(2, 8))
        state = json.loads(json.dumps(loader.state_dict()))
    rest = samples[7 * steps :].tolist()
    with hr.Loader(mixed.batch(1), workers=0, rank=1, world_size=3, last_step="uneven") as loader:
        loader.load_state_dict(state)
        assert [int(batch[0]) for batch in loader] == rest[1::3]


def test_with_all_the_next_weights_begin_when_the_present_inputs_run_out():
    mixed = hr.mix(numbered(5, 4, 3), {0: [1, 0, 0], 100: [1, 1, 0]}, "all")
    assert samples_of(mixed).tolist() == [*range(5), *range(SPAN, SPAN + 4)]


def test_an_input_may_run_out_just_as_its_weight_does():
    mixed = hr.mix(numbered(5, 4), {0: [1, 0], 5: [0, 1]})
    assert samples_of(mixed).tolist() == [*range(5), *range(SPAN, SPAN + 4)]


def test_weights_in_proportion_to_the_lengths_give_every_sample():
    lengths = [173, 1009, 37, 511, 2]
    assert len(hr.mix(numbered(*lengths), lengths)) == sum(lengths)


def test_an_inputs_randomness_follows_its_name():
    def noisy(dataset):
        return dataset.shuffle().random_map(lambda n, rng: n - n % 1000 + rng.integers(1000))

    a, b, c = (noisy(each) for each in numbered(50, 50, 50))
    first = samples_of(hr.mix({"a": a, "b": b}))
    assert own(first, 0) != own(first, 1)
    assert samples_of(hr.mix({"b": b, "a": a})).tolist() == first.tolist()
    assert own(samples_of(hr.mix({"c": c, "b": b, "a": a}, [1, 2, 3], "all")), 0) == own(first, 0)
    assert own(samples_of(hr.mix({"x": a, "b": b})), 0) != own(first, 0)


@pytest.mark.parametrize("between", [lambda d: d, lambda d: d.map(int), lambda d: d.repeat()])
def test_a_shuffle_after_it_permutes_each_input_and_keeps_the_schedule(between):
    small, large, late = numbered(10, 5000, 100)
    inner = hr.mix([small.repeat(), large])
    mixed = between(hr.mix([inner, late.repeat()], {0: [1, 0], 200: [0, 1], 300: [1, 0]})).shuffle()
    assert hr.Loader(mixed).state_dict()["lanes"] == 0
    samples = samples_of(mixed, 400)
    assert sorted(own(samples[200:300], 2)) == [*range(100)] != own(samples, 2)
    passes = np.reshape(own(samples, 0), (15, 10))
    assert np.all(np.sort(passes) == range(10)) and len(np.unique(passes, axis=0)) > 10
    assert len(set(own(samples, 1))) == 150 and max(own(samples, 1)) > 4000


def test_a_shuffle_in_lanes_also_draws_on_all_of_a_long_input():
    mixed = hr.mix(numbered(100, 100_000)).filter(lambda n: n >= SPAN).shuffle()
    assert len(samples := samples_of(mixed)) == 100 and max(own(samples, 1)) > 50_000


def test_a_shuffle_that_would_undo_a_schedule_is_refused():
    scheduled = hr.mix(numbered(50, 50), {0: [1, 0], 20: [1, 1]})
    for dataset in scheduled.take(30).shuffle(), scheduled.batch(2).shuffle():
        with pytest.raises(hr.InvalidArgument, match="would undo the schedule"):
            hr.Loader(dataset)
    assert samples_of(scheduled.take(30).filter(bool).shuffle(window=2), lanes=1)[:18].max() < 20
    assert not own(samples_of(scheduled.split(0.2)[0].shuffle(), lanes=1)[:10], 1)


def test_it_can_be_split_concatenated_and_cached(tmp_path):
    mixed = hr.mix(numbered(40, 100), [1, 2])
    whole = samples_of(mixed).tolist()
    train, held_out = mixed.split(0.25)
    assert (len(train), len(held_out)) == (90, 30)
    assert sorted([*samples_of(train.shuffle()), *samples_of(held_out)]) == sorted(whole)
    assert samples_of(hr.concatenate([mixed, hr.range(2)])).tolist() == [*whole, 0, 1]
    drawn = [
        read(each.random_map(lambda n, rng: int(n) + rng.random()), workers=0)
        for each in (mixed, mixed.cache(tmp_path))
    ]
    assert drawn[0] == drawn[1]
    with pytest.raises(hr.InvalidArgument, match="cache each of its datasets"):
        len(hr.mix([hr.range(3).filter(bool)]).cache(tmp_path))


def test_batches_of_columns_are_those_of_samples(tmp_path):
    for number in range(3):
        np.arange(1000 * number, 1000 * number + 400, dtype=np.uint16).tofile(
            tmp_path / f"{number}.bin"
        )
    inputs = {path.stem: hr.tokens(path, 4, "uint16").shuffle() for path in tmp_path.iterdir()}
    mixed = hr.mix(inputs, {"0": 1, "1": 2, "2": 3}, "all")
    rows = np.concatenate([batch["ids"] for batch in read(mixed.batch(16))])
    assert rows.tolist() == [mixed[i]["ids"].tolist() for i in range(300)]


def test_a_mix_of_many_files_reads_little_of_them_and_still_notices_a_change(tmp_path):
    paths = [tmp_path / f"{number:02}.bin" for number in range(40)]
    for path in paths:
        with path.open("wb") as file:
            file.truncate(2**26)

    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    def loader():
        return hr.Loader(hr.mix([hr.tokens(p, 128, "uint16") for p in paths]).batch(80), workers=0)

    with loader() as first:
        before = bytes_read()
        next(iter(first))
        state = first.state_dict()
    assert bytes_read() - before < 2**24
    with paths[17].open("r+b") as file:
        file.write(b"\1")
    with pytest.raises(hr.InvalidArgument, match=r"17\.bin has changed"):
        loader().load_state_dict(state)


def test_every_way_to_read_it_gives_each_sample_once(service):
    mixed = hr.mix(numbered(300, 700), stop="all")
    expected = sorted(samples_of(mixed))
    for options in {"lanes": 3}, {"ordered": False}, {"sharding": "dynamic"}:
        for dataset in mixed, mixed.filter(lambda n: n >= 0):
            batches = read(dataset.batch(50), service=service, **options)
            assert sorted(np.concatenate(batches)) == expected, options


def test_an_error_names_the_inputs():
    inner = hr.mix({"code": hr.range(-3, 3), "math": hr.range(1, 7)})
    mixed = hr.mix({"web": hr.range(1, 20), "rest": inner}).map(lambda n: 1 // n)
    with pytest.raises(ZeroDivisionError, match="3 in input 'code' of mix in input 'rest' of mix"):
        read(mixed, workers=0)


@pytest.mark.parametrize("other", [hr.range(9), hr.range(9).filter(bool)], ids=["indexed", "lanes"])
def test_an_error_within_an_input_names_it(other):
    mixed = hr.mix({"web": other, "code": hr.range(-3, 3).map(lambda n: 1 // n)})
    with pytest.raises(ZeroDivisionError, match=r"input 'code' of mix: .* sample 3"):
        read(mixed, workers=0)


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        ({"web": 1, "code": 1, "cdoe": 1}, "a weight for 'cdoe', but the inputs are 'web', 'code'"),
        ({"web": 1}, "no weight for 'code'"),
        ({}, "no weight for 'web', 'code'"),
        ({"web": 1, "code": -1}, "input 'code' must be finite and not negative"),
        ({"web": 1, "code": float("nan")}, "input 'code' must be finite"),
        ({"web": 1, "code": "2"}, "input 'code' must be a number"),
        ({"web": 0, "code": 0}, "the weights are all zero"),
        ([1e308, 1e308], "the weights are too large"),
        ({0: [1, 1], 9: [0, 0]}, "the weights at 9 are all zero"),
        ({0: [1, 1], 9: {"web": 1}}, "no weight at 9 for 'code'"),
        ({0: [1, 1], 9: [1, -2]}, "input 'code' at 9 must be finite and not negative"),
        ({0: [1, 1], 9: [1, 2], 5: [1, 3]}, "out of order: 5 comes after 9"),
        ({9: [1, 1], 0: [1, 2]}, "out of order: 0 comes after 9"),
        ({5: [1, 1]}, "must start at 0, not at 5"),
        ({0: [1, 1], -1: [1, 1]}, "a count of the schedule must be at least 0"),
        ({0: [1, 1], 0.5: [1, 1]}, "a count of the schedule must be an integer"),
        ({"0": [1, 1], "0.5": [1, 1]}, "a count of the schedule must be an integer"),
        ({0: [1, 1], float("inf"): [1, 1]}, "a count of the schedule must be an integer"),
        ({0: [1, 1], "5": [1, 2], 5: [1, 3]}, "has the count 5 twice"),
        ({0: 1, 1: 2}, "the names of inputs are strings"),
        ("web", "a list or a dict"),
    ],
)
def test_bad_weights_are_refused_by_name(weights, words):
    with pytest.raises(hr.Error, match=f"^mix: .*{words}"):
        hr.mix({"web": hr.range(3), "code": hr.range(3)}, weights)


@pytest.mark.parametrize("through_json", [False, True])
@pytest.mark.parametrize("count", [3, 3e0])
def test_a_schedules_counts_may_be_whole_floats_or_come_through_json(count, through_json):
    schedule = {0: {"0": 1, "1": 0}, count: [0, 1], 9e9: [1, 1], 1e16: [1, 2]}
    schedule = json.loads(json.dumps(schedule)) if through_json else schedule
    mixed = hr.mix([hr.range(9), hr.range(10, 19)], schedule)
    assert [mixed[i] for i in range(5)] == [0, 1, 2, 10, 11]


@pytest.mark.parametrize(
    ("datasets", "words"),
    [
        ({1: hr.range(3)}, "name must be a string"),
        ({"": hr.range(3)}, "not empty"),
        ({"x" * 2000: hr.range(3)}, "more than 1024 bytes"),
        ({"web": [1, 2]}, "input 'web' must be a headrace.Dataset"),
    ],
)
def test_bad_inputs_are_refused_by_name(datasets, words):
    with pytest.raises(hr.Error, match=f"^mix: .*{words}"):
        hr.mix(datasets)
