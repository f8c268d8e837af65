"""Masks and boxes stay tied to their image, and what would part them is refused."""

import pickle

import numpy as np
import pytest

import headrace as hr
from mask_support import noise, one
from support import read

SAMPLES = [{"image": (image := noise(9, 12, n)), "mask": image[..., 0], "id": n} for n in range(6)]
SOURCE = hr.from_indexable(SAMPLES)
TIED = SOURCE.center_crop("image", (8, 10), masks="mask")
BOXED = SOURCE.resize("image", 8, boxes="boxes", labels=())


def are_aligned(dataset, image="image", mask="mask"):
    samples = read(dataset, workers=0)
    return bool(samples) and all(np.array_equal(s[image][..., 0], s[mask]) for s in samples)


@pytest.mark.parametrize(
    "between",
    [
        lambda d, _: d,
        lambda d, _: d.map(dict).shuffle().filter(bool),
        lambda d, _: d.drop("id"),
        lambda d, folder: d.cache(folder),
        lambda d, folder: d.save(folder / "saved"),
        lambda d, _: hr.mix([d, d.random_flip("image")]),
        lambda d, _: hr.concatenate([d, hr.concatenate([d, d])]),
        lambda d, _: pickle.loads(pickle.dumps(d)),
    ],
    ids=["nothing", "map", "drop", "cache", "save", "mix", "concatenate", "pickle"],
)
def test_a_mask_is_named_once(between, tmp_path):
    assert are_aligned(between(TIED, tmp_path).random_crop("image", 5).random_flip("image"))


def test_a_further_mask_does_not_replace_the_first():
    both = TIED.map(lambda s: s | {"copy": s["mask"]}).random_flip("image", 1, masks="copy")
    assert are_aligned(both)
    assert are_aligned(both, mask="copy")


def test_an_untied_mask_stays_as_it_is():
    [sample, *_] = read(TIED.random_flip("image", 1, masks=()).resize("image", 4), workers=0)
    assert np.array_equal(sample["mask"], SAMPLES[0]["mask"][:8, 1:11])
    assert sample["image"].shape == (4, 5, 3)


def test_a_mask_can_be_made_for_a_resized_image():
    sample = {"image": noise(18, 24), "mask": SAMPLES[0]["mask"]}
    result = one(
        sample, lambda d: d.resize("image", 9, masks=()).random_flip("image", 1, masks="mask")
    )
    assert np.array_equal(result["mask"], sample["mask"][:, ::-1])


def test_drop_unties_and_renumbers():
    assert [*read(TIED.drop("mask").random_flip("image"), workers=0)[0]] == ["image", "id"]
    tuples = SOURCE.map(lambda s: (s["id"], s["image"], s["mask"])).random_flip(1, masks=2)
    assert are_aligned(tuples.drop(0).random_crop(0, 4), 0, 1)


def test_a_mask_that_a_map_has_taken_away_is_missed():
    with pytest.raises(hr.DataError, match=r"no field \['mask'\].*masks=\(\)"):
        read(TIED.map(lambda s: {"image": s["image"]}).random_flip("image"), workers=0)


def test_each_view_has_its_own_mask():
    views = TIED
    for name in "ab":
        views = views.random_crop("image", 5, into={"image": name, "mask": f"{name}_mask"})
        views = views.random_flip(name)
    views = views.resize("image", 3, into="alone", masks=()).random_flip("alone")
    views = views.random_flip("image")
    assert are_aligned(views, "a", "a_mask")
    assert are_aligned(views, "b", "b_mask")
    assert are_aligned(views)


def test_a_recoloured_copy_keeps_the_mask_once_the_image_is_dropped():
    copied = TIED.color_jitter("image", 0.4, p=0, into="copy")
    with pytest.raises(hr.InvalidArgument, match=r"'mask' also belongs to 'image'"):
        copied.random_flip("copy")
    assert are_aligned(copied.drop("image").random_flip("copy"), "copy")


