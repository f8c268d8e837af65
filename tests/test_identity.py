"""States, shared batches and workers all stay with the data that the trainer has seen."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace as hr
from support import COMMAND, flat, plain, read


def write(folder, first="a"):
    """The files have the same names and sizes whatever `first` is."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for name in ("0.txt", "1.txt", "images/0.jpg", "images/1.jpg"):
        (folder / name).write_text(f"{first if '0' in name else 'z'}\nb\nc\n")
    pq.write_table(pa.table({"x": [first, "y"]}), folder / "0.parquet", compression="none")
    return folder


def lines_of(path):
    return Path(path).read_text().split()


SOURCES = {
    "records": lambda folder: hr.text_lines(folder / "*.txt"),
    "images": lambda folder: hr.image_folder(folder / "images"),
    "parquet": lambda folder: hr.parquet(folder / "*.parquet"),
    "pattern": lambda folder: hr.from_splits(folder / "*.txt", lines_of),
    "paths": lambda folder: hr.from_indexable(sorted(folder.glob("*.txt"))).map(lines_of),
    "mix": lambda folder: hr.mix([hr.range(9), hr.text_lines(folder / "*.txt")]),
}
EACH_SOURCE = pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)


def state_of(dataset):
    return json.loads(json.dumps(hr.Loader(dataset).state_dict()))


@EACH_SOURCE
def test_a_state_is_refused_for_files_that_were_rewritten(tmp_path, source):
    folder = write(tmp_path / "data")
    state = state_of(source(folder))
    hr.Loader(source(write(folder))).load_state_dict(state)
    copy = shutil.copytree(folder, tmp_path / "copy", copy_function=shutil.copy)
    hr.Loader(source(copy)).load_state_dict(state, moved=True)
    for place, moved in [(folder, False), (copy, True)]:
        with pytest.raises(hr.InvalidArgument, match=rf"other data: {place}/.*0\.\w+ has changed"):
            hr.Loader(source(write(place, "A"))).load_state_dict(state, moved=moved)


@pytest.mark.parametrize(
    "source",
    [
        lambda paths: hr.from_indexable([("cat", path) for path in paths]),
        lambda paths: hr.from_indexable([{"label": 1, "at": path} for path in paths]),
        lambda paths: hr.from_indexable([{"text": "A cat.", "at": path} for path in paths]),
        lambda paths: hr.from_splits([("en/news", "v1.2", path, "0.5") for path in paths], iter),
        lambda paths: hr.from_indexable(np.array(paths)),
        lambda paths: hr.from_splits([(path, 0) for path in paths], iter),
    ],
)
def test_a_path_counts_among_the_fields_of_an_item_and_a_word_does_not(
    tmp_path, monkeypatch, source
):
    monkeypatch.chdir(write(tmp_path))
    paths = sorted(path.name for path in tmp_path.glob("*.txt"))
    state = state_of(source(paths))
    (tmp_path / "cat").write_text("a file that is no data")
    hr.Loader(source(paths)).load_state_dict(state)
    write(tmp_path, "A")
    with pytest.raises(hr.InvalidArgument, match=r"0\.txt has changed; restore the data"):
        hr.Loader(source(paths)).load_state_dict(state)


