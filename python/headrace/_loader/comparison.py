"""How a dataset differs from the one that a state describes, and whether a run can go on so."""

import base64
import dataclasses
import re
from collections.abc import Sequence
from typing import NamedTuple

from headrace._base import arguments as check
from headrace._datasets.dataset import Dataset, Json
from headrace._datasets.settling import Settling
from headrace._loader import description, history, sketch
from headrace._loader.fingerprint import describe_source, describe_stages, file_names, folder_of

# The stages that replace each sample's value, and have no setting that a state must match.
_MAPS = frozenset(
    {"map", "parse_example", "drop", "decode", "decode_mask", "resize", "center_crop", "normalize"}
    | {"random_resized_crop", "random_crop", "pad_image", "random_flip", "random_vertical_flip"}
    | {"color_jitter", "random_grayscale", "gaussian_blur", "solarize", "random_erase", "mixup"}
    | {"rand_augment", "trivial_augment", "auto_augment", "random_affine"}
    | {"to_channels_first", "decode_audio", "log_mel", "spec_augment", "decode_video"}
)
# The stages that keep no samples between two batches. The others read theirs again on a resume.
_STATELESS = _MAPS | {
    "tokenize",
    "restore",
    "filter",
    "skip_errors",
    "batch",
    "repeat",
    "take",
    "skip",
    "shard",
    "split",
}
_PACK_LENGTH = re.compile(r"(?<=^pack\()length=\d+")
_RESIZING = (
    " (a batch size can change only in a batch stage that maps and one repeat at most follow)"
)
_BECOMING_INPUT = (
    " (a dataset cannot become an input of a mix within an epoch: load a state from an epoch's "
    'start, and begin a run that may gain inputs with a mix of one, such as mix({"web": dataset}))'
)
_LOSING_INDEX = (
    ", but the old files were read through an index, and by default there is none if a file "
    "is compressed, remote or not in UTF-8, or if all exceed 16 GiB (pass index=True, or make the "
    "new files another input of a mix)"
)


class DataCheck(NamedTuple):
    """The identity that some data must have."""

    where: str
    identity: bytes
    path: list[int]  # The numbers of the inputs that lead to the source.
    sampled_bytes: int  # Of each file, for an input.
    dataset: Dataset  # With the source as it was.
    has_grown: bool


class _Place(NamedTuple):
    """Of a node."""

    where: str = ""  # For messages, such as "input 'web': ".
    path: tuple[int, ...] = ()
    later: tuple[str, ...] = ()  # The stages of the mixes that it is in.


