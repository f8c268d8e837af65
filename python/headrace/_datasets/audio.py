"""The methods of a `Dataset` that add sound stages."""

import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any, Literal, Self

from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument
from headrace._code.user_code import UserCode
from headrace._datasets.images.ties import name_in
from headrace._datasets.methods import Field, StageMethods, root_folder, stage_method
from headrace._datasets.sound_fields import Origin, result_of
from headrace._worker.media_files import ReadSound

_Settings = dict[str, Any]

_LIKELY_RATE = 1000  # No tuple is this long.
_WHISPER_RATE = 16000
_WHISPER = {"n_fft": 400, "hop_length": 160, "win_length": 400, "f_max": 8000, "log": "whisper"}
# The arguments that the preset settles.
_FEATURES = (*_WHISPER, "window", "center", "pad_mode", "power", "f_min", "mel_scale", "norm")
_FEATURES += ("floor", "offset", "top_db")


class AudioStages(StageMethods):
    @stage_method
    def decode_audio(
        self,
        field: Field = None,
        sample_rate: int | None = None,
        *,
        root: str | os.PathLike[str] | None = None,
        mono: bool = True,
        start: float | str = 0,
        seconds: float | str | None = None,
        if_short: Literal["error", "pad", "keep"] = "error",
        max_samples: int = 2**28,
        rate_into: Field = None,
        length_into: Field = None,
        into: Field = None,
    ) -> Self:
        """Decodes a WAV, FLAC, Ogg or MP3 file to float32 `[samples]`, or `[channels, samples]`.

        Without a `sample_rate` each file keeps its own, which is put in the field `rate_into`, by
        default "sample_rate". `start` and `seconds` choose a segment. Each is a number of seconds
        or a field's name, and `start` may be "random". `if_short` says what a file that ends too
        soon gives, and `length_into` gets the number of samples without padding. With `root`, the
        field may hold a local path, which starts in that folder if it is relative.
        """
        if isinstance(field, int) and field >= _LIKELY_RATE:
            raise InvalidArgument(f"the sound's field comes first; pass sample_rate={field}")
        stage = _places(field, into)
        if sample_rate is None and rate_into is None and isinstance(result_of(stage), str):
            rate_into = "sample_rate"
        stage |= _given(check.int64, sample_rate=sample_rate)
        stage |= _given(check.field, rate_into=rate_into, length_into=length_into)
        stage |= {"random_start": True} if start == "random" else _time("start", start)
        stage |= {} if seconds is None else _time("seconds", seconds)
        stage["mono"] = check.flag("mono", mono)
        stage["if_short"] = check.text("if_short", if_short)
        stage["max_samples"] = check.int64("max_samples", max_samples)
        for other in (each.get("decode_audio", {}) for each in self._stages):
            if rate_into is not None and other.get("rate_into") == stage["rate_into"]:
                raise InvalidArgument(
                    f"the field {rate_into!r} has another sound's rate; give a sample_rate, or "
                    "another name in rate_into"
                )
        if root is None:
            return self._then({"decode_audio": stage})
        # As a Python stage it has the trainer's folders, and a cache notes the files that it opens.
        reader = ReadSound(root_folder(root), name_in(stage["field"]), result_of(stage))
        code = UserCode("decode_audio", reader)
        read = self._then({"map": {"index": len(self._functions)}}, code)._with_fields_of(self)
        return read._then({"decode_audio": stage | {"field": stage.get("into", stage["field"])}})

    @stage_method
    def log_mel(
        self,
        field: Field = None,
        n_mels: int = 80,
        *,
        preset: Literal["whisper"] | None = None,
        sample_rate: int | None = None,
        seconds: float | None = None,
        n_fft: int | None = None,
        hop_length: int | None = None,
        win_length: int | None = None,
        window: Literal["hann", "hamming", "blackman", "rectangular"] = "hann",
        center: bool = True,
        pad_mode: Literal["reflect", "constant"] = "reflect",
        power: float = 2,
        f_min: float = 0,
        f_max: float | None = None,
        mel_scale: Literal["slaney", "htk"] = "slaney",
        norm: Literal["slaney"] | None = "slaney",
        log: Literal["ln", "log10", "db", "whisper"] | None = "ln",
        floor: float = 1e-10,
        offset: float = 0,
        top_db: float | None = None,
        time_first: bool = False,
        frames_into: Field = None,
        length: Field = None,
        into: Field = None,
    ) -> Self:
        """Turns a mono sound into a float32 log-mel spectrogram of `[n_mels, frames]`.

        `preset="whisper"` gives Whisper's features. Otherwise the windows are 25 ms long and 10 ms
        apart by default. `sample_rate` is that of the `decode_audio` before it. The sound is padded
        or cut to `seconds`, and `frames_into` gets the number of frames without padding. `length`
        is a field with the number of samples without padding, by default that of `decode_audio`.
        """
        stage = _places(field, into)
        stage |= _given(check.field, frames_into=frames_into, length=length)
        stage = self._completed(
            stage, "decode_audio", lambda sound: _of_sound(sound, stage, sample_rate, preset)
        )
        stage |= _given(check.int64, n_fft=n_fft, hop_length=hop_length, win_length=win_length)
        stage |= _given(check.number, seconds=seconds, f_max=f_max, top_db=top_db)
        stage |= _given(check.text, norm=norm, log=log)
        stage |= _each(check.int64, n_mels=n_mels)
        stage |= _each(check.number, power=power, f_min=f_min, floor=floor, offset=offset)
        stage |= _each(check.text, window=window, pad_mode=pad_mode, mel_scale=mel_scale)
        stage |= _each(check.flag, center=center, time_first=time_first)
        return self._then({"log_mel": stage if preset is None else _with_preset(preset, stage)})

    @stage_method
    def spec_augment(
        self,
        field: Field = None,
        *,
        freq_masks: int = 2,
        freq_width: int = 27,
        time_masks: int = 2,
        time_width: int | None = 100,
        time_share: float = 0.2,
        fill: float | Literal["mean"] = "mean",
        p: float = 1.0,
        frames: Field = None,
        time_first: bool | None = None,
        into: Field = None,
    ) -> Self:
        """With probability `p`, hides random bands of a spectrogram's frequencies and frames.

        A band's width is drawn from zero to `freq_width`, or to the lesser of `time_width` and
        `time_share` of the frames. Padding is left alone: the field `frames` says where it starts,
        or else it is the frames at the end that have one value throughout. `frames` and
        `time_first` are by default those of the `log_mel` before it.
        """
        stage = _places(field, into)
        stage |= _given(check.field, frames=frames) | _given(check.flag, time_first=time_first)
        stage = self._completed(stage, "log_mel", _of_spectrogram)
        if isinstance(fill, str):
            if fill != "mean":
                raise InvalidArgument(f"fill must be a number or 'mean', not {fill!r}")
        else:
            stage["fill"] = check.number("fill", fill)
        stage |= _given(check.int64, time_width=time_width)
        stage |= _each(check.int64, freq_masks=freq_masks, freq_width=freq_width)
        stage["time_masks"] = check.int64("time_masks", time_masks)
        stage["time_share"] = check.number("time_share", time_share)
        stage["probability"] = check.number("p", p)
        return self._then({"spec_augment": stage})

    def _completed(
        self, stage: _Settings, kind: str, defaults: Callable[[Origin], _Settings]
    ) -> _Settings:
        """With the `defaults` that follow from the stage of that `kind` which made its input."""
        origins = (each.get(name_in(stage["field"]), Origin()) for each in self._sounds)
        first, *others = (defaults(o if o.kind == kind else Origin()) | stage for o in origins)
        for other in others:
            if names := sorted(n for n in first | other if first.get(n) != other.get(n)):
                raise InvalidArgument(
                    f"the datasets that were joined differ in their {' and '.join(names)}; give "
                    f"their {kind}() the same arguments, or add this stage to each of them"
                )
        return first


