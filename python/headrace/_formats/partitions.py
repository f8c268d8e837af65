"""The columns that Hive's partitioning keeps in the names of folders, as in `year=2024/`."""

import os
import re
from collections.abc import Collection, Sequence
from urllib.parse import unquote

from headrace._base.paths import is_http, is_url, split_query

Partition = dict[str, str | int | None]

_NULL = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # "007" is a code, and stays text.


def partitions_of(
    patterns: Sequence[str], paths: Sequence[str], named: Collection[str]
) -> list[Partition]:
    """The values for each of `paths`, which `patterns` matched.

    A folder above the patterns, such as an experiment's `lr=0.1/`, counts only if it is `named`.
    """
    common = os.path.commonprefix([*map(_fixed_part, patterns), *paths])  # noqa: RUF071
    texts = [_texts(path, common.count("/"), named) for path in paths]
    text_columns = {
        name
        for found in texts
        for name, text in found.items()
        if text is not None and not _INTEGER.fullmatch(text)
    }
    return [
        {
            name: text if text is None or name in text_columns else int(text)
            for name, text in found.items()
        }
        for found in texts
    ]


def _fixed_part(pattern: str) -> str:
    whole = pattern.rstrip("/") if is_url(pattern) else os.path.abspath(pattern)
    return re.split(r"[*?\[{]", whole + "/")[0]


def _texts(path: str, first: int, named: Collection[str]) -> dict[str, str | None]:
    """Of the folders from number `first` on, and of those that are `named`."""
    found = {}
    for number, folder in enumerate(split_query(path)[0].split("/")[:-1]):
        name, equals, text = (unquote(folder) if is_http(path) else folder).partition("=")
        name = unquote(name)
        if name and equals and (number >= first or name in named):
            found[name] = None if text == _NULL else unquote(text)
    return found
