"""Loader.seek, and what step numbers mean after a resume."""

import itertools
import json
import logging
import random
import signal

import pytest

import headrace as hr
from headrace._base import progress
from step_support import random_job, run
from support import plain, start_script, together, wait_until

pytestmark = pytest.mark.filterwarnings("ignore:.*(one lane|be idle|is empty):RuntimeWarning")

both_plans = pytest.mark.parametrize("has_lanes", [False, True], ids=["indexed", "lanes"])


def numbers(has_lanes, count=60):
    samples = hr.range(count).shuffle()
    return samples.skip_errors() if has_lanes else samples


def state_after(steps, data, **options):
    with hr.Loader(data, **options) as loader:
        assert len([*itertools.islice(loader, steps)]) == steps
        return json.loads(json.dumps(loader.state_dict()))


@pytest.mark.parametrize("seed", range(30))
def test_a_seek_gives_the_state_and_the_batches_of_a_run_that_got_there(seed, tmp_path):
    rng = random.Random(1000 + seed)
    data, options = random_job(tmp_path, rng)
    options["rank"] = rng.randrange(options["world_size"])
    with hr.Loader(data, **options) as loader:
        loader.set_epoch(1)
        batches, _, states = run(loader)
    with hr.Loader(data, **options) as loader:
        loader.num_valid  # noqa: B018 - It allows padding.
        loader.load_state_dict(rng.choice(states))
        for step in [*rng.choices(range(len(states)), k=4), len(batches)]:
            loader.seek(step)
            assert (loader.step, loader.state_dict()) == (step, states[step])
            taken = [batch["ids"].tolist() for batch in itertools.islice(loader, 2)]
            assert taken == batches[step : step + 2]
            loader.set_epoch(1)


@both_plans
def test_an_iterator_under_way_goes_on_from_there(has_lanes):
    data = numbers(has_lanes).batch(3)
    with hr.Loader(data) as loader:
        epochs = [plain([*loader]) for _ in range(2)]
    with hr.Loader(data) as loader:
        taken, jumps = [], {3: 15, 17: 8, 10: 18}
        for batch in loader:
            taken.append(batch.tolist())
            if loader.step in jumps:
                loader.seek(jumps.pop(loader.step))
        assert taken == [epochs[0][step] for step in (0, 1, 2, 15, 16, 8, 9, 18, 19)]
        loader.seek(17)
        assert plain([*loader]) == epochs[1][17:]


@both_plans
def test_the_next_pass_begins_there_also_after_a_break_or_set_epoch(has_lanes):
    data = numbers(has_lanes).batch(3)
    with hr.Loader(data) as loader:
        expected = plain([*loader])
    with hr.Loader(data) as loader:
        assert plain([*itertools.islice(loader, 4)]) == expected[:4]
        loader.seek(12)
        loader.set_epoch(0)
        assert plain([*loader]) == expected[12:]


@both_plans
def test_steps_count_on_from_a_state_of_another_world_size_and_batch_size(has_lanes):
    state = state_after(3, numbers(has_lanes).batch(3), rank=0, world_size=2)
    options = {"rank": 2, "world_size": 3}
    with hr.Loader(numbers(has_lanes).batch(2), **options) as loader:
        loader.load_state_dict(state)
        steps = dict(enumerate(((batch.tolist(), loader.state_dict()) for batch in loader), 3))
        for start, first in ((state, 3), (steps[4][1], 5)):
            loader.load_state_dict(start)
            for step in sorted(steps, reverse=True)[: len(steps) + 3 - first]:
                assert [row["index"] for row in loader.trace(step)] == steps[step][0]
                loader.seek(step + 1)
                assert loader.state_dict() == steps[step][1]
            for call in (loader.seek, loader.trace):
                with pytest.raises(hr.InvalidArgument, match=f"before the loaded .* step {first}"):
                    call(first - 1)
        assert plain([*loader])[0] == steps[6][0]
        loader.set_epoch(0)  # From its start, and so with steps of this loader's own.
        assert [row["index"] for row in loader.trace(1)] == plain([*loader])[1]


@both_plans
def test_steps_before_a_state_are_found_only_if_they_were_like_this_loaders(has_lanes):
    data, options = numbers(has_lanes).batch(2), {"rank": 1, "world_size": 2}
    with hr.Loader(data, **options) as loader:
        expected = plain([*loader])
        loader.load_state_dict(state := state_after(9, data, rank=0, world_size=2))
        assert [row["index"] for row in loader.trace(4)] == expected[4]
        loader.seek(2)
        assert plain([*loader]) == expected[2:]
        loader.load_state_dict({key: state[key] for key in state.keys() - {"step_layout"}})
        with pytest.raises(hr.InvalidArgument, match="seek: step 2 is before the loaded state"):
            loader.seek(2)
    with hr.Loader(numbers(has_lanes).batch(4)) as loader:  # The same samples in each step.
        loader.load_state_dict(state)
        with pytest.raises(hr.InvalidArgument, match="trace: step 4 is before the loaded state"):
            loader.trace(4)


