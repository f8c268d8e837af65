"""Includes point down the layout of docs/architecture.md."""

import re

from support import ROOT

SOURCE = ROOT / "src" / "headrace"

# From the lowest up. Folders on one floor do not know each other.
FLOORS = [
    {"base", "proto"},
    {"tensor"},
    {"io", "journal", "cluster"},
    {"media", "rpc"},
    {"formats"},
    {"ops"},
    {"pipeline", "graph"},
    {"service", "coordination", "session"},
    {"loader", "status"},
    {"compat"},
    {"cli"},
]
FLOOR_OF = {folder: number for number, floor in enumerate(FLOORS) for folder in floor}


def test_every_folder_has_a_floor():
    assert {path.name for path in SOURCE.iterdir() if path.is_dir()} == set(FLOOR_OF)


def test_includes_point_downward():
    includes = [
        (path.relative_to(SOURCE), target)
        for path in SOURCE.rglob("*")
        if path.suffix in (".h", ".cc")
        for target in re.findall(r'^#include ["<]headrace/(\w+)/', path.read_text(), re.MULTILINE)
    ]
    assert includes
    wrong = [
        f"{path} includes {target}/"
        for path, target in includes
        if target != path.parts[0] and FLOOR_OF[target] >= FLOOR_OF[path.parts[0]]
    ]
    assert not wrong
