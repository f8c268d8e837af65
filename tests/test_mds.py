"""The source `mds`, on shards that MosaicML's writer made."""

import io
import json
import os
import shutil
import struct

import numpy as np
import pytest
from PIL import Image

import headrace as hr
from foreign_fixtures import MDS, NUMBERS, jpeg, pixels, plain_sample, rich_sample
from storage_servers import WebServer
from support import plain, read

SAMPLES = plain([*map(plain_sample, range(14))])
FIRST = "shard.00000.mds"


def copy(tmp_path, name="plain"):
    return shutil.copytree(MDS / name, tmp_path / name)


def edit_index(folder, change):
    index = json.loads((folder / "index.json").read_text())
    change(index)
    (folder / "index.json").write_text(json.dumps(index))


def overwrite(path, offset, number):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(struct.pack("<I", number))


def offset_of(path, sample):
    return struct.unpack_from("<I", path.read_bytes(), 4 + 4 * sample)[0]


@pytest.mark.parametrize("name", ["plain", "plain/index.json"])
def test_samples_come_in_order_and_by_index(name):
    dataset = hr.mds(MDS / name)
    assert plain(read(dataset)) == SAMPLES
    assert len(dataset) == 14 and plain(dataset[9]) == SAMPLES[9]
    [batch] = read(dataset.shuffle().padded_batch(14))
    assert batch["id"].tolist() == read(hr.range(14).shuffle())


@pytest.mark.parametrize("name", ["zstd", "gz", "bz2", "merged"])
def test_compressed_shards_are_unpacked_into_the_cache(tmp_path, name):
    assert plain(read(hr.mds(MDS / name))) == SAMPLES
    with WebServer(MDS) as server:
        dataset = hr.mds(f"{server.url}/{name}").shuffle()
        samples = plain(read(dataset, workers=1, cache_dir=tmp_path))
    assert samples == [SAMPLES[number] for number in read(hr.range(14).shuffle())]
    assert plain(read(dataset, workers=1, cache_dir=tmp_path)) == samples


def test_compressed_shards_that_cannot_be_read_are_named(tmp_path):
    with pytest.raises(hr.DataError, match=rf"{FIRST}\.br is compressed with br"):
        hr.mds(MDS / "br")
    with pytest.raises(hr.Error, match=rf"{FIRST}\.gz and others: unpacking takes"):
        read(hr.mds(MDS / "gz"), cache_size=5000)
    folder = copy(tmp_path, "gz")
    edit_index(folder, lambda index: index["shards"][0]["raw_data"].update(bytes=400))
    with pytest.raises(hr.DataError, match=rf"{FIRST}\.gz: it does not unpack to the 400 bytes"):
        read(hr.mds(folder).skip_errors())
    overwrite(folder / f"{FIRST}.gz", 40, 0)
    with pytest.raises(hr.DataError, match=rf"{FIRST}\.gz: "):
        read(hr.mds(folder).skip_errors())


@pytest.mark.parametrize("number", [0, 1])
def test_every_encoding(number):
    ours, written = hr.mds(MDS / "rich", allow_pickle=True)[number], rich_sample(number)
    assert [*ours] == sorted(written)
    for name in [*NUMBERS, "ndarray", "ndarray:int32", "ndarray:float32:2,3"]:
        assert ours[name].dtype == written[name].dtype
        assert ours[name].tolist() == written[name].tolist()
    for name in ["bytes", "str", "int", "str_int", "str_float", "json", "pkl", "jpeg_array"]:
        assert ours[name] == written[name] and type(ours[name]) is type(written[name])
    assert ours["str_decimal"] == str(written["str_decimal"])
    images = [pixels(number, 3).tolist(), pixels(number, 1).tolist()]
    assert ours["pil"].tolist() == images[number] and plain(ours["list[pil]"]) == images[number:]
    assert ours["jpeg"] == jpeg(number) and ours["list[jpeg]"] == [jpeg(number)] * 2
    assert ours["list[png]"] == [ours["png"]] * number
    assert np.asarray(Image.open(io.BytesIO(ours["png"]))).tolist() == images[0]


def test_images_go_on_to_the_image_stages():
    images = hr.mds(MDS / "rich", fields=["png", "pil"]).decode_image("png").resize("pil", (4, 6))
    first, second = read(images)
    assert first["png"].tolist() == pixels(0, 3).tolist()
    assert first["pil"].shape == (4, 6, 3) and second["pil"].shape == (4, 6, 1)


def test_pickles_are_refused_unless_allowed_or_left_out():
    with pytest.raises(hr.InvalidArgument, match=r"index\.json: .*'pkl' .* allow_pickle=True"):
        hr.mds(MDS / "rich")
    assert read(hr.mds(MDS / "rich", fields=["str"])) == [{"str": ""}, {"str": "naïve"}]


