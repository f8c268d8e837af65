"""Pipelines of many stages give the batches of earlier releases, and resume from their states."""

import pytest

from conformance import digests, random_pipelines

RECORDED = digests.load(digests.RANDOM_FILE)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return random_pipelines.write_files(tmp_path_factory.mktemp("random"))


@pytest.mark.parametrize("seed", random_pipelines.SEEDS)
def test_a_random_pipeline_gives_its_recorded_outcome(seed, folder):
    recorded = dict(RECORDED[str(seed)])
    state = recorded.pop("state", None)
    outcome = random_pipelines.run(seed, folder, workers=0)
    outcome.pop("state", None)
    assert outcome == recorded
    if state:
        resumed = random_pipelines.run(seed, folder, state, workers=0)
        assert resumed.get("batches") == recorded["rest"], resumed
