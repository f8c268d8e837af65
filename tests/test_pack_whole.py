"""pack(split=False), and resuming either kind of packing under other rules."""

import itertools
import json
import random

import numpy as np
import pytest

import headrace as hr
from support import plain, read

STRIDE = 10_000  # Token k of document n is STRIDE * n + k.


def documents(lengths):
    def document(number):
        ids = np.arange(lengths[number]) + STRIDE * number
        return {"ids": ids, "labels": -ids}

    return hr.range(len(lengths)).map(document)


def segments_of(row):
    """Each one's document, first token and length. It checks that the row is well-formed."""
    ids, numbers = row["ids"], row["segment_ids"]
    counts = np.bincount(numbers)[1:]
    assert numbers.tolist() == [*np.repeat(np.arange(len(counts)) + 1, counts)] + [0] * (
        len(ids) - counts.sum()
    )
    starts = np.cumsum(counts) - counts
    for start, count in zip(starts, counts, strict=True):
        assert (ids[start : start + count] == ids[start] + np.arange(count)).all()
        assert (row["positions"][start : start + count] == np.arange(count)).all()
    return [(*divmod(int(ids[s]), STRIDE), int(n)) for s, n in zip(starts, counts, strict=True)]


def all_segments(rows):
    return sorted(segment for row in rows for segment in segments_of(row))


def tokens_of(segments):
    return sorted((number, first + k) for number, first, count in segments for k in range(count))


def whole(lengths):
    return [(number, 0, length) for number, length in enumerate(lengths) if length]


def pieces(lengths, length):
    return [
        (number, first, min(length, count - first))
        for number, _, count in whole(lengths)
        for first in range(0, count, length)
    ]


@pytest.mark.parametrize("seed", range(24))
def test_each_document_comes_once_as_its_policy_says(seed):
    rng = random.Random(seed)
    length, cap = rng.choice([1, 5, 16, 64]), rng.choice([None, 1, 2, 3, 7])
    policy = ["error", "split", "truncate", "drop"][seed % 4]
    most = length if policy == "error" else 3 * length
    lengths = [rng.choice([0, 1, length, rng.randint(0, most)]) for _ in range(rng.randrange(150))]
    dataset = documents(lengths).pack(
        ["ids", "labels"],
        length,
        split=False,
        too_long=policy,
        max_segments=cap,
        pad_value={"labels": 7},
        window_rows=rng.choice([1, 4, 512]),
        window_bytes=rng.choice([1, 5000, "1MB"]),
    )
    with hr.Loader(dataset, workers=0, lanes=rng.randint(1, 4)) as loader:
        rows, stats = list(loader), loader.stats()

    long = sum(count > length for count in lengths)
    expected = {
        "truncate": whole([min(count, length) for count in lengths]),
        "drop": whole([count if count <= length else 0 for count in lengths]),
    }
    assert all_segments(rows) == expected.get(policy, pieces(lengths, length))
    assert stats["truncated"] == (long if policy == "truncate" else 0)
    assert stats["skipped"] == (long if policy == "drop" else 0)
    for row in rows:
        assert 1 <= row["segment_ids"].max() <= (cap or length)
        assert (row["labels"] == np.where(row["segment_ids"] > 0, -row["ids"], 7)).all()


def log_normal(folder, count, median, sigma, length):
    """A token file whose documents have such lengths, and those lengths."""
    lengths = np.random.default_rng(0).lognormal(np.log(median), sigma, count).astype(int) + 1
    lengths = lengths[lengths <= length]
    tokens = np.ones(lengths.sum(), np.uint16)
    tokens[np.cumsum(lengths) - 1] = 2
    tokens.tofile(folder / "tokens.bin")
    return hr.tokens(folder / "tokens.bin", dtype="uint16", eos=2), lengths


@pytest.mark.parametrize(
    ("count", "median", "sigma", "length", "options"),
    [
        (9000, 100, 1.0, 512, {}),
        (5000, 150, 0.3, 512, {}),
        (9000, 50, 1.0, 512, {"max_segments": 8}),
        (20_000, 40, 1.0, 4096, {"window_bytes": "1MB", "lanes": 1}),  # Windows of 40 rows.
    ],
)
def test_log_normal_lengths_fill_an_epochs_rows(tmp_path, count, median, sigma, length, options):
    source, lengths = log_normal(tmp_path, count, median, sigma, length)
    options = dict(options)
    lanes = options.pop("lanes", None)
    rows = source.pack("ids", length, split=False, outputs=[], **options)
    ids = np.concatenate([batch["ids"] for batch in read(rows.batch(64), lanes=lanes)])
    assert np.count_nonzero(ids) == lengths.sum()
    assert lengths.sum() / ids.size >= 0.99


def test_a_mix_of_packed_inputs_has_full_rows_too(tmp_path):
    source, lengths = log_normal(tmp_path, 5000, 100, 1.0, 2048)
    rows = source.pack("ids", 2048, split=False, outputs=[])
    batches = read(hr.mix([rows, rows], stop="all").batch(8))
    assert 2 * lengths.sum() / sum(batch["ids"].size for batch in batches) >= 0.99


def test_rows_do_not_come_sorted(tmp_path):
    source, _ = log_normal(tmp_path, 3000, 100, 1.0, 512)
    rows = source.pack("ids", 512, split=False, outputs="max_seqlen", window_rows=4096)
    [batch] = read(rows.batch(4096), lanes=1)
    longest = batch["max_seqlen"]
    assert abs(np.corrcoef(longest, np.arange(len(longest)))[0, 1]) < 0.1
    assert abs(np.corrcoef(longest[1:], longest[:-1])[0, 1]) < 0.1


