"""Merges datasets in given proportions."""

from collections.abc import Iterable
from typing import Any, Literal

from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument
from headrace._code.user_code import UserCode
from headrace._datasets.dataset import Dataset


def mix(
    datasets: Iterable[Dataset], weights: Any = None, stop: Literal["first", "all"] = "first"
) -> Dataset:
    """The samples of several datasets, which may have stages, in the proportions of `weights`.

    With `stop="first"` each lane ends when its share of one of them does. With `"all"` the others
    go on, so that every sample comes once. To draw a small dataset more often, `repeat()` it.
    """
    if not isinstance(datasets, Iterable) or isinstance(datasets, Dataset | set | frozenset):
        raise check.wrong_type("mix: datasets", "a list of datasets", datasets)
    listed = list(datasets)
    for dataset in listed:
        if not isinstance(dataset, Dataset):
            raise check.wrong_type("mix: each dataset", "a headrace.Dataset", dataset)
    shares = [1.0] * len(listed) if weights is None else check.numbers_of("mix: weights", weights)
    if len(shares) != len(listed):
        raise InvalidArgument(f"mix: there are {len(listed)} datasets but {len(shares)} weights")
    if min(shares, default=0) < 0 or not any(shares):
        raise InvalidArgument(f"mix: the weights must not be negative, or all zero: {shares}")
    stops_at_first = check.choice("mix: stop", stop, ("first", "all")) == "first"

    drawn = [(dataset, share) for dataset, share in zip(listed, shares, strict=True) if share]
    inputs = []
    constants: list[object] = []
    functions: list[UserCode] = []
    for dataset, share in drawn:
        inputs.append(
            {
                "pipeline": dataset._pipeline,
                "first_constant": len(constants),
                "first_function": len(functions),
                "weight": share,
            }
        )
        constants += dataset._constants
        functions += dataset._functions
    source = {"mix": {"inputs": inputs, "stops_at_first": stops_at_first}, "length": len(inputs)}
    parts = tuple(dataset for dataset, _ in drawn)
    return Dataset(source, tuple(constants), tuple(functions), _inputs=parts)
