"""random_grayscale, solarize, gaussian_blur and the types of normalize."""

import ml_dtypes
import numpy as np
import pytest
from PIL import Image, ImageOps

import headrace as hr
from support import read

IMAGE = np.random.default_rng(0).integers(0, 256, (23, 37, 3), np.uint8)
GRAY = np.asarray(Image.fromarray(IMAGE).convert("L"))


def copies(image, count=1):
    return hr.from_arrays(np.stack([image] * count))


@pytest.mark.parametrize(
    ("image", "channels", "expected"),
    [
        (IMAGE, None, np.dstack([GRAY] * 3)),
        (IMAGE, 1, GRAY[..., None]),
        (GRAY, None, GRAY),
        (GRAY, 3, np.dstack([GRAY] * 3)),
    ],
)
def test_gray_is_pillows(image, channels, expected):
    [ours] = read(copies(image).random_grayscale(p=1, channels=channels))
    np.testing.assert_array_equal(ours, expected, strict=True)


@pytest.mark.parametrize("threshold", [0, 100.5, 128, 255, 256])
def test_solarize_is_pillows(threshold):
    [ours] = read(copies(IMAGE).solarize(threshold=threshold))
    np.testing.assert_array_equal(ours, ImageOps.solarize(Image.fromarray(IMAGE), threshold))


@pytest.mark.parametrize(
    "stage",
    [
        lambda d: d.random_grayscale(p=0.3),
        lambda d: d.solarize(p=0.3),
        lambda d: d.gaussian_blur(sigma=(1, 2), p=0.3),
    ],
)
def test_a_stage_applies_with_probability_p_to_all_frames_of_a_clip(stage):
    clip = np.stack([IMAGE[:3, :3]] * 2)
    [clips] = read(stage(copies(clip, 2000)).batch(2000))
    assert (clips != clip).any((1, 2, 3, 4)).mean() == pytest.approx(0.3, abs=0.03)
    np.testing.assert_array_equal(clips[:, 0], clips[:, 1])


def test_sigma_is_uniform_and_the_default_kernel_is_wide_enough():
    line = np.zeros((1, 61), np.uint8)
    line[0, 30:] = 255
    [edges] = read(copies(line, 2000).gaussian_blur(sigma=(1, 5)).batch(2000))
    slopes = np.diff(edges[:, 0].astype(float)) / 255
    sigmas = np.sqrt(slopes @ (np.arange(60) - 29) ** 2)
    assert np.quantile(sigmas, [0, 0.25, 0.5, 0.75, 1]) == pytest.approx([1, 2, 3, 4, 5], abs=0.12)


def test_a_run_of_stages_gives_what_they_give_apart():
    stages = [
        lambda d: d.gaussian_blur(None, (3, 7), 1.5),
        lambda d: d.solarize(),
        lambda d: d.random_grayscale(p=1, channels=1),
        lambda d: d.center_crop(None, 20),
        lambda d: d.normalize(None, 0.5, 0.25, channels_first=True, dtype="float16"),
    ]
    together, apart = copies(IMAGE), IMAGE
    for stage in stages:
        together = stage(together)
        [apart] = read(stage(copies(apart)))
    np.testing.assert_array_equal(read(together)[0], apart, strict=True)


def test_a_mean_of_0_and_a_std_of_1_divide_by_255_exactly():
    levels = np.arange(256, dtype=np.uint8).reshape(16, 16)
    [ours] = read(copies(levels).normalize(None, 0, 1))
    np.testing.assert_array_equal(ours, levels.astype(np.float32) / 255, strict=True)


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", np.float16, ml_dtypes.bfloat16])
def test_16_bits_are_the_rounded_float32(dtype, channels_first):
    def batch(**options):
        dataset = copies(IMAGE, 2).normalize(channels_first=channels_first, **options)
        return read(dataset.batch(2))[0]

    np.testing.assert_array_equal(batch(dtype=dtype), batch().astype(dtype), strict=True)


@pytest.mark.parametrize(
    ("stage", "options", "message"),
    [
        ("random_grayscale", {"channels": 1}, "channels= needs p=1"),
        ("random_grayscale", {"p": 1, "channels": 0}, "channels must be 1 or 3, not 0"),
        ("random_grayscale", {"field": 0.2}, "the first argument must be the image's field"),
        ("solarize", {"threshold": 0.5}, "threshold is a level .* pass 127.5"),
        ("solarize", {"threshold": -1}, "threshold must be at least 0"),
        ("gaussian_blur", {"kernel_size": (3, 4)}, "kernel_size must be odd, not 4"),
        ("gaussian_blur", {"kernel_size": 0}, "kernel_size must be at least 1"),
        ("gaussian_blur", {"kernel_size": 2003}, "kernel_size must be at most 2001"),
        ("gaussian_blur", {"sigma": 0}, "sigma must be positive"),
        ("gaussian_blur", {"sigma": (2, 1)}, "sigma must give a range"),
        ("gaussian_blur", {"p": 2}, "p must be from 0 to 1"),
        ("normalize", {"dtype": "float64"}, "dtype must be float32, .* not float64"),
        ("normalize", {"std": 1e-6, "dtype": "float16"}, "a mean .* float16 cannot hold"),
    ],
)
def test_a_wrong_argument_is_named(stage, options, message):
    with pytest.raises(hr.Error, match=f"{stage}: {message}"):
        getattr(hr.range(1), stage)(**options)


@pytest.mark.parametrize("stage", ["random_grayscale", "solarize"])
def test_an_image_with_alpha_is_refused_whatever_is_drawn(stage):
    flipped = copies(np.zeros((2, 2, 4), np.uint8)).random_flip()
    with pytest.raises(hr.DataError, match=f"{stage}.* 1 or 3 channels"):
        read(getattr(flipped, stage)(p=0))
