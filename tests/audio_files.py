"""Sound files for tests, written by libsndfile."""

import functools
import io

import numpy as np
import soundfile

import headrace as hr

KINDS = {
    "wav": ("WAV", "PCM_16"),
    "flac": ("FLAC", "PCM_16"),
    "vorbis": ("OGG", "VORBIS"),
    "opus": ("OGG", "OPUS"),
    "mp3": ("MP3", "MPEG_LAYER_III"),
}


def voice(samples, channels=1, seed=0):
    """A gliding tone that swells and fades, in noise, as `[samples, channels]`."""
    time = np.arange(samples)[:, None] / 16000
    tone = np.sin(900 * (1 + np.arange(channels)) * time + 40 * np.sin(7 * time))
    noise = np.random.default_rng(seed).normal(0, 0.02, tone.shape)
    return (0.4 * tone * np.sin(5 * time + 1) ** 2 + noise).astype(np.float32)


def encode(sound, rate, container, subtype):
    soundfile.write(file := io.BytesIO(), sound, rate, subtype, format=container)
    return file.getvalue()


@functools.cache
def sound_file(kind, seconds=1.0, rate=16000, channels=1):
    return encode(voice(round(seconds * rate), channels), rate, *KINDS[kind])


def decoded(file, *arguments, **options):
    """The sample that `decode_audio` makes of a file."""
    return hr.from_arrays({"audio": [file]}).decode_audio("audio", *arguments, **options)[0]


def log_mel_of(sound, sample_rate=16000, **options):
    return hr.from_arrays([sound]).log_mel(sample_rate=sample_rate, **options)[0]
