"""Arrow IPC files, and the folders that Hugging Face's `save_to_disk` makes of them."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

from headrace._base import arguments as check
from headrace._base.errors import ModuleError
from headrace._code.user_code import UserCode
from headrace._datasets import versions
from headrace._datasets.dataset import Dataset, Json
from headrace._datasets.file_list import FileList
from headrace._formats import saved
from headrace._formats.arrow.folders import EXTENSIONS, list_arrow_files
from headrace._formats.files import Pattern, column_names
from headrace._storage import File, naming

__all__ = ["EXTENSIONS", "MAGICS", "arrow", "of_files"]

MAGICS = (b"ARROW1", b"\xff\xff\xff\xff")  # Of a file, and of a stream.
_NESTING_MAX = 64


def arrow(
    pattern: Pattern,
    *,
    split: str | None = None,
    fields: Sequence[str] | None = None,
    types: Mapping[str, Any] | None = None,
    fill: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """A dict for each row of Arrow or Feather files, with random access. Files are not loaded.

    `pattern` may be a folder that Hugging Face's `save_to_disk` wrote; `split` then chooses a part
    of a DatasetDict. The values, `fields`, `types` and `fill` are as for `parquet`. Files that
    `Dataset.save` wrote give their samples as they were.
    """
    with naming("arrow"):
        names = column_names(fields)
        split = None if split is None else check.text("split", split)
    files, searched = list_arrow_files(pattern, split, storage_options)
    make = functools.partial(
        of_files, storage_options=storage_options, fields=names, types=types, fill=fill
    )
    dataset = FileList(files, make).source()
    saved.searched[dataset._functions[0].target] = searched
    return dataset


def of_files(
    files: Sequence[File],
    storage_options: Mapping[str, Any] | None,
    fields: Sequence[str] | None = None,
    types: Mapping[str, Any] | None = None,
    fill: Mapping[str, Any] | None = None,
) -> Dataset:
    import numpy as np

    try:
        from headrace._formats.arrow.decoder import Decoder
        from headrace._formats.arrow.plan import plan
        from headrace._formats.schemas import Unifier
    except ModuleNotFoundError as error:
        raise ModuleError("arrow: to read Arrow files, run `pip install pyarrow`") from error

    with naming("arrow"):
        table = plan(files, Unifier(fields, types, fill, _NESTING_MAX), storage_options)
    source: Json = {
        "arrow": {"paths": 0, "sizes": 1, "messages": 2, "open": {"index": 0}},
        "length": table.rows,
        "versions": versions.of_urls("arrow", files, storage_options),
    }
    paths = np.array([os.fsencode(file.path) for file in files], dtype=object)
    decoder = Decoder(storage_options, files, table.schemas, table.columns)
    functions = (UserCode("flat_map", decoder, may_draw=False),)
    rows = Dataset(source, (paths, table.sizes, table.messages), functions)
    with naming("arrow"):
        return saved.restoring(rows, table.distinct, types or ())
