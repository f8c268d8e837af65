"""How many lanes a job gets, what their windows may hold, and how far they drift apart."""

import itertools
import os
import random

import numpy as np
import pytest

import headrace as hr
from support import flat, read

MIB = 1 << 20


def lanes_of(dataset, **options):
    with hr.Loader(dataset, **options) as loader:
        return loader.state_dict()["lanes"]


def sparse_files(folder, count, size):
    with (folder / "0.txt").open("w") as file:
        file.truncate(size)
    for number in range(1, count):
        os.link(folder / "0.txt", folder / f"{number}.txt")
    return hr.text_lines(folder / "*.txt", index=False)


@pytest.mark.parametrize(
    ("count", "size", "plain", "shuffled"),
    [(9, 1000, 9, 3), (2048, 1000, 16, 16), (400, 8 * MIB, 100, 25), (2048, 30 * MIB, 256, 128)],
)
def test_the_default_lanes_follow_the_bytes(tmp_path, count, size, plain, shuffled):
    files = sparse_files(tmp_path, count, size)
    assert lanes_of(files.batch(8)) == lanes_of(files.batch(8), rank=3, world_size=64) == plain
    assert lanes_of(files.shuffle().batch(8)) == shuffled


def test_the_default_lanes_follow_the_samples():
    def lanes(dataset, size=8):
        return lanes_of(dataset.filter(bool).batch(size))

    assert [lanes(hr.range(10**power)) for power in (2, 4, 6, 8)] == [1, 16, 30, 256]
    assert lanes(hr.range(10**4).repeat()) == 16
    assert lanes(hr.mix([hr.range(10**8).repeat(), hr.range(5).repeat()])) == 256
    assert lanes(hr.range(10**8), size=4096) == 16
    assert lanes_of(hr.range(10**8).bucket_by_length(None, [9], 8)) == 16


def test_a_mix_has_as_many_lanes_as_mix_well(tmp_path):
    for name in ("web", "book"):
        (tmp_path / name).mkdir()
    web, book = (
        sparse_files(tmp_path / "web", 1024, 30 * MIB),
        sparse_files(tmp_path / "book", 1, 9),
    )
    assert lanes_of(hr.mix([web, web], by="ids")) == 256
    assert [lanes_of(hr.mix([web, book], [1 - w, w])) for w in (0.02, 0.25, 0.6)] == [55, 4, 1]


def test_a_mix_has_as_many_lanes_as_keep_the_passes_of_its_inputs(tmp_path):
    def repeated(name, count, size):
        (tmp_path / name).mkdir()
        return sparse_files(tmp_path / name, count, size).shuffle().repeat()

    web, wiki = repeated("web", 2048, 30 * MIB), repeated("wiki", 40, MIB)
    assert lanes_of(hr.mix([web, web], by="ids")) == 128
    assert [lanes_of(hr.mix([web, wiki], [1 - w, w], by="ids")) for w in (0.02, 0.5)] == [55, 1]
    for length, lanes in (10**4, 1), (10**6, 18), (10**8, 256):
        assert lanes_of(hr.mix([hr.range(length).repeat()] * 2, by="ids")) == lanes


def shuffled_lines(folder, **window):
    """Lines of 16 KiB. All files are the same, so any lane has the numbers 0 to 199."""
    if not (folder / "0.txt").exists():
        (folder / "0.txt").write_text("".join(f"{n:<16000}\n" for n in range(200)))
        for number in range(1, 512):
            os.link(folder / "0.txt", folder / f"{number}.txt")
    return hr.text_lines(folder / "*.txt", index=False).shuffle(**window)


def first_window(dataset, lanes):
    """Its length: that of the first prefix that holds just the first lines."""
    with hr.Loader(dataset.batch(150), lanes=lanes, memory=1) as loader:
        numbers = [int(line) for line in next(iter(loader))]
    return next(i + 1 for i, most in enumerate(itertools.accumulate(numbers, max)) if most == i > 9)


def test_all_windows_share_one_budget(tmp_path):
    """512 lanes have 2 MiB each, which is 128 lines."""
    lines = shuffled_lines(tmp_path)
    assert first_window(lines, 512) == 128
    assert first_window(hr.mix({"a": lines, "b": lines}, [1, 0]), 512) == 64
    assert first_window(lines.shuffle(window=1), 512) == 64


def test_window_bytes_limits_each_window_and_can_raise_the_budget(tmp_path):
    assert first_window(shuffled_lines(tmp_path, window_bytes="1MiB"), 512) == 66
    assert first_window(shuffled_lines(tmp_path, window_bytes="72MiB"), 512) == 144


@pytest.mark.parametrize("seed", range(6))
def test_lanes_over_indices_stay_together_and_finish_each_pass(seed):
    rng = random.Random(seed)
    length, lanes, size = rng.randint(3000, 6000), rng.choice([2, 3, 5]), rng.choice([1, 7])
    # It keeps all of the first lane's ranges in the first pass, and little of the others'.
    kept = {n for n in range(length) if n // 64 % lanes == 0 or n % 8 == 0}
    dataset = hr.range(length).repeat(2).filter(kept.__contains__).batch(size)
    got = np.concatenate(read(dataset, lanes=lanes, workers=1))
    assert flat([got]) == sorted([*kept] * 2)
    assert len(set(got[: len(kept)])) >= len(kept) - lanes * size
    first = got[: len(kept) - lanes * size]
    assert (np.maximum.accumulate(first) - first).max() <= lanes * (256 + 8 * size)


def test_the_schedule_of_an_indexed_mix_holds_through_pack():
    lengths = np.where(np.arange(12_000) // 64 % 4 == 0, 6, 1)
    old = hr.from_indexable([[1] * n for n in lengths.tolist()]).map(lambda ids: {"ids": ids})
    new = hr.from_arrays({"ids": np.full((6000, 2), 2)})
    mixed = hr.mix([old, new], {0: [1, 0], 6000: [0, 1]}).pack("ids", 16).batch(2)
    ids = np.concatenate([b["ids"] for b in read(mixed, lanes=4, workers=1)]).ravel()
    switch = lengths[:6000].sum()
    assert set(ids[: switch - 1500]) == {1}
    assert set(ids[switch + 1500 :]) <= {0, 2}


@pytest.mark.parametrize("split", [True, False])
def test_packed_rows_finish_a_pass_before_the_next(split):
    documents = hr.from_arrays({"ids": np.arange(8000).repeat(10).reshape(-1, 10)})
    rows = documents.shuffle().repeat().pack("ids", 100, split=split).batch(2)
    with hr.Loader(rows, lanes=3) as loader:
        first_pass = [batch["ids"] for batch in itertools.islice(loader, 400)]
    assert len(np.unique(first_pass)) >= 8000 - 3 * 64
