"""The headrace command: the native one, with Python stages, `check` and `index` added."""

import os
import sys

from headrace import _core
from headrace._code.environment import LAUNCHER_VARIABLES
from headrace._service.launch import FORK_SERVER, SELF, child_variables, encoded


def main() -> int:
    arguments = sys.argv[1:]
    if arguments[:1] == ["check"]:
        from headrace import _check

        return _check.main(arguments[1:])
    if arguments[:1] == ["index"]:
        from headrace._check import index

        return index.main(arguments[1:])
    variables = child_variables(os.curdir) if arguments[:1] == ["worker"] else {}
    # Those of the worker's own launcher say nothing about any trainer.
    variables = {k: v for k, v in variables.items() if k not in LAUNCHER_VARIABLES}
    return _core.run_command(*map(encoded, (arguments, SELF, FORK_SERVER, variables)))
