"""Keeps a worker's import of the user's modules from undoing what the trainer's import has done."""

import builtins
import contextlib
import io
import os
import shutil
import time
from collections.abc import Callable, Iterator
from typing import Any

_CLOCK_SLACK_SECONDS = 0.02  # Files' times come from a coarser clock.


@contextlib.contextmanager
def protecting_files() -> Iterator[None]:
    """Within it, no file that was there before is written to or removed.

    A module may well start with `FileHandler("train.log", "w")`. Such a file is appended to from
    the block's end on.
    """
    made: set[str] = set()
    diverted: list[tuple[Any, str]] = []
    began, is_over = time.time() - _CLOCK_SLACK_SECONDS, False
    real_open: Any = builtins.open

    def existed_before(path: Any) -> bool:
        is_path = not is_over and isinstance(path, str | bytes | os.PathLike)
        return is_path and os.path.exists(path) and os.fsdecode(os.path.abspath(path)) not in made

    def open_file(file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
        if is_over or not {*"wa"} & {*mode} or isinstance(file, int) or "opener" in options:
            return real_open(file, mode, *arguments, **options)
        path = os.fsdecode(os.path.abspath(file))
        if not (existed_before(file) and os.path.isfile(file)):
            made.add(path)
            return real_open(file, mode, *arguments, **options)
        placeholder = real_open(
            file, mode, *arguments, **options, opener=lambda *_: os.memfd_create("")
        )
        diverted.append((placeholder, path))
        return placeholder

    def guarded(remove: Callable[..., None]) -> Callable[..., None]:
        def remove_if_new(path: Any, *arguments: Any, **options: Any) -> None:
            if "dir_fd" in options or not (existed_before(path) and os.stat(path).st_ctime < began):
                remove(path, *arguments, **options)

        return remove_if_new

    changes: list[tuple[Any, str, Any]] = [(builtins, "open", open_file), (io, "open", open_file)]
    for module, name in ((os, "remove"), (os, "unlink"), (shutil, "rmtree")):
        changes.append((module, name, guarded(getattr(module, name))))
    with contextlib.ExitStack() as stack:
        for module, name, replacement in changes:
            stack.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, replacement)
        try:
            yield
        finally:
            is_over = True  # Modules may have kept the replacements.
    for file, path in diverted:
        with contextlib.suppress(OSError, ValueError), real_open(path, "ab") as real:
            file.flush()
            os.dup2(real.fileno(), file.fileno(), inheritable=False)
