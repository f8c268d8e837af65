"""All image stages, and `transform`, which adds those that stand for torchvision's."""

from collections.abc import Callable, Mapping
from typing import Any, Self, Unpack

from headrace._base.errors import InvalidArgument, InvalidType
from headrace._datasets.images.annotations import Fields
from headrace._datasets.images.colours import ColourStages
from headrace._datasets.images.geometry import GeometryStages
from headrace._datasets.images.occlusion import OcclusionStages
from headrace._datasets.images.policies import PolicyStages
from headrace._datasets.images.transforms.compose import check_is_complete, translate
from headrace._datasets.images.transforms.translation import Step, Translation
from headrace._datasets.methods import Field, stage_method

_DECODE = {"channels": 3, "pixels_max": 2**28, "takes_pixels": True}
_ADVICE = "Change or remove them, or run them in a map() between two calls of transform()."


class ImageStages(GeometryStages, ColourStages, PolicyStages, OcclusionStages):
    @stage_method
    def to_channels_first(self, field: Field = None, *, into: Field = None) -> Self:
        """Gives uint8 [channels, height, width]. For floats, `normalize` has `channels_first`."""
        return self._image("to_channels_first", field, True, into)

    @stage_method
    def transform(self, field: Field, compose: object, **fields: Unpack[Fields]) -> Self:
        """Adds the native stages that do what a torchvision or timm `Compose` does.

        `compose` may also be one transform or a list. The field is an image file, which is decoded
        to RGB, or uint8 [height, width, channels]. The result has the type and layout that the
        transforms give. An error lists those that have no native stage.
        """
        return self._translated(field, translate(compose), fields, _ADVICE)

    def _translated(
        self, field: Field, translation: Translation, fields: Fields, advice: str
    ) -> Self:
        # The first stage takes the fields. Masks and boxes then stay tied to the image.
        dataset = self._moving("decode", field, _DECODE, fields)
        into, steps = fields.get("into"), translation.steps
        result = into.get(field) if isinstance(into, Mapping) else into
        result = field if result is None else result
        later: Any = {name: () for name in ("masks", "boxes") if fields.get(name) in ((), [])}
        has_masks = any(result in ties and ties[result].masks for ties in dataset._ties)
        if has_masks and "mask_fill" not in fields:
            later |= _mask_fill(translation)
        if has_masks and translation.mask_dtype and "mask_dtype" not in fields:
            return self._translated(
                field, translation, {**fields, "mask_dtype": translation.mask_dtype}, advice
            )
        given = later
        can_lead = steps and result == field and (steps[0].moves or not fields)
        if can_lead and self._has_just_made(field):
            dataset, given = self, later | fields  # So the steps are fused with that stage.
        for step in steps:
            try:
                dataset = dataset._stepped(result, step, given)
            except (InvalidArgument, InvalidType) as error:
                translation.refuse(step.transform, str(error).removeprefix(f"{step.method}: "))
            given = later
        check_is_complete(translation, advice)
        return dataset

    def _stepped(self, field: Field, step: Step, fields: Fields) -> Self:
        if step.method == "_timm_policy":
            return self._timm_policy(field, step.arguments["transform"], fields)
        method: Callable[..., Self] = getattr(self, step.method)
        return method(field, **step.arguments, **(fields if step.moves else {}))

    def _has_just_made(self, field: Field) -> bool:
        if not self._stages or not (stage := self._stages[-1].get("image")):
            return False
        place = stage.get("into", stage)
        return bool(place.get("name", place.get("position")) == field)


def _mask_fill(translation: Translation) -> dict[str, Any]:
    if len(fills := translation.mask_fills) > 1:
        raise InvalidArgument(f"the transforms fill masks with {sorted(fills)}; pass mask_fill=")
    return {"mask_fill": min(fills)} if fills else {}
