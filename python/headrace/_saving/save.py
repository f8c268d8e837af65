"""Runs a pipeline once, and stores its samples. docs/formats.md describes the folder."""

import contextlib
import dataclasses
import errno
import importlib.util
import json
import logging
import os
import socket
import time
from collections.abc import Iterator
from typing import Any

from headrace import _core
from headrace._base import arguments as check
from headrace._base.errors import (
    Error,
    FailedPrecondition,
    InvalidArgument,
    InvalidType,
    ModuleError,
    PermissionDenied,
    ResourceExhausted,
)
from headrace._base.paths import is_url, redact
from headrace._base.progress import Progress
from headrace._code.user_code import CachedCode, CodeBundle
from headrace._datasets.dataset import Dataset, Json
from headrace._datasets.saving import Workers
from headrace._datasets.settling import Settling
from headrace._formats import saved
from headrace._formats.arrow import arrow
from headrace._loader.policy import Policy
from headrace._loader.request import cache_options, make_job
from headrace._saving import opened
from headrace._saving.folder import Folder
from headrace._saving.groups import GroupLoader
from headrace._saving.key import Key, Stamps, key_of, without_logs

CHECKPOINT_SECONDS = 5.0
MARK: Json = {"shard": {}}  # For sharding="hint".

_OF_DISKS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.ENOLCK, errno.ENOSYS)
_BY_ERRNO: dict[int | None, type[Error]] = {
    errno.ENOSPC: ResourceExhausted,
    errno.EDQUOT: ResourceExhausted,
    errno.EFBIG: ResourceExhausted,
    errno.EACCES: PermissionDenied,
    errno.EROFS: PermissionDenied,
}

_log = logging.getLogger("headrace")


class OtherPipeline(FailedPrecondition):
    """A folder holds the samples of another pipeline."""

    changed_files: Stamps  # Among those that the code names or has opened.


def save(
    dataset: Dataset, folder: object, seed: int, lanes: int | None, size: object, workers: Workers
) -> Dataset:
    for name in sorted(workers.keys() - Workers.__annotations__.keys()):
        raise InvalidType(f"save() got an unexpected keyword argument {name!r}")
    path = check_request("save", dataset, folder)
    seed = check.integer("save: seed", seed, 0, 2**64 - 1)
    shard_bytes = check.byte_count("save: shard_bytes", size)
    cache = cache_options(workers.get("cache_dir"), workers.get("cache_size"))
    saved.check_apart(dataset, path)
    dataset = without_marks(dataset)._settled(
        Settling("default" if lanes is None else "lanes", cache, workers=workers)
    )
    Saver("save", dataset, workers, seed, lanes).save_to(path, shard_bytes)
    return arrow(path)


def without_marks(dataset: Dataset) -> Dataset:
    return dataclasses.replace(dataset, _stages=(*(s for s in dataset._stages if s != MARK),))


def check_request(method: str, dataset: Dataset, folder: object) -> str:
    """Returns the folder's absolute path."""
    if importlib.util.find_spec("pyarrow") is None:
        raise ModuleError(f"{method}: to write Arrow files, run `pip install pyarrow`")
    path = check.path(f"{method}: folder", folder)
    if not path or "\0" in path or is_url(path):
        raise InvalidArgument(
            f"{method}: folder must be on a local or a mounted disk, not {redact(path)!r}"
        )
    if _is_endless(dataset):
        raise InvalidArgument(f"{method}: this dataset never ends; put repeat() after {method}()")
    return os.path.abspath(path)


def _is_endless(dataset: Dataset) -> bool:
    inputs = [*map(_is_endless, dataset._inputs)]
    if mix := dataset._source.get("mix"):  # Only the last weights hold for ever.
        weights = ([own["weight"], *own["later_weights"]][-1] for own in mix["inputs"])
        inputs = [each for each, weight in zip(inputs, weights, strict=True) if weight]
    is_endless = all(inputs) if mix and mix["stops_at_first"] else any(inputs)
    for stage in dataset._stages:
        is_endless = stage == {"repeat": {}} or (is_endless and "take" not in stage)
    return is_endless


