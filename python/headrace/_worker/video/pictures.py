"""Describes a decoded frame's samples, for the native conversion to RGB."""

import dataclasses
import re
import struct
from typing import Any

from av.sidedata.sidedata import SideDataContainer, Type
from av.video.reformatter import ColorRange, Interpolation

from headrace._base.errors import DataError

_YUV, _GRAY, _RGB = range(3)
_PLANAR = re.compile(r"(?:yuv[aj]?(4\d\d)p|gray)(?:(\d+)le)?")
_CHROMA_SHIFTS = {"420": (1, 1), "422": (1, 0), "440": (0, 1), "411": (2, 0), "410": (2, 2)}
# By the signs of a, b, c and d in the display matrix, which sends (x, y) to (ax + cy, bx + dy).
_EXIF_ORIENTATIONS = {
    (1, 0, 0, 1): 1,
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
    (0, 0, 0, 0): 1,
}


@dataclasses.dataclass(slots=True)
class Picture:
    """See VideoFrame in media/video_frame.h."""

    planes: tuple[Any, ...]
    height: int
    width: int
    orientation: int
    layout: int = _RGB
    bits: int = 8
    chroma_shift_x: int = 0
    chroma_shift_y: int = 0
    matrix: int = 0
    is_full_range: bool = True


def picture_of(frame: Any, orientation: int) -> Picture:
    name = frame.format.name
    if not (planar := _PLANAR.fullmatch(name)):
        # These only unpack the samples. They are rare: raw or lossless video, screen recordings.
        is_rgb = frame.format.is_rgb or frame.format.has_palette
        exact = Interpolation.POINT | Interpolation.BITEXACT | Interpolation.ACCURATE_RND
        plain = frame.reformat(
            format="rgb24" if is_rgb else "yuv444p", interpolation=exact, threads=1
        )
        if is_rgb:
            return Picture(plain.planes, frame.height, frame.width, orientation)
        plain.colorspace, plain.color_range = frame.colorspace, frame.color_range
        return picture_of(plain, orientation)
    picture = Picture(frame.planes, frame.height, frame.width, orientation)
    picture.layout = _YUV if planar[1] else _GRAY
    picture.bits = int(planar[2] or 8)
    picture.chroma_shift_x, picture.chroma_shift_y = _CHROMA_SHIFTS.get(planar[1], (0, 0))
    picture.matrix = frame.colorspace
    if frame.color_range == ColorRange.UNSPECIFIED:
        picture.is_full_range = name.startswith(("yuvj", "gray"))
    else:
        picture.is_full_range = frame.color_range == ColorRange.JPEG
    return picture


def orientation_of(frame: Any) -> int:
    # `frame.side_data` would make a cycle, which keeps the frame until the next collection.
    matrix = SideDataContainer(frame).get(Type.DISPLAYMATRIX)  # type: ignore[call-arg]
    if matrix is None:
        return 1
    a, b, _, c, d = struct.unpack_from("=5i", matrix)
    noise = max(map(abs, (a, b, c, d))) // 100
    signs = tuple((value > noise) - (value < -noise) for value in (a, b, c, d))
    if signs not in _EXIF_ORIENTATIONS:
        raise DataError(f"it is to be shown turned by {frame.rotation} degrees, not a right angle")
    return _EXIF_ORIENTATIONS[signs]
