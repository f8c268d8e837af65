"""The arguments and edge cases of the policies and random_affine.

tests/frameworks/ compares their pixels with those of torchvision and timm.
"""

import collections

import numpy as np
import pytest

import headrace as hr
from support import read

IMAGE = np.random.default_rng(0).integers(20, 200, (9, 13, 3), np.uint8)
STAGES = {
    "rand_augment": lambda d, **options: d.rand_augment(**options),
    "trivial_augment": lambda d, **options: d.trivial_augment(**options),
    "auto_augment": lambda d, **options: d.auto_augment(**options),
    "random_affine": lambda d, **options: d.random_affine(
        **{"field": None, "degrees": 40} | options
    ),
}


def copies(image, count=1):
    return hr.from_arrays(np.stack([image] * count))


def test_names_of_operations_ignore_case_and_underscores():
    spellings = [["ShearX", "AutoContrast"], ["shear_x", "autocontrast"]]
    first, second = (read(copies(IMAGE, 8).rand_augment(ops=ops)) for ops in spellings)
    assert np.array_equal(first, second)


def test_weights_draw_no_operation_twice():
    pixel = np.full((1, 1), 0b1011111, np.uint8)
    ops = {"Invert": 6, "Posterize": 3, "Identity": 1, "Brightness": 0}
    made = read(copies(pixel, 4000).rand_augment(None, 2, 30, ops=ops).batch(4000))[0]
    shares = {level: n / 4000 for level, n in collections.Counter(made.ravel().tolist()).items()}
    assert shares == pytest.approx(
        {
            0b10100000: 0.6 + 0.1 * 6 / 9,  # Invert first, or after Identity.
            0b10101111: 0.3 * 6 / 7,  # Posterize, then Invert.
            0b01010000: 0.3 / 7 + 0.1 * 3 / 9,  # Posterize and Identity.
        },
        abs=0.025,
    )


def test_random_affine_applies_with_probability_p():
    made = np.array(read(copies(IMAGE, 1000).random_affine(None, (180, 180), p=0.3)))
    turned = (made == IMAGE[::-1, ::-1]).all(axis=(1, 2, 3))
    assert turned.mean() == pytest.approx(0.3, abs=0.05)
    assert (made[~turned] == IMAGE).all()


@pytest.mark.parametrize(("image", "fill"), [(IMAGE, [124, 116, 104]), (IMAGE[..., :1], [117])])
def test_the_timm_style_fills_with_the_mean_colour(image, fill):
    [made] = read(copies(image).rand_augment(None, 1, 10, style="timm", ops=["Rotate"], p=1))
    assert made[0, 0].tolist() == fill


@pytest.mark.parametrize("stage", STAGES)
def test_the_frames_of_a_clip_share_one_draw(stage):
    clips = read(STAGES[stage](copies(np.stack([IMAGE] * 3), 20)))
    assert all((clip == clip[0]).all() for clip in clips)
    assert len({clip.tobytes() for clip in clips}) > 5


@pytest.mark.parametrize("stage", ["rand_augment", "trivial_augment", "random_affine"])
def test_a_mask_takes_exactly_the_pixels_that_nearest_takes(stage):
    levels = np.random.default_rng(1).integers(1, 256, (40, 61, 97), np.uint8)
    warps = {"ops": ["ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate"]}
    options = {"scale": (0.7, 1.4), "shear": 9} if stage == "random_affine" else warps
    both = hr.from_arrays({"image": levels, "mask": levels})
    [made] = read(
        STAGES[stage](both, field="image", masks="mask", mask_fill=0, **options).batch(40)
    )
    assert np.array_equal(made["image"], made["mask"])
    assert 0.03 < (made["mask"] == 0).mean() < 0.5


