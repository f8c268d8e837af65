"""`spec_augment`: what it hides, and how its masks are distributed."""

import numpy as np
import pytest

import headrace as hr
from audio_files import sound_file
from support import read

COUNT = 3000
VALUES = np.random.default_rng(0).uniform(1, 2, (12, 20)).astype(np.float32)


def masked(values=VALUES, count=COUNT, **options):
    source = hr.from_arrays({"x": np.stack([values] * count), "n": np.full(count, 10)})
    return read(source.spec_augment("x", **options).batch(count))[0]["x"]


def assert_uniform(draws, choices):
    counts = np.bincount(draws)
    assert len(counts) == choices
    assert np.abs(counts - counts.mean()).max() < 4.5 * counts.mean() ** 0.5


@pytest.mark.parametrize(
    ("options", "axis", "widest"),
    [
        ({"freq_masks": 1, "freq_width": 4}, 1, 4),
        ({"freq_masks": 1, "freq_width": 99}, 1, 12),
        ({"time_masks": 1, "time_width": 6, "time_share": 1}, 2, 6),
        ({"time_masks": 1, "time_width": None, "time_share": 0.27}, 2, 5),
    ],
)
def test_a_mask_is_one_band_of_a_uniform_width_and_place(options, axis, widest):
    result = masked(**{"freq_masks": 0, "time_masks": 0, "fill": 0} | options)
    hidden = (result == 0).all(3 - axis)
    assert np.array_equal(result, VALUES * np.expand_dims(~hidden, 3 - axis))
    assert (np.diff(hidden, prepend=False, append=False).sum(1) <= 2).all()
    assert_uniform(hidden.sum(1), widest + 1)
    assert_uniform(hidden[hidden.sum(1) == 3].argmax(1), hidden.shape[1] - 2)


def test_masks_are_independent_and_come_with_probability_p():
    hidden = masked(freq_masks=3, freq_width=1, time_masks=0, fill=0, p=0.6) == 0
    assert hidden.all(2).sum(1).max() == 3
    assert hidden.mean() == pytest.approx(0.6 * (1 - (1 - 1 / 24) ** 3), abs=0.006)


def test_the_fill_is_the_mean_and_the_source_is_left_alone():
    result = masked(count=50)
    [fill] = np.unique(result[result != VALUES])
    assert fill == pytest.approx(VALUES.mean())


@pytest.mark.parametrize("frames", [None, "n"])
def test_padding_changes_nothing_and_is_left_alone(frames):
    padded = VALUES.copy()
    if frames is None:
        padded[:, 10:] = -5
    result = masked(padded, 50, frames=frames)
    np.testing.assert_allclose(result[:, :, :10], masked(VALUES[:, :10], 50), rtol=1e-6)
    assert (result[:, :, 10:] == padded[:, 10:]).all()
    turned = masked(padded.T, 50, frames=frames, time_first=True)
    np.testing.assert_allclose(turned.transpose(0, 2, 1), result, rtol=1e-6)


def test_a_constant_spectrogram_is_not_taken_for_padding():
    assert (masked(np.ones((12, 20)), 50, fill=0) == 0).any((0, 1)).all()


@pytest.mark.parametrize("options", [{}, {"frames_into": "n", "time_first": True}])
def test_it_follows_log_mel(options):
    sounds = hr.from_arrays({"x": [sound_file("wav")] * 60}).decode_audio("x", 16000)
    features = sounds.log_mel("x", preset="whisper", seconds=3, **options)
    [batch] = read(features.spec_augment("x", freq_masks=0, fill=9).batch(60))
    hidden = (batch["x"] == 9).all(2 if options else 1)
    assert 85 < hidden.any(0).nonzero()[0].max() <= 101


def test_bad_settings_and_input():
    for options, message in [
        ({"time_share": 2}, "time_share must be from 0 to 1"),
        ({"freq_width": -1}, "freq_width must be at least 0"),
        ({"fill": "zero"}, "fill must be a number or 'mean'"),
    ]:
        with pytest.raises(hr.InvalidArgument, match=f"spec_augment: {message}"):
            masked(**options)
    with pytest.raises(hr.DataError, match=r"\['n'\] is 10, but must be a number from 0 to 9"):
        masked(VALUES[:, :9], 1, frames="n")
    with pytest.raises(hr.DataError, match=r"come before batch\(\)"):
        read(hr.from_arrays(VALUES).batch(4).spec_augment())
