"""The cases and the registry list the same kinds."""

import ast

import pytest

from conformance import digests, media
from conformance.case_types import CoveredElsewhere, Damage, with_variants
from conformance.cases import CASES, FORMATS, SOURCES, STAGES
from headrace import _core
from headrace._loader import comparison
from support import ROOT

FORMATS_READ_IN_PYTHON = {"parquet"}


def kinds(cases):
    return {case.kind for case in cases}


def test_every_stage_has_a_case():
    assert kinds(STAGES) == {*_core.stage_names()}


def test_a_change_of_course_can_add_every_media_stage():
    assert kinds(media.STAGES) - comparison._MAPS == {"decode_image"}  # States call it "decode".


def test_every_source_has_a_case():
    assert kinds(SOURCES) == {*_core.source_names()}


def test_every_format_has_a_case():
    assert kinds(FORMATS) == {*_core.format_names(), *FORMATS_READ_IN_PYTHON}


def test_every_recorded_digest_has_one_case():
    keys = [f"{case.id}:{variant}" for case, variant in with_variants(CASES)]
    recorded = digests.load(digests.CASES_FILE)
    assert len({*keys}) == len(keys)
    assert {*recorded} <= {digests.key_for(key, plan) for key in keys for plan in digests.PLANS}
    assert all(digests.recorded_for(recorded, key) for key in keys)


def test_every_case_has_damage_or_a_reason():
    for case in CASES:
        assert case.damage and isinstance(case.damage, Damage | str), case.id


@pytest.mark.parametrize(
    "case", [case for case in SOURCES if isinstance(case, CoveredElsewhere)], ids=lambda c: c.name
)
def test_the_tests_that_cover_a_source_elsewhere_exist(case):
    for test in (case.same_batches, case.resume, case.damage):
        file, name = test.split("::")
        module = ast.parse((ROOT / "tests" / file).read_text())
        assert name in {node.name for node in module.body if isinstance(node, ast.FunctionDef)}
