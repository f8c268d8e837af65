from conformance.case_types import Stage, not_an_image
from conformance.data import IMAGES

STAGES = [
    Stage(
        "to_channels_first",
        lambda d: d.to_channels_first("image"),
        IMAGES,
        not_an_image("to_channels_first"),
    ),
]
