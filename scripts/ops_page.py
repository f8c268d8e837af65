"""Prints docs/ops.md from the registry of ops. Run it after adding one."""

import itertools
import subprocess
import sys
import textwrap

_START = """\
# Ops

These are the ops that [graphs](graphs.md) can run, with TensorFlow's names, inputs and attrs. Any
other is refused by name, but only if a step needs it. `headrace server --list-ops` prints their
signatures, and `scripts/ops_page.py` makes this page from those.

Arithmetic is for `float32`, `float64`, `int32` and `int64`, and broadcasts as NumPy's does. Tensors
of other types can be stored, moved, indexed and cast. An op that is given a type that it lacks
says so.
"""


def main() -> None:
    command = [sys.executable, "-m", "headrace", "server", "--list-ops"]
    rows = [line.split("\t") for line in subprocess.check_output(command, text=True).splitlines()]
    print(_START, end="")
    for family, members in itertools.groupby(rows, lambda row: row[0]):
        names = sorted(f"`{signature.partition('(')[0]}`" for _, signature in members)
        print(f"\n## {family}\n\n{textwrap.fill(', '.join(names), 100)}")


if __name__ == "__main__":
    main()
