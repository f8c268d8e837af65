"""Includes and imports point down the layout of docs/architecture.md."""

import ast
import graphlib
import re

from support import ROOT

SOURCE = ROOT / "src" / "headrace"
PACKAGE = ROOT / "python" / "headrace"

# From the lowest up. Folders on one floor do not know each other.
FLOORS = [
    {"base", "proto"},
    {"tensor"},
    {"io", "journal", "cluster"},
    {"media", "rpc"},
    {"formats"},
    {"ops"},
    {"pipeline", "graph"},
    {"sources", "stages"},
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


# From the lowest up. Parts on one layer do not know each other.
PYTHON_LAYERS = [
    {"_base"},
    {"_storage", "_code", "_coordination", "_graphs"},
    {"_worker", "_service"},
    {"_datasets"},
    {"_formats", "_loader"},
    {"_check", "_saving", "_tf_data"},
    {"__init__", "_command", "torch", "ray"},
    {"__main__", "_torchrun"},
]
PYTHON_LAYER_OF = {part: number for number, layer in enumerate(PYTHON_LAYERS) for part in layer}


def python_imports():
    """For each of our modules, those that it imports anywhere: in functions and for types too."""
    paths = {}
    for path in PACKAGE.rglob("*.py*"):
        if path.suffix != ".pyc":
            name = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
            paths[name.removesuffix(".__init__")] = path
    imports = {}
    for module, path in paths.items():
        found = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                found |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                found |= {name if name in paths else node.module for name in names}
        imports[module] = {name for name in found if name.partition(".")[0] == "headrace"}
    return imports


def part_of(module):
    part = (*module.split("."), "__init__")[1]
    return "_base" if part == "_core" else part  # The extension and _base call each other.


def test_every_part_of_the_python_package_has_a_layer():
    assert {*map(part_of, python_imports())} == set(PYTHON_LAYER_OF)


def test_python_imports_point_downward():
    wrong = [
        f"{module} imports {target}"
        for module, targets in python_imports().items()
        for target in targets
        if part_of(target) != part_of(module)
        and PYTHON_LAYER_OF[part_of(target)] >= PYTHON_LAYER_OF[part_of(module)]
    ]
    assert not wrong


def test_python_imports_have_no_cycle():
    imports = python_imports()
    # A CycleError lists the modules of the cycle.
    assert set(graphlib.TopologicalSorter(imports).static_order()) == set(imports)


def test_only_its_own_file_asks_for_a_kind_of_stage_or_source():
    messages = (SOURCE / "proto" / "pipeline.proto").read_text()
    oneofs = re.findall(
        r"message (?:Source|Stage) \{.*?\n  oneof kind \{(.*?)\}", messages, re.DOTALL
    )
    kinds = re.findall(r"(\w+) = \d", "".join(oneofs))
    assert {"range", "shuffle"} <= set(kinds)
    asks = re.compile(rf"(source|stage)(\(\))?(\.|->)has_({'|'.join(kinds)})\(")
    folders = ("pipeline", "service", "compat", "cli")
    paths = [path for folder in folders for path in (SOURCE / folder).rglob("*.[ch]*")]
    assert [path for path in paths if asks.search(path.read_text())] == []