def test_bad_arguments(tmp_path):
    with pytest.raises(hr.InvalidArgument, match=r"'txt', but the columns are id \(int\), ids"):
        hr.mds(MDS / "plain", fields=["txt"])
    with pytest.raises(hr.NotFound, match=f"mds: {tmp_path} has no index.json"):
        hr.mds(tmp_path)
    with pytest.raises(hr.InvalidType, match="mds: folder"):
        hr.mds([MDS / "plain"])


def in_shard(number, **changes):
    return lambda index: index["shards"][number].update(changes)


def in_all(**changes):
    return lambda index: [shard.update(changes) for shard in index["shards"]]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda index: index.update(version=1), r"index\.json .* version is 1"),
        (lambda index: index.update(shards=[]), r"index\.json .* no shards"),
        (lambda index: index.update(shards=[3]), r"index\.json is no MDS index"),
        (lambda index: index.pop("shards"), r"index\.json .* lacks 'shards'"),
        (in_shard(0, format="csv"), r"index\.json .* format 'csv'"),
        (in_shard(0, samples=-1), r"index\.json .* samples"),
        (in_shard(0, samples=0), rf"{FIRST}: index\.json gives it 0 samples"),
        (in_shard(0, samples=2), rf"{FIRST}: it claims \d samples, and index\.json 2"),
        (in_shard(0, samples=50), rf"{FIRST}: it claims \d samples, and index\.json 50"),
        (in_shard(0, samples=10**9), rf"{FIRST}: index\.json gives it 1000000000 samples"),
        (in_shard(0, raw_data={"basename": FIRST, "bytes": 400}), rf"{FIRST} has .* says 400"),
        (in_shard(0, raw_data={"basename": "../x", "bytes": 4}), "outside its folder"),
        (in_shard(1, column_names=["a", "b", "c"]), r"00001\.mds has the columns a \(int\)"),
        (in_all(column_names=["a", "a", "c"]), "names a column twice"),
        (in_all(column_sizes=[8, None]), r"index\.json is no MDS index"),
        (in_all(column_sizes=[2**40, None, None]), rf"{FIRST}, sample 0: column 'id': it needs"),
        (in_all(column_encodings=["int", "nd", "str"]), r"index\.json: .* unknown encoding 'nd'"),
        (in_all(column_encodings=["int32", "bytes", "str"]), "8 bytes are no int32"),
    ],
)
def test_an_index_that_lies_is_named(tmp_path, change, words):
    edit_index(folder := copy(tmp_path), change)
    with pytest.raises(hr.DataError, match=words):
        read(hr.mds(folder).batch(14, collate=len))


@pytest.mark.parametrize("content", [b"", b"{", b"\xff", b"[" * 100_000, b"[]", b"null"])
def test_an_index_that_is_no_json_object_is_named(tmp_path, content):
    (tmp_path / "index.json").write_bytes(content)
    with pytest.raises(hr.DataError, match=r"index\.json is no MDS index"):
        hr.mds(tmp_path)


def test_a_shard_that_is_missing_or_cut_short_is_named(tmp_path):
    dataset = hr.mds(folder := copy(tmp_path))
    os.truncate(folder / FIRST, 300)
    for attempt in lambda: dataset[0], lambda: hr.mds(folder):
        with pytest.raises(hr.DataError, match=rf"{FIRST}.* has 300 bytes"):
            attempt()
    (folder / FIRST).unlink()
    with pytest.raises(hr.NotFound, match=rf"{FIRST} is in index\.json, but does not exist"):
        hr.mds(folder)


@pytest.mark.parametrize("offset", [0, 8, 2**32 - 1])
def test_offsets_that_lie_are_named(tmp_path, offset):
    overwrite((folder := copy(tmp_path)) / FIRST, 8, offset)
    for index in (0, 1):
        with pytest.raises(hr.DataError, match=rf"{FIRST}, sample {index}: its offsets"):
            hr.mds(folder)[index]


@pytest.mark.parametrize("size", [0, 5, 7, 2**32 - 1])
def test_a_sample_whose_sizes_lie_is_named_and_can_be_skipped(tmp_path, size):
    path = (folder := copy(tmp_path)) / FIRST
    overwrite(path, offset_of(path, 1), size)
    with pytest.raises(hr.DataError, match=rf"{FIRST}, sample 1: column 'ids'"):
        read(hr.mds(folder))
    assert plain(read(hr.mds(folder).skip_errors())) == SAMPLES[:1] + SAMPLES[2:]


def test_urls(service):
    with WebServer(MDS) as web:
        ours = read(hr.mds(f"{web.url}/plain/").shuffle().padded_batch(4), service=service)
    assert plain(ours) == plain(read(hr.mds(MDS / "plain").shuffle().padded_batch(4)))
