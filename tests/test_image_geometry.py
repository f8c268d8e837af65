"""Interpolations, padding, random crops and vertical flips, against Pillow and NumPy."""

import collections

import numpy as np
import pytest
from PIL import Image

import headrace as hr
from support import picture, read

PAD_MODES = ["constant", "edge", "reflect", "symmetric"]


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def copies(image, count=1):
    return hr.from_arrays(np.stack([image] * count))


@pytest.mark.parametrize("size", [(64, 64), (17, 300), (90, 50), (201, 31), (1, 1)])
def test_bicubic_matches_pillow_also_where_it_overshoots(size):
    for image in (np.asarray(picture(1, 90, 120)), noise(90, 120, 3) // 128 * 255):
        [ours] = read(copies(image).resize(None, size, interpolation="bicubic"))
        theirs = Image.fromarray(image)
        # Left to itself, Pillow changes the height first for some shapes, and so clips otherwise.
        for height in (90, size[0]):
            theirs = theirs.resize((size[1], height), Image.Resampling.BICUBIC)
        error = np.abs(ours.astype(int) - theirs)
        assert error.max() <= 2 and (error > 1).mean() < 0.001 and error.mean() < 0.1


@pytest.mark.parametrize("size", [(45, 60), (27, 36), (63, 84), (224, 224), (7, 333), (1, 1)])
def test_nearest_equals_pillow(size):
    image = noise(90, 120, 3)
    [ours] = read(copies(image).resize(None, size, interpolation=Image.Resampling.NEAREST))
    theirs = Image.fromarray(image).resize(size[::-1], Image.Resampling.NEAREST)
    np.testing.assert_array_equal(ours, theirs)


def test_an_interpolation_is_drawn_evenly_and_moves_no_box():
    images = copies(noise(30, 40, 3), 300)
    kinds = ["bilinear", "bicubic", "nearest"]
    fixed = [read(images.random_resized_crop(None, 9, interpolation=kind)) for kind in kinds]
    drawn = read(images.random_resized_crop(None, 9, interpolation=kinds))
    same = np.array([(np.stack(each) == drawn).all(axis=(1, 2, 3)) for each in fixed])
    assert same.any(axis=0).all() and same.sum(axis=1).min() > 70


@pytest.mark.parametrize("mode", PAD_MODES)
@pytest.mark.parametrize(
    ("padding", "widths"),
    [(2, (2, 2, 2, 2)), ([3], (3, 3, 3, 3)), ((1, 3), (1, 3, 1, 3)), ((0, 11, 23, 2), None)],
)
def test_padding_matches_numpy(mode, padding, widths):
    left, top, right, bottom = widths or padding
    image = noise(5, 7, 3)
    expected = np.pad(image, ((top, bottom), (left, right), (0, 0)), mode)
    [ours] = read(copies(image).pad_image(None, padding, padding_mode=mode))
    np.testing.assert_array_equal(ours, expected)


def test_the_fill_can_be_a_colour_and_negative_padding_crops():
    image = noise(5, 7, 3)
    [ours] = read(copies(image).pad_image(None, (-2, 1, 0, -1), fill=(1, 2, 3)))
    np.testing.assert_array_equal(ours[1:], image[:-1, 2:])
    assert ours[0].tolist() == [[1, 2, 3]] * 5


@pytest.mark.parametrize(
    ("size", "options", "widths"),
    [
        ((3, 4), {}, (0, 0)),
        ((5, 6), {"padding": 1}, (1, 1)),
        ((8, 6), {"padding": (0, 1), "pad_if_needed": True}, (2, 0)),
    ],
)
def test_random_crop_takes_every_place_equally_often(size, options, widths):
    image = noise(5, 6, 1)
    padded = np.pad(image[..., 0], [(width, width) for width in widths], constant_values=9)
    windows = np.lib.stride_tricks.sliding_window_view(padded, size).reshape(-1, *size)
    crops = read(copies(image, 100 * len(windows)).random_crop(None, size, fill=9, **options))
    counts = collections.Counter(crop.tobytes() for crop in crops)
    assert counts.keys() == {window.tobytes() for window in windows}
    assert min(counts.values()) > 65


def test_a_vertical_flip_comes_as_often_as_asked():
    image = noise(3, 2, 3)
    results = read(copies(image, 400).random_vertical_flip(p=0.25))
    counts = collections.Counter(result.tobytes() for result in results)
    assert counts.keys() == {image.tobytes(), image[::-1].tobytes()}
    assert 70 < counts[image[::-1].tobytes()] < 130


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        (lambda d: d.random_crop(None, 8, padding=1), "7 high and 9 wide.*pad_if_needed"),
        (lambda d: d.pad_image(None, (0, -3)), "pad_image.*leaves nothing"),
        (lambda d: d.pad_image(None, 1, fill=(1, 2)), "pad_image.*fill of 2 values"),
        (lambda d: d.pad_image(None, 20000), "pad_image.*the limits are"),
    ],
)
def test_an_image_that_does_not_suit_is_an_error(stage, message):
    with pytest.raises(hr.DataError, match=message):
        read(stage(copies(noise(5, 7, 3))))


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        (lambda d: d.resize(None, 8, interpolation="lanczos"), "resize: interpolation must be one"),
        (lambda d: d.resize(None, (8, 8), max_size=9), "max_size needs a size of one number"),
        (lambda d: d.resize(None, 8, max_size=7), "max_size must be at least 8"),
        (lambda d: d.random_resized_crop(None, 8, interpolation=[]), "must not be empty"),
        (lambda d: d.pad_image(None, (1, 2, 3)), "padding must have 1, 2 or 4"),
        (lambda d: d.pad_image(None, 2**40), "padding must be at most"),
        (lambda d: d.pad_image(None, 1, fill=256), "fill must be at most 255"),
        (lambda d: d.random_crop(None, 8, padding_mode="wrap"), "padding_mode must be one"),
        (lambda d: d.random_crop(None, 0), "size must be at least 1"),
        (lambda d: d.random_vertical_flip(p=2), "p must be from 0 to 1"),
    ],
)
def test_a_bad_setting_is_named(stage, message):
    with pytest.raises(hr.InvalidArgument, match=message):
        stage(hr.range(1))
