"""Each kind of image file, and EXIF orientation, against Pillow."""

import io
import itertools
import random
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

import headrace as hr
from support import picture, read
from test_images import difference, encode

PHOTO = picture(0, 67, 101)
GRAY, RGB, PALETTE, GRAY_ALPHA, RGBA = 0, 2, 3, 4, 6
# The first row and column of each pass over an interlaced PNG, and its steps down and across.
ADAM7 = [
    (0, 0, 8, 8),
    (0, 4, 8, 8),
    (4, 0, 8, 4),
    (0, 2, 4, 4),
    (2, 0, 4, 2),
    (0, 1, 2, 2),
    (1, 0, 2, 1),
]


def opened(data):
    return Image.open(io.BytesIO(data))


def decode(files, **options):
    return hr.from_arrays(list(files)).decode_image(**options)


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(samples, color_type, depth, interlaced, chunks):
    """Pillow writes neither interlaced files nor most depths."""
    rows = b""
    for top, left, down, across in ADAM7 if interlaced else [(0, 0, 1, 1)]:
        for row in samples[top::down, left::across]:
            bits = row.reshape(-1, 1) >> np.arange(depth)[::-1] & 1
            rows += b"\0" + np.packbits(bits).tobytes()
    header = struct.pack(">II5B", *samples.shape[1::-1], depth, color_type, 0, 0, interlaced)
    image = chunk(b"IDAT", zlib.compress(rows))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunks + image + chunk(b"IEND", b"")


def ycck(image):
    """Pillow stores four channels inverted, and the Adobe marker says what they mean."""
    stored = np.asarray(ImageOps.invert(image).convert("YCbCr"))
    inks = Image.frombytes("CMYK", image.size, np.pad(~stored, [(0, 0), (0, 0), (0, 1)]).tobytes())
    data = bytearray(encode(inks, quality=100))
    data[data.index(b"Adobe") + 11] = 2
    return bytes(data)


def without_adobe_marker(data):
    start = data.index(b"Adobe") - 4
    return data[:start] + data[start + 16 :]


def translucent():
    image = PHOTO.copy()
    image.putalpha(picture(1, 67, 101).convert("L"))
    return image


def inks():
    return Image.merge("CMYK", [*PHOTO.split(), picture(1, 67, 101).convert("L")])


KINDS = {
    "4:2:2 JPEG": lambda: encode(PHOTO, subsampling=1),
    "JPEG with restarts": lambda: encode(PHOTO, restart_marker_blocks=3),
    "JPEG stored as RGB": lambda: encode(PHOTO, keep_rgb=True),
    "JPEG with a second picture": lambda: encode(
        PHOTO, "MPO", save_all=True, append_images=[PHOTO.rotate(90)]
    ),
    "progressive gray JPEG": lambda: encode(PHOTO.convert("L"), progressive=True),
    "CMYK JPEG with black": lambda: encode(inks()),
    "progressive CMYK JPEG": lambda: encode(inks(), progressive=True),
    "CMYK JPEG without Adobe's marker": lambda: without_adobe_marker(encode(inks())),
    "YCCK JPEG": lambda: ycck(PHOTO),
    "animated PNG": lambda: encode(PHOTO, "PNG", save_all=True, append_images=[PHOTO.rotate(90)]),
    "lossless WebP": lambda: encode(PHOTO, "WEBP", lossless=True),
    "lossy WebP with alpha": lambda: encode(translucent(), "WEBP"),
    "lossless WebP with alpha": lambda: encode(translucent(), "WEBP", lossless=True),
}


@pytest.mark.parametrize("kind", KINDS)
def test_decoding_matches_pillow(kind):
    data = KINDS[kind]()
    reference = opened(data).convert("RGB")
    assert difference(read(decode([data]))[0], reference) <= 1
    assert difference(read(decode([data], channels=1))[0][..., 0], reference.convert("L")) <= 1


