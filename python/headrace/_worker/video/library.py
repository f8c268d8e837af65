"""PyAV, in the form in which it travels to workers."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from headrace._base.errors import ModuleError

_RELEASE_MIN = 18


@dataclasses.dataclass(frozen=True)
class VideoLibrary:
    module: Any  # So that a pool's workers must have it, and caches note its version.
    root: str  # Where relative paths start.

    def load(self) -> Callable[[Any, int], Any]:
        """What opens a video."""
        from headrace._worker.video.video import Video

        return functools.partial(Video, root=self.root)


def find_library(root: str) -> VideoLibrary:
    advice = f"decode_video needs PyAV {_RELEASE_MIN} or later: pip install 'headrace[video]'"
    try:
        import av
    except ImportError as error:
        raise ModuleError(advice) from error
    if int(av.__version__.partition(".")[0]) < _RELEASE_MIN:
        raise ModuleError(advice)
    return VideoLibrary(av, root)
