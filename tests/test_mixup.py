"""mixup. The distribution of its draws is in frameworks/test_torchvision_colours.py."""

import ml_dtypes
import numpy as np
import pytest

import headrace as hr
from support import read

MIXUP, CUTMIX = {"cutmix_alpha": 0}, {"alpha": 0}


def flat_images(count, shape=(9, 11, 3), dtype=np.float32):
    """Each image is filled with its label, so a mixed one's mean is its expected label."""
    labels = np.arange(count)
    return hr.from_arrays({"x": np.stack([np.full(shape, n, dtype) for n in labels]), "y": labels})


def assert_labels_match_images(batch):
    means = batch["x"].reshape(len(batch["x"]), -1).astype(float).mean(1)
    assert batch["y"].dtype == np.float32
    assert batch["y"].sum(1) == pytest.approx(1)
    assert batch["y"] @ np.arange(batch["y"].shape[1]) == pytest.approx(means, abs=1e-4)


def mixed_labels(labels, classes, **options):
    dataset = hr.from_arrays((np.zeros((len(labels), 5, 5), np.uint8), labels))
    return read(dataset.batch(len(labels)).mixup(0, 1, classes, **options))[0][1]


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, ml_dtypes.bfloat16, np.float32])
@pytest.mark.parametrize("shape", [(5, 7, 3), (13,)])
def test_mixup_blends_each_row_with_the_one_before_and_rounds_once(dtype, shape):
    images = np.random.default_rng(0).uniform(0, 255, (5, *shape)).astype(dtype)
    before = images.copy()
    [(ours, labels)] = read(hr.from_arrays((images, np.arange(5))).batch(5).mixup(0, 1, 5, **MIXUP))
    share = labels[0, 0]
    assert 0 < share < 1

    def blend(rows):
        return share * rows + (np.float32(1) - share) * np.roll(rows, 1, 0)

    expected = blend(images.astype(np.float32))
    expected = expected.round() if dtype == np.uint8 else expected
    np.testing.assert_array_equal(ours, expected.astype(dtype), strict=True)
    np.testing.assert_array_equal(labels, blend(np.eye(5, dtype=np.float32)), strict=True)
    np.testing.assert_array_equal(images, before)


@pytest.mark.parametrize(
    ("shape", "channels_first"),
    [
        ((9, 11), None),
        ((9, 11, 3), None),
        ((3, 9, 11), None),
        ((2, 9, 11, 1), None),
        ((6, 3, 9, 11), None),
        ((3, 6, 9, 11), True),
        ((9, 11, 13), False),
    ],
)
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_cutmix_pastes_one_box_into_all_channels_and_frames(shape, channels_first, dtype):
    batches = flat_images(40, shape, dtype).batch(2)
    cut = 0
    for batch in read(batches.mixup("x", "y", 40, channels_first=channels_first, **CUTMIX)):
        assert_labels_match_images(batch)
        pasted = batch["x"][0] % 2 == 1
        pasted = np.moveaxis(pasted, (shape.index(9), shape.index(11)), (0, 1)).reshape(9, 11, -1)
        box = np.outer(pasted.any((1, 2)), pasted.any((0, 2)))
        assert (pasted == box[..., None]).all()
        cut += box.any()
    assert cut > 15


@pytest.mark.parametrize("per_row", [False, True])
def test_a_batch_has_one_draw_or_one_for_each_row(per_row):
    [batch] = read(flat_images(16).batch(16).mixup("x", "y", 16, per_row=per_row))
    assert_labels_match_images(batch)
    draws = len(set(batch["y"].diagonal()))
    assert draws > 10 if per_row else draws == 1


@pytest.mark.parametrize("count", [1, 2, 3])
def test_padding_is_never_a_partner_and_repeats_the_mixed_rows(count):
    def batch(remainder):
        batches = flat_images(count).batch(8, remainder)
        return read(batches.mixup("x", "y", 3, per_row=True, **MIXUP))[0]

    short, padded = batch("keep"), batch("pad")
    assert_labels_match_images(short)
    assert ((short["y"] > 0).sum(1) == min(count, 2)).all()
    for field in "xy":
        np.testing.assert_array_equal(padded[field], short[field][np.arange(8) % count])