@dataclasses.dataclass
class Comparison:
    """`visit` fills in the lists, in words."""

    version: int  # Of the description.
    settling: Settling
    moved: bool
    resizable: int  # Which of the outermost stages may have another batch size, counting from 1.
    is_at_start: bool  # Whether nothing of the state's epoch has been read.
    changes: list[str] = dataclasses.field(default_factory=list)  # A run can go on after these.
    refusals: list[str] = dataclasses.field(default_factory=list)  # It cannot after these.
    data: list[DataCheck] = dataclasses.field(default_factory=list)

    def visit(self, saved: Json, dataset: Dataset, place: _Place | None = None) -> Json:
        """The history with which the settled `dataset` goes on from `saved`."""
        place = place or _Place()
        stages = describe_stages(dataset)
        is_mix = description.is_mix(dataset, self.version)
        source = description.describe_mix(dataset) if is_mix else None
        if is_mix != ("inputs" in saved) or source not in (None, saved["source"]):
            source = source or describe_source(dataset, self.version)
            what = f"the source was {saved['source']} and is now {source}"
            if not is_mix or "inputs" in saved:
                self._refuse(place, what)
            elif self.is_at_start:
                self._change(place, what)
            else:
                self._refuse(place, what + _BECOMING_INPUT)
            return {}
        if is_mix:
            found = self._mix(saved, dataset, place._replace(later=(*stages, *place.later)))
        else:
            found = self._source(saved, dataset, place)
        first_id = dataset._source.get("stages_before", 0) + 1
        found["ids"] = self._stages(saved, stages, first_id, place)
        return {key: value for key, value in found.items() if value}

    def _mix(self, saved: Json, dataset: Dataset, place: _Place) -> Json:
        mix, inputs = dataset._source["mix"], history.inputs_of(dataset)
        known = saved.get("dropped", {}) | saved["inputs"]
        histories, changes_before = {}, len(self.changes)
        for number, (name, each) in enumerate(inputs.items()):
            now = _schedule(mix["changes_at"], description.weights_of(mix["inputs"][number]))
            if name not in saved["inputs"]:
                again = " again, from its place," if name in known else ""
                self._change(place, f"input {name!r} was added{again} with the weight {now}")
            elif (then := _schedule(saved["changes_at"], known[name]["weights"])) != now:
                self._change(place, f"the weight of input {name!r} was {then} and is now {now}")
            if name in known:
                inner = _Place(f"{place.where}input {name!r}: ", (*place.path, number), place.later)
                histories[name] = self.visit(known[name], each, inner)
        for name in saved["inputs"]:
            if name not in inputs:
                self._change(place, f"input {name!r} was dropped")
        if len(self.changes) == changes_before:
            if [*inputs] != [*saved["inputs"]]:
                self._change(place, "the mix's inputs are in another order")
            elif saved["changes_at"] != [*mix["changes_at"]]:
                self._change(place, "the schedule of the mix's weights has other counts")
        return {
            "inputs": {name: each for name, each in histories.items() if each},
            "dropped": {name: each for name, each in known.items() if name not in inputs},
        }

    def _source(self, saved: Json, dataset: Dataset, place: _Place) -> Json:
        names = file_names(dataset) if dataset._files and "sketch" in saved else []
        old, hint = self._old_files(saved, dataset, names)
        if names and len(old) != saved["count"]:
            self._refuse(place, _other_count(saved["count"], len(names)) + hint)
            return {}
        added = sorted({*range(len(names))} - {*old})
        if added and "files" in dataset._source and saved["source"].endswith("(index=True)"):
            what = _additions([names[number] for number in added], saved["count"])
            self._refuse(place, what + _LOSING_INDEX)
            return {}
        groups = [old]
        if "groups" in saved and len(old) == saved["count"]:
            groups = [[old[number] for number in each] for each in history.groups_of(saved)]
        past = dataset
        if added or len(groups) > 1:
            past = history.with_files(dataset, groups, self.settling)
        fingerprint = description.fingerprint_of(past, self.version, is_input=bool(place.path))
        for difference in fingerprint.differences(saved, self.moved):
            self._refuse(place, difference)
        if "data" in saved:
            identity = base64.b64decode(saved["data"], validate=True)
            sampled = check.integer("the state's sampled_bytes", saved.get("sampled_bytes", 0))
            self.data.append(
                DataCheck(place.where, identity, [*place.path], sampled, past, bool(added))
            )
        if added:
            groups.append(added)
            self._add_files(
                dataset, past, [names[number] for number in added], saved["count"], place
            )
        return {"groups": history.as_runs(groups) if len(groups) > 1 else None}

    def _old_files(self, saved: Json, dataset: Dataset, names: list[str]) -> tuple[list[int], str]:
        """Their numbers. If they cannot be told: all numbers, and perhaps a hint for the error."""
        if len(names) <= saved.get("count", len(names)):
            return [*range(len(names))], ""
        known = base64.b64decode(saved["sketch"], validate=True)
        for folder in dict.fromkeys([saved["folder"], folder_of(dataset, self.version)]):
            relative = [name.removeprefix(folder) for name in names]
            if found := sketch.find_earlier(relative, known, saved["count"]):
                return found, ""
        hint = " (some of the old files are gone"
        if not sketch.is_conclusive(names, known):
            hint += ", or there are too many to tell them apart: list the new ones last"
        return [*range(len(names))], hint + ")"

    def _add_files(
        self, dataset: Dataset, past: Dataset, added: list[str], count: int, place: _Place
    ) -> None:
        what = _additions(added, count)
        if dataset._source.keys() & {"files", "indexed_files"} - past._source.keys():
            self._refuse(place, f"{what}, so that the files would be read in another way")
        elif dataset._source.get("tokens", {}).get("keeps_remainder") and not self.is_at_start:
            self._refuse(place, f'{what}, which remainder="keep" joins to the last old window')
        else:
            self._change(place, what)

    def _stages(self, saved: Json, ours: list[str], first_id: int, place: _Place) -> list[int]:
        """The ids of `ours`, unless they are the usual ones."""
        theirs = [*saved["stages"]]
        old_ids = saved.get("ids") or [*range(first_id, first_id + len(theirs))]
        matches = _match(theirs, ours)
        if _names(theirs) != _names(ours):
            what = f"the stages were {_names(theirs)} and are now {_names(ours)}"
            (self._refuse if matches is None else self._change)(place, what)
        if matches is None:
            return []
        for number, old in matches.items():
            if theirs[old] != ours[number] and (place.path or number + 1 != self.resizable):
                self._settings(
                    theirs[old], ours[number], [*ours[number + 1 :], *place.later], place
                )
        unused = iter(range(max(old_ids, default=first_id) + 1, 2**32))
        ids = [old_ids[matches[n]] if n in matches else next(unused) for n in range(len(ours))]
        return [] if ids == [*range(first_id, first_id + len(ours))] else ids

    def _settings(self, then: str, now: str, later: Sequence[str], place: _Place) -> None:
        what = f"{then} is now {now}"
        holder = next((name for name in map(_name, later) if name not in _STATELESS), None)
        if _PACK_LENGTH.sub("", then) != _PACK_LENGTH.sub("", now):
            self._refuse(place, what + (_RESIZING if now.startswith(("batch(", "bucket")) else ""))
        elif holder and not self.is_at_start:
            self._refuse(place, f"{what}, but the {holder}() after it holds rows of the old length")
        else:
            self._change(place, what)

    def _change(self, place: _Place, what: str) -> None:
        self.changes.append(place.where + what)

    def _refuse(self, place: _Place, what: str) -> None:
        self.refusals.append(place.where + what)


