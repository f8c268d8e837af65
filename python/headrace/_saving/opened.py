"""The files that a cache's stages have read, which only computing it can show."""

import contextlib
import itertools
import json
import os
from collections.abc import Collection, Iterator

from headrace._base.errors import DataError
from headrace._saving.folder import Folder, write_file
from headrace._saving.key import OUTPUT, Key, Stamps, stamps_of
from headrace._worker.opened import ABSENT

_NEIGHBOURS_MAX = 256


def gather(folder: Folder, key: Key) -> None:
    """Stores what the workers have noted."""
    read, written = _noted(folder)
    beside, start = stamps_of({*_neighbours(read, key.folders)} - written), folder.started_ns()
    settled = {path: stamp for path, stamp in beside.items() if stamp[1] <= start}
    kept = {path: stamp for path, stamp in (settled | read).items() if path not in key.sources}
    write_file(folder.opened, json.dumps(kept).encode())


def changed(folder: Folder, is_gathered: bool) -> Stamps:
    """Those that are no longer as they were read."""
    then = _stored(folder) if is_gathered else _noted(folder)[0]
    now = stamps_of(then)
    return {path: now.get(path, ABSENT) for path in then if now.get(path, ABSENT) != then[path]}


def _stored(folder: Folder) -> Stamps:
    try:
        with open(folder.opened, "rb") as file:
            return dict(json.load(file))
    except (FileNotFoundError, ValueError, TypeError):
        raise DataError(f"{folder.opened} is lost or damaged; delete {folder.path}") from None


def _noted(folder: Folder) -> tuple[Stamps, set[str]]:
    """The files that were only read, as they were at first, and those that were written."""
    read: Stamps = {}
    written = set()
    for path, stamp in _notes(folder.notes):
        if stamp is None:
            written.add(path)
        else:
            read[path] = min(read.get(path, stamp), stamp, key=lambda each: each[1])
    now, start = stamps_of(read), folder.started_ns()

    def counts(path: str) -> bool:
        """Any other difference is a temporary file, or one that only a pool's worker has."""
        then, present = read[path], now.get(path, ABSENT)
        return present == then or (then != ABSENT and then[1] <= start < present[1])

    return {path: read[path] for path in read.keys() - written if counts(path)}, written


def _notes(folder: str) -> Iterator[tuple[str, list[int] | None]]:
    with contextlib.suppress(FileNotFoundError):  # Another process has finished meanwhile.
        for name in os.listdir(folder):
            with open(os.path.join(folder, name), "rb") as file:
                for line in file:
                    with contextlib.suppress(ValueError):  # Its worker was killed in this line.
                        yield json.loads(line)


def _neighbours(read: Stamps, named: Collection[str]) -> Iterator[str]:
    """The other files of each small folder that the code names and has read from.

    `from_pretrained(folder)` reads its settings in Python, and the rest in compiled code.
    """
    folders = {os.path.abspath(os.path.expanduser(each)) for each in named} - {os.getcwd()}
    for parent in {os.path.dirname(path) for path, stamp in read.items() if stamp != ABSENT}:
        if os.path.abspath(parent) in folders:
            with contextlib.suppress(OSError), os.scandir(parent) as found:
                entries = [*itertools.islice(found, _NEIGHBOURS_MAX + 1)]
                if len(entries) <= _NEIGHBOURS_MAX:
                    yield from (e.path for e in entries if not OUTPUT.fullmatch(e.name))
