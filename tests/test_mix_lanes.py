"""Mixes that run in lanes: of inputs that are read in order, or counted by a field's length."""

import collections
import itertools
import json
import random

import numpy as np
import pytest

import headrace as hr
from support import read


def corpus(folder, name, sizes, tokens=1):
    """A file of each size. A sample has its input's name, a number, and about so many tokens."""
    rng, numbers = random.Random(name), itertools.count(10_000)
    for file, size in enumerate(sizes):
        samples = (
            {"name": name, "n": n, "ids": [ord(name[0])] * rng.randint(1, 2 * tokens - 1)}
            for n in itertools.islice(numbers, size)
        )
        text = "".join(json.dumps(sample) + "\n" for sample in samples)
        (folder / f"{name}-{file:03}.jsonl").write_text(text)
    return hr.jsonl(folder / f"{name}-*.jsonl", index=False)


def rows(batches):
    return [row for b in batches for row in zip(b["name"], b["n"].tolist(), strict=True)]


def counts(pairs):
    return collections.Counter(name for name, _ in pairs)


def lognormal_sizes(count):
    return [int(random.Random(i).lognormvariate(4.5, 0.7)) for i in range(count)]


@pytest.mark.parametrize(("index", "lanes"), [(False, None), (False, 7), (True, None)])
def test_weights_by_length_hold_in_packed_rows(tmp_path, index, lanes):
    weights = {"a": 0.2, "b": 0.1, "c": 0.3, "d": 0.35, "e": 0.05}
    for (name, weight), tokens, files in zip(
        weights.items(), (60, 25, 15, 5, 40), (8, 1, 20, 3, 2), strict=True
    ):
        corpus(tmp_path, name, [int(70_000 * weight / tokens / files)] * files, tokens)
    inputs = {n: hr.jsonl(tmp_path / f"{n}-*", index=index).shuffle().repeat() for n in weights}
    packed = hr.mix(inputs, weights, by="ids").pack("ids", 128).batch(2)
    with hr.Loader(packed, lanes=lanes) as loader:
        ids = np.stack([batch["ids"] for batch in itertools.islice(loader, 800)])
    for part in (ids[:200], ids):
        for name, weight in weights.items():
            assert (part == ord(name)).mean() == pytest.approx(weight, abs=0.012)