@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 9, 1), (9, 1, 3), (2, 2, 1)])
def test_every_operation_takes_the_smallest_images(shape):
    flat = np.full(shape, 90, np.uint8)
    ops = ["Rotate", "ShearX", "ShearY", "TranslateXRel", "TranslateYRel", "Sharpness"]
    ops += ["AutoContrast", "Equalize", "GaussianBlur"]
    made = read(copies(flat, 30).rand_augment(None, 4, style="timm", ops=ops, fill=90))
    assert (np.array(made) == flat).all()


@pytest.mark.parametrize("stage", STAGES)
def test_a_fill_of_another_channel_count_is_refused(stage):
    with pytest.raises(hr.DataError, match=f"{stage}.* a fill of 3 levels .* channel count is 1"):
        read(STAGES[stage](copies(IMAGE[..., 0]), fill=(1, 2, 3)))


def test_only_random_affine_takes_alpha():
    rgba = np.dstack([IMAGE, IMAGE[..., :1]])
    assert np.array_equal(read(copies(rgba).random_affine(None, (180, 180)))[0], rgba[::-1, ::-1])
    with pytest.raises(hr.DataError, match=r"rand_augment.* 1 or 3 channels, .*\[9, 13, 4\]"):
        read(copies(rgba).rand_augment())


@pytest.mark.parametrize(
    ("stage", "options", "message"),
    [
        ("rand_augment", {"num_ops": -1}, "num_ops must be at least 0"),
        ("rand_augment", {"magnitude": 31}, "magnitude must be a whole number from 0 to 30"),
        ("rand_augment", {"magnitude": 8.5}, "magnitude must be a whole number"),
        ("rand_augment", {"style": "timm", "magnitude": -1}, "magnitude must be at least 0"),
        ("rand_augment", {"magnitude_std": 0.5}, "magnitude_std needs style='timm'"),
        ("rand_augment", {"style": "timm", "bins": 10}, "bins needs style='torchvision'"),
        ("rand_augment", {"style": "timm", "magnitude_max": 101}, "magnitude_max must be at most"),
        ("rand_augment", {"ops": ["Cutout"]}, "there is no operation 'Cutout'; there are Identity"),
        ("rand_augment", {"ops": "Rotate"}, "ops must be a list"),
        ("rand_augment", {"ops": []}, "ops must not be empty"),
        ("rand_augment", {"ops": {"Rotate": 1, "Color": 0}}, ".* num_ops must be at most 1, not 2"),
        ("rand_augment", {"ops": {"Rotate": -1}}, "a weight must be at least 0"),
        ("rand_augment", {"p": 2}, "p must be from 0 to 1"),
        ("trivial_augment", {"bins": 1}, "bins must be at least 2"),
        ("trivial_augment", {"fill": 256}, "fill must be at most 255"),
        ("trivial_augment", {"fill": 0.5}, "fill must be an integer"),
        ("trivial_augment", {"interpolation": "area"}, "interpolation must be one of"),
        ("trivial_augment", {"interpolation": []}, "interpolation must not be empty"),
        ("auto_augment", {"policy": "coco"}, "policy must be 'imagenet', .* not 'coco'"),
        ("auto_augment", {"policy": []}, "policy must be 'imagenet', .* not empty"),
        ("auto_augment", {"policy": [("Rotate", 1, 3)]}, "a step must be"),
        ("auto_augment", {"policy": [[("Rotate", 1, 10)]]}, "magnitude must be .* from 0 to 9"),
        ("random_affine", {"degrees": -5}, "degrees must give a range"),
        ("random_affine", {"translate": (0, 10)}, "translate must be from 0 to 1"),
        ("random_affine", {"scale": (0, 1)}, "scale must give a range"),
        ("random_affine", {"shear": (1, 2, 3)}, "shear must be 1, 2 or 4 numbers"),
        ("random_affine", {"center": 3}, "center must be a pair"),
    ],
)
def test_a_wrong_argument_is_named(stage, options, message):
    with pytest.raises(hr.Error, match=f"{stage}: {message}"):
        STAGES[stage](hr.range(1), **options)
