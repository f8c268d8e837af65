"""decode_image(reduce=True), against exact decoding."""

import numpy as np
import pytest
from PIL import Image

import headrace as hr
from image_files import saved
from support import read


def waves(height=203, width=261):
    """Smooth, and steep enough that a shift by half a pixel shows."""
    y, x = np.mgrid[:height, :width]
    gray = 128 + 60 * np.sin(x / 9) + 60 * np.sin(y / 8)
    return Image.fromarray(np.stack([gray, gray * 0.8, gray * 0.6 + 40], -1).astype(np.uint8))


def both(file, stages, count=12, **options):
    files = hr.from_arrays([file] * count)
    return [
        np.stack(read(stages(files.decode_image(reduce=reduce, **options)))).astype(float)
        for reduce in (False, True)
    ]


def shift(exact, reduced, axis):
    """In pixels of the result, for each image."""
    inside = np.s_[:, 2:-2, 2:-2]
    slope = np.gradient(exact, axis=axis)[inside]
    return ((reduced - exact)[inside] * slope).sum((1, 2, 3)) / (slope**2).sum((1, 2, 3))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("options", [{}, {"progressive": True, "subsampling": 0}])
def test_the_picture_stays_in_place(orientation, options):
    exif = Image.Exif()
    exif[0x112] = orientation
    exact, reduced = both(
        saved(waves(), "JPEG", quality=95, exif=exif, **options),
        lambda d: d.random_flip().random_resized_crop(None, 32, scale=(0.2, 1)).random_flip(),
        exif_orientation=True,
    )
    errors = np.abs(reduced - exact).mean((1, 2, 3))
    assert errors.min() > 0 and errors.max() < 2.5
    assert max(np.abs(shift(exact, reduced, axis)).max() for axis in (1, 2)) < 0.05


@pytest.mark.parametrize(("format", "size"), [("JPEG", 102), ("PNG", 20), ("WEBP", 20)])
def test_other_formats_and_large_results_are_exact(format, size):
    exact, reduced = both(saved(waves(), format), lambda d: d.resize(None, size), 1)
    np.testing.assert_array_equal(reduced, exact)


def test_a_cache_after_the_resize_changes_no_batch(tmp_path):
    files = hr.from_arrays([saved(waves(), "JPEG")] * 3)
    resized = files.decode_image(reduce=True).resize(None, 90)
    cached = resized.cache(tmp_path).random_resized_crop(None, 8)
    np.testing.assert_array_equal(read(cached), read(resized.random_resized_crop(None, 8)))


@pytest.mark.parametrize(
    "stages",
    [
        lambda d, folder: d.center_crop("image", 8),
        lambda d, folder: d.map(dict).resize("image", 8),
        lambda d, folder: d.cache(folder).resize("image", 8),
        lambda d, folder: d.color_jitter("image", 0.1).resize("image", 8),
        lambda d, folder: d.pad_image("image", 1).resize("image", 8),
        lambda d, folder: d.resize("image", 8, interpolation="nearest"),
        lambda d, folder: d.resize("image", 8, into="small"),
        lambda d, folder: d.skip_errors(),
    ],
)
def test_it_is_refused_where_it_could_have_no_effect(stages, tmp_path):
    files = hr.from_arrays({"image": [saved(waves(), "JPEG")]})
    with pytest.raises(hr.InvalidArgument, match="reduce=True needs"):
        read(stages(files.decode_image("image", reduce=True), tmp_path))


def test_damage_is_still_found():
    file = saved(waves(), "JPEG", quality=95)
    with pytest.raises(hr.DataError, match="truncated JPEG"):
        read(hr.from_arrays([file[:-900]]).decode_image(reduce=True).resize(None, 20))
    holed = hr.from_arrays([file[:-900] + b"\xff\xd9"])
    assert read(holed.decode_image(reduce=True).resize(None, 20))[0].shape == (20, 25, 3)
    with pytest.raises(hr.DataError, match="damaged JPEG"):
        read(holed.decode_image(reduce=True, strict=True).resize(None, 20))
