"""Warns of settings that are valid, but that nearly always spoil the samples without an error."""

import re
import sys
import traceback
import warnings
from collections.abc import Sequence

from headrace._datasets.images.ties import Name, Ties

IDS_ARE_LOST = "turns a palette's indices into brightness, and keeps the upper 8 of 16 bits"

_NAME_OF_A_MASK = re.compile(
    r"mask(?!ed)|label(?!l?ed)|annotation|segmentation|trimap|(^|[\W_])seg\b", re.I
)


def warn(message: str) -> None:
    """At the user's line, however many of our calls lie between."""
    modules = (
        each.f_globals.get("__name__", "") for each, _ in traceback.walk_stack(sys._getframe())
    )
    is_ours = [name.startswith("headrace.") for name in modules]
    warnings.warn(message, stacklevel=[*is_ours, False].index(False) + 1)


def check_gray_decoding(field: Name | None) -> None:
    if _NAME_OF_A_MASK.search(str(field)):
        warn(f"decode_image(channels=1) {IDS_ARE_LOST}; for ids, use decode_mask({field!r})")


def check_own_draws(field: Name | None, ties: Ties) -> None:
    """For a stage that moves `field` at random."""
    images = [image for each in ties for image in each if not _NAME_OF_A_MASK.search(str(image))]
    if images and _NAME_OF_A_MASK.search(str(field)):
        warn(
            f"{field!r} gets other random draws than {images[0]!r}; to move them together, give "
            f"masks={field!r} to the first stage on {images[0]!r}, and give the mask no stages"
        )


def check_normalizing(mean: Sequence[float], std: Sequence[float]) -> None:
    if min((*mean, *std), default=0) > 1:
        warn(
            f"mean={list(mean)} and std={list(std)} look like levels from 0 to 255, but apply to "
            "values from 0 to 1; divide them by 255"
        )
