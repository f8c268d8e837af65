"""The masks and boxes that move with an image."""

import dataclasses
from typing import Any, Self

from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument, InvalidType
from headrace._datasets.images import mistakes, ties
from headrace._datasets.images.annotation_arguments import Fields, extended, message, places_of
from headrace._datasets.images.base import ImageMethods
from headrace._datasets.images.ties import Name, Tie, TiesByImage
from headrace._datasets.methods import Field, stage_method

__all__ = ["AnnotatedStages", "Fields"]

_FIXED_OPS = ("decode", "resize", "center_crop", "pad_image")


class AnnotatedStages(ImageMethods):
    @stage_method
    def decode_mask(
        self,
        field: Field = None,
        *,
        max_pixels: int = 2**28,
        exif_orientation: bool = False,
        into: Field = None,
    ) -> Self:
        """Decodes an image file to the numbers that it stores, such as a palette's indices.

        The result is [height, width], or [height, width, channels] for a colour file. Sixteen bits
        give uint16. An image stage decodes the files in its `masks=` by itself.
        """
        decode = {
            "field": check.field("field", field),
            "into": check.field("into", into),
            "pixels_max": check.int64("max_pixels", max_pixels),
            "exif_orientation": check.flag("exif_orientation", exif_orientation),
        }
        return self._then({"decode_mask": decode})

    def _moving(self, op: str, field: Field, parameters: Any, fields: Fields) -> Self:
        """Adds a stage that can move pixels, with all that is tied to its image."""
        for name in fields.keys() - Fields.__annotations__.keys():
            raise InvalidType(f"there is no argument {name!r}")
        check.field("field", field)
        move = _Move(op, field, parameters, fields)
        outcomes = [move.applied_to(each) for each in self._ties]
        is_upright = any(after[move.result].is_upright for _, after in outcomes)
        first, *others = (message(tie, move.places, is_upright) for tie, _ in outcomes)
        if any(other != first for other in others):
            raise InvalidArgument(
                f"the datasets of the mix() or concatenate() tie different fields or settings to "
                f"{field!r}; give masks=, boxes=, labels= and their settings here"
            )
        # Even an empty message keeps the stage from being fused with one that moves the masks.
        has_message = any(first.values()) or fields.keys() & {"masks", "boxes"}
        more = {"annotations": first} if has_message else {}
        dataset = self._image(op, field, parameters, move.places.get(field), **more)
        if op == "decode" and parameters["channels"] == 1:
            mistakes.check_gray_decoding(field)
        elif op not in _FIXED_OPS:
            mistakes.check_own_draws(field, self._ties)
        return dataset._with_ties(ties.merged(after for _, after in outcomes))


@dataclasses.dataclass(frozen=True)
class _Move:
    """A stage that can move pixels. It refuses what would part an image from its masks or boxes."""

    op: str
    image: Field
    parameters: Any
    fields: Fields

    @property
    def places(self) -> dict[Field, Name]:
        return places_of(self.image, self.fields)

    @property
    def result(self) -> Field:
        return self.places.get(self.image, self.image)

    def applied_to(self, before: TiesByImage) -> tuple[Tie, TiesByImage]:
        """What moves with the image, and the ties after the stage."""
        old = before.get(self.image, Tie())
        tie = extended(old, self.fields)
        self._check_none_is_late(old, tie)
        self._check_places(tie)
        self._check_other_images(before, tie)
        places = self.places
        after = {**before, self.result: self._noted(tie).renamed(lambda n: places.get(n, n))}
        if self.result != self.image:  # The image keeps what its view goes without.
            after[self.image] = dataclasses.replace(
                old,
                masks={**tie.masks, **old.masks},
                boxes={**tie.boxes, **old.boxes},
                mask_dtype=old.mask_dtype or tie.mask_dtype,
                box_settings=old.box_settings or tie.box_settings,
            )
        return tie, after

    def _noted(self, tie: Tie) -> Tie:
        tie = dataclasses.replace(tie, is_mapped=False)
        if self.op == "decode":
            is_upright = self.parameters.get("exif_orientation", tie.is_upright)
            is_gray = self.parameters["channels"] == 1
            return dataclasses.replace(tie, is_upright=is_upright, is_gray=is_gray)
        kinds = {"masks": tie.masks, "boxes": tie.boxes}
        moved_by = {kind: self.op for kind in kinds if kinds[kind] or kind not in self.fields}
        return dataclasses.replace(tie, moved_by=moved_by)

    def _check_none_is_late(self, old: Tie, tie: Tie) -> None:
        for kind, names, earlier in (
            ("masks", tie.masks, old.masks),
            ("boxes", tie.boxes, old.boxes),
        ):
            late = [name for name in names if name not in earlier]
            if late and (stage := old.moved_by.get(kind)):
                raise InvalidArgument(
                    f"{stage}() has already moved {self.image!r} without {late[0]!r}; give {kind}= "
                    f"to the first stage on the image, or {kind}=() to {stage}() if {late[0]!r} "
                    "fits its result"
                )
        if old.is_mapped:
            return
        for boxes in old.boxes.keys() & tie.boxes.keys():
            for label in set(tie.boxes[boxes]) - set(old.boxes[boxes]):
                raise InvalidArgument(
                    f"an earlier stage can remove some of {boxes!r} without their rows of "
                    f"{label!r}; give labels= together with boxes="
                )
            if any(
                old.box_settings[key] != tie.box_settings[key] for key in ("format", "is_relative")
            ):
                raise InvalidArgument(
                    f"an earlier stage took {boxes!r} in another format, which no stage changes; "
                    "give box_format= and relative_boxes= together with boxes="
                )

    def _check_places(self, tie: Tie) -> None:
        places = self.places
        for name in places.keys() - {self.image, *tie.fields}:
            raise InvalidArgument(
                f"into has {name!r}, which is not the image or one of its masks, boxes and labels"
            )
        if self.image in places and (lacking := [n for n in tie.fields if n not in places]):
            example = places | {name: f"{self.result}_{name}" for name in lacking}
            raise InvalidArgument(
                f"{lacking[0]!r} moves with {self.image!r}, so it needs a place of its own, as in "
                f"into={example}; masks=() and boxes=() make a view of the image alone"
            )

    def _check_other_images(self, before: TiesByImage, tie: Tie) -> None:
        for other, its in before.items():
            if other == self.image:
                continue
            if other in tie.masks and its.is_gray:
                raise InvalidArgument(
                    f"the mask {other!r} comes from decode_image(channels=1), which "
                    f"{mistakes.IDS_ARE_LOST}; leave that stage out, or use decode_mask()"
                )
            if self.image in its.masks and self.result == self.image and self.op not in _FIXED_OPS:
                raise InvalidArgument(
                    f"{self.image!r} is a mask of {other!r}, and would get draws of its own; the "
                    f"stages on {other!r} move it too"
                )
            for name in tie.fields:
                if name in its.fields and name not in self.places:
                    raise InvalidArgument(
                        f"{name!r} also belongs to {other!r}, which this stage does not move; give "
                        f"it a place of its own with into=, or drop({other!r}) first"
                    )
