"""Sources that read text: lines, JSON Lines and CSV."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument
from headrace._datasets.dataset import Dataset
from headrace._formats import files

_COLUMN_TYPES = {str: "TEXT", int: "INT64", float: "FLOAT64", bool: "BOOL"}


def text_lines(
    pattern: files.Pattern,
    *,
    encoding: str | None = None,
    keep_blank: bool = False,
    **options: Unpack[files.Options],
) -> Dataset:
    """A string for each line of the files, without its line end."""
    given = {"keep_blank": check.flag("text_lines: keep_blank", keep_blank)}
    return files.from_files("text_lines", pattern, given, options, encoding)


def jsonl(
    pattern: files.Pattern,
    *,
    fields: Sequence[str] | None = None,
    encoding: str | None = None,
    max_depth: int = 64,
    **options: Unpack[files.Options],
) -> Dataset:
    """What `json.loads` gives for each line of the files. `fields` keeps only these keys."""
    given = {"fields": files.names("jsonl: fields", fields)}
    return files.from_files("jsonl", pattern, given, options, encoding, max_depth)


def csv(
    pattern: files.Pattern,
    *,
    types: Mapping[str, type] | None = None,
    fields: Sequence[str] | None = None,
    fill: Mapping[str, str | float] | None = None,
    delimiter: str | None = None,
    names: Sequence[str] | None = None,
    skip_rows: int | None = None,
    decimal: str = ".",
    quoted: bool = True,
    encoding: str | None = None,
    **options: Unpack[files.Options],
) -> Dataset:
    """A dict for each row of the files.

    Cells are strings, unless `types` maps their column to int, float or bool. `fill` maps a column
    to the value of its empty cells, and `fields` keeps only these columns. `names` are the columns
    of files without a header, and `skip_rows` counts the lines above the table.
    """
    given = describe_csv(types, fields, fill, delimiter, names, skip_rows, decimal, quoted)
    return files.from_files("csv", pattern, given, options, encoding)


def describe_csv(
    types: object,
    fields: object,
    fill: object,
    delimiter: object,
    names: object,
    skip_rows: object,
    decimal: object,
    quoted: object,
) -> dict[str, Any]:
    """The options of `csv` as a Csv message, whose values the core checks."""
    decimal = check.text("csv: decimal", str(decimal))
    given: dict[str, Any] = {
        "columns": _columns(_by_column("types", types), _by_column("fill", fill), decimal),
        "fields": files.names("csv: fields", fields),
        "names": files.names("csv: names", names),
        "decimal": decimal,
        "unquoted": not check.flag("csv: quoted", quoted),
    }
    if delimiter is not None:
        given["delimiter"] = check.text("csv: delimiter", delimiter)
    if skip_rows is not None:
        given["skip_rows"] = check.integer("csv: skip_rows", skip_rows, 0, 2**32 - 1)
    return given


def _by_column(name: str, value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping | None):
        raise check.wrong_type(f"csv: {name}", "a dict by column", value)
    return {check.text(f"csv: a key of {name}", key): item for key, item in (value or {}).items()}


def _columns(types: dict[str, Any], fill: dict[str, Any], decimal: str) -> list[dict[str, str]]:
    columns = []
    for name in sorted(types | fill):
        kind = types.get(name, str)
        if not isinstance(kind, type) or kind not in _COLUMN_TYPES:
            raise InvalidArgument(
                f"csv: types[{name!r}] must be int, float, bool or str, not {kind!r}"
            )
        columns.append({"name": name, "type": _COLUMN_TYPES[kind]})
        if name in fill:
            columns[-1]["fill"] = _cell(f"csv: fill[{name!r}]", fill[name], kind, decimal)
    return columns


def _cell(name: str, value: object, kind: type, decimal: str) -> str:
    """The value as a file would spell it."""
    if kind is int:
        return str(check.int64(name, value))
    if kind is bool:
        return str(check.flag(name, value))
    if kind is str:
        return check.text(f"{name}, whose column has no entry in types=,", value)
    if not isinstance(value, numbers.Real):
        raise check.wrong_type(name, "a number", value)
    return repr(float(value)).replace(".", decimal)
