"""`pip install git+file://...`, and what it says on a machine that lacks something."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import reuse_objects
from installs import Venv, attempt, copy_training_example, run

from support import ROOT

pytestmark = pytest.mark.timeout(900)

LISTED = re.findall(r"(?m)^[^#\s]+", (ROOT / "scripts" / "packages" / "build.txt").read_text())


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    """A repository of the checkout as it stands, which is what build/ was made from."""
    folder = tmp_path_factory.mktemp("repository")
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-C", folder)
    run(*git, "init")
    run(*git, "--work-tree", ROOT, "add", "--all")
    run(*git, "commit", "--no-verify", "--no-gpg-sign", "--message", "Copy the checkout")
    return f"git+file://{folder}"


@pytest.fixture
def fresh(tmp_path):
    return Venv(tmp_path / "venv")


def advised(printed):
    [packages] = set(re.findall(r"(?m)^ *sudo apt-get install (.+)$", printed))
    return packages.split()


def object_reuser(folder):
    objects = {}
    for entry in json.loads((ROOT / "build" / "compile_commands.json").read_text()):
        arguments = shlex.split(entry["command"])[1:]
        built = ROOT / "build" / reuse_objects.value(arguments, "-o")
        objects[reuse_objects.essence(arguments, entry["directory"])] = str(built)
    known = folder / "known.json"
    known.write_text(json.dumps(objects))
    return f"{sys.executable};-IS;{reuse_objects.__file__};{known}"


def test_pip_builds_it_from_a_git_url(url, fresh, tmp_path):
    # Cloning, the isolated build environment, configuring, generating code, linking and packing are
    # all real. The objects come from build/.
    variables = {"CMAKE_CXX_COMPILER_LAUNCHER": object_reuser(tmp_path)}
    variables["SKBUILD_BUILD_DIR"] = "build"
    run(*fresh.install, url, "pillow", variables=variables)
    printed = run(fresh.python, copy_training_example(tmp_path), "--steps", "4", cwd=tmp_path)
    assert "Both runs gave the same 4 batches" in printed
    assert run(fresh.folder / "bin" / "headrace", "--version").startswith("headrace ")
    assert not list(fresh.site.glob("**/libheadrace*"))


def test_pip_names_the_missing_libraries(url, fresh, tmp_path):
    visible = tmp_path / "pkgconfig"
    visible.mkdir()
    searched = run("pkg-config", "--variable=pc_path", "pkg-config").strip().split(":")
    for folder in reversed(searched):
        for file in Path(folder).glob("*.pc"):
            if file.stem not in ("spng", "libisal"):
                shutil.copy(file, visible)
    variables = {"PKG_CONFIG_LIBDIR": str(visible), "PKG_CONFIG_PATH": ""}
    # Should the build begin, it compiles nothing.
    variables["CMAKE_CXX_COMPILER_LAUNCHER"] = object_reuser(tmp_path)
    variables["CMAKE_ARGS"] = "-DPKG_CONFIG_USE_CMAKE_PREFIX_PATH=OFF"
    status, printed = attempt(*fresh.install, url, variables=variables)
    assert status != 0
    assert advised(printed) == ["libisal-dev", "libspng-dev"]


def test_pip_names_a_missing_compiler(url, fresh, tmp_path):
    programs = tmp_path / "bin"
    programs.mkdir()
    for name in ("git", "git-upload-pack", "uname"):
        (programs / name).symlink_to(shutil.which(name))
    status, printed = attempt(*fresh.install, url, variables={"PATH": str(programs), "CXX": "g++"})
    assert status != 0
    assert "needs a C++ compiler" in printed
    assert advised(printed) == LISTED


def test_with_only_a_compiler_every_other_package_is_named(tmp_path):
    hidden = [f"-DCMAKE_FIND_ROOT_PATH_MODE_{kind}=ONLY" for kind in ("LIBRARY", "PACKAGE")]
    hidden += [f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", "-DProtobuf_PROTOC_EXECUTABLE=OFF"]
    hidden += ["-DCMAKE_DISABLE_FIND_PACKAGE_PkgConfig=ON"]
    status, printed = attempt("cmake", "-S", ROOT, "-B", tmp_path, "-DHEADRACE_TESTS=ON", *hidden)
    assert status != 0
    # The build does without ccache, so it does not ask for it.
    assert sorted(["ccache", "g++", *advised(printed)]) == sorted(LISTED)
