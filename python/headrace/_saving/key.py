"""Tells whether a pipeline would give the samples that were saved."""

import concurrent.futures
import dataclasses
import hashlib
import itertools
import json
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator

import numpy as np

from headrace import _core
from headrace._code.bundle import Bundler
from headrace._code.reach import reach_of
from headrace._code.user_code import UserCode
from headrace._datasets.dataset import Dataset
from headrace._datasets.saving import Workers
from headrace._loader.connection import SLICE_SECONDS, WaitMonitor
from headrace._storage import Client
from headrace._worker.opened import ABSENT

Stamps = dict[str, list[int]]  # For each file, its size and its time of change.

# What a training run may write to a folder that a stage names.
OUTPUT = re.compile(r"(.*/)?events\.out\..*|.*\.(log|out|err|ckpt|pt|pth|lock|tmp)")

_PARTS = {
    "data": "the data",
    "stages": "the stages or their settings",
    "code": "your code or values",
}
_NAMED_FILES_MAX = 256
_FOLDERS_MAX = 16
_STAT_THREADS = 16
_STATS_AT_ONCE = 1024


@dataclasses.dataclass(frozen=True)
class Key:
    parts: dict[str, str]  # A digest for each of _PARTS.
    # The files that the code names, such as a vocabulary. One may be a log that a stage writes,
    # which only saving can show. So they are stored and compared, and not digested.
    named_files: Stamps
    folders: list[str]  # Those that the code names.
    sources: set[str]  # The modules' files that `parts` covers.

    @property
    def digest(self) -> str:
        return digest(self.parts)

    def differences(self, saved: dict[str, str]) -> list[str]:
        """In words, from other `parts`."""
        return [words for part, words in _PARTS.items() if saved.get(part) != self.parts[part]]

    def changed_files(self, saved: Stamps, counts_absence: bool) -> Stamps:
        """With `counts_absence`, a file that has appeared or gone has changed too."""
        return {
            path: now
            for path, now in self.named_files.items()
            if (then := saved.get(path, now)) != now
            and (counts_absence or ABSENT not in (then, now))
        }


def key_of(dataset: Dataset, job: _core.Job, seed: int, workers: Workers) -> Key:
    """`dataset` is settled, and `job` is of it."""
    functions = dataset._functions
    data = reach_of([*map(_data_of, functions), *dataset._constants])
    code = reach_of([*map(_code_of, functions)])
    if not (data.is_whole and code.is_whole):
        # This refuses what cannot be pickled, unless importing the user's modules makes it.
        Bundler(workers.get("code")).pack(functions, "local")
    files = stamps_of([*_listed_files(dataset), *data.paths, *data.mapped, *code.mapped])
    named = stamps_of(code.paths)
    if len(named) > _NAMED_FILES_MAX:  # They are data, as in torchvision's datasets.
        files, named = files | named, {}
    elif len(code.paths) <= _NAMED_FILES_MAX:
        named = {path: named.get(path, ABSENT) for path in sorted(code.paths)}
    folders = sorted(text for text in code.texts if os.path.isdir(os.path.expanduser(text)))
    if len(folders) <= _FOLDERS_MAX and len(code.paths) <= _NAMED_FILES_MAX:
        names = [name.lstrip("/") for name in code.paths if not OUTPUT.fullmatch(name)]
        named |= stamps_of(os.path.join(top, name) for top in folders for name in names)
    sources = [each._source for each in datasets_in(dataset)]
    stages = [each._stages for each in datasets_in(dataset)]
    parts = {
        "data": digest([data.digest, files, sources, _sampled_contents(job, workers)]),
        "stages": digest([stages, seed, job.lanes, _core.version]),
        "code": digest(code.digest),
    }
    return Key(parts, named, folders, code.sources)


def values_digest(dataset: Dataset) -> str:
    """Of the functions and the lists that a running program could change."""
    targets = [each.target for each in dataset._functions if not isinstance(each.target, Client)]
    return reach_of(targets).digest if targets else ""


def datasets_in(dataset: Dataset) -> Iterator[Dataset]:
    yield dataset
    for each in dataset._inputs:
        yield from datasets_in(each)


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def without_logs(named: Stamps) -> Stamps:
    """Without the files that have grown or appeared since, which the stages presumably write."""
    now = stamps_of(named)
    return {path: then for path, then in named.items() if now.get(path, then)[0] <= then[0]}


def stamps_of(paths: Iterable[str]) -> Stamps:
    """Of those that are regular files. A network file system answers many calls at once."""
    listed = [*{*paths}]
    parts = (listed[i : i + _STATS_AT_ONCE] for i in range(0, len(listed), _STATS_AT_ONCE))
    with concurrent.futures.ThreadPoolExecutor(_STAT_THREADS) as threads:
        return dict(itertools.chain.from_iterable(threads.map(_stamps, parts)))


def _stamps(paths: list[str]) -> list[tuple[str, list[int]]]:
    found = []
    for path in paths:
        try:
            facts = os.stat(os.path.expanduser(path))
        except (OSError, ValueError):
            continue
        if stat.S_ISREG(facts.st_mode) and not path.startswith(("/proc/", "/sys/")):
            found.append((path, [facts.st_size, facts.st_mtime_ns]))
    return found


def _holds_data(function: UserCode) -> bool:
    is_plain = isinstance(function.target, list | tuple | np.ndarray)
    return is_plain or isinstance(function.target, Client)


def _data_of(function: UserCode) -> object:
    target = function.target if _holds_data(function) else None
    if isinstance(target, Client):  # The files' versions tell more, and credentials come and go.
        target = {k: v for k, v in target.__getstate__().items() if k not in ("_options", "_pins")}
    return function.splits, target


def _code_of(function: UserCode) -> object:
    return function.kind, None if _holds_data(function) else function.target


def _listed_files(dataset: Dataset) -> Iterator[str]:
    """Those of the sources that the core reads."""
    for each in datasets_in(dataset):
        message, constants = next(iter(each._source.values())), [*each._constants]
        if "paths" in message:
            yield from map(os.fsdecode, np.ravel(constants[message["paths"]]))
        elif "root" in message:
            root = os.fsdecode(constants[message["root"]])
            yield from (f"{root}/{os.fsdecode(n)}" for n in np.ravel(constants[message["names"]]))


def _sampled_contents(job: _core.Job, workers: Workers) -> str:
    """Archives and copies can give another file the same size and time."""
    pending, waits = _core.Identification(job), WaitMonitor(workers.get("timeout"))
    start = time.monotonic()
    while isinstance(result := pending.result(SLICE_SECONDS), str):
        waits.check(start, result, has_contact=True)
    return result.identity([]).hex()
