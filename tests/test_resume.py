"""state_dict and load_state_dict."""

import itertools
import json
import random
import shutil

import numpy as np
import pytest

import headrace as hr
from support import ROOT, flat, plain, read, real_rows, run_script

SPLITS = hr.from_splits(range(9), lambda n: range(100 * n, 100 * n + 10 + 3 * n))
SOURCES = {
    "indexed": hr.range(157).shuffle(),
    "repeated": hr.range(50).shuffle().repeat(3),
    "sequential": SPLITS,
    "shuffled": SPLITS.shuffle(window=13),
    "filtered": hr.range(900).filter(lambda x: x % 5 == 0).shuffle(),
    "expanded": SPLITS.flat_map(lambda x: [x, -x][: x % 3]).shuffle(window=20).repeat(2),
}
EACH_SOURCE = pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)


def run(dataset, state, world_size, steps, **options):
    """The real batches of some steps of all ranks, and the state after them."""
    taken, states = [], []
    for rank in range(world_size):
        with hr.Loader(dataset, rank=rank, world_size=world_size, **options) as loader:
            if state:
                loader.load_state_dict(json.loads(json.dumps(state)))
            taken.append(real_rows(loader, steps))
            states.append(loader.state_dict())
    assert all(other == states[0] for other in states)
    return [batch for step in zip(*taken, strict=True) for batch in step if batch], states[0]


@EACH_SOURCE
def test_a_job_goes_on_with_the_same_batches_on_other_ranks(source, service):
    dataset = source.batch(4)
    first, state = run(dataset, None, 3, 4, service=service, lanes=3)
    second, state = run(dataset, state, 1, 5, workers=1)
    third, state = run(dataset, state, 2, None, service=service, last_step="pad")
    assert first + second + third == plain(read(dataset, service=service, lanes=3))
    assert (state["epoch"], state["step"]) == (1, 0)


@EACH_SOURCE
@pytest.mark.parametrize("passes", [1, 2])
def test_the_batch_size_may_change_again_and_again(source, service, passes):
    def dataset(size):
        return source.batch(size).map(np.negative).repeat(passes)

    choose = random.Random(passes)
    seen, state = [], None
    while not state or state["epoch"] == 0:
        sizes = (choose.randint(1, 9), choose.randint(1, 3), choose.randint(0, 9))
        batches, state = run(dataset(sizes[0]), state, *sizes[1:], service=service, lanes=3)
        seen += batches
    assert flat(seen) == flat(read(dataset(5), service=service, lanes=3))


@pytest.mark.parametrize("remainder", ["keep", "drop", "pad"])
def test_any_indexed_state_goes_on_at_the_next_sample(remainder):
    source = hr.range(41).shuffle()
    order = read(source)
    for old, new, steps in itertools.product((3, 8), (1, 5, 50), range(6)):
        _, state = run(source.batch(old), None, 1, steps)
        rest = order[old * steps :]
        expected = [rest[i : i + new] for i in range(0, len(rest), new)]
        if remainder == "drop":
            expected = [batch for batch in expected if len(batch) == new]
        assert run(source.batch(new, remainder), state, 1, None)[0] == expected


def test_an_equal_global_batch_size_gives_the_same_global_batches():
    def global_batches(size, world_size, state, steps):
        batches, state = run(hr.range(250).shuffle().batch(size), state, world_size, steps)
        samples = [*itertools.chain(*batches)]
        return [samples[i : i + 24] for i in range(0, len(samples), 24)], state

    first, state = global_batches(6, 4, None, 3)
    assert first + global_batches(8, 3, state, None)[0] == global_batches(24, 1, None, None)[0]


def test_the_lanes_of_the_state_are_kept_when_the_batch_size_would_change_them(service):
    source = hr.range(4000).filter(bool)
    first, state = run(source.batch(4), None, 1, 30, service=service)
    with hr.Loader(source.batch(100), service=service) as loader:
        loader.connect()
        loader.load_state_dict(state)
        assert flat(first + real_rows(loader)) == list(range(1, 4000))


def test_a_resized_job_and_a_fresh_one_share_workers_in_peace(service):
    _, state = run(SPLITS.batch(5), None, 1, 11, service=service)
    expected = run(SPLITS.batch(3), state, 1, None, service=service)[0]
    with hr.Loader(SPLITS.batch(3), service=service, rank=0, world_size=2, memory=1) as fresh:
        next(iter(fresh))
        assert run(SPLITS.batch(3), state, 1, None, service=service)[0] == expected


