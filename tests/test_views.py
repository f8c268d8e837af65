"""Several views of one image, clips, and the fusing of image stages."""

import collections

import numpy as np
import pytest

import headrace as hr
from support import picture, read

IMAGES = [{"image": np.asarray(picture(seed, 30 + seed, 40))} for seed in range(6)]
Pair = collections.namedtuple("Pair", "image label")


def augmented(dataset, field, between=lambda dataset: dataset):
    dataset = between(dataset.random_flip(field))
    dataset = between(dataset.color_jitter(field, 0.4, 0.4, 0.4, 0.1))
    dataset = between(dataset.random_resized_crop(field, 9))
    return dataset.normalize(field, channels_first=True)


def test_each_view_has_its_own_draws_and_leaves_the_image():
    views = hr.from_indexable(IMAGES)
    for name in "ab":
        views = views.random_resized_crop("image", 16, into=name).color_jitter(name, 0.5)
    for sample, given in zip(read(views), IMAGES, strict=True):
        assert [*sample] == ["image", "a", "b"]
        assert np.array_equal(sample["image"], given["image"])
        assert sample["a"].shape == sample["b"].shape == (16, 16, 3)
        assert not np.array_equal(sample["a"], sample["b"])
    [batch] = read(views.drop("image").batch(6))
    assert {name: each.shape for name, each in batch.items()} == dict.fromkeys("ab", (6, 16, 16, 3))


def test_a_view_is_what_the_same_stages_give_in_place():
    source = hr.from_indexable(IMAGES)
    view = augmented(source.resize("image", 20, into="view"), "view")
    for ours, same in zip(
        read(view), read(augmented(source.resize("image", 20), "image")), strict=True
    ):
        assert np.array_equal(ours["view"], same["image"])


def test_a_later_stage_on_the_image_does_not_reach_its_view():
    views = hr.from_indexable(IMAGES).center_crop("image", 8, into="view").resize("image", (4, 5))
    assert {(s["view"].shape, s["image"].shape) for s in read(views)} == {((8, 8, 3), (4, 5, 3))}


def test_fused_stages_give_what_separate_ones_do():
    source = hr.from_indexable(IMAGES)
    # Both have as many stages, and so the same draws.
    fused = augmented(source, "image", lambda d: d.random_flip("image", 0))
    separate = augmented(source, "image", lambda d: d.map(dict))
    for ours, same in zip(read(fused), read(separate), strict=True):
        assert np.array_equal(ours["image"], same["image"])


def test_all_frames_of_a_clip_get_the_draws_of_one_image():
    frames = [np.asarray(picture(seed, 30, 40)) for seed in range(3)]
    clips = read(augmented(hr.from_indexable([np.stack(frames)] * 4), None))
    for number, frame in enumerate(frames):
        for clip, alone in zip(
            clips, read(augmented(hr.from_indexable([frame] * 4), None)), strict=True
        ):
            assert clip.shape == (3, 3, 9, 9)
            assert np.array_equal(clip[number], alone)


def test_a_batch_is_not_taken_for_a_clip():
    batches = hr.from_indexable(IMAGES).resize("image", (8, 8)).batch(2)
    with pytest.raises(hr.DataError, match=r"random_flip.*image stages come before batch\(\)"):
        read(batches.random_flip("image"))


def test_a_tuple_cannot_get_a_view():
    pairs = hr.from_indexable([(IMAGES[0]["image"], 1)])
    with pytest.raises(hr.DataError, match=r"cannot get a field \['view'\]"):
        read(pairs.resize(0, 8, into="view"))


def test_drop_counts_positions_as_they_were():
    assert read(hr.from_indexable([(0, 1, 2, 3)]).drop(0, 2, 0)) == [(1, 3)]
    assert read(hr.from_indexable([Pair(4, 5)]).drop(0)) == [(5,)]


@pytest.mark.parametrize("fields", [(), (None,)])
def test_drop_needs_a_field(fields):
    with pytest.raises(hr.InvalidArgument, match=r"^drop: it needs one or more fields"):
        hr.range(1).drop(*fields)
