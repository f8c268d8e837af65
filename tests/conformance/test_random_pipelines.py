"""Pipelines of many stages give the batches of earlier releases, and resume from their states."""

import pytest

from conformance import digests, random_pipelines
from conformance.digests import without_state

RECORDED = digests.load(digests.RANDOM_FILE)
LANES = digests.load(digests.LANES_FILE)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return random_pipelines.write_files(tmp_path_factory.mktemp("random"))


@pytest.mark.parametrize("seed", random_pipelines.SEEDS)
def test_a_random_pipeline_gives_its_recorded_outcome(seed, folder):
    outcome = random_pipelines.run(seed, folder, workers=0)
    assert without_state(outcome) == without_state(digests.recorded_for(RECORDED, str(seed)))


@pytest.mark.parametrize("seed", [seed for seed in random_pipelines.SEEDS if str(seed) in RECORDED])
def test_plan_version_1_gives_the_outcome_that_it_gave(seed, folder):
    with digests.under_plan(1):
        outcome = random_pipelines.run(seed, folder, default_lanes=LANES.get(str(seed)), workers=0)
    assert without_state(outcome) == without_state(RECORDED[str(seed)])


@pytest.mark.parametrize("key", [key for key in RECORDED if "state" in RECORDED[key]])
def test_a_recorded_state_resumes(key, folder):
    resumed = random_pipelines.run(int(key.split()[0]), folder, RECORDED[key]["state"], workers=0)
    assert resumed.get("batches") == RECORDED[key]["rest"], resumed
