"""All image stages, and `transform`, which adds those that stand for torchvision's."""

from typing import Self, Unpack

from headrace._base import arguments as check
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
        # This checks the fields, so that no transform is blamed for them.
        dataset = self._moving("decode", field, _DECODE, fields)
        if self._has_just_made(field) and translation.steps and "into" not in fields:
            dataset = self  # Its decoding can then be fused with the stages that follow.
        field, fields = (
            fields.get("into") or field,
            {k: v for k, v in fields.items() if k != "into"},
        )
        for step in translation.steps:
            try:
                dataset = dataset._stepped(field, step, fields)
            except (InvalidArgument, InvalidType) as error:
                translation.refuse(step.transform, str(error).removeprefix(f"{step.method}: "))
        check_is_complete(translation, advice)
        return dataset

    def _stepped(self, field: Field, step: Step, fields: Fields) -> Self:
        if step.method == "_timm_policy":
            return self._timm_policy(field, step.arguments["transform"], fields)
        dataset: Self = getattr(self, step.method)(
            field, **step.arguments, **(fields if step.moves else {})
        )
        return dataset

    def _has_just_made(self, field: Field) -> bool:
        if not self._stages or not (stage := self._stages[-1].get("image")):
            return False
        place = stage.get("into", stage)
        return {k: place[k] for k in ("name", "position") if k in place} == check.field(
            "field", field
        )