@pytest.mark.parametrize("lanes", [None, 1])
def test_ranks_draw_differently_and_mix_only_their_part_of_a_spread_step(lanes):
    samples = flat_images(14) if lanes is None else flat_images(14).filter(lambda _: True)
    dataset = samples.batch(4).mixup("x", "y", 14, **MIXUP)
    options = {"world_size": 3, "workers": 0, "lanes": lanes}
    ranks = [read(dataset, rank=rank, **options) for rank in range(3)]
    assert [len(batches) for batches in ranks] == [2, 2, 2]
    batches = [batch for batches in ranks for batch in batches]
    for batch in batches:
        assert_labels_match_images(batch)
        assert batch["y"].any(0).sum() == len(batch["y"])
    assert sum(batch["y"].sum(0) for batch in batches) == pytest.approx(np.ones(14))
    assert len({batch["y"].max() for batch in batches}) == 6


def test_each_epoch_and_pass_draws_again():
    dataset = flat_images(2).batch(2).repeat(2).mixup("x", "y", 2, **MIXUP)
    with hr.Loader(dataset, workers=0) as loader:
        assert len({batch["y"][0, 0] for _ in range(2) for batch in loader}) == 4


def test_it_follows_python_stages():
    def collate(rows):
        return np.stack([row["x"] for row in rows]), np.array([row["y"] for row in rows])

    batches = flat_images(4).batch(4, collate=collate).map(lambda b: {"x": b[0], "y": b[1]})
    assert_labels_match_images(read(batches.mixup("x", "y", 4), workers=0)[0])


@pytest.mark.parametrize(
    "labels",
    [
        np.array([2, 0], np.uint8),
        np.array([[2], [0]]),
        np.array([[0, 0, 1, 0], [1, 0, 0, 0]]),
        np.array([[0, 0, 1, 0], [1, 0, 0, 0]], np.float64),
    ],
)
@pytest.mark.parametrize("off", [{"p": 0}, MIXUP | CUTMIX])
def test_labels_of_any_form_are_smoothed_even_if_nothing_is_mixed(labels, off):
    expected = np.array([[0.05, 0.05, 0.85, 0.05], [0.85, 0.05, 0.05, 0.05]])
    assert mixed_labels(labels, 4, label_smoothing=0.2, **off) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 3], "row 1 has the label 3, but num_classes=3 allows 0 to 2"),
        ([-100, 0], "row 0 has the label -100"),
        ([0.0, 1.0], r"integers of shape \[2\] or probabilities of shape \[2, 3\]"),
        (["cat", "dog"], "integers of shape"),
        ([[0, 1], [1, 0]], r"but got .*\[2, 2\]"),
        ([[0, 1, 0], [0, 2, 1]], "row 1 has 2 among its labels"),
        ([[np.nan] * 3] * 2, "row 0 has nan among its labels"),
    ],
)
def test_wrong_labels_are_named(labels, message):
    with pytest.raises(hr.DataError, match=f"mixup failed on the batch that .*{message}"):
        mixed_labels(np.array(labels), 3)


@pytest.mark.parametrize(
    ("shape", "dtype", "message"),
    [
        ((3, 9, 3), np.uint8, "could be first or last; pass channels_first="),
        ((8, 9, 11), np.float32, "could be first or last; pass channels_first="),
        ((9,), np.float32, "CutMix needs a batch of images or clips"),
        ((9, 11), np.int64, "expected a batch of uint8, float16, bfloat16 or float32"),
        ((0, 11), np.uint8, r"but got .*\[2, 0, 11\]"),
    ],
)
def test_wrong_images_are_refused_whatever_is_drawn(shape, dtype, message):
    with pytest.raises(hr.DataError, match=message):
        read(flat_images(2, shape, dtype).batch(2).mixup("x", "y", 2, p=0))


def test_before_batch_it_is_an_error_that_is_not_skipped():
    with pytest.raises(hr.InvalidArgument, match=r"mixup .*put it after batch\(\)"):
        read(flat_images(4).mixup("x", "y", 4).skip_errors(1).batch(2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "x"}, "field and label must be two keys"),
        ({"field": None}, "field and label must be two keys"),
        ({"num_classes": 0}, "num_classes must be at least 1"),
        ({"alpha": -1}, "alpha must be at least 0"),
        ({"label_smoothing": 2}, "label_smoothing must be from 0 to 1"),
    ],
)
def test_a_wrong_argument_is_named(options, message):
    with pytest.raises(hr.Error, match=f"mixup: {message}"):
        hr.range(1).mixup(**{"field": "x", "label": "y", "num_classes": 2, **options})
