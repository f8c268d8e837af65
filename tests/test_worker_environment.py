"""The packages, variables and working folder that the user's code finds on a pool."""

import glob
import os
import re
from pathlib import Path

import pytest

import headrace as hr
from support import read, run_script, with_package, write_files


def test_a_pool_gets_the_settings_and_the_variables_that_the_script_has_changed(service, tmp_path):
    module = """
        import os, PIL.Image
        ROOT = os.environ["ROOT"]
        def look(_):
            has_other = "UNN" + ROOT.upper() in os.environ
            return os.environ["ROOT"], has_other, PIL.Image.MAX_IMAGE_PIXELS
    """
    script = """
        import os, sys, PIL.Image, headrace as hr
        os.environ.setdefault("ROOT", "amed")
        os.environ["UNNAMED"] = "secret"
        PIL.Image.MAX_IMAGE_PIXELS = None
        import paths
        try:
            print(*hr.Loader(hr.range(1).map(paths.look), service=sys.argv[1]))
        except hr.ModuleError as error:
            print(error)
    """
    write_files(tmp_path, {"paths.py": module})
    assert run_script(tmp_path, script, service) == "('amed', False, None)\n"
    printed = run_script(tmp_path, script, service, env=os.environ | {"ROOT": "the shell's"})
    assert re.search(r"importing paths raised KeyError.*its own environment variables", printed)


USES_A_PACKAGE = """
    import sys, headrace as hr
    def late(_):
        import special
        return special.__version__
    if sys.argv[2:]:
        import special
    try:
        with hr.Loader(hr.range(1).map(late), service=sys.argv[1]) as loader:
            loader.connect()
            print(*loader)
    except hr.ModuleError as error:
        print(error)
"""


@pytest.mark.parametrize(
    ("version", "outcome"),
    [
        (None, "it has no module 'special', of which the trainer has 2.1"),
        ("1.9", "it has special 1.9, and the trainer 2.1"),
        ("2.7", "2.7\n"),
    ],
)
def test_a_missing_package_or_another_major_version_is_named(tmp_path, cluster, version, outcome):
    cluster.start().add_worker(variables=version and with_package(tmp_path, "special", version))
    variables = os.environ | with_package(tmp_path, "special", "2.1")
    assert outcome in run_script(tmp_path, USES_A_PACKAGE, cluster.address, "now", env=variables)
    if not version:
        printed = run_script(tmp_path, USES_A_PACKAGE, cluster.address, env=variables)
        assert "cannot load the pipeline: it has no module 'special'" in printed


def test_the_trainers_launcher_variables_apply_or_are_refused(cluster, monkeypatch):
    cluster.start().add_worker(variables={"RANK": "5", "WORLD_SIZE": "9", "SLURM_PROCID": "5"})
    dataset = hr.range(2).map(lambda _: [*map(os.getenv, ("WORLD_SIZE", "SLURM_PROCID", "RANK"))])
    assert read(dataset, service=cluster.address)[0] == [None] * 3
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert read(dataset, service=cluster.address, world_size=1)[0] == ["2", None, "1"]
    assert read(dataset, rank="auto", workers=1) == [["2", None, "1"]]
    with pytest.raises(hr.FailedPrecondition, match="a stage reads RANK"):
        read(dataset, service=cluster.address, rank="auto")


def test_a_worker_without_the_working_folder_refuses_relative_paths(cluster, tmp_path, monkeypatch):
    files = {"trainer/a.txt": "sent", "trainer/b.txt": "not sent", "worker/b.txt": "the worker's"}
    monkeypatch.chdir(write_files(tmp_path, files) / "trainer")
    dataset = hr.from_indexable("ab").map(lambda name: Path(f"{name}.txt").read_text())
    with hr.Loader(dataset, service=cluster.start().address, code="a.txt") as loader:
        batches = iter(loader)
        (tmp_path / "trainer").rename(tmp_path / "moved")
        cluster.add_worker(cwd=tmp_path / "worker")
        assert next(batches) == "sent"
        with pytest.raises(
            hr.NotFound, match=r"'b.txt' is relative to the trainer's working folder"
        ):
            next(batches)


@pytest.mark.parametrize("look", [os.path.exists, glob.glob, lambda _: glob.glob("*.txt")])
def test_so_it_does_looks_that_would_quietly_find_nothing(cluster, tmp_path, monkeypatch, look):
    monkeypatch.chdir(write_files(tmp_path, {"trainer/a.txt": ""}) / "trainer")
    with hr.Loader(
        hr.range(1).map(lambda _: look("a.txt")), service=cluster.start().address
    ) as loader:
        batches = iter(loader)
        (tmp_path / "trainer").rename(tmp_path / "moved")
        cluster.add_worker()
        with pytest.raises(hr.FailedPrecondition, match="relative to the trainer's working folder"):
            next(batches)
