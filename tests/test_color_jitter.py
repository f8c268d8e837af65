"""color_jitter, against Pillow and the standard library's colour conversions."""

import colorsys
import itertools

import numpy as np
import pytest
from PIL import Image, ImageEnhance

import headrace as hr
from support import read

# Its 35 pixels are no multiple of a SIMD vector. The first row has the extremes.
IMAGE = np.random.default_rng(0).integers(0, 256, (7, 5, 3), np.uint8)
IMAGE[0] = [(0, 0, 0), (255, 255, 255), (255, 0, 0), (9, 9, 9), (255, 0, 1)]
ENHANCERS = {
    "brightness": ImageEnhance.Brightness,
    "contrast": ImageEnhance.Contrast,
    "saturation": ImageEnhance.Color,
}


def jittered(image, count=1, **options):
    return read(hr.from_arrays(np.stack([image] * count)).color_jitter(**options))


def distance(ours, theirs):
    assert (ours.shape, ours.dtype) == (np.shape(theirs), np.uint8)
    return np.abs(ours.astype(int) - np.asarray(theirs)).max()


@pytest.mark.parametrize("factor", [0, 0.3, 1.7])
@pytest.mark.parametrize("name", ENHANCERS)
@pytest.mark.parametrize("image", [IMAGE, IMAGE[..., 0]], ids=["rgb", "gray"])
def test_a_fixed_factor_gives_pillows_pixels(image, name, factor):
    [ours] = jittered(image, **{name: (factor, factor)})
    assert distance(ours, ENHANCERS[name](Image.fromarray(image)).enhance(factor)) <= 1


@pytest.mark.parametrize("shift", [-0.5, -0.1, 0.02, 0.5])
def test_a_fixed_shift_turns_the_hue(shift):
    def turn(pixel):
        hue, saturation, value = colorsys.rgb_to_hsv(*map(float, pixel))
        return colorsys.hsv_to_rgb((hue + shift) % 1, saturation, value)

    [ours] = jittered(IMAGE, hue=(shift, shift))
    assert distance(ours, np.apply_along_axis(turn, 2, IMAGE)) <= 1


def test_by_default_nothing_changes():
    assert distance(jittered(IMAGE)[0], IMAGE) == 0


def test_a_number_gives_a_uniform_range_around_one_with_probability_p():
    gray = np.full((1, 1, 3), 100, np.uint8)
    levels = np.array(jittered(gray, 4000, brightness=0.4))[:, 0, 0, 0]
    assert np.allclose(np.quantile(levels, [0, 0.25, 0.5, 0.75, 1]), range(60, 141, 20), atol=3)
    changed = np.array(jittered(gray, 4000, brightness=(2, 2), p=0.8))[:, 0, 0, 0] == 200
    assert changed.mean() == pytest.approx(0.8, abs=0.03)


def test_the_adjustments_come_in_every_order():
    fixed = {"brightness": (1.6, 1.6), "contrast": (0.5, 0.5), "hue": (0.2, 0.2)}
    expected = set()
    for order in itertools.permutations(fixed):
        image = IMAGE
        for name in order:
            [image] = jittered(image, **{name: fixed[name]})
        expected.add(image.tobytes())
    assert len(expected) > 2
    assert {image.tobytes() for image in jittered(IMAGE, 200, **fixed)} == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"brightness": -0.1}, "brightness must give a range"),
        ({"contrast": (2, 1)}, r"contrast .* not \(2, 1\)"),
        ({"hue": 0.6}, r"hue .* <= 0.5, not \(-0.6, 0.6\)"),
        ({"saturation": "much"}, "saturation must be a number"),
        ({"field": 0.4}, "the first argument must be the image's field"),
        ({"p": 2}, "p must be from 0 to 1"),
    ],
)
def test_a_wrong_argument_is_named(options, message):
    with pytest.raises(hr.Error, match=f"color_jitter: {message}"):
        hr.range(1).color_jitter(**options)


def test_a_dict_without_a_field_says_what_to_do():
    with pytest.raises(hr.DataError, match="name the image's field"):
        read(hr.from_arrays({"image": IMAGE[None]}).color_jitter(hue=0.1))


def test_an_image_with_alpha_is_refused():
    with pytest.raises(hr.DataError, match=r"color_jitter .* 1 or 3 channels, .*\[2, 2, 4\]"):
        jittered(np.zeros((2, 2, 4), np.uint8), hue=0.1)
