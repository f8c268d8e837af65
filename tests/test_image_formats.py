"""BMP, GIF, TIFF, PPM, AVIF and animations, against Pillow."""

import io
import struct
import subprocess

import numpy as np
import pytest
from PIL import Image, ImageOps

import headrace as hr
from image_files import bmp, by_tifffile, kinds, saved
from support import picture, read
from test_image_kinds import decode, exif
from test_images import difference

FILES = kinds(37, 53)
PHOTO = picture(0, 37, 53)


def by_pillow(data, mode="RGB"):
    image = Image.open(io.BytesIO(data))
    if image.mode.startswith("I"):  # Which convert() would clip at 255.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image.convert("RGB").convert(mode)


@pytest.mark.parametrize("kind", FILES)
def test_decoding_matches_pillow(kind):
    data = FILES[kind]
    [colour], [gray] = (read(decode([data], channels=count, strict=True)) for count in (3, 1))
    assert difference(colour, by_pillow(data)) == 0
    assert difference(gray[..., 0], by_pillow(data, "L")) == 0


@pytest.mark.parametrize("channels", [1, 3])
def test_later_stages_see_the_same_pixels_when_they_are_fused(channels):
    whole = decode(FILES.values(), channels=channels)
    apart = read(whole.map(np.copy).random_resized_crop(None, 16).repeat(2))
    fused = read(whole.random_flip(p=0).random_resized_crop(None, 16).repeat(2))
    for name, ours, expected in zip([*FILES] * 2, fused, apart, strict=True):
        assert np.array_equal(ours, expected), name


def test_a_tiff_is_always_turned_as_in_pillow():
    images = [PHOTO, PHOTO.convert("YCbCr")]
    options = [{"tiffinfo": {274: n}, "compression": "tiff_lzw"} for n in range(1, 9)]
    files = [saved(image, "TIFF", **option) for image in images for option in options]
    for asked in False, True:
        images = read(decode(files, exif_orientation=asked))
        assert len({image.tobytes() for image in images[:8]}) == 8
        assert all(difference(images[i], by_pillow(files[i])) == 0 for i in range(8))
        assert all(difference(images[i], images[8 + i]) <= 4 for i in range(8))


def test_an_avif_is_turned_when_asked():
    files = [saved(PHOTO, "AVIF", exif=exif(n), speed=10) for n in range(1, 9)]
    stored, turned = (read(decode(files, exif_orientation=asked)) for asked in (False, True))
    assert len({image.tobytes() for image in turned}) == 8
    for data, as_stored, upright in zip(files, stored, turned, strict=True):
        assert difference(as_stored, by_pillow(data)) == 0
        assert difference(upright, ImageOps.exif_transpose(Image.open(io.BytesIO(data)))) == 0


def test_pixels_that_look_like_exif_turn_nothing():
    segment = b"\xff\xe1\0\x2e" + exif(6)
    data = b"P5 50 1 255\n" + segment.ljust(50, b"\0")
    assert read(decode([data], exif_orientation=True))[0].shape == (1, 50, 3)


def test_a_tiff_of_12_bits_keeps_the_upper_8():
    data = by_tifffile(np.array([[0xAB, 0xC1, 0x23]], np.uint8))
    for tag, kind, old, new in (256, 4, 3, 2), (258, 3, 8, 12):
        entry = struct.pack("<HHI", tag, kind, 1)
        data = data.replace(entry + bytes([old]), entry + bytes([new]))
    assert read(decode([data], channels=1))[0].tolist() == [[[0xAB], [0x12]]]


def with_compression(number):
    entry = struct.pack("<HHI", 259, 3, 1)
    return FILES["TIFF 1"].replace(entry + b"\1\0", entry + struct.pack("<H", number))


REFUSED = {
    "floating-point": lambda: saved(PHOTO.convert("F"), "TIFF"),
    "signed": lambda: saved(PHOTO.convert("I"), "TIFF"),
    "1 samples of 32 bits": lambda: by_tifffile(np.zeros((4, 4), np.uint32)),
    "5 samples of 8 bits": lambda: by_tifffile(
        np.zeros((4, 4, 5), np.uint8), photometric="minisblack", planarconfig="contig"
    ),
    "interpretation 8": lambda: saved(Image.new("LAB", (4, 4)), "TIFF"),
    "JBIG compression is not supported": lambda: with_compression(34661),
    "compression 4": lambda: bmp((4, 4), 24, saved(PHOTO, "JPEG"), compression=4),
    "a number is too large": lambda: b"P2 1 1 9 10\n",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_has_no_plain_pixels_is_refused_by_name(cause):
    with pytest.raises(hr.DataError, match=f"sample 0.*{cause}"):
        read(decode([REFUSED[cause]()]))


def accepted(files, **options):
    dataset = hr.from_arrays({"image": [*files.values()], "name": [*files]})
    return [
        sample["name"] for sample in read(dataset.decode_image("image", **options).skip_errors(1))
    ]


def test_max_pixels_holds_in_every_format():
    assert accepted(FILES, max_pixels=37 * 53 - 1) == []
    assert accepted(FILES, max_pixels=37 * 53) == [name for name in FILES if "screen" not in name]


def forged_tiff(tags, **options):
    data = by_tifffile(np.zeros((8, 8), np.uint8), compression="zlib", **options)
    for tag in tags:
        at = data.index(struct.pack("<HHI", tag, 4, 1)) + 8
        data = data[:at] + struct.pack("<I", 64_000) + data[at + 4 :]
    return data


@pytest.mark.parametrize(
    "data",
    [
        bmp((64_000, 64_000), 8, b"\0\1", compression=1, table=bytes(8)),
        b"GIF89a" + struct.pack("<HH", 64_000, 64_000) + FILES["GIF plain"][10:],
        b"P6 64000 64000 255 ",
        forged_tiff([256, 257, 278]),
        forged_tiff([322, 323], tile=(16, 16)),
    ],
    ids=["BMP", "GIF", "PPM", "TIFF", "TIFF tiles"],
)
def test_a_header_that_claims_too_much_is_refused(data):
    with pytest.raises(hr.DataError, match=r"64000 (high and|by) 64000.*max_pixels"):
        read(decode([data]))


def test_a_file_cut_within_its_first_image_is_refused():
    single = [name for name in FILES if "animated" not in name and "pages" not in name]
    assert accepted({name: FILES[name][: len(FILES[name]) * 2 // 3] for name in single}) == []
    assert accepted({name: data[:40] for name, data in FILES.items()}) == []


def test_a_folder_gives_them_by_extension_or_by_content(tmp_path):
    names = [
        "a.bmp",
        "b.GIF",
        "c.tif",
        "d.tiff",
        "e.ppm",
        "f.pgm",
        "g.pbm",
        "h.pnm",
        "i.avif",
        "j.apng",
    ]
    contents = [FILES[name] for name in FILES if not name.startswith("WebP")]
    for name in names:
        (tmp_path / name).write_bytes(name.encode())
    for number, data in enumerate(contents):
        (tmp_path / f"z{number:03}").write_bytes(data)
    (tmp_path / "notes").write_text("P1 is the first phase\nBMW\n")
    found = [sample["image"] for sample in read(hr.image_folder(tmp_path))]
    assert found == [*map(str.encode, names), *contents]


def test_the_module_does_not_load_the_codec_that_is_under_the_gpl():
    libraries = subprocess.check_output(["ldd", hr._core.__file__], text=True)
    assert "libavif" in libraries
    assert "libjbig" not in libraries
