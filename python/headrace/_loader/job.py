"""From a dataset to the job that workers run."""

import json
from typing import Any

from headrace import _core
from headrace._base import arguments as check
from headrace._base.pickling import LocalCodec
from headrace._code.user_code import CodeBundle
from headrace._datasets.dataset import Dataset
from headrace._loader.policy import Policy
from headrace._storage import Fetcher, Opener

_LANES_MAX = 4096


def make_job(
    dataset: Dataset, seed: int, name: str, lanes: int | None, policy: Policy, code: CodeBundle
) -> _core.Job:
    pipeline: dict[str, Any] = {"source": dataset._source, "stages": dataset._stages}
    if dataset._functions:
        pipeline["host_code"] = len(dataset._constants)
        # With workers=0, which has a LocalCodec, everything runs on the caller's thread.
        pipeline["host_only_reads_urls"] = not isinstance(code.codec, LocalCodec) and all(
            isinstance(function.target, Opener | Fetcher) for function in dataset._functions
        )
    division = {
        "lanes": 0 if lanes is None else check.integer("lanes", lanes, 1, _LANES_MAX),
        "sharding": policy.sharding.upper(),
        "round_size": policy.world_size if policy.coordinated else 0,
    }
    job = {"pipeline": pipeline, "seed": seed, "division": division}
    job |= {"share": True} if policy.share else {"name": name}
    division["on_demand"] = policy.on_demand(has_lanes=_core.count_lanes(json.dumps(job)) > 0)
    made = _core.Job(json.dumps(job), list(dataset._constants), code.codec)
    return code.put_into(made) if dataset._functions else made
