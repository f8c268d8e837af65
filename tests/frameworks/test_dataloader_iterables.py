"""headrace.torch.DataLoader on iterable datasets, against PyTorch's own loader."""

import concurrent.futures
import os
import textwrap

import pytest
import torch
from dataloader_support import Sharded, Whole, assert_same, first, seed_all
from torch.utils import data

from headrace.torch import DataLoader
from support import is_first, plain

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def epochs(loader):
    seed_all(0)
    return [*loader, *loader, torch.rand(1)]


@pytest.mark.parametrize(
    "options",
    [
        {"num_workers": 5, "batch_size": 2},
        {"num_workers": 3, "batch_size": 4, "drop_last": True},
        {"num_workers": 2, "batch_size": None},
        {"num_workers": 0, "batch_size": 3},
    ],
    ids=str,
)
def test_batches_and_their_random_numbers_are_pytorchs(anywhere, options):
    ours = DataLoader(Sharded(), service=anywhere if options["num_workers"] else None, **options)
    assert_same(epochs(ours), epochs(data.DataLoader(Sharded(), **options)))


def test_worker_init_fn_can_shard_each_lanes_own_copy(service):
    def shard(worker):
        info = data.get_worker_info()
        info.dataset.numbers = info.dataset.numbers[worker :: info.num_workers]

    options = {"batch_size": 2, "num_workers": 4, "worker_init_fn": shard}
    ours = DataLoader(Whole(), service=service, **options)
    assert_same(epochs(ours), epochs(data.DataLoader(Whole(), **options)))


@pytest.mark.parametrize(
    "initialise", [None, lambda _: torch.manual_seed(data.get_worker_info().seed)]
)
def test_a_dataset_that_does_not_shard_itself_is_read_once(anywhere, initialise):
    loader = DataLoader(Whole(), 4, num_workers=3, worker_init_fn=initialise, service=anywhere)
    with pytest.warns(RuntimeWarning, match="Whole does not shard itself"):
        assert plain(list(loader)) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]


def test_one_that_begins_to_shard_late_loses_nothing(service):
    chain = data.ChainDataset([Whole(), Sharded()])
    with pytest.warns(RuntimeWarning, match="does not shard itself"):
        assert len(list(DataLoader(chain, None, num_workers=3, service=service))) == 10 + 40


def test_one_that_asks_but_does_not_shard_gets_a_warning(service):
    def greet(_):
        print(data.get_worker_info().id)

    loader = DataLoader(Whole(), 10, num_workers=2, worker_init_fn=greet, service=service)
    with pytest.warns(RuntimeWarning, match="may come 2 times"):
        assert len(list(loader)) == 2


def test_worker_init_fns_argument_may_be_all_that_shards_it(service):
    class Strided(data.IterableDataset):
        def take_place(self, worker):
            self.worker = worker

        def __iter__(self):
            return iter([-1, *range(self.worker, 8, 2)])

    dataset = Strided()
    options = {"num_workers": 2, "worker_init_fn": dataset.take_place, "service": service}
    with pytest.warns(RuntimeWarning, match="does not ask which"):
        assert list(DataLoader(dataset, None, **options)) == [-1, -1, *range(8)]


def test_each_lane_has_its_own_globals_classes_and_environment(service):
    source = """
        import os, numpy as np, torch

        class Unlucky(Exception):
            pass

        class Split(torch.utils.data.IterableDataset):
            def __iter__(self):
                for i in range(self.length):
                    if i % torch.utils.data.get_worker_info().num_workers == PLACE:
                        if i == 13:
                            raise Unlucky
                        yield i, Split.place, os.environ["PLACE"], int(self.rng.integers(1000))

        def initialise(worker):
            global PLACE
            PLACE = Split.place = worker
            os.environ["PLACE"] = str(worker)
            dataset.rng = np.random.default_rng(torch.initial_seed())

        dataset = Split()
        dataset.length = 12
    """
    script = {"__name__": "__main__"}
    exec(textwrap.dedent(source), script)
    options = {"batch_size": None, "num_workers": 4, "worker_init_fn": script["initialise"]}
    ours = DataLoader(script["dataset"], service=service, **options)
    assert_same(epochs(ours), epochs(data.DataLoader(script["dataset"], **options)))
    script["dataset"].length = 14
    with pytest.raises(script["Unlucky"]):
        list(ours)


