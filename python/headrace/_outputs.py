"""Hands NumPy arrays to a framework, without a copy where it allows that."""

import importlib
from collections.abc import Callable
from typing import Any

from headrace import _arguments as check
from headrace._errors import InvalidArgument


def converter(output: str) -> Callable[[Any], Any] | None:
    output = check.choice("output", output, ("numpy", "torch", "jax"))
    if output == "numpy":
        return None
    try:
        framework = importlib.import_module(output)
    except ModuleNotFoundError as error:
        raise InvalidArgument(f'output="{output}" needs the package {error.name}') from error

    def to_torch(array: Any) -> Any:
        if array.dtype.kind == "V":  # bfloat16, which PyTorch does not take from NumPy.
            return framework.from_numpy(array.view("int16")).view(framework.bfloat16)
        return framework.from_numpy(array)

    def to_jax(array: Any) -> Any:
        return framework.device_put(array, may_alias=True)

    return to_torch if output == "torch" else to_jax
