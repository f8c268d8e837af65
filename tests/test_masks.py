"""Masks move with their image."""

import numpy as np
import pytest
from PIL import Image

import headrace as hr
from image_files import saved
from mask_support import PAD_MODES, in_format, moved, noise, one, random_moves, run, scene
from support import plain, read

IMAGE = noise(20, 30)
IDS = IMAGE[..., 0]


def flipped(mask, image=IMAGE, **fields):
    sample = {"image": image, "mask": mask}
    return one(sample, lambda d: d.random_flip("image", 1, masks="mask", **fields))["mask"]


@pytest.mark.parametrize("seed", range(30))
def test_a_mask_takes_the_pixels_that_a_nearest_image_does(seed):
    moves = random_moves(np.random.default_rng(seed), 4, pad_modes=PAD_MODES)
    images = [noise(30 + n, 41, n) for n in range(3)]
    samples = [
        {"image": i, "last": i, "first": i.transpose(2, 0, 1) * -3.0, "flat": i[..., 1]}
        for i in images
    ]
    fills = {"last": 7, "first": -21, "flat": 7}
    for each in run(samples, lambda d: moved(d, moves, masks=[*fills], mask_fill=fills), seed=seed):
        assert np.array_equal(each["last"], each["image"])
        assert np.array_equal(each["first"], each["image"].transpose(2, 0, 1) * -3.0)
        assert np.array_equal(each["flat"], each["image"][..., 1])


@pytest.mark.parametrize("size", [(7, 11), (10, 15), (20, 9), (33, 100)])
def test_a_resized_mask_is_pillows(size):
    sample = one({"image": IMAGE, "mask": IDS}, lambda d: d.resize("image", size, masks="mask"))
    wanted = Image.fromarray(IDS).resize(size[::-1], Image.Resampling.NEAREST)
    assert np.array_equal(sample["mask"], wanted)


