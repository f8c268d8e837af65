"""The stages that change an image's values, and leave each pixel in its place."""

import math
from collections.abc import Sequence
from typing import Self

from headrace._base import arguments as check
from headrace._datasets.images.base import (
    ImageMethods,
    Spread,
    check_first,
    spread,
)
from headrace._datasets.methods import Field, stage_method


class ColourStages(ImageMethods):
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
        into: Field = None,
    ) -> Self:
        """With probability `p`, changes the colours at random, as torchvision's `ColorJitter` does.

        A number x draws a factor from 1 - x to 1 + x, or a hue shift from -x to x of the colour
        circle. A pair gives the range itself.
        """
        check_first(field)
        factors = {"brightness": brightness, "contrast": contrast, "saturation": saturation}
        jitter = {name: spread(name, value, 1, 0) for name, value in factors.items()}
        others = {"hue": spread("hue", hue, 0, -math.inf), "probability": check.number("p", p)}
        return self._image("color_jitter", field, jitter | others, into)

    @stage_method
    def normalize(
        self,
        field: Field = None,
        mean: float | Sequence[float] = (0.485, 0.456, 0.406),
        std: float | Sequence[float] = (0.229, 0.224, 0.225),
        *,
        channels_first: bool = False,
        into: Field = None,
    ) -> Self:
        """Gives float32 `(pixel / 255 - mean) / std`. The defaults are ImageNet's."""
        values = {
            "mean": check.numbers_of("mean", mean),
            "deviation": check.numbers_of("std", std),
            "channels_first": check.flag("channels_first", channels_first),
        }
        return self._image("normalize", field, values, into)
