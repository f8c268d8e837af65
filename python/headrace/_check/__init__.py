"""The command `headrace check`."""

import argparse
import contextlib
import io
import itertools
import json
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import tqdm

from headrace import _core
from headrace._base import arguments as check
from headrace._base.errors import Error, InvalidArgument
from headrace._check.arrays import without_mds_indexes
from headrace._check.report import Report
from headrace._check.scan import EXTENSIONS, Scanner, Settings
from headrace._formats.binary import describe_fills
from headrace._formats.files import common_options
from headrace._formats.json_options import describe_json
from headrace._formats.text import describe_csv, describe_line_ends
from headrace._formats.types import type_name
from headrace._storage import list_files

_DESCRIPTION = (
    "Read data files to their ends, and report their fields and bad records. The options mean what "
    "the sources' do: --skip-rows is skip_rows=, and so on."
)
EXIT_BAD_DATA = 1
EXIT_BAD_USAGE = 2
_TOKEN_TYPES = [f"{sign}int{bits}" for sign in ("u", "") for bits in (8, 16, 32, 64)]


def main(arguments: Sequence[str]) -> int:
    try:
        flags, settings = parse("check", _DESCRIPTION, arguments)
        report = _scan(flags.patterns, settings)
    except Error as error:
        print(f"headrace: {error}", file=sys.stderr)
        return EXIT_BAD_USAGE
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    print(*report.lines(), sep="\n")
    return 0 if report.is_clean else EXIT_BAD_DATA


def parse(
    command: str, description: str, arguments: Sequence[str]
) -> tuple[argparse.Namespace, Settings]:
    flags = _parser(command, description).parse_intermixed_args(arguments)
    # Ctrl-C ends it at once, also within a read. There is nothing to clean up.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    warnings.formatwarning = lambda message, *_, **__: f"headrace: {message}\n"
    return flags, _settings(flags)


def _scan(patterns: list[str], settings: Settings) -> Report:
    kinds = [settings.format] if settings.format else EXTENSIONS
    extensions = tuple(itertools.chain.from_iterable(EXTENSIONS[kind] for kind in kinds))
    files = list_files("check", patterns, extensions, settings.storage_options)
    files = without_mds_indexes(files)
    total = sum(file.size or 0 for file in files)
    report = Report()
    # disable=None shows it only on a terminal.
    with tqdm.tqdm(total=total, unit="B", unit_scale=True, leave=False, disable=None) as bar:
        for count in Scanner(settings, report, files).scan():
            bar.update(count)
    return report


def _parser(command: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"headrace {command}",
        usage="%(prog)s [OPTIONS] PATTERN...",
        description=description,
        epilog="The exit status is 0 if all is well, 1 for bad data and 2 for bad usage.",
    )
    add = parser.add_argument
    add("patterns", nargs="+", metavar="PATTERN", help="a file, a folder, a glob or a URL")
    add("--format", choices=EXTENSIONS, metavar="FORMAT", help="one of " + ", ".join(EXTENSIONS))
    add("--fields", type=_items, metavar="A,B", help="read only these keys, columns or extensions")
    add("--types", type=_pairs, default={}, metavar="A=int,B=float32", help="of keys or columns")
    add("--fill", type=_pairs, default={}, metavar="A=0,B=nan", help="for missing values")
    add(
        "--surrogates",
        default="error",
        metavar="HOW",
        help="with replace, a lone one in JSON is no error",
    )
    add("--encoding", help="of text that is not UTF-8, such as cp1252")
    add(
        "--line-ends", default="auto", metavar="KIND", help="either lf, or any if a CR ends one too"
    )
    add("--key", help="of the array of records, in JSON files that hold an object")
    add("--keep-blank", action="store_true", help="count blank lines of text as records")
    add("--dtype", choices=_TOKEN_TYPES, metavar="TYPE", help="of tokens, such as uint16")
    add("--storage-options", type=_json, metavar="JSON", help="for fsspec")

    add = parser.add_argument_group("limits").add_argument
    add("--max-record-bytes", metavar="SIZE", help="such as 1GiB")
    add("--max-decompressed-bytes", metavar="SIZE", help="of one file")
    add("--max-depth", type=int, metavar="N", help="of nesting")
    add("--max-pixels", type=int, default=2**28, metavar="N", help="of an image")

    add = parser.add_argument_group("CSV").add_argument
    add("--missing", type=_items, metavar="A,B", help="further words for a missing value")
    add("--delimiter", metavar="CHARACTER", help="such as ; or \\t, a tab")
    add("--names", type=_items, metavar="A,B", help="the columns of files without a header")
    add("--skip-rows", type=int, metavar="N", help="the lines above the table")
    add("--decimal", default=".", metavar="MARK", help="a point or a comma")
    add("--quoted", action="store_const", const=True, help="as quoted=True")
    add("--unquoted", action="store_const", const=False, dest="quoted", help="as quoted=False")
    return parser