def test_a_policy_moves_a_mask_and_keeps_its_values():
    image = np.zeros((32, 32, 3), np.uint8)
    image[8:24, 4:16] = 255
    samples = [{"image": image, "mask": image[..., 0] // 85}] * 60
    results = run(samples, lambda d: d.trivial_augment("image", masks="mask", mask_fill=9))
    warped = [each for each in results if 9 in each["mask"]]
    assert len(warped) > 10
    assert all(np.array_equal(each["mask"] == 3, each["image"][..., 0] == 255) for each in warped)
    assert {int(value) for each in results for value in np.unique(each["mask"])} == {0, 3, 9}


@pytest.mark.parametrize("seed", range(30))
def test_fused_stages_give_what_separate_ones_do(seed):
    rng = np.random.default_rng(seed)
    moves = [("decode_image", {}), *random_moves(rng, 5, "bilinear")]
    moves.insert(int(rng.integers(1, 6)), ("rand_augment", {}))
    box_format, relative = ("xyxy", "xywh", "cxcywh")[seed % 3], seed % 2 == 1
    samples = [scene(seed * 4 + n, count=12) for n in range(4)]
    for sample in samples:
        sample["mask"] = saved(Image.fromarray(sample["image"][..., 0]), "PNG")
        sample["image"] = saved(Image.fromarray(sample["image"]), "JPEG")
        boxes = sample["boxes"] + rng.uniform(-1.9, 1.9, (12, 4))
        sample["boxes"] = in_format(boxes, box_format, (40, 56) if relative else None)
    fields = {"masks": ["mask", "instances"], "boxes": "boxes", "labels": "labels"}
    fields |= {"mask_fill": 255, "box_format": box_format, "relative_boxes": relative}
    # Both have as many stages, and so the same draws.
    fused = run(samples, lambda d: moved(d, moves, lambda d: d.random_flip("image", 0), **fields))
    separate = run(samples, lambda d: moved(d, moves, lambda d: d.map(dict), **fields))
    assert plain(fused) == plain(separate)


@pytest.mark.parametrize(
    ("on_decode", "on_crop"),
    [
        ({"masks": "mask"}, {}),
        ({}, {"masks": "mask"}),
        ({"masks": "mask"}, {"mask_fill": 255, "boxes": "boxes", "labels": ()}),
    ],
)
def test_decoding_stays_fused_wherever_the_masks_are_named(on_decode, on_crop):
    """Only a decoding that is fused with its resize can reduce."""
    ids = noise(64, 96)[..., 0]
    sample = {"image": saved(Image.fromarray(noise(64, 96)), "JPEG"), "boxes": []}
    sample["mask"] = saved(Image.fromarray(ids), "PNG")
    decoded = hr.from_indexable([sample]).decode_image("image", reduce=True, **on_decode)
    [result] = read(decoded.resize("image", (8, 12), **on_crop), workers=0)
    assert np.array_equal(result["mask"], ids[4::8, 4::8])


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint16", "int32", "int64", "float16", "float32"]
)
def test_a_mask_keeps_its_type(dtype):
    mask = (IDS % 5).astype(dtype)
    sample = {"image": IMAGE, "mask": mask}
    padded = one(sample, lambda d: d.pad_image("image", 2, masks="mask", mask_fill=1))["mask"]
    assert padded.dtype == dtype
    assert np.array_equal(padded, np.pad(mask, 2, constant_values=1))


def test_a_small_image_pads_its_mask_with_the_fill():
    sample = {"image": IMAGE, "depth": IDS.astype(np.float32)}
    fields = {"masks": "depth", "mask_fill": np.nan, "boxes": "all", "labels": ()}
    crop = one(sample | {"all": [[0, 0, 30, 20]]}, lambda d: d.center_crop("image", 31, **fields))
    wanted = np.pad(sample["depth"], ((5, 6), (0, 1)), constant_values=np.nan)
    assert np.array_equal(crop["image"][5:25, :30], IMAGE)
    assert crop["all"].tolist() == [[0, 5, 30, 25]]
    assert np.array_equal(crop["depth"], wanted, equal_nan=True)


def test_a_list_of_masks_becomes_one_array():
    files = [saved(Image.fromarray(plane), "PNG") for plane in (IDS, IDS // 2)]
    assert np.array_equal(flipped(files), np.stack([IDS, IDS // 2])[..., ::-1])
    assert flipped([]) == []
    assert flipped(np.zeros((0, 20, 30))).shape == (0, 20, 30)


def test_a_clip_has_a_mask_for_each_frame_or_one_for_all():
    clip = np.stack([noise(20, 30, seed) for seed in range(4)])
    assert np.array_equal(flipped(clip[..., 0], clip), clip[:, :, ::-1, 0])
    assert np.array_equal(flipped(clip, clip), clip[:, :, ::-1])
    assert np.array_equal(flipped(IDS, clip), IDS[:, ::-1])
    with pytest.raises(hr.DataError, match=r"\['mask'\].*but the clip has 4 frames"):
        flipped(clip[:3, ..., 0], clip)


def test_a_mask_whose_axes_are_all_alike_is_not_guessed_at():
    sample = scene(0, 8, 8, count=8)
    with pytest.raises(hr.DataError, match=r"\['instances'\].*could end in"):
        one(sample, lambda d: d.random_flip("image", 1, masks="instances"))
    fields = {"masks": "instances", "boxes": "boxes", "labels": "instances"}
    result = one(sample, lambda d: d.random_flip("image", 1, **fields))
    assert np.array_equal(result["instances"], sample["instances"][..., ::-1])


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (IDS.T, r"it is uint8\[30, 20\], but the image is 20 high and 30 wide; .*exif"),
        (IDS[0], r"it is uint8\[30\], but the image"),
        (saved(Image.fromarray(IDS[1:]), "PNG"), r"it is uint8\[19, 30\], but the image"),
        (saved(Image.fromarray(IDS), "PNG")[:200], "truncated PNG"),
        (saved(Image.fromarray(IDS), "JPEG"), r"it is a JPEG file.*decode_mask\(\) first"),
        ([IDS, IDS[1:]], r"item 1: it is uint8\[19, 30\]"),
        ([IDS, IDS > 0], r".*item 1"),
        ([[1.0, 2.0, 3.0]], "item 0: it is a list of length 3, but a mask is an array"),
        ("mask.png", "it is a string, but a mask is"),
        (None, "it is None"),
    ],
    ids=range(10),
)
def test_a_bad_mask_is_named_and_can_be_skipped(mask, message):
    with pytest.raises(hr.DataError, match=rf"sample 0.*masks: field \['mask'\]: {message}"):
        flipped(mask)
    samples = [{"image": IMAGE, "mask": each} for each in (IDS, mask, IDS)]
    assert len(run(samples, lambda d: d.resize("image", 9, masks="mask").skip_errors())) == 2


def test_a_fill_must_fit_even_if_nothing_is_filled():
    with pytest.raises(hr.DataError, match=r"\['mask'\]: mask_fill: it is uint8.*hold -100"):
        flipped(IDS, mask_fill=-100)


@pytest.mark.parametrize("between", [lambda d: d, lambda d: d.map(dict)], ids=["fused", "apart"])
def test_mask_dtype_lets_the_fill_be_negative(between):
    files = {
        "image": saved(Image.fromarray(IMAGE), "PNG"),
        "mask": saved(Image.fromarray(IDS), "PNG"),
    }
    decoded = hr.from_indexable([files]).decode_image("image", masks="mask")
    padded = between(decoded).pad_image("image", 1, mask_fill=-100, mask_dtype="int64")
    mask = between(padded).random_flip("image", 1)[0]["mask"]
    assert mask.dtype == np.int64
    assert np.array_equal(mask, np.pad(IDS.astype(np.int64), 1, constant_values=-100)[:, ::-1])


def test_a_value_that_mask_dtype_cannot_hold_is_an_error():
    sample = {"image": IMAGE, "mask": np.full(IDS.shape, 300, np.uint16)}
    with pytest.raises(hr.DataError, match=r"\['mask'\].*300"):
        read(hr.from_indexable([sample]).random_flip("image", masks="mask", mask_dtype="uint8"))
