"""Repeated inputs of a mix: their passes, and those that have nothing to repeat."""

import gzip
import itertools
import json
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace as hr

ROWS = 300


def documents(folder, kind, first, rng):
    """Files with equal rows and unequal tokens. Each token is its document's number."""
    folder.mkdir()
    lengths = {}
    for file, mean in enumerate(rng.sample([4, 8, 12, 16], 4)):
        own = {first + file * ROWS + row: rng.randint(1, 2 * mean) for row in range(ROWS)}
        lengths |= own
        rows = [{"ids": [number] * length} for number, length in own.items()]
        text = "".join(json.dumps(row) + "\n" for row in rows).encode()
        path = folder / f"{file}.{kind}"
        if kind == "parquet":
            pq.write_table(pa.Table.from_pylist(rows), path)
        else:
            path.write_bytes(gzip.compress(text) if kind == "jsonl.gz" else text)
    return (hr.parquet if kind == "parquet" else hr.jsonl)(folder / "*"), lengths


def unseen_at_repeats(tokens, lengths, passes):
    """As each later pass begins: the part of the documents that the pass before has not begun."""
    numbers, sizes = np.array(list(lengths)), np.array(list(lengths.values()))
    places = [np.flatnonzero(tokens == number) for number in numbers]
    starts = [own[::size][: passes + 1] for own, size in zip(places, sizes, strict=True)]
    starts = np.array([np.r_[own, [np.inf] * (passes + 1 - len(own))] for own in starts])
    assert np.isfinite(starts.min(axis=0)).all()
    return [(starts[:, n] > starts[:, n + 1].min()).mean() for n in range(passes)]


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(["parquet", "jsonl.gz", "jsonl"])))
def test_each_input_finishes_a_pass_before_it_begins_the_next(tmp_path, seed, kind):
    rng = random.Random(seed)
    a, of_a = documents(tmp_path / "a", kind, 1, rng)
    b, of_b = documents(tmp_path / "b", "jsonl.gz", 10_000, rng)
    mixed = hr.mix({"a": a.shuffle().repeat(), "b": b.shuffle().repeat()}, [3, 2], by="ids")
    with hr.Loader(mixed.pack("ids", 64, outputs=[]).batch(4), seed=seed, workers=1) as loader:
        tokens = np.stack([batch["ids"] for batch in itertools.islice(loader, 280)]).ravel()
    assert (tokens < 10_000).mean() == pytest.approx(0.6, abs=0.005)
    assert max(unseen_at_repeats(tokens, of_a, 2) + unseen_at_repeats(tokens, of_b, 2)) < 0.01


def test_a_small_input_keeps_its_passes_in_a_job_of_many_lanes(tmp_path):
    small, lengths = documents(tmp_path / "small", "jsonl.gz", 1, random.Random(0))
    large = hr.from_splits(range(4096), lambda _: [{"ids": [0] * 100}] * 9)

    def packed(weight):
        inputs = {"large": large.repeat(), "small": small.shuffle().repeat()}
        mixed = hr.mix(inputs, [1 - weight, weight], by="ids")
        return mixed.pack("ids", 256, outputs=[]).batch(2)

    def take(batches, count):
        return [batch["ids"] for batch in itertools.islice(batches, count)]

    with hr.Loader(packed(0.1), workers=1) as loader:
        running = iter(loader)
        batches = take(running, 100)
        state = loader.state_dict()
        later = take(running, 100)
    assert state["lanes"] == 11
    assert (np.array(batches + later) > 0).mean() == pytest.approx(0.1, abs=0.01)
    with hr.Loader(packed(0.1), workers=1) as loader:
        loader.load_state_dict(state)
        assert np.array_equal(take(loader, 100), later)
    # With this weight, a new run would spread the small input over more lanes.
    with hr.Loader(packed(0.6), workers=1) as loader:
        loader.load_state_dict(state, allow_changes=True)
        tokens = np.array(batches + take(loader, 120)).ravel()
    assert unseen_at_repeats(tokens[tokens > 0], lengths, 2) == [0, 0]


def empty_input(folder, kind):
    (folder / "empty.jsonl").touch()
    (folder / "empty.jsonl.gz").write_bytes(gzip.compress(b""))
    return {
        "indexed": lambda: hr.jsonl(folder / "empty.jsonl"),
        "streamed": lambda: hr.jsonl(folder / "empty.jsonl", index=False),
        "gzip": lambda: hr.jsonl(folder / "empty.jsonl.gz"),
        "filter": lambda: hr.range(9).filter(lambda _: False),
        "splits": lambda: hr.from_splits([0, 0, 0], range),
    }[kind]()


@pytest.mark.parametrize("kind", ["indexed", "streamed", "gzip", "filter", "splits"])
@pytest.mark.parametrize("lanes", [None, 3])
def test_a_repeated_input_without_samples_is_an_error(tmp_path, kind, lanes):
    inputs = {"none": empty_input(tmp_path, kind).shuffle().repeat(), "some": hr.range(50).repeat()}

    def first(mixed):
        with hr.Loader(mixed, lanes=lanes, workers=1) as loader:
            return list(itertools.islice(loader, 200))

    with pytest.raises(hr.DataError, match="input 'none' of mix has no samples to repeat"):
        first(hr.mix(inputs))
    assert len(first(hr.mix(inputs, [0, 1]))) == len(first(hr.mix(inputs, stop="all"))) == 200


@pytest.mark.parametrize("sizes", [[0, 0, 5], [5, 0, 0]])
def test_an_empty_share_of_a_repeated_input_is_no_error(sizes):
    mixed = hr.mix([hr.from_splits(sizes, range).repeat(), hr.range(10, 60).repeat()])
    with hr.Loader(mixed, lanes=3, workers=1) as loader:
        samples = list(itertools.islice(loader, 300))
    assert len(samples) == 300
    assert set(samples) >= set(range(5))
