"""The stages that change an image's values, and leave each pixel in its place."""

import math
from collections.abc import Sequence
from typing import Any, Self

from headrace._base import arguments as check
from headrace._datasets.images import mistakes
from headrace._datasets.images.base import (
    ImageMethods,
    Size,
    Spread,
    bounds,
    check_first,
    is_pair,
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
    def random_grayscale(
        self,
        field: Field = None,
        p: float = 0.1,
        *,
        channels: int | None = None,
        into: Field = None,
    ) -> Self:
        """With probability `p`, turns the image gray, as Pillow's `convert("L")` does.

        The image keeps its number of channels. With `p=1`, `channels` can be set to 1 or 3.
        """
        check_first(field)
        settings = {"probability": check.number("p", p)}
        if channels is not None:
            settings["channels"] = check.int64("channels", channels)
        return self._image("random_grayscale", field, settings, into)

    @stage_method
    def gaussian_blur(
        self,
        field: Field = None,
        kernel_size: Size | None = None,
        sigma: Spread = (0.1, 2.0),
        *,
        p: float = 1.0,
        into: Field = None,
    ) -> Self:
        """With probability `p`, blurs the image, as torchvision's `GaussianBlur` does.

        `sigma` is a number, or the range to draw it from. `kernel_size` is an odd number or a
        `(width, height)` pair. By default the kernel is as wide as `sigma` needs.
        """
        check_first(field)
        settings = {
            "sigma": bounds("sigma", sigma if is_pair(sigma) else (sigma, sigma)),
            "probability": check.number("p", p),
        }
        if kernel_size is not None:
            pair = kernel_size if is_pair(kernel_size) else (kernel_size, kernel_size)
            width, height = (check.int64("kernel_size", n) for n in check.pair("kernel_size", pair))
            settings["kernel"] = {"height": height, "width": width}
        return self._image("gaussian_blur", field, settings, into)

    @stage_method
    def solarize(
        self, field: Field = None, threshold: float = 128, *, p: float = 1.0, into: Field = None
    ) -> Self:
        """With probability `p`, replaces each level from `threshold` up with 255 minus itself."""
        check_first(field)
        settings = {
            "threshold": check.number("threshold", threshold),
            "probability": check.number("p", p),
        }
        return self._image("solarize", field, settings, into)

    @stage_method
    def normalize(
        self,
        field: Field = None,
        mean: float | Sequence[float] = (0.485, 0.456, 0.406),
        std: float | Sequence[float] = (0.229, 0.224, 0.225),
        *,
        channels_first: bool = False,
        dtype: Any = "float32",
        into: Field = None,
    ) -> Self:
        """Gives `(pixel / 255 - mean) / std`. The defaults are ImageNet's.

        `dtype` is float32, float16 or bfloat16: its name, or NumPy's, PyTorch's or JAX's type.
        """
        means, deviations = check.numbers_of("mean", mean), check.numbers_of("std", std)
        mistakes.check_normalizing(means, deviations)
        values = {
            "mean": means,
            "deviation": deviations,
            "channels_first": check.flag("channels_first", channels_first),
        }
        if (name := check.dtype("dtype", dtype)) != "float32":
            values["dtype"] = name
        return self._image("normalize", field, values, into)
