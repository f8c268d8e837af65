"""The colour stages, random_erase and mixup, against torchvision and timm."""

import random

import numpy as np
import pytest
import torch
from PIL import Image
from timm.data import Mixup
from timm.data.random_erasing import RandomErasing
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional

import headrace as hr
from support import read, run_script

IMAGE = np.random.default_rng(0).integers(0, 256, (45, 67, 3), np.uint8)
TENSOR = torch.from_numpy(IMAGE).permute(2, 0, 1)
SOURCE = hr.from_arrays(IMAGE[None])
DRAWS = 2000


@pytest.fixture(autouse=True)
def _seeded():
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


def differences(dataset, theirs):
    theirs = theirs.permute(1, 2, 0) if isinstance(theirs, torch.Tensor) else theirs
    return np.abs(read(dataset)[0].astype(int) - np.asarray(theirs))


def assert_same_distributions(ours, theirs):
    """Kolmogorov and Smirnov's test of each column, at a level of 1 in 10,000."""
    for one, other in zip(np.transpose(ours), np.transpose(theirs), strict=True):
        points = np.concatenate([one, other])
        below = [np.searchsorted(np.sort(x), points, "right") / len(x) for x in (one, other)]
        assert np.abs(below[0] - below[1]).max() < 2.23 * (1 / len(one) + 1 / len(other)) ** 0.5


def outline(covered):
    """The share that is covered, and the place and size of the box around that."""
    rows, columns = np.nonzero(np.asarray(covered))
    if len(rows) == 0:
        return [0] * 5
    return [len(rows), rows.min(), columns.min(), np.ptp(rows), np.ptp(columns)]


@pytest.mark.parametrize("factor", [0.213, 0.877, 1.391, 1.9])
@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation"])
def test_a_factor_is_within_a_level_of_both_backends(name, factor):
    ours = SOURCE.color_jitter(**{name: (factor, factor)})
    adjust = getattr(functional, f"adjust_{name}")
    assert differences(ours, adjust(TENSOR, factor)).max() <= 1
    assert differences(ours, adjust(Image.fromarray(IMAGE), factor)).max() <= 1


@pytest.mark.parametrize("shift", [-0.5, -0.17, -0.003, 0.1, 1 / 6, 0.5])
def test_hue_is_within_a_level(shift):
    ours = SOURCE.color_jitter(hue=(shift, shift))
    assert differences(ours, functional.adjust_hue(TENSOR, shift)).max() <= 1


def test_gray_and_solarize():
    gray = SOURCE.random_grayscale(p=1)
    assert differences(gray, v2.Grayscale(3)(TENSOR)).max() <= 1
    assert not differences(gray, v2.Grayscale(3)(Image.fromarray(IMAGE))).any()
    assert not differences(SOURCE.solarize(None, 192), functional.solarize(TENSOR, 192)).any()


@pytest.mark.parametrize("sigma", [0.1, 0.7, 2, 30])
@pytest.mark.parametrize("kernel", [(1, 1), (3, 3), (23, 23), (5, 9), (89, 1)])
def test_blur_has_torchvisions_pixels_but_for_near_ties(kernel, sigma):
    theirs = functional.gaussian_blur(TENSOR, list(kernel), [sigma, sigma])
    found = differences(SOURCE.gaussian_blur(None, kernel, sigma), theirs)
    assert found.max() <= 1
    assert found.mean() < 0.015


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32"])
def test_each_type_is_named_by_and_reaches_torch(name):
    [floats] = read(SOURCE.normalize(), output="torch")
    expected = floats.to(getattr(torch, name))
    [tensor] = read(SOURCE.normalize(dtype=getattr(torch, name)), output="torch")
    torch.testing.assert_close(tensor, expected, rtol=0, atol=0)


def test_each_type_is_named_by_and_reaches_jax(tmp_path):
    # JAX starts threads, after which other tests could not fork this process.
    script = """
        import jax.numpy as jnp, numpy as np, headrace as hr

        source = hr.from_arrays(np.arange(768, dtype=np.uint8).reshape(1, 16, 16, 3))
        [floats] = hr.Loader(source.normalize(), output="jax")
        for dtype in jnp.float16, jnp.bfloat16, jnp.float32:
            [array] = hr.Loader(source.normalize(dtype=dtype), output="jax")
            print(array.dtype, (array == floats.astype(dtype)).all())
    """
    assert run_script(tmp_path, script) == "float16 True\nbfloat16 True\nfloat32 True\n"


@pytest.mark.parametrize(
    ("options", "theirs"),
    [
        ({}, v2.RandomErasing()),
        (
            {"p": 1, "scale": (0.3, 0.9), "ratio": (1, 4)},
            v2.RandomErasing(1, (0.3, 0.9), (1, 4)),
        ),
        (
            {"p": 0.9, "scale": (0.02, 1 / 3), "ratio": (0.3, 1 / 0.3), "count": (1, 3)},
            RandomErasing(0.9, max_count=3, device="cpu"),
        ),
    ],
)
def test_erased_boxes_have_the_same_distribution(options, theirs):
    ones = np.ones((DRAWS, 24, 40), np.uint8)
    [ours] = read(hr.from_arrays(ones).random_erase(**options).batch(DRAWS))
    assert_same_distributions(
        [outline(image == 0) for image in ours],
        [outline(theirs(torch.ones(1, 24, 40))[0] == 0) for _ in range(DRAWS)],
    )


@pytest.mark.parametrize(
    ("options", "theirs"),
    [
        ({"alpha": 0.2, "cutmix_alpha": 0}, v2.MixUp(alpha=0.2, num_classes=2)),
        ({"alpha": 0, "cutmix_alpha": 2}, v2.CutMix(alpha=2.0, num_classes=2)),
        (
            {"p": 0.7, "cutmix_share": 0.3, "label_smoothing": 0.1},
            Mixup(0.8, 1.0, prob=0.7, switch_prob=0.3, label_smoothing=0.1, num_classes=2),
        ),
    ],
)
def test_mixes_have_the_same_distribution(options, theirs):
    labels = np.arange(2)
    images = np.ones((2, 1, 12, 20), np.float32) * labels[:, None, None, None].astype(np.float32)

    def measures(images, labels):
        image, share = np.asarray(images[0, 0]), float(labels[0, 0])
        is_cut = np.ptp(image) > 0
        return [round(share, 4), round(float(image.mean()), 4), *outline(image * is_cut)]

    ours = hr.from_arrays((images, labels)).repeat(DRAWS).batch(2).mixup(0, 1, 2, **options)
    assert_same_distributions(
        [measures(*batch) for batch in read(ours, workers=0)],
        [measures(*theirs(torch.tensor(images), torch.tensor(labels))) for _ in range(DRAWS)],
    )
