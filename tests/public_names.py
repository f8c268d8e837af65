"""Prints all that a module offers. Every later release keeps it, so tests pin it.

After adding a name on purpose: python tests/public_names.py MODULE > tests/fixtures/MODULE.txt
"""

import ast
import importlib
import inspect
import subprocess
import sys
import textwrap
from pathlib import Path

# Users are handed these, and never make one.
HANDED_OUT = {"Agent", "Dataset", "ImageFolder", "Operation", "Output", "Variable"}


def assert_unchanged(module):
    printed = subprocess.check_output([sys.executable, __file__, module], text=True)
    assert printed == (Path(__file__).with_name("fixtures") / f"{module}.txt").read_text()


def call(name, function):
    signature = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    bare = [parameter for parameter in bare if parameter.name not in ("self", "cls")]
    return f"{name}{inspect.Signature(bare)}"


def assigned(function):
    nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function))))
    stores = [n for n in nodes if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store)]
    return {node.attr for node in stores if getattr(node.value, "id", "") == "self"}


def members(cls, exported):
    """Without those of bases that are exported themselves, or are not ours."""
    found = {}
    shown = {each for base in cls.__mro__[1:] if base in exported for each in base.__mro__}
    for base in reversed(cls.__mro__):
        if base is cls or (base.__module__.startswith("headrace") and base not in shown):
            found |= dict.fromkeys(vars(base).get("__annotations__", ())) | vars(base)
    for value in [inspect.unwrap(value) for value in found.values() if callable(value)]:
        if inspect.isfunction(value) and value.__code__.co_filename.endswith(".py"):
            found |= dict.fromkeys(assigned(value))
    return {name: value for name, value in sorted(found.items()) if not name.startswith("_")}


def describe(module):
    offered = {
        name: value
        for name, value in sorted(vars(module).items())
        if not name.startswith("_") and getattr(value, "__name__", "") != f"headrace.{name}"
    }
    assert offered.keys() == set(module.__all__) - {"__version__"}, offered.keys()
    for name, value in offered.items():
        if not isinstance(value, type):
            yield call(name, value)
            continue
        if issubclass(value, Exception):
            yield f"{name} < {', '.join(base.__name__ for base in value.__bases__)}"
        else:
            yield name if name in HANDED_OUT else call(name, value)
        for key, member in members(value, offered.values()).items():
            is_method = inspect.isfunction(getattr(member, "__func__", member))
            yield f"  {call(key, getattr(value, key)) if is_method else key}"


if __name__ == "__main__":
    print(*describe(importlib.import_module(sys.argv[1])), sep="\n")