def test_a_mix_that_disagrees_must_be_told():
    mixed = hr.mix([TIED, SOURCE])
    with pytest.raises(hr.InvalidArgument, match=r"mix\(\).*different fields.*'image'"):
        mixed.random_flip("image")
    assert are_aligned(mixed.random_flip("image", masks="mask").random_crop("image", 4))
    with pytest.raises(hr.InvalidArgument, match=r"random_flip\(\) has already moved"):
        hr.mix([TIED, SOURCE.random_flip("image")]).random_flip("image", masks="mask")


@pytest.mark.parametrize(
    ("dataset", "fields", "message"),
    [
        (SOURCE.random_flip("image"), {"masks": "mask"}, "already moved 'image' without 'mask'"),
        (TIED, {"boxes": "boxes", "labels": ()}, r"center_crop\(\) has already moved"),
        (BOXED, {"labels": "labels"}, "give labels= together with boxes="),
        (BOXED, {"box_format": "xywh"}, "another format"),
        (TIED, {"into": "view"}, "'mask' .* needs a place.*'image': 'view', 'mask': 'view_mask'"),
        (TIED, {"into": {"image": "a", "mask": "a"}}, r"\['a'\] comes twice"),
        (TIED, {"into": {"masks": "a"}}, "into has 'masks'"),
        (SOURCE, {"masks": "image"}, r"\['image'\] comes twice"),
        (SOURCE, {"masks": "x", "boxes": "x", "labels": ()}, r"\['x'\] comes twice"),
        (SOURCE, {"labels": "id"}, "they need boxes="),
        (SOURCE, {"boxes": ["a", "b"], "labels": "id"}, "say whose they are"),
        (SOURCE, {"boxes": "a", "labels": {"b": "id"}}, "labels has 'b'"),
        (SOURCE, {"mask_fill": 255}, "mask_fill needs masks="),
        (TIED, {"mask_fill": {"depth": 0}}, "mask_fill has 'depth'"),
        (BOXED, {"padding": 2, "padding_mode": "reflect"}, "padding_mode must be 'constant'"),
        (SOURCE, {"box_format": "xywh"}, "need boxes="),
        (SOURCE, {"boxes": "a", "labels": (), "box_format": "yolo"}, "box_format must be one of"),
        (
            SOURCE,
            {"boxes": "a", "labels": (), "min_box_size": -1},
            "min_box_size must be at least 0",
        ),
        (SOURCE.decode_image("png", channels=1), {"masks": "png"}, r"use decode_mask\(\)"),
    ],
)
def test_refusals(dataset, fields, message):
    with pytest.raises(hr.InvalidArgument, match=f"^random_crop: .*{message}"):
        dataset.random_crop("image", 4, **fields)


def test_a_mask_gets_no_draws_of_its_own():
    with pytest.raises(hr.InvalidArgument, match="'mask' is a mask of 'image'"):
        TIED.random_flip("mask")


def test_mixup_does_not_leave_masks_behind():
    with pytest.raises(hr.InvalidArgument, match=r"^mixup: .*'mask'"):
        TIED.batch(2).mixup("image", "id", 6)
    assert len(TIED.drop("mask").batch(2).mixup("image", "id", 6)) == 3


def test_a_bare_image_has_no_masks():
    with pytest.raises(hr.InvalidArgument, match="must name the image's field"):
        SOURCE.random_flip(masks="mask")


@pytest.mark.parametrize("fields", [{"masks": None}, {"boxes": 1.5}, {"mask": "mask"}])
def test_wrong_types(fields):
    with pytest.raises(TypeError, match=next(iter(fields))):
        TIED.random_flip("image", **fields)


def test_decoding_a_mask_as_a_gray_picture_warns():
    with pytest.warns(UserWarning, match=r"palette.*decode_mask\('seg.png'\)") as caught:
        SOURCE.decode_image("seg.png", channels=1)
    assert caught[0].filename == __file__
