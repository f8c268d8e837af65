"""The stages that decode, crop, resize and flip images."""

from typing import Any, Literal, Self, Unpack

from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument
from headrace._datasets.images.annotations import AnnotatedStages, Fields
from headrace._datasets.images.base import Size, is_pair, sides
from headrace._datasets.methods import Field, stage_method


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
        **fields: Unpack[Fields],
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
        return self._moving("decode", field, decode, fields)

    @stage_method
    def resize(self, field: Field, size: Size, **fields: Unpack[Fields]) -> Self:
        """Resizes to (height, width), or the shorter side to `size`. Bilinear and antialiased."""
        resize = sides(size)
        if not is_pair(size):
            del resize["width"]
        elif resize["width"] == 0:  # In the message, that stands for a single number.
            raise InvalidArgument("size must be at least 1, not 0")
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
        **fields: Unpack[Fields],
    ) -> Self:
        """Resizes a random box, with `scale` of the area and a width to height of `ratio`."""
        crop: dict[str, Any] = {"size": sides(size)}
        for name, bounds in (("scale", scale), ("ratio", ratio)):
            low, high = (check.number(name, bound) for bound in check.pair(name, bounds))
            crop |= {f"{name}_min": low, f"{name}_max": high}
        return self._moving("random_resized_crop", field, crop, fields)

    @stage_method
    def random_flip(self, field: Field = None, p: float = 0.5, **fields: Unpack[Fields]) -> Self:
        """Mirrors left and right with probability `p`."""
        return self._moving("random_flip", field, check.number("p", p), fields)
