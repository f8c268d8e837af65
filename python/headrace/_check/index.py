"""The command `headrace index`, which tells formats and takes options as `headrace check` does."""

import argparse
import collections
import json
import sys
from collections.abc import Sequence

from headrace import _core
from headrace._base.errors import DataError, Error, InvalidArgument
from headrace._check import EXIT_BAD_DATA, EXIT_BAD_USAGE, parse
from headrace._check.report import counted
from headrace._check.scan import EXTENSIONS, Settings, format_of
from headrace._datasets.settling import Settling
from headrace._formats.files import Listing
from headrace._formats.records import index_files
from headrace._storage import Client, File, list_files

_DESCRIPTION = (
    "Write an index beside each file of records, so that no host has to scan it. Give the options "
    "that the source will have: --skip-rows is skip_rows=, and so on."
)


def main(arguments: Sequence[str]) -> int:
    try:
        return _index(*parse("index", _DESCRIPTION, arguments))
    except Error as error:
        print(f"headrace: {error}", file=sys.stderr)
        return EXIT_BAD_DATA if isinstance(error, DataError) else EXIT_BAD_USAGE


def _index(flags: argparse.Namespace, settings: Settings) -> int:
    kinds = _core.format_names()
    if settings.format and settings.format not in kinds:
        raise InvalidArgument(f"--format: {settings.format} needs no index")
    wanted = [settings.format] if settings.format else kinds
    extensions = tuple(extension for kind in wanted for extension in EXTENSIONS[kind])
    files = list_files("index", flags.patterns, extensions, settings.storage_options)
    client = Client(settings.storage_options, files)
    by_kind: dict[str, list[File]] = collections.defaultdict(list)
    for file in files:
        by_kind[format_of(client, file, settings)].append(file)
    for kind, group in by_kind.items():
        if kind not in kinds:
            print(f"{kind}: {counted(len(group), 'file')}, in no need of an index")
            continue
        listing = Listing(kind, group, settings.storage_options)
        described = json.loads(settings.describe(kind))
        table = index_files(listing, described, _core.Indexing.beside, Settling())
        print(f"{kind}: {counted(len(group), 'file')}, {counted(table[:, 1].sum(), 'record')}")
    return 0
