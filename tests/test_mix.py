"""Merging datasets in given proportions."""

import collections
import itertools
import json

import numpy as np
import pytest

import headrace as hr
from support import flat, read, real_rows, run_script


def corpus(folder, name, files, lines):
    for file in range(files):
        text = "".join(f"{name} {file} {line}\n" for line in range(lines))
        (folder / f"{name}-{file:02}.txt").write_text(text)
    return hr.text_lines(folder / f"{name}-*.txt")


def names(samples):
    return collections.Counter(sample.split()[0] for sample in samples)


@pytest.mark.parametrize("lanes", [None, 1, 5])
def test_proportions_hold_throughout_even_for_a_source_of_one_file(tmp_path, lanes):
    web, books = corpus(tmp_path, "web", 20, 400), corpus(tmp_path, "book", 1, 3000)
    mixed = hr.mix([web.shuffle(), books.shuffle()], [0.7, 0.3])
    assert hr.Loader(mixed, lanes=lanes).state_dict()["lanes"] == (lanes or 0)
    samples = read(mixed, lanes=lanes)
    assert len(set(samples)) == len(samples) > 7000
    for start in range(0, 7000, 500):
        assert abs(names(samples[start : start + 500])["book"] - 150) <= 16


@pytest.mark.parametrize("sizes", [[9000, 100], [100] * 17, [10 * n for n in range(1, 17)]])
@pytest.mark.parametrize("lanes", [None, 16])
def test_uneven_files_cut_no_lane_short(tmp_path, sizes, lanes):
    for file, size in enumerate(sizes):
        corpus(tmp_path, f"web{file}", 1, size)
    web, books = hr.text_lines(tmp_path / "web*"), corpus(tmp_path, "book", 1, sum(sizes))
    assert len(read(hr.mix([web, books]), lanes=lanes)) >= 2 * sum(sizes) - 32


def test_a_shuffled_mix_of_many_files_needs_few_descriptors(tmp_path):
    for name in "abcde":
        corpus(tmp_path, name, 256, 4)
    script = """
        import resource, sys
        import headrace as hr
        resource.setrlimit(resource.RLIMIT_NOFILE, (512, 512))
        parts = [hr.text_lines(f"{sys.argv[1]}/{name}-*.txt") for name in "abcde"]
        print(len(set(hr.Loader(hr.mix(parts, stop="all").shuffle(window=100)))))
    """
    assert run_script(tmp_path, script, tmp_path) == "5120\n"


def test_what_only_works_after_the_mix_is_refused_within_it():
    buckets = hr.mix([hr.range(9).bucket_by_length(None, [4], 2)])
    with pytest.raises(hr.InvalidArgument, match=r"bucket_by_length\(\) belongs after mix"):
        hr.Loader(buckets, rank=0, world_size=2, coordinated=True)
    with pytest.raises(hr.InvalidArgument, match="without arguments belongs after mix"):
        hr.Loader(hr.mix([hr.range(9).shard()]), sharding="hint")


def test_first_stops_with_one_input_and_all_gives_every_sample_once():
    parts = [hr.range(1000), hr.range(1000, 9000)]
    first = np.array(flat(read(hr.mix(parts, [1, 2]).batch(64))))
    assert first[first < 1000].tolist() == list(range(1000))
    assert abs((first >= 1000).sum() - 2000) <= 32
    assert flat(read(hr.mix(parts, [1, 2], stop="all").batch(64))) == list(range(9000))


def test_a_small_input_that_repeats_keeps_its_share(tmp_path):
    big, small = corpus(tmp_path, "big", 8, 200), corpus(tmp_path, "small", 1, 3)
    samples = read(hr.mix([big, small.repeat()]))
    assert names(samples)["big"] == 1600
    assert abs(names(samples)["small"] - 1600) <= 8
    assert len({sample for sample in samples if "small" in sample}) == 3


