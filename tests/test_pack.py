"""pack(), against a plain reference."""

import itertools
import json
import random

import numpy as np
import pytest

import headrace as hr
from support import Cluster, plain, read

PADDING = {"ids": 0, "labels": -100}
LENGTH = 8


def documents(seed, count=12):
    """Every token is different. Many lengths are at or beside a multiple of LENGTH."""
    rng = random.Random(seed)
    tokens = itertools.count(100_000 * seed + 1)
    for _ in range(count):
        length = rng.choice([0, 1, 7, 8, 9, 16, rng.randrange(6), rng.randrange(50)])
        ids = list(itertools.islice(tokens, length))
        yield {"text": "dropped", "ids": ids, "labels": np.array(ids, np.int32) * 2}


def reference(samples, length=LENGTH):
    tokens = [
        (number, *values)
        for number, sample in enumerate(plain(list(samples)))
        for values in zip(*(sample[field] for field in PADDING), strict=True)
    ]
    rows = []
    for start in range(0, len(tokens), length):
        segments = itertools.groupby(tokens[start : start + length], lambda token: token[0])
        cells = [
            (*token[1:], segment_id, position)
            for segment_id, (_, segment) in enumerate(segments, 1)
            for position, token in enumerate(segment)
        ]
        cells += [(*PADDING.values(), 0, 0)] * (length - len(cells))
        names = [*PADDING, "segment_ids", "positions"]
        rows.append({name: [cell[i] for cell in cells] for i, name in enumerate(names)})
    return rows


def packed(dataset, length=LENGTH):
    return dataset.pack(list(PADDING), length, pad_value={"labels": -100})


def shuffled(splits, count=12):
    return hr.from_splits(range(splits), lambda seed: documents(seed, count)).shuffle(window=5)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """With one worker, because a loader warns of more workers than lanes."""
    with Cluster(tmp_path_factory.mktemp("service")) as made:
        yield made.start(workers=1).address


@pytest.fixture
def run(service):
    """One epoch, from a worker that is running already."""
    return lambda dataset, **options: read(dataset, service=service, **options)


@pytest.mark.parametrize("length", [1, 2, 7, 8, 9, 64, 5000])
def test_each_lane_gives_the_references_rows(run, length):
    lanes = [reference(documents(seed), length) for seed in range(16)]
    expected = [row for turn in itertools.zip_longest(*lanes) for row in turn if row]
    assert plain(run(packed(hr.from_splits(range(16), documents), length))) == expected


def test_rows_go_on_across_splits_and_passes(run):
    source = shuffled(4).repeat(2)
    assert plain(run(packed(source), lanes=1)) == reference(run(source, lanes=1))


@pytest.mark.parametrize("options", [{"lanes": 3}, {"sharding": "data"}, {"sharding": "dynamic"}])
def test_no_token_is_lost_and_only_a_lanes_last_row_is_padded(run, options):
    batches = run(packed(shuffled(7)).batch(3), **options)
    ids, segment_ids = (np.concatenate([b[key] for b in batches]) for key in ("ids", "segment_ids"))
    tokens = [token for seed in range(7) for sample in documents(seed) for token in sample["ids"]]
    assert sorted(ids[segment_ids > 0]) == tokens
    assert np.sum(segment_ids[:, -1] == 0) <= options.get("lanes", 7)


def test_types_and_further_axes_are_kept(run):
    def sample(n):
        return np.full((n, 2, 3), n, np.float16), "dropped", [True] * n, np.ones((n, 0), np.uint8)

    [row] = run(hr.from_indexable([sample(2), sample(1)]).pack([0, 2, 3], 4, pad_value={0: 0.5}))
    assert [(key, array.dtype, array.shape) for key, array in row.items()] == [
        (0, np.float16, (4, 2, 3)),
        (2, np.bool_, (4,)),
        (3, np.uint8, (4, 0)),
        ("segment_ids", np.int64, (4,)),
        ("positions", np.int64, (4,)),
    ]
    assert (row[0].T == [2, 2, 1, 0.5]).all()
    assert row[2].tolist() == [True, True, True, False]


def test_empty_sequences_vanish_whatever_their_type(run):
    samples = [{"x": []}, {"x": np.float32([1])}, {"x": np.zeros((0, 2))}, {"x": np.float32([2])}]
    assert plain(run(hr.from_indexable(samples).pack("x", 3, pad_value=9))) == [
        {"x": [1, 2, 9], "segment_ids": [1, 2, 0], "positions": [0, 0, 0]}
    ]
    assert run(hr.from_indexable(samples[::2]).pack("x", 3)) == []


def test_one_document_fills_any_number_of_rows():
    ids = np.arange(3_000_000, dtype=np.int32)
    batches = read(hr.from_arrays({"ids": ids[None]}).pack("ids", 1000).batch(100))
    assert np.array_equal(np.concatenate([batch["ids"] for batch in batches]).ravel(), ids)
    assert all((batch["positions"] == np.arange(1000)).all() for batch in batches)


def test_each_row_has_randomness_of_its_own(run):
    rows = hr.from_arrays({"ids": np.zeros((2, 50))}).pack("ids", 4).repeat(2)
    assert len(set(run(rows.random_map(lambda _, rng: rng.random())))) == 50


RESUMED = {
    "splits": packed(shuffled(4, count=6)).batch(2),
    "indexed": packed(hr.from_indexable(list(documents(1, 36))).shuffle()).batch(2),
    "stages after": packed(shuffled(2, count=10)).shuffle(window=3).repeat(2).batch(3),
}


