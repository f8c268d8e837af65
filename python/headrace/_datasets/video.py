"""The methods of a `Dataset` that add video stages."""

import os
from typing import Any, Literal, Self

from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument
from headrace._code.user_code import UserCode
from headrace._datasets.methods import Field, StageMethods, root_folder, stage_method
from headrace._worker.video.library import find_library


class VideoStages(StageMethods):
    @stage_method
    def decode_video(
        self,
        field: Field,
        frames: int,
        *,
        root: str | os.PathLike[str] | None = None,
        stride: int = 1,
        fps: float | None = None,
        spread: bool = False,
        start: float | str = "random",
        start_unit: Literal["frames", "seconds"] = "frames",
        too_short: Literal["error", "repeat_last", "loop"] = "error",
        max_pixels: int = 2**30,
        indices_into: Field = None,
        into: Field = None,
    ) -> Self:
        """Decodes a clip of a video to RGB, as uint8 [frames, height, width, 3]. It needs PyAV.

        Args:
            field: Holds a file's bytes, a local path, or a dict with "bytes" or "path".
            frames: How many frames the clip has.
            root: The folder in which relative paths start, by default the working folder.
            stride: Takes every `stride`-th frame.
            fps: In place of a stride, takes this many frames for each second of the video.
            spread: In place of a stride, takes one frame from each of `frames` equal parts of the
                video: a random one, or with `start="middle"` the middle one.
            start: "random", "middle", a number, or the name of a field that holds a number.
            start_unit: What that number counts.
            too_short: What happens if the clip goes past the video's end.
            max_pixels: A clip with more in all its frames together is a DataError.
            indices_into: A field for the numbers of the clip's frames, as int64 [frames].
            into: The field for the clip. With None, it replaces the file.
        """
        unit = check.choice("start_unit", start_unit, ("frames", "seconds"))
        ending = check.choice("too_short", too_short, ("error", "repeat_last", "loop"))
        message: dict[str, Any] = {
            "function": {"index": len(self._functions)},
            "field": check.field("field", field),
            "into": check.field("into", into),
            "indices_into": check.field("indices_into", indices_into),
            "frames": check.int64("frames", frames),
            "start_in_seconds": unit == "seconds",
            "too_short": ending.upper(),
            "pixels_max": check.int64("max_pixels", max_pixels),
        }
        message |= _spacing(stride, fps, spread) | _start(start)
        library = find_library("" if root is None else root_folder(root))
        code = UserCode("decode_video", library, may_draw=False)
        return self._then({"decode_video": message}, code)


def _spacing(stride: object, fps: object, spread: object) -> dict[str, Any]:
    given: dict[str, Any] = {}
    if check.int64("stride", stride) != 1:
        given["stride"] = check.int64("stride", stride)
    if fps is not None:
        given["fps"] = check.json_number(check.number("fps", fps))
    if check.flag("spread", spread):
        given["spread"] = True
    if len(given) > 1:
        raise InvalidArgument(f"give only one of {' and '.join(given)}")
    return given or {"stride": 1}


def _start(start: object) -> dict[str, Any]:
    if not isinstance(start, str):
        return {"given_start": check.json_number(check.number("start", start))}
    if start in ("random", "middle"):
        return {f"{start}_start": True}
    return {"start_field": check.field("start", start)}
