"""A worker imports the user's modules again, and then has the state that the trainer has."""

import pytest

from support import run_script, write_files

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
