from conformance.case_types import Damage, Stage, not_an_image
from conformance.data import ENCODED_IMAGES, IMAGES

STAGES = [
    Stage(
        "decode_image",
        lambda d: d.decode_image("image"),
        ENCODED_IMAGES,
        Damage({"image": ENCODED_IMAGES[0]["image"][:900]}, "decode_image.*JPEG"),
    ),
    Stage("resize", lambda d: d.resize("image", 9), IMAGES, not_an_image("resize")),
    Stage("center_crop", lambda d: d.center_crop("image", 24), IMAGES, not_an_image("center_crop")),
    Stage(
        "random_resized_crop",
        lambda d: d.random_resized_crop("image", 8),
        IMAGES,
        not_an_image("random_resized_crop"),
    ),
    Stage(
        "random_crop",
        lambda d: d.random_crop("image", 24, padding=2, pad_if_needed=True, padding_mode="reflect"),
        IMAGES,
        not_an_image("random_crop"),
    ),
    Stage(
        "pad_image",
        lambda d: d.pad_image("image", (1, 2, 3, 4), fill=9),
        IMAGES,
        not_an_image("pad_image"),
    ),
    Stage(
        "random_vertical_flip",
        lambda d: d.random_vertical_flip("image"),
        IMAGES,
        not_an_image("random_vertical_flip"),
    ),
    Stage("random_flip", lambda d: d.random_flip("image"), IMAGES, not_an_image("random_flip")),
]
