"""The sources that take their samples from other datasets."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from headrace import _core
from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument
from headrace._code.user_code import UserCode
from headrace._datasets import mix_weights
from headrace._datasets.dataset import Dataset, Json
from headrace._datasets.images import ties


def mix(
    datasets: Mapping[str, Dataset] | Iterable[Dataset],
    weights: Any = None,
    stop: Literal["first", "all"] = "first",
    *,
    by: str | int | None = None,
) -> Dataset:
    """The samples of several datasets, which may have stages, in the proportions of `weights`.

    It is indexed if all of them are, and there is no `by`.

    Args:
        datasets: A dict by name, or a list, whose datasets are named "0", "1" and so on.
        weights: A dict by name, or a list. Default: equal. A schedule such as
            `{0: [1, 0], 5000: [1, 2]}` changes them when the mix has given that much.
        stop: With "first" the mix ends when a dataset does. With "all" the others go on, so that
            every sample comes once. To draw a small dataset more often, `repeat()` it.
        by: A field such as "ids". The weights and the schedule then count its length, and not
            samples.
    """
    named = _named(datasets)
    schedule = mix_weights.schedule([*named], weights)
    first, *later = schedule.values()
    inputs = [
        {"name": name, "weight": first[i], "later_weights": [each[i] for each in later]}
        for i, name in enumerate(named)
    ]
    settings: Json = {
        "stops_at_first": check.choice("mix: stop", stop, ("first", "all")) == "first",
        "changes_at": [*schedule][1:],
    }
    if by is not None:
        settings["by"] = check.field("mix: by", by)
    _core.check_source(json.dumps({"mix": {"inputs": inputs, **settings}}))
    return of_inputs("mix", [*zip(named.values(), inputs, strict=True)], settings)


def concatenate(datasets: Iterable[Dataset]) -> Dataset:
    """The samples of indexed datasets, which may have stages, one dataset after another.

    It is indexed too, so a `shuffle()` after it permutes the samples of all.
    """
    parts: list[Dataset] = []
    for dataset in _listed("concatenate", datasets):
        is_bare = "concatenate" in dataset._source and not dataset._stages
        parts += dataset._inputs if is_bare else [dataset]
    _core.check_source(json.dumps({"concatenate": {"inputs": [{}] * len(parts)}}))
    return of_inputs("concatenate", [(part, {}) for part in parts], {})


def _named(datasets: object) -> dict[str, Dataset]:
    if not isinstance(datasets, Mapping):
        return {str(i): each for i, each in enumerate(_listed("mix", datasets))}
    for name, dataset in datasets.items():
        if not name == check.text("mix: a dataset's name", name) != "":
            raise InvalidArgument(f"mix: a dataset's name must be text and not empty: {name!r}")
        if not isinstance(dataset, Dataset):
            raise check.wrong_type(f"mix: input {name!r}", "a headrace.Dataset", dataset)
    return dict(datasets)


def _listed(name: str, datasets: object) -> list[Dataset]:
    if not isinstance(datasets, Iterable) or isinstance(datasets, Dataset | set | frozenset):
        raise check.wrong_type(f"{name}: datasets", "a list of datasets", datasets)
    listed = list(datasets)
    for dataset in listed:
        if not isinstance(dataset, Dataset):
            raise check.wrong_type(f"{name}: each dataset", "a headrace.Dataset", dataset)
    return listed


def of_inputs(kind: str, parts: list[tuple[Dataset, Json]], settings: Json) -> Dataset:
    """Each part is a dataset, and the settings of its Input message."""
    inputs = []
    constants: list[object] = []
    functions: list[UserCode] = []
    for dataset, own in parts:
        inputs.append(
            {
                **own,
                "pipeline": dataset._pipeline,
                "first_constant": len(constants),
                "first_function": len(functions),
            }
        )
        constants += dataset._constants
        functions += dataset._functions
    source = {kind: {**settings, "inputs": inputs}, "length": len(inputs)}
    datasets = tuple(dataset for dataset, _ in parts)
    tied = ties.merged(each for dataset in datasets for each in dataset._ties)
    sounds = ties.merged(each for dataset in datasets for each in dataset._sounds)
    return Dataset(
        source, tuple(constants), tuple(functions), _inputs=datasets, _ties=tied, _sounds=sounds
    )
