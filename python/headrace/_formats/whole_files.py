"""The source whose samples are whole files."""

import functools
import os
from collections.abc import Mapping
from typing import Any

from headrace._base.paths import is_url
from headrace._code.user_code import UserCode
from headrace._datasets.dataset import Dataset, Json
from headrace._datasets.file_list import FileList
from headrace._formats.files import Pattern
from headrace._storage import Fetcher, File, list_files


def files(pattern: Pattern, *, storage_options: Mapping[str, Any] | None = None) -> Dataset:
    """`{"path": str, "bytes": bytes}` for each file, with random access.

    A folder stands for the files of any extension below it.
    """
    found = list_files("files", pattern, (), storage_options)
    return FileList(found, functools.partial(_of_files, storage_options)).source()


def _of_files(storage_options: Mapping[str, Any] | None, found: list[File]) -> Dataset:
    import numpy as np

    constants = (
        np.array([os.fsencode(file.path) for file in found], dtype=object),
        np.array([-1 if file.size is None else file.size for file in found], dtype=np.int64),
        np.array([file.version for file in found], dtype=object),
    )
    message: Json = {"paths": 0, "sizes": 1, "tags": 2}
    functions: tuple[UserCode, ...] = ()
    if any(is_url(file.path) for file in found):
        message["open"] = {"index": 0}
        functions = (UserCode("files", Fetcher(storage_options, found)),)
    return Dataset({"whole_files": message, "length": len(found)}, constants, functions)
