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
from headrace._storage import File

# The files are digested in this many parts, so that a difference can be placed.
_PARTS = 32
_PART_DIGITS = 12
_NESTING_MAX = 8
_FOLDER_LENGTH_MAX = 1024
_CACHE_KEY = re.compile(r"(\w+)\.hrcache/")


class Fingerprint:
    """Of a dataset's source, for a state of that version."""

    def __init__(self, dataset: Dataset, version: int, parts: int = _PARTS) -> None:
        self.folder, self._files = _listing(dataset, version)
        self._parts_max = parts
        # Otherwise the source's length counts records, windows or parts of files.
        self._counts_files = dataset._source["length"] == len(self._files) and not (
            dataset._source.keys() & {"files", "indexed_files"}
        )
        folder = self.folder
        if (
            version > 1 and ", " in folder
        ):  # It is of splits with several fields, such as a password.
            folder = f"a place with the digest {_digest([folder])}"
        self.values: Json = {
            "source": describe_source(dataset, version),
            "length": dataset._source["length"],
            "folder": folder,
            "files": "".join(_digest(part) for part in self._parts()),
        }

    def differences(self, saved: Mapping[str, Any], moved: bool) -> list[str]:
        """In words."""
        ours, found = self.values, []
        if saved["source"] != ours["source"]:
            found.append(f"the source was {saved['source']} and is now {ours['source']}")
        counts_files = self._counts_files and "count" not in saved
        blames_files = self._files and not counts_files and saved["files"] != ours["files"]
        keys = [_CACHE_KEY.findall(each["folder"]) for each in (saved, ours)]
        is_same_list = (saved["files"], saved["length"]) == (ours["files"], ours["length"])
        if all(keys) and keys[0] != keys[1] and not (moved and is_same_list and not found):
            found.append(
                "the cache has been computed anew since, for a change in its data, stages or code"
                + (" (only if its samples are the same, pass moved=True)" if is_same_list else "")
            )
        elif found:
            pass  # Another source counts and lists the same files in another way.
        elif saved["length"] != ours["length"] and not blames_files:
            what = "the file list's length" if counts_files else "the dataset's length"
            found.append(f"{what} was {saved['length']} and is now {ours['length']}")
        elif saved["files"] != ours["files"]:
            found.append(f"the file list differs {self._where(saved['files'])}")
        elif saved["folder"] != ours["folder"] and not moved:
            found.append(
                f"the file list was of {saved['folder']} and is now of {ours['folder']} (if it is "
                "the same data, pass moved=True)"
            )
        return found

    def _parts(self) -> list[Sequence[str]]:
        size = max(1, -(-len(self._files) // self._parts_max))
        return [self._files[i : i + size] for i in range(0, len(self._files), size)]

    def _where(self, digests: str) -> str:
        for i, part in enumerate(self._parts()):
            if not digests.startswith(_digest(part), i * _PART_DIGITS):
                first, last = (self.folder + name[:200] for name in (part[0], part[-1]))
                return f"at {first}" if len(part) == 1 else f"between {first} and {last}"
        return f"after {self.folder}{self._files[-1][:200]}" if self._files else "altogether"


def describe_source(dataset: Dataset, version: int) -> str:
    names = {next(iter(stage)) for stage in dataset._stages}
    is_uneven = len({*dataset._source.get("split_lengths", ())}) > 1
    if is_uneven and "shuffle" in names and "split" not in names:
        return "splits(equal_shares=True)"  # See SplitAssignment in pipeline/split_cursor.h.
    return _describe_kind(dataset, version)


def _describe_kind(dataset: Dataset, version: int) -> str:
    kind = dataset._source_name
    if "indexed_files" in dataset._source:
        return f"{kind}(index=True)"
    if not dataset._inputs:
        return _core.source_outline(kind, json.dumps(dataset._source))
    inputs = [
        f"{_describe_kind(each, version)}[{each._source['length']}]"
        + "".join(f".{stage}" for stage in describe_stages(each))
        for each in dataset._inputs
    ]
    if kind != "mix":
        return f"{kind}({', '.join(inputs)})"
    mix = dataset._source[kind]
    inputs = [f"{m['weight']} of {each}" for m, each in zip(mix["inputs"], inputs, strict=True)]
    if mix["changes_at"] or "by" in mix or version > 2:
        later = [(entry["name"], entry["later_weights"]) for entry in mix["inputs"]]
        inputs.append(_digest([json.dumps([mix["changes_at"], later, mix.get("by")])]))
    return f"mix({', '.join(inputs)}, stop={'first' if mix['stops_at_first'] else 'all'})"


def describe_stages(dataset: Dataset) -> list[str]:
    return [outline for outline in map(outline_of, dataset._stages) if outline]


def outline_of(stage: Json) -> str | None:
    """For example "take(10)". None for a shard point, which changes no sample."""
    return _core.stage_outline(json.dumps(stage))


def folder_of(dataset: Dataset, version: int) -> str:
    return _listing(dataset, version)[0]


def file_names(dataset: Dataset) -> list[str]:
    """Of the items of its FileList, without secrets."""
    assert dataset._files
    items = dataset._files.items
    return [redact(item.path if isinstance(item, File) else _name(item)) for item in items]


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