def test_inputs_keep_their_stages_functions_and_data(service):
    parts = [
        hr.from_arrays(np.arange(300)).map(lambda x: -1 - x),
        hr.from_splits([0, 1, 2], lambda n: range(100 * n, 100 * n + 100)).skip(10).take(250),
        hr.mix([hr.from_arrays(np.arange(1000, 1040)), hr.range(2000, 2005)], stop="all"),
    ]
    mixed = hr.mix(parts, stop="all").map(int).batch(16)
    expected = [*range(-300, 0), *range(10, 260), *range(1000, 1040), *range(2000, 2005)]
    for options in ({"lanes": 3}, {"ordered": False}, {"sharding": "data"}):
        assert flat(read(mixed, service=service, **options)) == expected


def test_inputs_draw_their_own_randomness():
    shuffled = hr.range(50).shuffle()
    samples = read(hr.mix([hr.range(100, 150).shuffle(), shuffled], stop="all"))
    assert [n - 100 for n in samples if n >= 100] != [n for n in samples if n < 100]


def test_a_shuffle_after_the_mix_also_reorders_its_inputs():
    mixed = hr.mix([hr.range(100), hr.range(1000, 100_000)]).shuffle()
    with hr.Loader(mixed) as loader:
        one, two = ({n for n in loader if n >= 1000} for _ in range(2))
    assert len(one & two) < 10


@pytest.mark.parametrize("options", [{}, {"ordered": False}, {"sharding": "data"}])
def test_endless_inputs_are_read_in_all_their_parts(options):
    mixed = hr.mix([hr.range(4096).repeat(), hr.range(5000, 5004).repeat()]).batch(256)
    with hr.Loader(mixed, workers=1, **options) as loader:
        seen = set(flat(itertools.islice(loader, 400)))
    assert seen == {*range(4096), *range(5000, 5004)}


def test_a_mix_resumes_on_other_ranks():
    mixed = hr.mix([hr.range(900).shuffle(), hr.range(1000, 1400)], [2, 1], "all").batch(10)
    with hr.Loader(mixed) as loader:
        whole = real_rows(loader)
        loader.set_epoch(0)
        real_rows(loader, 37)
        state = json.loads(json.dumps(loader.state_dict()))
    for rank in range(3):
        with hr.Loader(mixed, rank=rank, world_size=3, last_step="uneven") as loader:
            loader.load_state_dict(state)
            assert real_rows(loader) == whole[37 + rank :: 3]
    other = hr.mix([hr.range(900).shuffle(), hr.range(1000, 1400)], [3, 1], "all").batch(10)
    with pytest.raises(hr.InvalidArgument, match=r"weight of input '0' was 2\.0 and is now 3\.0"):
        hr.Loader(other).load_state_dict(state)


def test_an_error_names_the_input_and_its_sample(service):
    mixed = hr.mix([hr.range(1, 9), hr.range(-3, 3)], stop="all").map(lambda n: 1 // n)
    with pytest.raises(ZeroDivisionError, match="sample 3 in input 1 of mix"):
        read(mixed, service=service, lanes=2)


def test_an_input_without_weight_is_left_out():
    assert read(hr.mix([hr.range(0), hr.range(3)], [0, 1])) == [0, 1, 2]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((hr.range(3),), "a list of datasets"),
        (([[1, 2]],), "each dataset"),
        (([],), "from 1 to 65536 datasets"),
        (([hr.range(3)], [1, 2]), "1 datasets but 2 weights"),
        (([hr.range(3)], [-1]), "negative"),
        (([hr.range(3)], [float("nan")]), "finite"),
        (([hr.range(3)], None, "never"), "stop must be one of"),
    ],
)
def test_bad_arguments_are_named(arguments, words):
    with pytest.raises(hr.Error, match=words):
        hr.mix(*arguments)


def test_mixes_nest_only_so_deep():
    dataset = hr.range(3)
    for _ in range(4):
        dataset = hr.mix([dataset])
    assert read(dataset) == [0, 1, 2]
    with pytest.raises(hr.InvalidArgument, match="nested at most 4 deep"):
        read(hr.mix([dataset]))
