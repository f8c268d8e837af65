from conformance.case_types import Stage, not_an_image
from conformance.data import IMAGES

STAGES = [
    Stage(
        "color_jitter",
        lambda d: d.color_jitter("image", 0.4, 0.4, 0.4, 0.1, p=0.8),
        IMAGES,
        not_an_image("color_jitter"),
    ),
    Stage("normalize", lambda d: d.normalize("image"), IMAGES, not_an_image("normalize")),
    Stage(
        "random_grayscale",
        lambda d: d.random_grayscale("image", 0.5),
        IMAGES,
        not_an_image("random_grayscale"),
    ),
    Stage(
        "gaussian_blur",
        lambda d: d.gaussian_blur("image", p=0.8),
        IMAGES,
        not_an_image("gaussian_blur"),
    ),
    Stage("solarize", lambda d: d.solarize("image", p=0.5), IMAGES, not_an_image("solarize")),
]
