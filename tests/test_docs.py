"""The examples in the docs, and the one behind `make run`."""

import re
import shlex
import subprocess
import sys

import pytest

from support import ROOT, addresses, at_addresses, blocks, run_script

NAMES = "pipelines python files indexes tokens tables cache saving loader service clusters"
NAMES += " language-models text mixing changing-course tracing coordination graphs architecture"
NAMES += " images masks audio video"
PAGES = [ROOT / "README.md", *(ROOT / "docs" / f"{name}.md" for name in NAMES.split())]
INTERNALS = sorted(ROOT.glob("docs/internals/*.md"))


def test_no_page_with_examples_is_left_out():
    assert {page for page in (ROOT / "docs").rglob("*.md") if blocks(page, "python")} <= {*PAGES}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, images, cluster):
    # 5050 and 5051 are a dispatcher's and a coordinator's ports.
    tasks = addresses(task=10)["task"]

    def here(text):
        return re.sub(r"127\.0\.0\.1:505[01]", cluster.address, at_addresses(text, tasks))

    for line in "".join(blocks(page, "sh")).splitlines():
        if line.startswith("headrace "):
            cluster.run(*shlex.split(here(line))[1:])
    (tmp_path / "train").symlink_to(images)
    script = here("\n".join(blocks(page, "python"))) + "print('done')"
    assert run_script(tmp_path, script, cwd=tmp_path).endswith("done\n")


@pytest.mark.parametrize(
    "page", [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")], ids=lambda p: str(p.relative_to(ROOT))
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def test_the_files_that_contributors_are_sent_to_exist():
    for path in re.findall(r"`(\w+/[\w/.]*)`", (ROOT / "CONTRIBUTING.md").read_text()):
        assert (ROOT / path).exists() or (ROOT / "src/headrace" / path).exists(), path


def test_the_code_that_contributors_are_shown_is_the_projects():
    page = (ROOT / "CONTRIBUTING.md").read_text()
    excerpts = re.findall(r"```(?:proto|cpp|py)\n(.*?)```", page, re.DOTALL)
    folders = [
        "src/headrace/proto",
        "src/headrace/stages",
        "src/headrace/sources",
        "python/headrace",
    ]
    paths = [
        path for folder in [*folders, "tests/conformance"] for path in (ROOT / folder).rglob("*")
    ]
    code = "".join(p.read_text() for p in paths if p.suffix in (".proto", ".cc", ".py"))
    code = "".join(code.split())
    assert excerpts
    assert [each for each in excerpts if "".join(each.split()) not in code] == []


@pytest.mark.parametrize("page", [ROOT / "docs/architecture.md", *INTERNALS], ids=lambda p: p.name)
def test_the_classes_that_the_architecture_names_exist(page):
    patterns = ["src/**/*.h", "src/**/*.cc", "src/**/*.proto", "python/**/*.py"]
    sources = [path for pattern in patterns for path in ROOT.glob(pattern)]
    words = set(re.findall(r"\w+", "\n".join(path.read_text() for path in sources)))
    named = set(re.findall(r"`(?:\w+::)?([A-Z]\w+)`", page.read_text()))
    assert named
    assert sorted(named - words) == []


def test_the_list_of_ops_is_the_registrys():
    made = subprocess.check_output([sys.executable, ROOT / "scripts" / "ops_page.py"], text=True)
    assert made == (ROOT / "docs" / "ops.md").read_text()


def train(*arguments):
    command = [sys.executable, ROOT / "examples" / "train.py", "--steps", "12", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=110)


def test_the_training_example_learns_and_compares_its_runs():
    result = train()
    assert result.returncode == 0, result.stderr
    losses = re.findall(r"images/s, loss (\S+) -> (\S+)", result.stdout)
    assert len(losses) == 2
    assert all(float(last) < float(first) for first, last in losses)
    assert "Both runs gave the same 12 batches" in result.stdout


def test_the_training_example_takes_a_users_folder(images):
    assert "Both runs gave the same" in train("--data", images).stdout
    assert train("--data", "/no/such").stderr == "error: image_folder: /no/such does not exist\n"
