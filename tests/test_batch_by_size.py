"""batch_by_size()."""

import itertools
import json
import random

import numpy as np
import pytest

import headrace as hr
from support import plain, read


def sequences(lengths):
    return hr.range(len(lengths)).map(lambda n: {"n": n, "ids": np.ones(lengths[n], np.int8)})


def numbers(batches):
    return sorted(int(n) for batch in batches for n in batch["n"])


def log_normal(count):
    return np.random.default_rng(0).lognormal(np.log(40), 0.8, count).astype(int).clip(1, 400)


def steps_of(dataset, world_size, state=None, count=None, **options):
    """For each step, each rank's batch and its valid rows. Then the state."""
    shares = []
    for rank in range(world_size):
        with hr.Loader(dataset, workers=0, rank=rank, world_size=world_size, **options) as loader:
            if state:
                loader.load_state_dict(state)
            shares.append([(b, loader.num_valid) for b in itertools.islice(loader, count)])
            last = loader.state_dict()
    return list(zip(*shares, strict=True)), last


def valid(steps):
    return [{"n": batch["n"][:rows]} for step in steps for batch, rows in step]


@pytest.mark.parametrize("seed", range(16))
def test_every_sample_comes_once_within_the_budget(seed):
    rng = random.Random(seed)
    budget, cap, multiple = rng.choice([32, 50, 400]), rng.choice([None, 1, 5]), rng.choice([1, 8])
    lengths = [rng.choice([0, 32, rng.randint(1, 32)]) for _ in range(rng.randint(1, 200))]
    dataset = sequences(lengths).batch_by_size(
        rng.choice(["ids", lambda sample: len(sample["ids"])]),
        budget,
        max_rows=cap,
        pad_value=-1,
        pad_to_multiple=multiple,
        window=rng.choice([3, 40, 1000]),
        window_bytes=rng.choice([1, "1MB"]),
    )
    world_size, coordinated = rng.choice([1, 2, 3]), seed % 2 == 0
    steps, _ = steps_of(dataset, world_size, coordinated=coordinated, lanes=rng.randint(1, 3))
    assert numbers(valid(steps)) == list(range(len(lengths)))
    for batch, _ in itertools.chain(*steps):
        rows, width = batch["ids"].shape
        assert rows * width <= budget
        assert rows <= (cap or rows)
        assert width % multiple == 0
        for n, ids in zip(batch["n"], batch["ids"].tolist(), strict=True):
            assert ids == [1] * lengths[n] + [-1] * (width - lengths[n])


def test_batches_are_full_have_little_padding_and_are_not_sorted():
    lengths = log_normal(5000)
    batches = read(sequences(lengths).batch_by_size("ids", 2000), workers=0)
    costs = [batch["ids"].size for batch in batches]
    assert lengths.sum() / sum(costs) > 0.93
    assert sum(costs) / len(costs) > 0.93 * 2000
    widths = [batch["ids"].shape[1] for batch in batches]
    assert abs(np.corrcoef(widths, np.arange(len(widths)))[0, 1]) < 0.25


def test_no_batch_is_a_small_leftover():
    batches = read(sequences([10] * 17).batch_by_size("ids", 80), workers=0)
    assert sorted(len(batch["n"]) for batch in batches) == [5, 6, 6]


@pytest.mark.parametrize("lengths", [log_normal(1500), [10] * 1001], ids=["varied", "equal"])
def test_coordinated_ranks_get_about_equal_cost(lengths):
    dataset = sequences(lengths).batch_by_size("ids", 1500)
    steps, _ = steps_of(dataset, 4, coordinated=True)
    assert numbers(valid(steps)) == list(range(len(lengths)))
    assert all(rows == len(batch["n"]) for step in steps for batch, rows in step)
    costs = np.array([[batch["ids"].size for batch, _ in step] for step in steps])
    assert costs.mean(1).sum() / costs.max(1).sum() > 0.97


def test_a_window_holds_a_whole_step_whatever_its_bytes():
    dataset = sequences([10] * 64).batch_by_size("ids", 80, window_bytes=1)
    steps, _ = steps_of(dataset, 2, coordinated=True)
    assert [rows for step in steps for _, rows in step] == [8] * 8


