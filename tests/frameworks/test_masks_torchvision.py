"""Masks and boxes against torchvision's v2 transforms, at fixed parameters."""

import numpy as np
import pytest
import torch
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

from mask_support import PAD_MODES, in_format, one, scene

WARP = {"degrees": (25, 25), "scale": (1.3, 1.3), "shear": (8, 8)}
# torchvision puts boxes a pixel beside its own masks if a crop pads by an odd number, and rounds
# unlike Pillow where a resize puts a centre on a border. These sizes have neither.
PAIRS = [
    ("center_crop", {"size": (17, 22)}, v2.CenterCrop((17, 22))),
    ("center_crop", {"size": (50, 21)}, v2.CenterCrop((50, 21))),
    ("resize", {"size": (24, 88)}, v2.Resize((24, 88), InterpolationMode.NEAREST_EXACT)),
    ("random_flip", {"p": 1}, v2.RandomHorizontalFlip(1)),
    ("random_vertical_flip", {"p": 1}, v2.RandomVerticalFlip(1)),
    ("random_affine", WARP, v2.RandomAffine(**WARP)),
    ("pad_image", {"padding": (1, 2, 3, 4)}, v2.Pad((1, 2, 3, 4))),
]


@pytest.mark.parametrize("box_format", ["xyxy", "xywh", "cxcywh"])
@pytest.mark.parametrize(("name", "arguments", "transform"), PAIRS)
def test_we_give_what_torchvision_does(name, arguments, transform, box_format):
    sample = scene(1, count=30)
    sample["boxes"] = in_format(sample["boxes"] * 0.99, box_format).astype(np.float32)
    fields = {"masks": "instances", "boxes": "boxes", "labels": "labels", "box_format": box_format}
    ours = one(sample, lambda d: getattr(d, name)("image", **arguments, **fields))
    theirs = v2.Compose([transform, v2.ClampBoundingBoxes(), v2.SanitizeBoundingBoxes()])(
        {
            "image": tv_tensors.Image(sample["image"].transpose(2, 0, 1)),
            "boxes": tv_tensors.BoundingBoxes(
                sample["boxes"], format=box_format.upper(), canvas_size=(40, 56)
            ),
            "labels": torch.tensor(sample["labels"]),
            "instances": tv_tensors.Mask(sample["instances"].astype(np.uint8)),
        }
    )
    assert ours["labels"].tolist() == theirs["labels"].tolist()
    np.testing.assert_allclose(ours["boxes"], theirs["boxes"].numpy(), atol=1e-3)
    # Where a pixel's centre falls between two others, rounding decides.
    share_max = 1e-3 if name == "random_affine" else 0
    assert (ours["instances"] != theirs["instances"].numpy()).mean() <= share_max


@pytest.mark.parametrize("mode", PAD_MODES)
def test_a_padded_mask_is_torchvisions(mode):
    sample = scene(2)
    ours = one(sample, lambda d: d.pad_image("image", (9, 2), padding_mode=mode, masks="instances"))
    theirs = v2.Pad((9, 2), 0, mode)(tv_tensors.Mask(sample["instances"].astype(np.uint8)))
    assert np.array_equal(ours["instances"], theirs)


@pytest.mark.parametrize("into", [None, {"image": "view", "mask": "view_mask"}])
def test_a_compose_moves_masks(into):
    image = scene(3)["image"]
    compose = v2.Compose([v2.RandomCrop(20), v2.RandomHorizontalFlip(1)])
    sample = {"image": image, "mask": image[..., 0]}
    ours = one(sample, lambda d: d.transform("image", compose, masks="mask", into=into))
    view, mask = (ours[name] for name in (into.values() if into else sample))
    assert mask.shape == (20, 20)
    assert np.array_equal(view[..., 0], mask)