@pytest.mark.parametrize("seed", range(12))
def test_a_schedule_holds_in_each_phase(tmp_path, seed):
    rng = random.Random(seed)
    by, tokens = rng.choice([(None, 1), ("ids", 8)])
    inputs = {
        name: corpus(tmp_path, name, rng.choices(range(5, 60), k=rng.choice([1, 3, 9])), tokens)
        for name in "abc"
    }
    phase = 1000 * tokens * (4 if by else 1)
    choices = [w for w in itertools.product((0, 1, 3), repeat=3) if any(w)]
    schedule = {phase * i: rng.choice(choices) for i in range(3)}
    lanes = rng.choice([None, 1, 2, 5])
    mixed = hr.mix({n: each.repeat() for n, each in inputs.items()}, schedule, by=by)
    got, total = [collections.Counter() for _ in schedule], 0
    with hr.Loader(mixed, lanes=lanes) as loader:
        for sample in loader:
            got[total // phase][sample["name"]] += len(sample["ids"])
            if (total := total + len(sample["ids"])) >= 3 * phase:
                break
    for counted, weights in zip(got, schedule.values(), strict=True):
        shares = [counted[name] / phase for name in inputs]
        assert shares == pytest.approx(np.divide(weights, sum(weights)), abs=0.025)


@pytest.mark.parametrize("lanes", [1, 4])
def test_a_schedule_counts_on_after_an_input_has_ended(tmp_path, lanes):
    sizes = {"a": 25, "b": 300, "c": 100}
    inputs = {name: corpus(tmp_path, name, [size] * 4) for name, size in sizes.items()}
    mixed = hr.mix(inputs, {0: [1, 1, 0], 1000: [1, 0, 1]}, stop="all")
    names = [sample["name"] for sample in read(mixed, lanes=lanes)]
    assert names.index("c") == pytest.approx(1000, abs=4 * lanes)
    assert (names.count("a"), names.count("c")) == (100, 400)


def random_mix(rng, folder, stop):
    """With the samples of each of its inputs."""
    inputs, samples = {}, {}
    for name in "abcd"[: rng.randint(1, 4)]:
        sizes = rng.choices(range(40), k=rng.choice([1, 2, 5, 11]))
        data = corpus(folder, name, [sizes[0] + 1, *sizes[1:]], tokens=4)
        samples[name] = {(name, 10_000 + n) for n in range(sum(sizes) + 1)}
        data = rng.choice([data, data, hr.jsonl(folder / f"{name}-*", index=name > "a")])
        inputs[name] = rng.choice([data, data.shuffle(window=9)])
    if len(inputs) == 4 and rng.random() < 0.5:
        inputs["c"] = hr.mix([inputs["c"], inputs.pop("d")], stop="all")
        samples["c"] |= samples.pop("d")
    weights = {at: [rng.choice([1, 2, 7]) for _ in inputs] for at in (0, 50)[: rng.randint(1, 2)]}
    mixed = hr.mix(inputs, weights, stop, by=rng.choice([None, "ids"]))
    mixed = rng.choice([mixed, mixed, mixed.shuffle(window=30)])
    if rng.random() < 0.2:
        return mixed.bucket_by_length("ids", [3], 5, window=40), samples
    return mixed.padded_batch(rng.choice([1, 4, 16])), samples


@pytest.mark.parametrize("seed", range(60))
def test_a_mix_ends_when_an_input_does_and_gives_no_sample_twice(tmp_path, seed):
    rng = random.Random(seed)
    stop = rng.choice(["first", "first", "all"])
    mixed, samples = random_mix(rng, tmp_path, stop)
    got = rows(read(mixed, lanes=rng.choice([None, 2, 3, 8])))
    assert len(set(got)) == len(got)
    finished = [own <= set(got) for own in samples.values()]
    assert all(finished) if stop == "all" else any(finished)


@pytest.mark.parametrize("seed", range(100, 112))
def test_a_mix_resumes_at_every_step_on_any_ranks(tmp_path, seed):
    rng = random.Random(seed)
    mixed, _ = random_mix(rng, tmp_path, rng.choice(["first", "all"]))
    with hr.Loader(mixed, lanes=rng.choice([None, 2, 5])) as loader:
        steps = [(rows([batch]), loader.state_dict()) for batch in loader]
        whole = [batch for batch, _ in steps]
        for step, (_, state) in enumerate(steps[:-1], 1):
            loader.load_state_dict(state)
            later = [rows([batch]) for batch in itertools.islice(loader, 3)]
            assert later == whole[step : step + 3]
    step, world_size = rng.randrange(len(steps)), rng.choice([2, 3])
    for rank in range(world_size):
        with hr.Loader(mixed, rank=rank, world_size=world_size, last_step="uneven") as loader:
            loader.load_state_dict(steps[step][1])
            assert [rows([batch]) for batch in loader] == whole[step + 1 + rank :: world_size]


@pytest.mark.parametrize("lanes", [None, 4, 16])
def test_splits_of_unknown_size_do_not_end_the_mix_early(lanes):
    sizes = lognormal_sizes(16)
    equal = hr.mix([hr.from_splits(sizes, range), hr.from_splits(sizes[::-1], range)])
    assert len(read(equal, lanes=lanes, workers=1)) >= 1.98 * sum(sizes)


@pytest.mark.parametrize("lanes", [None, 4, 16])
@pytest.mark.parametrize("is_endless", [False, True])
def test_uneven_shares_keep_the_proportions(lanes, is_endless):
    sizes = lognormal_sizes(16)
    other = hr.from_splits([-900] * 16, lambda start: range(start, 0))
    other = other.repeat() if is_endless else other
    got = np.array(read(hr.mix([hr.from_splits(sizes, range), other]), lanes=lanes, workers=1))
    assert (got >= 0).sum() == sum(sizes)
    assert (got < 0).sum() == pytest.approx(sum(sizes), abs=3 * 16)


@pytest.mark.parametrize("options", [{}, {"lanes": 64}, {"ordered": False}])
def test_no_split_is_read_twice(tmp_path, options):
    def source(name, count):
        def lines(split):
            with (tmp_path / "reads").open("a") as log:
                print(name, split, file=log)
            return range(5)

        return hr.from_splits(range(count), lines)

    inputs = [source("web", 256), source("code", 20), source("few", 2).skip(1)]
    mixed = hr.mix(inputs, [256, 20, 2], stop="all").batch(50)
    with hr.Loader(mixed, workers=1, **options) as loader:
        reads = [(len(batch), (tmp_path / "reads").read_text()) for batch in loader]
    assert sum(count for count, _ in reads) == 278 * 5 - 1
    # By its last batch, a loader may have begun the next epoch.
    assert max(collections.Counter(reads[-1][1].splitlines()).values()) <= 2


@pytest.mark.parametrize("index", [False, True])
def test_the_passes_of_a_repeated_input_stay_aligned(tmp_path, index):
    corpus(tmp_path, "small", [150, 20, 60, 300, 70])
    small = hr.jsonl(tmp_path / "small-*", index=index).shuffle().repeat()
    mixed = hr.mix([corpus(tmp_path, "big", [300] * 16), small])
    seen = collections.Counter()
    for name, n in rows(read(mixed.padded_batch(4), lanes=8)):
        seen[n] += name == "small"
    times = [seen[10_000 + n] for n in range(600)]
    assert 7 <= min(times) <= max(times) <= 9
    assert times.count(8) > 550


@pytest.mark.parametrize("stop", ["first", "all"])
def test_a_repeated_mix_finishes_each_pass(tmp_path, stop):
    inputs = [corpus(tmp_path, "a", [30, 50, 20]), corpus(tmp_path, "b", [40] * 10)]
    got = [(x["name"], x["n"]) for x in read(hr.mix(inputs, stop=stop).repeat(3), lanes=8)]
    assert counts(got)["a"] == 300
    if stop == "first":
        assert counts(got)["b"] == pytest.approx(300, abs=20)
    else:
        assert [len({*got[at : at + 500]}) for at in (0, 500, 1000)] == [500] * 3


def test_a_mix_by_length_of_indexed_inputs_ends_with_its_input(tmp_path):
    corpus(tmp_path, "a", [2000], tokens=5)
    corpus(tmp_path, "b", [3000], tokens=20)
    mixed = hr.mix([hr.jsonl(tmp_path / f"{name}-*") for name in "ab"], by="ids")
    assert hr.Loader(mixed).state_dict()["lanes"] > 8
    tokens = collections.Counter()
    for sample in (samples := read(mixed)):
        tokens[sample["name"]] += len(sample["ids"])
    assert sum(sample["name"] == "a" for sample in samples) == 2000
    assert tokens["b"] == pytest.approx(tokens["a"], rel=0.02)


def test_an_input_that_is_retired_does_not_end_the_mix(tmp_path):
    inputs = {name: corpus(tmp_path, name, [500]) for name in "abc"}
    mixed = hr.mix(inputs, {0: [1, 1, 1], 300: [0, 0, 1]})
    got = counts(rows(read(mixed.padded_batch(4), lanes=7)))
    assert got == {"a": 100, "b": 100, "c": 500}


@pytest.mark.parametrize("lanes", [None, 7])
@pytest.mark.parametrize("files", [1, 7])
def test_an_input_that_runs_out_before_it_is_retired_ends_the_mix(tmp_path, lanes, files):
    inputs = {name: corpus(tmp_path, name, [100]) for name in "ab"}
    inputs["c"] = corpus(tmp_path, "c", [700 // files] * files)
    mixed = hr.mix(inputs, {0: [2, 1, 1], 3000: [0, 0, 1]})
    got = counts(rows(read(mixed.padded_batch(4), lanes=lanes)))
    assert got["a"] == 100
    assert got["c"] == pytest.approx(50, abs=4 * files)


def test_a_thousand_inputs_keep_their_weights_in_a_small_state(tmp_path):
    (tmp_path / "one.txt").write_text("x\n" * 30)
    inputs = [hr.text_lines(tmp_path / "one.txt", index=False)] * 1024
    with hr.Loader(hr.mix(inputs).batch(64)) as loader:
        sizes = [len(batch) for batch in itertools.islice(loader, 200)]
        state = loader.state_dict()
        sizes += map(len, loader)
    assert state["lanes"] == 1
    assert len(state["position"]) < 50 * 1024
    assert sum(sizes) > 29 * 1024


def test_other_inputs_change_nothing_in_the_order_of_one(tmp_path):
    web, code = corpus(tmp_path, "web", [20] * 9), corpus(tmp_path, "code", [20] * 2)

    def order(inputs):
        samples = read(hr.mix(inputs, stop="all"), lanes=1)
        return [sample["n"] for sample in samples if sample["name"] == "web"]

    assert order({"web": web.shuffle()}) == order({"code": code, "web": web.shuffle()})


def test_a_sample_without_a_length_is_named_or_skipped(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"ids": [1]}\n{"ids": 1.5}\n{"ids": []}\n{"id": [1]}\n')
    mixed = hr.mix({"web": hr.jsonl(tmp_path / "a.jsonl")}, by="ids")
    with pytest.raises(hr.DataError, match=r"by=.* line 2 .*input 'web' of mix.*gives no length"):
        read(mixed)
    assert len(read(mixed.skip_errors(max_fraction=1))) == 2


@pytest.mark.parametrize("by", [None, "ids"])
def test_stats_tell_the_passes_of_a_streamed_input_once_one_is_over(tmp_path, by):
    small = corpus(tmp_path, "small", [150, 200, 250]).shuffle().repeat()
    mixed = hr.mix({"big": corpus(tmp_path, "big", [900] * 4), "small": small}, by=by)
    with hr.Loader(mixed.padded_batch(8), lanes=4) as loader:
        batches = iter(loader)
        assert len(rows(itertools.islice(batches, 50))) == 400
        assert loader.stats()["inputs"]["small"]["passes"] is None
        assert len(rows(itertools.islice(batches, 600))) == 4800
        found = loader.stats()["inputs"]
    assert found["big"]["passes"] is None
    assert found["small"]["passes"] == pytest.approx(found["small"]["samples"] / 600, rel=0.06)