@pytest.mark.parametrize("collate", [None, lambda rows: {"n": np.array([r["n"] for r in rows])}])
def test_a_job_resumes_on_other_ranks_and_spreads_its_last_step(collate):
    dataset = sequences(log_normal(400)).shuffle().batch_by_size("ids", 900, collate=collate)
    first, state = steps_of(dataset, 2, count=3, lanes=2)
    for world_size in 3, 4, 5:
        rest, _ = steps_of(dataset, world_size, json.loads(json.dumps(state)), lanes=2)
        assert all(rows == len(batch["n"]) > 0 for step in rest for batch, rows in step)
        assert numbers(valid(first + rest)) == list(range(400))


def test_coordinated_ranks_resume_at_every_step():
    dataset = sequences(log_normal(90)).batch_by_size("ids", 400, window=20, too_long="drop")
    expected, _ = steps_of(dataset, 2, coordinated=True)
    state = None
    for step in expected:
        found, state = steps_of(dataset, 2, state, count=1, coordinated=True)
        assert plain(found) == plain([step])


@pytest.mark.parametrize("length", ["seconds", lambda sample: np.float32(sample["seconds"])])
def test_lengths_may_be_seconds(length):
    clips = hr.from_indexable([{"seconds": s} for s in (0.25, 1.5, 0.5, 1.25, 0.5, 0.75)])
    batches = read(clips.batch_by_size(length, 3.0), workers=0)
    assert sorted(batch["seconds"].tolist() for batch in batches) == [
        [0.75, 0.5, 0.5, 0.25],
        [1.5, 1.25],
    ]


def test_a_multiple_may_be_for_some_fields():
    samples = hr.from_indexable([{"ids": [1] * 5, "point": [1, 2, 3]}] * 4)
    batches = read(samples.batch_by_size("ids", 20, pad_to_multiple={"ids": 8}), workers=0)
    assert [(b["ids"].shape, b["point"].shape) for b in batches] == [((2, 8), (2, 3))] * 2


def test_a_sample_over_the_budget_follows_the_policy():
    def run(**policy):
        with hr.Loader(sequences([2, 9, 2]).batch_by_size("ids", 8, **policy), workers=0) as loader:
            return sorted(batch["n"].tolist() for batch in loader), loader.stats()["skipped"]

    assert run(too_long="alone") == ([[0, 2], [1]], 0)
    assert run(too_long="drop") == ([[0, 2]], 1)
    with pytest.raises(hr.DataError, match="on sample 1: its length is 9, but the budget is 8"):
        run()


@pytest.mark.parametrize("length", [float("nan"), float("inf"), -0.5, -1, None, True])
def test_what_is_no_length_is_named(length):
    with pytest.raises(hr.DataError, match=r"batch_by_size failed on sample 1.* gives no length"):
        read(hr.from_indexable([{"x": 1}, {"x": length}]).batch_by_size("x", 8), workers=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 0}, "budget must be positive"),
        ({"budget": float("inf")}, "budget must be finite"),
        ({"max_rows": 0}, "max_rows must be at least 1"),
        ({"pad_to_multiple": 0}, "pad_to_multiple must be at least 1"),
        ({"pad_to_multiple": {"other": 2**40, "ids": 1}}, "pad_to_multiple must be at most"),
        ({"too_long": "split"}, "too_long must be one of"),
        ({"window": 0}, "window must be at least 1"),
    ],
)
def test_settings_that_cannot_work_are_refused_at_once(options, message):
    with pytest.raises(hr.InvalidArgument, match=f"^batch_by_size: {message}"):
        sequences([1]).batch_by_size("ids", **{"budget": 8} | options)


def test_no_stage_may_break_up_its_rounds():
    dataset = sequences([1]).batch_by_size("ids", 8).skip(1)
    with pytest.raises(hr.InvalidArgument, match=r"batch_by_size\(\); any other stage"):
        hr.Loader(dataset, rank=0, world_size=2, coordinated=True)