def _items(text: str) -> list[str]:
    return text.split(",")


def _pairs(text: str) -> dict[str, str]:
    if not all("=" in item for item in _items(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not like A=X,B=Y")
    return dict(item.rsplit("=", 1) for item in _items(text))


def _json(text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text))
    except (TypeError, ValueError):
        # The text is not repeated, since it may hold a secret.
        raise argparse.ArgumentTypeError('it is not JSON such as {"anon": true}') from None


def _settings(flags: argparse.Namespace) -> Settings:
    given = {name: value for name, value in vars(flags).items() if value is not None}
    types = {name: type_name(f"--types: {name}", text) for name, text in flags.types.items()}
    fill = {name: _fill(name, text, types.get(name)) for name, text in flags.fill.items()}
    settings = Settings(
        format=flags.format or ("json" if flags.key is not None else None),
        common=common_options(given, flags.encoding, flags.max_depth),
        options=_describe(flags, types, fill) | {"array_key": flags.key},
        storage_options=flags.storage_options,
        pixels_max=check.integer("--max-pixels", flags.max_pixels, 1),
        dtype=flags.dtype,
        types={name: str if kind == "str" else kind for name, kind in types.items()},
        fill=fill,
    )
    _core.check_limits(json.dumps(settings.common["limits"]))
    for kind in _core.format_names():
        _core.check_format(settings.describe(kind))
    return settings


def _describe(
    flags: argparse.Namespace, types: dict[str, str], fill: dict[str, Any]
) -> dict[str, Any]:
    """The fields of all formats' messages."""
    kept = [name for name in fill if not flags.fields or name in flags.fields]
    members = {name: os.fsencode(flags.fill[name]) for name in kept}
    described = {"keep_blank": flags.keep_blank, "fills": describe_fills(members)}
    described |= describe_line_ends("check", flags.line_ends)
    described |= describe_json("check", flags.fields, types, fill, flags.surrogates)
    return described | describe_csv(
        types=types,
        fields=flags.fields,
        fill=fill | {name: flags.fill[name] for name in fill.keys() - types.keys()},
        missing=flags.missing,
        delimiter="\t" if flags.delimiter == "\\t" else flags.delimiter,
        names=flags.names,
        skip_rows=flags.skip_rows,
        decimal=flags.decimal,
        quoted=flags.quoted,
    )


def _fill(name: str, text: str, kind: str | None) -> Any:
    if kind is None:  # It is read as JSON, if it is that.
        with contextlib.suppress(ValueError):
            return json.loads(text)
    if kind is None or kind == "str":
        return text
    plain = bool if kind == "bool" else int if "int" in kind else float
    try:
        return {"true": True, "false": False}[text.lower()] if plain is bool else plain(text)
    except (KeyError, ValueError):
        raise InvalidArgument(f"--fill: {name} needs a {plain.__name__}, not {text!r}") from None
