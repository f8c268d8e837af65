from conformance.case_types import Damage, Stage, not_an_image
from conformance.data import IMAGES

LABELLED = [{**IMAGES[n % 8], "label": n % 5} for n in range(13)]
WRONG_LABEL = Damage(
    {**IMAGES[0], "label": 5},
    r"mixup failed on the batch that starts with .* has the label 5, but num_classes=5",
    skippable=False,
)

STAGES = [
    Stage(
        "random_erase",
        lambda d: d.random_erase("image", 0.8, value=(1, 2, 3), count=(1, 3)),
        IMAGES,
        not_an_image("random_erase"),
    ),
    Stage(
        "random_erase/noise",
        lambda d: d.normalize("image", channels_first=True).random_erase("image", value="random"),
        IMAGES,
        not_an_image("normalize"),
    ),
    Stage(
        "mixup",
        lambda d: d.batch(3).mixup("image", "label", 5, label_smoothing=0.1),
        LABELLED,
        WRONG_LABEL,
    ),
    Stage(
        "mixup/rows",
        lambda d: d.normalize("image").batch(4, "pad").mixup("image", "label", 5, per_row=True),
        LABELLED,
        WRONG_LABEL,
    ),
]
