"""Sources that read text: lines, JSON Lines, JSON and CSV."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from headrace._base import arguments as check
from headrace._datasets.dataset import Dataset
from headrace._formats import files, records
from headrace._formats.json_options import describe_json
from headrace._formats.types import by_name, message_type, type_name


def text_lines(
    pattern: files.Pattern,
    *,
    encoding: str | None = None,
    keep_blank: bool = False,
    line_ends: str = "auto",
    **options: Unpack[records.Options],
) -> Dataset:
    """A string for each line of the files, without its line end."""
    given = {"keep_blank": check.flag("text_lines: keep_blank", keep_blank)}
    given |= describe_line_ends("text_lines", line_ends)
    return records.from_files("text_lines", pattern, given, options, encoding)


def jsonl(
    pattern: files.Pattern,
    *,
    fields: Sequence[str] | None = None,
    types: Mapping[str, Any] | None = None,
    fill: Mapping[str, Any] | None = None,
    surrogates: str = "error",
    encoding: str | None = None,
    line_ends: str = "auto",
    max_depth: int = 64,
    **options: Unpack[records.Options],
) -> Dataset:
    """The JSON value on each line of the files. `fields` keeps only these keys.

    `types` maps a key to int, float, bool, str or a NumPy type such as float32; a list of numbers
    then becomes an array. `fill` maps a key to the value that it has where it is missing or null.
    With `surrogates="replace"`, half a surrogate pair becomes U+FFFD, and not a bad record.
    """
    given = describe_json("jsonl", fields, types, fill, surrogates)
    given |= describe_line_ends("jsonl", line_ends)
    return records.from_files("jsonl", pattern, given, options, encoding, max_depth)


def json(
    pattern: files.Pattern,
    *,
    key: str | None = None,
    fields: Sequence[str] | None = None,
    types: Mapping[str, Any] | None = None,
    fill: Mapping[str, Any] | None = None,
    surrogates: str = "error",
    encoding: str | None = None,
    max_depth: int = 64,
    **options: Unpack[records.Options],
) -> Dataset:
    """The items of the JSON array in each file. Files are not loaded whole.

    `key` names the array in a file such as `{"data": [...]}`. The other options are `jsonl`'s.
    """
    given = describe_json("json", fields, types, fill, surrogates)
    if key is not None:
        given["array_key"] = check.text("json: key", key)
    return records.from_files("json", pattern, given, options, encoding, max_depth)


def csv(
    pattern: files.Pattern,
    *,
    types: Mapping[str, Any] | None = None,
    fields: Sequence[str] | None = None,
    fill: Mapping[str, str | float] | None = None,
    missing: Sequence[str] | None = None,
    delimiter: str | None = None,
    names: Sequence[str] | None = None,
    skip_rows: int | None = None,
    decimal: str = ".",
    quoted: bool | None = None,
    encoding: str | None = None,
    line_ends: str = "auto",
    **options: Unpack[records.Options],
) -> Dataset:
    """A dict for each row of the files.

    Cells are strings, unless `types` maps their column to int, float, bool or a NumPy type such as
    float32. `fill` maps a column to the value of its missing cells: empty ones, the likes of "NA"
    among numbers, and the words in `missing`. `fields` keeps only these columns. `names` are the
    columns of files without a header, and `skip_rows` counts the lines above the table.
    """
    given = describe_csv(types, fields, fill, missing, delimiter, names, skip_rows, decimal, quoted)
    given |= describe_line_ends("csv", line_ends)
    return records.from_files("csv", pattern, given, options, encoding)


def describe_line_ends(source: str, line_ends: object) -> dict[str, Any]:
    choice = check.choice(f"{source}: line_ends", line_ends, ("auto", "lf", "any"))
    return {"line_ends": choice.upper()}


def describe_csv(
    types: object,
    fields: object,
    fill: object,
    missing: object,
    delimiter: object,
    names: object,
    skip_rows: object,
    decimal: object,
    quoted: object,
) -> dict[str, Any]:
    """The options of `csv` as a Csv message, whose values the core checks."""
    decimal = check.text("csv: decimal", str(decimal))
    given: dict[str, Any] = {
        "columns": _columns(by_name("csv: types", types), by_name("csv: fill", fill), decimal),
        "fields": files.names("csv: fields", fields),
        "names": files.names("csv: names", names),
        "missing": files.names("csv: missing", None if missing == [] else missing),
        "decimal": decimal,
    }
    if quoted is not None:
        given["unquoted"] = not check.flag("csv: quoted", quoted)
    if delimiter is not None:
        given["delimiter"] = check.text("csv: delimiter", delimiter)
    if skip_rows is not None:
        given["skip_rows"] = check.integer("csv: skip_rows", skip_rows, 0, 2**32 - 1)
    return given


def _columns(types: dict[str, Any], fill: dict[str, Any], decimal: str) -> list[dict[str, str]]:
    columns = []
    for name in sorted(types | fill):
        kind = type_name(f"csv: types[{name!r}]", types.get(name, str))
        columns.append({"name": name, "type": message_type(kind)})
        if name in fill:
            columns[-1]["fill"] = _cell(f"csv: fill[{name!r}]", fill[name], kind, decimal)
    return columns


def _cell(name: str, value: object, kind: str, decimal: str) -> str:
    """The value as a file would spell it."""
    if "int" in kind:
        return str(check.integer(name, value, -(2**63), 2**64 - 1))
    if kind == "bool":
        return str(check.flag(name, value))
    if kind == "str":
        return check.text(f"{name}, whose column has no entry in types=,", value)
    if not isinstance(value, numbers.Real):
        raise check.wrong_type(name, "a number", value)
    return repr(float(value)).replace(".", decimal)