class Saver:
    """Saves one settled dataset. `method` is for messages."""

    def __init__(
        self, method: str, dataset: Dataset, workers: Workers, seed: int, lanes: int | None
    ) -> None:
        self._method, self._dataset, self._workers, self._seed = method, dataset, workers, seed
        job = make_job(dataset, seed, "", lanes, Policy(), CodeBundle())
        # A last take() leaves one lane, which is worth no warning.
        self._lanes = 1 if job.lanes == 1 else lanes
        self.key: Key = key_of(dataset, job, seed, workers)

    def save_to(self, path: str, shard_bytes: int) -> None:
        """Returns once the folder is finished, by whichever process."""
        folder = Folder(path)
        with self._naming_the_disk(path):
            if (manifest := folder.manifest()) and manifest["phase"] == "finished":
                self._check_same(path, manifest)
                self._tell_skips(path, manifest)
                return
            with folder.locked(lambda manifest: self._check_same(path, manifest)):
                manifest = folder.manifest()
                if manifest and _has_progress(manifest):
                    self._check_same(path, manifest)
                else:
                    folder.commit(manifest := self._new_manifest())
                    folder.clear_work()
                self._advance(folder, manifest, shard_bytes)
                self._tell_skips(path, manifest)

    @staticmethod
    def _tell_skips(path: str, manifest: Json) -> None:
        if skipped := manifest.get("skipped"):
            _log.warning(
                "headrace: %s lacks %s samples that skip_errors dropped; delete it to compute them "
                "again. Among the errors: %s",
                *(path, f"{skipped['count']:,}", "; ".join(skipped["errors"])),
            )

    def _new_manifest(self) -> Json:
        return {
            "format": saved.FORMAT,
            "version": saved.VERSION,
            "key": self.key.parts,
            "named_files": self.key.named_files,
            "phase": "computing",
            "rows": 0,
            "shards": {},
            "writer": _this_process(),
        }

    def _check_same(self, path: str, manifest: Json) -> None:
        """A pipeline that failed before its first checkpoint has no claim on the folder."""
        if not _has_progress(manifest):
            return
        parts = self.key.differences(manifest["key"])
        # Doubt costs a cache only time, but would make save() refuse its own folder.
        is_strict = self._method == "cache" and manifest["phase"] == "finished"
        files = self.key.changed_files(manifest["named_files"], counts_absence=is_strict)
        if self._method == "cache":
            files |= opened.changed(Folder(path), is_gathered=manifest["phase"] != "computing")
        if parts or files:
            error = OtherPipeline(
                f"{self._method}: {path} holds the samples of another pipeline, which differs in "
                f"{', and '.join([*parts, *sorted(files)[:3]])}; choose another folder, or delete "
                "this one"
            )
            error.changed_files = files
            raise error

    def _advance(self, folder: Folder, manifest: Json, shard_bytes: int) -> None:
        """Each phase may be cut short at any point, and then be run again."""
        from headrace._saving import shards

        if manifest["phase"] == "computing":
            manifest["writer"] = _this_process()
            writer = shards.ShardWriter(
                folder, shard_bytes, manifest["rows"], manifest.get("files")
            )
            for state in self._compute(folder, writer, manifest):
                manifest |= {"rows": writer.rows, "files": writer.checkpoint(), "state": state}
                self._commit(folder, manifest)
            if self._method == "cache":
                opened.gather(folder, self.key)
            manifest |= {"phase": "unifying", "files": writer.finish(), "rows": writer.rows}
            manifest.pop("state", None)
            self._commit(folder, manifest)
        if manifest["phase"] == "unifying":
            shards.unify(folder, manifest.pop("files"))
            manifest |= {"phase": "publishing", "shards": folder.describe(self.key.digest[:16])}
            folder.commit(manifest)
        if manifest["phase"] == "publishing":
            folder.publish()
            del manifest["writer"]
            folder.commit(manifest | {"phase": "finished"})

    def _compute(self, folder: Folder, writer: Any, manifest: Json) -> Iterator[Json]:
        """Gives `writer` the remaining samples. Yields a state when a checkpoint is due."""
        os.makedirs(folder.notes, exist_ok=True)
        functions = (
            dataclasses.replace(each, notes=folder.notes) if isinstance(each, CachedCode) else each
            for each in self._dataset._functions
        )
        dataset = dataclasses.replace(self._dataset, _functions=(*functions,))
        skipped_before = manifest.get("skipped", {"count": 0, "errors": []})

        def count_skips() -> None:
            if (skipped := loader.skips(skipped_before))["count"]:
                manifest["skipped"] = skipped

        total = _core.count_outputs(json.dumps({"pipeline": self._dataset._pipeline}))
        with (
            GroupLoader(dataset, seed=self._seed, lanes=self._lanes, **self._workers) as loader,
            Progress(f"saving {folder.path}", " samples") as progress,
        ):
            if state := manifest.get("state"):
                loader.load_state_dict(state)
            if loader.epoch > 0:
                return
            due = time.monotonic() + CHECKPOINT_SECONDS
            for group in loader:
                writer.add(group)
                progress.show(writer.rows, total)
                if time.monotonic() >= due:
                    count_skips()
                    yield loader.state_dict()
                    due = time.monotonic() + CHECKPOINT_SECONDS
            count_skips()

    @staticmethod
    def _commit(folder: Folder, manifest: Json) -> None:
        manifest["named_files"] = without_logs(manifest["named_files"])
        folder.commit(manifest)

    @contextlib.contextmanager
    def _naming_the_disk(self, path: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # A stage's own exception may be an OSError too.
            is_ours = (
                str(error.filename).startswith(path) if error.filename else error.errno in _OF_DISKS
            )
            if isinstance(error, Error) or not is_ours:
                raise
            raise _BY_ERRNO.get(error.errno, FailedPrecondition)(
                f"{self._method}: cannot write {error.filename or path}: {error.strerror}"
            ) from error


def _has_progress(manifest: Json) -> bool:
    return bool(manifest["rows"] or manifest["phase"] != "computing")


def _this_process() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"
