"""How values of no native type travel between workers and the trainer."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import itertools
import operator
import pickle
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cloudpickle
import numpy as np

# Gives what __reduce__ would, or None to leave an object to the pickler.
Reducer = Callable[[Any], tuple[Any, ...] | None]

_ERRORS_KEPT_MAX = 64


@dataclasses.dataclass(frozen=True, slots=True)
class Joined:
    """Arrives as one uint8 array, into which the bytes of `arrays` are copied once."""

    arrays: list[Any]


class Codec:
    """Pickles one job's values.

    A class from the user's script exists twice: on the trainer, and as a copy on each worker. Both
    sides list those classes in one order, so that an instance arrives as the receiver's own class.
    """

    Joined = Joined  # For the native side.

    def __init__(self, classes: Sequence[type] = ()) -> None:
        self._classes = classes
        self._numbers = {id(cls): number for number, cls in enumerate(classes)}
        self._dumped_types: dict[type, bytes] = {}
        self._loaded_types: dict[bytes, Any] = {}

    def dumps(self, value: object) -> bytes:
        file = io.BytesIO()
        _ValuePickler(file, self).dump(value)
        return file.getvalue()

    def loads(self, data: bytes) -> Any:
        return _ValueUnpickler(data, self._classes).load()

    def dump_apart(self, value: object, reduce: Reducer) -> tuple[bytes, list[Any]]:
        """A pickle, and each `Joined` that `reduce` has put into it. Those are left out of it."""
        file = io.BytesIO()
        pickler = _PartingPickler(file, self, reduce)
        pickler.dump(value)
        return file.getvalue(), pickler.parts

    def load_apart(self, data: bytes, parts: Sequence[Any]) -> Any:
        return _ValueUnpickler(data, [*self._classes, *reversed(parts)]).load()

    def reduce_code(self, code: Any) -> tuple[Any, ...] | None:
        """For a function, or a class that is not listed."""
        return None

    def keep(self, error: BaseException) -> bytes | None:
        """Where both sides are one process: a key by which `kept` gives the exception itself."""
        return None

    def kept(self, key: bytes) -> BaseException | None:
        return None

    def dump_type(self, cls: type) -> bytes:
        if cls not in self._dumped_types:
            self._dumped_types[cls] = self.dumps(cls)
        return self._dumped_types[cls]

    def load_type(self, data: bytes) -> Any:
        if data not in self._loaded_types:
            self._loaded_types[data] = self.loads(data)
        return self._loaded_types[data]

    @staticmethod
    def simplify(value: Any, keeps_classes: bool = False) -> Any:
        """The plain array, dict, number or string that stands for `value`, or else `value`."""
        torch = sys.modules.get("torch")
        if torch and isinstance(value, torch.Tensor):
            if keeps_classes and type(value) not in (torch.Tensor, torch.nn.Parameter):
                return value  # Such as torchvision's, by which transforms tell boxes from images.
            return value if (array := as_array(value)) is None else array
        if isinstance(value, str):
            return str.__str__(value)
        if isinstance(value, bytes | bytearray):
            return bytes(value)
        if isinstance(value, int):
            return int(value)
        if isinstance(value, Mapping):
            return dict(value)
        is_array = isinstance(value, np.generic) or hasattr(type(value), "__dlpack__")
        if is_array and hasattr(value, "__array__") and not hasattr(value, "mask"):
            return np.asarray(value)
        return value


class LocalCodec(Codec):
    """For stages that run in the trainer."""

    def __init__(self) -> None:
        self._known: list[Any] = []
        super().__init__(self._known)
        self._errors: dict[bytes, BaseException] = {}
        self._count = itertools.count()
        self.interruption: BaseException | None = None

    def reduce_code(self, code: Any) -> tuple[Any, ...] | None:
        if code is _same or id(code) in self._numbers:
            return None
        self._numbers[id(code)] = len(self._known)
        self._known.append(code)
        return _same, (code,)

    def keep(self, error: BaseException) -> bytes | None:
        if not isinstance(error, Exception) or type(error).__name__ == "BdbQuit":
            self.interruption = error
        self._errors[key := b"%d" % next(self._count)] = error
        if len(self._errors) > _ERRORS_KEPT_MAX:
            del self._errors[next(iter(self._errors))]
        return key

    def kept(self, key: bytes) -> BaseException | None:
        return self._errors.pop(key, None)


def _same(value: Any) -> Any:
    return value


@dataclasses.dataclass(frozen=True)
class _Storage:
    data: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return sys.modules["torch"].from_numpy, (self.data.numpy(),)


def is_plain(tensor: Any) -> bool:
    """Whether its bytes, type and shape are all there is to it."""
    special = tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg()
    dense = tensor.is_cpu and tensor.layout == sys.modules["torch"].strided
    return bool(dense and not special and not tensor.requires_grad and tensor.numel())


def reduce_storage(tensor: Any, storages: dict[tuple[int, int], Any]) -> tuple[Any, ...] | None:
    """For a dataset: sends a storage once, however many tensors view it."""
    if not is_plain(tensor) or vars(tensor):
        return None
    torch, storage = sys.modules["torch"], tensor.untyped_storage()
    if (key := (storage.data_ptr(), storage.nbytes())) not in storages:
        storages[key] = _Storage(torch.empty(0, dtype=torch.uint8).set_(storage))
    layout = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
    return _view, (storages[key], tensor.dtype, layout)


def _view(storage: Any, dtype: Any, layout: tuple[Any, ...]) -> Any:
    return sys.modules["torch"].empty(0, dtype=dtype).set_(storage.untyped_storage(), *layout)


def as_array(tensor: Any) -> Any:
    """None where NumPy has no such type or layout."""
    torch = sys.modules["torch"]
    with contextlib.suppress(TypeError, RuntimeError):
        if tensor.dtype != torch.bfloat16:
            return tensor.numpy(force=True)
        import ml_dtypes

        return tensor.detach().view(torch.int16).numpy(force=True).view(ml_dtypes.bfloat16)
    return None


def _reduce_tensor(tensor: Any) -> tuple[Any, ...] | None:
    """PyTorch's own pickle is slow, has all that a tensor is a view of, and fails on float8."""
    torch = sys.modules["torch"]
    is_dense = tensor.is_cpu and tensor.layout == torch.strided and not tensor.is_nested
    if not is_dense or tensor.requires_grad or vars(tensor):
        return None
    if tensor.is_floating_point() and tensor.element_size() <= 2:
        bits = tensor.resolve_neg().view(torch.uint8 if tensor.element_size() == 1 else torch.int16)
        return operator.methodcaller("view", tensor.dtype), (bits,)
    return None if (array := as_array(tensor)) is None else (torch.from_numpy, (array,))


