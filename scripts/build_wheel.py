"""Builds a wheel in dist/ that needs none of Debian's libraries. `make wheel` runs it."""

import re
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# These are in the build's list, but leave no code in the wheel.
TOOLS = {"ccache", "g++", "libgmock-dev", "libgtest-dev", "pkgconf", "protobuf-compiler"}
# Their headers or sources are compiled into the module.
PYTHON_PACKAGES = ("nanobind", "numpy")
COMMON_LICENCES = Path("/usr/share/common-licenses")

PREFACE = """\
This wheel holds code of the projects below: as shared libraries in headrace.libs, or compiled into
the extension module. The files beside this one have their notices, and common-licenses has the
texts that those refer to. The shared libraries are Debian's builds under new names, and may be
replaced. `apt-get source NAME=VERSION` fetches the source of a Debian package.

"""


def run(*command: str | Path) -> str:
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode:
        sys.exit(f"{result.stdout}\n{' '.join(map(str, command))} failed")
    return result.stdout


def run_module(*arguments: str | Path) -> None:
    run(sys.executable, "-m", *arguments)


def only(folder: Path, pattern: str) -> Path:
    [path] = folder.glob(pattern)
    return path


def unpack(wheel: Path) -> Path:
    run_module("wheel", "unpack", "-d", wheel.parent / "tree", wheel)
    return only(wheel.parent / "tree", "*")


def pack(tree: Path) -> Path:
    run_module("wheel", "pack", "-d", tree.parent, tree)
    return only(tree.parent, "*.whl")


def plain_wheel(folder: Path) -> Path:
    """The package, with the module that `make setup` has built. It leaves build/ as it is."""
    settings = ["-C", "wheel.cmake=false", "-C", "wheel.platlib=true"]
    run_module("pip", "wheel", "--no-build-isolation", "--no-deps", *settings, "-w", folder, ROOT)
    tree = unpack(only(folder, "*.whl"))
    run("cmake", "--install", ROOT / "build", "--component", "python", "--strip", "--prefix", tree)
    return pack(tree)


def with_libraries(wheel: Path, folder: Path) -> Path:
    # It is unpacked again at once, so compressing it would be a waste.
    run_module("auditwheel", "repair", "-z", "0", "-w", folder, wheel)
    return only(folder, "*.whl")


def bundling_packages(tree: Path) -> set[str]:
    """The Debian packages whose shared libraries auditwheel has copied."""
    packages = set()
    for library in (tree / "headrace.libs").iterdir():
        name = re.sub(r"-[0-9a-f]{8}(?=\.)", "", library.name)
        owners = run("dpkg-query", "--search", f"*/{name}")
        packages |= {line.partition(": ")[0] for line in owners.splitlines()}
    return packages


def compiled_packages() -> set[str]:
    """The Debian packages whose headers or static libraries the build uses."""
    lines = (ROOT / "scripts" / "packages" / "build.txt").read_text().splitlines()
    return {line for line in lines if line and not line.startswith("#")} - TOOLS


def copy_debian_notices(packages: set[str], folder: Path) -> list[str]:
    fields = "${Package} ${source:Package} ${source:Version}\n"
    listing = run("dpkg-query", "--show", f"--showformat={fields}", *packages)
    sources = {}
    for package, source, version in map(str.split, sorted(listing.splitlines())):
        sources[source] = version
        notice = Path("/usr/share/doc") / package / "copyright"
        shutil.copyfile(notice, folder / f"{source}.txt")
    shutil.copytree(COMMON_LICENCES, folder / COMMON_LICENCES.name)
    return [f"{source} {version} (Debian)" for source, version in sources.items()]


def copy_python_notices(name: str, folder: Path) -> str:
    files = [file for file in metadata.files(name) or () if file.name.startswith("LICENSE")]
    if not files:
        sys.exit(f"the installed {name} has no LICENSE file")
    texts = [f"==== {file} ====\n\n{file.read_text('utf-8')}" for file in files]
    # nanobind carries this library, whose licence is only at the top of its headers.
    for file in metadata.files(name) or ():
        if file.name == "robin_map.h":
            texts.append(f"==== {file} ====\n\n{file.read_text('utf-8').partition('*/')[0]}*/\n")
    (folder / f"{name}.txt").write_text("\n".join(texts), "utf-8")
    return f"{name} {metadata.version(name)} (PyPI)"


def add_notices(tree: Path) -> None:
    folder = only(tree, "*.dist-info") / "licenses" / "third-party"
    folder.mkdir(parents=True)
    projects = copy_debian_notices(bundling_packages(tree) | compiled_packages(), folder)
    projects += [copy_python_notices(name, folder) for name in PYTHON_PACKAGES]
    (folder / "README").write_text(PREFACE + "".join(f"{line}\n" for line in sorted(projects)))


def main() -> None:
    if not shutil.which("dpkg-query"):
        sys.exit("The wheel's licence notices come from Debian's packages, so build it on Debian.")
    dist = ROOT / "dist"
    with tempfile.TemporaryDirectory(prefix="headrace-wheel-") as name:
        scratch = Path(name)
        tree = unpack(with_libraries(plain_wheel(scratch / "plain"), scratch / "repaired"))
        add_notices(tree)
        packed = pack(tree)
        dist.mkdir(exist_ok=True)
        for older in dist.glob("headrace-*.whl"):
            older.unlink()
        wheel = Path(shutil.move(packed, dist))
    print(f"Built {wheel.relative_to(ROOT)} ({wheel.stat().st_size / 1e6:.0f} MB)")


if __name__ == "__main__":
    main()
