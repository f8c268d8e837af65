"""Which fields hold sounds and spectrograms, as a pipeline's stages go by."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from headrace._base.errors import InvalidArgument
from headrace._datasets.images.ties import Name, name_in


@dataclasses.dataclass(frozen=True)
class Origin:
    """The stage that made a field. The default is for a field of which nothing is known."""

    kind: str = ""
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    is_mapped: bool = False  # Whether the user's code has had the sample since.


Origins = Mapping[Name | None, Origin]
# One item, or several if the datasets of a mix() or concatenate() differ.
Sounds = tuple[Origins, ...]


def result_of(settings: Mapping[str, Any]) -> Name | None:
    return name_in(settings["into" if "into" in settings else "field"])


def after(sounds: Sounds, stage: Mapping[str, Any]) -> Sounds:
    return (*(_after(each, stage) for each in sounds),)


def _after(origins: Origins, stage: Mapping[str, Any]) -> Origins:
    kind, settings = next(iter(stage.items()))
    if kind in ("map", "flat_map"):
        return {name: dataclasses.replace(each, is_mapped=True) for name, each in origins.items()}
    if kind in ("decode_audio", "log_mel"):
        return {**origins, result_of(settings): Origin(kind, settings)}
    if kind == "spec_augment":
        return {**origins, result_of(settings): origins.get(name_in(settings["field"]), Origin())}
    if kind in ("bucket", "batch_by_size") and "field" in settings:
        _check_time_is_first(origins.get(name_in(settings["field"]), Origin()))
    return origins


def _check_time_is_first(origin: Origin) -> None:
    if origin.is_mapped:
        return
    problem = "an array's length is that of its first axis, which here counts the"
    if origin.kind == "log_mel" and not origin.settings["time_first"]:
        raise InvalidArgument(
            f"{problem} mels; give log_mel() time_first=True, or frames_into and measure that field"
        )
    if origin.kind == "decode_audio" and not origin.settings["mono"]:
        raise InvalidArgument(
            f"{problem} channels; give decode_audio() length_into, and measure that field"
        )
