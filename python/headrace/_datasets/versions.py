"""What a source tells of its data for src/headrace/pipeline/identity.h, which does the rest."""

import base64
import contextlib
import hashlib
import itertools
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from headrace import _core
from headrace._base.errors import DataError
from headrace._base.paths import is_url
from headrace._base.pickling import Codec
from headrace._datasets.dataset import Json
from headrace._storage import File, naming
from headrace._storage.tree import Trees

# Each of these takes a request.
_HEADS_MAX = 16
_HEAD_BYTES = 64 << 10
_PATH_LENGTH_MAX = 4096
_FIELDS_MAX = 32


def entry(number: int, path: str, **more: object) -> Json:
    """A FileVersion message."""
    return {"number": number, "path": base64.b64encode(os.fsencode(path)).decode(), **more}


def of_urls(
    name: str, files: Sequence[File], storage_options: Mapping[str, Any] | None
) -> list[Json]:
    """Where a server tells no version, the first bytes of a few files stand in."""
    urls = {number: file for number, file in enumerate(files) if is_url(file.path)}
    versions = {n: entry(n, file.path, tag=file.version) for n, file in urls.items()}
    untold = [number for number, file in urls.items() if not file.version]
    if sampled := untold[:: len(untold) // _HEADS_MAX + 1]:
        paths = [files[number].path for number in sampled]
        with naming(name):
            heads = Trees(name, storage_options).of(paths[0]).heads(paths, _HEAD_BYTES)
        for number, head in zip(sampled, heads, strict=True):
            versions[number]["digest"] = hashlib.sha256(head).hexdigest()[:16]
    return list(versions.values())


def of_paths(items: Sequence[Any]) -> list[Json]:
    """Of the items that may name local files. On a worker, a relative path may mean another."""
    versions = []
    for number in _core.sampled_numbers(len(items)):
        if path := _path_in(items[number]):
            optional = not os.path.isabs(path)
            versions.append(entry(number, os.path.abspath(path), is_optional=optional))
    return versions


def of_items(data: Any) -> Json:
    """For `from_indexable`. Only of plain containers, since looking at others runs users' code."""
    import numpy as np

    torch = sys.modules.get("torch.utils.data")
    is_tensors = torch and type(data) in (torch.TensorDataset, sys.modules["torch"].Tensor)
    if not (is_tensors or type(data) in (list, tuple, range, np.ndarray, np.memmap)):
        return {}
    is_text = isinstance(data, np.ndarray) and data.ndim == 1 and data.dtype.kind in "OU"
    told: Json = {"versions": of_paths(data)} if is_text or isinstance(data, list | tuple) else {}
    with contextlib.suppress(DataError):  # Items that are nested too deep.
        contents, paths = _core.digest_items(data, _WithoutObjects())
        told["items"] = {"contents": contents, "paths": paths}
    return told


class _WithoutObjects(Codec):
    """A pickle may differ between processes."""

    def dumps(self, value: object) -> bytes:
        return b""


def _path_in(item: Any) -> str | None:
    """The item itself, or the first of its fields that names a file, as in (path, label)."""
    if isinstance(item, dict):
        item = list(itertools.islice(item.values(), _FIELDS_MAX))
    fields = item[:_FIELDS_MAX] if isinstance(item, list | tuple) else [item]
    paths = [os.fsdecode(field) for field in fields if _may_be_file(field)]
    if not paths:
        return None
    # A caption can look like a path. The last needs no check here, as sampling makes one.
    return next(filter(os.path.isfile, paths[:-1]), paths[-1])


def _may_be_file(field: object) -> bool:
    if not isinstance(field, str):
        return isinstance(field, os.PathLike)
    is_plain = len(field) < _PATH_LENGTH_MAX and field.isprintable() and not is_url(field)
    # A bare word is text, even if a file in the working folder has that name.
    return is_plain and (os.sep in field or bool(os.path.splitext(field)[1]))
