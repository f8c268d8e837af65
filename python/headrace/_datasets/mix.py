"""The sources that take their samples from other datasets."""

import json
from collections.abc import Iterable
from typing import Any, Literal

from headrace import _core
from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument
from headrace._code.user_code import UserCode
from headrace._datasets.dataset import Dataset, Json


def mix(
    datasets: Iterable[Dataset], weights: Any = None, stop: Literal["first", "all"] = "first"
) -> Dataset:
    """The samples of several datasets, which may have stages, in the proportions of `weights`.

    With `stop="first"` each lane ends when its share of one of them does. With `"all"` the others
    go on, so that every sample comes once. To draw a small dataset more often, `repeat()` it.
    """
    listed = _listed("mix", datasets)
    shares = [1.0] * len(listed) if weights is None else check.numbers_of("mix: weights", weights)
    if len(shares) != len(listed):
        raise InvalidArgument(f"mix: there are {len(listed)} datasets but {len(shares)} weights")
    if min(shares, default=0) < 0 or not any(shares):
        raise InvalidArgument(f"mix: the weights must not be negative, or all zero: {shares}")
    stops_at_first = check.choice("mix: stop", stop, ("first", "all")) == "first"

    drawn = [(data, {"weight": share}) for data, share in zip(listed, shares, strict=True) if share]
    return of_inputs("mix", drawn, {"stops_at_first": stops_at_first})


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
                "pipeline": dataset._pipeline,
                "first_constant": len(constants),
                "first_function": len(functions),
                **own,
            }
        )
        constants += dataset._constants
        functions += dataset._functions
    source = {kind: {"inputs": inputs, **settings}, "length": len(inputs)}
    datasets = tuple(dataset for dataset, _ in parts)
    return Dataset(source, tuple(constants), tuple(functions), _inputs=datasets)
