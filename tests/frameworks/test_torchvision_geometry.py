"""Resizing, padding and cropping, against torchvision."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import InterpolationMode, v2

import headrace as hr
from support import picture, read


def ours(image, count=1):
    return hr.from_arrays(np.stack([np.asarray(image)] * count))


@pytest.mark.parametrize("shape", [(90, 120), (201, 37), (50, 333), (64, 64)])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "nearest-exact"])
def test_resize_with_max_size(shape, mode):
    image = picture(0, *shape)
    mode = InterpolationMode(mode)
    [result] = read(ours(image).resize(None, 48, interpolation=mode, max_size=71))
    resize = v2.Resize(48, mode, max_size=71)
    if mode == InterpolationMode.BICUBIC:  # Pillow's order of the axes depends on the shape.
        expected = resize(v2.functional.pil_to_tensor(image)).permute(1, 2, 0).numpy()
    else:
        expected = np.asarray(resize(image))
    assert result.shape == expected.shape
    assert np.abs(result.astype(int) - expected).max() <= 1


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize("padding", [None, 1, (2, 0), (1, 0, -1, 2)])
def test_random_crop_gives_the_same_crops(mode, padding):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (5, 4, 3), np.uint8))
    options = {"padding": padding, "pad_if_needed": True, "fill": (1, 2, 3), "padding_mode": mode}
    size = (6, 6)
    torch.manual_seed(0)
    crop = v2.RandomCrop(size, **options)
    crops = read(ours(image, 100).random_crop(None, size, **options))
    assert {each.tobytes() for each in crops} == {crop(image).tobytes() for _ in range(100)}
