"""The source `concatenate`."""

import functools
import itertools

import numpy as np
import pytest

import headrace as hr
from support import flat, plain, read


def draw(_sample, rng):
    return int(rng.integers(2**62))


def test_inputs_keep_their_stages_functions_and_arrays(service):
    inputs = [
        hr.from_arrays(np.arange(3)).map(lambda n: int(n) + 10),
        hr.range(0),
        hr.from_indexable([7, 8]).repeat(2),
        hr.from_arrays(np.arange(20, 25)).skip(3).map(lambda n: -int(n)),
    ]
    joined = hr.concatenate(inputs)
    assert read(joined, service=service) == [10, 11, 12, 7, 8, 7, 8, -23, -24]
    assert len(joined) == 9 and joined[5] == 7 and len(joined.batch(4)) == 3


@pytest.mark.parametrize("source", [hr.range, lambda *bounds: hr.from_arrays(np.arange(*bounds))])
def test_a_shuffle_permutes_the_samples_of_all(source):
    joined = hr.concatenate([source(0, 7), source(7, 8), source(8, 30)])
    for stages in (lambda d: d.shuffle().batch(4), lambda d: d.shuffle().filter(bool).batch(4)):
        assert plain(read(stages(joined))) == plain(read(stages(hr.range(30))))


def test_equal_inputs_draw_different_numbers_in_each_pass_and_epoch():
    inner = hr.range(20).random_map(draw)
    outer = hr.concatenate([hr.range(20), hr.range(20)]).random_map(draw)
    for dataset in (hr.concatenate([inner, inner]), outer):
        with hr.Loader(dataset.repeat(2)) as loader:
            assert len({*loader, *loader}) == 160
    both = read(hr.concatenate([hr.range(20).shuffle()] * 2))
    assert both[:20] != both[20:] and sorted(both[:20]) == sorted(both[20:]) == [*range(20)]


@pytest.mark.parametrize("stage", [lambda d: d, lambda d: d.shuffle(), lambda d: d.repeat(2)])
def test_a_split_holds_out_the_same_samples_in_every_epoch(stage):
    parts = hr.concatenate([stage(hr.range(50)), hr.range(50, 100)]).split(0.3)
    with hr.Loader(parts[0]) as train, hr.Loader(parts[1]) as validation:
        held_out = {*validation}
        for _ in range(3):
            assert {*validation} == held_out and {*train} == {*range(100)} - held_out
    assert any((n in held_out) != (n + 50 in held_out) for n in range(50))


def test_inputs_may_be_batches_also_when_a_job_resumes_with_another_size():
    batches = hr.concatenate([hr.range(9).batch(2), hr.range(9, 18).batch(2)])
    rows = plain(read(batches))
    assert rows[4:6] == [[8], [9, 10]]
    assert plain(read(batches, rank=1, world_size=2)) == rows[1::2]
    sums = batches.map(lambda batch: int(batch.sum()))
    with hr.Loader(sums.batch(3)) as first:
        next(iter(first))
        state = first.state_dict()
    with hr.Loader(sums.batch(2)) as second:
        second.load_state_dict(state)
        assert [*itertools.chain(*plain([*second]))] == [*map(sum, rows[3:])]


def test_it_can_be_nested_and_mixed():
    one_by_one = functools.reduce(
        lambda joined, n: hr.concatenate([joined, hr.range(n, n + 1)]), range(50), hr.range(0)
    )
    nested = hr.concatenate([one_by_one.take(40), one_by_one.skip(40), hr.range(50, 2000)])
    assert read(nested) == [*range(2000)]
    mixed = hr.mix([nested.shuffle(), hr.range(2000, 2100)], stop="all")
    assert flat(read(mixed.batch(50))) == [*range(2100)]


def test_files_of_records_keep_their_index_whatever_the_loader_asks(tmp_path):
    (tmp_path / "a.txt").write_text("a\nb\n")
    (tmp_path / "b.jsonl").write_text('"c"\n')
    both = hr.concatenate([hr.text_lines(tmp_path / "a.txt"), hr.jsonl(tmp_path / "b.jsonl")])
    assert len(both) == 3 and read(both) == read(both.filter(bool), lanes=1) == [*"abc"]
    with pytest.raises(hr.InvalidArgument, match=r"dataset 0 .* index=True"):
        len(hr.concatenate([hr.text_lines(tmp_path / "a.txt", index=False)]))


def test_an_error_names_the_input_and_its_own_sample():
    joined = hr.concatenate([hr.range(5), hr.from_indexable([1, 0])]).skip(1).map(lambda n: 1 // n)
    with pytest.raises(ZeroDivisionError) as caught:
        read(joined)
    assert caught.match("sample 1 in input 1 of concatenate")


@pytest.mark.parametrize(
    ("second", "words"),
    [
        (hr.range(4).filter(bool), r"dataset 1 has no random access, as it has filter\(\)"),
        (hr.from_splits([2], range), "dataset 1 has no random access, as its source is read in"),
        (hr.mix([hr.range(2).filter(bool)]), "dataset 1 has no random access, as it is a mix"),
        (hr.range(4).repeat(), "dataset 1 never ends"),
        (hr.range(2**61).repeat(2), r"dataset 1 makes more than 2\*\*62"),
    ],
)
def test_an_input_without_an_index_is_refused_by_name(second, words):
    for use in (len, hr.Loader):
        with pytest.raises(hr.InvalidArgument, match=f"concatenate: {words}"):
            use(hr.concatenate([hr.range(3), second]))


def test_bad_arguments():
    for count in (0, 65537):
        with pytest.raises(hr.InvalidArgument, match="concatenate takes from 1 to 65536"):
            hr.concatenate([hr.range(1)] * count)
    for wrong in (hr.range(2), [[1]], {hr.range(2)}):
        with pytest.raises(hr.InvalidType, match="concatenate: "):
            hr.concatenate(wrong)
    deep = functools.reduce(lambda d, _: hr.concatenate([d.take(1)]), range(5), hr.range(1))
    with pytest.raises(hr.InvalidArgument, match="nested at most 4 deep"):
        len(deep)


@pytest.mark.parametrize(
    "others",
    [
        [hr.from_arrays(np.arange(5)), hr.range(4)],
        [hr.range(4).shuffle(), hr.from_arrays(np.arange(5))],
        [hr.range(4), hr.from_arrays(np.arange(1, 6))],
    ],
    ids=["order", "stages", "values"],
)
def test_a_state_resumes_only_on_the_same_inputs(others):
    with hr.Loader(hr.concatenate([hr.range(4), hr.from_arrays(np.arange(5))])) as loader:
        next(iter(loader))
        state = loader.state_dict()
    with pytest.raises(hr.InvalidArgument, match="state"):
        hr.Loader(hr.concatenate(others)).load_state_dict(state)
