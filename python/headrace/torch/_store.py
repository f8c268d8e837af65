"""A torch.distributed.Store whose keys are at a coordinator."""

from __future__ import annotations

import contextlib
import datetime
import functools
import os
import secrets
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch.distributed as dist

from headrace._base import arguments as check
from headrace._base.errors import Error, InvalidArgument, InvalidType
from headrace._coordination.membership import Membership, decode, encode

T = TypeVar("T")
Value = bytes | str

# C++ holds only its own half of a store, and cannot call one whose Python half has been collected.
_open: list[Store] = []

_ITEM_SIZE = struct.Struct("<I")
# The value of a key that ends in this is the key itself, which shows a PrefixStore's prefix.
_ECHO = secrets.token_hex(16)


class StoreError(Error, dist.DistStoreError):  # type: ignore[misc]
    """PyTorch's own code expects its own kind of error."""


class Store(dist.Store):  # type: ignore[misc]
    """Behaves like TCPStore, but no rank is its server.

    Stores with one `namespace` have the same keys, which last until all of those stores are closed
    or their processes have ended.
    """

    def __init__(
        self,
        address: str | os.PathLike[str],
        namespace: str = "",
        *,
        timeout: datetime.timedelta | float = 300,
        token_file: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__()
        if isinstance(timeout, datetime.timedelta):
            timeout = timeout.total_seconds()
        seconds = check.seconds("timeout", timeout)
        self.set_timeout(datetime.timedelta(seconds=seconds))
        with _as_store_errors():
            self._membership = Membership(
                address, namespace, timeout=seconds, token_file=token_file
            )
        self._native = self._membership.native
        self._is_clone = False
        _open.append(self)
        _extend_prefix_store()

    def set(self, key: str, value: Value) -> None:
        self._call(self._native.set, key, encode("value", value))

    def get(self, key: str) -> bytes:
        if isinstance(key, str) and key.endswith(_ECHO):
            return encode("key", key)
        return self._call(self._native.get, key)

    def add(self, key: str, amount: int) -> int:
        amount = check.int64("amount", amount)
        return self._call(self._native.add, key, amount)

    def append(self, key: str, value: Value) -> None:
        self._call(self._native.append, key, encode("value", value))

    def compare_set(self, key: str, expected_value: Value, desired_value: Value) -> bytes:
        """The value now stored, or `expected_value` if none is. Empty also matches no value."""
        old, new = encode("expected_value", expected_value), encode("desired_value", desired_value)
        done, found = self._swap(key, old or None, new)
        if not done and found == old:
            done, found = self._swap(key, old, new)
        return new if done else old if found is None else found

    def wait(self, keys: Sequence[str], timeout: datetime.timedelta | None = None) -> None:
        self._get_all(keys, timeout.total_seconds() if timeout else self._limit())

    def multi_get(self, keys: Sequence[str]) -> list[bytes]:
        return self._get_all(keys, self._limit())

    def multi_set(self, keys: Sequence[str], values: Sequence[Value]) -> None:
        for key, value in list(zip(keys, values, strict=True)):
            self.set(key, value)

    def check(self, keys: Sequence[str]) -> bool:
        return all(self._call(self._native.try_get, key) is not None for key in keys)

    def delete_key(self, key: str) -> bool:
        return self._call(self._native.delete, key) > 0

    def list_keys(self) -> list[str]:
        with _as_store_errors():
            return [*map(decode, self._native.entries(b"", True, self._limit()))]

    def num_keys(self) -> int:
        return len(self.list_keys())

    def queue_push(self, key: str, value: Value) -> None:
        item = encode("value", value)
        self.append(key, _ITEM_SIZE.pack(len(item)) + item)

    def queue_pop(self, key: str, block: bool = True) -> bytes:
        start, seconds = time.monotonic(), self._limit()
        while True:
            with _as_store_errors():
                item = self._native.pop(encode("key", key), self._limit())
            if item is not None:
                return item
            if not block:
                raise dist.QueueEmptyError(f"the queue {key!r} is empty")
            self._get_all([key], _time_left(start, seconds))

    def queue_len(self, key: str) -> int:
        items = self._call(self._native.try_get, key) or b""
        count = end = 0
        while end + _ITEM_SIZE.size <= len(items):
            count, end = count + 1, end + _ITEM_SIZE.size + _ITEM_SIZE.unpack_from(items, end)[0]
        if end != len(items):
            raise StoreError(f"key {key!r} does not hold a queue")
        return count

    def has_extended_api(self) -> bool:
        return True

    def clone(self) -> Store:
        """A store with its own timeout. It shares this store's connection, and closes with it."""
        clone = type(self).__new__(type(self))
        dist.Store.__init__(clone)
        clone.__dict__.update(self.__dict__, _is_clone=True)
        clone.set_timeout(self.timeout)
        _open.append(clone)
        return clone

    def close(self) -> None:
        if self._is_clone:
            _open[:] = [store for store in _open if store is not self]
        else:
            _open[:] = [store for store in _open if store._membership is not self._membership]
            self._membership.close()

    # The names by which C++, and so any PrefixStore, calls these two.
    deleteKey = delete_key
    getNumKeys = num_keys

    def _call(self, method: Callable[..., T], key: str, *arguments: object) -> T:
        with _as_store_errors():
            return method(encode("key", key), *arguments, self._limit())

    def _limit(self) -> float | None:
        """To PyTorch, a timeout of zero is none."""
        return float(self.timeout.total_seconds()) or None

    def _swap(self, key: str, old: bytes | None, new: bytes) -> tuple[bool, bytes | None]:
        return self._call(self._native.compare_and_set, key, old, new)

    def _get_all(self, keys: Sequence[str], seconds: float | None) -> list[bytes]:
        start = time.monotonic()
        with _as_store_errors():
            return [self._native.get(encode("key", k), _time_left(start, seconds)) for k in keys]


@functools.cache
def _extend_prefix_store() -> None:
    """C++ passes these calls on to no store that is written in Python, so Python does, for ours."""

    def extend(name: str, method: Callable[..., object]) -> None:
        if (stock := getattr(dist.PrefixStore, name, None)) is None:
            return

        @functools.wraps(stock)
        def call(self: dist.PrefixStore, *arguments: Any, **options: Any) -> object:
            store = self._underlying_non_prefix_store
            if not isinstance(store, Store):
                return stock(self, *arguments, **options)
            return method(store, decode(self.get(_ECHO)).removesuffix(_ECHO), *arguments, **options)

        setattr(dist.PrefixStore, name, call)

    def list_keys(store: Store, prefix: str) -> list[str]:
        return [key.removeprefix(prefix) for key in store.list_keys() if key.startswith(prefix)]

    extend("list_keys", list_keys)
    extend("queue_push", lambda store, prefix, key, value: store.queue_push(prefix + key, value))
    extend("queue_pop", lambda store, prefix, key, block=True: store.queue_pop(prefix + key, block))
    extend("queue_len", lambda store, prefix, key: store.queue_len(prefix + key))


def _time_left(start: float, seconds: float | None) -> float | None:
    return seconds and max(0.001, start + seconds - time.monotonic())


@contextlib.contextmanager
def _as_store_errors() -> Iterator[None]:
    try:
        yield
    except (InvalidArgument, InvalidType):
        raise
    except Error as error:
        raise StoreError(str(error)) from error
