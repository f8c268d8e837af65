"""What a state says of its dataset: a tree with a node for each mix and each of its inputs.

Every node has a "source" and "stages" in words. A mix has "changes_at", and "inputs" by name, which
have "weights" too. Any other has a fingerprint and the identity of its "data" and, if it has
files, their "count" and "sketch". Nodes also hold their history. docs/formats.md has the format.
"""

import base64
from collections.abc import Iterator

from headrace import _core
from headrace._datasets.dataset import Dataset, Json
from headrace._loader import sketch
from headrace._loader.fingerprint import Fingerprint, describe_stages, file_names
from headrace._loader.history import inputs_of

VERSION = 3  # That of the first state with such a tree.

# The sketches of all inputs share these bytes.
_SKETCH_BYTES = 16 << 10
_PARTS_OF_INPUT = 4


def describe(dataset: Dataset, history: Json, job: _core.Job, version: int) -> Json:
    """`dataset` has `history` applied, and `job` is of it and identified.

    Before `VERSION`, a mix was described as a whole, like any other source.
    """
    sketch_bytes = _SKETCH_BYTES // sum(1 for _ in _leaves(dataset))

    def node(dataset: Dataset, history: Json, path: list[int]) -> Json:
        own = {key: value for key, value in history.items() if key != "inputs"}
        own["stages"] = describe_stages(dataset)
        if is_mix(dataset, version):
            mix, histories = dataset._source["mix"], history.get("inputs", {})
            inputs = {
                name: node(each, histories.get(name, {}), [*path, number])
                | {"weights": weights_of(mix["inputs"][number])}
                for number, (name, each) in enumerate(inputs_of(dataset).items())
            }
            settings = {"source": describe_mix(dataset), "changes_at": [*mix["changes_at"]]}
            return own | settings | {"inputs": inputs}
        fingerprint = fingerprint_of(dataset, version, is_input=bool(path))
        own |= fingerprint.values | {"data": _text(job.identity(path))}
        if path:  # How much is read of each file depends on the size of the mix.
            own["sampled_bytes"] = job.sampled_bytes(path)
        if dataset._files and version >= VERSION:
            names = [name.removeprefix(fingerprint.folder) for name in file_names(dataset)]
            own |= {"count": len(names), "sketch": _text(sketch.sketch_of(names, sketch_bytes))}
        return own

    return node(dataset, history, [])


def is_mix(dataset: Dataset, version: int) -> bool:
    """Whether its node has inputs."""
    return "mix" in dataset._source and version >= VERSION


def fingerprint_of(dataset: Dataset, version: int, is_input: bool) -> Fingerprint:
    return (
        Fingerprint(dataset, version, _PARTS_OF_INPUT)
        if is_input
        else Fingerprint(dataset, version)
    )


def describe_mix(dataset: Dataset) -> str:
    mix = dataset._source["mix"]
    by = "".join(f", by={field}" for field in mix.get("by", {}).values())
    return f"mix(stop={'first' if mix['stops_at_first'] else 'all'}{by})"


def weights_of(entry: Json) -> list[float]:
    """Of an Input message, one for each phase of the schedule."""
    return [float(weight) for weight in (entry["weight"], *entry["later_weights"])]


def _leaves(dataset: Dataset) -> Iterator[Dataset]:
    if "mix" not in dataset._source:
        yield dataset
    for each in inputs_of(dataset).values():
        yield from _leaves(each)


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()
