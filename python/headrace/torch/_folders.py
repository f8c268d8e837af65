"""Finds the image folders behind a dataset, for native=True."""

import dataclasses
import sys
from typing import Any

import numpy as np
from torch.utils import data

from headrace._base.errors import InvalidArgument

_TORCHVISION = "torchvision.datasets.folder"


@dataclasses.dataclass(frozen=True, eq=False)
class Folder:
    dataset: Any  # It has `transform` and `target_transform`.
    samples: Any  # A path and a target for each index.


def folders_of(dataset: Any) -> dict[int, Folder]:
    """By their datasets' ids. It raises InvalidArgument if a sample could be anything else."""
    if _behaves_as(dataset, data.Subset):
        return folders_of(dataset.dataset)
    if _behaves_as(dataset, data.ConcatDataset):
        return {key: each for part in dataset.datasets for key, each in folders_of(part).items()}
    if _behaves_as(dataset, _imported(_TORCHVISION, "DatasetFolder")):
        _check_loader(dataset)
        return {id(dataset): Folder(dataset, dataset.samples)}
    if _behaves_as(dataset, _imported("timm.data.dataset", "ImageDataset")):
        _check_timm_settings(dataset)
        return {id(dataset): Folder(dataset, dataset.reader.samples)}
    raise InvalidArgument(
        "the dataset must be torchvision's ImageFolder or timm's ImageDataset, or a Subset or "
        f"ConcatDataset of those, not {type(dataset).__name__}"
    )


def files_of(dataset: Any, files: dict[int, range]) -> Any:
    """The number of the file for each of the dataset's indices. `files` has each folder's."""
    if (own := files.get(id(dataset))) is not None:
        return np.arange(own.start, own.stop)
    if isinstance(dataset, data.Subset):
        return files_of(dataset.dataset, files)[np.asarray(dataset.indices, dtype=np.int64)]
    parts = [files_of(part, files) for part in dataset.datasets]
    if np.cumsum([*map(len, parts)]).tolist() != list(dataset.cumulative_sizes):
        raise InvalidArgument("a part of the ConcatDataset has changed its length; make it anew")
    return np.concatenate(parts)


def _imported(module: str, name: str) -> Any:
    return getattr(sys.modules.get(module), name, None)


def _behaves_as(dataset: Any, base: Any) -> bool:
    if base is None or not isinstance(dataset, base):
        return False
    for name in ("__getitem__", "__getitems__"):
        if getattr(type(dataset), name, None) is not getattr(base, name, None):
            raise InvalidArgument(f"{type(dataset).__name__} has its own {name}, which cannot run")
    return True


def _check_loader(dataset: Any) -> None:
    loaders = [_imported(_TORCHVISION, "pil_loader")]
    if sys.modules["torchvision"].get_image_backend() == "PIL":
        loaders.append(_imported(_TORCHVISION, "default_loader"))
    if dataset.loader not in loaders:
        name = getattr(dataset.loader, "__name__", type(dataset.loader).__name__)
        raise InvalidArgument(f"the dataset's loader={name} cannot run; leave it to the default")


def _check_timm_settings(dataset: Any) -> None:
    reader = type(dataset.reader)
    if reader is not _imported("timm.data.readers.reader_image_folder", "ReaderImageFolder"):
        raise InvalidArgument(f"the dataset must read a folder, and not use {reader.__name__}")
    usual = {"load_bytes": False, "input_img_mode": "RGB", "additional_features": None}
    for name, value in usual.items():
        if (found := getattr(dataset, name, value)) != value:
            raise InvalidArgument(f"the dataset's {name}={found!r} is not supported")
