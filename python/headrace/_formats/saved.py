"""What a reader needs to know of the folders that `Dataset.save` writes. See docs/formats.md."""

import fnmatch
import json
import os
import weakref
from collections.abc import Collection, Mapping
from typing import Any

from headrace._base.errors import DataError, FailedPrecondition, InvalidArgument
from headrace._datasets.dataset import Dataset, Json
from headrace._storage.litter import SAVED_MANIFEST, is_litter
from headrace._storage.patterns import expand_braces

FORMAT = "headrace.saved"
VERSION = 1
METADATA_KEY = b"headrace"  # In each shard's schema.

_MANIFEST_TYPES = {"key": dict, "named_files": dict, "rows": int, "phase": str, "shards": dict}

# For the reader of each `arrow` source, the folders and globs that it was given.
searched: weakref.WeakKeyDictionary[Any, list[str]] = weakref.WeakKeyDictionary()


def check_apart(dataset: Dataset, folder: str) -> None:
    """Refuses to save where the same program would find the shards as data in its next run."""
    shard = os.path.join(os.path.realpath(folder), "data", "000000.arrow").split("/")
    readers = {id(function.target) for function in dataset._functions}
    for item in (item for key, items in searched.items() if id(key) in readers for item in items):
        if any(_finds(os.path.realpath(each).split("/"), shard) for each in expand_braces(item)):
            raise InvalidArgument(
                f"save: arrow() reads {item}, and would take {folder} for more data in the next "
                "run; choose a folder outside it"
            )


def _finds(pattern: list[str], path: list[str]) -> bool:
    """Both are split at slashes. A folder stands for all that is below it."""
    if not pattern or not path:
        return not pattern and not any(map(_is_passed_over, path))
    is_visible = not _is_passed_over(path[0])
    if pattern[0] == "**":
        return _finds(pattern[1:], path) or (is_visible and _finds(pattern, path[1:]))
    fits = path[0] == pattern[0] or (is_visible and fnmatch.fnmatchcase(path[0], pattern[0]))
    return fits and _finds(pattern[1:], path[1:])


def _is_passed_over(name: str) -> bool:
    return is_litter(name) or (name.startswith("_") and "=" not in name)


def read_manifest(folder: str) -> Json | None:
    """None if the folder has none."""
    path = os.path.join(folder, SAVED_MANIFEST)
    try:
        with open(path, "rb") as file:
            manifest = _parsed(path, file.read())
    except (FileNotFoundError, NotADirectoryError):
        return None
    is_whole = all(isinstance(manifest.get(key), kind) for key, kind in _MANIFEST_TYPES.items())
    if manifest.get("format") != FORMAT or not is_whole:
        raise DataError(f"{path} is damaged, or save() did not write it")
    return manifest


def check_whole(folder: str) -> None:
    """Refuses a local folder that is being saved, or has lost data since."""
    if (manifest := read_manifest(folder)) is None:
        return
    if manifest["phase"] != "finished":
        raise FailedPrecondition(
            f"{folder} is unfinished, with {manifest['rows']:,} samples so far; the same call of "
            "save() goes on with it, or waits for the process that does"
        )
    for name, size in manifest["shards"].items():
        path = os.path.join(folder, name)
        if not os.path.isfile(path) or os.path.getsize(path) != size:
            raise DataError(f"{path} is not as it was saved; delete {folder} to save it again")


def restoring(dataset: Dataset, schemas: Mapping[str, Any], retyped: Collection[str]) -> Dataset:
    """With the stage that rebuilds saved samples from the rows of Arrow files, if they need one.

    `schemas` has each different one, by the name of a file with it.
    """
    rules = {name: _rule(name, schema.metadata or {}) for name, schema in schemas.items()}
    (first, rule), *others = rules.items()
    for name in (name for name, other in others if other != rule):
        raise DataError(
            f"{first} and {name} were not saved together, and store their samples differently; "
            "read each by itself, and join them with concatenate()"
        )
    _check_same_types(schemas, retyped)
    if not rule:
        return dataset
    try:
        fields = [
            {key: field[key] for key in field.keys() & {"name", "position", "may_be_absent"}}
            if str(field.get("name", field.get("position"))) in retyped
            else field
            for field in rule["fields"]
        ]
        return dataset._then({"restore": rule | {"fields": fields}})
    except (InvalidArgument, AttributeError, KeyError, TypeError) as error:
        raise DataError(f"{first} has damaged metadata: {error}") from None


def _check_same_types(schemas: Mapping[str, Any], retyped: Collection[str]) -> None:
    """A type that several have in common would not give the samples as they were."""
    known: dict[str, tuple[object, str]] = {}
    for name, schema in schemas.items():
        for field in schema if METADATA_KEY in (schema.metadata or {}) else ():
            form = _form(field.type, with_values=field.name not in retyped)
            other_form, other = known.setdefault(field.name, (form, name))
            if form != other_form:
                raise DataError(
                    f"{other} and {name} were not saved together, and {field.name!r} has another "
                    "shape or type in each; read each by itself, and join them with concatenate()"
                )


def _form(kind: Any, with_values: bool, is_inner: bool = False) -> object:
    """An Arrow type, but for the length of an array's first axis."""
    if hasattr(kind, "value_type"):
        length = getattr(kind, "list_size", None) if is_inner else None
        return length, _form(kind.value_type, with_values, is_inner=True)
    if kind.num_fields:
        return {field.name: _form(field.type, with_values) for field in kind}
    return str(kind) if with_values else None


def _rule(name: str, metadata: Mapping[bytes, bytes]) -> Json:
    if METADATA_KEY not in metadata:
        return {}
    return _parsed(f"the metadata of {name}", metadata[METADATA_KEY]).get("restore") or {}


def _parsed(name: str, text: bytes) -> Json:
    try:
        stored: Json = json.loads(text)
        is_newer = stored["version"] > VERSION
    except (ValueError, TypeError, KeyError, RecursionError):
        raise DataError(f"{name} is damaged, or save() did not write it") from None
    if is_newer:
        raise DataError(
            f"{name} has format version {stored['version']}, and this Headrace reads up to "
            f"{VERSION}; use a newer one"
        )
    return stored
