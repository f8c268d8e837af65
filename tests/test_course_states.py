"""Stored states from after changes of course, and from under earlier planning rules."""

import itertools
import json

import pytest

import headrace as hr
from course_support import NAMES, Corpus, Run, tokens_in
from support import ROOT, plain
from test_file_states import datasets

SHAPES = {"indexed": "tokens", "lanes after an index": "jsonl", "mix in lanes": "gzip"}


def changed_twice(shape, folder):
    """The run, and the dataset that it now has."""
    corpora = {name: Corpus(folder, name, SHAPES[shape], 7, 9) for name in NAMES[:3]}

    def dataset(length, **weights):
        inputs = {name: corpora[name].dataset().shuffle(window=4) for name in weights}
        mixed = hr.mix(inputs, weights, stop="all", by="ids" if shape == "mix in lanes" else None)
        return (mixed if shape == "indexed" else mixed.pack("ids", length)).batch(2)

    run = Run(seed=7, lanes=2)
    run.take(dataset(5, web=1, code=1), 4)
    corpora["web"].add_file(6)
    run.take(dataset(7, web=1, books=2), 2)
    last = dataset(6, web=2, code=1, books=1)
    run.take(last, 1)
    return run, last


@pytest.mark.parametrize("shape", SHAPES)
def test_a_state_from_after_changes_still_loads(shape, tmp_path):
    stored = json.loads((ROOT / "tests/fixtures/course_states_v3.json").read_text())[shape]
    _, dataset = changed_twice(shape, tmp_path)
    with hr.Loader(dataset, seed=7, lanes=2, workers=0) as loader:
        assert loader.load_state_dict(stored["state"], moved=True) == []
        assert [t for batch in loader for t in tokens_in(batch, None)] == stored["rest"] != []


def test_an_epoch_of_plan_version_1_stays_so_until_it_ends(tmp_path):
    stored = json.loads((ROOT / "tests/fixtures/file_states_v2.json").read_text())["mixed"]
    dataset = datasets(tmp_path)["mixed"].batch(2)
    with hr.Loader(dataset, seed=7, workers=0) as loader:
        loader.load_state_dict(stored["state"], moved=True)
        first, state = plain([*itertools.islice(loader, 2)]), loader.state_dict()
    assert (state["version"], state["plan"]) == (3, 1)
    with hr.Loader(dataset.map(list), seed=7) as loader, hr.Loader(dataset, seed=7) as fresh:
        assert len(loader.load_state_dict(state, allow_changes=True)) == 1
        assert first + plain(list(loader)) == stored["rest"]
        fresh.set_epoch(stored["state"]["epoch"] + 1)
        assert plain(list(loader)) == plain(list(fresh))
        assert loader.state_dict()["plan"] == 2


def test_plan_version_1_refuses_other_weights_and_says_why(tmp_path):
    stored = json.loads((ROOT / "tests/fixtures/file_states_v2.json").read_text())["mixed"]
    inputs = datasets(tmp_path)["mixed"]._inputs
    with hr.Loader(hr.mix([*inputs, hr.range(3)], [2, 1, 0]).batch(2), seed=7) as loader:
        loader.load_state_dict(stored["state"], moved=True)
        assert plain(list(loader)) == stored["rest"]
    with pytest.raises(hr.InvalidArgument, match="an earlier release began this epoch"):
        hr.Loader(hr.mix(inputs, [1, 1]).batch(2), seed=7).load_state_dict(
            stored["state"], moved=True, allow_changes=True
        )
