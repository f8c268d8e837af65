"""Pickles users' functions, and all that they refer to."""

import contextlib
import ctypes
import functools
import importlib
import inspect
import mmap
import operator
import os
import pickle
import pkgutil
import random
import re
import sys
import threading
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import cloudpickle
import numpy as np

from headrace import _core
from headrace._base.pickling import reduce_storage
from headrace._code import caches
from headrace._code.modules import SCRIPT_NAMES

Reduced = tuple[Any, ...] | None

_APART_BYTES_MIN = 1024
_RANDOM_ID = re.compile("[0-9a-f]{32}")
_PATH_DEPTH_MAX = 32
_ANNOTATIONS_ARE_LAZY = sys.version_info >= (3, 14)
SCALARS = frozenset({bool, bytes, complex, float, int, str, type(None)})
_GLOBAL_GENERATORS = {
    "random": "_inst",
    "numpy.random.mtrand": "_rand",
    "torch": "default_generator",
}


class CodePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Keeps arrays' contents out of band, and records the code and modules that it meets.

    Args:
        by_name: Maps an object's id to "module:name". Such an object is imported, not copied.
    """

    def __init__(self, file: Any = None, by_name: Mapping[int, str] | None = None) -> None:
        self.buffers: list[memoryview] = []
        keep = self.buffers.append

        def stays(buffer: pickle.PickleBuffer) -> bool:
            return buffer.raw().nbytes < _APART_BYTES_MIN or bool(keep(buffer.raw()))

        super().__init__(file or types.SimpleNamespace(write=lambda _: None), buffer_callback=stays)
        self.classes: list[type] = []  # Those that are pickled by value.
        self.code: list[Any] = []  # All functions and classes.
        self.modules: set[str] = set()  # Those that the pickle names.
        self.generators: list[Any] = []
        self.shared: list[Any] = []  # Buffers in memory that the trainer's children would share.
        self.uses_device = False
        self._storages: dict[tuple[int, int], Any] = {}
        self._files: _core.MappedFiles | None = None
        # After `from random import shuffle`, a script holds the global generator itself.
        self._by_name = {
            id(getattr(sys.modules[module], name)): f"{module}:{name}"
            for module, name in _GLOBAL_GENERATORS.items()
            if sys.modules.get(module)
        } | dict(by_name or {})
        # cloudpickle would take the script of a spawned process for an importable module.
        if getattr(script := sys.modules.get("__mp_main__"), "__name__", "") == "__mp_main__":
            cloudpickle.register_pickle_by_value(script)

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if id(obj) in self._by_name:
            return pkgutil.resolve_name, (self._by_name[id(obj)],)
        if kind is types.CodeType and obj.co_filename:
            # cloudpickle drops the file's name, without which a traceback is of little use.
            restore = operator.methodcaller("replace", co_filename=obj.co_filename)
            return restore, (obj.replace(co_filename=""),)
        if kind is functools.cached_property:  # Before Python 3.12 it has a lock.
            return kind, (obj.func,), {"attrname": obj.attrname}
        if issubclass(kind, types.ModuleType):
            self.modules.add(obj.__name__)
        elif kind is caches.CachedFunction and not importable_name(obj):
            results = [each for each in caches.results_of(obj) if try_pickling(each[2])]
            return caches.with_results, (obj.__wrapped__, obj.cache_parameters(), results)
        elif kind is types.FunctionType and caches.is_dispatcher(obj) and not importable_name(obj):
            return caches.with_overloads, (None, dict(obj.registry))
        elif kind is functools.singledispatchmethod:
            return kind, (obj.func,), {"dispatcher": obj.dispatcher}
        elif issubclass(kind, type | types.FunctionType):
            return self._reduce_code(obj)
        elif hasattr(kind, "__wrapped__") or kind.__module__ == "functools":
            self.modules.add(str(getattr(obj, "__module__", "")))
        return self._reduce_data(obj) or super().reducer_override(obj)

    def _reduce_code(self, obj: Any) -> Any:
        self.code.append(obj)
        try:
            reduced = super().reducer_override(obj)
        except NameError:  # From Python 3.14 on, an annotation may name what does not exist.
            reduced = super().reducer_override(_with_annotations_as_text(obj))
        if not isinstance(reduced, tuple):
            self.modules.add(str(obj.__module__))
        elif isinstance(obj, type) and len(reduced) > 2:
            self.classes.append(obj)
            # cloudpickle gives each class a random id, with which no two ranks would share a job.
            make, arguments, state, _, _, set_state = reduced
            number = f"{len(self.classes):032x}"
            is_id = [type(each) is str and _RANDOM_ID.fullmatch(each) for each in arguments]
            arguments = (number if i else each for i, each in zip(is_id, arguments, strict=True))
            state = set_state, state, _annotations(obj) if _ANNOTATIONS_ARE_LAZY else None
            return make, tuple(arguments), state, None, None, _set_class_state
        return reduced

    def _reduce_data(self, obj: Any) -> Reduced:
        kind, torch = type(obj), sys.modules.get("torch")
        if kind in (np.ndarray, np.memmap):
            return self._reduce_array(obj)
        if kind in (np.random.Generator, np.random.RandomState, random.Random) or (
            torch and kind is torch.Generator
        ):
            self.generators.append(obj)
        elif torch and kind is torch.Tensor:
            self.uses_device |= not obj.is_cpu
            reduced = reduce_storage(obj, self._storages)
            if reduced and obj.is_shared():
                self.shared.append(reduced[1][0].data.numpy())
            return reduced
        elif kind is mmap.mmap:
            return self._reduce_map(obj)
        elif kind.__module__ == "multiprocessing.sharedctypes" and hasattr(obj, "get_obj"):
            return _synchronized, (obj.get_obj(),)
        elif issubclass(kind, ctypes._SimpleCData | ctypes.Array | ctypes.Structure):
            self.shared += [obj] * hasattr(obj, "_wrapper")  # As in a multiprocessing.Value.
            form = (obj._type_, len(obj)) if issubclass(kind, ctypes.Array) else (kind, None)
            return (_c_value, (*form, bytes(obj))) if hasattr(obj, "_wrapper") else None
        return None

    def _reduce_array(self, array: Any) -> Reduced:
        """NumPy keeps only a plain, contiguous array's contents out of the pickle."""
        is_usual = type(array) is np.ndarray and (array.flags.forc and array.dtype.kind not in "mM")
        if is_usual or array.dtype.hasobject or not array.size:
            return None
        ends = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
        low, high = sum(min(0, end) for end in ends), sum(max(0, end) for end in ends)
        size = high - low + array.itemsize
        if not array.flags.forc and not self._find(array.ctypes.data + low, size):
            return self._reduce_array(copy := array.copy()) or copy.__reduce_ex__(5)
        first = array[*(slice(-1, None) if end < 0 else slice(1) for end in ends), ...]
        octets = np.asarray(first).reshape(1).view(np.uint8)
        span = np.lib.stride_tricks.as_strided(octets, (size,), (1,))
        return _view, (type(array), span, array.shape, array.dtype, -low, array.strides)

    def _reduce_map(self, mapping: mmap.mmap) -> Reduced:
        place = self._find(np.frombuffer(mapping, np.uint8).ctypes.data, len(mapping))
        return (_mapped, (*place, len(mapping))) if place else None

    def _find(self, address: int, size: int) -> tuple[bytes, int] | None:
        self._files = self._files or _core.MappedFiles()
        return self._files.find(address, size)


