"""With lanes, repeat() finishes one pass before the next begins."""

import itertools
from pathlib import Path

import pytest

import headrace as hr

SIZES = (40, 40, 3, 25, 40)
TOTAL = sum(SIZES)


@pytest.fixture
def numbers(tmp_path: Path) -> hr.Dataset:
    counter = itertools.count()
    for name, size in enumerate(SIZES):
        lines = [f"{number}\n" for number in itertools.islice(counter, size)]
        (tmp_path / f"{name}.jsonl").write_text("".join(lines))
    return hr.jsonl(tmp_path, index=False)


def passes_of(samples: list[int]) -> list[list[int]]:
    return [sorted(samples[first : first + TOTAL]) for first in range(0, len(samples), TOTAL)]


@pytest.mark.parametrize("shuffled", [False, True])
def test_each_pass_has_every_sample_once(numbers: hr.Dataset, shuffled: bool) -> None:
    source = numbers.shuffle() if shuffled else numbers
    with hr.Loader(source.repeat(), lanes=4) as loader:
        assert passes_of(list(itertools.islice(loader, 5 * TOTAL))) == [[*range(TOTAL)]] * 5


def test_nested_repeats_keep_their_passes_apart(numbers: hr.Dataset) -> None:
    with hr.Loader(numbers.repeat(2).repeat(3), lanes=5) as loader:
        assert passes_of(list(loader)) == [[*range(TOTAL)]] * 6


def test_lanes_with_no_share_of_a_pass_hold_nothing_up(numbers: hr.Dataset) -> None:
    few = numbers.filter(lambda number: number < 43).repeat()
    with hr.Loader(few, lanes=5, workers=0) as loader:
        samples = iter(loader)
        for _ in range(7):
            assert sorted(itertools.islice(samples, 43)) == [*range(43)]


def test_only_batches_that_span_two_passes_come_late(numbers: hr.Dataset) -> None:
    with hr.Loader(numbers.repeat().batch(4), lanes=5) as loader:
        batches = [batch.tolist() for batch in itertools.islice(loader, 60)]
    whole = sum(size // 4 for size in SIZES)
    first = [number for batch in batches[:whole] for number in batch]
    assert len(set(first)) == len(first)
    assert {number for batch in batches[: whole + len(SIZES)] for number in batch} == {
        *range(TOTAL)
    }


def test_a_state_near_the_end_of_a_pass_resumes_on_other_ranks(numbers: hr.Dataset) -> None:
    data = numbers.shuffle().repeat(2)
    with hr.Loader(data, lanes=4) as loader:
        samples = iter(loader)
        taken = list(itertools.islice(samples, TOTAL - 6))
        state = loader.state_dict()
        rest = list(samples)
    assert passes_of(taken + rest) == [[*range(TOTAL)]] * 2
    for rank in range(2):
        with hr.Loader(data, rank=rank, world_size=2) as loader:
            loader.load_state_dict(state)
            assert list(loader) == rest[rank::2]
