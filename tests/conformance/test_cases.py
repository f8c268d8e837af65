"""What every stage, source and format must do."""

import collections
import json
import random
import re

import pytest

import headrace as hr
from conformance import digests
from conformance.case_types import DAMAGED_FILE, Damage, Format, with_variants
from conformance.cases import CASES
from conformance.digests import digest, open_loader, two_epochs


def each_variant(cases):
    pairs = with_variants(cases)
    ids = [f"{case.id}:{variant}" for case, variant in pairs]
    return pytest.mark.parametrize(("case", "variant"), pairs, ids=ids)


pytestmark = pytest.mark.filterwarnings("ignore:.*(one lane|will be idle):RuntimeWarning")

RECORDED = digests.load(digests.CASES_FILE)
DAMAGEABLE = [case for case in CASES if isinstance(case.damage, Damage)]


@each_variant(CASES)
def test_the_batches_are_the_recorded_ones_on_any_workers(case, variant, tmp_path, service):
    dataset = case.build(variant, tmp_path)
    expected = two_epochs(dataset, workers=0)
    assert len(expected[0]) >= 3
    recorded = digests.recorded_for(RECORDED, f"{case.id}:{variant}")
    assert recorded, "record it with: PYTHONPATH=tests .venv/bin/python -m conformance.record"
    assert digest(expected) == recorded
    for workers in ({"workers": 3}, {"service": service}):
        assert two_epochs(dataset, **workers) == expected, workers


@pytest.mark.parametrize(
    ("case", "variant"),
    [
        pytest.param(case, variant, id=name)
        for case, variant in with_variants(CASES)
        if (name := f"{case.id}:{variant}") in RECORDED
    ],
)
def test_plan_version_1_gives_the_batches_that_it_gave(case, variant, tmp_path):
    dataset = case.build(variant, tmp_path)
    with digests.under_plan(1):
        assert digest(two_epochs(dataset, workers=0)) == RECORDED[f"{case.id}:{variant}"]


@each_variant(CASES)
def test_a_state_resumes_at_every_step(case, variant, tmp_path):
    dataset = case.build(variant, tmp_path)
    with open_loader(dataset, workers=1) as loader:
        loader.set_epoch(1)
        states, batches = [loader.state_dict()], []
        for batch in loader:
            batches.append(digest(batch))
            states.append(loader.state_dict())
    assert (states[0]["lanes"] == 0) == case.is_indexed(variant)
    # Backward, so that no worker has the next batch already.
    with open_loader(dataset, workers=0) as loader:
        for step, state in reversed([*enumerate(states)]):
            loader.load_state_dict(json.loads(json.dumps(state)))
            rest = [(digest(batch), loader.state_dict()) for batch in loader]
            assert rest == [*zip(batches[step:], states[step + 1 :], strict=True)], step


@each_variant(DAMAGEABLE)
def test_damage_is_named_and_can_be_skipped(case, variant, tmp_path):
    def build(name, **options):
        (tmp_path / name).mkdir()
        return case.build(variant, tmp_path / name, **options)

    with pytest.raises(case.damage.error) as raised:
        two_epochs(build("fails", damaged=True), workers=0)
    text = "\n".join([str(raised.value), *getattr(raised.value, "__notes__", ())])
    assert re.search(case.damage.message, text, re.DOTALL), text

    if not case.damage.skippable:
        # A stage that groups samples refuses a later skip_errors. Other faults pass through it.
        with pytest.raises((case.damage.error, hr.InvalidArgument)):
            two_epochs(build("still fails", damaged=True).skip_errors(1), workers=0)
        return
    intact = collections.Counter(two_epochs(build("intact").skip_errors(), workers=0)[0])
    with open_loader(build("skips", damaged=True).skip_errors(), workers=0) as loader:
        kept = collections.Counter(map(digest, loader))
        assert loader.stats()["skipped"] == 1
    assert kept < intact
    assert (intact - kept).total() == 1


@each_variant(case for case in CASES if isinstance(case, Format))
def test_a_truncated_or_corrupted_file_gives_records_or_is_named(case, variant, tmp_path):
    rng = random.Random(0)
    case.build(variant, tmp_path)
    path = tmp_path / DAMAGED_FILE
    intact = path.read_bytes()
    end = len(intact.rstrip(b"\0"))  # Without an archive's padding.
    failures = 0
    for at in rng.sample(range(end), 12):
        flipped = bytes([intact[at] ^ rng.choice([0x01, 0x80, 0xFF])])
        for content in (intact[:at], intact[:at] + flipped + intact[at + 1 :]):
            path.write_bytes(content)
            try:
                with open_loader(case.open(variant, tmp_path), workers=0, timeout=30) as loader:
                    list(loader)
            except hr.DataError as error:
                assert str(path) in str(error)
                failures += 1
    assert failures
