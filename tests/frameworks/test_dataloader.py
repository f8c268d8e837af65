"""headrace.torch.DataLoader on map-style datasets, against PyTorch's own loader."""

import collections
import copy
import dataclasses
import inspect
import os
import pickle
import textwrap
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from dataloader_support import Made, Noisy, Numbers, assert_same, first, seed_all
from torch.utils import data

import headrace as hr
from headrace._base import pickling
from headrace.torch import DataLoader, _tensors
from support import ROOT, await_file, blocks, finish, is_running, plain, run_script

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


class DrawsLate(data.Sampler):
    def __iter__(self):
        return (torch.randint(23, ()).item() for _ in range(30))


class DrawsEarly(data.Sampler):
    def __iter__(self):
        return iter(torch.randperm(23))


def seeded():
    return torch.Generator().manual_seed(5)


ORDERS = {
    "sequential": lambda: {"batch_size": 4},
    "drop_last": lambda: {"batch_size": 4, "shuffle": True, "drop_last": True},
    "generator": lambda: {"batch_size": 2, "shuffle": True, "generator": seeded()},
    "unbatched": lambda: {"batch_size": None, "shuffle": True},
    "weighted": lambda: {"batch_size": 3, "sampler": data.WeightedRandomSampler(range(23), 30)},
    "distributed": lambda: {"batch_size": 2, "sampler": data.DistributedSampler(Numbers(), 3, 1)},
    "draws_late": lambda: {"batch_size": 2, "sampler": DrawsLate()},
    "draws_early": lambda: {"batch_size": None, "sampler": DrawsEarly()},
    "batch_sampler": lambda: {"batch_sampler": [[3, 1], [2], [9, 9, 0]]},
    "persistent": lambda: {"batch_size": 4, "shuffle": True, "persistent_workers": True},
}