def test_ycck_gives_the_colours_that_were_encoded():
    assert difference(read(decode([ycck(PHOTO)]))[0], PHOTO) <= 6


@pytest.mark.parametrize(
    ("color_type", "channels", "depths"),
    [
        (GRAY, 1, (1, 2, 4, 8, 16)),
        (PALETTE, 1, (1, 2, 4, 8)),
        (GRAY_ALPHA, 2, (8, 16)),
        (RGB, 3, (8, 16)),
        (RGBA, 4, (8, 16)),
    ],
)
def test_every_png_layout_matches_pillow(color_type, channels, depths):
    rng = np.random.default_rng(color_type)
    files = {}
    for depth, interlaced, transparent in itertools.product(depths, (0, 1), (0, 1)):
        samples = rng.integers(0, 1 << depth, (13, 19, channels))
        chunks = chunk(b"PLTE", rng.bytes(3 << depth)) if color_type == PALETTE else b""
        if transparent and color_type == PALETTE:
            chunks += chunk(b"tRNS", rng.bytes(1 << depth))
        elif transparent and color_type in (GRAY, RGB):
            chunks += chunk(b"tRNS", samples[0, 0].astype(">u2").tobytes())
        files[depth, interlaced, transparent] = png(samples, color_type, depth, interlaced, chunks)

    colours, grays = (read(decode(files.values(), channels=count)) for count in (3, 1))
    for (layout, data), colour, gray in zip(files.items(), colours, grays, strict=True):
        reference = opened(data)
        if reference.mode == "I;16":  # Which Pillow's convert() would clip at 255.
            reference = Image.fromarray((np.asarray(reference) >> 8).astype(np.uint8))
        reference = reference.convert("RGBA").convert("RGB")
        assert difference(colour, reference) == 0, layout
        assert difference(gray[..., 0], reference.convert("L")) == 0, layout


def test_a_files_name_does_not_say_what_it_is(tmp_path):
    for name, format in {"a.JPEG": "PNG", "b.png": "WEBP", "c.webp": "JPEG"}.items():
        PHOTO.save(tmp_path / name, format)
    samples = read(hr.image_folder(tmp_path).decode_image("image"))
    for sample, path in zip(samples, sorted(tmp_path.iterdir()), strict=True):
        assert difference(sample["image"], opened(path.read_bytes())) <= 1


OTHER_FILES = {
    "PDF": lambda: encode(PHOTO, "PDF"),
    "JPEG 2000": lambda: encode(PHOTO, "JPEG2000"),
    "JPEG XL": lambda: b"\0\0\0\x0cJXL \r\n\x87\n",
    "HEIC": lambda: b"\0\0\0\x18ftypmif1\0\0\0\0mif1heic",
    "an HTML page": lambda: b"\n<!DOCTYPE html>\n<title>404</title>",
    "an SVG drawing": lambda: b'<?xml version="1.0"?>\n<svg/>',
    "an XML document": lambda: b'<?xml version="1.0"?>\n<Error>AccessDenied</Error>',
    "a Git LFS pointer": lambda: b"version https://git-lfs.github.com/spec/v1\n",
    "empty": lambda: b"",
}


@pytest.mark.parametrize("kind", OTHER_FILES)
def test_another_kind_of_file_is_named(kind):
    with pytest.raises(hr.DataError, match=f"sample 0.*{kind}"):
        read(decode([OTHER_FILES[kind]()]))


def test_unreadable_images_can_be_skipped():
    good = encode(PHOTO)
    files = [good, b"<html>", good[:-99], good, b"", good]
    dataset = hr.from_arrays({"image": files, "n": np.arange(6)}).decode_image("image")
    dataset = dataset.resize("image", (8, 8)).skip_errors(max_fraction=1).batch(6)
    [batch] = read(dataset)
    assert batch["n"].tolist() == [0, 3, 5]
    assert (batch["image"] == read(decode([good]).resize(None, (8, 8)))[0]).all()


