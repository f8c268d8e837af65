"""What `test_kernels.py` computes, for the ops of pipelines of images."""

import io

import numpy as np
import tensorflow as tf
from kernel_support import ANY, F32, F64, I32, I64, INTS, NUMBERS, case, each
from PIL import Image

U8 = np.uint8
ACCURATE = {"dct_method": "INTEGER_ACCURATE"}


def picture(b, mode, file_format, **options):
    image = Image.fromarray(b.below(256, (9, 12, 4), U8)).resize((53, 37))
    image = image.convert("RGB").convert(mode) if mode in ("P", "CMYK") else image.convert(mode)
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return file.getvalue()


def jpegs(b):
    settings = [{}, {"subsampling": 0}, {"progressive": True}, {"comment": b"\xff\xc0" * 9}]
    return [picture(b, "L", "JPEG"), *(picture(b, "RGB", "JPEG", **each) for each in settings)]


@case("DecodeJpeg")
def decode_jpeg(b):
    yield [b(file, channels=channels, **ACCURATE) for file, channels in each(jpegs(b), (0, 3))]
    yield b(picture(b, "L", "JPEG"), channels=1, **ACCURATE), b(picture(b, "RGB", "PNG"))
    yield b(picture(b, "RGB", "JPEG")[:-200] + b"\xff\xd9", **ACCURATE)  # It lacks some blocks.


@case("DecodeAndCropJpeg")
def decode_and_crop(b):
    # TensorFlow's own crop differs from its whole image near the sides, and ours does not.
    file = picture(b, "RGB", "JPEG", subsampling=0)
    boxes = [[0, 0, 37, 53], [36, 52, 1, 1], [5, 17, 20, 30]]
    yield [b(file, box, channels=channels, **ACCURATE) for box, channels in each(boxes, (0, 3))]


@case("ExtractJpegShape")
def jpeg_shape(b):
    files = [*jpegs(b), picture(b, "CMYK", "JPEG")]
    yield [b(file, output_type=dtype) for file, dtype in each(files, INTS)]


@case("DecodePng DecodeImage")
def decode_png(b):
    files = [picture(b, mode, "PNG") for mode in ("1", "L", "LA", "P", "RGB", "RGBA")]
    files.append(picture(b, "P", "PNG", transparency=0))
    yield [b(file, channels=channels) for file, channels in each(files, (0, 3))]
    # TensorFlow gives an image of one bit an alpha of 1, not 255.
    yield [b(file, channels=4) for file in files[1:]]
    yield [b(file, channels=1) for file in files[:3]]
    if b.name == "DecodeImage":
        yield [b(file, dtype=F32, expand_animations=False) for file in files]


@case("SampleDistortedBoundingBoxV2 StatelessSampleDistortedBoundingBox")
def sample_box(b):
    objects = F32([[[0.1, 0.2, 0.5, 0.9], [0.6, 0.6, 0.6, 0.7], [0.7, 0.1, 1, 0.3]]])
    settings = [
        (np.zeros((1, 0, 4), F32), 0, {"use_image_if_no_bounding_boxes": True}),
        (objects, 0.1, {"area_range": [0.08, 1], "aspect_ratio_range": [0.75, 4 / 3]}),
        (objects, 1, {"max_attempts": 3, "area_range": [0.3, 0.31]}),
    ]
    sizes = [I32([375, 500, 3]), I64([1000, 33, 1]), I32([1, 1, 3]), I32([5, 7, 3])]
    rows = list(each(sizes, settings))
    if b.name.startswith("Stateless"):
        yield [b(s, o, F32(c), b.random(2, I64), **attrs) for s, (o, c, attrs) in rows]
    else:
        yield from [[b(s, o, F32(c), seed=3, seed2=4, **attrs) for s, (o, c, attrs) in rows]] * 10


