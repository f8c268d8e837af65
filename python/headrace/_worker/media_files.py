"""Opens the sound and video files whose paths are in samples."""

import dataclasses
import os
import stat
from collections.abc import Mapping
from typing import Any

from headrace._base.errors import DataError
from headrace._base.paths import is_url, redact


def open_local(path: str, root: str) -> tuple[int, os.stat_result]:
    """A regular file's descriptor and status. A relative path starts at `root`."""
    if is_url(path):
        raise DataError("it is a URL, and only local paths are opened; read URLs with files()")
    path = os.path.join(root, os.path.expanduser(path))
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # A FIFO would block.
    except (FileNotFoundError, NotADirectoryError, ValueError) as error:
        cure = "" if os.path.isabs(path) else " in the working folder; root= names another"
        raise DataError(f"{redact(path)!r} does not exist{cure}") from error
    found = os.fstat(descriptor)
    if not stat.S_ISREG(found.st_mode):
        os.close(descriptor)
        raise DataError("it is not a regular file")
    return descriptor, found


@dataclasses.dataclass(frozen=True)
class ReadSound:
    """Puts the file whose path is in `field` into `result`, as a dict of "bytes" and "path"."""

    root: str
    field: str | int | None
    result: str | int | None

    def __call__(self, sample: Any) -> Any:
        if self.field is None:
            return self._read(sample) if self.result is None else {self.result: self._read(sample)}
        try:
            value = sample[self.field]
        except (LookupError, TypeError):
            raise DataError(f"it has no field {self.field!r}") from None
        if isinstance(sample, Mapping):
            return {**sample, self.result: self._read(value)}
        items: Any = [*sample]
        items[self.result] = self._read(value)
        return sample._make(items) if hasattr(sample, "_make") else type(sample)(items)

    def _read(self, value: Any) -> Any:
        is_dict = isinstance(value, Mapping) and value.get("bytes") is None
        given = value.get("path") if is_dict else value
        if not isinstance(given, str | os.PathLike):
            return value
        path = os.fsdecode(given)
        try:
            descriptor, _ = open_local(path, self.root)
        except DataError as error:
            raise DataError(f"{redact(path)}: {error}") from None
        with open(descriptor, "rb") as file:
            return {"bytes": file.read(), "path": path}
