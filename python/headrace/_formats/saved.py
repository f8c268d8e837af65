"""What a reader needs to know of the folders that `Dataset.save` writes. See docs/formats.md."""

import json
import os
from collections.abc import Collection, Mapping

from headrace._base.errors import DataError, FailedPrecondition, InvalidArgument
from headrace._datasets.dataset import Dataset, Json

FORMAT = "headrace.saved"
VERSION = 1
MANIFEST = "headrace.json"
METADATA_KEY = b"headrace"  # In each shard's schema.

_MANIFEST_TYPES = {"key": dict, "named_files": dict, "rows": int, "phase": str, "shards": dict}


def read_manifest(folder: str) -> Json | None:
    """None if the folder has none."""
    path = os.path.join(folder, MANIFEST)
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


def restoring(
    dataset: Dataset, metadata: Mapping[str, Mapping[bytes, bytes]], retyped: Collection[str]
) -> Dataset:
    """With the stage that rebuilds saved samples from the rows of Arrow files, if they need one.

    `metadata` has that of each different schema, by the name of a file with it.
    """
    rules = {name: _rule(name, pairs) for name, pairs in metadata.items()}
    (first, rule), *others = rules.items()
    for name in (name for name, other in others if other != rule):
        raise DataError(
            f"{first} and {name} were not saved together, and store their samples differently; "
            "read each by itself, and join them with concatenate()"
        )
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
