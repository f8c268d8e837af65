"""What must stay the same for a saved place in a job to mean the same samples.

The stages' settings come from their messages: see `may_change` in pipeline.proto. Users' code is
not part of it, so that they may fix a bug or a comment and go on. Loader states hold fingerprints,
so this is a stored format: see docs/formats.md.
"""

import dataclasses
import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from headrace import _core
from headrace._base.paths import redact, redact_v1
from headrace._datasets.dataset import Dataset, Json

# The files are digested in this many parts, so that a difference can be placed.
_PARTS = 32
_PART_DIGITS = 12
_NESTING_MAX = 8
_FOLDER_LENGTH_MAX = 1024
_CACHE_KEY = re.compile(r"(\w+)\.hrcache/")


class Fingerprint:
    def __init__(self, dataset: Dataset, seed: int, version: int) -> None:
        self._folder, self._files = _listing(dataset, version)
        self._counts_records = "indexed_files" in dataset._source
        folder = self._folder
        if (
            version > 1 and ", " in folder
        ):  # It is of splits with several fields, such as a password.
            folder = f"a place with the digest {_digest([folder])}"
        self.values: Json = {
            "seed": str(seed),
            "source": describe_source(dataset),
            "length": dataset._source["length"],
            "folder": folder,
            "files": "".join(_digest(part) for part in self._parts()),
            "stages": _describe_stages(dataset),
        }

    def differences(self, saved: Mapping[str, Any], resizable: int, moved: bool) -> list[str]:
        """In words. Batch stage number `resizable`, counting from 1, may differ."""
        ours = self.values
        found = [
            f"the {name} was {saved[name]} and is now {ours[name]}"
            for name in ("seed", "source")
            if saved[name] != ours[name]
        ]
        blames_files = self._counts_records and saved["files"] != ours["files"]
        keys = [_CACHE_KEY.findall(each["folder"]) for each in (saved, ours)]
        is_same_list = (saved["files"], saved["length"]) == (ours["files"], ours["length"])
        if all(keys) and keys[0] != keys[1] and not (moved and is_same_list and not found):
            found.append(
                "the cache has been computed anew since, for a change in its data, stages or code"
                + (" (only if its samples are the same, pass moved=True)" if is_same_list else "")
            )
        elif saved["length"] != ours["length"] and not blames_files:
            is_of_files = self._files and not self._counts_records
            what = "the file list's length" if is_of_files else "the dataset's length"
            found.append(f"{what} was {saved['length']} and is now {ours['length']}")
        elif saved["files"] != ours["files"]:
            found.append(f"the file list differs {self._where(saved['files'])}")
        elif saved["folder"] != ours["folder"] and not moved:
            found.append(
                f"the file list was of {saved['folder']} and is now of {ours['folder']} (if it is "
                "the same data, pass moved=True)"
            )
        return found + _stage_differences(list(saved["stages"]), ours["stages"], resizable)

    def _parts(self) -> list[Sequence[str]]:
        size = max(1, -(-len(self._files) // _PARTS))
        return [self._files[i : i + size] for i in range(0, len(self._files), size)]

    def _where(self, digests: str) -> str:
        for i, part in enumerate(self._parts()):
            if not digests.startswith(_digest(part), i * _PART_DIGITS):
                first, last = (self._folder + name[:200] for name in (part[0], part[-1]))
                return f"at {first}" if len(part) == 1 else f"between {first} and {last}"
        return "altogether"


def _stage_differences(saved: list[str], ours: list[str], resizable: int) -> list[str]:
    def names(stages: list[str]) -> str:
        return ", ".join(stage.partition("(")[0] for stage in stages) or "none"

    if names(saved) != names(ours):
        return [f"the stages were {names(saved)} and are now {names(ours)}"]
    why = " (a batch size can change only in a batch stage that maps and one repeat at most follow)"
    return [
        f"{then} is now {now}{why if now.startswith(('batch', 'bucket')) else ''}"
        for number, (then, now) in enumerate(zip(saved, ours, strict=True), 1)
        if then != now and number != resizable
    ]


def describe_source(dataset: Dataset) -> str:
    names = {next(iter(stage)) for stage in dataset._stages}
    is_uneven = len({*dataset._source.get("split_lengths", ())}) > 1
    if is_uneven and "shuffle" in names and "split" not in names:
        return "splits(equal_shares=True)"  # See SplitAssignment in pipeline/split_cursor.h.
    return _describe_kind(dataset)


def _describe_kind(dataset: Dataset) -> str:
    kind = dataset._source_name
    if "indexed_files" in dataset._source:
        return f"{kind}(index=True)"
    if not dataset._inputs:
        return _core.source_outline(kind, json.dumps(dataset._source))
    inputs = [
        f"{_describe_kind(each)}[{each._source['length']}]"
        + "".join(f".{stage}" for stage in _describe_stages(each))
        for each in dataset._inputs
    ]
    if kind != "mix":
        return f"{kind}({', '.join(inputs)})"
    mix = dataset._source[kind]
    inputs = [f"{m['weight']} of {each}" for m, each in zip(mix["inputs"], inputs, strict=True)]
    if mix.get("changes_at") or "by" in mix:
        later = [entry.get("later_weights") for entry in mix["inputs"]]
        inputs.append(_digest([json.dumps([mix.get("changes_at"), later, mix.get("by")])]))
    return f"mix({', '.join(inputs)}, stop={'first' if mix['stops_at_first'] else 'all'})"


def _describe_stages(dataset: Dataset) -> list[str]:
    outlines = (_core.stage_outline(json.dumps(stage)) for stage in dataset._stages)
    return [outline for outline in outlines if outline is not None]


def _listing(dataset: Dataset, version: int) -> tuple[str, list[str]]:
    """The common folder of the source's files or splits, and the rest of their names."""
    hide = redact_v1 if version == 1 else redact
    constants: Any = dataset._constants
    if "image_files" in dataset._source:
        root = hide(os.fsdecode(constants[0]))
        return os.path.join(root, ""), [*map(os.fsdecode, constants[1])]
    items: Sequence[Any] = ()
    if dataset._inputs:
        listings = (_listing(each, version) for each in dataset._inputs)
        items = [folder + name for folder, rest in listings for name in rest]
    elif "files" in dataset._source:
        # Positions hold offsets, which mean nothing in a file of another size.
        paths = [hide(os.fsdecode(path)) for path in constants[0]]
        items = [f"{paths[n]} (byte {at} of {size})" for n, size, at, _ in constants[1].tolist()]
    elif "indexed_files" in dataset._source:
        counted = zip(constants[0], constants[1].tolist(), strict=True)
        items = [f"{hide(os.fsdecode(path))} ({size} bytes)" for path, (size, *_) in counted]
    elif "paths" in (message := dataset._source[dataset._source_name]):
        items = [*constants[message["paths"]]]
    elif "splits" in dataset._source:
        items = dataset._functions[0].splits
        if version == 1:
            items = [getattr(item, "name_v1", item) for item in items]
    elif "indexable" in dataset._source and isinstance(dataset._functions[0].target, list | tuple):
        items = dataset._functions[0].target
        if not all(isinstance(item, str | os.PathLike) for item in items):
            items = ()
    names = [_name(item) if version == 1 else redact(_name(item)) for item in items]
    first, last = min(names, default=""), max(names, default="")
    prefix = first[:_FOLDER_LENGTH_MAX]
    while prefix and not (prefix.endswith("/") and last.startswith(prefix)):
        prefix = prefix[:-1]
    return prefix, [name[len(prefix) :] for name in names]


def _name(value: Any, depth: int = 0) -> str:
    """The same in every process, which a repr need not be."""
    if isinstance(value, str | bytes | os.PathLike):
        return os.fsdecode(value)
    if value is None or isinstance(value, int | float | range | slice):
        return str(value)
    if depth < _NESTING_MAX:
        if dataclasses.is_dataclass(type(value)):
            value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if isinstance(value, Mapping):
            return ", ".join(sorted(_name(item, depth + 1) for item in value.items()))
        if isinstance(value, list | tuple):
            return ", ".join(_name(item, depth + 1) for item in value)
        if hasattr(value, "tolist"):
            is_long = getattr(value, "ndim", 0) > 0 and len(value) > 64
            return f"{len(value)} rows" if is_long else _name(value.tolist(), depth + 1)
    return type(value).__name__


def _digest(names: Sequence[str]) -> str:
    return hashlib.sha256(json.dumps(names).encode()).hexdigest()[:_PART_DIGITS]
