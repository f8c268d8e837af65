"""Common mistakes with images, masks and labels give a warning or an error with a cure."""

import numpy as np
import pytest
from PIL import Image

import headrace as hr

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

SOURCE = hr.range(1)
IMAGES = SOURCE.decode_image("image")
MASKED = SOURCE.decode_image("image", masks="mask", mask_fill=255)

# By the warning: the mistake, and then calls like it that are right.
WARNED = {
    "other random draws than 'image'.*masks='mask'": [
        lambda: IMAGES.random_flip("image").decode_mask("mask").random_flip("mask"),
        lambda: IMAGES.center_crop("mask", 8),
        lambda: IMAGES.random_flip("unlabeled"),
        lambda: SOURCE.random_flip("mask").random_flip("mask"),
    ],
    "divide them by 255": [
        lambda: IMAGES.normalize("image", (123.7, 116.3, 103.5), (58.4, 57.1, 57.4)),
        lambda: IMAGES.normalize("image", 0, 2),
    ],
}
REFUSED = {
    "would leave its label behind": [
        lambda: IMAGES.center_crop("image", 8, boxes="boxes"),
        lambda: IMAGES.center_crop("image", 8, boxes="boxes", labels=()).random_flip("image"),
        lambda: IMAGES.resize("image", 8, boxes="b", labels="c").resize("image", 4, boxes="b"),
        lambda: IMAGES.center_crop("image", 8, boxes=()),
    ],
    "not be padded with its mask_fill.*'mask': 255": [
        lambda: MASKED.padded_batch(2, pad_value={"labels": -1}),
        lambda: MASKED.padded_batch(2, pad_value={"mask": 0}),
        lambda: MASKED.padded_batch(2, pad_value=255),
        lambda: SOURCE.decode_image("image", masks="mask").padded_batch(2),
    ],
    "mask_fill; pass pad_value": [
        lambda: MASKED.bucket_by_length("mask", [9], 2),
        lambda: MASKED.bucket_by_length("mask", [9], 2, pad_value={"mask": 255}),
        lambda: MASKED.batch(2),
    ],
    "mask_dtype must be": [
        lambda: MASKED.random_flip("image", mask_dtype="float16"),
        lambda: MASKED.random_flip("image", mask_dtype="int64"),
    ],
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_mistake_is_refused(message):
    wrong, *rights = REFUSED[message]
    with pytest.raises(hr.InvalidArgument, match=message):
        wrong()
    for right in rights:
        right()


@pytest.mark.parametrize("message", WARNED)
def test_a_mistake_warns_once_at_the_users_line(message):
    wrong, *rights = WARNED[message]
    with pytest.warns(UserWarning, match=message) as caught:
        wrong()
    assert [each.filename for each in caught] == [__file__]
    for right in rights:
        right()


@pytest.mark.parametrize(
    ("stage", "cure"),
    [("normalize", r"only random_erase\(\) can follow"), ("to_channels_first", "must come last")],
)
def test_a_stage_that_comes_too_late_says_so(stage, cure):
    pixels = hr.from_arrays(np.zeros((1, 8, 8, 3), np.uint8))
    with pytest.raises(hr.DataError, match=cure):
        getattr(pixels, stage)().random_flip()[0]


@pytest.mark.parametrize(
    ("sample", "cure"),
    [
        (Image.new("RGB", (8, 8)), r"numpy.array\(image\).*decode=False"),
        ("cat.jpg", "read a path's file"),
        ({"image": b""}, "name the image's field"),
    ],
)
def test_what_is_neither_a_file_nor_pixels_gets_a_cure(sample, cure):
    source = hr.from_indexable([sample])
    for dataset in source.decode_image(), source.random_flip():
        with pytest.raises(hr.DataError, match=cure):
            dataset[0]
