"""Tells whether two processes have the same stages.

Their shipments will not do: a pickle also depends on the order of sets, on which equal strings are
one object, and on where the script and its tensors lie.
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
    """Of the functions' code and the user's modules that it names, and of what they refer to."""
    hashed = _Hashed()
    pickler = _StablePickler(hashed)
    pickler.dump(list(functions))
    for buffer in pickler.buffers:
        hashed.write(buffer)
    own = modules.OwnModules(lambda _: False)
    sources = [own.source(name) for name in sorted(pickler.modules & own.loaded.keys())]
    parts = [sorted(pickler.digests), sources, hashed.hash.digest() if with_values else b""]
    return hashlib.sha256(repr(parts).encode()).digest()[:16]


class _Hashed:
    """A file that keeps only a digest."""

    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        self.write = self.hash.update


class _StablePickler(CodePickler):
    """What it writes is never read, so it need not be a pickle that works."""

    def __init__(self, file: Any) -> None:
        super().__init__(file)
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
        hashed = _Hashed()
        inner = _StablePickler(hashed)
        inner.digests = self.digests
        inner.dump(value)
        return hashed.hash.digest()
