"""Follows traced rows through caches, to the records from which they were computed."""

import functools
import json
import os
from collections.abc import Iterator
from typing import Any

from headrace._datasets.dataset import Dataset, Json

_MEMBERS = ("rows", "segments")


def through_caches(rows: list[Json], dataset: Dataset) -> list[Json]:
    """`dataset` is settled. A cache of a pipeline without random access ends the way."""
    originals = dict(_originals_by_file(dataset))
    if not originals:
        return rows
    from headrace._worker.inline import Indexer

    @functools.cache
    def indexer_of(original: Dataset) -> Indexer:
        return Indexer(original._pipeline, original._constants, original._marked_functions())

    def follow(place: Json) -> Json:
        if (original := originals.get(place.get("file", ""))) is None:
            return place | {key: [*map(follow, place[key])] for key in _MEMBERS if key in place}
        texts = indexer_of(original).trace(place["index"])
        found = through_caches([*map(json.loads, texts)], original)
        inner = _within(place, found[0] if len(found) == 1 else {"rows": found})
        rest = {key: place[key] for key in ("tokens", "columns") if key in place}
        return inner | rest | {"cache": {key: place[key] for key in ("file", "record")}}

    return [*map(follow, rows)]


def _originals_by_file(dataset: Dataset) -> Iterator[tuple[str, Dataset]]:
    if dataset._original is not None:
        paths: Any = dataset._constants[0]
        yield from ((os.fsdecode(path), dataset._original) for path in paths)
    for each in dataset._inputs:
        yield from _originals_by_file(each)


def _within(outer: Json, inner: Json) -> Json:
    """Puts the inputs through which `outer` has passed before those of `inner`."""
    members = {key: [_within(outer, x) for x in inner[key]] for key in _MEMBERS if key in inner}
    paths = {
        key: "/".join(each[key] for each in (outer, inner) if key in each)
        for key in ("input", "part")
        if key in outer
    }
    return paths | inner | paths | members
