"""timm's RandAugment and AutoAugment, against timm."""

import math
import random

import numpy as np
import pytest
from PIL import Image
from policy_support import assert_same_draws, assert_same_images, distinct, picture, results, traits
from timm.data import auto_augment as timm

import headrace as hr

IMAGE = picture(37, 53)
SMALL = picture(24, 28)
DEIT = {"translate_const": 11, "img_mean": (124, 116, 104), "interpolation": Image.BICUBIC}


def timms(transform, image, count):
    random.seed(0)
    np.random.seed(0)
    return [np.asarray(transform(Image.fromarray(image))) for _ in range(count)]


def translated(transform, image, count):
    return results(image, count, lambda d: d._timm_policy(None, transform, {}))


def assert_alike(ours, transform, count=1500):
    theirs = timms(transform, SMALL, count)
    assert_same_draws(traits(ours, SMALL), traits(theirs, SMALL), slack=1)


@pytest.mark.parametrize("name", sorted(timm.NAME_TO_OP.keys() - {"GaussianBlurRand"}))
def test_each_operation_gives_timms_pixels(name):
    for image, fill in (IMAGE, (9, 99, 199)), (picture(41, 30, gray=True), 77):
        for magnitude in 0, 3, 9, 10:
            op = timm.AugmentOp(name, 1.0, magnitude, DEIT | {"img_mean": fill})
            transform = timm.RandAugment([op], 1)
            assert_same_images(translated(transform, image, 16), timms(transform, image, 8))


def test_each_warp_draws_its_interpolation():
    transform = timm.rand_augment_transform("rand-m7-n1-p1", transforms=["Rotate"])
    ours, _ = distinct(translated(transform, IMAGE, 40))
    assert len(ours) == 4
    assert_same_images(ours, timms(transform, IMAGE, 40))


@pytest.mark.parametrize(
    ("config", "options"),
    [
        ("rand-m9-mstd0.5-inc1", {"magnitude_std": 0.5}),
        ("rand-m6-n3-p0.8", {"magnitude": 6, "num_ops": 3, "p": 0.8, "increasing": False}),
    ],
)
def test_the_timm_style_has_timms_distribution(config, options):
    ours = results(SMALL, 3000, lambda d: d.rand_augment(style="timm", **options))
    assert_alike(ours, timm.rand_augment_transform(config, dict(DEIT)))


@pytest.mark.parametrize(
    ("config", "options"),
    [
        ("m9-mstd2", {"magnitude": 9, "magnitude_std": 2}),
        ("m9-mstd2-mmax15", {"magnitude": 9, "magnitude_std": 2, "magnitude_max": 15}),
        ("m1-mstd3", {"magnitude": 1, "magnitude_std": 3}),
        ("m12-mstd101", {"magnitude": 12, "magnitude_std": math.inf}),
    ],
)
def test_the_magnitude_has_timms_noise_and_limits(config, options):
    dark = np.full((1, 1), 100, np.uint8)  # Its brightness shows the magnitude.
    transform = timm.rand_augment_transform(f"rand-n1-p1-{config}", transforms=["Brightness"])
    theirs = np.array(timms(transform, dark, 2000))[:, 0]
    only = {"style": "timm", "ops": ["Brightness"], "num_ops": 1, "p": 1}
    native = results(dark, 4000, lambda d: d.rand_augment(**only, **options))
    assert np.array_equal(native, translated(transform, dark, 4000))
    assert_same_draws(native[:, 0].astype(int), theirs.astype(int), slack=1)


@pytest.mark.parametrize(
    ("make", "config"),
    [
        (timm.rand_augment_transform, "rand-m7-n3-mstd1-tweights"),
        (timm.rand_augment_transform, "rand-m14-mmax20-t3aw"),
        (timm.auto_augment_transform, "v0-mstd0.5"),
        (timm.auto_augment_transform, "original"),
        (timm.auto_augment_transform, "3a"),
    ],
)
def test_a_translated_policy_has_timms_distribution(make, config):
    transform = make(config, dict(DEIT))
    assert_alike(translated(transform, SMALL, 3000), transform)


def changed(**attributes):
    transform = timm.rand_augment_transform("rand-m9")
    vars(transform.ops[3]).update(attributes)
    return transform


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (timm.augment_and_mix_transform("augmix-m3"), "AugMixAugment is not a policy"),
        (type("Mine", (timm.RandAugment,), {})([]), "Mine is not a policy"),
        (timm.RandAugment([]), "has no operations"),
        (timm.RandAugment([abs]), "holds a builtin_function_or_method"),
        (changed(aug_fn=timm.invert), "Rotate has a function that is not timm's own"),
        (changed(prob=0.1), "differ in their prob"),
        (timm.rand_augment_transform("rand", {"interpolation": Image.LANCZOS}), "filter .*1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_translated_is_named(transform, message):
    with pytest.raises(hr.InvalidArgument, match=message):
        hr.range(1)._timm_policy(None, transform, {})
