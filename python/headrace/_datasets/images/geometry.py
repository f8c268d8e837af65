"""The stages that decode, crop, pad, resize and flip images."""

from collections.abc import Sequence
from typing import Any, Literal, Self, Unpack, get_args

from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument
from headrace._datasets.images.annotations import AnnotatedStages, Fields
from headrace._datasets.images.base import (
    Integers,
    Interpolation,
    Size,
    bounds,
    check_first,
    interpolation_name,
    is_pair,
    sides,
)
from headrace._datasets.methods import Field, stage_method

PaddingMode = Literal["constant", "edge", "reflect", "symmetric"]


class GeometryStages(AnnotatedStages):
    @stage_method
    def decode_image(
        self,
        field: Field = None,
        *,
        channels: Literal[1, 3] = 3,
        max_pixels: int = 2**28,
        exif_orientation: bool = False,
        strict: bool = False,
        reduce: bool = False,
        **fields: Unpack[Fields],
    ) -> Self:
        """Decodes JPEG, PNG, WebP, AVIF, GIF, TIFF, BMP or PPM to uint8 [height, width, channels].

        In all image stages, `field` is a dict's key or a tuple's index, or None if the sample
        itself is the image. With `exif_orientation`, a photo is turned as its camera recorded.
        A JPEG file with damage that Pillow passes over is read, logged and counted in the loader's
        `stats()["damaged"]`; with `strict` it is an error.

        With `reduce`, a JPEG is decoded at 1/2, 1/4 or 1/8 of its size if the `resize` or
        `random_resized_crop` that must follow shrinks it at least as much. That is faster, and
        changes the pixels a little.
        """
        decode = {
            "channels": check.int64("channels", channels),
            "pixels_max": check.int64("max_pixels", max_pixels),
            "exif_orientation": check.flag("exif_orientation", exif_orientation),
            "strict": check.flag("strict", strict),
        }
        if check.flag("reduce", reduce):
            decode["reduce"] = True
        return self._moving("decode", field, decode, fields)

    @stage_method
    def resize(
        self,
        field: Field,
        size: Size,
        *,
        interpolation: Interpolation = "bilinear",
        max_size: int | None = None,
        **fields: Unpack[Fields],
    ) -> Self:
        """Resizes to (height, width), or the shorter side to `size`, as Pillow does.

        If the longer side would then pass `max_size`, the image is made smaller, so that it fits.
        """
        resize = sides(size)
        if not is_pair(size):
            del resize["width"]
        elif resize["width"] == 0:  # In the message, that stands for a single number.
            raise InvalidArgument("size must be at least 1, not 0")
        if (kind := interpolation_name(interpolation)) != "BILINEAR":
            resize["interpolation"] = kind
        if max_size is not None:
            resize["max_size"] = check.int64("max_size", max_size)
        return self._moving("resize", field, resize, fields)

    @stage_method
    def center_crop(self, field: Field, size: Size, **fields: Unpack[Fields]) -> Self:
        """Cuts out the middle. An image that is too small is padded with black."""
        return self._moving("center_crop", field, sides(size), fields)

    @stage_method
    def random_resized_crop(
        self,
        field: Field,
        size: Size,
        *,
        scale: tuple[float, float] = (0.08, 1.0),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        interpolation: Interpolation | Sequence[Interpolation] = "bilinear",
        **fields: Unpack[Fields],
    ) -> Self:
        """Resizes a random box, with `scale` of the area and a width to height of `ratio`.

        Of several interpolations, one is drawn for each image.
        """
        crop: dict[str, Any] = {"size": sides(size)}
        for name, given in (("scale", scale), ("ratio", ratio)):
            low, high = bounds(name, given).values()
            crop |= {f"{name}_min": low, f"{name}_max": high}
        kinds = [interpolation_name(kind) for kind in check.listed(interpolation)]
        if not kinds:
            raise InvalidArgument("interpolation must not be empty")
        if kinds != ["BILINEAR"]:
            crop["interpolations"] = kinds
        return self._moving("random_resized_crop", field, crop, fields)

    @stage_method
    def random_crop(
        self,
        field: Field,
        size: Size,
        *,
        padding: Integers | None = 0,
        pad_if_needed: bool = False,
        fill: Integers = 0,
        padding_mode: PaddingMode = "constant",
        **fields: Unpack[Fields],
    ) -> Self:
        """Pads as `pad_image` does, and cuts out a box of `size` at a random place.

        An image that is still too small is an error, or with `pad_if_needed` is padded further.
        """
        crop = {
            "size": sides(size),
            "padding": _padding(0 if padding is None else padding, fill, padding_mode),
            "pad_if_needed": check.flag("pad_if_needed", pad_if_needed),
        }
        return self._moving("random_crop", field, crop, fields)

    @stage_method
    def pad_image(
        self,
        field: Field,
        padding: Integers,
        *,
        fill: Integers = 0,
        padding_mode: PaddingMode = "constant",
        **fields: Unpack[Fields],
    ) -> Self:
        """Adds a border of one width, (horizontal, vertical) or (left, top, right, bottom).

        A negative width crops. `fill` is one level or one for each channel. The other modes extend
        the row "abc" to the left as "aa|abc" (edge), "cb|abc" (reflect) or "ba|abc" (symmetric).
        """
        return self._moving("pad_image", field, _padding(padding, fill, padding_mode), fields)

    @stage_method
    def random_flip(self, field: Field = None, p: float = 0.5, **fields: Unpack[Fields]) -> Self:
        """Mirrors left and right with probability `p`."""
        return self._moving("random_flip", field, check.number("p", p), fields)

    @stage_method
    def random_vertical_flip(
        self, field: Field = None, p: float = 0.5, **fields: Unpack[Fields]
    ) -> Self:
        """Mirrors top and bottom with probability `p`."""
        check_first(field)
        return self._moving("random_vertical_flip", field, check.number("p", p), fields)


def _padding(padding: Integers, fill: Integers, mode: str) -> dict[str, Any]:
    widths = [check.int64("padding", width) for width in check.listed(padding)]
    if len(widths) not in (1, 2, 4):
        raise InvalidArgument(f"padding must have 1, 2 or 4 numbers, not {len(widths)}")
    return {
        "sides": widths * (4 // len(widths)),
        "mode": check.choice("padding_mode", mode, get_args(PaddingMode)).upper(),
        "fill": [check.int64("fill", level) for level in check.listed(fill)],
    }
