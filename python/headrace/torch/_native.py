"""For native=True: the pipeline that stands for a loader's dataset."""

import contextlib
import dataclasses
import operator
import os
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np

from headrace._base.errors import InvalidArgument
from headrace._datasets.dataset import Dataset
from headrace._datasets.images.transforms.compose import translate
from headrace._datasets.images.transforms.translation import Container
from headrace._datasets.mix import concatenate, of_inputs
from headrace.torch._folders import Folder, files_of, folders_of
from headrace.torch._native_batch import Finish, Row

_ADVICE = "Change or remove them, or leave native=True out."


@contextlib.contextmanager
def _naming_the_argument() -> Iterator[None]:
    try:
        yield
    except InvalidArgument as error:
        raise InvalidArgument(f"native=True: {error}") from None


@dataclasses.dataclass(frozen=True)
class _Part:
    """The folders that share their transforms."""

    stages: tuple[Any, ...]
    finish: Finish
    paths: list[Any] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True, eq=False)
class NativeJob:
    """It is made anew only if the files or the transforms have changed."""

    parts: list[_Part]
    folder: bytes  # The working directory, for relative paths.
    dataset: Dataset  # Each of its samples answers a request. See sources/supplied.cc.

    @property
    def finishes(self) -> list[Finish]:
        return [part.finish for part in self.parts]


@dataclasses.dataclass(frozen=True, eq=False)
class NativeDataset:
    """A loader's dataset as it was at the start of an epoch. Files are numbered across parts."""

    job: NativeJob
    files: Any  # For each of the dataset's indices.
    targets: list[Any]  # For each file.
    ends: list[int]  # Of each part's files.

    @classmethod
    @_naming_the_argument()
    def of(cls, dataset: Any, earlier: "NativeDataset | None") -> Self:
        parts, ends = [], []
        targets: list[Any] = []
        numbers: dict[int, range] = {}
        for folders in _by_transforms(folders_of(dataset).values()):
            parts.append(part := _translated(folders[0].dataset))
            for folder in folders:
                numbers[id(folder.dataset)] = range(
                    len(targets), len(targets) + len(folder.samples)
                )
                part.paths.extend(map(operator.itemgetter(0), folder.samples))
                targets.extend(map(operator.itemgetter(1), folder.samples))
            ends.append(len(targets))
        cwd = os.getcwdb()
        if earlier and (earlier.job.parts, earlier.job.folder) == (parts, cwd):
            job = earlier.job
        else:
            pipelines = [_pipeline(part, cwd) for part in parts]
            whole = concatenate(pipelines) if len(parts) > 1 else pipelines[0]
            job = NativeJob(parts, cwd, of_inputs("supplied", [(whole, {})], {}))
        return cls(job, files_of(dataset, numbers), targets, ends)

    def look_up(self, indices: Iterable[Any]) -> tuple[Any, list[Row]]:
        """The numbers of these samples' files, and their rows."""
        files = self.files[np.array([*map(operator.index, indices)], dtype=np.int64)]
        parts = np.searchsorted(self.ends, files, side="right").tolist()
        return files, [*zip(parts, map(self.targets.__getitem__, files.tolist()), strict=True)]


@_naming_the_argument()
def check(dataset: Any) -> None:
    """Fails early, and reads no list of files. A script may yet give a folder its transform."""
    for folders in _by_transforms(folders_of(dataset).values()):
        if folders[0].dataset.transform is not None:
            _translated(folders[0].dataset)


def would_apply(dataset: Any) -> bool:
    try:
        groups = _by_transforms(folders_of(dataset).values())
        return all(_translated(folders[0].dataset) for folders in groups)
    except Exception:  # Whatever a user's transform holds, stats() must not fail.
        return False


def _by_transforms(folders: Iterable[Folder]) -> list[list[Folder]]:
    groups: dict[tuple[int, int], list[Folder]] = {}
    for each in folders:
        key = id(each.dataset.transform), id(each.dataset.target_transform)
        groups.setdefault(key, []).append(each)
    return list(groups.values())


def _translated(dataset: Any) -> _Part:
    translation = translate([] if dataset.transform is None else dataset.transform, Container.PIL)
    stages = Dataset({})._translated("image", translation, {}, _ADVICE)._stages
    if translation.container is Container.PIL:
        raise InvalidArgument("the dataset gives PIL images; end its transform with ToTensor()")
    return _Part(stages, Finish(translation.container, dataset.target_transform))


def _pipeline(part: _Part, cwd: bytes) -> Dataset:
    """The source's root is empty, so each name is an absolute path without its first slash."""
    prefix = cwd[1:] + b"/"
    paths = map(os.fsencode, part.paths)
    names = np.array([each[1:] if each[:1] == b"/" else prefix + each for each in paths], object)
    source = {"image_files": {"root": 0, "names": 1, "labels": 2}, "length": len(names)}
    return Dataset(source, (b"", names, np.zeros(len(names), np.uint8)), _stages=part.stages)
