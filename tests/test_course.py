"""A run goes on from a state after its pipeline has changed."""

import collections
import itertools
import json
import logging
import random

import numpy as np
import pytest

import headrace as hr
from course_support import NAMES, ROW, Corpus, Run, input_of, joined, shares, state_after, steps_of
from support import plain

KINDS = {
    "indexed": ["tokens"] * 3,
    "lanes after an index": ["jsonl"] * 3,
    "by tokens": ["jsonl", "gzip", "splits"],
    "packed inputs": ["tokens", "gzip", "jsonl"],
}
each_shape = pytest.mark.parametrize("shape", KINDS)


def corpora_for(shape, folder):
    pairs = zip(NAMES, KINDS[shape], strict=False)
    return {name: Corpus(folder, name, kind, *[150] * 4, lengths=(3, 4, 5)) for name, kind in pairs}


def endless(shape, corpora, weights):
    inputs = {name: corpora[name].dataset().shuffle(window=20).repeat() for name in weights}
    if shape == "packed inputs":
        inputs = {name: each.pack("ids", ROW, outputs=["ids"]) for name, each in inputs.items()}
    mixed = hr.mix(inputs, weights, by="ids" if shape == "by tokens" else None)
    return (mixed if shape in ("indexed", "packed inputs") else mixed.pack("ids", 16)).batch(8)


def numbers(**weights):
    inputs = {name: hr.range(1000 * i, 1000 * i + 50) for i, name in enumerate(NAMES)}
    return hr.mix({name: inputs[name].shuffle().repeat() for name in weights}, weights)


