"""Writes the fixtures of the current version of loader states. A released one must never change.

PYTHONPATH=tests .venv/bin/python tests/record_states.py
"""

import json
import logging
import tempfile
from pathlib import Path

import headrace as hr
import test_course_states
import test_file_states
import test_resume
from headrace._loader.state import VERSION
from support import ROOT, plain


def save(name, entries):
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
    (ROOT / f"tests/fixtures/{name}_v{VERSION}.json").write_text(
        "{\n" + ",\n".join(lines) + "\n}\n"
    )


def portable(state):
    return state | {"folder": state["folder"] and "/recorded/"}


def of_stages(dataset, options):
    _, state = test_resume.run(dataset, None, 1, 7, seed=7, **options)
    return {"state": state, "rest": test_resume.run(dataset, state, 1, None, seed=7, **options)[0]}


def of_files(dataset):
    with hr.Loader(dataset.batch(2), seed=7, workers=1) as loader:
        batches = iter(loader)
        for _ in range(5):
            next(batches)
        return {"state": portable(loader.state_dict()), "rest": plain(list(batches))}


def of_course(shape, folder):
    run, dataset = test_course_states.changed_twice(shape, folder)
    return {"state": portable(run.state), "rest": run.take(dataset)}


def main():
    logging.disable()
    save("loader_states", {name: of_stages(*each) for name, each in test_resume.STORED.items()})
    with tempfile.TemporaryDirectory(dir="/tmp") as root:
        datasets = test_file_states.datasets(Path(root))
        save("file_states", {name: of_files(each) for name, each in datasets.items()})
        shapes = test_course_states.SHAPES
        save("course_states", {s: of_course(s, Path(tempfile.mkdtemp(dir=root))) for s in shapes})


if __name__ == "__main__":
    main()
