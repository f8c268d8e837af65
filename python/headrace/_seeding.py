"""On a worker: seeds the global random generators for each call of the user's code."""

import importlib.abc
import importlib.util
import random
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np

_key = 0


def seed(key: int) -> None:
    global _key
    _key = key
    random.seed(key)
    # NumPy and PyTorch start the same generator from 32 bits, so they get different halves.
    np.random.seed(key >> 32)
    _seed_torch()


def _seed_torch() -> None:
    # torch.manual_seed also looks for accelerators, and takes twenty times as long.
    if generator := getattr(sys.modules.get("torch"), "default_generator", None):
        generator.manual_seed(_key)


class _SeedTorchOnImport(importlib.abc.MetaPathFinder):
    """Covers the call during which the user's code first imports PyTorch."""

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


sys.meta_path.insert(0, _SeedTorchOnImport())