def importable_name(value: Any) -> str | None:
    """The "module:name" of a function or class, or "module:", unless it is the script's."""
    with contextlib.suppress(Exception):
        if issubclass(type(value), types.ModuleType):
            name = object.__getattribute__(value, "__dict__")["__name__"]
            found, name = sys.modules[name], name + ":"
        elif callable(value):
            found, name = sys.modules[value.__module__], f"{value.__module__}:{value.__qualname__}"
            for key in value.__qualname__.split("."):
                found = getattr(found, key)
        else:
            return None
        if found is value and name.partition(":")[0] not in SCRIPT_NAMES:
            return str(name)
    return None


def try_pickling(value: object) -> CodePickler | None:
    """The pickler with what it has recorded, or None if `value` cannot be pickled."""
    with contextlib.suppress(Exception):
        (pickler := CodePickler()).dump(value)
        return pickler
    return None


def try_pickling_global(value: object) -> CodePickler | None:
    """Also None for a value on a GPU, such as the model: each worker would open the device."""
    pickler = try_pickling(value)
    return None if pickler and pickler.uses_device else pickler


def path_to_unpicklable(value: Any, can_pickle: Callable[[Any], object] = try_pickling) -> str:
    """The path to the part of `value` that cannot be pickled, such as "Rows.files[0]"."""
    if can_pickle(value):
        return ""
    path = getattr(value, "__name__", None) or type(value).__name__
    seen = {id(value): value}
    for _ in range(_PATH_DEPTH_MAX):
        parts = ((s, p) for s, p in parts_of(value) if type(p) not in SCALARS and id(p) not in seen)
        step, value = next(((s, p) for s, p in parts if not can_pickle(p)), ("", None))
        if not step:
            break
        path += step
        seen[id(value)] = value
    return str(path)


