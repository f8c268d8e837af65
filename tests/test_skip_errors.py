"""Skipping, counting and logging bad samples."""

import gzip
import itertools
import shutil

import pytest

import headrace as hr
from support import flat, read


def shards(folder, bad, files=4, lines=25, **options):
    for file in range(files):
        numbers = range(file * lines, (file + 1) * lines)
        text = "".join("{oops}\n" if n in bad else f"{n}\n" for n in numbers)
        (folder / f"{file}.jsonl").write_text(text)
    return hr.jsonl(folder / "*.jsonl", **options)


def odd_fails(number):
    if number % 2:
        raise KeyError(number)
    return number


def test_by_default_the_error_names_the_file_record_and_offset(tmp_path):
    with pytest.raises(hr.DataError, match=r"1\.jsonl, line 3 at byte 6: .*oops"):
        read(shards(tmp_path, {27}))


def test_an_error_of_a_later_stage_names_them_too(tmp_path, service):
    with pytest.raises(KeyError) as error:
        read(shards(tmp_path, {}).map(odd_fails), lanes=1, service=service)
    assert "0.jsonl, line 2 at byte 2" in "".join(error.value.__notes__)


@pytest.mark.parametrize("options", [{}, {"ordered": False}, {"lanes": 7}])
@pytest.mark.parametrize("pool", [False, True])
def test_bad_records_are_skipped_counted_and_logged(tmp_path, caplog, service, pool, options):
    bad = {0, 1, 2, 24, 99}
    dataset = shards(tmp_path, bad, index=False).shuffle().skip_errors(0.05).batch(8)
    with hr.Loader(dataset, service=service if pool else None, **options) as loader:
        for epoch in range(2):
            assert flat(loader) == sorted({*range(100)} - bad)
            assert loader.stats()["skipped"] == 5 * (epoch + 1)
            assert caplog.text.count("3.jsonl, line 25 at byte 72") == epoch + 1
            assert f"skipped 5 of 100 samples in epoch {epoch}" in caplog.text


def test_samples_that_every_lane_reads_are_counted_once(tmp_path):
    lenient = shards(tmp_path, {3, 50, 77}).skip_errors()
    for dataset, options in [
        (lenient.shard(), {"sharding": "hint"}),
        (hr.mix([lenient], stop="all"), {"sharding": "data"}),
        (hr.mix([lenient.take(5000)], stop="all"), {"lanes": 4}),
    ]:
        with hr.Loader(dataset, **options) as loader:
            assert len(list(loader)) == 97
            assert loader.stats()["skipped"] == 3


def test_the_fraction_is_of_the_whole_epoch_on_every_rank(tmp_path):
    dataset = shards(tmp_path, {*range(5)}).skip_errors(0.049).batch(8)
    for rank in range(2):
        with pytest.raises(hr.DataError, match=r"5 of 100 samples were bad.*0\.049.*0\.jsonl"):
            read(dataset, rank=rank, world_size=2)


def test_an_endless_stream_of_bad_samples_fails(tmp_path):
    dataset = shards(tmp_path, range(100), files=1).repeat().skip_errors()
    with pytest.raises(hr.DataError, match=r"5001 of 5001 samples were bad.*the last: jsonl"):
        read(dataset)


def test_an_epoch_of_only_bad_samples_fails(tmp_path):
    with pytest.raises(hr.DataError, match="100 of 100 samples were bad"):
        read(shards(tmp_path, range(100)).skip_errors())


class Evens:
    def __len__(self):
        return 40

    def __getitem__(self, index):
        return odd_fails(index)


@pytest.mark.parametrize(
    "dataset",
    [
        hr.from_indexable(Evens()),
        hr.range(40).map(odd_fails).map(lambda n: n + 0).filter(lambda n: n < 40).shuffle(),
        hr.range(40).filter(lambda n: odd_fails(n) >= 0).flat_map(lambda n: [n]),
        hr.range(40).flat_map(lambda n: map(odd_fails, [n, n] if n % 2 else [n])),
        hr.mix([hr.range(20).map(odd_fails), hr.range(20, 40).map(odd_fails)], stop="all"),
    ],
    ids=["source", "map", "filter", "flat_map", "mix"],
)
def test_a_failure_of_any_earlier_stage_is_skipped(service, dataset):
    with hr.Loader(dataset.skip_errors().batch(3), service=service, lanes=2) as loader:
        assert flat(loader) == list(range(0, 40, 2))
        assert loader.stats()["skipped"] == 20


def test_a_failure_of_a_later_stage_is_not(service):
    with pytest.raises(KeyError):
        read(hr.range(4).skip_errors().map(odd_fails), service=service, lanes=2)


def test_each_stage_has_its_own_limit(service):
    lenient = hr.range(10).map(odd_fails).skip_errors(0.5)
    strict = hr.range(10).map(odd_fails).skip_errors(0.4)
    assert (
        len(read(hr.mix([lenient, lenient], stop="all").skip_errors(0), service=service, lanes=2))
        == 10
    )
    with pytest.raises(hr.DataError, match=r"max_fraction=0\.4"):
        read(hr.mix([lenient, strict], stop="all"), service=service, lanes=2)


def test_damaged_images_are_skipped_and_batches_stay_full(tmp_path, images):
    shutil.copytree(images, tmp_path / "images")
    for path in sorted((tmp_path / "images").rglob("*.jpg"))[::5]:
        path.write_bytes(path.read_bytes()[:300])
    dataset = hr.image_folder(tmp_path / "images").decode_image("image").center_crop("image", 8)
    batches = read(dataset.skip_errors().batch(8))
    assert [batch["image"].shape for batch in batches] == [(8, 8, 8, 3)] * 3


def test_what_would_lose_the_rest_of_a_file_is_never_skipped(tmp_path, service):
    text = "".join(f"{n}\n" for n in range(9999))
    (tmp_path / "cut.txt.gz").write_bytes(gzip.compress(text.encode())[:-500])
    with pytest.raises(hr.DataError, match=r"cut\.txt\.gz.*truncated"):
        read(hr.text_lines(tmp_path).skip_errors(1).batch(100))
    with pytest.raises(KeyError):
        read(
            hr.from_splits([3], lambda n: map(odd_fails, range(n))).skip_errors(1),
            service=service,
            lanes=2,
        )


def test_the_count_outlives_a_worker_and_a_state(tmp_path, cluster):
    cluster.start(workers=2)
    dataset = shards(tmp_path, range(0, 4000, 10), lines=1000).skip_errors().shuffle(window=70)
    with cluster.loader(dataset.batch(10), memory=1) as loader:
        batches = iter(loader)
        first = list(itertools.islice(batches, 100))
        state = loader.state_dict()
        cluster.workers[0].kill()
        rest = list(batches)
        assert flat(first + rest) == [n for n in range(4000) if n % 10]
        assert loader.stats()["skipped"] == 400
    with hr.Loader(dataset.batch(10)) as loader:
        loader.load_state_dict(state)
        assert flat(loader) == flat(rest)
        assert loader.stats()["skipped"] == 400


@pytest.mark.parametrize("grouped", [hr.range(4).batch(2), hr.mix([hr.range(4).batch(2)])])
def test_it_must_come_before_batch(grouped):
    with pytest.raises(hr.InvalidArgument, match="put it before batch"):
        hr.Loader(grouped.skip_errors())


def test_the_fraction_is_checked():
    with pytest.raises(hr.InvalidArgument, match="from 0 to 1"):
        hr.range(4).skip_errors(5)
