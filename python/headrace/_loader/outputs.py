"""Hands NumPy arrays to a framework, without a copy where it allows that."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._base import arguments as check
from headrace._base.errors import DataError, InvalidArgument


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
        if array.dtype.kind in "iu" and array.size:
            _check_fits(array, framework.dtypes.canonicalize_dtype(array.dtype))
        return framework.device_put(array, may_alias=True)

    return to_torch if output == "torch" else to_jax


def _check_fits(array: Any, narrowed: Any) -> None:
    """Unless told otherwise, JAX keeps only the low 32 bits of an integer."""
    if narrowed == array.dtype:
        return
    limits = np.iinfo(narrowed)
    for value in (int(array.min()), int(array.max())):
        if not limits.min <= value <= limits.max:
            raise DataError(
                f'output="jax" would make {narrowed} of an {array.dtype} array that holds {value}; '
                'call jax.config.update("jax_enable_x64", True), or keep output="numpy"'
            )