def _match(theirs: list[str], ours: list[str]) -> dict[int, int] | None:
    """For the numbers of `ours`, those of `theirs`. None if more than maps have come or gone."""
    matches, next_old = {}, 0
    for number, name in enumerate(map(_name, ours)):
        old = next_old
        while old < len(theirs) and _name(theirs[old]) in _MAPS - {name}:
            old += 1
        if old < len(theirs) and _name(theirs[old]) == name:
            matches[number], next_old = old, old + 1
        elif name not in _MAPS:
            return None
    return matches if {*map(_name, theirs[next_old:])} <= _MAPS else None


def _other_count(then: int, now: int) -> str:
    return f"the file list's length was {then} and is now {now}"


def _additions(added: list[str], count: int) -> str:
    others = " and others" if len(added) > 1 else ""
    return f"{_other_count(count, count + len(added))}, with {added[0][:200]}{others} added"


def _name(stage: str) -> str:
    return stage.partition("(")[0]


def _names(stages: list[str]) -> str:
    return ", ".join(map(_name, stages)) or "none"


def _schedule(changes_at: Sequence[int], weights: Sequence[float]) -> str:
    """For example "0.8", or "{0: 0.8, 9000: 0.5}"."""
    counts = [0, *changes_at]
    steps = {counts[i]: w for i, w in enumerate(weights) if i == 0 or w != weights[i - 1]}
    return str(weights[0] if len(steps) == 1 else steps)
