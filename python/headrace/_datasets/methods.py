"""What the methods that add stages have in common."""

import abc
import functools
import os
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, Self, TypeVar

from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument, InvalidType
from headrace._base.paths import is_url
from headrace._code.user_code import UserCode
from headrace._datasets.images.ties import Ties
from headrace._datasets.sound_fields import Sounds

Field = str | int | None

_P = ParamSpec("_P")
_T = TypeVar("_T")


class StageMethods(abc.ABC):
    """The base of each group of a `Dataset`'s methods."""

    _stages: tuple[dict[str, Any], ...]
    _functions: tuple[UserCode, ...]
    _ties: Ties
    _sounds: Sounds

    @abc.abstractmethod
    def _then(
        self, stage: dict[str, Any], *functions: UserCode, constants: Iterable[object] = ()
    ) -> Self: ...

    @abc.abstractmethod
    def _with_ties(self, new: Ties) -> Self: ...

    @abc.abstractmethod
    def _with_fields_of(self, other: "StageMethods") -> Self:
        """With what `other` knows of its images' masks and of its sounds."""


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


def root_folder(root: object) -> str:
    """Absolute, so that it is the same folder for every worker."""
    if not isinstance(root, str | os.PathLike):
        raise check.wrong_type("root", "a folder's path", root)
    if is_url(path := os.fsdecode(root)):
        raise InvalidArgument("root must be a local folder; read URLs with files()")
    return os.path.abspath(os.path.expanduser(path))


def window_limits(samples: object, size: object) -> dict[str, Any]:
    return {
        "window_samples": check.integer("window", samples),
        "window_bytes": check.byte_count("window_bytes", size),
    }
