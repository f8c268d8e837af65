"""Datasets and comparisons for the tests of DataLoader."""

import dataclasses
import itertools
import random
from collections.abc import Mapping
from random import random as imported_by_name

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info


class Numbers:
    def __init__(self, length=23):
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return index


class Made(Numbers):
    def __init__(self, make, length=6):
        super().__init__(length)
        self.make = make

    def __getitem__(self, index):
        return self.make(index)


def noise():
    return [torch.rand(()).item(), np.random.rand(), random.random(), imported_by_name()]


class Noisy(Numbers):
    def __getitem__(self, index):
        return torch.tensor([index, *noise()], dtype=torch.float64)


class Sharded(IterableDataset):
    """Its shards differ in length, and it asks for its place anew at each sample."""

    def __iter__(self):
        for number in range(40):
            info = get_worker_info()
            if info is None or number * number % 7 % info.num_workers == info.id:
                yield torch.tensor([number, *noise()], dtype=torch.float64)


class Whole(IterableDataset):
    def __init__(self):
        self.numbers = range(10)

    def __iter__(self):
        return iter(self.numbers)


def seed_all(seed):
    torch.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)


def first(batches, count):
    return list(itertools.islice(batches, count))


def assert_same(ours, theirs):
    """In value, and in type all the way down."""
    assert type(ours) is type(theirs)
    if isinstance(ours, torch.Tensor):
        assert (ours.dtype, ours.layout, ours.shape) == (theirs.dtype, theirs.layout, theirs.shape)
        assert ours.requires_grad == theirs.requires_grad
        assert ours.to_dense().tolist() == theirs.to_dense().tolist()
    elif isinstance(ours, np.ndarray):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        assert ours.tolist() == theirs.tolist()
    elif isinstance(ours, Mapping):
        assert_same(list(ours.items()), list(theirs.items()))
    elif isinstance(ours, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif dataclasses.is_dataclass(ours):
        assert_same(vars(ours), vars(theirs))
    else:
        assert ours == theirs
