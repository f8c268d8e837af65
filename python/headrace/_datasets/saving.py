"""What `Dataset.save` and `Dataset.cache` need from the packages above."""

import os
import types
from collections.abc import Sequence
from typing import Literal, TypedDict

_Path = str | os.PathLike[str]

SHARD_BYTES = "512MB"

# headrace._saving sets its `save` and `cache`, which run loaders.
provided = types.SimpleNamespace()


class Workers(TypedDict, total=False):
    """The keywords of a `Loader` that say where a pipeline runs, and change no sample."""

    service: _Path | None
    workers: int | None
    target_workers: Literal["auto", "any", "local"]
    memory: int | str | None
    timeout: float | None
    token_file: _Path | None
    code: _Path | Sequence[_Path] | None
    cache_dir: _Path | None
    cache_size: int | str | None