def test_resuming_late_reads_little_of_what_came_before(tmp_path):
    def numbers(split):
        (tmp_path / str(split)).touch()
        return range(10 * split, 10 * split + 10)

    dataset = hr.from_splits(range(400), numbers).batch(10)
    _, state = run(dataset, None, 1, 360, lanes=4, memory=1)
    for path in tmp_path.iterdir():
        path.unlink()
    assert run(dataset, state, 1, 1, memory=1)[0] == [list(range(3600, 3610))]
    assert min(int(path.name) for path in tmp_path.iterdir()) == 356


def test_a_state_is_a_few_kilobytes_of_portable_values(service):
    dataset = hr.from_splits([f"/data/{i:05}.tar" for i in range(9999)], lambda _: range(99))
    _, state = run(
        dataset.shuffle(window=50).batch(8), None, 1, 99, service=service, seed=2**64 - 1
    )
    assert state["lanes"] == 16
    assert len(json.dumps(state)) < 4000
    assert all(value < 2**53 for value in state.values() if isinstance(value, int))


def test_epochs_steps_and_passes_around_a_state():
    dataset = hr.range(10).shuffle().batch(2)
    with hr.Loader(dataset) as loader:
        epochs = [plain(list(loader)) for _ in range(3)]
        loader.set_epoch(1)
        assert real_rows(loader, 2) == epochs[1][:2]
        middle = loader.state_dict()
        loader.set_epoch(1)
        assert real_rows(loader, 5) == epochs[1]
        last = loader.state_dict()
    assert loader.state_dict() == last

    for started in (False, True):
        with hr.Loader(dataset) as loader:
            if started:
                next(iter(loader))
            loader.load_state_dict(middle)
            assert (loader.epoch, loader.step, loader.state_dict()) == (1, 2, middle)
            loader.set_epoch(1)
            iter(loader)
            assert real_rows(loader, 1) == epochs[1][2:3]
            assert loader.step == 3
            assert real_rows(loader) == epochs[1][2:]

            loader.load_state_dict(last)
            assert real_rows(loader) == []
            assert real_rows(loader) == epochs[2]
            loader.load_state_dict(middle)
            loader.set_epoch(0)
            assert real_rows(loader) == epochs[0]


def files(*names, folder="/data"):
    return hr.from_splits([f"{folder}/{name}" for name in names], list)


@pytest.mark.parametrize(
    ("then", "now", "options", "message"),
    [
        (hr.range(9), hr.range(9), {"seed": 1}, "the seed was 0 and is now 1"),
        (hr.range(9), hr.range(8), {}, "the dataset's length was 9 and is now 8"),
        (hr.range(9), hr.range(1, 10), {}, r"the source was range\(start=0"),
        (files("a", "b"), files("a"), {}, "the file list's length was 2 and is now 1"),
        (files("a", "b"), files("a", "c"), {}, "the file list differs at /data/c"),
        (files("a", "b"), files("b", "a"), {}, "the file list differs at /data/b"),
        (files(*range(99)), files(*range(98), 0), {}, "differs between /data/96 and /data/0"),
        (files("a", "b"), files("a", "b", folder="/x"), {}, "was of /data/ and is now of /x/"),
        (hr.from_indexable(["a", "b"]), hr.from_indexable(["a", "c"]), {}, "list differs at c"),
        (hr.range(9), hr.range(9).shuffle(), {}, "the stages were none and are now shuffle"),
        (hr.range(9).take(3), hr.range(9).take(4), {}, r"take\(3\) is now take\(4\)"),
        (hr.range(9).batch(2).take(3), hr.range(9).batch(3).take(3), {}, "batch size can change"),
        (files("a", "b"), files("a", "b"), {"lanes": 1}, "it had 2 lanes and now has 1"),
        (files("a", "b"), files("a", "b"), {"sharding": "data"}, "sharding= or lanes="),
        (files("a", "b"), files("a", "b"), {"coordinated": True}, "was not coordinated and is now"),
    ],
)
def test_a_state_of_another_job_is_refused_with_the_difference(then, now, options, message):
    with pytest.raises(hr.InvalidArgument, match=message):
        hr.Loader(now, **options).load_state_dict(hr.Loader(then).state_dict())


