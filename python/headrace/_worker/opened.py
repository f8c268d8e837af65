"""Notes the local files that a cached stage reads. `_saving/opened.py` gathers the notes."""

import contextlib
import functools
import importlib.util
import json
import os
import stat
import sys
import threading
import uuid
from collections.abc import Callable
from typing import Any

from headrace._code import modules
from headrace._code.reach import is_path

ABSENT = [-1, 0]

_OF_THE_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/run/secrets/", "/var/run/", "/usr/share/")
_SEEN_MAX = 100_000  # Beyond it, a file may be noted twice.
_FIELDS_MAX = 64

_thread = threading.local()


class Watcher:
    """Appends `[path, stamp]` lines to a file in `folder`. What the stage writes has no stamp."""

    def __init__(self, folder: str) -> None:
        self._path = os.path.join(folder, uuid.uuid4().hex)
        self._seen: set[tuple[str, bool]] = set()
        self._lines: list[str] = []
        self._lock = threading.Lock()  # For `_lines`, as several threads open videos.
        _add_hook()

    def run(self, function: Callable[..., Any], sample: Any, *arguments: Any) -> Any:
        """Compiled code opens files unseen, so the paths in `sample` count too."""
        paths = _paths_in(sample)
        outer, _thread.watcher = getattr(_thread, "watcher", None), self
        try:
            return function(*arguments)
        finally:
            _thread.watcher = None
            for path in filter(os.path.isfile, paths):
                self.note(path, is_written=False)
            with self._lock:
                if self._lines:
                    lines, self._lines = self._lines, []
                    # A pool's worker may see the folder read-only.
                    with contextlib.suppress(OSError), open(self._path, "a") as file:
                        file.write("".join(lines))
            _thread.watcher = outer

    def note(self, path: str, is_written: bool) -> None:
        if (path, is_written) in self._seen:
            return
        if len(self._seen) >= _SEEN_MAX:
            self._seen.clear()
        self._seen.add((path, is_written))
        if path.endswith(".pyc") and "__pycache__" in path:
            if is_written:
                return
            path = importlib.util.source_from_cache(path)
        if _is_users(path):
            line = json.dumps([path, None if is_written else _stamp(path)]) + "\n"
            with self._lock:
                self._lines.append(line)


@functools.cache
def _add_hook() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or (watcher := getattr(_thread, "watcher", None)) is None:
        return
    if sys._getframe(1).f_globals.get("__name__") == "tokenize":  # A warning shows its line.
        return
    path, _, flags = arguments
    _thread.watcher = None
    try:
        with contextlib.suppress(TypeError, ValueError):  # It is a descriptor, or no valid name.
            watcher.note(os.fsdecode(path), bool(flags & (os.O_WRONLY | os.O_RDWR)))
    finally:
        _thread.watcher = watcher


def _paths_in(sample: Any) -> list[str]:
    fields = sample.values() if type(sample) is dict else sample
    if type(sample) not in (dict, tuple, list) or len(sample) > _FIELDS_MAX:
        fields = [sample]
    return [field for field in fields if type(field) is str and is_path(field)]


def _is_users(path: str) -> bool:
    """Settings and credentials change often, and change no sample."""
    whole = os.path.abspath(path)
    settings = os.path.expanduser("~/.aws/"), os.path.expanduser("~/.config/")
    return not whole.startswith((*_OF_THE_SYSTEM, *settings)) and not modules.is_installed(whole)


def _stamp(path: str) -> list[int]:
    try:
        facts = os.stat(path)
    except OSError:
        return ABSENT
    return [facts.st_size, facts.st_mtime_ns] if stat.S_ISREG(facts.st_mode) else ABSENT
