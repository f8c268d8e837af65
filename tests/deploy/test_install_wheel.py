"""The wheel that `make wheel` has left in dist/."""

import re
import shutil
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from installs import Venv, attempt, copy_training_example, run

import headrace as hr
from frameworks.test_frameworks import USE, USE_HEADRACE
from support import ROOT, addresses, together

pytestmark = pytest.mark.timeout(900)

# What every manylinux system has.
SYSTEM_LIBRARIES = ("libc.so.6", "libdl.so.2", "libgcc_s.so.1", "libm.so.6", "libpthread.so.0")
SYSTEM_LIBRARIES += ("librt.so.1", "libstdc++.so.6", "libz.so.1")
ISOLATE = ("bwrap", "--unshare-all", "--die-with-parent")


@pytest.fixture(scope="module")
def wheel():
    found = list((ROOT / "dist").glob("headrace-*.whl"))
    assert len(found) == 1, "run `make wheel`"
    return found[0]


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    made = Venv(tmp_path_factory.mktemp("wheel") / "venv")
    run(*made.install, wheel, "pillow")
    return made


def needed_by(path):
    return re.findall(r"(/\S+) \(0x", run("ldd", path))


def links_from(path):
    while path.is_symlink():
        path = path.parent / path.readlink()
        yield path


@pytest.fixture(scope="module")
def bare(installed):
    """Starts a command in a root that has only Python, the venv and the basic libraries."""
    import _ctypes

    if not shutil.which("bwrap"):
        pytest.fail("bwrap is missing; it is among scripts/packages/deploy.txt")
    status, printed = attempt(*ISOLATE, "--ro-bind", "/", "/", "--proc", "/proc", "true")
    if status:
        pytest.skip(f"this user or kernel cannot make namespaces: {printed}")
    python = Path(sys.executable).resolve()
    system = Path("/lib") / sysconfig.get_config_var("MULTIARCH")
    files = {python, *needed_by(python), *(system / name for name in SYSTEM_LIBRARIES)}
    files |= set(links_from(installed.python))
    files |= {sysconfig.get_path("stdlib"), *needed_by(getattr(_ctypes, "__file__", python))}
    home = installed.folder.parent
    command = [*ISOLATE, "--clearenv"]
    command += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--bind", home, home]
    command += ["--chdir", home, "--setenv", "HOME", home]
    for file in sorted({str(file) for file in files if home not in Path(file).parents}):
        command += ["--ro-bind", file, file]
    return command


def test_it_holds_the_package_and_no_cpp_files(wheel):
    assert re.fullmatch(rf"headrace-{hr.__version__}-cp\d+-cp\d+-manylinux_.+", wheel.stem)
    names = {name for name in zipfile.ZipFile(wheel).namelist() if not name.endswith("/")}
    tops = {"headrace", "headrace.libs", f"headrace-{hr.__version__}.dist-info"}
    assert {name.partition("/")[0] for name in names} == tops
    sources = (ROOT / "python" / "headrace").rglob("*")
    expected = {
        str(path.relative_to(ROOT / "python"))
        for path in sources
        if path.is_file() and path.suffix != ".pyc"
    }
    expected.add(f"headrace/{Path(hr._core.__file__).name}")
    assert {name for name in names if name.startswith("headrace/")} == expected


@pytest.mark.parametrize(
    ("project", "holder"),
    [
        ("grpc", "Google Inc."),  # Linked statically.
        ("eigen3", "Mozilla Public License"),  # Only headers.
        ("libjpeg-turbo", "Independent JPEG Group"),  # Bundled.
        ("libxml2", "Daniel Veillard"),  # Bundled because libarchive needs it.
        ("tiff", "Sam Leffler"),  # Linked statically.
        ("dav1d", "VideoLAN"),  # Bundled because libavif needs it.
        ("libsndfile", "Erik de Castro Lopo"),  # Bundled, under the LGPL.
        ("nanobind", "Goetghebuer-Planchon"),
    ],
)
def test_it_carries_the_notices_of_what_is_in_it(installed, project, holder):
    [notices] = installed.site.glob("headrace-*.dist-info/licenses/third-party")
    assert holder.lower() in (notices / f"{project}.txt").read_text().lower()
    assert f"\n{project} " in (notices / "README").read_text()
    assert (notices / "common-licenses" / "Apache-2.0").exists()


def test_its_module_takes_only_the_basic_libraries_from_the_system(installed):
    [module] = installed.site.glob("headrace/_core*.so")
    outside = {Path(path) for path in needed_by(module) if "/headrace.libs/" not in path}
    names = {path.name for path in outside if not path.name.startswith("ld-linux")}
    assert {"libc.so.6"} <= names <= {*SYSTEM_LIBRARIES}


def test_the_bare_system_cannot_load_the_module_as_it_is_built(installed, bare):
    module = shutil.copy(hr._core.__file__, installed.folder.parent)
    status, printed = attempt(
        *bare, installed.python, "-c", f"import ctypes; ctypes.CDLL({module!r})"
    )
    assert status != 0
    assert "cannot open shared object file" in printed


def test_it_trains_alone_and_from_a_pool_on_the_bare_system(installed, bare):
    script = copy_training_example(installed.folder.parent)
    printed = run(*bare, installed.python, script, "--steps", "8")
    assert "From a dispatcher and two workers" in printed
    assert "Both runs gave the same 8 batches" in printed


def test_its_command_and_python_stages_work_on_the_bare_system(installed, bare):
    command = installed.folder / "bin" / "headrace"
    assert run(*bare, command, "--version") == f"headrace {hr.__version__}\n"
    script = (
        "import headrace as hr; print(list(hr.Loader(hr.range(3).map(lambda x: -x), workers=1)))"
    )
    assert run(*bare, installed.python, "-c", script) == "[0, -1, -2]\n"


@pytest.mark.parametrize("framework", USE)
def test_it_may_be_imported_before_or_after(installed, service, tmp_path, framework):
    # The frameworks come from the tests' own environment, which is searched last.
    start = f"import sys\nsys.path.append({sysconfig.get_path('purelib')!r})"
    end = f"assert hr._core.__file__.startswith({str(installed.site)!r})\nprint(list(remote))"
    variables = {"HEADRACE_TRANSPORT": "tcp", "JAX_PLATFORMS": "cpu", "NO_GCE_CHECK": "true"}
    variables["CUDA_VISIBLE_DEVICES"] = ""

    def use(order):
        parts, address = order
        script = "\n".join([start, *parts, end])
        return run(
            installed.python, "-c", script, service, address, variables=variables, cwd=tmp_path
        )

    parts = [USE_HEADRACE, USE[framework]]
    first, second = addresses(jax=2)["jax"]
    for printed in together(use, [(parts, first), (parts[::-1], second)]):
        assert "[0, 1, 2]" in printed.splitlines()
