"""The policies and random_affine, against torchvision on Pillow's images and on tensors."""

import numpy as np
import pytest
import torch
from PIL import Image
from policy_support import assert_same_draws, assert_same_images, distinct, picture, results, traits
from torchvision.transforms import InterpolationMode, v2

import headrace as hr

IMAGE = picture(37, 53)
GRAY = picture(41, 30, gray=True)
SMALL = picture(24, 28)
FILL = (200, 10, 90)
WARPS = ["ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate"]
OPS = sorted(v2.RandAugment._AUGMENTATION_SPACE)
ROUNDED_OTHERWISE = ["Brightness", "Color", "Contrast", "Sharpness", "AutoContrast"]


def outcomes(transform, op, image, magnitudes, bins=31, tensor=False):
    """What torchvision can make of the image with that operation."""
    space, signed = transform._AUGMENTATION_SPACE[op]
    amounts = space(bins, *image.shape[:2])
    amounts = [0.0] if amounts is None else [float(amounts[each]) for each in magnitudes]
    given = v2.functional.to_image(image) if tensor else Image.fromarray(image)
    made = [
        transform._apply_image_or_video_transform(
            given, op, sign * amount, transform.interpolation, transform._fill
        )
        for amount in amounts
        for sign in ((1, -1) if signed else (1,))
    ]
    return [each.permute(1, 2, 0).numpy() if tensor else np.asarray(each) for each in made]


@pytest.mark.parametrize(
    ("image", "fill", "magnitude"),
    [(IMAGE, FILL, 0), (IMAGE, FILL, 9), (GRAY, 77, 14), (IMAGE, 0, 30)],
    ids=["0", "9", "14", "30"],
)
@pytest.mark.parametrize("op", OPS)
def test_rand_augment_gives_the_pixels_of_each_operation(op, image, fill, magnitude):
    ours = results(image, 16, lambda d: d.rand_augment(None, 1, magnitude, ops=[op], fill=fill))
    transform = v2.RandAugment(fill=fill)
    pillows = outcomes(transform, op, image, [magnitude])
    assert_same_images(ours, pillows, levels=op in ROUNDED_OTHERWISE)
    # On tensors a point on the line between two pixels can go to the other one.
    tensors = outcomes(transform, op, image, [magnitude], tensor=True)
    assert_same_images(ours, tensors, stray=0.2 if op in WARPS else 0)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("op", WARPS)
def test_the_warps_interpolate_as_pillow_does(op, interpolation):
    options = {"ops": [op], "interpolation": interpolation, "fill": FILL}
    ours = results(IMAGE, 16, lambda d: d.rand_augment(None, 1, 11, **options))
    transform = v2.RandAugment(interpolation=InterpolationMode(interpolation), fill=FILL)
    assert_same_images(ours, outcomes(transform, op, IMAGE, [11]))


@pytest.mark.parametrize("op", OPS)
def test_trivial_augment_has_every_magnitude_of_each_operation(op):
    image = picture(36, 34, gray=True)
    ours, _ = distinct(results(image, 800, lambda d: d.trivial_augment(ops=[op])))
    theirs = outcomes(v2.TrivialAugmentWide(), op, image, range(31))
    assert_same_images(ours, theirs, levels=op in ROUNDED_OTHERWISE)


@pytest.mark.parametrize("op", v2.AutoAugment._AUGMENTATION_SPACE)
def test_auto_augment_has_every_magnitude_of_each_operation(op):
    policy = [[(op, 1, magnitude)] for magnitude in range(10)]
    ours, _ = distinct(results(SMALL, 250, lambda d: d.auto_augment(None, policy)))
    theirs = outcomes(v2.AutoAugment(), op, SMALL, range(10), bins=10)
    assert_same_images(ours, theirs, levels=op in ROUNDED_OTHERWISE)