def test_a_large_file_is_sampled_from_its_first_byte_to_its_last(tmp_path):
    path, size = tmp_path / "large.txt", 2**30
    path.touch()
    os.truncate(path, size)
    state = state_of(hr.text_lines(path, split_bytes=None))
    for offset, count in [(0, 1), (size - 1, 1), (size // 3, size // 15)]:
        with path.open("r+b") as file:
            file.truncate(0)
            file.truncate(size)
            file.seek(offset)
            file.write(b"x" * count)
        with pytest.raises(hr.InvalidArgument, match="has changed"):
            hr.Loader(hr.text_lines(path, split_bytes=None)).load_state_dict(state)


@pytest.mark.parametrize(
    "source",
    [
        hr.from_arrays,
        hr.from_indexable,
        lambda values: hr.from_indexable(np.array(values)),
        lambda values: hr.from_indexable([{"text": str(v), "model": object()} for v in values]),
        lambda values: hr.mix([hr.range(3), hr.from_arrays({"x": values})]),
    ],
)
def test_a_state_is_refused_for_other_arrays(source):
    state = state_of(source([1, 2, 3]))
    hr.Loader(source([1, 2, 3])).load_state_dict(state)
    with pytest.raises(hr.InvalidArgument, match="have other values"):
        hr.Loader(source([1, 3, 2])).load_state_dict(state, moved=True)


@pytest.mark.parametrize("source", [hr.from_indexable, lambda rows: hr.from_arrays(rows[0][:1])])
def test_paths_among_the_values_may_move(source):
    def rows(folder):
        return source([([f"{folder}/a.jpg"], 0), ([f"{folder}/b.jpg"], 1)])

    with pytest.raises(hr.InvalidArgument, match=r"other paths \(.*moved=True"):
        hr.Loader(rows("/new")).load_state_dict(state_of(rows("/old")))
    hr.Loader(rows("/new")).load_state_dict(state_of(rows("/old")), moved=True)


def test_a_state_keeps_no_secret_and_outlasts_a_new_signature():
    def splits(secret):
        urls = [f"https://me:{secret}@host/d/{n}.txt?sig={secret}" for n in range(2)]
        return hr.from_splits(urls, iter), hr.from_indexable(urls)

    for old, new in zip(splits("first-secret"), splits("second-secret"), strict=True):
        state = state_of(old)
        assert "secret" not in json.dumps(state)
        hr.Loader(new).load_state_dict(state)
    fields = [{"password": "secret", "url": f"s3://bucket/{n}"} for n in range(2)]
    assert "secret" not in json.dumps(state_of(hr.from_splits(fields, iter)))


@pytest.mark.parametrize("dataset", [hr.range(99), hr.from_splits([50, 50], range)])
def test_an_edited_place_is_refused(service, dataset):
    with hr.Loader(dataset, service=service) as loader:
        start, batches = loader.state_dict(), iter(loader)
        next(batches), next(batches)
        state = loader.state_dict()
        for edited in [state | {"step": n} for n in (0, 1, 30)] + [state | {"epoch": 1}]:
            with pytest.raises(hr.InvalidArgument, match="has been edited"):
                loader.load_state_dict(edited)
        with pytest.raises(hr.InvalidArgument, match="has been edited"):
            loader.load_state_dict(start | {"step": 5})
        with pytest.raises(hr.InvalidArgument, match="cannot be edited"):
            loader.load_state_dict(start | {"step": 5, "version": 1})


@EACH_SOURCE
def test_shared_batches_are_not_those_of_the_old_files(service, tmp_path, source):
    def epoch(first):
        return plain(read(source(write(tmp_path, first)), service=service, share=True, lanes=1))

    assert epoch("a") != epoch("A")


def test_a_file_that_is_rewritten_between_epochs_is_named(tmp_path):
    with hr.Loader(hr.text_lines(write(tmp_path) / "*.txt"), memory=1) as loader:
        list(loader)
        write(tmp_path, "A")
        loader.set_epoch(5)
        with pytest.raises(hr.DataError, match=r"0\.txt: its contents are not those"):
            list(loader)


def add_worker_that_sees(cluster, instead, of):
    """It has a mount namespace of its own."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("this system allows no mount namespaces")
    script = 'mount --bind "$0" "$1" && shift && exec "$@"'
    command = [*unshare[1:], "sh", "-c", script, instead, of, COMMAND, "worker"]
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    worker = cluster.run(
        *command, "--dispatcher", cluster.address, program="unshare", env=variables
    )
    worker.wait_for("joined the dispatcher")
    return worker


@pytest.mark.parametrize("sees", ["nothing", "another version"])
def test_a_worker_without_the_data_leaves_the_job_and_is_named(cluster, service, tmp_path, sees):
    folder, other = write(tmp_path / "data"), tmp_path / "other"
    other.mkdir() if sees == "nothing" else write(other, "A")
    odd = add_worker_that_sees(cluster.start(), other, folder)
    datasets = [source(folder).skip_errors().repeat(4) for source in SOURCES.values()]
    for dataset in datasets:
        with pytest.raises(hr.Error, match=f"worker {odd.address} .*{folder}"):
            read(dataset, service=cluster.address, lanes=1)
    cluster.add_worker()
    for dataset in datasets:
        options = {"lanes": 2, "sharding": "data"}
        with pytest.warns(RuntimeWarning, match=f"worker {odd.address} .*Going on without it"):
            got = read(dataset, service=cluster.address, **options)
        assert plain(got) == plain(read(dataset, service=service, **options))


def test_an_image_that_one_worker_lacks_is_no_bad_sample(cluster, tmp_path):
    folder = tmp_path / "images"
    folder.mkdir()
    for number in range(600):
        (folder / f"{number:03}.jpg").write_bytes(bytes(number))
    (folder / "broken.jpg").symlink_to("nowhere")
    partial = shutil.copytree(folder, tmp_path / "partial", symlinks=True)
    for number in range(1, 600, 2):
        (partial / f"{number:03}.jpg").unlink()
    odd = add_worker_that_sees(cluster.start(1), partial, folder)
    dataset = hr.image_folder(folder).skip_errors()
    with pytest.warns(RuntimeWarning, match=f"worker {odd.address} does not see the data"):
        sizes = [len(sample["image"]) for sample in read(dataset, service=cluster.address)]
    assert flat(sizes) == list(range(600))
