"""Publishes a dataset for stock TensorFlow clients."""

import os
from typing import Any

from headrace import _core
from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument
from headrace._code.user_code import CodeBundle
from headrace._datasets.dataset import Dataset
from headrace._datasets.settling import Settling
from headrace._loader.loader import Folders, Loader
from headrace._loader.policy import Policy, Sharding
from headrace._loader.request import make_job
from headrace._tf_data.element_spec import of_batch, of_specs

# Stages that leave the shapes of a batch as they are.
_KEEP_SHAPES = {"shuffle", "filter", "take", "skip", "repeat", "shard", "split"}


def register(
    dataset: Dataset,
    *,
    service: str | os.PathLike[str],
    name: str,
    seed: int = 0,
    lanes: int | None = None,
    element_spec: Any = None,
    timeout: float = 20.0,
    token_file: str | os.PathLike[str] | None = None,
    code: Folders = None,
) -> None:
    """Lets TensorFlow read `dataset` with `from_dataset_id(mode, service, name)`.

    The dispatcher keeps it, so this process may end. Registering a name again replaces its dataset
    for the jobs that begin afterwards.

    Args:
        service: A dispatcher's HOST:PORT, or its --address-file as "file:PATH" or a path object.
        seed: Keys every shuffle and random stage.
        lanes: The parallelism of a pipeline without random access.
        element_spec: A `tf.TensorSpec` for each array, in the batches' own dicts and tuples.
            Default: that of a first batch, which is computed on this machine.
        timeout: The longest wait for `service`, in seconds.
        token_file: Holds the service's token. Default: HEADRACE_TOKEN, or the user's own file.
        code: As for a `Loader`.
    """
    from headrace._code.bundle import Bundler

    if not isinstance(dataset, Dataset):
        raise check.wrong_type("dataset", "a headrace.Dataset", dataset)
    service = check.locator("service", service)
    if not (name := check.text("name", name)):
        raise InvalidArgument("name must not be empty; clients use it as the dataset's id")
    seed = check.integer("seed", seed, 0, 2**64 - 1)
    timeout = check.seconds("timeout", timeout)
    credentials = check.credentials(token_file)
    sharding: Sharding = "hint" if {"shard": {}} in dataset._stages else "file_or_data"
    # Each client chooses a sharding policy, which may divide the files.
    dataset = dataset._settled(Settling("lanes"))
    functions = dataset._marked_functions()
    bundle = Bundler(code).pack(functions, "own") if functions else CodeBundle()
    job = make_job(dataset, seed, name, lanes, Policy(sharding), bundle)
    if element_spec is None:
        described = of_batch(_first(dataset, seed, sharding, code), _known_axes(dataset))
    else:
        described = of_specs(element_spec)
    _core.publish(job, service, credentials, name, described, timeout)


def _first(dataset: Dataset, seed: int, sharding: Sharding, code: Folders) -> Any:
    options: dict[str, Any] = {"sharding": sharding, "world_size": 1, "lanes": 1}
    with Loader(dataset, seed=seed, workers=1, memory=1, code=code, **options) as loader:
        for batch in loader:
            return batch
    raise InvalidArgument("the dataset is empty, so its element_spec= must be given")


def _known_axes(dataset: Dataset) -> slice:
    """Rows that are stacked as they are have one shape. Of all others, only the rank is known."""
    shaping = [stage for stage in dataset._stages if not stage.keys() <= _KEEP_SHAPES]
    batch = shaping[-1].get("batch") if shaping else None
    if batch is None or "padding" in batch or "collate" in batch:
        return slice(0)
    return slice(1 if batch.get("remainder", "KEEP") == "KEEP" else 0, None)
