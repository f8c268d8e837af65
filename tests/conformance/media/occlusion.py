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
        lambda d: d.normalize("image", dtype="float16").random_erase("image", value="random"),
        IMAGES,
        not_an_image("normalize"),
    ),
    Stage(
        "mixup",
        lambda d: d.batch(3, "pad").mixup("image", "label", 5, label_smoothing=0.1),
        LABELLED,
        WRONG_LABEL,
    ),
]