@both_plans
def test_a_refused_seek_leaves_the_loader_as_it_was(has_lanes):
    data = numbers(has_lanes, 12).batch(2)
    with hr.Loader(data, lanes=1 if has_lanes else None) as loader:
        batches = iter(loader)
        taken, state = [next(batches), next(batches)], loader.state_dict()
        with pytest.raises(
            hr.InvalidArgument, match=r"seek: step 7 is past the end of epoch 0.* 6 "
        ):
            loader.seek(7)
        with pytest.raises(hr.InvalidArgument, match="seek: step must be at least 0"):
            loader.seek(-1)
        with pytest.raises(hr.InvalidType, match="seek: step must be an integer"):
            loader.seek(1.0)
        assert loader.state_dict() == state
        assert sorted(n for batch in [*taken, *batches] for n in batch) == [*range(12)]
    with pytest.raises(hr.InvalidArgument, match="seek: an unordered job"):
        hr.Loader(data, ordered=False).seek(0)


def test_an_indexed_seek_passes_over_a_batch_that_fails():
    with hr.Loader(hr.range(8).map(lambda n: n + 0 // int(n - 3)).batch(2), workers=0) as loader:
        batches = iter(loader)
        next(batches)
        for call in (lambda: next(batches), lambda: loader.trace(1)):
            with pytest.raises(ZeroDivisionError):
                call()
        loader.seek(loader.step + 1)
        assert plain([*batches]) == [[4, 5], [6, 7]]


def test_an_indexed_seek_computes_nothing():
    seen = []
    data = hr.range(10).map(lambda n: seen.append(n) or n).repeat().batch(4)
    with hr.Loader(data, rank=3, world_size=5, workers=0) as loader:
        loader.seek(10**15)
        assert not seen
        assert next(iter(loader)).tolist() == [2, 3, 4, 5]
        with pytest.raises(hr.InvalidArgument, match="past the end"):
            loader.seek(2**62)


def test_all_ranks_seek_on_a_service_and_are_sent_no_batches(service):
    data = numbers(True, 600).batch(3)

    def train(rank):
        with hr.Loader(data, rank=rank, world_size=3, service=service, coordinated=True) as loader:
            loader.seek(50)
            assert not any(worker["batches"] for worker in loader.stats()["workers"])
            return loader.state_dict(), plain([*loader])

    for rank, (state, batches) in enumerate(together(train, range(3))):
        options = {"rank": rank, "world_size": 3, "coordinated": True}
        assert state == state_after(50, data, **options)
        with hr.Loader(data, **options) as loader:
            assert batches == plain([*loader])[50:]


def test_running_on_shows_its_progress(monkeypatch, caplog):
    monkeypatch.setattr(progress, "_BAR_SECONDS", 0)
    monkeypatch.setattr(progress, "_FIRST_NOTICE_SECONDS", 0)
    with caplog.at_level(logging.WARNING), hr.Loader(numbers(True).batch(2)) as loader:
        loader.seek(20)
    assert "seek: running on to step 20 (0% so far)" in caplog.text


INTERRUPTED = """
    import pathlib, signal, sys, headrace as hr
    signal.signal(signal.SIGINT, signal.default_int_handler)
    marker = pathlib.Path(sys.argv[1])
    def keep(n):
        if n == 20_000:
            marker.touch()
        return True
    loader = hr.Loader(hr.range(10**12).filter(keep).batch(1), workers=1, lanes=1, memory=1)
    batches = iter(loader)
    next(batches)
    try:
        getattr(loader, sys.argv[2])(10**11)
    except KeyboardInterrupt:
        print(loader.step, next(batches))
"""


@pytest.mark.parametrize("method", ["seek", "trace"])
def test_ctrl_c_ends_the_call_and_the_loader_goes_on(method, tmp_path):
    with start_script(tmp_path, INTERRUPTED, tmp_path / "far", method) as trainer:
        try:
            wait_until((tmp_path / "far").exists, 100)
            trainer.send_signal(signal.SIGINT)
            assert trainer.communicate(timeout=60)[0] == "1 [1]\n"
        finally:
            trainer.kill()