@pytest.mark.parametrize("kind", RESUMED)
def test_a_state_resumes_at_every_step(service, kind):
    with hr.Loader(RESUMED[kind], service=service, lanes=2) as loader:
        steps = [(plain(batch), json.dumps(loader.state_dict())) for batch in loader]
    assert len(steps) > 8
    for done, (_, state) in enumerate(steps, 1):
        with hr.Loader(RESUMED[kind], service=service, lanes=2) as loader:
            loader.load_state_dict(json.loads(state))
            assert [(plain(b), json.dumps(loader.state_dict())) for b in loader] == steps[done:]


def test_two_ranks_resume_on_three(service, run):
    dataset = packed(shuffled(9)).batch(2)
    stream, state = [], None
    for world_size, steps in (2, 7), (3, None):
        shares = []
        start = state
        for rank in range(world_size):
            place = {"rank": rank, "world_size": world_size, "last_step": "uneven"}
            with hr.Loader(dataset, service=service, **place) as loader:
                if start:
                    loader.load_state_dict(start)
                shares.append(plain(list(itertools.islice(loader, steps))))
                state = loader.state_dict()
        stream += [batch for step in itertools.zip_longest(*shares) for batch in step if batch]
    assert stream == plain(run(dataset))


def test_losing_a_worker_changes_nothing(cluster, run):
    dataset = packed(shuffled(9, count=60)).batch(2)
    with cluster.start(2).loader(dataset, memory="4KB") as loader:
        batches = iter(loader)
        seen = list(itertools.islice(batches, 30))
        cluster.workers[0].kill()
        assert plain([*seen, *batches]) == plain(run(dataset))


def test_a_sample_that_has_changed_is_noticed_on_resuming(service):
    def loader(tokens):
        dataset = hr.range(1).map(lambda _: {"ids": [1] * tokens}).pack("ids", 4)
        return hr.Loader(dataset, service=service)

    with loader(20) as first, loader(21) as second:
        next(iter(first))
        second.load_state_dict(first.state_dict())
        with pytest.raises(hr.DataError, match=r"pack: the sample .* differs when read again"):
            list(second)


@pytest.mark.parametrize("length", [2, 5])  # The bad sample starts a row, or joins one.
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"a": [1], "b": [1, 2]}, r"\['a'\] has length 1 but field \['b'\] has length 2"),
        ({"a": [], "b": [1]}, r"\['a'\] has length 0 but field \['b'\] has length 1"),
        ({"a": [1], "b": [0.5]}, r"\['b'\] is float64\[1\] but was int64\[2\] in sample 0"),
        ({"a": np.ones((1, 3), int), "b": [1]}, r"\['a'\] is int64\[1, 3\] but was int64\[2\]"),
        ({"a": [1]}, r"no field \['b'\]; it is a dict with keys \['a'\]"),
        ("text", r"no field \['a'\]; it is a string"),
        ({"a": "text", "b": [1]}, r"\['a'\] is a string, but must be an array"),
        ({"a": ["t"], "b": [1]}, r"\['a'\] is a list of length 1, but must be"),
        ({"a": np.array(["t"]), "b": [1]}, r"\['a'\] is .*, but must be an array of numbers"),
        ({"a": np.int64(1), "b": [1]}, r"\['a'\] is .*, but must be an array"),
        ({"a": [1], "b": [1], "segment_ids": [1]}, r"already has a field \['segment_ids'\]"),
        ({"a": [1], "b": [1], "positions": [1]}, r"already has a field \['positions'\]"),
    ],
)
def test_a_sample_that_does_not_fit_is_named(run, length, bad, message):
    dataset = hr.from_indexable([{"a": [1, 2], "b": [3, 4]}, bad]).pack(["a", "b"], length)
    with pytest.raises(hr.DataError, match=f"pack failed on sample 1.*{message}"):
        run(dataset)


def test_a_pad_value_that_does_not_fit_fails_at_the_first_row():
    dataset = hr.from_arrays({"ids": np.ones((9, 4), np.uint16)}).pack("ids", 4, pad_value=-1)
    with pytest.raises(hr.DataError, match=r"sample 0.*pad_value.*uint16, which cannot hold -1"):
        read(dataset)


@pytest.mark.parametrize(
    "stage",
    [
        lambda d: d.pack([], 4),
        lambda d: d.pack(["ids", "ids"], 4),
        lambda d: d.pack("ids", 0),
        lambda d: d.pack("ids", 2**40),
        lambda d: d.pack("ids", 4, pad_value={"other": 1}),
    ],
)
def test_arguments_that_make_no_sense_are_refused(stage):
    with pytest.raises(hr.InvalidArgument, match=r"pack|length"):
        read(stage(hr.from_arrays({"ids": np.ones((2, 3))})))


def test_the_error_for_two_types_of_tokens_names_the_cure():
    documents = hr.from_indexable([{"ids": np.ones(2, dtype)} for dtype in ("int32", "uint16")])
    with pytest.raises(hr.DataError, match=r'pass outputs=\{"ids": "int32"\}'):
        list(hr.Loader(documents.pack("ids", 4), workers=0, lanes=1))
    (row,) = hr.Loader(documents.pack("ids", 4, outputs={"ids": "int32"}), workers=0, lanes=1)
    assert row["ids"].tolist() == [1] * 4
