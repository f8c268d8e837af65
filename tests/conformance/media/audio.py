import io
import wave

import numpy as np

from conformance.case_types import Damage, Stage

# Made with integers, and neither lossy nor resampled, so that they are the same on any machine.
_LEVELS = [(np.arange(900) ** 2 * (n + 3) % 2001 - 1000).astype("<i2") for n in range(8)]


def _wav(levels):
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((2, 2, 8000, 0, "NONE", ""))
        writer.writeframes(levels.tobytes())
    return file.getvalue()


_SOUNDS = [{"audio": levels.astype(np.float32) / 1024} for levels in _LEVELS]

STAGES = [
    Stage(
        "decode_audio",
        lambda d: d.decode_audio("audio", start="random", seconds=0.01),
        [{"audio": _wav(levels)} for levels in _LEVELS],
        Damage({"audio": _wav(_LEVELS[0])[:-4]}, r"decode_audio failed on sample .*truncated"),
    ),
    Stage(
        "log_mel",
        lambda d: d.log_mel("audio", 8, preset="whisper", sample_rate=16000, seconds=0.1),
        _SOUNDS,
        Damage({"audio": np.full(900, np.nan, np.float32)}, r"log_mel failed on sample .*NaN"),
    ),
    Stage(
        "spec_augment",
        lambda d: d.spec_augment("audio", freq_width=5),
        [{"audio": sound["audio"].reshape(20, 45)} for sound in _SOUNDS],
        Damage(_SOUNDS[0], r"spec_augment failed on sample .*expected a spectrogram"),
    ),
]
