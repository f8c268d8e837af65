"""How the tensors and arrays of a batch travel to the trainer."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from headrace._base.pickling import Joined, is_plain
from headrace._code.pickler import Reduced

# Smaller batches are computed several at a time before any is sent. They are copied at once, in
# case the dataset fills one buffer again and again.
_LARGE_BYTES = 256 << 10


def reduce_batch(value: Any) -> Reduced:
    """Leaves the contents of tensors and arrays out of a batch's pickle."""
    if type(value) is _Stack:
        return _tensor, (Joined(value.rows), value.dtype, value.shape)
    if isinstance(value, torch.Tensor):
        return _reduce_tensor(value)
    if type(value) in (np.ndarray, np.memmap) and value.nbytes and not value.dtype.hasobject:
        if value.flags.f_contiguous and not value.flags.c_contiguous:
            return np.transpose, (value.T,)
        data = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
        return np.ndarray, (value.shape, value.dtype, _part(data))
    return None


def collate(rows: Sequence[Any]) -> Any:
    """`default_collate`, for a batch that is sent at once: large tensors are stacked on the way."""
    first = rows[0]
    if type(first) is dict:
        return {key: collate([row[key] for row in rows]) for key in first}
    if type(first) in (list, tuple) and all(len(row) == len(first) for row in rows):
        return [collate(column) for column in zip(*rows, strict=True)]
    is_numeric = type(first) is np.ndarray and first.dtype.kind in "biufc"
    is_simple = is_numeric or (type(first) is torch.Tensor and is_plain(first))
    if is_simple and first.nbytes * len(rows) > _LARGE_BYTES and _are_alike(rows):
        with contextlib.suppress(TypeError, RuntimeError):  # Some row is not plain.
            arrays = [*rows] if is_numeric else _arrays_of(rows)
            return _Stack(arrays, torch.as_tensor(first).dtype, (len(rows), *first.shape))
    return torch.utils.data.default_collate(rows)


@dataclasses.dataclass(frozen=True)
class _Stack:
    rows: list[Any]  # NumPy arrays.
    dtype: Any
    shape: tuple[int, ...]


def _are_alike(rows: Sequence[Any]) -> bool:
    kind, form = type(rows[0]), (rows[0].dtype, rows[0].shape)
    return all(type(row) is kind and (row.dtype, row.shape) == form for row in rows)


def _arrays_of(tensors: Sequence[Any]) -> list[Any]:
    try:
        return [tensor.contiguous().numpy() for tensor in tensors]
    except TypeError:  # NumPy lacks bfloat16 and the like.
        return [_bytes_of(tensor) for tensor in tensors]


def _bytes_of(tensor: Any) -> Any:
    # An axis of length one may have any stride, which a view as another type does not accept.
    return tensor.contiguous().as_strided((tensor.numel(),), (1,)).view(torch.uint8).numpy()


def _part(data: Any) -> Joined:
    return Joined([data if data.nbytes > _LARGE_BYTES else data.copy()])


def _reduce_tensor(tensor: Any) -> Reduced:
    kind = type(tensor)
    if kind is not torch.Tensor or tensor.requires_grad or vars(tensor):
        wraps_others = kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        if wraps_others or tensor.layout != torch.strided:
            return None
        bare = torch.Tensor.detach(tensor).as_subclass(torch.Tensor)
        return _restore_subclass, (bare, kind, tensor.requires_grad, vars(tensor))
    if not is_plain(tensor):
        return None
    if not tensor.is_contiguous():
        axes = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
        if (dense := tensor.permute(axes)).is_contiguous():  # Such as channels_last.
            return torch.permute, (dense, [axes.index(axis) for axis in range(tensor.ndim)])
    return _tensor, (_part(_bytes_of(tensor)), tensor.dtype, tuple(tensor.shape))


def _tensor(data: Any, dtype: Any, shape: tuple[int, ...]) -> Any:
    return torch.frombuffer(data, dtype=dtype).view(shape)


def _restore_subclass(
    bare: Any, kind: type, requires_grad: bool, attributes: dict[str, Any]
) -> Any:
    tensor = torch.Tensor._make_subclass(kind, bare, requires_grad)
    vars(tensor).update(attributes)
    return tensor
