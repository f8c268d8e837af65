"""The stages that cover parts of an image: with a fill, or with another image of its batch."""

from collections.abc import Sequence
from typing import Any, Self

from headrace._base import arguments as check
from headrace._datasets.images.base import ImageMethods, bounds, check_first, is_pair
from headrace._datasets.methods import Field, stage_method

_RANDOM_FILLS = {"random": "NOISE", "random_color": "RANDOM_COLOUR"}


class OcclusionStages(ImageMethods):
    @stage_method
    def random_erase(
        self,
        field: Field = None,
        p: float = 0.5,
        *,
        scale: tuple[float, float] = (0.02, 0.33),
        ratio: tuple[float, float] = (0.3, 3.3),
        value: float | Sequence[float] | str = 0,
        count: int | tuple[int, int] = 1,
        into: Field = None,
    ) -> Self:
        """With probability `p`, covers a random box, like `RandomErasing` in torchvision and timm.

        `scale` bounds its share of the area, and `ratio` its height over its width. `count` boxes,
        or a number of them from a `(low, high)` pair, divide that area between them.

        `value` is a number, or one for each channel. After `normalize` it can also be "random", for
        standard normal noise, or "random_color", for one such draw for each channel of a box.
        """
        check_first(field)
        fewest, most = check.pair("count", count) if is_pair(count) else (count, count)
        settings: dict[str, Any] = {
            "probability": check.number("p", p),
            "scale": bounds("scale", scale),
            "ratio": bounds("ratio", ratio),
            "count_min": check.int64("count", fewest),
            "count_max": check.int64("count", most),
        }
        if isinstance(value, str):
            settings["fill"] = _RANDOM_FILLS[check.choice("value", value, _RANDOM_FILLS)]
        else:
            settings["value"] = check.numbers_of("value", value)
        return self._image("random_erase", field, settings, into)

    @stage_method
    def mixup(
        self,
        field: str | int,
        label: str | int,
        num_classes: int,
        *,
        alpha: float = 0.8,
        cutmix_alpha: float = 1.0,
        p: float = 1.0,
        cutmix_share: float = 0.5,
        label_smoothing: float = 0.0,
        per_row: bool = False,
        channels_first: bool | None = None,
    ) -> Self:
        """After `batch`, mixes each image with the one before it, by MixUp or CutMix.

        `label` holds class numbers or probabilities, and becomes float32 `[batch, num_classes]`.
        A batch is mixed with probability `p`, and `cutmix_share` of those by CutMix. An image keeps
        a share that is drawn from Beta(alpha, alpha); an alpha of 0 turns its method off. With
        `per_row`, each row has its own draws. `channels_first` is needed only if the shape does not
        tell where the channels are.
        """
        numbers = {
            "alpha": alpha,
            "cutmix_alpha": cutmix_alpha,
            "cutmix_share": cutmix_share,
            "label_smoothing": label_smoothing,
        }
        settings = {
            "field": check.field("field", field),
            "label": check.field("label", label),
            "classes": check.int64("num_classes", num_classes),
            "probability": check.number("p", p),
            "per_row": check.flag("per_row", per_row),
            **{name: check.number(name, number) for name, number in numbers.items()},
        }
        if channels_first is not None:
            settings["channels_first"] = check.flag("channels_first", channels_first)
        return self._then({"mixup": settings})