def _each(checked: Callable[[str, Any], object], **arguments: object) -> _Settings:
    return {name: checked(name, value) for name, value in arguments.items()}


def _given(checked: Callable[[str, Any], object], **arguments: object) -> _Settings:
    return _each(checked, **{name: each for name, each in arguments.items() if each is not None})


def _places(field: Field, into: Field) -> _Settings:
    return _each(check.field, field=field) | _given(check.field, into=into)


def _of_sound(sound: Origin, stage: _Settings, rate: int | None, preset: str | None) -> _Settings:
    """What log_mel takes over from decode_audio."""
    decoded = sound.settings
    found: _Settings = {"sample_rate": _rate(rate, decoded, sound.is_mapped, preset)}
    if decoded and "sample_rate" not in decoded:
        found["rate"] = decoded["rate_into"]
    is_length_wanted = "frames_into" in stage and "length" not in stage
    if not sound.is_mapped:
        if not decoded.get("mono", True):
            raise InvalidArgument("it takes a mono sound, but decode_audio() has mono=False")
        if "length_into" in decoded:
            found["length"] = decoded["length_into"]
    elif "length_into" in decoded and decoded["if_short"] == "pad" and is_length_wanted:
        raise InvalidArgument(
            "a map() may have changed the sound's length since decode_audio() padded it; pass "
            f"length={name_in(decoded['length_into'])!r} if that field is still right"
        )
    return found


def _of_spectrogram(spectrogram: Origin) -> _Settings:
    """What spec_augment takes over from log_mel."""
    made = spectrogram.settings
    found = {"time_first": made.get("time_first", False)}
    if "frames_into" in made and not spectrogram.is_mapped:
        found["frames"] = made["frames_into"]
    return found


def _time(name: str, value: float | str) -> _Settings:
    return {f"{name}_field": value} if isinstance(value, str) else {name: check.number(name, value)}


def _rate(
    stated: int | None, decoded: Mapping[str, Any], is_mapped: bool, preset: str | None
) -> int:
    """The rate of log_mel's input. A map may have resampled it."""
    known = None if is_mapped else decoded.get("sample_rate")
    if stated is not None:
        if known not in (None, check.int64("sample_rate", stated)):
            raise InvalidArgument(f"sample_rate is {stated}, but decode_audio() gives {known} Hz")
        return int(stated)
    if known is not None:
        return int(known)
    if not decoded or is_mapped:
        raise InvalidArgument(
            "pass the sound's sample_rate, which is known only if decode_audio() made this field "
            "and no map() came after"
        )
    if preset is None:
        raise InvalidArgument("give decode_audio() a sample_rate, since files' rates may differ")
    return _WHISPER_RATE  # The stage compares each file's rate with it.


def _with_preset(preset: str, stage: _Settings) -> _Settings:
    check.choice("preset", preset, ["whisper"])
    if stage["sample_rate"] != _WHISPER_RATE:
        raise InvalidArgument(
            f"Whisper takes sound of {_WHISPER_RATE} Hz, not {stage['sample_rate']}; give "
            f"decode_audio() sample_rate={_WHISPER_RATE}"
        )
    parameters = inspect.signature(AudioStages.log_mel).parameters
    for name in _FEATURES:
        default = parameters[name].default
        if stage.get(name) not in (default, _WHISPER.get(name, default)):
            raise InvalidArgument(f"preset='whisper' settles {name}; leave out one of the two")
    return {"seconds": 30.0} | stage | _WHISPER
