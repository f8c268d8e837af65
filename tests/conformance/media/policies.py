from conformance.case_types import Stage, not_an_image
from conformance.data import IMAGES

STAGES = [
    Stage(
        "rand_augment",
        lambda d: d.rand_augment("image").rand_augment("image", style="timm", magnitude_std=0.5),
        IMAGES,
        not_an_image("rand_augment"),
    ),
    Stage(
        "trivial_augment",
        lambda d: d.trivial_augment("image", interpolation="bilinear"),
        IMAGES,
        not_an_image("trivial_augment"),
    ),
    Stage("auto_augment", lambda d: d.auto_augment("image"), IMAGES, not_an_image("auto_augment")),
    Stage(
        "random_affine",
        lambda d: d.random_affine("image", 30, translate=(0.2, 0.1), scale=(0.8, 1.3), shear=10),
        IMAGES,
        not_an_image("random_affine"),
    ),
]