def exif(orientation, order="<", kind=3, count=1):
    """A directory with the camera's make and the orientation."""
    value = struct.pack(order + ("I" if kind == 4 else "Hxx"), orientation)
    entries = struct.pack(f"{order}HHI4sHHI", 0x10F, 2, 4, b"abc", 0x112, kind, count) + value
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, 2)
    return b"Exif\0\0" + start + entries + bytes(4)


def upright(data, mode="RGB"):
    return ImageOps.exif_transpose(opened(data)).convert(mode)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_exif_orientation_matches_pillow(format):
    cases = list(itertools.product(range(1, 9), "<>", (3, 4)))
    files = [encode(PHOTO, format, exif=exif(*case)) for case in cases]
    colours, grays = (read(decode(files, channels=n, exif_orientation=True)) for n in (3, 1))
    for case, data, colour, gray in zip(cases, files, colours, grays, strict=True):
        assert difference(colour, upright(data)) <= 1, case
        assert difference(gray[..., 0], upright(data, "L")) <= 1, case
    assert len({colour.tobytes() for colour in colours}) == 8
    assert all((stored == colours[0]).all() for stored in read(decode(files)))


def test_exif_is_found_among_other_metadata():
    jpeg = encode(PHOTO, exif=exif(6))
    decoy = encode(picture(1, 8, 8), exif=exif(3))
    others = b"\xff\xe1\0\x06http" + b"\xff\xe2" + struct.pack(">H", len(decoy) + 2) + decoy
    plain = encode(PHOTO, "PNG")
    files = [
        jpeg[:2] + others + b"stray\xff" + jpeg[2:],
        plain[:-12] + chunk(b"eXIf", exif(6)[6:]) + plain[-12:],
        encode(translucent(), "WEBP", exif=exif(6), icc_profile=b"odd"),
    ]
    for data, ours in zip(files, read(decode(files, exif_orientation=True)), strict=True):
        assert ours.shape == (101, 67, 3)
        assert difference(ours, upright(data)) <= 1


@pytest.mark.parametrize(
    "stages",
    [
        lambda d: d.center_crop(None, (20, 31)),
        lambda d: d.center_crop(None, 80).random_flip(),
        lambda d: d.resize(None, 40).center_crop(None, 33).normalize(),
        lambda d: d.random_flip().random_resized_crop(None, (24, 17)).random_flip(),
    ],
)
def test_later_stages_see_the_upright_image(stages):
    cases = itertools.product(["JPEG", "PNG", "WEBP"], range(1, 9))
    files = [encode(PHOTO, format, exif=exif(orientation)) for format, orientation in cases]
    turned = [encode(Image.fromarray(p), "PNG") for p in read(decode(files, exif_orientation=True))]
    fused = read(stages(decode(files, exif_orientation=True)).repeat(3))
    for ours, expected in zip(fused, read(stages(decode(turned)).repeat(3)), strict=True):
        np.testing.assert_array_equal(ours, expected)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_malformed_exif_is_ignored(format):
    image = picture(2, 5, 9)
    good = exif(6)
    bad = [exif(0), exif(9), exif(6, kind=2), exif(6, count=7), good.replace(b"II", b"XX")]
    bad += [good[:10] + b"\xff" * 4 + good[14:], *(good[:cut] for cut in range(7, 40))]
    [stored] = read(decode([encode(image, format)]))
    files = [encode(image, format, exif=data) for data in bad]
    for data, ours in zip(bad, read(decode(files, exif_orientation=True)), strict=True):
        assert np.array_equal(ours, stored), data

    rng = random.Random(0)
    noisy = [bytes(rng.choice([b] * 9 + [rng.randrange(256)]) for b in good) for _ in range(200)]
    files = [encode(image, format, exif=good[:6] + data[6:]) for data in noisy]
    shapes = {ours.shape for ours in read(decode(files, exif_orientation=True))}
    assert shapes == {(5, 9, 3), (9, 5, 3)}
