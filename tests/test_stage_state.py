"""Stages that keep something between samples, and running stages in the caller's thread."""

import collections
import dataclasses
import functools
import os
import random
import sys
import threading
import traceback
import types

import numpy as np
import pytest
from PIL import Image

import headrace as hr
from headrace._worker import aliases
from support import plain, read, start_script


@dataclasses.dataclass(slots=True)
class Record:
    x: object


class Holder:
    def __init__(self, x):
        self.x = x


WRAPPERS = {
    "itself": (lambda b: b, lambda r: r),
    "view": (lambda b: b[:1], lambda r: r),
    "nested": (lambda b: {"a": [(b,)]}, lambda r: r["a"][0][0]),
    "record": (Record, lambda r: r.x),
    "object": (Holder, lambda r: r.x),
    "namespace": (lambda b: types.SimpleNamespace(x=b), lambda r: r.x),
    "user_dict": (lambda b: collections.UserDict(x=b), lambda r: r["x"]),
    "foreign_base": (lambda b: np.frombuffer(b.data, b.dtype), lambda r: r),
}


@pytest.mark.parametrize("kind", WRAPPERS)
def test_a_buffer_that_a_stage_fills_again_is_copied(service, kind):
    (wrap, unwrap), buffer = WRAPPERS[kind], np.zeros(1, np.int64)

    def fill(x):
        buffer[0] = x
        return wrap(buffer)

    for source in (hr.range(8).map(fill), hr.from_splits([8], lambda n: map(fill, range(n)))):
        dataset = source.batch(4, collate=lambda rows: [int(unwrap(row)[0]) for row in rows])
        assert read(dataset, service=service, lanes=1) == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_so_are_kept_containers_and_images_and_buffers_put_into_the_input():
    kept, picture, raw = {"x": np.zeros(1), "n": [0]}, Image.new("L", (1, 1)), bytearray(1)
    buffer = np.zeros(1)

    def fill(sample):
        buffer[0] = kept["x"][0] = kept["n"][0] = raw[0] = sample["i"]
        picture.putpixel((0, 0), int(sample["i"]))
        sample.update(kept=kept, picture=picture, raw=raw, buffer=buffer)
        return sample

    def values(row):
        own = row["kept"]["x"][0], row["kept"]["n"][0], row["buffer"][0]
        return {*own, row["picture"].getpixel((0, 0)), row["raw"][0]}

    dataset = (
        hr.from_arrays({"i": np.arange(3)}).map(fill).batch(3, collate=lambda r: [*map(values, r)])
    )
    assert read(dataset, workers=1) == [[{0}, {1}, {2}]]


def test_new_arrays_and_those_of_the_input_are_not_copied():
    sample = {"old": np.zeros(9)}
    given = aliases.contents(sample, {})
    sample |= {"new": np.ones(9), "view": np.ones(9)[2:], "part": sample["old"][2:]}
    addresses = {name: array.ctypes.data for name, array in sample.items()}
    result = aliases.detach([sample], 0, given)
    assert {name: array.ctypes.data for name, array in result.items()} == addresses


@pytest.mark.parametrize("kind", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_captured_generator_is_seeded_for_each_sample(service, kind):
    def draws(seed, **options):
        one, other = kind(seed), kind(seed)
        dataset = hr.range(100).map(lambda _: (one.random(), other.random())).batch(10)
        with hr.Loader(dataset, **options) as loader:
            return np.ravel([*loader, *loader]).tolist()

    numbers = draws(0, service=service)
    assert len({*numbers, *draws(1, workers=1)}) == 800
    assert numbers == draws(0, workers=1) == draws(0, workers=0)


def test_cached_properties_and_annotations_are_sent(service):
    @dataclasses.dataclass
    class Tokens:
        first: int

        @functools.cached_property
        def data(self) -> list[int]:
            return [self.first, Tokens.__annotations__["first"].__name__]

    assert read(hr.range(2).map(lambda i: Tokens(5).data[i]), service=service) == [5, "int"]


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_annotations_that_name_what_does_not_exist_are_sent_as_text(service):
    class Stage:
        size: int

        def __call__(self, x: OnlyForTypeCheckers):  # noqa: F821
            return Stage.__annotations__["size"] is int, Stage.__call__.__annotations__

    assert read(hr.range(1).map(Stage()), service=service) == [(True, {"x": "OnlyForTypeCheckers"})]


def noisy(x):
    return x, random.random(), np.random.random()


@pytest.mark.parametrize(
    "dataset",
    [
        hr.range(50).shuffle().map(noisy).batch(4),
        hr.from_splits(range(3), lambda n: range(n * 9)).filter(bool).map(noisy).shuffle().batch(4),
        hr.from_arrays(np.arange(20)).shuffle().batch(3),
    ],
    ids=repr,
)
def test_without_workers_the_batches_and_the_states_are_the_same(dataset):
    before = random.getstate()
    with hr.Loader(dataset, workers=0) as inline, hr.Loader(dataset, workers=2) as usual:
        assert plain([*inline, next(iter(inline))]) == plain([*usual, next(iter(usual))])
        assert inline.state_dict() == usual.state_dict()
    assert random.getstate() == before


def test_without_workers_stages_are_the_callers_own_and_run_only_when_asked():
    seen, lock = [], threading.Lock()

    def stage(x):
        with lock:
            seen.append((x, os.getpid(), threading.get_ident()))
        return Holder(1 // (x - 2))

    batches = iter(hr.Loader(hr.range(9).map(stage), workers=0))
    assert seen == []
    assert [type(next(batches)) for _ in range(2)] == [Holder] * 2
    assert seen == [(x, os.getpid(), threading.get_ident()) for x in range(2)]
    with pytest.raises(ZeroDivisionError, match="on sample 2") as caught:
        next(batches)
    assert [*traceback.walk_tb(caught.tb)][-1][0].f_locals["x"] == 2


def test_without_workers_a_loader_may_be_closed_while_a_stage_runs():
    loader = hr.Loader(hr.range(9).map(lambda x: loader.close() or x).batch(3), workers=0)
    with pytest.raises(hr.Cancelled):
        list(loader)


def test_a_breakpoint_works_and_can_be_quit(tmp_path):
    script = """
        import headrace as hr
        def stage(sample):
            breakpoint()
            return sample
        for batch in hr.Loader(hr.range(40, 50).map(stage).skip_errors(), workers=0, lanes=1):
            pass
    """
    with start_script(tmp_path, script, stdin=-1) as trainer:
        output, errors = trainer.communicate("p sample + 1000\nq\n", timeout=60)
    assert "1040" in output
    assert "BdbQuit" in errors or sys.version_info >= (3, 14)


def test_an_indexed_dataset_has_a_length_and_items(images):
    crops = hr.image_folder(images).shuffle().decode_image("image").random_resized_crop("image", 8)
    for dataset in (crops, crops.batch(7), hr.from_indexable("abc").map(noisy).repeat(2)):
        assert plain([dataset[i] for i in range(len(dataset))]) == plain(read(dataset))
        assert plain(dataset[-1]) == plain(dataset[np.int64(len(dataset) - 1)])
        with pytest.raises(IndexError):
            dataset[len(dataset)]
    assert read(hr.from_indexable(hr.range(3).map(str)), workers=1) == ["0", "1", "2"]
    assert hr.range(0)
    with pytest.raises(hr.InvalidType, match="an integer"):
        crops[:3]
    for dataset in (crops.filter(bool), crops.repeat()):
        with pytest.raises(TypeError, match="no length and no index"):
            len(dataset)