class _ValuePickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, codec: Codec) -> None:
        super().__init__(file)
        self._codec, self._numbers = codec, codec._numbers

    def persistent_id(self, obj: object) -> int | None:
        return self._numbers.get(id(obj))

    def reducer_override(self, obj: Any) -> Any:
        torch = sys.modules.get("torch")
        reduced = _reduce_tensor(obj) if torch and type(obj) is torch.Tensor else None
        if isinstance(obj, type | types.FunctionType):
            reduced = self._codec.reduce_code(obj)
        return reduced or super().reducer_override(obj)


class _PartingPickler(_ValuePickler):
    """Numbers the parts from -1 downward."""

    def __init__(self, file: io.BytesIO, codec: Codec, reduce: Reducer) -> None:
        super().__init__(file, codec)
        self._reduce = reduce
        self.parts: list[Joined] = []

    def persistent_id(self, obj: object) -> int | None:
        if type(obj) is not Joined:
            return self._numbers.get(id(obj))
        self.parts.append(obj)
        return -len(self.parts)

    def reducer_override(self, obj: object) -> Any:
        return self._reduce(obj) or super().reducer_override(obj)


class _ValueUnpickler(pickle.Unpickler):
    def __init__(self, data: bytes, known: Sequence[Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._known = known

    def persistent_load(self, pid: int) -> Any:
        return self._known[pid]
