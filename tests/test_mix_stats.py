"""What `stats()["inputs"]` tells of the inputs of a mix."""

import itertools
import json
import random

import numpy as np
import pytest

import headrace as hr

SPAN = 1_000_000  # Input n has the numbers from n * SPAN on.
LENGTHS = {"a": 40, "b": 700, "c": 300}


def keep(_):
    return True


def three(rng, in_lanes):
    """A mix of "a", which repeats, and of "rest", which is a mix of "b" and "c"."""
    a, b, c = (hr.range(n * SPAN, n * SPAN + size) for n, size in enumerate(LENGTHS.values()))
    if in_lanes == "all":
        b = b.filter(keep)
    rest = hr.mix({"b": b, "c": c}, [rng.randrange(1, 4), 1], "all")
    a = a.repeat(5).filter(keep) if in_lanes else a.repeat(5)
    weights = {0: [1, rng.randrange(1, 5)], rng.randrange(1, 300): [1, 6]}
    return hr.mix({"a": a, "rest": rest}, weights, rng.choice(["first", "all"]))


def supplied(loader):
    inputs = loader.stats()["inputs"]
    return {"a": inputs["a"], **inputs["rest"]["inputs"]}, inputs["rest"]["samples"]


def assert_counts(loader, counts):
    found, rest = supplied(loader)
    assert rest == counts[1] + counts[2]
    for (name, length), count in zip(LENGTHS.items(), counts, strict=True):
        expected = {"samples": count, "units": count, "passes": pytest.approx(count / length)}
        assert found[name] == expected, name


STAGES = {
    "batch": lambda d: d.batch(37),
    "dropped": lambda d: d.shuffle().batch(100, "drop").repeat(2),
    "repeated": lambda d: d.skip(50).repeat(3).take(2000).batch(90),
    "fixed": lambda d: d.batch(30).skip(2),
    "ranges": lambda d: d.filter(keep).shuffle().batch(23),
    "repeated ranges": lambda d: d.filter(keep).repeat(3).batch(70),
    "repeated batches": lambda d: d.filter(keep).batch(70).repeat(2),
}


@pytest.mark.parametrize(
    ("stages", "in_lanes"), [*((name, "") for name in STAGES), ("batch", "a"), ("batch", "all")]
)
@pytest.mark.parametrize("seed", range(2))
def test_the_counts_are_those_of_the_batches_handed_out(stages, in_lanes, seed):
    rng = random.Random(seed)
    dataset, lanes = STAGES[stages](three(rng, in_lanes)), rng.choice([2, 3, 5])
    counts, states = np.zeros(3, int), []
    with hr.Loader(dataset, workers=0, lanes=lanes) as loader:
        assert_counts(loader, counts)
        for batch in loader:
            counts = counts + np.bincount(batch // SPAN, minlength=3)
            if rng.random() < 0.7:
                assert_counts(loader, counts)
                states.append((json.dumps(loader.state_dict()), counts))
        assert_counts(loader, counts)
        assert_counts(loader, np.bincount(next(iter(loader)) // SPAN, minlength=3))
    for state, then in rng.sample(states, 3):
        with hr.Loader(dataset, workers=0, lanes=lanes, rank=1, world_size=2) as loader:
            loader.load_state_dict(json.loads(state))
            assert_counts(loader, then)


@pytest.mark.parametrize(("stages", "in_lanes"), [("batch", ""), ("ranges", ""), ("batch", "all")])
def test_every_rank_counts_what_all_have_taken(stages, in_lanes, service):
    dataset = STAGES[stages](three(random.Random(0), in_lanes))
    options = {"service": service, "world_size": 2, "last_step": "drop"}
    with hr.Loader(dataset, rank=0, **options) as one, hr.Loader(dataset, rank=1, **options) as two:
        counts = np.zeros(3, int)
        for step in itertools.islice(zip(one, two, strict=True), 8):
            counts += np.bincount(np.concatenate(step) // SPAN, minlength=3)
            assert_counts(one, counts)
            assert_counts(two, counts)
    assert_counts(one, counts)


def documents(value, count, length):
    return hr.from_indexable([{"ids": np.full(length, value)}] * count)


def test_units_are_the_lengths_that_by_counts():
    inputs = {"short": documents(1, 300, 2).repeat(), "long": documents(2, 100, 50)}
    with hr.Loader(hr.mix(inputs, by="ids").pack("ids", 64), workers=0, lanes=2) as loader:
        tokens = np.bincount(np.concatenate([row["ids"] for row in loader]))
        found = loader.stats()["inputs"]
    assert found["long"] == {"samples": 100, "units": tokens[2], "passes": 1.0}
    short = {
        "samples": tokens[1] // 2,
        "units": tokens[1],
        "passes": pytest.approx(tokens[1] / 600),
    }
    assert found["short"] == short


def test_packed_inputs_count_rows_and_passes_of_their_documents():
    packed = documents(1, 400, 8).repeat().pack("ids", 32)
    mixed = hr.mix({"packed": packed, "streamed": hr.from_splits([0, 1], lambda _: range(230))})
    with hr.Loader(mixed, workers=0, lanes=2) as loader:
        rows = sum(isinstance(sample, dict) for sample in loader)
        found = loader.stats()["inputs"]
    assert found["streamed"] == {"samples": 460, "units": 460, "passes": None}
    assert found["packed"]["samples"] == rows
    assert found["packed"]["passes"] == pytest.approx(rows / 100, abs=0.33)


@pytest.mark.parametrize("by", [None, "ids"])
def test_lanes_that_pack_a_mix_count_the_documents_that_they_have_begun(by):
    mixed = hr.mix({"one": documents(1, 900, 3), "two": documents(2, 300, 7)}, [3, 1], by=by)
    tokens = np.zeros(3, int)
    with hr.Loader(mixed.pack("ids", 50).batch(2), workers=0, lanes=3) as loader:
        for batch in loader:
            tokens += np.bincount(batch["ids"].ravel(), minlength=3)
            one, two = (each["samples"] for each in loader.stats()["inputs"].values())
            assert 0 <= 3 * one - tokens[1] < 3 * 3 and 0 <= 7 * two - tokens[2] < 3 * 7
            units = [each["units"] for each in loader.stats()["inputs"].values()]
            assert units == ([3 * one, 7 * two] if by else [one, two])
        passes = [each["passes"] for each in loader.stats()["inputs"].values()]
        assert passes == ([1, two / 300] if by else [1, 1])


def test_what_a_position_does_not_tell_is_none():
    mixed = hr.mix([hr.range(50), hr.range(50)])
    with hr.Loader(mixed.split(0.5)[0], workers=0) as loader:
        next(iter(loader))
        assert loader.stats()["inputs"]["0"] == {"samples": None, "units": None, "passes": None}
    assert hr.Loader(mixed, ordered=False).stats()["inputs"] == {}
    assert hr.Loader(hr.range(5)).stats()["inputs"] == {}
