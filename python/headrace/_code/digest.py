"""Tells whether two processes have the same stages.

Their code bundles cannot be compared: a pickle also depends on the order of sets, on which equal
strings are one object, on the script's path and on the addresses of tensors.
"""

import hashlib
import sys
import types
from collections.abc import Sequence
from typing import Any

from headrace._base.pickling import Codec
from headrace._code import modules
from headrace._code.pickler import CodePickler
from headrace._code.user_code import UserCode


def digest_code(functions: Sequence[UserCode], with_values: bool) -> bytes:
    """Covers the bytecode, the user's modules and, `with_values`, the objects that they hold."""
    hashed = hashlib.sha256()
    pickler = StablePickler(hashed)
    pickler.dump(list(functions))
    for buffer in pickler.buffers:
        hashed.update(buffer)
    own = modules.OwnModules(lambda _: False)
    sources = [own.source(name) for name in sorted(pickler.modules & own.loaded.keys())]
    parts = [sorted(pickler.digests), sources, hashed.digest() if with_values else b""]
    return hashlib.sha256(repr(parts).encode()).digest()[:16]


class StablePickler(CodePickler):
    """Writes into a hash. Its output is the same in every process, but cannot be unpickled."""

    def __init__(self, hashed: Any) -> None:
        super().__init__(types.SimpleNamespace(write=hashed.update))
        self.digests: set[bytes] = set()

    def persistent_id(self, obj: Any) -> Any:
        if type(obj) is str:
            return obj.encode(errors="surrogatepass") + b"\0"
        if type(obj) in (set, frozenset):
            return sorted(map(self._digest, obj))
        return None

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, types.CodeType):
            self.digests.add(digest := self._digest([obj.co_code, obj.co_names, *obj.co_consts]))
            return bytes, (digest,)
        torch = sys.modules.get("torch")
        if torch and isinstance(obj, torch.Tensor):
            array = Codec.simplify(obj)
            return tuple, (str(obj.shape) if array is obj else array,)
        reduced = super().reducer_override(obj)
        if isinstance(obj, types.FunctionType) and isinstance(reduced, tuple):
            return tuple, (obj.__code__,), reduced[2]  # Without its module's path.
        return reduced

    def _digest(self, value: object) -> bytes:
        hashed = hashlib.sha256()
        inner = StablePickler(hashed)
        inner.digests = self.digests
        inner.dump(value)
        return hashed.digest()