def test_images_that_have_moved_or_changed(images, tmp_path):
    def labels(folder):
        return hr.image_folder(folder).shuffle().batch(4)

    with hr.Loader(labels(images)) as loader:
        batches = iter(loader)
        next(batches)
        state, rest = loader.state_dict(), plain(list(batches))
    copy = shutil.copytree(images, tmp_path / "copy")
    with hr.Loader(labels(copy)) as loader:
        loader.load_state_dict(state, moved=True)
        assert plain(list(loader)) == rest
    (copy / "class1" / "015.jpg").rename(copy / "class1" / "015b.jpg")
    with pytest.raises(hr.InvalidArgument, match=r"differs at .*class1/015b\.jpg"):
        hr.Loader(labels(copy)).load_state_dict(state, moved=True)


def test_a_killed_script_goes_on_after_its_code_was_edited(tmp_path):
    script = """
        import json, os, sys, headrace as hr
        def odd(number):
            COMMENT
            return number % 2
        numbers = hr.from_splits([{"n": 20}, {"n": 30}], lambda split: range(split["n"]))
        loader = hr.Loader(numbers.filter(odd))
        if os.path.exists("state"):
            loader.load_state_dict(json.load(open("state")))
        for number in loader:
            print(number, flush=True)
            if loader.step == 7:
                json.dump(loader.state_dict(), file := open("state", "w"))
                file.close()
                os._exit(0)
    """
    output = "".join(
        run_script(tmp_path, script.replace("COMMENT", comment), cwd=tmp_path)
        for comment in ("# Old.", "# New,\n            # and longer.")
    )
    assert sorted(map(int, output.split())) == sorted([*range(1, 20, 2), *range(1, 30, 2)])


def test_a_damaged_state_is_refused():
    _, state = run(hr.range(9).batch(2), None, 1, 2)
    loader = hr.Loader(hr.range(9).batch(2))
    for key, wrong in itertools.product(state, (None, -1, "x", [1])):
        with pytest.raises((hr.InvalidArgument, hr.InvalidType)):
            loader.load_state_dict(state | {key: wrong})
    with pytest.raises(hr.InvalidArgument, match="lacks 'step'"):
        loader.load_state_dict({key: state[key] for key in state.keys() - {"step"}})
    with pytest.raises(hr.InvalidArgument, match="format version 4"):
        loader.load_state_dict(state | {"version": 4})
    with pytest.raises(hr.InvalidType, match="state must be a dict"):
        loader.load_state_dict(json.dumps(state))
    assert real_rows(loader, 1) == [[0, 1]]


@pytest.mark.parametrize(
    "options", [{"ordered": False}, {"sharding": "dynamic"}, {"sharding": "off"}]
)
def test_an_unordered_job_has_no_state(options):
    loader = hr.Loader(hr.range(9), **options)
    with pytest.raises(hr.InvalidArgument, match="an unordered job has no state"):
        loader.state_dict()
    with pytest.raises(hr.InvalidArgument, match="an unordered job has no state"):
        loader.load_state_dict(hr.Loader(hr.range(9)).state_dict())


# Between them they have every stage that saves something. Their states were saved after 7 steps.
STORED = {
    "indexed": (hr.range(30).shuffle().batch(4).repeat(2), {}),
    "expanded": (SOURCES["expanded"].batch(8).skip(1).take(16), {}),
    "sliced": (SPLITS.skip(3).shard(3, 1).take(40).batch(3), {"lanes": 1}),
    "bucketed": (
        hr.from_splits([40, 50], range).bucket_by_length(None, [20], 3, window=16),
        {"sharding": "data"},
    ),
}


@pytest.mark.parametrize("name", STORED)
@pytest.mark.parametrize("version", [1, 2, 3])
def test_states_of_every_version_still_load(service, name, version):
    stored = json.loads((ROOT / f"tests/fixtures/loader_states_v{version}.json").read_text())[name]
    dataset, options = STORED[name]
    assert stored["rest"]
    assert (
        run(dataset, stored["state"], 1, None, service=service, seed=7, **options)[0]
        == stored["rest"]
    )
