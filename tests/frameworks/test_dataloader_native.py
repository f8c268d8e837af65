"""headrace.torch.DataLoader with native=True, against PyTorch's loader."""

import json
import os
import shutil

import pytest
import timm.data
import torch
from dataloader_support import Numbers, assert_same, first, seed_all
from timm.data.loader import fast_collate
from torch.utils import data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import headrace as hr
from headrace.torch import DataLoader

# These two give exactly the same pixels natively.
CROP = v1.Compose([v1.CenterCrop(6), v1.PILToTensor()])
FLIP = v2.Compose([v2.CenterCrop(6), v2.RandomHorizontalFlip(1), v2.ToImage()])
AUGMENT = v1.Compose([v1.RandomResizedCrop(6), v1.ToTensor()])


def epochs(loader, count=2):
    found = []
    for epoch in range(count):
        if hasattr(loader.sampler, "set_epoch"):
            loader.sampler.set_epoch(epoch)
        found += loader
    return found


def run(dataset, seed=0, count=2, **options):
    seed_all(seed)
    with DataLoader(dataset, **{"batch_size": 8, "native": True} | options) as loader:
        return epochs(loader, count)


def assert_as_stock(dataset, options=dict):
    """`options` makes them anew, since a sampler has a state."""
    seed_all(0)
    expected = epochs(data.DataLoader(dataset, **{"batch_size": 8} | options()))
    drawn = torch.rand(1)
    assert_same(run(dataset, **options()), expected)
    assert torch.rand(1) == drawn


@pytest.fixture
def folder(images):
    return ImageFolder(images, CROP)


OPTIONS = {
    "plain": dict,
    "shuffled": lambda: {"shuffle": True, "drop_last": True},
    "workers": lambda: {"shuffle": True, "num_workers": 2},
    "persistent": lambda: {"shuffle": True, "num_workers": 1, "persistent_workers": True},
    "generator": lambda: {"shuffle": True, "generator": torch.Generator().manual_seed(3)},
    "distributed": lambda: {"sampler": data.DistributedSampler(range(30), 4, 1)},
    "weighted": lambda: {"sampler": data.WeightedRandomSampler(range(30), 20)},
    "batch_sampler": lambda: {"batch_size": 1, "batch_sampler": [[3], torch.tensor([-1, 3, 3])]},
    "unbatched": lambda: {"batch_size": None, "sampler": [4, 20]},
    "collate_fn": lambda: {"collate_fn": list, "sampler": [4, 20]},
    "collate_fn on workers": lambda: {"collate_fn": fast_collate, "num_workers": 1},
}


@pytest.mark.parametrize("name", OPTIONS)
def test_batches_are_the_stock_loaders(folder, name):
    assert_as_stock(folder, OPTIONS[name])


def test_subsets_and_concatenations_keep_each_folders_transforms(images, folder):
    other = ImageFolder(images, FLIP, target_transform=lambda label: label + 10)
    part, _ = data.random_split(folder, [7, 23], torch.Generator().manual_seed(0))
    whole = data.ConcatDataset([part, data.Subset(other, range(5, 25)), ImageFolder(images, CROP)])
    assert_as_stock(data.Subset(whole, torch.arange(0, 57, 2)), OPTIONS["workers"])


def test_a_collate_fn_gets_samples_of_their_own_types_and_sizes(images):
    dataset = ImageFolder(images, v2.ToImage(), target_transform=str)
    assert_as_stock(dataset, lambda: {"collate_fn": list, "sampler": [0, 29]})
    with pytest.raises(RuntimeError, match="stack expects each tensor to be equal size"):
        run(dataset)


def test_timms_dataset_and_relative_paths(images, monkeypatch):
    monkeypatch.chdir(images.parent)
    assert_as_stock(timm.data.ImageDataset(images.name, transform=CROP))


@pytest.mark.parametrize("mixes", [False, True])
def test_augmentations_follow_the_seed_and_not_the_workers(images, service, mixes):
    def mixed(samples):
        images, labels = data.default_collate(samples)
        return images.lerp(images.roll(1, 0), torch.rand(())), labels

    dataset = ImageFolder(images, AUGMENT)
    options = {"shuffle": True, "collate_fn": mixed if mixes else None}
    expected = run(dataset, **options)
    assert_same(run(dataset, num_workers=2, **options), expected)
    assert_same(run(dataset, service=service, **options), expected)


