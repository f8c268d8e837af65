import numpy as np

from conformance.case_types import Damage, Stage
from conformance.data import IMAGES

_MASK_FILES = [{"mask": b"P5 28 20 65535\n" + each["image"].tobytes()[:1120]} for each in IMAGES]
_ANNOTATED = [
    {
        "image": each["image"],
        "mask": each["image"][..., 0].astype(np.int16),
        "boxes": np.array([[n, 1, n + 5, 7], [20, n, 28, 20], [0, 15, 3, 19]], np.float32),
        "labels": np.arange(3) + n,
    }
    for n, each in enumerate(IMAGES)
]

STAGES = [
    Stage(
        "decode_mask",
        lambda d: d.decode_mask("mask"),
        _MASK_FILES,
        Damage({"mask": _MASK_FILES[0]["mask"][:900]}, "decode_mask.*truncated PGM"),
    ),
    Stage(
        "random_resized_crop/masks",
        lambda d: d.random_resized_crop("image", 8, masks="mask").random_flip("image"),
        _ANNOTATED,
        Damage(_ANNOTATED[0] | {"mask": np.zeros((3, 3))}, r"masks: field \['mask'\].*20 high"),
    ),
    Stage(
        "random_resized_crop/boxes",
        lambda d: d.random_resized_crop("image", 8, boxes="boxes", labels="labels"),
        _ANNOTATED,
        Damage(_ANNOTATED[0] | {"boxes": np.zeros((3, 5))}, r"boxes: field \['boxes'\].*\[N, 4\]"),
    ),
]
