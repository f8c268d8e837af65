import numpy as np
import pytest

import headrace as hr


@pytest.mark.parametrize("shape", [(5, 150, 3), (5, 7, 3), (5, 70, 1), (5, 70, 4), (2, 5, 70, 3)])
def test_images_and_clips_keep_their_values(shape):
    images = np.random.default_rng(0).integers(256, size=(3, *shape), dtype=np.uint8)
    batch = hr.from_arrays(images).to_channels_first().batch(3)[0]
    assert batch.dtype == np.uint8
    assert np.array_equal(batch, np.moveaxis(images, -1, -3))


def test_a_gray_image_gains_its_axis():
    images = np.arange(35, dtype=np.uint8).reshape(1, 5, 7)
    assert np.array_equal(hr.from_arrays(images).to_channels_first()[0], images)
