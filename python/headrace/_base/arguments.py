"""Checks of users' arguments. Each names the argument, and returns its plain value."""

import math
import numbers
import operator
import os
import re
from collections.abc import Callable, Collection
from typing import Any

from headrace import _core
from headrace._base.errors import InvalidArgument, InvalidType

COUNT_MAX = 2**62
_SECONDS_MAX = 10 * 365 * 86400.0

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}


def wrong_type(name: str, expected: str, value: object) -> InvalidType:
    return InvalidType(f"{name} must be {expected}, not {type(value).__name__}")


def integer(name: str, value: Any, low: int = 0, high: int = COUNT_MAX) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise wrong_type(name, "an integer", value)
    result = operator.index(value)
    if result < low:
        raise InvalidArgument(f"{name} must be at least {low}, not {result}")
    if result > high:
        raise InvalidArgument(f"{name} must be at most {high}, not {result}")
    return result


def int64(name: str, value: object) -> int:
    return integer(name, value, -(2**63), 2**63 - 1)


def number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise wrong_type(name, "a number", value)
    if not math.isfinite(value):
        raise InvalidArgument(f"{name} must be finite, not {value}")
    return float(value)


def json_number(value: float) -> float | str:
    """JSON has no words for what is not finite, so protobuf takes that as a string."""
    if math.isfinite(value):
        return float(value)
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def seconds(name: str, value: object, zero: bool = False) -> float:
    """Infinity is accepted, as ten years."""
    result = _SECONDS_MAX if value == math.inf else number(name, value)
    if result < 0 or (result == 0 and not zero):
        raise InvalidArgument(f"{name} must be positive, not {value}")
    return min(result, _SECONDS_MAX)


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise wrong_type(name, "a string", value)
    return value.encode(errors="backslashreplace").decode()


def address(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise wrong_type(name, "a string such as 'host:5050'", value)
    try:
        _core.check_address(text(name, value))
    except InvalidArgument as error:
        raise InvalidArgument(f"{name}: {error}") from None
    return value


def locator(name: str, value: object) -> str:
    """Accepts HOST:PORT, or an address file: "file:PATH" or a path object."""
    if isinstance(value, os.PathLike):
        file = path(name, value)
    elif not isinstance(value, str):
        raise wrong_type(name, "a string such as 'host:5050' or 'file:PATH'", value)
    elif found := re.fullmatch(r"file:(.*[^0-9].*)", value, re.DOTALL):
        file = path(name, found[1])
    else:
        try:
            return address(name, value)
        except InvalidArgument as error:
            raise InvalidArgument(f"{error}, or file:PATH") from None
    if not os.path.isabs(file):  # The program may change its folder before it connects.
        file = os.path.join(os.getcwd(), file)
    if "\0" in file or text(name, file) != file:
        raise InvalidArgument(f"{name}: {file!r} is not a path in UTF-8")
    return f"file:{file}"


def listed(value: Any) -> list[Any]:
    """The items of a list or a tuple, or else the one value."""
    return list(value) if isinstance(value, list | tuple) else [value]


def numbers_of(name: str, value: Any) -> list[float]:
    """Accepts one number, or several."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return [number(name, item) for item in listed(value)]


def pair(name: str, value: object) -> tuple[Any, Any]:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise InvalidArgument(f"{name} must be a pair, not {value!r}")
    return value[0], value[1]


def choice(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value.lower() not in choices:
        raise InvalidArgument(
            f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}"
        )
    return value.lower()


def flag(name: str, value: object) -> bool:
    if value not in (True, False):
        raise wrong_type(name, "True or False", value)
    return bool(value)


def field(name: str, value: object) -> dict[str, Any]:
    """A dict's key, a tuple's index or None, as a Field message."""
    if isinstance(value, str):
        return {"name": value}
    return {} if value is None else {"position": integer(f"{name}, if not a string,", value)}


def dtype(name: str, value: Any) -> str:
    """NumPy's name for a type of NumPy's or PyTorch's."""
    import numpy as np

    if type(value).__module__ == "torch":
        value = str(value).removeprefix("torch.")
    if isinstance(value, str) and value == "bfloat16":  # NumPy knows it only through ml_dtypes.
        return value
    try:
        parsed = np.dtype(value)
    except (TypeError, ValueError):
        raise wrong_type(name, 'a NumPy type, such as "uint16"', value) from None
    return str(parsed.name if parsed.isnative else parsed.str)


def function(name: str, value: object) -> Callable[..., Any]:
    if not callable(value):
        raise wrong_type(name, "callable", value)
    return value


def path(name: str, value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise wrong_type(name, "a path", value)
    return os.path.expanduser(os.fsdecode(value))


def credentials(token_file: object) -> _core.Credentials:
    """For None, the token is HEADRACE_TOKEN or the user's own."""
    file = "" if token_file is None else path("token_file", token_file)
    return _core.Credentials.load(os.fsencode(file))


def byte_count(name: str, value: object) -> int:
    """Accepts a number of bytes, or a string such as "512MB" or "2 GiB"."""
    if isinstance(value, str):
        match = re.fullmatch(r"(\d+(?:\.\d+)?) *([kmgt]i?|)b?", value.strip().lower())
        if not match:
            raise InvalidArgument(f"{name} must be a size such as '512MB', not {value!r}")
        value = int(float(match[1]) * _UNITS[match[2]])
    return integer(name, value, 1)
