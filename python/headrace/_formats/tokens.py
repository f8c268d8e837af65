"""The source for files of token ids."""

import functools
import logging
import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from headrace._base import arguments as check
from headrace._base.errors import PermissionDenied
from headrace._base.paths import is_url, redact
from headrace._datasets.dataset import Dataset, Json
from headrace._datasets.file_list import FileList
from headrace._formats.files import Listing, Pattern
from headrace._storage import File, find_files, list_files, naming
from headrace._storage.patterns import items_of

EXTENSIONS = (".bin", ".npy")
_NOTICE_SECONDS = 5.0
_log = logging.getLogger("headrace")


def tokens(
    pattern: Pattern,
    length: int | None = None,
    dtype: Any = None,
    *,
    overlap: int = 0,
    remainder: Literal["drop", "keep"] = "drop",
    eos: int | None = None,
    bos: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """`{"ids": array}` for each window or document of token files, with random access.

    Args:
        pattern: Files of nanoGPT, llm.c, OLMo, NumPy or Megatron (.bin, with its .idx beside it).
        length: The tokens in a window. Windows go on from one file into the next. Without it, each
            sample is a document, which an .idx file, `eos` or `bos` tells.
        dtype: The tokens' type, for files that do not tell it.
        overlap: How many of a window's last tokens the next begins with. For 2,048 inputs and
            their next-token targets, pass `length=2049, overlap=1`.
        remainder: What becomes of the tokens after the last whole window of the last file.
        eos: The token that ends each document,
        bos: or the one that begins it. Either is searched for in all files.
    """
    with naming("tokens"):
        message: Json = {
            "overlap": check.int64("overlap", overlap),
            "keeps_remainder": check.choice("remainder", remainder, ("drop", "keep")) == "keep",
        }
        if length is not None:
            message["length"] = check.int64("length", length)
        if dtype is not None:
            message["dtype"] = check.dtype("dtype", dtype)
        for name, mark in ("eos", eos), ("bos", bos):
            if mark is not None:
                message[name] = check.integer(name, mark)
    items = [*map(_bin_file, items_of("tokens: pattern", pattern))]
    files = list_files("tokens", items, EXTENSIONS, storage_options)
    files = with_indexes(files, dtype is not None, storage_options)
    listed = FileList(
        files, functools.partial(of_files, message=message, storage_options=storage_options)
    )
    if eos is None and bos is None:
        return listed.source()
    notice = "headrace: tokens is reading all of %s and the files after it, to find the documents"
    timer = threading.Timer(_NOTICE_SECONDS, _log.warning, (notice, redact(files[0].path)))
    timer.start()
    try:
        return listed.source()
    finally:
        timer.cancel()
        timer.join()


def of_files(
    files: list[File], message: Json, storage_options: Mapping[str, Any] | None
) -> Dataset:
    """`files` come from `with_indexes`, and `message` has the settings of a Tokens message."""
    return Listing("tokens", files, storage_options).inspected(message | {"paths": 0, "layout": 1})


def with_indexes(
    files: Sequence[File], knows_type: bool, storage_options: Mapping[str, Any] | None
) -> list[File]:
    """Each file, and after a .bin file its .idx file, if there is one."""
    bins = [file for file in files if file.path.endswith(".bin")]
    paths = [file.path.removesuffix(".bin") + ".idx" for file in bins]
    try:
        indexes = dict(zip(bins, find_files("tokens", paths, storage_options), strict=True))
    except PermissionDenied:
        # A bucket that may not be listed answers so for a file that it does not have.
        if not knows_type:
            raise
        indexes = {}
    return [each for file in files for each in (file, indexes.get(file)) if each]


def _bin_file(item: str) -> str:
    """Megatron's users name a pair of files by their prefix, or by the index."""
    if item.endswith(".idx"):
        return item.removesuffix(".idx") + ".bin"
    is_prefix = not is_url(item) and not os.path.lexists(item) and os.path.exists(item + ".idx")
    return item + ".bin" if is_prefix else item