def train(loader):
    """The batches of five epochs, one cut short, and the numbers that the script draws."""
    seed_all(1)
    seen = []
    for epoch in range(5):
        if hasattr(loader.sampler, "set_epoch"):
            loader.sampler.set_epoch(epoch)
        for step, batch in enumerate(loader):
            seen += [batch, torch.rand(epoch // 3)]
            if (epoch, step) == (2, 1):
                break
    return seen


@pytest.mark.parametrize("order", ORDERS)
def test_the_order_and_the_scripts_random_numbers_are_pytorchs(anywhere, order):
    theirs = data.DataLoader(Numbers(), num_workers=2, **ORDERS[order]())
    with DataLoader(Numbers(), num_workers=2, service=anywhere, **ORDERS[order]()) as ours:
        assert_same(train(ours), train(theirs))
        assert order.startswith("draws") or len(ours) == len(iter(ours)) == len(theirs)


@pytest.mark.parametrize("order", sorted(ORDERS.keys() - {"persistent"}))
def test_without_workers_even_the_augmentations_are_pytorchs(order):
    ours, theirs = (kind(Noisy(), **ORDERS[order]()) for kind in (DataLoader, data.DataLoader))
    assert_same(train(ours), train(theirs))
    assert ours.stats()["workers"] == []


def test_augmentations_follow_the_seed_and_not_the_workers(service):
    def epochs(seed, **options):
        torch.manual_seed(seed)
        with DataLoader(Noisy(), 4, **options) as loader:
            return torch.cat([*loader, *loader])[:, 1:]

    numbers = epochs(0, num_workers=1)
    assert numbers.unique().numel() == numbers.numel() == 2 * 23 * 4
    assert numbers.equal(epochs(0, service=service))
    assert numbers.equal(epochs(0, service=service, num_workers=5))
    others = [epochs(1, service=service)]
    others += [epochs(0, service=service, sampler=range(rank, 23, 2)) for rank in (0, 1)]
    everything = torch.cat([numbers, *others])
    assert everything.unique().numel() == everything.numel()


def test_the_arguments_and_their_errors_are_pytorchs():
    ours, theirs = (inspect.signature(k.__init__).parameters for k in (DataLoader, data.DataLoader))
    assert [(p.name, p.kind, p.default) for p in ours.values()][: len(theirs)] == [
        (p.name, p.kind, p.default) for p in theirs.values()
    ]
    loader = DataLoader(Numbers(), 4, True)
    assert isinstance(loader, data.DataLoader)
    assert loader.batch_sampler.sampler is loader.sampler
    with pytest.raises(ValueError, match="mutually exclusive"):
        DataLoader(Numbers(), shuffle=True, sampler=[1])
    with pytest.raises(AssertionError, match="timeout"):
        iter(DataLoader(Numbers(), timeout=1))
    with pytest.raises(hr.InvalidArgument, match="service"):
        DataLoader(Numbers(), service="nowhere")
    with pytest.warns(UserWarning, match="no accelerator"):
        assert not next(iter(DataLoader(Numbers(), pin_memory=True))).is_pinned()


def test_the_default_collation_gives_pytorchs_types(service):
    Point = collections.namedtuple("Point", "x y")

    def make(i):
        large = torch.arange(60_000.0).reshape(200, 300) + i
        return {
            "large": (large, large.T.bfloat16(), large.numpy()),
            "small": [torch.tensor(i), np.full(2, i, np.uint16), np.float32(i), i, i / 2, i > 1],
            "text": (str(i), b"b"),
            "name": str(i),
            "point": Point(i, large[::2]),
            "ordered": collections.OrderedDict(b=i, a=torch.zeros(0, 2)),
        }

    for batch_size in (4, None):
        ours = DataLoader(Made(make), batch_size, service=service)
        assert_same(list(ours), list(data.DataLoader(Made(make), batch_size)))


def test_any_batch_arrives_as_it_was_made(anywhere):
    @dataclasses.dataclass
    class Box:
        contents: object

    class Encoding(collections.UserDict):
        pass

    class Marked(torch.Tensor):
        pass

    def collate(rows):
        tensor = torch.arange(24.0).reshape(1, 2, 3, 4) + rows[0]
        array = tensor.numpy()
        records = np.ones(2, [("a", "i2"), ("b", "f8")])
        arrays = [array, array.T, array[..., ::2], array.astype(">i4"), records, np.array(["é"])]
        arrays += [np.array(1.5), np.array([None]), np.zeros(0), np.ones(2, "M8[D]"), np.int8(1)]
        tensors = [tensor[..., 1], tensor.bool(), tensor.to(torch.float8_e5m2), tensor.to_sparse()]
        tensors += [
            tensor.as_subclass(Marked),
            tensor.clone().requires_grad_(),
            tensor[0, :1, 0, 0],
        ]
        tensors += [tensor.cfloat().conj(), tensor.expand(2, 2, 3, 4)]
        turned = tensor.contiguous(memory_format=torch.channels_last)
        return Box(Encoding(arrays=arrays, tensors=tensors, turned=turned, twice=(tensor, tensor)))

    batches = list(DataLoader(Numbers(2), collate_fn=collate, num_workers=1, service=anywhere))
    assert_same(batches, [collate([0]), collate([1])])
    batch = batches[0].contents
    assert batch["turned"].is_contiguous(memory_format=torch.channels_last)
    assert batch["twice"][0] is batch["twice"][1]
    assert all(array.flags.writeable for array in batch["arrays"][:-1])


def test_no_tensor_inside_an_object_is_pickled():
    class Marked(torch.Tensor):
        pass

    Box = dataclasses.make_dataclass("Box", ["contents"])
    large = torch.rand(300, 300)
    contents = [large, large.T.bfloat16(), large.as_subclass(Marked), large.numpy()[::2]]
    skeleton, parts = pickling.Codec([Box, Marked]).dump_apart(
        Box([*contents, large.to_sparse()]), _tensors.reduce_batch
    )
    assert len(skeleton) < 2000
    assert len(parts) == 6


def test_a_dataset_is_sent_without_its_files_and_with_each_storage_once(service, tmp_path):
    np.save(tmp_path / "rows.npy", np.arange(400_000).reshape(1000, 400))
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")[3:, ::-2]
    views = list(torch.arange(100_000).reshape(1000, 100))
    dataset = Made(lambda i: (np.array(mapped[i]), views[i]))
    loader = DataLoader(dataset, 2, service=service, collate_fn=list)
    assert_same(list(loader), list(data.DataLoader(dataset, 2, collate_fn=list)))

    def maps(_):
        return "rows.npy" in Path("/proc/self/maps").read_text(), mapped.shape

    def storages(_):
        return len({view.untyped_storage().data_ptr() for view in views})

    assert next(iter(DataLoader(Made(maps), None, service=service)))[0]
    assert next(iter(DataLoader(Made(storages), None, service=service))) == 1


def test_getitems_gets_whole_batches_and_indices_may_be_anything(service):
    Key = dataclasses.make_dataclass("Key", ["name"])

    class Batched:
        def __getitems__(self, keys):
            return [(key.name, len(keys), type(key) is Key) for key in keys]

    options = {"batch_size": 2, "sampler": [Key(name) for name in "abc"]}
    ours = DataLoader(Batched(), service=service, **options)
    assert_same(list(ours), list(data.DataLoader(Batched(), **options)))


@pytest.mark.parametrize("in_order", [True, False])
def test_an_exception_keeps_its_type_and_the_pass_can_go_on(anywhere, in_order):
    class Damaged(KeyError):
        pass

    def make(i):
        if i == 2:
            raise Damaged(i)
        return i

    batches = iter(DataLoader(Made(make), None, num_workers=2, service=anywhere, in_order=in_order))
    seen = []
    with pytest.raises(Damaged) as caught:
        for number in batches:
            seen.append(number)
    assert "in make" in str(caught.value.__cause__)
    assert sorted([*seen, *batches]) == [0, 1, 3, 4, 5]


def test_rows_that_do_not_stack_and_datasets_that_do_not_pickle_are_named(service):
    with pytest.raises(RuntimeError, match="equal size"):
        list(DataLoader(Made(lambda i: torch.zeros(100_000 + i)), 2, service=service))
    lock = threading.Lock()
    with pytest.raises(hr.InvalidType, match=r"Made.*cannot be sent"):
        iter(DataLoader(Made(lambda i: lock.locked()), service=service))


def test_a_timeout_loses_no_batch(service, tmp_path):
    dataset = Made(lambda i: await_file(tmp_path / "go") or i)
    loader = DataLoader(dataset, None, timeout=0.1, service=service)
    batches = iter(loader)
    with pytest.raises(RuntimeError, match="timed out"):
        next(batches)
    (tmp_path / "go").touch()
    loader.timeout = 0
    assert list(batches) == list(range(6))


def test_out_of_order_a_slow_batch_holds_up_no_other(service, tmp_path):
    dataset = Made(lambda i: i or await_file(tmp_path / "go") or 0)
    loader = DataLoader(dataset, None, service=service, in_order=False)
    batches = iter(loader)
    seen = [next(batches)]
    (tmp_path / "go").touch()
    assert seen != [0]
    with pytest.raises(hr.InvalidArgument, match="in_order"):
        loader.state_dict()
    assert sorted([*seen, *batches]) == sorted(loader) == list(range(6))


def test_two_passes_may_be_open_at_once(anywhere):
    def both(loader):
        torch.manual_seed(0)
        return [*zip(loader, loader, strict=True), *((b, next(iter(loader))) for b in loader)]

    ours = DataLoader(Numbers(), 8, True, num_workers=1, service=anywhere)
    assert_same(both(ours), both(data.DataLoader(Numbers(), 8, True, num_workers=1)))
    assert len(list(copy.deepcopy(ours))) == 3
    assert len(pickle.loads(pickle.dumps(DataLoader(range(5))))) == 5


@pytest.mark.parametrize("persistent", [False, True])
def test_nothing_is_computed_before_its_epoch_begins(anywhere, tmp_path, persistent):
    def make(_):
        with (tmp_path / "log").open("a") as log:
            log.write(".")
        return (tmp_path / "label").read_text()

    options = {"num_workers": 2, "persistent_workers": persistent, "service": anywhere}
    with DataLoader(Made(make, 8), None, True, **options) as loader:
        for epoch in "123":
            (tmp_path / "label").write_text(epoch)
            assert list(loader) == [epoch] * 8
    assert len((tmp_path / "log").read_text()) == 24


def test_workers_see_what_changes_between_epochs(anywhere):
    class Changing(Numbers):
        shift = 0

        def __getitem__(self, i):
            parts = self.tensor[i], self.array[i], self.labels[i], self.inner.length, self.shift
            return self.transform(int(sum(parts)))

    dataset = Changing(1000)
    dataset.tensor, dataset.array = torch.zeros(1000), np.zeros(1000)
    dataset.labels, dataset.inner, dataset.transform = [0] * 1000, Numbers(0), abs
    loader = DataLoader(dataset, None, sampler=[777] * 4, num_workers=1, service=anywhere)
    changes = [
        lambda: dataset.tensor.add_(1),
        lambda: dataset.array.put(777, 1),
        lambda: dataset.labels.__setitem__(777, 1),
        lambda: setattr(dataset.inner, "length", 1),
        lambda: setattr(Changing, "shift", 1),
        lambda: setattr(dataset, "transform", lambda x: x + 1),
    ]
    for count, change in enumerate(changes):
        assert set(loader) == {count}
        change()
    assert {value for _ in range(5) for value in loader} == {6}
    loader.collate_fn = lambda sample: -sample
    assert set(loader) == {-6}


def test_workers_get_a_scripts_globals_as_they_are_at_each_pass(service):
    script = {"__name__": "__main__"}
    source = """
        class Counting:
            calls = 0
            def __getitem__(self, _):
                self.calls += STEP
                return self.calls
    """
    exec(textwrap.dedent(source), script)
    script["STEP"] = 1
    dataset = script["Counting"]()
    loader = DataLoader(dataset, None, sampler=[0], service=service)
    assert [next(iter(loader)) for script["calls"] in range(3)] == [1, 1, 1]
    script["STEP"] = -1
    assert list(loader) == [-1]


def test_persistent_workers_see_only_shared_memory_change(service):
    epoch, private = torch.zeros(()).share_memory_(), [0]
    dataset = Made(lambda i: int(epoch) + private[0], 1)
    loader = DataLoader(dataset, None, num_workers=1, persistent_workers=True, service=service)
    assert list(loader) == [0]
    private[0] = 10
    assert list(loader) == [0]
    private[0] = 0
    epoch += 1
    assert list(loader) == [1]


def test_persistent_workers_are_initialised_once_and_end_on_close(tmp_path):
    def initialise(worker):
        info = data.get_worker_info()
        info.dataset.calls = [*getattr(info.dataset, "calls", []), worker]
        (tmp_path / str(worker)).touch()

    def make(_):
        for worker in "01":
            await_file(tmp_path / worker)
        info = data.get_worker_info()
        return os.getpid(), info.id, info.num_workers, *info.dataset.calls

    with DataLoader(
        Made(make), None, num_workers=2, worker_init_fn=initialise, persistent_workers=True
    ) as loader:
        seen = {tuple(sample) for _ in range(2) for sample in loader}
        assert sorted(sample[1:] for sample in seen) == [(0, 2, 0), (1, 2, 1)]
        processes = {sample[0] for sample in seen}
        assert {sample[0] for sample in loader} <= processes
        assert loader.stats()["batches"] == 18
        batches = iter(loader)
    assert not any(map(is_running, processes))
    with pytest.raises(hr.Cancelled):
        next(batches)


def test_a_killed_worker_changes_no_batch(service, cluster):
    def epoch(address, victim=None):
        torch.manual_seed(0)
        with DataLoader(Noisy(2000), 2, True, service=address) as loader:
            batches = iter(loader)
            seen = first(batches, 20)
            if victim:
                while sum(worker["batches"] > 0 for worker in loader.stats()["workers"]) < 2:
                    seen.append(next(batches))
                victim.kill()
            return plain([*seen, *batches])

    assert epoch(cluster.start(workers=2).address, cluster.workers[0]) == epoch(service)


def test_a_hugging_face_dataset_gives_pytorchs_batches(service, tmp_path):
    import datasets

    rows = {"ids": np.arange(90).reshape(30, 3), "text": [f"row {i}" for i in range(30)]}
    in_memory = datasets.Dataset.from_dict(rows)
    in_memory.save_to_disk(tmp_path / "saved")
    mapped = datasets.load_from_disk(tmp_path / "saved").select(range(1, 30, 2))
    for dataset in (in_memory, mapped.with_format("torch")):
        ours = DataLoader(dataset, 4, True, num_workers=1, service=service)
        assert_same(train(ours), train(data.DataLoader(dataset, 4, True, num_workers=1)))

    def maps(_):
        return len(mapped), str(tmp_path / "saved") in Path("/proc/self/maps").read_text()

    assert next(iter(DataLoader(Made(maps), None, service=service))) == [15, True]


def test_a_rank_of_a_job_reads_its_samplers_share_in_its_own_surroundings(service, ranks, tmp_path):
    script = """
        import os, sys, torch, torch.distributed as dist
        from torch.utils.data import DistributedSampler
        from PIL import ImageFile
        from headrace.torch import DataLoader

        rank = int(sys.argv[1])
        os.environ.update(RANK=str(rank), WORLD_SIZE="2")
        dist.init_process_group("gloo", f"file://{sys.argv[3]}", rank=rank, world_size=2)
        ImageFile.LOAD_TRUNCATED_IMAGES = True

        class Data:
            def __len__(self):
                return 4
            def __getitem__(self, i):
                lenient = ImageFile.LOAD_TRUNCATED_IMAGES
                return i, EPOCH, dist.get_rank(), dist.get_world_size(), os.environ["RANK"], lenient

        sampler = DistributedSampler(Data(), shuffle=False)
        loader = DataLoader(Data(), None, sampler=sampler, service=sys.argv[2])
        for EPOCH in range(2):
            assert list(loader) == [[i, EPOCH, rank, 2, str(rank), True] for i in (rank, rank + 2)]
        dist.destroy_process_group()
    """
    finish(ranks(script, service, tmp_path / "store"))
    left = Made(lambda _: (torch.distributed.is_initialized(), "RANK" in os.environ))
    assert plain(list(DataLoader(left, None, service=service))) == [[False, False]] * 6


@pytest.mark.parametrize("page", ["README.md", "docs/dataloader.md"])
def test_the_examples_in_the_docs_run(tmp_path, page):
    script = "\n".join(blocks(ROOT / page, "python torch")) + "print('done')"
    assert run_script(tmp_path, script, cwd=tmp_path) == "done\n"
