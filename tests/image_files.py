"""Files of each kind in each image format, for tests and as the fuzzer's seeds.

`python tests/image_files.py fuzz/images` writes the seeds.
"""

import io
import itertools
import struct
import sys
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from support import picture


def saved(image, format, **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def by_tifffile(samples, **options):
    tifffile.imwrite(file := io.BytesIO(), samples, metadata=None, **options)
    return file.getvalue()


def bmp(size, bits, data, *, compression=0, table=b"", header_bytes=40, top_down=False):
    """`table` has the palette or the masks. Pillow writes few of the layouts that it reads."""
    width, height = size
    if header_bytes == 12:
        header = struct.pack("<I4H", 12, width, height, 1, bits) + table
    else:
        colours = len(table) // 4 if bits <= 8 else 0
        fields = (width, -height if top_down else height, 1, bits, compression, 0, 0, 0, colours, 0)
        header = struct.pack("<IiiHH6I", header_bytes, *fields) + table
        header = header.ljust(header_bytes, b"\0")
    start = 14 + len(header)
    return b"BM" + struct.pack("<III", start + len(data), 0, start) + header + data


def runs(indices, bits):
    """Each row is some literal pixels, a move over two, and runs."""
    data = b""
    for y, row in enumerate(indices):
        count = 3 + y % 4
        literal = np.packbits(row[:count, None] >> np.arange(bits)[::-1] & 1).tobytes()
        data += bytes([0, count]) + literal + bytes(len(literal) % 2) + bytes([0, 2, 2, 0])
        for pair, same in itertools.groupby(row[count + 2 :] // 4):
            data += bytes([len([*same]), pair * 4 if bits == 8 else pair * 17 + 1])
        data += b"\0\0"
    return data + b"\0\1"


def bmp_kinds(photo, rng):
    width, height = photo.size

    def noise(bits, **options):
        return bmp(photo.size, bits, rng.bytes((width * bits + 31) // 32 * 4 * height), **options)

    def masked(bits, *masks, **options):
        return noise(bits, compression=3, table=struct.pack(f"<{len(masks)}I", *masks), **options)

    kinds = {mode: saved(photo.convert(mode), "BMP") for mode in ("1", "L", "P", "RGB", "RGBA")}
    for bits, compression in (8, 1), (4, 2):
        coded = runs(np.asarray(photo.convert("L")) >> 8 - bits, bits)
        table = rng.bytes(4 << bits)
        kinds[f"RLE{bits}"] = bmp(photo.size, bits, coded, compression=compression, table=table)
    return kinds | {
        "two colours": noise(1, table=rng.bytes(8)),
        "4 bits": noise(4, table=rng.bytes(64)),
        "short palette": noise(8, table=rng.bytes(400)),
        "OS2": noise(4, table=rng.bytes(48), header_bytes=12),
        "top down": noise(24, top_down=True),
        "555": noise(16),
        "565": masked(16, 0xF800, 0x7E0, 0x1F),
        "V5 with alpha first": masked(32, 255 << 24, 255 << 16, 255 << 8, 255, header_bytes=124),
    }


def gif_kinds(photo):
    width, height = photo.size
    few = photo.quantize(13)
    clear = saved(few, "GIF", transparency=5)
    frame = b",\0\0\0\0" + struct.pack("<HH", width, height)

    def placed(data, screen):
        moved = data.replace(frame, b",\2\0\3\0" + frame[5:], 1)
        return moved[:6] + struct.pack("<HH", *screen) + moved[10:]

    return {
        "interlaced": saved(photo, "GIF", interlace=True),
        "plain": saved(few, "GIF", interlace=False, comment=b"x" * 300),
        "gray": saved(photo.convert("L"), "GIF"),
        "1": saved(photo.convert("1"), "GIF"),
        "transparent": clear,
        "local palette": saved(few, "GIF", include_color_table=True),
        "frame within the screen": placed(saved(few, "GIF"), (width + 5, height + 4)),
        "frame beyond the screen": placed(clear, (3, 3)),
        "stray byte": clear.replace(frame, b"\0" + frame, 1),
        "animated": saved(photo, "GIF", save_all=True, append_images=[photo.rotate(90)], loop=0),
    }


def tiff_kinds(photo, translucent, rng):
    modes = ("1", "L", "LA", "P", "RGB", "CMYK")
    kinds = {mode: saved(photo.convert(mode), "TIFF") for mode in modes}
    for name in "tiff_lzw", "tiff_adobe_deflate", "packbits", "lzma", "zstd":
        kinds[name] = saved(photo, "TIFF", compression=name, strip_size=2000)
    for name in "group3", "group4":
        kinds[name] = saved(photo.convert("1"), "TIFF", compression=name)
    for mode in "L", "RGB", "YCbCr", "CMYK":
        kinds[f"JPEG {mode}"] = saved(photo.convert(mode), "TIFF", compression="jpeg")
    rgb, rgba = np.asarray(photo), np.asarray(translucent)
    deep = rgb.astype(np.uint16) * 256 + rng.integers(0, 256, rgb.shape, np.uint16)
    planes = np.moveaxis(rgba, 2, 0)
    colours = {"photometric": "rgb"}
    return kinds | {
        "RGBA": saved(translucent, "TIFF"),
        "YCbCr": saved(photo.convert("YCbCr"), "TIFF", compression="tiff_lzw"),
        "pages": saved(photo, "TIFF", save_all=True, append_images=[photo.rotate(90)]),
        "BigTIFF": by_tifffile(rgb, bigtiff=True, **colours),
        "white is zero": by_tifffile(rgb[..., 0], photometric="miniswhite"),
        "premultiplied": by_tifffile(rgba, extrasamples=["assocalpha"], **colours),
        "tiles": by_tifffile(rgb, tile=(16, 32), compression="zlib", **colours),
        "planes": by_tifffile(planes, planarconfig="separate", rowsperstrip=5, **colours),
        "tiled planes": by_tifffile(planes[:3], planarconfig="separate", tile=(16, 16), **colours),
        "16 bits": by_tifffile(deep, compression="zlib", predictor=True, **colours),
        "16 bits big-endian": by_tifffile(deep, byteorder=">", **colours),
        "16-bit gray": by_tifffile(deep[..., 0]),
        "16-bit CMYK": by_tifffile(np.dstack([deep, deep[::-1, :, 0]]), photometric="separated"),
    }


def pnm_kinds(photo, rng):
    def noise(kind, top):
        samples = rng.integers(0, top + 1, photo.width * photo.height * (3 if kind % 3 == 0 else 1))
        header = f"P{kind}\r\n# 1 2\n{photo.width}\t{photo.height} #\n"
        header += "" if kind == 1 else f"{top}\n"
        if kind > 3:
            return header.encode() + samples.astype(">u2" if top > 255 else "u1").tobytes()
        return (header + ("" if kind == 1 else " \n").join(map(str, samples)) + "\n").encode()

    kinds = {mode: saved(photo.convert(mode), "PPM") for mode in ("1", "L", "RGB")}
    others = [(1, 1), *itertools.product((2, 3, 5, 6), (6, 1023, 65535))]
    return kinds | {f"P{kind} to {top}": noise(kind, top) for kind, top in others}


def avif_kinds(photo, translucent):
    def avif(image, **options):
        return saved(image, "AVIF", speed=10, max_threads=1, **options)

    return {
        "420": avif(photo),
        "422": avif(photo, subsampling="4:2:2"),
        "444 limited": avif(photo, subsampling="4:4:4", range="limited"),
        "gray": avif(photo, subsampling="4:0:0"),
        "alpha": avif(translucent),
        "animated": avif(photo, save_all=True, append_images=[photo.rotate(90)]),
    }


def kinds(height, width):
    """By name. The width is at least 9."""
    rng = np.random.default_rng(0)
    photo = picture(0, height, width)
    translucent = photo.copy()
    translucent.putalpha(picture(1, height, width).convert("L"))
    inset = Image.new("RGBA", photo.size)
    inset.paste(photo.crop((2, 2, 7, 6)), (4, 2))
    frames = {"save_all": True, "append_images": [photo.rotate(90)]}
    formats = {
        "BMP": bmp_kinds(photo, rng),
        "GIF": gif_kinds(photo),
        "TIFF": tiff_kinds(photo, translucent, rng),
        "PNM": pnm_kinds(photo, rng),
        "AVIF": avif_kinds(photo, translucent),
        "WebP": {
            "animated": saved(photo, "WEBP", **frames),
            "animated with alpha": saved(translucent, "WEBP", lossless=True, **frames),
            "animated from a part": saved(inset, "WEBP", lossless=True, **frames),
        },
        "PNG": {
            "animated with alpha": saved(translucent, "PNG", **frames),
            "animated after a poster": saved(photo, "PNG", default_image=True, **frames),
        },
    }
    return {
        f"{format} {kind}": data for format in formats for kind, data in formats[format].items()
    }


SEEDS = (
    *("BMP 1", "BMP RLE4", "BMP OS2", "BMP 565", "GIF transparent", "GIF local palette"),
    *("TIFF P", "TIFF tiff_lzw", "TIFF group4", "TIFF JPEG YCbCr", "TIFF YCbCr", "TIFF 16 bits"),
    *("TIFF tiled planes", "TIFF premultiplied", "PNM 1", "PNM P1 to 1", "PNM P2 to 6"),
    *("PNM P6 to 1023", "AVIF alpha", "AVIF animated", "WebP animated from a part"),
)

if __name__ == "__main__":
    files = kinds(7, 10)
    for name in SEEDS:
        Path(sys.argv[1], name.lower().replace(" ", "_")).write_bytes(files[name])
