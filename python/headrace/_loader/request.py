"""From a loader's arguments to its job and its reader's options, once its rank is known."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from headrace import _core
from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument
from headrace._base.paths import is_url, redact
from headrace._base.pickling import Codec, LocalCodec
from headrace._code.user_code import CodeBundle
from headrace._datasets.dataset import Dataset, Json
from headrace._loader import description, ranks, state
from headrace._loader.fingerprint import Fingerprint, describe_stages
from headrace._loader.policy import Policy
from headrace._storage import BlockReader, Fetcher, Opener
from headrace._worker.encoders import Encoder
from headrace._worker.video.library import VideoLibrary

if TYPE_CHECKING:
    from headrace._worker.inline import Inline

TARGETS = ("auto", "any", "local")  # In the order of Attach.Target.
_LANES_MAX = 4096


@dataclasses.dataclass(kw_only=True)
class Request:
    dataset: Dataset
    # These three are as in the Form that `dataset` is of.
    plan: int = state.PLAN
    history: Json = dataclasses.field(default_factory=dict)
    course: bytes = b""
    seed: int = 0
    service: str | None
    name: str = ""
    workers: int | None
    lanes: int | None = None
    target_workers: str = "auto"
    attempt: int = 0
    memory: int
    timeout: float | None = None
    wrap: Callable[[Any], Any] | None = None
    token_file: str | None
    cache: _core.CacheOptions = dataclasses.field(default_factory=_core.CacheOptions)
    saved_lanes: int | None = None  # A loaded state's, if they differ from the default.
    _fingerprints: dict[int, Json] = dataclasses.field(default_factory=dict, init=False)
    _described: dict[tuple[int, int], Json] = dataclasses.field(default_factory=dict, init=False)

    def fingerprint(self, version: int = state.VERSION) -> Json:
        """Of the seed and the whole dataset, in the words of a state of that version."""
        if version not in self._fingerprints:
            source = Fingerprint(self.dataset, version).values
            stages = describe_stages(self.dataset)
            self._fingerprints[version] = {"seed": str(self.seed), **source, "stages": stages}
        return self._fingerprints[version]

    def state_at(self, at: state.Bookmark, job: _core.Job) -> Json:
        """`job` is this request's, and identified."""
        if (key := (job.lanes, job.round_size)) not in self._described:
            version = state.tree_version(self.plan)
            tree = description.describe(self.dataset, self.history, job, version)
            self._described[key] = state.of_job(job, self.seed, self.plan, tree)
        return state.save(at, self._described[key])

    def settings(self, policy: Policy, rank: int, code: CodeBundle) -> tuple[_core.Job, Settings]:
        lanes = self.saved_lanes or self.lanes
        job = make_job(self.dataset, self.seed, self.name, lanes, policy, code, self.plan)
        job = job.with_course(self.course) if self.course else job
        group = policy.group(job.on_demand)
        options = _core.ReadOptions(
            rank=rank,
            world_size=policy.world_size,
            last_step=_core.LastStep[policy.last_step],
            memory=self.memory,
            ordered=policy.ordered,
            private_workers=self.service is None,
            brings_workers=self.service is not None and self.workers is not None,
            target=TARGETS.index(self.target_workers),
            group=group,
            group_key=b"" if group == _core.Group.none else self._group_key(job, policy),
            attempt=self.attempt,
            code=self._code_digest(policy) if group == _core.Group.consumers else b"",
        )
        return job, Settings(self, policy, options, code.codec)

    def _code_digest(self, policy: Policy) -> bytes:
        """Leaves out values if there are several ranks, whose functions often hold the rank."""
        from headrace._code.digest import digest_code

        return digest_code(self.dataset._functions, with_values=policy.world_size == 1)

    def _group_key(self, job: _core.Job, policy: Policy) -> bytes:
        """Equal for ranks of one job even if their code pickles differently. Journals hold it."""
        functions = [code.name for code in self.dataset._functions]
        identity = [self.name, policy.sharding, policy.ordered, job.shard_point, functions]
        if _has_mix(self.dataset) and self.plan > 1:  # A journal may hold positions of version 1.
            identity.append(self.plan)
        described = json.dumps([identity, self.fingerprint(2)]).encode()
        return hashlib.sha256(described + job.data_id()).digest()[:16]


@dataclasses.dataclass
class Settings:
    """What it takes to open a reader of a job."""

    request: Request
    policy: Policy
    options: _core.ReadOptions
    codec: Codec
    inline: Inline | None = None  # For workers=0.
    launcher: _core.Launcher | None = None  # Starts job processes. Default: the shared fork server.


def memory_budget(memory: int | str | None) -> int:
    if memory is None:
        return _core.default_memory(ranks.ranks_on_this_host())
    return check.byte_count("memory", memory)


def cache_options(cache_dir: object, cache_size: object) -> _core.CacheOptions:
    folder = "" if cache_dir is None else check.path("cache_dir", cache_dir)
    if cache_dir is not None and (not folder or "\0" in folder or is_url(folder)):
        raise InvalidArgument(f"cache_dir must be a folder on this machine, not {redact(folder)!r}")
    bytes_max = 0 if cache_size is None else check.byte_count("cache_size", cache_size)
    return _core.CacheOptions(os.fsencode(folder), bytes_max)


def _has_mix(dataset: Dataset) -> bool:
    return "mix" in dataset._source or any(map(_has_mix, dataset._inputs))


def _suits_threads(target: object) -> bool:
    if isinstance(target, BlockReader):
        return not target.makes_values
    return isinstance(target, Opener | Fetcher | Encoder | VideoLibrary)


def make_job(
    dataset: Dataset,
    seed: int,
    name: str,
    lanes: int | None,
    policy: Policy,
    code: CodeBundle,
    plan: int = state.PLAN,
) -> _core.Job:
    pipeline = dataset._pipeline
    if dataset._functions:
        pipeline["host_code"] = len(dataset._constants)
        # With workers=0, which has a LocalCodec, everything runs on the caller's thread.
        pipeline["host_only_reads_urls"] = not isinstance(code.codec, LocalCodec) and all(
            _suits_threads(function.target) for function in dataset._functions
        )
    division = {
        "lanes": 0 if lanes is None else check.integer("lanes", lanes, 1, _LANES_MAX),
        "sharding": policy.sharding.upper(),
        "round_size": policy.world_size if policy.coordinated else 0,
        "has_plan_v1": plan == 1,
    }
    job = {"pipeline": pipeline, "seed": seed, "division": division}
    job |= {"share": True} if policy.share else {"name": name}
    division["on_demand"] = policy.on_demand(has_lanes=_core.count_lanes(json.dumps(job)) > 0)
    made = _core.Job(json.dumps(job), list(dataset._constants), code.codec)
    return code.put_into(made) if dataset._functions else made