def parts_of(value: Any) -> Iterator[tuple[str, Any]]:
    """What `value` holds, each with the step that leads to it, such as ".files"."""
    with contextlib.suppress(Exception):
        if isinstance(value, dict):
            yield from ((f"[{key!r:.60}]", item) for key, item in value.items())
        elif isinstance(value, list | tuple):
            yield from ((f"[{place}]", item) for place, item in enumerate(value))
        elif isinstance(value, types.FunctionType):
            used = inspect.getclosurevars(value)
            yield from ((f" -> {k}", v) for k, v in {**used.nonlocals, **used.globals}.items())
            yield from ((" -> a default", item) for item in value.__defaults__ or ())
        elif isinstance(value, types.MethodType):
            yield from ((".__self__", value.__self__), (".__func__", value.__func__))
        elif isinstance(value, functools.partial):
            yield from ((f".{key}", getattr(value, key)) for key in ("func", "args", "keywords"))
        elif isinstance(value, type):
            yield from ((f".{k}", v) for k, v in vars(value).items() if callable(v) or k[0] != "_")
        else:
            state = value.__getstate__()
            for part in state if isinstance(state, tuple) else [state]:
                yield from ((f".{key}", item) for key, item in (part or {}).items())
            yield ".__class__", type(value)


def _annotations(owner: Any) -> Any:
    """The annotations' values, or their text if one cannot be evaluated."""
    library = importlib.import_module("annotationlib")
    try:
        return library.get_annotations(owner)
    except NameError:
        return library.get_annotations(owner, format=library.Format.STRING)


def _with_annotations_as_text(function: Any) -> Any:
    parts = function.__code__, function.__globals__, function.__name__, function.__defaults__
    copy = types.FunctionType(*parts, function.__closure__)
    for name in ("__kwdefaults__", "__qualname__", "__module__", "__doc__", "__dict__"):
        setattr(copy, name, getattr(function, name))
    copy.__annotations__ = _annotations(function)
    return copy


def _set_class_state(cls: type, state: tuple[Callable[[type, Any], None], Any, Any]) -> None:
    """cloudpickle leaves out a class's lazy annotations."""
    set_state, attributes, annotations = state
    set_state(cls, attributes)
    if annotations:
        cls.__annotations__ = annotations


def _view(kind: Any, span: Any, shape: Any, dtype: Any, offset: int, strides: Any) -> Any:
    return np.ndarray.__new__(kind, shape, dtype, span, offset, strides)


def _mapped(path: bytes, offset: int, size: int) -> mmap.mmap:
    with open(os.fsdecode(path), "rb") as file:
        return mmap.mmap(file.fileno(), size, access=mmap.ACCESS_COPY, offset=offset)


def _c_value(kind: Any, length: int | None, data: bytes) -> Any:
    return (kind if length is None else kind * length).from_buffer_copy(data)


def _synchronized(value: Any) -> Any:
    from multiprocessing import sharedctypes

    return sharedctypes.synchronized(value, threading.RLock())  # type: ignore[call-overload]
