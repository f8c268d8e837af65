"""Snapshots of users' code on a worker's disk, and how a job imports from one."""

import contextlib
import fcntl
import hashlib
import importlib.abc
import importlib.util
import itertools
import os
import pickle
import shutil
import stat
import sys
import tempfile
import time
from collections.abc import Mapping
from importlib.machinery import ModuleSpec
from typing import Any

from headrace._base.errors import InvalidArgument, PermissionDenied
from headrace._code.modules import Module

BYTES_MAX = 1 << 30
_SNAPSHOTS_MAX = 100
_DRAFT_SECONDS_MAX = 3600
_LINKS_MAX = 2000  # In one folder.


class SnapshotImporter(importlib.abc.MetaPathFinder):
    """Imports from a snapshot's folder, where the trainer's /a/b.py is ROOT/a/b.py.

    Whatever else this host has in those folders is linked, so that a path from `__file__` leads to
    data as on the trainer. The folder is not evicted while this process lives.
    """

    def __init__(self, archive: Any, modules: Mapping[str, Module]) -> None:
        self._modules = modules
        files = pickle.loads(archive)
        for path in files:
            if path == "/" or path != os.path.normpath("/" + path.lstrip("/")):
                raise InvalidArgument(f"the job's code has the path {path!r}, which is not plain")
        self.root = _open_snapshot(
            f"{hashlib.sha256(archive).hexdigest()[:32]}-{len(archive)}", files
        )
        folders = {os.path.dirname(path) for path in files}
        while parents := {*map(os.path.dirname, folders)} - folders:
            folders |= parents
        for folder in folders:
            self._link(folder)

    def is_copy_of(self, ours: str, theirs: str) -> bool:
        """Whether a path that an import has made here is the copy of the trainer's."""
        is_copy = os.path.isabs(theirs) and ours == self.root + theirs and os.path.exists(ours)
        return is_copy and os.path.realpath(ours).startswith(self.root)

    def find_spec(self, fullname: str, *_: Any, **__: Any) -> ModuleSpec | None:
        if not (module := self._modules.get(fullname)):
            return None
        folders = module.folders and [self.root + folder for folder in module.folders]
        if module.file:
            return importlib.util.spec_from_file_location(
                fullname, self.root + module.file, submodule_search_locations=folders or None
            )
        spec = ModuleSpec(fullname, None, is_package=True)
        spec.submodule_search_locations = [*(folders or ())]
        return spec

    def install(self) -> None:
        for name in self._modules:
            sys.modules.pop(name, None)
        sys.meta_path.insert(0, self)

    def _link(self, folder: str) -> None:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            there = {*os.listdir(self.root + folder), "__pycache__"}
            for entry in itertools.islice(entries, _LINKS_MAX):
                if entry.name not in there and not entry.name.startswith("."):
                    with contextlib.suppress(FileExistsError):
                        os.symlink(entry.path, self.root + entry.path)


def _cache_folder() -> str:
    folder = os.path.join(os.path.realpath(tempfile.gettempdir()), f".headrace-{os.geteuid()}")
    os.makedirs(folder, 0o700, exist_ok=True)
    facts = os.lstat(folder)
    if not stat.S_ISDIR(facts.st_mode) or facts.st_uid != os.geteuid() or facts.st_mode & 0o077:
        raise PermissionDenied(
            f"{folder}, which is for your code, is not this user's alone; remove it, or set TMPDIR"
        )
    return folder


def _open_snapshot(name: str, files: Mapping[str, tuple[bytes, bool]]) -> str:
    cache = _cache_folder()
    folder = os.path.join(cache, name)
    while True:
        if not os.path.isdir(folder):
            _write(folder, files)
        with contextlib.suppress(FileNotFoundError):
            fcntl.flock(held := os.open(folder, os.O_RDONLY), fcntl.LOCK_SH)
            if os.path.samestat(os.fstat(held), os.stat(folder)):
                os.utime(folder)
                # A stage may have changed its files, or a cleaner removed them.
                _restore_files(folder, files)
                _evict(cache)
                return folder


def _write(folder: str, files: Mapping[str, tuple[bytes, bool]]) -> None:
    draft = tempfile.mkdtemp(prefix="draft-", dir=os.path.dirname(folder))
    try:
        _restore_files(draft, files)
        with contextlib.suppress(OSError):  # Another process was quicker.
            os.rename(draft, folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _restore_files(folder: str, files: Mapping[str, tuple[bytes, bool]]) -> None:
    for path, (data, is_program) in files.items():
        with contextlib.suppress(OSError), open(folder + path, "rb") as present:
            if present.read(len(data) + 1) == data:
                continue
        parent = os.path.dirname(folder + path)
        if not (os.path.realpath(parent) + "/").startswith(folder + "/"):
            raise InvalidArgument(f"the job's code would write {path!r} outside its folder")
        os.makedirs(parent, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=parent, prefix=".", delete=False) as file:
            file.write(data)
        os.chmod(file.name, 0o700 if is_program else 0o600)
        os.replace(file.name, folder + path)


def _evict(cache: str) -> None:
    """The least recently used go first."""
    entries = []
    for entry in os.scandir(cache):
        with contextlib.suppress(FileNotFoundError):
            entries.append((entry.stat().st_mtime, entry.name, entry.path))
    total = 0
    for count, (used_at, name, path) in enumerate(sorted(entries, reverse=True)):
        size = name.partition("-")[2]
        is_draft = name.startswith("draft-") or not size.isdigit()
        total += 0 if is_draft else int(size)
        is_old = time.time() - used_at > _DRAFT_SECONDS_MAX
        if is_old if is_draft else total > BYTES_MAX or count >= _SNAPSHOTS_MAX:
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                stack.callback(os.close, held := os.open(path, os.O_RDONLY))
                fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.rename(path, evicted := os.path.join(cache, f"draft-{name}"))
                shutil.rmtree(evicted)
