"""What a case is. Each type builds its datasets in several variants, intact or damaged."""

import dataclasses
import gzip
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import headrace as hr

DAMAGED_SAMPLE = 5
DAMAGED_FILE = "part1"
_RECORDS_BY_FILE = (range(3), range(3, 10), range(10, 14))


@dataclasses.dataclass(frozen=True)
class Damage:
    """Input with one fault, and the error that it must give.

    `change` is a wrong sample for a stage, a function of a file's bytes for a format, and a
    function from a folder to a dataset for a source.
    """

    change: Any
    message: str  # A regular expression. It names the stage, field, file or record.
    error: type[Exception] = hr.DataError
    skippable: bool = True  # Whether `skip_errors` passes over the one bad sample.


@dataclasses.dataclass(frozen=True)
class Case:
    name: str  # The registered name. A further case of the same kind adds "/something".

    @property
    def kind(self):
        return self.name.partition("/")[0]

    @property
    def id(self):
        return f"{type(self).__name__.lower()}:{self.name}"


@dataclasses.dataclass(frozen=True)
class Stage(Case):
    apply: Callable[[hr.Dataset], hr.Dataset]
    samples: list[Any]
    damage: Damage | str  # Or the reason why no input can be damaged.
    indexed: bool = True  # Whether it keeps random access.

    # Random access; lanes over sequential splits; and lanes over ranges of indices.
    variants = ("indexed", "splits", "ranges")

    def is_indexed(self, variant):
        return self.indexed and variant == "indexed"

    def build(self, variant, _folder, damaged=False):
        samples = list(self.samples)
        if damaged:
            samples[DAMAGED_SAMPLE] = self.damage.change
        if variant == "splits":
            return self.apply(hr.from_splits([samples[:2], samples[2:7], [], samples[7:]], iter))
        source = hr.from_indexable(samples) if damaged else _native_if_possible(samples)
        return self.apply(source.skip_errors() if variant == "ranges" else source)


@dataclasses.dataclass(frozen=True)
class Source(Case):
    make: Callable[[Path], hr.Dataset]  # It may write files into the folder.
    damage: Damage | str
    indexed: bool = True
    had_splits: bool = False  # Under plan version 1. The records keep that variant's name.

    @property
    def variants(self):
        return ("indexed", "ranges") if self.indexed and not self.had_splits else ("splits",)

    def is_indexed(self, variant):
        return self.indexed and variant != "ranges"

    def build(self, variant, folder, damaged=False):
        source = (self.damage.change if damaged else self.make)(folder)
        return source.filter(_always) if variant == "ranges" else source


@dataclasses.dataclass(frozen=True)
class Format(Case):
    read: Callable[..., hr.Dataset]  # It takes a pattern, and the options of each variant.
    write: Callable[[range], bytes]
    damage: Damage | str
    variants: tuple[str, ...] = ("whole", "cut", "gzip", "indexed")

    def is_indexed(self, variant):
        return variant == "indexed"

    def build(self, variant, folder, damaged=False):
        for number, records in enumerate(_RECORDS_BY_FILE):
            path, content = folder / f"part{number}", self.write(records)
            if damaged and path.name == DAMAGED_FILE:
                content = self.damage.change(content)
            path.write_bytes(gzip.compress(content) if variant == "gzip" else content)
        return self.open(variant, folder)

    def open(self, variant, folder):
        options = {"cut": {"split_bytes": 40}, "indexed": {"index": True}}.get(variant, {})
        return self.read(folder / "part*", **options)


@dataclasses.dataclass(frozen=True)
class CoveredElsewhere(Case):
    """A source that no `Dataset` method makes. Each test is "FILE::NAME", below tests/."""

    same_batches: str
    resume: str
    damage: str


def with_variants(cases):
    return [(case, variant) for case in cases for variant in case.variants]


def _always(_sample):
    return True


def _native_if_possible(samples):
    """Without Python in it, a pipeline runs on threads."""
    if not isinstance(samples[0], dict):
        return hr.from_arrays(samples)
    columns = {key: [sample[key] for sample in samples] for key in samples[0]}
    is_ragged = any(len({*map(np.shape, column)}) > 1 for column in columns.values())
    return hr.from_indexable(samples) if is_ragged else hr.from_arrays(columns)


def not_an_image(stage):
    return Damage({"image": np.zeros(3, np.float64)}, rf"{stage} failed on sample .*uint8 image")
