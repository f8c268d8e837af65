"""random_erase. The distribution of its boxes is in frameworks/test_torchvision_colours.py."""

import statistics

import numpy as np
import pytest

import headrace as hr
from support import read

WHITE = np.full((30, 41, 3), 255, np.uint8)


def erased(prepare=lambda d: d, image=WHITE, rows=40, **options):
    dataset = prepare(hr.from_arrays(np.stack([image] * rows)))
    return read(dataset.random_erase(**{"p": 1, **options}).batch(rows))[0]


def far_from_noise(dataset, **options):
    """White becomes 64."""
    return dataset.normalize(None, 0, 1 / 64, **options)


def test_a_box_gets_the_value_and_the_source_is_left_alone():
    source = np.stack([WHITE] * 20)
    for image in read(hr.from_arrays(source).random_erase(p=1, value=(1, 2, 3))):
        rows, columns = np.nonzero(image[..., 0] != 255)
        expected = WHITE.copy()
        expected[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1] = (1, 2, 3)
        np.testing.assert_array_equal(image, expected)
    assert (source == 255).all()


@pytest.mark.parametrize("value", [(-1, 0.1, 3), "random_color", "random"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("channels_first", [False, True])
def test_every_type_and_layout_is_erased_alike_fused_or_not(value, dtype, channels_first):
    def prepare(dataset):
        return far_from_noise(dataset, channels_first=channels_first, dtype=dtype)

    ours, plain = erased(prepare, value=value), erased(far_from_noise, value=value)
    if channels_first:
        ours = ours.transpose(0, 2, 3, 1)
    np.testing.assert_array_equal(ours == 64, plain == 64)
    assert (ours != 64).any((1, 2, 3)).all()
    if value != "random" or not channels_first:
        np.testing.assert_array_equal(ours, plain.astype(dtype), strict=True)

    source = hr.from_arrays({"x": np.stack([WHITE] * 3)})
    source = source.normalize("x", channels_first=channels_first, dtype=dtype)
    [fused], [apart] = (
        read(source.random_erase("x", 1, value=value, into=into).batch(3)) for into in (None, "y")
    )
    np.testing.assert_array_equal(fused["x"], apart["y"], strict=True)


def test_noise_is_standard_normal_and_independent():
    images = erased(far_from_noise, rows=200, value="random")
    noise = images[images != 64]
    shares = [0.001, 0.05, 0.3, 0.5, 0.7, 0.95, 0.999]
    expected = [statistics.NormalDist().inv_cdf(share) for share in shares]
    assert np.quantile(noise, shares) == pytest.approx(expected, abs=0.08)
    assert (noise.mean(), noise.std()) == pytest.approx((0, 1), abs=0.01)
    for lag in range(1, 60):
        assert abs(noise[lag:] @ noise[:-lag]) / len(noise) < 0.012


def test_a_random_colour_is_one_normal_draw_for_each_channel():
    images = erased(far_from_noise, WHITE[:12, :12], 4000, value="random_color")
    colours = images.min((1, 2))
    assert ((images == 64) | (images == colours[:, None, None])).all()
    assert np.cov(colours.T) == pytest.approx(np.eye(3), abs=0.08)


def test_all_frames_of_a_clip_get_the_same_box_and_noise():
    clips = erased(far_from_noise, np.stack([WHITE] * 2), value="random")
    np.testing.assert_array_equal(clips[:, 0], clips[:, 1])
    assert (clips != 64).any()


@pytest.mark.parametrize(
    "options",
    [{"p": 0}, {"count": 0}, {"scale": (1, 1)}, {"image": WHITE[:1, :1], "scale": (0, 0)}],
)
def test_nothing_is_erased_if_no_box_is_drawn_or_fits(options):
    assert (erased(**options) == 255).all()


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("random", r"uint8 cannot hold; put random_erase\(\) after normalize\(\)"),
        (0.5, "whole level from 0 to 255, not 0.5"),
        (-1, "whole level from 0 to 255, not -1"),
        ((1, 2), "2 values do not fit an image whose channel count is 3"),
    ],
)
def test_a_value_that_does_not_suit_the_image_is_refused_whatever_is_drawn(value, message):
    with pytest.raises(hr.DataError, match=f"sample 0: random_erase: (?!random_erase).*{message}"):
        erased(lambda d: d.random_flip(), p=0, value=value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"field": 0.25}, "the first argument must be the image's field"),
        ({"scale": (0.5, 2)}, "scale must give a range"),
        ({"ratio": (0, 1)}, "ratio must give a range"),
        ({"count": (3, 2)}, "count must be at least 3, not 2"),
        ({"value": "pixel"}, "value must be one of 'random', 'random_color'"),
        ({"value": ()}, "value needs one number"),
    ],
)
def test_a_wrong_argument_is_named(options, message):
    with pytest.raises(hr.Error, match=f"random_erase: {message}"):
        hr.range(1).random_erase(**options)
