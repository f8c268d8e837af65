"""What a change of course leaves in a dataset until the epoch ends. See docs/changing-course.md.

A history is a tree like the dataset's, whose nodes may have these keys:

- "ids": the stages' ids, which key their randomness, if maps have come or gone.
- "groups": the files that each change has found, as runs of [first number, count].
- "dropped": by name, the descriptions of a mix's former inputs.
- "inputs": by name, the histories of a mix's inputs.

The places in the data are in the job's Course message instead.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence

from headrace._datasets.dataset import Dataset, Json
from headrace._datasets.settling import Access, Settling
from headrace._loader.fingerprint import outline_of

Groups = list[list[int]]


def inputs_of(dataset: Dataset) -> dict[str, Dataset]:
    """By name. None unless its source is a mix."""
    entries = dataset._source.get("mix", {}).get("inputs", ())
    return {entry["name"]: each for entry, each in zip(entries, dataset._inputs, strict=False)}


def applied(dataset: Dataset, history: Json, settling: Settling) -> Dataset:
    """The settled dataset as it runs: with new files last, and its stages' ids."""
    if inner := history.get("inputs"):
        named = inputs_of(dataset).items()
        inputs = (applied(each, inner.get(name, {}), settling) for name, each in named)
        dataset = dataset._with_inputs((*inputs,))
    if "groups" in history:
        dataset = with_files(dataset, groups_of(history), settling)
    if "ids" in history:
        ids = iter(history["ids"])
        stages = (
            each | {"id": next(ids)} if outline_of(each) else each for each in dataset._stages
        )
        dataset = dataclasses.replace(dataset, _stages=(*stages,))
    return dataset


def with_files(dataset: Dataset, groups: Groups, settling: Settling) -> Dataset:
    """The settled dataset, with just these files of its source, which are read in the same way."""
    assert dataset._files
    is_indexed = dataset._source.keys() & {"indexed_files", "split_lengths"}
    access: Access = "default" if is_indexed else "streamed"
    source = dataset._files.source_of(groups)._settled(dataclasses.replace(settling, access=access))
    return dataclasses.replace(
        dataset,
        _source=source._source,
        _constants=source._constants + dataset._constants[len(source._constants) :],
        _functions=source._functions + dataset._functions[len(source._functions) :],
    )


def groups_of(history: Json) -> Groups:
    return [
        [number for first, count in runs for number in range(first, first + count)]
        for runs in history["groups"]
    ]


def as_runs(groups: Iterable[Sequence[int]]) -> list[list[list[int]]]:
    def runs(numbers: Sequence[int]) -> list[list[int]]:
        grouped = itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
        return [[next(run)[1], 1 + sum(1 for _ in run)] for _, run in grouped]

    return [*map(runs, groups)]
