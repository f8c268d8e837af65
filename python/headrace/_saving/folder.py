"""The folder of a saved dataset while it is written: its lock, its manifest and its last step."""

import contextlib
import fcntl
import json
import logging
import os
import shutil
import time
from collections.abc import Callable, Iterator

from headrace._base.errors import FailedPrecondition
from headrace._base.progress import Reminder
from headrace._datasets.dataset import Json
from headrace._formats import saved
from headrace._storage.litter import SAVED_LOCK, SAVED_MANIFEST

_TEMPORARY = ".headrace.tmp"
_WORK = ".unfinished"
_SHARDS = "data"
# In the order in which they appear. Hugging Face's `load_from_disk` needs the last two.
_PUBLISHED = (_SHARDS, "dataset_info.json", "state.json")
_POLL_SECONDS = 0.1

_log = logging.getLogger("headrace")


class Folder:
    """Only the holder of its lock may change it."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.work = os.path.join(path, _WORK)
        self.shards = os.path.join(self.work, _SHARDS)
        self.notes = os.path.join(self.work, "opened")  # Workers write here.
        self.opened = os.path.join(path, ".opened.json")

    def started_ns(self) -> int:
        """When saving first began, by the file system's clock."""
        return os.stat(os.path.join(self.path, SAVED_LOCK)).st_mtime_ns

    def manifest(self) -> Json | None:
        """None if nothing has been saved here. It refuses a folder that holds anything else."""
        names = set(os.listdir(self.path)) if os.path.lexists(self.path) else set()
        manifest = saved.read_manifest(self.path)  # Another process may have begun meanwhile.
        # A new file system has lost+found, and a folder in git has a hidden file.
        others = {name for name in names if name == _WORK or name[0] != "."} - {"lost+found"}
        if manifest is None and others:
            raise FailedPrecondition(
                f"{self.path} has files that save() did not write, such as {min(others)}; choose "
                "a new or empty folder"
            )
        return manifest

    @contextlib.contextmanager
    def locked(self, check: Callable[[Json], None]) -> Iterator[None]:
        """Waits for as long as another process saves here. `check` sees its manifest meanwhile."""
        os.makedirs(self.path, exist_ok=True)
        with open(os.path.join(self.path, SAVED_LOCK), "ab") as lock:
            reminder = Reminder()
            while not _try_lock(lock.fileno()):
                time.sleep(_POLL_SECONDS)
                if reminder.is_due() and (manifest := self.manifest()):
                    check(manifest)
                    _log.warning(
                        "headrace: waiting for %s, which is saving %s (%s samples so far)",
                        *(manifest.get("writer"), self.path, f"{manifest['rows']:,}"),
                    )
            try:
                yield
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)  # A forked child may hold the file too.

    def commit(self, manifest: Json) -> None:
        temporary = os.path.join(self.path, _TEMPORARY)
        write_file(temporary, json.dumps(manifest, indent=1).encode())
        os.replace(temporary, os.path.join(self.path, SAVED_MANIFEST))
        sync(self.path)

    def describe(self, fingerprint: str) -> dict[str, int]:
        """Writes what Hugging Face's `datasets` reads. Returns each shard's path and size."""
        names = sorted(os.listdir(self.shards))
        sizes = {f"{_SHARDS}/{n}": os.path.getsize(os.path.join(self.shards, n)) for n in names}
        state: Json = {
            "_data_files": [{"filename": path} for path in sizes],
            "_fingerprint": fingerprint,
            "_format_columns": None,
            "_format_kwargs": {},
            "_format_type": None,
            "_output_all_columns": False,
            "_split": None,
        }
        write_file(os.path.join(self.work, "state.json"), json.dumps(state, indent=1).encode())
        write_file(os.path.join(self.work, "dataset_info.json"), b"{}")
        sync(self.work)
        return sizes

    def publish(self) -> None:
        """One rename shows all the shards. After a crash, it may be called again."""
        for name in _PUBLISHED:
            hidden, shown = os.path.join(self.work, name), os.path.join(self.path, name)
            if not os.path.exists(hidden):
                continue
            if os.path.lexists(shown):
                raise FailedPrecondition(f"{shown} is in the way; move it, and save again")
            os.rename(hidden, shown)
        sync(self.path)
        self.clear_work()

    def clear_work(self) -> None:
        if os.path.exists(self.work):
            shutil.rmtree(self.work)


def write_file(path: str, *pieces: bytes) -> None:
    with open(path, "wb") as file:
        file.writelines(pieces)
        file.flush()
        os.fsync(file.fileno())


def sync(path: str) -> None:
    """Makes a file durable, or the names in a folder."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