@pytest.mark.parametrize("policy", v2.AutoAugmentPolicy)
def test_the_published_policies_are_torchvisions(policy):
    named = results(SMALL, 1500, lambda d: d.auto_augment(None, policy.value))
    listed = results(SMALL, 1500, lambda d: d.auto_augment(None, v2.AutoAugment(policy)._policies))
    assert np.array_equal(named, listed)


def test_rand_augment_draws_operations_and_signs_evenly():
    theirs = [
        (image, 1 / len(OPS) / len(both))
        for op in OPS
        for both in [outcomes(v2.RandAugment(), op, SMALL, [20])]
        for image in both
    ]
    images, counts = distinct(results(SMALL, 6000, lambda d: d.rand_augment(None, 1, 20)))
    assert len(images) == len(theirs)
    for expected, share in theirs:
        [count] = counts[np.abs(images.astype(int) - expected).max(axis=(1, 2, 3)) <= 1]
        assert count == pytest.approx(6000 * share, abs=4 * np.sqrt(6000 * share))


@pytest.mark.parametrize(
    ("stage", "transform"),
    [
        (hr.Dataset.rand_augment, v2.RandAugment()),
        (hr.Dataset.trivial_augment, v2.TrivialAugmentWide()),
        (hr.Dataset.auto_augment, v2.AutoAugment()),
    ],
    ids=["rand", "trivial", "auto"],
)
def test_a_whole_policy_has_torchvisions_distribution(stage, transform):
    torch.manual_seed(0)
    theirs = [transform(Image.fromarray(SMALL)) for _ in range(1500)]
    ours = results(SMALL, 3000, stage)
    assert_same_draws(traits(ours, SMALL), traits(theirs, SMALL), slack=1)


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize(
    "options",
    [
        {"degrees": (17, 17)},
        {"degrees": (90, 90), "center": (11, 20)},
        {"degrees": (0, 0), "scale": (1.37, 1.37)},
        {"degrees": (-140, -140), "scale": (0.6, 0.6), "shear": (21, 21)},
        {"degrees": (8, 8), "shear": (-12, -12, 33, 33), "center": (3.5, 0)},
    ],
    ids=str,
)
@pytest.mark.parametrize(("image", "fill"), [(IMAGE, FILL), (GRAY, 77)], ids=["rgb", "gray"])
def test_random_affine_gives_torchvisions_pixels(image, fill, options, interpolation):
    options = options | {"fill": fill, "interpolation": InterpolationMode(interpolation)}
    ours = results(image, 1, lambda d: d.random_affine(None, **options))
    theirs = v2.RandomAffine(**options)(Image.fromarray(image))
    assert_same_images(ours, [theirs], levels=interpolation != "nearest")


def test_random_rotation_turns_the_other_way():
    ours = results(IMAGE, 1, lambda d: d.random_affine(None, (-25, -25)))
    assert_same_images(ours, [v2.RandomRotation((25, 25))(Image.fromarray(IMAGE))], levels=0)


def test_random_affine_draws_torchvisions_parameters():
    """The levels of the picture are its coordinates, so its middle shows the whole map."""
    ramps = np.stack([*np.mgrid[:40, :60] * 4, np.zeros((40, 60))], 2).astype(np.uint8)
    options = {"translate": (0.1, 0.05), "scale": (0.8, 1.5), "shear": (-5, 20, 0, 10)}

    def maps(images):
        points = np.array([np.asarray(image)[[20, 20, 28], [30, 42, 30], :2] for image in images])
        points = points.astype(int)
        return np.hstack([points[:, 0], points[:, 1] - points[:, 0], points[:, 2] - points[:, 0]])

    torch.manual_seed(0)
    transform = v2.RandomAffine((-10, 30), **options, interpolation=InterpolationMode.BILINEAR)
    theirs = [transform(Image.fromarray(ramps)) for _ in range(1500)]
    ours = results(
        ramps, 3000, lambda d: d.random_affine(None, (-10, 30), **options, interpolation="bilinear")
    )
    assert_same_draws(maps(ours), maps(theirs))