@case("ResizeBilinear ResizeNearestNeighbor")
def resize(b):
    grids = [{}, {"half_pixel_centers": True}, {"align_corners": True}]
    changes = [
        ((2, 13, 17, 3), [5, 40]),
        ((1, 6, 50, 1), [19, 7]),
        ((1, 4, 4, 4), [4, 4]),
        ((1, 1, 1, 3), [2, 3]),
        ((1, 5, 6, 7), [1, 4]),
        ((0, 2, 2, 2), [3, 3]),
    ]
    rows = [*each(changes, (U8, F32), grids), *each(changes[:1], (I32, F64), grids[:1])]
    yield [b(b.below(256, shape, t), size, **grid) for (shape, size), t, grid in rows]


@case("AdjustContrastv2 AdjustSaturation AdjustHue")
def adjust_colors(b):
    amounts = (-0.9, 0, 0.3, 1) if b.name == "AdjustHue" else (0, 0.6, 1.7)
    images = [b.rng.random((2, 5, 7, 3), F32), b.below(3, (9, 9, 3), F32) / 2]
    yield [b(image, F32(amount)) for image, amount in each(images, amounts)]


@case("ReverseV2")
def reverse(b):
    rows = [((), []), ((2, 0), [0, 1]), ((4, 5, 3), [1]), ((4, 5, 3), [0]), ((2, 5, 3), [-1, 0])]
    yield [b(b.random(shape, t), axes) for (shape, axes), t in each(rows, ANY)]


@case("PadV2")
def pad(b):
    rows = [((3,), [[0, 2]]), ((0, 2), [[1, 1], [0, 0]]), ((2, 4, 3), [[1, 0], [2, 1], [0, 0]])]
    yield [b(b.random(s, t), sides, b.random((), t)) for (s, sides), t in each(rows, ANY)]


@case("ClipByValue")
def clip(b):
    yield [b(b.random(shape, t), t(-1), t(2)) for shape, t in each([(), (0,), (3, 5)], NUMBERS)]
    yield b(b.random(9), -abs(b.random(9)), abs(b.random(9)))


@case("RandomShuffle")
def shuffle(b):
    shapes = [(), (0,), (1,), (5,), (38, 2)]
    yield from [[b(b.random(s, t), seed=5, seed2=6) for s, t in each(shapes, (F32, bytes))]] * 3


@case("StatelessRandomUniformIntV2 StatelessRandomUniformFullIntV2")
def stateless_ints(b):
    source = (*b.op("StatelessRandomGetKeyCounter", b.random(2, I64)), 3)
    if "Full" in b.name:
        yield [b([7, 3], *source, dtype=t) for t in (*INTS, np.uint32, np.uint64)]
    else:
        yield [b([7, 3], *source, t(-5), t(1000)) for t in INTS]


@case("Cast Sub RealDiv ReverseV2 ResizeBilinear ArgMax", together=True)
def image_recipes(b):
    image = b.fed(b.below(256, (30, 41, 3), U8))
    image.set_shape([None, None, 3])
    reals = tf.cast(image, F32)
    seed = b.fed([1, 2])
    path = tf.ensure_shape(b.fed(b"data/dog/1.jpg"), [])
    yield [
        (reals - [123.7, 116.3, 103.5]) / F32([[[58.4, 57.1, 57.4]]]),
        F32([1, 2, 3]) - reals,
        reals > b.fed(b.below(256, (1, 1, 1, 3), F32)),
        tf.cast(reals, U8),
        tf.image.convert_image_dtype(reals / 200, U8, saturate=True),
        tf.image.per_image_standardization(image),
        tf.image.central_crop(image, 0.7),
        tf.image.resize_with_pad(image, 20, 20),
        tf.image.rot90(image),
        tf.image.random_crop(image, [9, 9, 3], seed=1),
        tf.image.stateless_random_crop(image, [9, 9, 3], seed),
        [tf.image.stateless_random_flip_left_right(image, seed + i) for i in range(4)],
        tf.argmax(tf.equal(tf.strings.split(path, "/")[-2], ["cat", "dog", "eel"])),
    ]
