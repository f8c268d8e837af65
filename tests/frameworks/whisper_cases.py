"""`log_mel` against `transformers`. test_transformers.py runs these."""

import numpy as np
import pytest
from transformers import WhisperFeatureExtractor, audio_utils

import headrace as hr
from audio_files import log_mel_of, voice
from support import read


@pytest.mark.parametrize(
    ("samples", "mels"), [(1, 80), (33333, 80), (33280, 128), (479900, 128), (500000, 80)]
)
def test_whispers_features(samples, mels):
    sound = voice(samples)[:, 0]
    expected = WhisperFeatureExtractor(mels)(sound, sampling_rate=16000, return_attention_mask=True)
    source = hr.from_arrays({"x": [sound]})
    [ours] = read(source.log_mel("x", mels, preset="whisper", sample_rate=16000, frames_into="n"))
    assert (ours["x"].dtype, ours["x"].shape) == (np.float32, (mels, 3000))
    np.testing.assert_allclose(ours["x"], expected["input_features"][0], 0, 1e-4)
    assert ours["n"] == expected["attention_mask"].sum()


def test_whispers_features_of_any_length():
    sound = voice(7777)[:, 0]
    expected = WhisperFeatureExtractor()(sound, sampling_rate=16000, padding="longest")
    np.testing.assert_allclose(
        log_mel_of(sound, log="whisper"), expected["input_features"][0], 0, 1e-4
    )


@pytest.mark.parametrize("norm", ["slaney", None])
@pytest.mark.parametrize("scale", ["slaney", "htk"])
@pytest.mark.parametrize(
    ("n_fft", "length", "window", "power", "pad_mode"),
    [(1024, 800, "hann", 1, "reflect"), (600, 600, "hamming", 2, "constant")],
)
def test_other_settings(norm, scale, n_fft, length, window, power, pad_mode):
    sound = voice(5000)[:, 0]
    shared = {"hop_length": 256, "power": power, "pad_mode": pad_mode}
    expected = audio_utils.spectrogram(
        sound,
        audio_utils.window_function(length, window, frame_length=n_fft),
        n_fft,
        mel_filters=audio_utils.mel_filter_bank(n_fft // 2 + 1, 40, 50, 9000, 22050, norm, scale),
        log_mel="dB",
        **shared,
    )
    frames = {"n_fft": n_fft, "win_length": length, "window": window}
    filters = {"n_mels": 40, "f_min": 50, "f_max": 9000, "norm": norm, "mel_scale": scale}
    ours = log_mel_of(sound, 22050, log="db", **shared, **frames, **filters)
    np.testing.assert_allclose(ours, expected, 0, 1e-3)