def test_no_document_waits_for_longer_than_a_window():
    lengths = [7 if number % 50 else 15 for number in range(600)]  # The long ones fit badly.
    rows = read(documents(lengths).pack("ids", 16, split=False, window_rows=8), workers=0, lanes=1)
    order = [number for row in rows for number, _, _ in segments_of(row)]
    assert max(abs(place - number) for place, number in enumerate(order)) < 24


def test_a_long_document_is_an_error_that_names_its_record(tmp_path):
    (tmp_path / "chat.jsonl").write_text('{"ids": [1, 2]}\n{"ids": [1, 2, 3, 4, 5]}\n')
    message = r"pack failed on .*chat\.jsonl.*: it has 5 tokens, but a row holds 4; pass too_long="
    with pytest.raises(hr.DataError, match=message):
        read(hr.jsonl(tmp_path).pack("ids", 4, split=False))


@pytest.mark.parametrize(("policy", "word"), [("drop", "skipped"), ("truncate", "truncated")])
def test_what_is_lost_is_logged(caplog, policy, word):
    read(documents([2, 9]).pack("ids", 4, split=False, too_long=policy), workers=0)
    assert any(word in line and "sample 1: it has 9 tokens" in line for line in caplog.messages)


def test_a_lane_that_drops_everything_does_not_run_for_ever():
    endless = hr.from_arrays({"ids": np.ones((3, 5))}).repeat()
    with pytest.raises(hr.DataError, match="samples of a lane were too long"):
        read(endless.pack("ids", 4, split=False, too_long="drop"))


@pytest.mark.parametrize("split", [True, False])
def test_a_state_is_small_and_resumes_at_every_step(split):
    rng = random.Random(1)
    lengths = [rng.randrange(40) for _ in range(70)]
    source = documents(lengths).map(lambda d: d if len(d["ids"]) % 9 else 1 // 0).skip_errors()
    options = {} if split else {"split": False, "too_long": "drop", "window_rows": 5}
    dataset = source.pack("ids", 32, max_segments=3, **options).batch(2)

    def steps(state=None):
        with hr.Loader(dataset, workers=0, lanes=2) as loader:
            if state:
                loader.load_state_dict(json.loads(state))
            return [(plain(batch), json.dumps(loader.state_dict())) for batch in loader]

    expected = steps()
    assert len(expected) > 10
    for done, (_, state) in enumerate(expected, 1):
        assert len(state) < 1000
        assert steps(state) == expected[done:]


def continued(dataset, state, steps):
    with hr.Loader(dataset, workers=0, lanes=2) as loader:
        if state:
            loader.load_state_dict(state | {"stages": loader.state_dict()["stages"]})
        return list(itertools.islice(loader, steps)), loader.state_dict()


@pytest.mark.parametrize("seed", range(12))
def test_other_lengths_on_resuming_lose_and_repeat_no_token(seed):
    rng = random.Random(seed)
    mode = ["cut", "split", "error"][seed % 3]
    lengths = [rng.randint(0, 12 if mode == "error" else 70) for _ in range(300)]
    options = {} if mode == "cut" else {"split": False, "too_long": mode}
    rows, state = [], None
    for steps in [*(rng.randint(1, 6) for _ in range(5)), None]:
        options["window_rows"] = rng.choice([3, 30])
        length = rng.choice([12, 13, 24, 40])
        taken, state = continued(documents(lengths).pack("ids", length, **options), state, steps)
        assert {len(row["ids"]) for row in taken} == {length}
        rows += taken
    assert tokens_of(all_segments(rows)) == tokens_of(whole(lengths))
    assert mode != "error" or all_segments(rows) == whole(lengths)


@pytest.mark.parametrize("policy", ["split", "truncate"])
def test_an_untouched_document_is_whole_once_the_rows_are_long_enough(policy):
    def packed(length):
        return documents([10] * 12).pack("ids", length, split=False, too_long=policy)

    first, state = continued(packed(4), None, 2)
    rest = all_segments(continued(packed(10), state, None)[0])
    touched = {number for number, _, _ in all_segments(first)}
    assert [each for each in rest if each[0] not in touched] == [
        (number, 0, 10) for number in range(12) if number not in touched
    ]


def test_a_run_that_met_a_long_document_resumes_with_a_policy():
    lengths = [3] * 40 + [9] + [3] * 5
    rows = []
    with hr.Loader(documents(lengths).pack("ids", 6, split=False, window_rows=4), workers=0) as run:
        with pytest.raises(hr.DataError, match="it has 9 tokens"):
            rows.extend(run)
        state = run.state_dict()
    with hr.Loader(
        documents(lengths).pack("ids", 6, split=False, too_long="split"), workers=0
    ) as run:
        run.load_state_dict(state)
        assert rows
        assert all_segments([*rows, *run]) == pieces(lengths, 6)


def test_a_window_that_has_changed_is_noticed_on_resuming():
    _, state = continued(documents([3] * 20).pack("ids", 4, split=False), None, 1)
    with pytest.raises(hr.DataError, match="pack: a window held other samples"):
        continued(documents([2] * 20).pack("ids", 4, split=False), state, None)


def test_losing_a_worker_changes_nothing(cluster):
    lengths = [number * 7 % 23 for number in range(900)]
    dataset = documents(lengths).shuffle().pack("ids", 32, split=False, window_rows=9).batch(2)
    with cluster.start(2).loader(dataset, memory="4KB", lanes=4) as loader:
        batches = iter(loader)
        seen = list(itertools.islice(batches, 30))
        cluster.workers[0].kill()
        assert plain([*seen, *batches]) == plain(read(dataset, workers=0, lanes=4))
