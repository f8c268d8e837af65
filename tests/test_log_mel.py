"""`log_mel`'s frames, rates and errors. frameworks/whisper_cases.py checks its values further."""

import numpy as np
import pytest

import headrace as hr
from audio_files import decoded, log_mel_of, sound_file, voice
from support import read

SOUND = voice(4000)[:, 0]
FILES = hr.from_arrays({"audio": [sound_file("wav", 1.0, rate) for rate in (16000, 8000)]})


@pytest.mark.parametrize("n_fft", [2, 3, 64, 98, 243, 400, 551, 960, 1009, 2048])
def test_every_size_of_fft(n_fft):
    # One triangle that is 1 at 1,000 mels, and 0 at none and at 2,000.
    corners = 700 * (10 ** (np.array([0, 1000, 2000]) / 2595) - 1)
    weights = np.interp(np.fft.rfftfreq(n_fft, 1 / 8000), corners, [0, 1, 0])
    frames = np.lib.stride_tricks.sliding_window_view(SOUND.astype(float), n_fft)[::100]
    filters = {"n_mels": 1, "mel_scale": "htk", "norm": None, "f_max": corners[2], "log": None}
    ours = log_mel_of(
        SOUND, 8000, n_fft=n_fft, hop_length=100, window="rectangular", center=False, **filters
    )
    np.testing.assert_allclose(ours[0], np.abs(np.fft.rfft(frames)) ** 2 @ weights, 1e-4, 1e-9)


def test_kinds_of_logarithm():
    linear = log_mel_of(SOUND, log=None, seconds=0.5).astype(float)
    decibels = 10 * np.log10(np.maximum(linear, 1e-10))
    for options, expected in [
        ({}, np.log(np.maximum(linear, 1e-10))),
        ({"offset": 1e-3}, np.log(linear + 1e-3)),
        ({"log": "log10", "floor": 1e-4}, np.log10(np.maximum(linear, 1e-4))),
        ({"log": "db"}, decibels),
        ({"log": "db", "top_db": 30}, np.maximum(decibels, decibels.max() - 30)),
    ]:
        ours = log_mel_of(SOUND, seconds=0.5, **options)
        np.testing.assert_allclose(ours, expected, 1e-6, 1e-5)
        assert np.array_equal(log_mel_of(SOUND, seconds=0.5, time_first=True, **options), ours.T)


def test_seconds_pads_with_zeros_or_cuts():
    assert np.array_equal(log_mel_of(SOUND, seconds=1), log_mel_of(np.pad(SOUND, (0, 12000))))
    assert np.array_equal(log_mel_of(SOUND, seconds=0.1), log_mel_of(SOUND[:1600].astype(float)))


def test_real_frames_leave_out_the_padding_of_either_stage():
    def frames(decoding, **options):
        sounds = FILES.decode_audio("audio", 16000, **decoding)
        sample = read(sounds.log_mel("audio", frames_into="frames", **options))[0]
        return sample["frames"], sample["audio"].shape[1]

    assert frames({}) == (101, 101)
    assert frames({}, seconds=2) == (101, 201)
    assert frames({}, seconds=0.5) == (51, 51)
    assert frames({}, preset="whisper") == (100, 3000)
    assert frames({"seconds": 2, "if_short": "pad", "length_into": "n"}) == (101, 201)


def test_the_rate_is_that_of_decode_audio():
    ours = read(FILES.decode_audio("audio", 8000, into="x").log_mel("x", into="mel"))[1]
    sound = decoded(sound_file("wav", 1.0, 8000))["audio"]
    assert np.array_equal(ours["x"], sound)
    assert np.array_equal(ours["mel"], log_mel_of(sound, 8000, n_fft=200, hop_length=80))


def test_a_wrong_or_unknown_rate_is_refused():
    slow, own = FILES.decode_audio("audio", 8000), FILES.decode_audio("audio")
    for dataset, options, message in [
        (slow, {"preset": "whisper"}, "16000 Hz, not 8000"),
        (slow, {"sample_rate": 16000}, r"decode_audio\(\) gives 8000 Hz"),
        (slow.map(dict), {}, "pass the sound's sample_rate"),
        (hr.mix([slow, slow]), {"preset": "whisper"}, "16000 Hz, not 8000"),
        (own, {}, r"give decode_audio\(\) a sample_rate"),
    ]:
        with pytest.raises(hr.InvalidArgument, match=f"log_mel: .*{message}"):
            dataset.log_mel("audio", **options)
    for dataset in (
        own.log_mel("audio", preset="whisper"),
        own.map(dict).log_mel("audio", sample_rate=16000),
    ):
        with pytest.raises(hr.DataError, match=r"sample 1.*8000 Hz, not 16000"):
            read(dataset)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_mels": 0}, "n_mels must be at least 1"),
        ({"win_length": 401}, "win_length must be at most 400"),
        ({"hop_length": 0}, "hop_length must be at least 1"),
        ({"f_max": 8001}, "f_max must be at most 8000"),
        ({"window": "kaiser"}, "window must be one of 'hann'"),
        ({"top_db": 80}, "top_db needs log='db'"),
        ({"floor": 0}, "floor must be at least"),
        ({"preset": "whisper", "n_fft": 512}, "preset='whisper' settles n_fft"),
        ({"preset": "whisper", "norm": None}, "preset='whisper' settles norm"),
        ({"preset": "wav2vec"}, "preset must be one of 'whisper'"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(hr.InvalidArgument, match=f"log_mel: {message}"):
        log_mel_of(SOUND, **options)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (b"RIFF", r"call decode_audio\(\) first"),
        (np.zeros(999, np.int16), "expected a mono sound"),
        (np.zeros((999, 2), np.float32), "expected a mono sound"),
        (np.zeros(0, np.float32), "expected a mono sound"),
        (np.zeros(399, np.float32), "399 samples are too few"),
        (np.full(999, np.nan, np.float32), "NaN"),
    ],
)
def test_bad_input(value, message):
    with pytest.raises(hr.DataError, match=message):
        log_mel_of(value, center=False)
