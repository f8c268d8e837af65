"""Reads token files and MDS shards to their ends, for `headrace check`."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from headrace._base.errors import DataError, InvalidArgument
from headrace._base.paths import redact
from headrace._check.report import Report, Tally
from headrace._formats import mds, tokens
from headrace._storage import File

_TOKENS_AT_ONCE = 2**22
_DOCUMENTS_AT_ONCE = 256


def scan_tokens(
    file: File, dtype: str | None, storage_options: Mapping[str, Any] | None, tally: Tally
) -> Iterator[int]:
    """Each token counts as a record. Yields rough offsets in the file."""
    files = tokens.with_indexes([file], dtype is not None, storage_options)
    if len(files) > 1:
        documents = tokens.of_files(files, {"dtype": dtype}, storage_options)
        batches = documents.batch(_DOCUMENTS_AT_ONCE, collate=len)
        for number in range(len(batches)):
            tally.add_field("(document)", "in .idx", count=batches[number])
    elif file.size == 0:
        return
    settings = {"dtype": dtype, "length": _TOKENS_AT_ONCE, "keeps_remainder": True}
    try:
        windows = tokens.of_files(files, settings, storage_options)
    except InvalidArgument:
        if dtype or len(files) > 1:
            raise
        raise DataError(
            f"{redact(file.path)}: its format cannot be told; if it holds tokens, pass their type, "
            "as in --dtype uint16"
        ) from None
    for number in range(len(windows)):
        ids: np.ndarray[Any, Any] = windows[number]["ids"]
        tally.records += len(ids)
        # The range of the ids shows whether the type is right.
        tally.add_field("ids", f"{ids.dtype} in ", int(ids.min()), count=len(ids))
        tally.add_field("ids", f"{ids.dtype} in ", int(ids.max()), count=0)
        yield (file.size or 0) * (number + 1) // len(windows)


def without_mds_indexes(files: list[File]) -> list[File]:
    """An index.json above MDS shards is read with them, and holds no records."""
    shards = [file.path for file in files if ".mds" in file.path.rpartition("/")[2]]
    indexes = {
        f"{path[: i + 1]}{mds.INDEX_NAME}"
        for path in shards
        for i, c in enumerate(path)
        if c == "/"
    }
    return [file for file in files if file.path not in indexes]


def mds_samples(
    folder: str, fields: list[str], storage_options: Mapping[str, Any] | None, report: Report
) -> Iterator[Any]:
    """The good samples of a folder. Pickles are not loaded."""
    dataset = mds.of_folder(folder, fields, "leave out", storage_options)
    for index in range(len(dataset)):
        report.tallies["mds"].records += 1
        try:
            yield dataset[index]
        except DataError as error:
            report.bad_records.add(str(error))