@each_shape
def test_new_weights_hold_at_once_and_a_new_input_does_not_catch_up(shape, tmp_path):
    corpora, run = corpora_for(shape, tmp_path), Run(workers=1, lanes=4)
    steps = 60 if shape in ("indexed", "packed inputs") else 15
    run.take(endless(shape, corpora, {"web": 9, "code": 1}), steps)
    after = run.take(endless(shape, corpora, {"web": 1, "code": 6, "books": 3}), steps // 3)
    assert shares(after) == pytest.approx({"web": 0.1, "code": 0.6, "books": 0.3}, abs=0.06)
    assert len(set(run.tokens)) == len(run.tokens)
    assert run.changes == [
        "the weight of input 'web' was 9.0 and is now 1.0",
        "the weight of input 'code' was 1.0 and is now 6.0",
        "input 'books' was added with the weight 3.0",
    ]


@each_shape
def test_a_dropped_input_stops_at_once_and_comes_back_at_its_place(shape, tmp_path, service):
    corpora, run = corpora_for(shape, tmp_path), Run(service=service, workers=None, lanes=4)
    run.take(endless(shape, corpora, {"web": 1, "code": 1}), 5, world_size=2)
    assert shares(run.take(endless(shape, corpora, {"web": 1}), 3)) == {"web": 1}
    assert run.changes == ["input 'code' was dropped"]
    code = endless(shape, corpora, {"code": 1})
    run.take(code, 85 if shape in ("indexed", "packed inputs") else 22)
    assert "input 'code' was added again, from its place, with the weight 1.0" in run.changes
    given = [token for token in run.tokens if input_of(token) == "code"]
    assert set(given) == set(corpora["code"].tokens)
    early = given[: len(corpora["code"].tokens) // 2]
    assert len(set(early)) == len(early)


def test_an_indexed_input_gives_its_own_sequence_through_any_changes():
    rng, state, given = random.Random(0), None, []
    for _ in range(40):
        weights = {name: rng.randint(1, 9) for name in rng.sample(NAMES, 3)}
        with hr.Loader(numbers(**weights).batch(rng.randint(1, 9)), workers=0) as loader:
            if state:
                loader.load_state_dict(state, allow_changes=True)
            given += joined(steps_of(loader, 4))
            state = loader.state_dict()
    for i, name in enumerate(NAMES):
        own = [number for number in given if number // 1000 == i]
        assert own == joined(state_after(numbers(**{name: 1}).batch(len(own)), 1)[0])
    assert len(json.dumps(state)) < 2000


def test_a_new_schedule_counts_from_the_start_of_the_epoch():
    inputs = {"a": hr.range(100).repeat(), "b": hr.range(-100, 0).repeat()}
    _, state = state_after(hr.mix(inputs, {"a": 1, "b": 0}).batch(10), 3)
    schedule = {0: {"a": 0, "b": 1}, 20: {"a": 1, "b": 0}, 50: {"a": 0, "b": 1}}
    with hr.Loader(hr.mix(inputs, schedule).batch(10), workers=0) as loader:
        loader.load_state_dict(state, allow_changes=True)
        assert joined(steps_of(loader, 3)) == [*range(30, 50), *range(-100, -90)]


def test_new_samples_are_spread_over_the_rest_of_the_pass_and_are_in_later_ones(tmp_path):
    corpus, run = Corpus(tmp_path, "web", "tokens", 300), Run()
    run.take(corpus.dataset().shuffle().repeat().batch(10), 10)
    new = corpus.add_file(200)
    dataset = corpus.dataset().shuffle().repeat().batch(10)
    first = run.take(dataset, 10)
    assert sum(token in new for token in first) / len(first) == pytest.approx(0.5, abs=0.15)
    run.take(dataset, 30, allow_changes=False)
    assert sorted(run.tokens) == corpus.tokens
    assert sorted(run.take(dataset, 50, allow_changes=False)) == corpus.tokens


@pytest.mark.parametrize(
    ("ending", "total"),
    [
        (lambda d: d.batch(3).repeat(2), None),
        (lambda d: d.repeat(2).shuffle().batch(3), None),
        (lambda d: d.filter(bool).repeat(2).batch(3), None),
        (lambda d: d.take(30).batch(3), 30),
        (lambda d: d.batch(3).skip(1).take(9), 27),
    ],
)
def test_passes_and_limits_count_on_through_a_change(ending, total, tmp_path):
    corpus, run = Corpus(tmp_path, "web", "tokens", 20), Run()
    run.take(ending(corpus.dataset().shuffle()), 4)
    corpus.add_file(17)
    run.take(ending(corpus.dataset().shuffle()))
    counts = collections.Counter(run.tokens)
    assert (
        len(counts) == len(run.tokens) == total * ROW
        if total
        else counts == dict.fromkeys(corpus.tokens, 2)
    )


@pytest.mark.parametrize("lanes", [None, 2])
def test_maps_come_and_go_without_changing_the_order(lanes):
    def dataset(maps):
        data = hr.from_splits([40, 50], range) if lanes else hr.range(90)
        for _ in range(maps):
            data = data.map(int)
        return data.shuffle(window=9).random_map(lambda n, rng: n + rng.integers(9) * 100).batch(3)

    whole, _ = state_after(dataset(1), None)
    given, state = state_after(dataset(1), 4)
    for maps, steps in (3, 5), (0, None):
        with hr.Loader(dataset(maps), workers=0) as loader:
            assert loader.load_state_dict(state, allow_changes=True)[0].startswith(
                "the stages were"
            )
            given += steps_of(loader, steps)
            state = loader.state_dict()
    assert given == whole


def test_a_map_may_shorten_the_document_that_is_being_packed(tmp_path):
    corpus, run = Corpus(tmp_path, "web", "jsonl", 30, lengths=[10]), Run()
    run.take(corpus.dataset().pack("ids", 4).batch(1), 4)
    run.take(corpus.dataset().map(lambda s: {"ids": s["ids"][:8]}).pack("ids", 6).batch(2))
    assert run.tokens == [t for t in corpus.tokens if t <= 10 or (t - 1) % 10 < 8]


@pytest.mark.parametrize(
    "before",
    [lambda d: d, lambda d: hr.mix({"a": d}, by="ids"), lambda d: d.filter(bool).repeat(1)],
    ids=["source", "mix", "repeat"],
)
@pytest.mark.parametrize(
    ("edit", "rest"),
    [
        (lambda ids: np.r_[99, ids], [5, 6, 7, 8, 9, 10]),
        (lambda ids: np.r_[ids, 98], [5, 6, 7, 8, 9, 10, 98]),
        (lambda ids: np.r_[99, ids, 98], [5, 6, 7, 8, 9, 10, 98]),
        (lambda ids: ids[1:], [5, 6, 7, 8, 9, 10]),
        (lambda ids: ids[:6], [5, 6]),
        (lambda ids: ids + 100, [105, 106, 107, 108, 109, 110]),
        (lambda ids: ids[::2], [1, 3, 5, 7, 9]),
    ],
    ids=["bos", "eos", "both", "strip", "truncate", "same length", "neither side"],
)
def test_a_partly_packed_document_goes_on_at_its_cut_after_a_new_map(before, edit, rest):
    documents, run = (
        hr.from_indexable([{"ids": np.arange(n, n + 10)} for n in (1, 11)]),
        Run(lanes=1),
    )
    assert run.take(before(documents).pack("ids", 4).batch(1), 1) == [1, 2, 3, 4]
    edited = before(documents.map(lambda s: {"ids": edit(s["ids"])})).pack("ids", 4).batch(1)
    given = run.take(edited, 1) + run.take(edited, allow_changes=False)
    assert given == rest + edit(np.arange(11, 21)).tolist()


def test_a_dropped_inputs_document_starts_again_if_it_comes_back_with_another_length():
    def packed(**inputs):
        return hr.mix(inputs, stop="all", by="ids").pack("ids", 4).batch(1)

    first, other = (hr.from_indexable([{"ids": np.arange(n, n + 10)}]) for n in (1, 11))
    run = Run(lanes=1)
    assert run.take(packed(a=first), 1) == [1, 2, 3, 4]
    run.take(packed(b=other), 1)
    given = run.take(packed(a=first.map(lambda s: {"ids": s["ids"][1:]}), b=other))
    assert [token for token in given if token <= 10] == [*range(2, 11)]


def test_a_dataset_becomes_a_mix_only_at_the_start_of_an_epoch():
    mixed = hr.mix({"a": hr.range(9), "b": hr.range(9, 18)}).batch(2)
    with hr.Loader(mixed, workers=0) as loader:
        with pytest.raises(hr.InvalidArgument, match="with a mix of one"):
            loader.load_state_dict(state_after(hr.range(9).batch(2), 1)[1], allow_changes=True)
        start = state_after(hr.range(9).batch(2), 0)[1]
        assert "is now mix" in loader.load_state_dict(start, allow_changes=True)[0]
        assert steps_of(loader) == state_after(mixed, None)[0]


def test_a_refusal_does_not_take_windows_for_files(tmp_path):
    def windows(tokens, length):
        np.arange(tokens, dtype=np.uint16).tofile(tmp_path / "a.bin")
        return hr.tokens(tmp_path / "a.bin", length=length, dtype="uint16")

    _, state = state_after(windows(64, 4), 1)
    with pytest.raises(hr.InvalidArgument, match=r"job: the source was [^;]*length=8[^;]*$"):
        hr.Loader(windows(64, 8)).load_state_dict(state)
    with pytest.raises(
        hr.InvalidArgument, match=r"job: the dataset's length was 16 and is now 20$"
    ):
        hr.Loader(windows(80, 4)).load_state_dict(state)


def test_the_counts_of_skipped_samples_follow_their_inputs():
    def faulty(start):
        return hr.range(start, start + 40).map(lambda n: n + 0 // (n % 8)).skip_errors()

    given, state = state_after(hr.mix({"a": faulty(0), "b": faulty(40)}, stop="all").batch(4), 5)
    with hr.Loader(
        hr.mix({"c": faulty(80), "b": faulty(40), "a": faulty(0)}, stop="all").batch(4)
    ) as loader:
        loader.load_state_dict(state, allow_changes=True)
        assert sorted(joined(given + steps_of(loader))) == [n for n in range(120) if n % 8]
        assert loader.stats()["skipped"] == 15


def test_the_report_is_logged_and_an_unchanged_pipeline_has_none(caplog):
    _, state = state_after(numbers(web=1, code=1).batch(4), 3)
    assert (
        hr.Loader(numbers(web=1, code=1).batch(2)).load_state_dict(state, allow_changes=True) == []
    )
    with caplog.at_level(logging.WARNING, "headrace"):
        hr.Loader(numbers(web=1).batch(4)).load_state_dict(state, allow_changes=True)
    assert caplog.messages == ["headrace: changing course at step 3: input 'code' was dropped"]


def test_a_refusal_names_just_the_difference_among_many_inputs():
    inputs = {f"part{i}": hr.range(9) for i in range(1000)}
    _, state = state_after(hr.mix(inputs).batch(4), 3)
    changed = hr.mix(inputs, dict.fromkeys(inputs, 1) | {"part77": 2}).batch(4)
    with pytest.raises(hr.InvalidArgument) as raised:
        hr.Loader(changed).load_state_dict(state)
    assert str(raised.value) == (
        "the state is of another job: the weight of input 'part77' was 1.0 and is now 2.0 "
        "(to go on so, pass allow_changes=True)"
    )
    with pytest.raises(hr.InvalidArgument, match=r"'part4' was 1.0 and is now 2.0; and 995 more"):
        hr.Loader(hr.mix(inputs, dict.fromkeys(inputs, 2)).batch(4)).load_state_dict(state)
    assert len(json.dumps(state)) < 30_000


STREAM = hr.from_splits([30, 40], range)
DOCUMENTS = STREAM.map(lambda n: {"ids": [n] * 3})


def pair(weights, first=None, **options):
    return hr.mix({"a": first or hr.range(60), "b": hr.range(70)}, weights, **options)


@pytest.mark.parametrize(
    ("then", "now", "message"),
    [
        (pair([1, 1]), pair([1, 2], hr.range(61)), "input 'a': the dataset's length was 60"),
        (pair([1, 1]), pair([1, 2], hr.range(60).shuffle()), "input 'a': the stages were none"),
        (pair([1, 1]), pair([1, 2], stop="all"), r"was mix\(stop=first\) and is now mix\(stop=all"),
        (pair([1, 1]).shard(2, 0), pair([1, 2]).shard(2, 0), r"shard\(\) picks its samples by"),
        (
            pair([1, 1]),
            hr.mix({"a": hr.range(60), "c": STREAM}),
            "was indexed, and would now be in",
        ),
        (STREAM, STREAM.filter(bool), "the stages were none and are now filter"),
        (
            DOCUMENTS.pack("ids", 4).shuffle(),
            DOCUMENTS.pack("ids", 5).shuffle(),
            r"the shuffle\(\) after it holds rows of the old length",
        ),
        (
            pair([1, 1], STREAM).shuffle(window=30),
            hr.mix({"a": STREAM}).shuffle(window=30),
            r"shuffle\(\) still holds samples of input 'b'; give that input the weight 0",
        ),
        (
            hr.mix({"x": pair([1, 1], STREAM)}),
            hr.mix({"x": pair([1, 2], STREAM)}),
            "input 'x': it is a mix that runs in lanes within another",
        ),
    ],
)
@pytest.mark.parametrize("allow_changes", [False, True])
def test_a_change_that_cannot_be_honoured_leaves_the_loader_as_it_was(
    then, now, message, allow_changes
):
    _, state = state_after(then, 3)
    with hr.Loader(now, workers=0) as loader:
        batches = iter(loader)
        given, before = plain([next(batches), next(batches)]), loader.state_dict()
        with pytest.raises(hr.InvalidArgument, match=message) as raised:
            loader.load_state_dict(state, allow_changes=allow_changes)
        assert "allow_changes" not in str(raised.value)
        assert loader.state_dict() == before
        assert given + plain(list(batches)) == state_after(now, None)[0]


def test_an_input_that_a_window_holds_can_be_dropped_after_a_while_at_weight_0(tmp_path):
    corpora, run = corpora_for("by tokens", tmp_path), Run()

    def dataset(**weights):
        mixed = hr.mix(
            {name: corpora[name].dataset() for name in weights}, weights, "all", by="ids"
        )
        return mixed.pack("ids", 16, split=False, window_rows=8).batch(2)

    run.take(dataset(web=1, code=1), 3)
    with pytest.raises(hr.InvalidArgument, match=r"pack\(\) still holds samples of input 'code'"):
        run.take(dataset(web=1), 1)
    run.take(dataset(web=1, code=0), 30)
    run.take(dataset(web=1), 3)
    run.take(dataset(web=1, code=1))
    assert sorted(run.tokens) == corpora["web"].tokens + corpora["code"].tokens


@pytest.mark.parametrize("filters", [False, True])
def test_statistics_count_on_through_a_change(filters):
    def dataset(**weights):
        return (numbers(**weights).filter(lambda n: True) if filters else numbers(**weights)).batch(
            5
        )

    given, state = state_after(dataset(web=3, code=1), 20)
    with hr.Loader(dataset(code=1, books=1, web=1), workers=0) as loader:
        loader.load_state_dict(state, allow_changes=True)
        counts = collections.Counter(NAMES[n // 1000] for n in joined(given + steps_of(loader, 9)))
        assert loader.stats()["inputs"] == {
            name: {"samples": count, "units": count, "passes": count / 50}
            for name, count in counts.items()
        }


@pytest.mark.parametrize("kind", ["tokens", "gzip"])
def test_the_length_seek_and_trace_follow_the_new_course(kind, tmp_path):
    corpus = Corpus(tmp_path, "web", kind, 12, 12, lengths=[ROW])
    _, state = state_after(corpus.dataset().shuffle(window=3).batch(2), 5)
    corpus.add_file(8)
    dataset = corpus.dataset().shuffle(window=3).batch(2)
    with hr.Loader(dataset, workers=0) as loader:
        loader.load_state_dict(state, allow_changes=True)
        rest = plain(list(loader))
        assert kind == "gzip" or len(loader) == 5 + len(rest) == 16
        files = {row["file"] for step in range(5, 5 + len(rest)) for row in loader.trace(step)}
        assert files == {*map(str, corpus.folder.glob("*.*"))}
        with pytest.raises(hr.InvalidArgument, match="step 4 is before the loaded state"):
            loader.trace(4)
        loader.load_state_dict(state, allow_changes=True)
        loader.seek(9)
        assert plain(list(itertools.islice(loader, 3))) == rest[4:7]
        loader.set_epoch(0)
        assert steps_of(loader) == state_after(dataset, None)[0]


def test_a_state_at_the_start_of_an_epoch_takes_the_new_pipeline_whole():
    with hr.Loader(pair([1, 1]).shard(2, 0)) as loader:
        list(loader)
        state = loader.state_dict()
    with (
        hr.Loader(pair([1, 2]).shard(2, 0)) as loader,
        hr.Loader(pair([1, 2]).shard(2, 0)) as fresh,
    ):
        assert len(loader.load_state_dict(state, allow_changes=True)) == 1
        fresh.set_epoch(1)
        assert loader.state_dict() == fresh.state_dict()
