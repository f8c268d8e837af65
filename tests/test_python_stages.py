"""Users' code on workers."""

import os
import random
import shutil
import threading
import traceback
from pathlib import Path

import numpy as np
import pytest

import headrace as hr
from support import plain, read, run_script, wait_until


def test_a_script_needs_no_main_guard(tmp_path):
    (tmp_path / "helpers.py").write_text("def double(x): return 2 * x")
    script = """
        import headrace as hr, helpers
        print("start")
        class Squares:
            def __len__(self): return 4
            def __getitem__(self, i): return i * i
        class Oops(Exception): pass
        def fail(x): raise Oops("no")
        offset = 1
        dataset = hr.from_indexable(Squares()).map(helpers.double).map(lambda x: x + offset)
        print(list(hr.Loader(dataset)))
        try:
            list(hr.Loader(dataset.map(fail)))
        except Oops as error:
            print(error.__cause__)
    """
    printed = run_script(tmp_path, script)
    assert printed.startswith("start\n[1, 3, 9, 19]\n\nTraceback")
    assert 'script.py", line 8, in fail\n    def fail(x): raise Oops("no")' in printed


def test_stages_run_at_the_same_time_in_other_processes(tmp_path):
    def meet(i):
        (tmp_path / str(os.getpid())).touch()
        wait_until(lambda: len(list(tmp_path.iterdir())) == 3)
        return os.getpid()

    with hr.Loader(hr.range(12).map(meet), workers=3) as loader:
        loader.connect()
        pids = set(loader)
    assert len(pids) == 3
    assert os.getpid() not in pids


def noise(i):
    return random.random(), np.random.random(), hash("text")


def test_global_generators_and_hashing_depend_on_the_sample_alone(service):
    dataset = hr.range(30).map(noise).random_map(lambda s, rng: (*s, rng.random(), random.random()))
    with hr.Loader(dataset, service=service) as loader:
        first, second = list(loader), list(loader)
    assert read(dataset, workers=1) == first
    assert read(dataset.skip(11), service=service) == first[11:]
    draws = [value for sample in first + second for value in (*sample[:2], *sample[3:])]
    assert len(set(draws)) == len(draws)


def test_generators_are_seeded_for_each_sample_that_they_yield(service):
    dataset = hr.from_splits(range(4), lambda _: (random.random() for _ in range(9)))
    dataset = dataset.flat_map(lambda x: (x + np.random.random() for _ in range(2))).batch(5)
    assert plain(read(dataset, service=service)) == plain(read(dataset, workers=1))


def test_thread_local_state_lasts_between_samples():
    def count(_):
        state = os.__dict__.setdefault("test_state", threading.local())
        state.calls = getattr(state, "calls", 0) + 1
        return state.calls

    assert read(hr.range(5).map(count), workers=1) == [1, 2, 3, 4, 5]


def explode(sample):
    if sample == 17:
        raise ZeroDivisionError("no luck")
    return sample


@pytest.mark.parametrize(
    ("dataset", "where"),
    [
        (hr.range(99).map(explode), r"map\(explode\) failed on sample 17"),
        (hr.range(99).filter(lambda x: explode(x) >= 0), r"filter\(<lambda>\) failed on sample 17"),
        (
            hr.from_splits(["shard-a"], lambda _: map(explode, range(99))),
            r"failed on sample 17 of split 0 \(shard-a\)",
        ),
    ],
)
def test_an_exception_has_its_type_traceback_and_sample(service, dataset, where):
    seen = []
    with hr.Loader(dataset, service=service, lanes=1) as loader:
        with pytest.raises(ZeroDivisionError, match=f"no luck.*{where}") as caught:
            seen.extend(loader)
        assert seen == list(range(17))
        assert next(iter(loader)) == 0
    text = "".join(traceback.format_exception(caught.value))
    assert 'in explode\n    raise ZeroDivisionError("no luck")' in text


class AwkwardError(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")
        self.lock = threading.Lock()


@pytest.mark.parametrize(
    ("make", "kind", "text"),
    [
        (lambda: KeyError("k"), KeyError, "'k'"),
        (lambda: FileNotFoundError(2, "gone", "a.txt"), FileNotFoundError, "gone: 'a.txt'"),
        (lambda: AwkwardError(1, 2), AwkwardError, "1 and 2"),
        (lambda: ConnectionError("down"), ConnectionError, "down"),
        (StopIteration, hr.DataError, "StopIteration"),
        (lambda: SystemExit(0), hr.DataError, "SystemExit"),
    ],
)
def test_unusual_exceptions_arrive_too(service, make, kind, text):
    def fail(_):
        raise make()

    with pytest.raises(kind, match=r"map\(fail\) failed on sample 0") as caught:
        read(hr.range(1).map(fail), service=service)
    assert text in str(caught.value)


def test_what_cannot_be_pickled_is_named(service):
    lock = threading.Lock()
    with pytest.raises(
        hr.InvalidType, match=r"map\(<lambda>\) cannot be sent.* -> lock: .*_thread.lock"
    ):
        hr.Loader(hr.range(1).map(lambda _: lock))
    with pytest.raises(TypeError, match=r"_thread.lock.*sending the result failed on sample 0"):
        read(hr.range(1).map(lambda _: threading.Lock()), service=service)


def test_flat_map_must_give_samples(service):
    with pytest.raises(hr.InvalidType, match="must yield or return samples, not a dict"):
        read(hr.range(1).flat_map(lambda x: {"x": x}), service=service, lanes=1)


def test_relative_paths_in_stages_are_the_trainers(tmp_path, monkeypatch, service):
    def load(name):
        with open(name) as file:
            return file.read()

    for folder, text in (("a", "one"), ("b", "two"), ("b", "three")):
        shutil.rmtree(tmp_path / folder, ignore_errors=True)
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "data.txt").write_text(text)
        monkeypatch.chdir(tmp_path / folder)
        # Without a name, it could join the job before, which the workers may not yet have freed.
        assert read(hr.from_indexable(["data.txt"]).map(load), service=service, name=text) == [text]


def test_packages_may_lie_outside_site_packages(tmp_path):
    (tmp_path / "numpy").symlink_to(os.path.dirname(np.__file__))
    script = """
        import numpy as np, headrace as hr
        assert "site-packages" not in np.__file__
        print(*hr.Loader(hr.range(2).map(lambda i: np.full(1, i)), workers=1))
    """
    for libraries in Path(np.__file__).parent.parent.glob("numpy.libs"):
        (tmp_path / "numpy.libs").symlink_to(libraries)
    assert run_script(tmp_path, script) == "[0] [1]\n"


@pytest.mark.parametrize("workers", [0, 1])
def test_a_stage_may_index_a_dataset_with_more_stages_than_its_own(workers):
    side = hr.range(3000)
    for _ in range(30):
        side = side.map(int)
    with hr.Loader(hr.range(3000).map(lambda i: side[i]).batch(100), workers=workers) as loader:
        assert [n for batch in loader for n in batch] == [*range(3000)]
