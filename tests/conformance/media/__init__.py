"""The cases of the stages for images, sound and video."""

from conformance.media import (
    annotations,
    audio,
    colours,
    geometry,
    layout,
    occlusion,
    policies,
    video,
)

_FAMILIES = (annotations, audio, colours, geometry, layout, occlusion, policies, video)
STAGES = [stage for family in _FAMILIES for stage in family.STAGES]
