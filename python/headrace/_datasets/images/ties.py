"""Which masks, boxes and labels belong to which image, as a pipeline's stages go by."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self, TypeVar

from headrace._base.errors import InvalidArgument

Name = str | int

_T = TypeVar("_T")


@dataclasses.dataclass(frozen=True)
class Tie:
    """What the stages so far have said of one image's field."""

    masks: Mapping[Name, float | str] = dataclasses.field(default_factory=dict)  # With their fills.
    boxes: Mapping[Name, tuple[Name, ...]] = dataclasses.field(default_factory=dict)  # And labels.
    mask_dtype: str = ""
    box_settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    # For "masks" and "boxes": the stage that one which is named only now would have missed.
    moved_by: Mapping[str, str] = dataclasses.field(default_factory=dict)
    is_mapped: bool = False  # Whether Python code has had the sample since the last image stage.
    is_upright: bool = False  # By decode_image(exif_orientation=True).
    is_gray: bool = False  # By decode_image(channels=1).

    @property
    def labels(self) -> list[Name]:
        return [label for labels in self.boxes.values() for label in labels]

    @property
    def fields(self) -> list[Name]:
        return [*dict.fromkeys([*self.masks, *self.boxes, *self.labels])]

    def renamed(self, rename: Callable[[Name], Name | None]) -> Self:
        """Without the fields for which `rename` gives None."""
        masks = {new: fill for old, fill in self.masks.items() if (new := rename(old)) is not None}
        boxes = {
            new: tuple(label for label in map(rename, labels) if label is not None)
            for old, labels in self.boxes.items()
            if (new := rename(old)) is not None
        }
        return dataclasses.replace(self, masks=masks, boxes=boxes)


TiesByImage = Mapping[Name | None, Tie]
# One item, or several if the datasets of a mix() or concatenate() differ.
Ties = tuple[TiesByImage, ...]


def merged(alternatives: Iterable[_T]) -> tuple[_T, ...]:
    distinct: list[_T] = []
    for each in alternatives:
        if each not in distinct:
            distinct.append(each)
    return (*distinct,)


def after(ties: Ties, stage: Mapping[str, Any]) -> Ties:
    """For a stage that moves no pixels."""
    return merged(_after(each, stage) for each in ties)


def _after(ties: TiesByImage, stage: Mapping[str, Any]) -> TiesByImage:
    if "map" in stage or "flat_map" in stage:  # It may have made new masks for the image as it is.
        return {
            image: dataclasses.replace(tie, moved_by={}, is_mapped=True, is_gray=False)
            for image, tie in ties.items()
        }
    if "mixup" in stage and (tied := ties.get(name_in(stage["mixup"]["field"]), Tie()).fields):
        raise InvalidArgument(f"it would mix the images without {tied[0]!r}; drop() that first")
    for settings in stage.values():
        batch = settings.get("batch", settings) if isinstance(settings, dict) else {}
        if "padding" in batch and "pack" not in stage:
            _check_padding(ties, batch["padding"])
    if "drop" in stage:
        return _without(ties, {name_in(field) for field in stage["drop"]["fields"]})
    if "into" in (image := stage.get("image", {})):
        return {**ties, name_in(image["into"]): ties.get(name_in(image), Tie())}
    return ties


def _check_padding(ties: TiesByImage, padding: Mapping[str, Any]) -> None:
    """Whether a mask holds instances, which are padded with 0, shows only in the data."""
    named = {name_in(rule["field"]) for rule in padding["fields"]}
    for name, fill in (mask for tie in ties.values() for mask in tie.masks.items()):
        if fill not in (0, padding["others"]["value"]) and name not in named:
            raise InvalidArgument(
                f"{name!r} would not be padded with its mask_fill; pass "
                f"pad_value={{{name!r}: {fill}}}, or 0 there if it holds instances"
            )


def _without(ties: TiesByImage, dropped: set[Name | None]) -> TiesByImage:
    def rename(name: Name) -> Name | None:
        if name in dropped:
            return None
        if isinstance(name, str):
            return name
        return name - sum(isinstance(each, int) and each < name for each in dropped)

    return {
        rename(image): tie.renamed(rename)
        for image, tie in ties.items()
        if image is not None and image not in dropped
    }


def name_in(message: Mapping[str, Any]) -> Name | None:
    name: Name | None = message.get("name", message.get("position"))
    return name
