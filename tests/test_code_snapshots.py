"""The user's own modules, files and globals, on workers that have none of them."""

import importlib
import os
import pickle
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import headrace as hr
from headrace._code import snapshot
from headrace._code.bundle import Bundler
from headrace._worker import code_cache
from support import read, run_script, write_files

PROJECT = {
    "shop/__init__.py": "",
    "shop/words.txt": "one two",
    "shop/late.py": "from .deep.er import NAME",
    "shop/deep/er.py": "NAME = 'late'",
    "shop/text.py": """
        import dataclasses, enum, functools, importlib.resources, pathlib, threading
        from os import environ

        VOCABULARY = {}
        WORDS = pathlib.Path(__file__).with_name("words.txt")
        LOCK = threading.Lock()
        MIXED = {"lock": threading.Lock(), "size": 0}
        MISSING = object()
        DATABASE = None

        class Colour(enum.Enum):
            RED = 1

        @dataclasses.dataclass
        class Options:
            scale = 1
            items: list = dataclasses.field(default_factory=list)

            @staticmethod
            def known(word, vocabulary=VOCABULARY, default=MISSING):
                return word in vocabulary, default is MISSING

        def counter():
            counts = []
            return counts.append, lambda: len(counts)

        count, counted = counter()

        @functools.cache
        def cached(vocabulary=VOCABULARY):
            return len(vocabulary)

        def state(_):
            with LOCK, MIXED["lock"]:
                sizes = len(VOCABULARY), cached(), MIXED["size"], Options.scale, counted()
            return *sizes, *Options.known("w7"), Options().items, Colour(1) is Colour.RED

        def files(_):
            from . import late
            resource = importlib.resources.files("shop") / "words.txt"
            return WORDS.read_text(), resource.read_text(), late.NAME

        def query(_):
            return DATABASE.name
    """,
    "flat.py": """
        import os
        def value(_):
            return 1
        def beside(_):
            return open(os.path.join(os.path.dirname(__file__), "assets", "a.txt")).read()
    """,
    "assets/a.txt": "beside",
    "notes.txt": "not code",
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(folder := write_files(tmp_path / "project", PROJECT))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield folder
    for name in [name for name in sys.modules if name.partition(".")[0] in ("shop", "flat")]:
        del sys.modules[name]


@pytest.fixture(params=["own workers", "pool"])
def where(request, service):
    return {"service": service} if request.param == "pool" else {"workers": 1}


def sent(function, **options):
    """The names of the files that a loader sends."""
    code = Bundler(**options).pack(hr.range(1).map(function)._functions, "own")
    return {Path(path).name for path in pickle.loads(code.constants[2])}


def test_all_of_a_modules_state_arrives_and_is_sent_again_when_it_changes(project, where):
    text = importlib.import_module("shop.text")
    with hr.Loader(hr.range(1).map(text.state), **where) as loader:
        assert list(loader) == [(0, 0, 0, 1, 0, False, True, [], True)]
        text.VOCABULARY.update({f"w{i}": i for i in range(200_000)})
        text.MIXED["size"], text.Options.scale = 3, 4
        text.count(None)
        assert list(loader) == [(200_000, 200_000, 3, 4, 1, True, True, [], True)]


def test_a_pool_needs_neither_the_modules_nor_their_files(project, cluster):
    text, flat = map(importlib.import_module, ("shop.text", "flat"))
    dataset = hr.range(1).map(lambda i: (*text.files(i), flat.beside(i)))
    with hr.Loader(dataset, service=cluster.start().address, persistent_workers=True) as loader:
        batches = iter(loader)
        shutil.rmtree(project)
        cluster.add_worker()
        assert list(batches) == [("one two", "one two", "late", "beside")]


def test_no_edit_changes_a_job(project, where):
    text, flat = map(importlib.import_module, ("shop.text", "flat"))
    write_files(project, {"flat.py": PROJECT["flat.py"].replace("return 1", "return 222")})
    dataset = hr.range(1).map(lambda i: (flat.value(i), *text.files(i)))
    with hr.Loader(dataset, **where) as loader:
        assert list(loader) == [(1, "one two", "one two", "late")]
        write_files(project, {"flat.py": "(", "shop/words.txt": "", "shop/deep/er.py": "NAME = 0"})
        text.VOCABULARY["new"] = 1
        assert list(loader) == [(1, "one two", "one two", "late")]
    assert read(hr.range(1).map(flat.value), **where) == [1]


def test_a_reloaded_module_is_the_new_one(project, where):
    flat = importlib.import_module("flat")
    assert read(hr.range(1).map(flat.value), **where) == [1]
    write_files(project, {"flat.py": "def value(_): return 22"})
    assert read(hr.range(1).map(importlib.reload(flat).value), **where) == [22]


def test_a_global_that_cannot_be_sent_is_named_where_it_is_used(project, where):
    text = importlib.import_module("shop.text")
    with open(project / "notes.txt", "rb") as text.DATABASE:
        assert len(read(hr.range(1).map(text.state), **where)) == 1
        with pytest.raises(hr.InvalidType, match=r"shop.text.DATABASE cannot be sent.*first use"):
            read(hr.range(1).map(text.query), **where)


def test_hidden_and_ignored_files_and_environments_are_not_sent_unasked(project):
    unasked = [".env", ".git/x", "venv/pyvenv.cfg", "a.log", "runs/x.bin", "deep/secret.json"]
    write_files(project / "shop", dict.fromkeys([*unasked, "keep.log"], ""))
    write_files(project, {".gitignore": "*.log\r\n!keep.log\nruns/\ner.py"})
    write_files(project, {"shop/deep/.gitignore": "/secret.*"})
    (project / "shop" / "linked").symlink_to(project / "assets")
    text, flat = map(importlib.import_module, ("shop.text", "flat"))
    usual = {"__init__.py", "text.py", "late.py", "er.py", "words.txt", "keep.log"}
    assert sent(text.files) == usual
    assert sent(flat.value) == {"flat.py", "a.txt"}
    code = [project / "shop/runs", project / "notes.txt", f"!{project}/shop/words.txt"]
    assert sent(text.files, code=code) == usual - {"words.txt"} | {"x.bin", "notes.txt"}
    assert sent(text.files, code=f"!{project}/shop") == set()


def test_what_is_not_sent_is_read_in_place(project, where):
    text = importlib.import_module("shop.text")
    (project / ".gitignore").write_text("words.txt")
    assert read(hr.range(1).map(text.files), **where) == [("one two", "one two", "late")]


def test_a_snapshot_that_is_too_large_names_its_largest_files(project, monkeypatch):
    text = importlib.import_module("shop.text")
    with (project / "shop" / "weights.bin").open("w") as file:
        file.truncate(300 << 20)
    with pytest.raises(hr.InvalidArgument, match=r"256 MiB.*are \S+weights.bin \(300.0 MiB\)"):
        hr.Loader(hr.range(1).map(text.files))
    assert read(hr.range(1).map(text.files), code=f"!{project}/shop/weights.bin", workers=1)
    monkeypatch.setattr(snapshot, "FILES_MAX", 3)
    with pytest.raises(hr.InvalidArgument, match=r"3 files.*Many are in"):
        hr.Loader(hr.range(1).map(text.files), code=f"!{project}/shop/weights.bin")


def test_a_large_folder_beside_a_module_must_be_on_the_worker(project, cluster):
    flat = importlib.import_module("flat")
    with (project / "assets" / "big.bin").open("w") as file:
        file.truncate(300 << 20)
    assert read(hr.range(1).map(flat.beside), workers=1) == ["beside"]
    with hr.Loader(hr.range(1).map(flat.beside), service=cluster.start().address) as loader:
        batches = iter(loader)
        shutil.rmtree(project / "assets")
        cluster.add_worker()
        with pytest.raises(hr.NotFound, match=r"it lacks \S+assets"):
            next(batches)


@pytest.mark.parametrize("path", ["/a/../../escaped", "../escaped", "//escaped", "/"])
def test_a_snapshot_cannot_write_outside_its_folder(tmp_path, monkeypatch, path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(hr.InvalidArgument, match="not plain"):
        code_cache.SnapshotImporter(pickle.dumps({path: (b"x", False)}), {})
    assert not [*tmp_path.rglob("escaped")]


def test_workers_keep_snapshots_within_a_bound_but_never_drop_one_in_use(tmp_path):
    script = """
        import pickle, sys
        from headrace._worker import code_cache
        code_cache.BYTES_MAX = 2500
        for name in sys.argv[1:]:
            archive = pickle.dumps({f"/none/{name}": (bytes(1000), False)})
            print(code_cache.SnapshotImporter(archive, {}).root)
    """

    def kept(*names):
        run_script(tmp_path, script, *names, env=os.environ | {"TMPDIR": str(tmp_path)})
        return {path.name for path in tmp_path.glob(".headrace-*/*/none/*")}

    assert kept(*"abcd") == {*"abcd"}
    assert kept("a") == {*"ad"}
    assert kept("e") == {*"ae"}


class Labels:
    def __init__(self):
        self.rows = [{"y": 0} for _ in range(500)]
        self.array = np.zeros((500, 1000))

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index]["y"] + int(self.array[index, 77]), os.getpid()


@pytest.mark.parametrize("persistent", [False, True])
def test_each_pass_compares_the_whole_dataset(where, persistent):
    def epoch():
        labels, pids = zip(*loader, strict=True)
        return sum(labels), {*pids}

    data = Labels()
    with hr.Loader(hr.from_indexable(data), persistent_workers=persistent, **where) as loader:
        loader.connect()
        (_, before), (_, unchanged) = epoch(), epoch()
        assert before & unchanged
        data.rows[0]["y"] = data.array[333, 77] = 1
        assert epoch()[0] == (0 if persistent else 2)
        assert loader.epoch == 3
        if not persistent:
            data.rows.pop()
            with pytest.raises(
                hr.InvalidArgument, match="given 500 samples, and there are now 499"
            ):
                iter(loader)
            data.rows.append(threading.Lock())
            with pytest.raises(hr.InvalidType, match=r"because of Labels.rows\[499\]"):
                iter(loader)


@pytest.mark.parametrize("options", [{}, {"sharding": "dynamic", "name": "stream"}])
def test_lanes_follow_a_change_and_keep_their_place(service, options):
    shift = [0]
    dataset = hr.from_splits(range(4), lambda n: range(n * 10 + shift[0], n * 10 + 10 + shift[0]))
    with hr.Loader(dataset, service=service, **options) as loader:
        for shift[0] in (0, 100, 200):
            assert sorted(loader) == list(range(shift[0], shift[0] + 40))


def test_ranks_with_other_hash_seeds_send_equal_code(project):
    script = """
        import headrace as hr, shop.text
        class Local:
            def __call__(self, i): return shop.text.state(i)
        shop.text.STOP_WORDS = {"a", "an", "the", "of", "to"}
        print(hr.Loader(hr.range(1).map(Local()), service="127.0.0.1:1")._runner.job.id())
    """
    ids = {run_script(project, script, env=os.environ | {"PYTHONHASHSEED": s}) for s in "12"}
    assert len(ids) == 1
