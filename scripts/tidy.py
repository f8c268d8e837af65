"""Runs clang-tidy on the given C++ files: tidy.py FILE... `make tidy` gives it all of them.

Parsing headers takes most of clang-tidy's time, so this makes two passes:

1. All checks run on each unit of the unity build, which parses its headers once.
2. Each file of such a unit is compiled alone. That finds the includes that it lacks, and runs the
   check that only looks at a main file. Here the headers come from a Clang module, which is parsed
   once, and which shows a file only what that file includes.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MAIN_FILE_CHECKS = "--checks=-*,misc-unused-using-decls"
# The headers that go in the module. Each must compile alone. Any other is parsed where it is used.
MODULE_HEADERS = re.compile(
    r"/c\+\+/\d+/\w+$"
    r"|/(absl|google/protobuf|(src|generated)/headrace|python/src)/[\w/.]+\.h$"
    r"|/(gtest/gtest|gmock/gmock|nanobind/nanobind|grpcpp/grpcpp|simdjson)\.h$"
)


@dataclass
class Unit:
    """One run of the compiler. `sources` are the files that `main` includes, or `main` itself."""

    main: Path
    sources: list[Path]
    flags: list[str]


def read_units(files: set[Path]) -> list[Unit]:
    """The units of build/ that have any of `files`, largest first, without precompiled headers."""
    units = []
    for entry in json.loads((ROOT / "build" / "compile_commands.json").read_text()):
        main = Path(entry["file"])
        sources = [main]
        if main.parent.name == "Unity":
            sources = [Path(name) for name in re.findall(r'#include "(.+)"', main.read_text())]
        sources = [source.resolve() for source in sources]
        if files.intersection(sources):
            flags = re.sub(r"-Winvalid-pch -include \S+| -o \S+ -c .*", "", entry["command"])
            main = main if len(sources) > 1 else sources[0]
            units.append(Unit(main, sources, shlex.split(flags)[1:]))
    return sorted(units, key=lambda unit: -len(unit.sources))


def common_flags(units: list[Unit]) -> list[str]:
    """Flags that suit the files of all these units, since a module fits only one set of flags."""
    flags = [f"-I{ROOT}/src", "-std=c++20", "-pthread"]
    for unit in units:
        for flag, following in zip(unit.flags, [*unit.flags[1:], ""], strict=True):
            if flag == "-isystem":
                flags.append(flag + following)
            elif flag.startswith(("-I", "-D")):
                flags.append(flag)
    return list(dict.fromkeys(flags))


def tidy(file: Path, flags: list[str], *options: str) -> str:
    """What clang-tidy finds, which is empty if the file passes."""
    command = ["clang-tidy", "--quiet", f"--config-file={ROOT}/.clang-tidy", *options, str(file)]
    command += ["--", *flags, "-Wno-unknown-warning-option", "-Wno-unknown-argument"]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return f"{result.stdout}clang-tidy failed on {file}\n" if result.returncode else ""


def build_module(sources: list[Path], flags: list[str], folder: Path) -> list[str]:
    """Builds a module of the headers that `sources` use, and returns the flags that use it."""
    everything = folder / "everything.cc"
    everything.write_text("".join(f'#include "{source}"\n' for source in sources))
    used = subprocess.check_output(["c++", "-M", "-w", *flags, everything], text=True)
    headers = sorted({os.path.realpath(name) for name in used.split()})
    parts = [
        f'  module part{number} {{ header "{header}" export * }}\n'
        for number, header in enumerate(filter(MODULE_HEADERS.search, headers))
    ]
    (folder / "map").write_text(f"module headers [system] {{\n{''.join(parts)}}}\n")
    flags = [*flags, "-w", "-fmodules", "-fno-implicit-module-maps"]
    flags += [f"-fmodule-map-file={folder}/map", f"-fmodules-cache-path={folder}"]
    (folder / "first.cc").write_text("#include <vector>\n")
    if errors := tidy(folder / "first.cc", flags, MAIN_FILE_CHECKS):
        print(f"{errors}A header does not compile alone, so this check will be slow.", flush=True)
        return []
    return flags


def main(*names: str) -> int:
    files = {Path(name).resolve() for name in names}
    units = read_units(files)
    merged = [unit for unit in units if len(unit.sources) > 1]
    flags = common_flags(merged)
    # Such as a file that only a sanitizer's build compiles.
    unbuilt = files.difference(*(unit.sources for unit in units))
    units += [Unit(file, [file], flags) for file in sorted(unbuilt)]
    alone = {source: unit.flags for unit in merged for source in unit.sources if source in files}

    with (
        tempfile.TemporaryDirectory(prefix="headrace-tidy-") as folder,
        ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool,
    ):
        module = pool.submit(build_module, list(alone), flags, Path(folder))

        def check_alone(file: Path) -> str:
            if module.result() and not tidy(file, module.result(), MAIN_FILE_CHECKS):
                return ""
            # Modules reject some valid code, so only a plain run can fail a file.
            return tidy(file, alone[file], MAIN_FILE_CHECKS)

        runs = [pool.submit(tidy, unit.main, unit.flags) for unit in units]
        runs += [pool.submit(check_alone, file) for file in alone]
        for run in runs:
            print(run.result(), end="", flush=True)
    return any(run.result() for run in runs)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
