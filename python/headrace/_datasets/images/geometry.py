"""The methods of a `Dataset` that add image stages."""

import abc
import math
from collections.abc import Sequence
from typing import Any, Literal, Self

from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument
from headrace._datasets.methods import Field, stage_method

Size = int | tuple[int, int]
Spread = float | tuple[float, float]


class ImageStages(abc.ABC):
    @stage_method
    def decode_image(
        self,
        field: Field = None,
        *,
        channels: Literal[1, 3] = 3,
        max_pixels: int = 2**28,
        exif_orientation: bool = False,
        strict: bool = False,
    ) -> Self:
        """Decodes JPEG, PNG, WebP, AVIF, GIF, TIFF, BMP or PPM to uint8 [height, width, channels].

        In all image stages, `field` is a dict's key or a tuple's index, or None if the sample
        itself is the image. With `exif_orientation`, a photo is turned as its camera recorded.
        A JPEG file with damage that Pillow passes over is read, logged and counted in the loader's
        `stats()["damaged"]`; with `strict` it is an error.
        """
        decode = {
            "channels": check.int64("channels", channels),
            "pixels_max": check.int64("max_pixels", max_pixels),
            "exif_orientation": check.flag("exif_orientation", exif_orientation),
            "strict": check.flag("strict", strict),
        }
        return self._image("decode", field, decode)

    @stage_method
    def resize(self, field: Field, size: Size) -> Self:
        """Resizes to (height, width), or the shorter side to `size`. Bilinear and antialiased."""
        sides = _sides(size)
        if not _is_pair(size):
            del sides["width"]
        elif sides["width"] == 0:  # In the message, that stands for a single number.
            raise InvalidArgument("size must be at least 1, not 0")
        return self._image("resize", field, sides)

    @stage_method
    def center_crop(self, field: Field, size: Size) -> Self:
        """Cuts out the middle. An image that is too small is padded with black."""
        return self._image("center_crop", field, _sides(size))

    @stage_method
    def random_resized_crop(
        self,
        field: Field,
        size: Size,
        *,
        scale: tuple[float, float] = (0.08, 1.0),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
    ) -> Self:
        """Resizes a random box, with `scale` of the area and a width to height of `ratio`."""
        crop: dict[str, Any] = {"size": _sides(size)}
        for name, bounds in (("scale", scale), ("ratio", ratio)):
            low, high = (check.number(name, bound) for bound in check.pair(name, bounds))
            crop |= {f"{name}_min": low, f"{name}_max": high}
        return self._image("random_resized_crop", field, crop)

    @stage_method
    def random_flip(self, field: Field = None, p: float = 0.5) -> Self:
        """Mirrors left and right with probability `p`."""
        return self._image("random_flip", field, check.number("p", p))

    @stage_method
    def color_jitter(
        self,
        field: Field = None,
        brightness: Spread = 0,
        contrast: Spread = 0,
        saturation: Spread = 0,
        hue: Spread = 0,
        *,
        p: float = 1.0,
    ) -> Self:
        """With probability `p`, changes the colours at random, as torchvision's `ColorJitter` does.

        A number x draws a factor from 1 - x to 1 + x, or a hue shift from -x to x of the colour
        circle. A pair gives the range itself.
        """
        if isinstance(field, float):
            raise check.wrong_type("the first argument", "the image's field, or None", field)
        factors = {"brightness": brightness, "contrast": contrast, "saturation": saturation}
        jitter = {name: _spread(name, value, 1, 0) for name, value in factors.items()}
        others = {"hue": _spread("hue", hue, 0, -math.inf), "probability": check.number("p", p)}
        return self._image("color_jitter", field, jitter | others)

    @stage_method
    def normalize(
        self,
        field: Field = None,
        mean: float | Sequence[float] = (0.485, 0.456, 0.406),
        std: float | Sequence[float] = (0.229, 0.224, 0.225),
        *,
        channels_first: bool = False,
    ) -> Self:
        """Gives float32 `(pixel / 255 - mean) / std`. The defaults are ImageNet's."""
        values = {
            "mean": check.numbers_of("mean", mean),
            "deviation": check.numbers_of("std", std),
            "channels_first": check.flag("channels_first", channels_first),
        }
        return self._image("normalize", field, values)

    def _image(self, op: str, field: Field, parameters: object) -> Self:
        return self._then({"image": {op: parameters} | check.field("field", field)})

    @abc.abstractmethod
    def _then(self, stage: dict[str, Any]) -> Self: ...


def _spread(name: str, value: Spread, centre: float, least: float) -> dict[str, Any]:
    if _is_pair(value):
        low, high = (check.number(name, bound) for bound in check.pair(name, value))
        return {"low": low, "high": high}
    reach = check.number(name, value)
    return {"low": max(least, centre - reach), "high": centre + reach}


def _is_pair(size: object) -> bool:
    return isinstance(size, list | tuple)


def _sides(size: Size) -> dict[str, Any]:
    height, width = check.pair("size", size) if _is_pair(size) else (size, size)
    return {"height": check.int64("size", height), "width": check.int64("size", width)}