def test_each_seed_epoch_rank_and_repeat_has_its_own_draws(images, monkeypatch):
    dataset, options = ImageFolder(images, AUGMENT), {"sampler": [5] * 4, "batch_size": 2}
    batches = run(dataset, **options) + run(dataset, seed=1, **options)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    batches += run(dataset, **options)
    assert len(torch.cat([images for images, _ in batches]).unique(dim=0)) == 24


def test_a_resumed_run_is_the_run_that_was_not_interrupted(images):
    dataset = ImageFolder(images, AUGMENT, lambda label: label + torch.rand(()))
    expected = run(dataset, shuffle=True)
    seed_all(0)
    with DataLoader(dataset, 8, shuffle=True, native=True) as loader:
        found = first(loader, 2)
        state = json.dumps(loader.state_dict())
    seed_all(9)
    with DataLoader(dataset, 8, shuffle=True, num_workers=2, native=True) as loader:
        loader.load_state_dict(json.loads(state))
        assert_same(found + epochs(loader), expected)


@pytest.mark.parametrize("persistent", [False, True])
def test_each_epoch_takes_the_dataset_as_it_is(images, persistent):
    dataset = ImageFolder(images)
    changes = [
        lambda: setattr(dataset, "transform", v1.Compose([v1.CenterCrop(6), v1.PILToTensor()])),
        lambda: setattr(dataset.transform.transforms[0], "size", (4, 5)),
        lambda: dataset.samples.reverse(),
        lambda: setattr(dataset, "samples", [(path, 7) for path, _ in dataset.samples]),
        lambda: setattr(dataset, "samples", dataset.samples[:9]),
        lambda: setattr(dataset, "target_transform", float),
    ]
    with DataLoader(dataset, 8, num_workers=1, persistent_workers=persistent, native=True) as ours:
        for change in changes:
            change()
            assert_same(list(ours), list(data.DataLoader(dataset, 8)))


@pytest.mark.parametrize("collate", [None, list])
def test_a_bad_file_is_named_and_the_pass_can_go_on(images, tmp_path, collate):
    dataset = ImageFolder(shutil.copytree(images, tmp_path / "copy"), CROP)
    cut, missing = dataset.samples[3][0], dataset.samples[12][0]
    os.truncate(cut, 300)
    os.remove(missing)
    with DataLoader(dataset, 10, num_workers=1, collate_fn=collate, native=True) as loader:
        batches = iter(loader)
        for path in (cut, missing):
            with pytest.raises(hr.DataError, match=path):
                next(batches)
        assert len(list(batches)) == 1


@pytest.mark.parametrize("collate", [None, list])
def test_a_bad_index_fails_in_its_turn(folder, collate):
    options = {"sampler": [0, 30, 1], "num_workers": 1, "collate_fn": collate}
    with DataLoader(folder, native=True, **options) as loader:
        batches = iter(loader)
        next(batches)
        with pytest.raises(IndexError, match="30"):
            next(batches)
        assert len(list(batches)) == 1


class WithPaths(ImageFolder):
    def __getitem__(self, index):
        return *super().__getitem__(index), self.samples[index][0]


REFUSED = {
    "not Numbers": lambda root: Numbers(),
    "WithPaths has its own __getitem__": lambda root: data.Subset(WithPaths(root, CROP), [0]),
    "loader=open": lambda root: ImageFolder(root, CROP, loader=open),
    "input_img_mode='L'": lambda root: timm.data.ImageDataset(str(root), input_img_mode="L"),
    "PIL images": lambda root: ImageFolder(root, v1.Resize(8)),
    "AugMix": lambda root: ImageFolder(root, v1.Compose([v1.AugMix(), v1.ToTensor()])),
    "ToDtype: it does nothing": lambda root: ImageFolder(root, v2.ToDtype(torch.float32)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_would_differ_is_refused_at_once(images, message):
    with pytest.raises(hr.InvalidArgument, match=f"(?s)^native=True: .*{message}"):
        DataLoader(REFUSED[message](images), native=True)


def test_stats_advise_it_only_where_it_would_apply(images, folder):
    def advice(dataset, **options):
        with DataLoader(dataset, 30, **options) as loader:
            list(loader)
            return loader.stats()["advice"]

    assert advice(folder).startswith("Pass native=True")
    assert "native" not in advice(folder, native=True)
    assert "native" not in advice(WithPaths(images, CROP))
