"""Seeds the random generators for each call of the user's code."""

import contextlib
import hashlib
import importlib.abc
import importlib.util
import random
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np

_key = 0


def seed(key: int) -> None:
    """Seeds the global generators of Python, NumPy and PyTorch."""
    global _key
    _key = key
    random.seed(key)
    # NumPy and PyTorch start the same generator from 32 bits, so they get different halves.
    np.random.seed(key >> 32)
    _seed_torch()


def _seed_torch() -> None:
    # torch.manual_seed also looks for accelerators, and takes twenty times as long.
    if generator := _torch_generator():
        generator.manual_seed(_key)


def _torch_generator() -> Any:
    return getattr(sys.modules.get("torch"), "default_generator", None)


def get_state(generator: Any) -> Any:
    """Bytes for PyTorch's, and JSON values for the others."""
    if isinstance(generator, np.random.Generator):
        return _listed(generator.bit_generator.state)
    if hasattr(generator, "getstate"):
        return generator.getstate()
    if hasattr(generator, "manual_seed"):
        return generator.get_state().numpy().tobytes()
    return _listed(generator.get_state(legacy=False))


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif hasattr(generator, "setstate"):
        version, words, spare = state
        generator.setstate((version, tuple(words), spare))
    elif hasattr(generator, "manual_seed"):
        generator.set_state(sys.modules["torch"].from_numpy(np.frombuffer(state, np.uint8).copy()))
    else:
        generator.set_state(state)


def _listed(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _listed(value) for key, value in state.items()}
    return state.tolist() if isinstance(state, np.ndarray) else state


class Reseeder:
    """Seeds generators from a key, and from the states that they had when it was made."""

    def __init__(self, generators: Sequence[Any]) -> None:
        states = (f"{place} {get_state(each)}".encode() for place, each in enumerate(generators))
        salts = [hashlib.blake2b(state, digest_size=16).digest() for state in states]
        self._salted = [*zip(generators, salts, strict=True)]
        self.generators = generators
        self.has_any = bool(generators)

    def seed_all(self, key: int) -> None:
        """Seeds the global generators too."""
        seed(key)
        self.seed(key)

    def seed(self, key: int) -> None:
        for generator, salt in self._salted:
            digest = hashlib.blake2b(key.to_bytes(8, "little"), digest_size=8, salt=salt).digest()
            number = int.from_bytes(digest, "little")
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = type(generator.bit_generator)(number).state
            elif hasattr(generator, "manual_seed"):
                generator.manual_seed(number)
            else:
                generator.seed(number if hasattr(generator, "getstate") else number >> 32)


class DrawDetector:
    """Tells whether code has drawn from a global generator, or from one that the stages hold."""

    def __init__(self, reseeder: Reseeder) -> None:
        self._reseeder = reseeder
        self._untouched: list[Any] = []

    def reset(self, key: int = 0) -> None:
        """Takes the place of seeding with `key`."""
        self._reseeder.seed_all(0)

    def has_drawn(self) -> bool:
        """Since `reset`. Call it once."""
        found = self._marks()
        if len(found) != len(self._untouched):  # At first, and once PyTorch has been imported.
            self.reset()
            self._untouched = self._marks()
        return found != self._untouched

    def _marks(self) -> list[Any]:
        """Of the first two, the next number is much quicker to get than the state."""
        others = filter(None, (_torch_generator(), *self._reseeder.generators))
        return [random.random(), np.random.random(), *map(get_state, others)]


@contextlib.contextmanager
def restoring(generators: Sequence[Any]) -> Iterator[None]:
    """For stages in the trainer: restores these generators and the global ones afterwards."""
    kept = [each for each in (random, np.random, _torch_generator(), *generators) if each]
    states = [get_state(each) for each in kept]
    try:
        yield
    finally:
        for generator, state in zip(kept, states, strict=True):
            set_state(generator, state)


def seed_torch_on_import() -> None:
    """Covers the call during which the user's code first imports PyTorch."""
    sys.meta_path.insert(0, _SeedTorchOnImport())


class _SeedTorchOnImport(importlib.abc.MetaPathFinder):
    def __init__(self) -> None:
        self._searching = False

    def find_spec(self, fullname: str, *_: Any, **__: Any) -> ModuleSpec | None:
        if fullname != "torch" or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(fullname)
        finally:
            self._searching = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_seed(module: ModuleType) -> None:
                # The import itself must not move the other generators either.
                python_state, numpy_state = random.getstate(), np.random.get_state()
                execute(module)
                random.setstate(python_state)
                np.random.set_state(numpy_state)
                _seed_torch()

            spec.loader.exec_module = execute_and_seed  # type: ignore[method-assign]
        return spec