def test_lanes_whose_first_batches_differ_are_all_read(anywhere):
    class Synthetic(data.IterableDataset):
        def __iter__(self):
            return (torch.rand(()).item() for _ in range(10))

    class Constant(data.IterableDataset):
        def __iter__(self):
            return iter([0] * (20 // data.get_worker_info().num_workers))

    options = {"batch_size": None, "num_workers": 2, "service": anywhere}
    with pytest.warns(RuntimeWarning, match="Synthetic is read by every worker.*may come 2 times"):
        assert len(set(DataLoader(Synthetic(), **options))) == 20
    with pytest.warns(RuntimeWarning, match="the same first batch"):
        assert list(DataLoader(Constant(), **options)) == [0] * 20


def test_each_lane_has_a_process_and_its_threads_know_their_worker(anywhere):
    class Threaded(data.IterableDataset):
        def __iter__(self):
            with concurrent.futures.ThreadPoolExecutor() as threads:
                for _ in range(3):
                    yield os.getpid(), threads.submit(data.get_worker_info).result().id

    seen = {
        tuple(sample) for sample in DataLoader(Threaded(), None, num_workers=5, service=anywhere)
    }
    assert len({pid for pid, _ in seen}) == 5
    assert sorted(worker for _, worker in seen) == list(range(5))


@pytest.mark.parametrize("persistent", [False, True])
def test_a_lanes_copy_lasts_as_long_as_in_pytorch(anywhere, persistent):
    class Counting(data.IterableDataset):
        epoch = -1

        def __iter__(self):
            self.epoch += 1
            return iter([(self.epoch, data.get_worker_info().id, n) for n in range(3)])

    def passes(loader):
        return [list(loader), first(loader, 2), list(loader)]

    options = {"batch_size": None, "num_workers": 2, "persistent_workers": persistent}
    ours = DataLoader(Counting(), service=anywhere, **options)
    assert passes(ours) == passes(data.DataLoader(Counting(), **options))


def test_after_an_exception_the_other_lanes_go_on_as_in_pytorch(anywhere):
    class Failing(data.IterableDataset):
        def __iter__(self):
            return (10 // (n - data.get_worker_info().id * 4 + 3) for n in range(4))

    def outcomes(loader):
        batches, seen = iter(loader), []
        for _ in range(9):
            try:
                seen.append(next(batches))
            except (ZeroDivisionError, StopIteration) as error:
                seen.append(type(error))
        return seen

    ours = DataLoader(Failing(), None, num_workers=2, service=anywhere)
    assert outcomes(ours) == outcomes(data.DataLoader(Failing(), None, num_workers=2))


def test_each_lane_is_read_once_an_epoch_and_errors_keep_their_type(service, tmp_path):
    class Logged(data.IterableDataset):
        def __iter__(self):
            with (tmp_path / "log").open("a") as log:
                print(data.get_worker_info().id, file=log)
            info = data.get_worker_info()
            yield from range(1 // self.divisor + info.id, 3, info.num_workers)

    dataset = Logged()
    dataset.divisor = 1
    loader = DataLoader(dataset, None, num_workers=2, service=service)
    assert [*zip(loader, loader, strict=True)] == [(1, 1), (2, 2)]
    assert sorted((tmp_path / "log").read_text().split()) == ["0", "0", "1", "1"]
    dataset.divisor = 0
    with pytest.raises(ZeroDivisionError):
        list(loader)


@pytest.mark.parametrize("persistent", [False, True])
def test_a_hugging_face_stream_follows_set_epoch(anywhere, persistent):
    import datasets

    rows = datasets.Dataset.from_dict({"x": range(32)})
    stream = rows.to_iterable_dataset(num_shards=4).shuffle(seed=0, buffer_size=4)

    def by_epoch(loader):
        return [stream.set_epoch(epoch) or list(loader) for epoch in range(2)]

    options = {"batch_size": 4, "num_workers": 2, "persistent_workers": persistent}
    ours = by_epoch(DataLoader(stream, service=anywhere, **options))
    assert_same(ours, by_epoch(data.DataLoader(stream, **options)))
    assert plain(ours[0]) != plain(ours[1])


def test_a_lane_whose_worker_dies_goes_on_where_it_was(anywhere, tmp_path):
    class Dies(Sharded):
        def __iter__(self):
            for count, sample in enumerate(super().__iter__()):
                if count == 9 and is_first(tmp_path / "died"):
                    os._exit(1)
                yield sample

    with DataLoader(Dies(), 2, num_workers=2, service=anywhere) as loader:
        assert_same(epochs(loader), epochs(data.DataLoader(Sharded(), 2, num_workers=2)))
    assert (tmp_path / "died").exists()
