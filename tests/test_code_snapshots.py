"""The user's own modules, files and globals, on workers that have none of them."""

import glob
import importlib
import os
import pickle
import re
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import headrace as hr
from headrace._code import snapshot
from headrace._code.shipment import Packer
from headrace._worker import code_cache
from support import read, run_script, with_package, write_files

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
    code = Packer(**options).pack(hr.range(1).map(function)._functions, "own")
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


IDIOMS = """
    import contextvars, enum, functools, threading, types

    def singleton(cls):
        made = {}
        @functools.wraps(cls, updated=())
        def get():
            return made.setdefault(cls, cls())
        return get

    @singleton
    class Config:
        size = 1

    @functools.lru_cache(maxsize=4)
    def settings(name="a", *, depth=0):
        return types.SimpleNamespace(size=1)

    class Tables:
        @staticmethod
        @functools.cache
        def get():
            return []

    @functools.cache
    def lock():
        return threading.Lock()

    @functools.singledispatch
    def encode(_):
        return "default"

    class Split(enum.Enum):
        TRAIN = 1

    LOCAL, MODE, GONE = threading.local(), contextvars.ContextVar("mode", default=0), 1

    def state(i):
        import __main__
        sizes = Config().size, settings().size, settings("b", depth=2).size, Tables.get()
        others = encode(i), Split.TRAIN.path, LOCAL.mode, MODE.get(), "GONE" in globals()
        return *sizes, *others, lock().locked(), __main__.LIMIT
"""


def test_state_in_caches_registries_and_the_script_arrives(tmp_path, service):
    script = """
        import functools, pickle, sys, headrace as hr, idioms
        idioms.Config().size, idioms.settings().size, idioms.settings("b", depth=2).size = 2, 3, 4
        idioms.Tables.get().append(5)
        idioms.encode.register(int, lambda _: "int")
        idioms.Split.TRAIN.path = idioms.LOCAL.mode = "train"
        idioms.MODE.set(6), idioms.lock()
        del idioms.GONE
        LIMIT = 7
        def flip(): return "flipped"
        @functools.cache
        def fibonacci(n): return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
        class Record:
            @functools.singledispatchmethod
            def kind(self, _): return "any"
            @kind.register
            def _(self, _: int): return "int"
        fibonacci(5)
        stored = pickle.dumps(Record())
        def own(i): return globals()["fl" + "ip"](), fibonacci(9), pickle.loads(stored).kind(i)
        for stage in (idioms.state, own):
            assert list(hr.Loader(hr.range(1).map(stage), service=sys.argv[1])) == [stage(0)]
        print("same")
    """
    assert run_script(write_files(tmp_path, {"idioms.py": IDIOMS}), script, service) == "same\n"


CACHED = """
    import functools

    UNSET = object()
    CALLS = [
        ((), {{}}), ((1,), {{}}), ((1.0, "a"), {{}}), (((1, 2),), {{}}), ((UNSET,), {{}}),
        ((), {{"a": int}}), ((UNSET, "a", 1), {{"b": 2, "c": UNSET}}),
    ]

    @functools.lru_cache({options})
    def settings(*arguments, **keywords):
        return dict.fromkeys(range(len(CALLS)), -1)

    def first_values(_):
        return [settings(*arguments, **keywords)[0] for arguments, keywords in CALLS]
"""


@pytest.mark.parametrize("options", ["None", "None, typed=True", "", "typed=True"])
@pytest.mark.parametrize("is_module", [False, True])
def test_a_changed_result_of_any_cached_call_arrives(tmp_path, options, is_module):
    source = CACHED.format(options=options)
    script = f"""{"    from cached import *" if is_module else source}
    import headrace as hr
    for number, (arguments, keywords) in enumerate(CALLS):
        settings(*arguments, **keywords)[0] = number
    print(*hr.Loader(hr.range(1).map(first_values), workers=1))
    """
    assert run_script(write_files(tmp_path, {"cached.py": source}), script) == f"{[*range(7)]}\n"


def test_a_workers_import_spares_the_trainers_files(tmp_path):
    module = """
        import logging, os, pathlib, shutil
        log = logging.getLogger("run")
        log.addHandler(logging.FileHandler("train.log", "w"))
        log.warning("imported")
        shutil.rmtree("out", ignore_errors=True)
        os.makedirs("out", exist_ok=True)
        pathlib.Path("out/metrics.csv").write_text("loss")
        def stage(i):
            log.warning("a stage")
    """
    script = """
        import pathlib, headrace as hr, logs
        logs.log.warning("trained")
        pathlib.Path("out/metrics.csv").write_text("loss 1")
        with hr.Loader(hr.range(1).map(logs.stage), workers=1) as loader:
            list(loader)
    """
    run_script(write_files(tmp_path, {"logs.py": module}), script, cwd=tmp_path)
    assert (tmp_path / "train.log").read_text().startswith("imported\ntrained\na stage\n")
    assert (tmp_path / "out/metrics.csv").read_text() == "loss 1"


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
        code_cache.Mirror(pickle.dumps({path: (b"x", False)}), {})
    assert not [*tmp_path.rglob("escaped")]


def test_workers_keep_snapshots_within_a_bound_but_never_drop_one_in_use(tmp_path):
    script = """
        import pickle, sys
        from headrace._worker import code_cache
        code_cache.BYTES_MAX = 2500
        for name in sys.argv[1:]:
            print(code_cache.Mirror(pickle.dumps({f"/none/{name}": (bytes(1000), False)}), {}).root)
    """

    def kept(*names):
        run_script(tmp_path, script, *names, env=os.environ | {"TMPDIR": str(tmp_path)})
        return {path.name for path in tmp_path.glob(".headrace-*/*/none/*")}

    assert kept(*"abcd") == {*"abcd"}
    assert kept("a") == {*"ad"}
    assert kept("e") == {*"ae"}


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
        print(hr.Loader(hr.range(1).map(Local()), service="127.0.0.1:1")._job.id())
    """
    ids = {run_script(project, script, env=os.environ | {"PYTHONHASHSEED": s}) for s in "12"}
    assert len(ids) == 1
