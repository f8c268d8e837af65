"""Turns `masks=`, `boxes=`, `labels=` and their settings into an Annotations message."""

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument
from headrace._datasets.images.ties import Name, Tie
from headrace._datasets.methods import Field

Names = Name | Sequence[Name]

_BOX_DEFAULTS = {"format": "XYXY", "is_relative": False, "size_min": 1.0}


class Fields(TypedDict, total=False):
    """What every stage that moves pixels takes. Later stages on the image keep all but `into`.

    Attributes:
        into: The result's field. A dict gives the image and each of the others a field.
        masks: Arrays or image files of the image's size. `()` unties them.
        boxes: Arrays or lists of [N, 4]. `()` unties them and their labels.
        labels: What has a row for each box. For several fields of boxes, a dict by those.
        mask_fill: What padding and warps put in the masks, or a dict of that by mask. Default: 0.
        mask_dtype: The masks' type, such as "int64". Default: their own.
        box_format: Default: "xyxy". COCO has "xywh", and YOLO has a relative "cxcywh".
        relative_boxes: Whether the boxes are in shares of the image's size, and not in pixels.
        min_box_size: A box with a side of fewer pixels vanishes. Default: 1.
    """

    into: Name | Mapping[Any, Name] | None
    masks: Names
    boxes: Names
    labels: Names | Mapping[Any, Names]
    mask_fill: float | Mapping[Any, float]
    mask_dtype: Any
    box_format: Literal["xyxy", "xywh", "cxcywh"]
    relative_boxes: bool
    min_box_size: float


def extended(tie: Tie, fields: Fields) -> Tie:
    """With the fields and settings that a stage is given. An empty argument unties its kind."""
    if "masks" in fields:
        named = _names("masks", fields["masks"])
        if not named:
            untied = tie.masks
            tie = tie.renamed(lambda name: None if name in untied else name)
        masks = {**tie.masks, **{name: tie.masks.get(name, 0.0) for name in named}}
        tie = dataclasses.replace(tie, masks=masks)
    if "boxes" in fields:
        named = _names("boxes", fields["boxes"])
        if "labels" not in fields and (new := [name for name in named if name not in tie.boxes]):
            raise InvalidArgument(
                f"a box of {new[0]!r} that vanishes would leave its label behind; name the fields "
                "that have a row for each box in labels=, or pass labels=() if there are none"
            )
        boxes = {**tie.boxes, **{name: tie.boxes.get(name, ()) for name in named}}
        tie = dataclasses.replace(tie, boxes=boxes if named else {})
    return dataclasses.replace(
        tie,
        masks=_with_fills(tie, fields["mask_fill"]) if "mask_fill" in fields else tie.masks,
        boxes=_with_labels(tie, fields) if "labels" in fields else tie.boxes,
        mask_dtype=_mask_dtype(tie, fields),
        box_settings=_box_settings(tie, fields),
    )


def places_of(image: Field, fields: Fields) -> dict[Field, Name]:
    """The fields whose results go elsewhere."""
    into = fields.get("into")
    places = into if isinstance(into, Mapping) else {image: into}
    for place in places.values():
        check.field("into", place)
    return {name: place for name, place in places.items() if place is not None and place != name}


def message(tie: Tie, places: Mapping[Any, Name], is_upright: bool) -> dict[str, Any]:
    def place(name: Name) -> dict[str, Any]:
        return {"field": check.field("field", name), "into": check.field("into", places.get(name))}

    return {
        "masks": [
            {"place": place(name), "fill": fill, "exif_orientation": is_upright}
            | {"dtype": tie.mask_dtype}
            for name, fill in sorted(tie.masks.items(), key=repr)
        ],
        "boxes": [
            {"place": place(name), "labels": [*map(place, sorted(labels, key=repr))]}
            | dict(tie.box_settings)
            for name, labels in sorted(tie.boxes.items(), key=repr)
        ],
    }


def _names(argument: str, value: object) -> list[Name]:
    names = check.listed(value)
    for name in names:
        if not isinstance(name, str | numbers.Integral):
            raise check.wrong_type(argument, "a field, a list of fields, or () for none", name)
    return [name if isinstance(name, str) else check.integer(argument, name) for name in names]


def _with_fills(tie: Tie, given: object) -> dict[Name, float | str]:
    if not tie.masks:
        raise InvalidArgument("mask_fill needs masks=")
    fills = dict(tie.masks)
    for name, fill in (
        given if isinstance(given, Mapping) else dict.fromkeys(fills, given)
    ).items():
        if name not in fills:
            raise InvalidArgument(f"mask_fill has {name!r}, which is not among the masks")
        if not isinstance(fill, numbers.Real):
            raise check.wrong_type("mask_fill", "a number, or a dict of them by mask", fill)
        fills[name] = check.json_number(float(fill))
    return fills


def _mask_dtype(tie: Tie, fields: Fields) -> str:
    if "mask_dtype" not in fields:
        return tie.mask_dtype if tie.masks else ""
    if not tie.masks:
        raise InvalidArgument("mask_dtype needs masks=")
    return check.dtype("mask_dtype", fields["mask_dtype"])


def _with_labels(tie: Tie, fields: Fields) -> dict[Name, tuple[Name, ...]]:
    given: object = fields["labels"]
    if not isinstance(given, Mapping):
        if not _names("labels", given):
            # Beside boxes=, it is about those boxes alone.
            return {
                **tie.boxes,
                **dict.fromkeys(_names("boxes", fields.get("boxes", [*tie.boxes])), ()),
            }
        if not tie.boxes:
            raise InvalidArgument("labels are fields with a row for each box, so they need boxes=")
        if len(tie.boxes) > 1:
            example = {next(iter(tie.boxes)): given}
            raise InvalidArgument(f"with several fields of boxes, say whose they are: {example}")
        given = dict.fromkeys(tie.boxes, given)
    boxes = dict(tie.boxes)
    for name, labels in given.items():
        if name not in boxes:
            raise InvalidArgument(f"labels has {name!r}, which is not among the boxes")
        boxes[name] = (*dict.fromkeys([*boxes[name], *_names("labels", labels)]),)
    return boxes


def _box_settings(tie: Tie, fields: Fields) -> dict[str, Any]:
    given: dict[str, Any] = {}
    if "box_format" in fields:
        formats = ("xyxy", "xywh", "cxcywh")
        given["format"] = check.choice("box_format", fields["box_format"], formats).upper()
    if "relative_boxes" in fields:
        given["is_relative"] = check.flag("relative_boxes", fields["relative_boxes"])
    if "min_box_size" in fields:
        given["size_min"] = check.number("min_box_size", fields["min_box_size"])
    if given and not tie.boxes:
        raise InvalidArgument("box_format, relative_boxes and min_box_size need boxes=")
    return {**_BOX_DEFAULTS, **tie.box_settings, **given} if tie.boxes else {}
