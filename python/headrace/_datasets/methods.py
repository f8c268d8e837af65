"""What the methods that add stages have in common."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument, InvalidType

Field = str | int | None

_P = ParamSpec("_P")
_T = TypeVar("_T")


def stage_method(method: Callable[_P, _T]) -> Callable[_P, _T]:
    """Puts the method's name before the errors about its arguments.

    A method checks only its arguments' types. The stage's C++ file checks their values.
    """

    @functools.wraps(method)
    def named(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        try:
            return method(*args, **kwargs)
        except (InvalidArgument, InvalidType) as error:
            raise type(error)(f"{method.__name__}: {error}") from None

    return named


def window_limits(samples: object, size: object) -> dict[str, Any]:
    return {
        "window_samples": check.integer("window", samples),
        "window_bytes": check.byte_count("window_bytes", size),
    }
