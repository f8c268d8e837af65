"""The methods of a `Dataset` that add sound stages."""

import inspect
from collections.abc import Callable
from typing import Any, Literal, Self

from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument
from headrace._datasets.methods import Field, StageMethods, stage_method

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
        soon gives, and `length_into` gets the number of samples without padding.
        """
        if isinstance(field, int) and field >= _LIKELY_RATE:
            raise InvalidArgument(f"the sound's field comes first; pass sample_rate={field}")
        stage = _places(field, into)
        if sample_rate is None and rate_into is None and "name" in _result(stage):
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
        return self._then({"decode_audio": stage})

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
        into: Field = None,
    ) -> Self:
        """Turns a mono sound into a float32 log-mel spectrogram of `[n_mels, frames]`.

        `preset="whisper"` gives Whisper's features. Otherwise the windows are 25 ms long and 10 ms
        apart by default. `sample_rate` is that of the `decode_audio` before it. The sound is padded
        or cut to `seconds`, and `frames_into` gets the number of frames without padding.
        """
        stage = _places(field, into)
        decoded, is_mapped = self._made_by("decode_audio", stage["field"])
        stage["sample_rate"] = _rate(sample_rate, decoded, is_mapped, preset)
        if decoded and "sample_rate" not in decoded:
            stage["rate"] = decoded["rate_into"]
        if "length_into" in decoded:
            stage["length"] = decoded["length_into"]
        if not decoded.get("mono", True) and not is_mapped:
            raise InvalidArgument("it takes a mono sound, but decode_audio() has mono=False")
        stage |= _given(check.int64, n_fft=n_fft, hop_length=hop_length, win_length=win_length)
        stage |= _given(check.number, seconds=seconds, f_max=f_max, top_db=top_db)
        stage |= _given(check.text, norm=norm, log=log)
        stage |= _given(check.field, frames_into=frames_into)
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
        made, is_mapped = self._made_by("log_mel", stage["field"])
        if "frames_into" in made and not is_mapped:
            stage["frames"] = made["frames_into"]
        if time_first is None:
            time_first = made.get("time_first", False)
        if isinstance(fill, str):
            if fill != "mean":
                raise InvalidArgument(f"fill must be a number or 'mean', not {fill!r}")
        else:
            stage["fill"] = check.number("fill", fill)
        stage |= _given(check.field, frames=frames) | _given(check.int64, time_width=time_width)
        stage |= _each(check.int64, freq_masks=freq_masks, freq_width=freq_width)
        stage["time_masks"] = check.int64("time_masks", time_masks)
        stage["time_share"] = check.number("time_share", time_share)
        stage["time_first"] = check.flag("time_first", time_first)
        stage["probability"] = check.number("p", p)
        return self._then({"spec_augment": stage})

    def _made_by(self, kind: str, field: _Settings) -> tuple[_Settings, bool]:
        """The last such stage that wrote `field`, or {}; and whether the user's code follows it."""
        is_mapped = False
        for stage in reversed(self._stages):
            if kind in stage and _result(stage[kind]) == field:
                return stage[kind], is_mapped
            is_mapped |= "map" in stage or "flat_map" in stage
        return {}, is_mapped


def _each(checked: Callable[[str, Any], object], **arguments: object) -> _Settings:
    return {name: checked(name, value) for name, value in arguments.items()}


def _given(checked: Callable[[str, Any], object], **arguments: object) -> _Settings:
    return _each(checked, **{name: each for name, each in arguments.items() if each is not None})


def _places(field: Field, into: Field) -> _Settings:
    return _each(check.field, field=field) | _given(check.field, into=into)


def _result(stage: _Settings) -> _Settings:
    place: _Settings = stage["into" if "into" in stage else "field"]
    return place


def _time(name: str, value: float | str) -> _Settings:
    return {f"{name}_field": value} if isinstance(value, str) else {name: check.number(name, value)}


def _rate(stated: int | None, decoded: _Settings, is_mapped: bool, preset: str | None) -> int:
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
