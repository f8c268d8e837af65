"""Mask files decode to the numbers that they store."""

import numpy as np
import pytest
from PIL import Image, ImageOps

import headrace as hr
from image_files import by_tifffile, kinds, saved
from mask_support import noise, one
from support import read
from test_image_kinds import chunk, opened, png

# Pillow gives these another form, and other tests say what ours is.
UNLIKE_PILLOW = ("AVIF", "WebP", "16 bits", "16-bit CMYK", "premultiplied", "YCbCr", "alpha first")
UNLIKE_PILLOW += ("to 6", "to 1023", "P3 to", "P6 to")


def decoded(file, **options):
    return one(file, lambda d: d.decode_mask(**options))


def assert_same(ours, wanted):
    assert (ours.dtype, ours.shape) == (wanted.dtype, wanted.shape)
    assert np.array_equal(ours, wanted)
    assert ours.dtype != bool or ours.view(np.uint8).max() <= 1


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize(
    ("colour_type", "channels", "depths"),
    [
        (0, 1, (1, 2, 4, 8, 16)),
        (3, 1, (1, 2, 4, 8)),
        (2, 3, (8, 16)),
        (4, 2, (8, 16)),
        (6, 4, (8, 16)),
    ],
)
def test_every_kind_of_png(colour_type, channels, depths, interlaced):
    rng = np.random.default_rng(colour_type)
    for bits in depths:
        values = rng.integers(0, 1 << bits, (11, 13, channels))
        palette = (
            chunk(b"PLTE", rng.bytes(3 << bits)) + chunk(b"tRNS", b"\0")
            if colour_type == 3
            else b""
        )
        file = png(values, colour_type, bits, interlaced, palette)
        pillow_cuts_it = bits == 16 and channels > 1
        wanted = values.astype("u2") if pillow_cuts_it else np.array(opened(file))
        assert_same(decoded(file), wanted)


def test_other_formats_are_read_as_pillow_reads_them():
    files = {n: f for n, f in kinds(13, 17).items() if not any(s in n for s in UNLIKE_PILLOW)}
    files |= {
        mode: saved(Image.fromarray(noise(13, 17)).convert(mode), "JPEG") for mode in ("L", "RGB")
    }
    ours = read(hr.from_indexable([*files.values()]).decode_mask(), workers=0)
    assert len(ours) > 50
    for (name, file), mask in zip(files.items(), ours, strict=True):
        wanted = np.array(opened(file))
        assert np.array_equal(mask, wanted), name
        assert mask.dtype == wanted.dtype or (mask.dtype, wanted.dtype) == ("u2", "i4"), name


@pytest.mark.parametrize("dtype", ["i1", "u2", "i2", "u4", "i4", "i8", "f4", "f8"])
def test_a_tiff_keeps_its_type(dtype):
    values = np.random.default_rng(0).integers(-30_000, 30_000, (19, 21, 3)).astype(dtype)
    gray, planes = values[..., 0], values.transpose(2, 0, 1)
    assert_same(decoded(by_tifffile(gray, byteorder=">", compression="zlib")), gray)
    assert_same(decoded(by_tifffile(values, photometric="rgb", tile=(16, 16))), values)
    assert_same(decoded(by_tifffile(planes, photometric="rgb", planarconfig="separate")), values)


def test_a_pgm_is_not_scaled_to_its_greatest_value():
    assert_same(decoded(b"P2 3 1 20 0 7 20\n"), np.uint8([[0, 7, 20]]))
    assert_same(decoded(b"P5 2 1 1023\n\0\7\3\xff"), np.uint16([[7, 1023]]))


@pytest.mark.parametrize("orientation", [3, 6])
def test_a_mask_belongs_to_the_upright_image(orientation):
    (exif := Image.Exif())[0x112] = orientation
    pixels = noise(6, 9)
    image = saved(Image.fromarray(pixels), "PNG", exif=exif)
    upright = np.array(ImageOps.exif_transpose(opened(image)))[..., 0].astype("u2")
    tagged = saved(Image.fromarray(pixels[..., 0].astype("u2")), "PNG", exif=exif)
    sample = {"image": image, "tagged": tagged, "plain": saved(Image.fromarray(upright), "PNG")}
    dataset = hr.from_indexable([sample]).decode_image("image", exif_orientation=True)
    [result] = read(dataset.random_flip("image", 0, masks=["tagged", "plain"]), workers=0)
    assert_same(result["tagged"], upright)
    assert_same(result["plain"], upright)
    assert_same(decoded(tagged, exif_orientation=True), upright)
    assert np.array_equal(decoded(tagged), pixels[..., 0])


def test_into_keeps_the_file():
    file = saved(Image.fromarray(ids := noise(4, 5)[..., 0]), "PNG")
    sample = one({"png": file}, lambda d: d.decode_mask("png", into="mask"))
    assert sample["png"] == file
    assert_same(sample["mask"], ids)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (b"", "the file is empty"),
        (b"P5 900000 900000 255\n", "900000 high and 900000 wide is too large.*max_pixels"),
        (b"P5 4 4 65535\n" + bytes(31), "truncated PGM"),
        (saved(Image.fromarray(noise(64, 64)), "JPEG")[:-400] + b"\xff\xd9", "JPEG"),
        (by_tifffile(np.zeros((4, 4), "c8")), "a TIFF with 1 samples of 64 bits"),
        (np.zeros((4, 4)), "expected the bytes of a mask's file"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_an_error(file, message):
    with pytest.raises(hr.DataError, match=f"decode_mask failed on sample 0.*{message}"):
        decoded(file)
