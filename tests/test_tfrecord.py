import gzip
import io
import itertools
import struct
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

import headrace as hr
from support import plain, read
from tfrecord_support import example, framed, sequences, with_checksum

RECORDS = [b"%03d" % i * 10 for i in range(200)]
RECORD_BYTES = 46


@pytest.fixture
def source(tmp_path):
    def write(content, **options):
        path = tmp_path / "data.tfrecord"
        path.write_bytes(content if isinstance(content, bytes) else framed(content))
        return hr.tfrecord(path, **options)

    return write


def flipped(data, offset):
    return data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :]


def in_two(compress):
    return lambda data: compress(data[:1000]) + compress(data[1000:])


def long_zstd(data):
    parameters = zstandard.ZstdCompressionParameters(window_log=31, enable_ldm=True)
    stream = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    return stream.compress(data) + stream.flush()


PACKINGS = [bytes, in_two(gzip.compress), zlib.compress, in_two(zstandard.compress), long_zstd]


@pytest.mark.parametrize("pack", PACKINGS)
def test_compression_is_told_by_content_and_a_state_resumes_within_the_file(source, pack):
    dataset = source(pack(framed(RECORDS)))
    with hr.Loader(dataset) as loader:
        assert list(itertools.islice(loader, 77)) == RECORDS[:77]
        state = loader.state_dict()
    with hr.Loader(dataset) as loader:
        loader.load_state_dict(state)
        assert list(loader) == RECORDS[77:]


@pytest.mark.parametrize("pack", PACKINGS)
def test_a_truncated_file_is_an_error_even_with_skip_errors(source, pack):
    with pytest.raises(hr.DataError, match=r"data\.tfrecord.*truncated"):
        read(source(pack(framed(RECORDS))[:-3]).skip_errors(max_fraction=1))


def test_a_folder_may_have_empty_files_and_empty_records(tmp_path):
    (tmp_path / "a.tfrecord").write_bytes(b"")
    (tmp_path / "b.TFRECORDS").write_bytes(framed([b"", b"b"]))
    (tmp_path / "c.tfrecord.gz").write_bytes(gzip.compress(framed([b"c"])))
    (tmp_path / "d.tfrecord-00000-of-00001").write_bytes(framed([b"d"]))
    assert read(hr.tfrecord(tmp_path), lanes=1) == [b"", b"b", b"c", b"d"]


def test_a_large_file_is_cut_between_records(source):
    dataset = source(RECORDS, split_bytes=1000)
    assert read(dataset, lanes=1) == RECORDS
    spread = read(dataset, lanes=4)
    assert spread != RECORDS
    assert sorted(spread) == RECORDS


def test_damaged_data_names_its_place_and_can_be_skipped(source):
    dataset = source(flipped(framed(RECORDS), 150 * RECORD_BYTES + 20), split_bytes=1000)
    place = rf"data\.tfrecord, record 151 at byte {150 * RECORD_BYTES}"
    with pytest.raises(hr.DataError, match=place + ".*checksum"):
        read(dataset)
    assert read(dataset.skip_errors(max_fraction=0.1), lanes=1) == RECORDS[:150] + RECORDS[151:]


def test_a_damaged_length_cannot_be_skipped(source):
    dataset = source(flipped(framed(RECORDS), 150 * RECORD_BYTES), split_bytes=1000)
    with pytest.raises(hr.DataError, match=r"record 151 .*its length does not match"):
        read(dataset.skip_errors(max_fraction=1))


def test_limits_name_their_options(source):
    dataset = source([*RECORDS, b"x" * 31, b"last"], max_record_bytes=30)
    with pytest.raises(hr.DataError, match=r"record 201 .*max_record_bytes="):
        read(dataset)
    assert read(dataset.skip_errors(max_fraction=0.1)) == [*RECORDS, b"last"]
    with pytest.raises(hr.DataError, match="max_record_bytes="):
        read(source(with_checksum(struct.pack("<Q", 2**50))))
    with pytest.raises(hr.DataError, match="max_decompressed_bytes="):
        read(source(gzip.compress(framed(RECORDS)), max_decompressed_bytes=5000))


def parquet(data):
    pq.write_table(pa.table({"data": [data]}), file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("pack", "words"),
    [
        (lambda data: pa.compress(data, "lz4", asbytes=True), "with lz4"),
        (parquet, "a Parquet file"),
        (lambda _: b"name,label\ncat,1\n", "not a TFRecord file"),
    ],
)
def test_other_content_is_named(source, pack, words):
    with pytest.raises(hr.DataError, match=words):
        read(source(pack(framed(RECORDS))))


FEATURES = {
    "label": int,
    "weight": ("float32", (), 0.5),
    "image": bytes,
    "name": (str, (), "none"),
    "box": (np.float32, (2, 2)),
    "pairs": (np.dtype("int64"), (None, 2)),
    "tags": (bytes, -1),
}


def photo(i):
    optional = {"weight": 2.0, "name": ["é".encode()]} if i % 2 else {}
    arrays = {"box": np.arange(4.0) + i, "pairs": np.arange(6) << 40, "unused": 1}
    return example(label=-i, image=[b"\xff" * 100 * i], tags=[b"a\0", b""], **arrays, **optional)


def test_features_get_their_types_shapes_and_defaults(source):
    first, second = read(source([photo(0), photo(1)]).parse_example(FEATURES))
    assert list(second) == list(FEATURES)
    assert plain(second) == {
        "label": -1,
        "weight": 2,
        "image": b"\xff" * 100,
        "name": "é",
        "box": [[1, 2], [3, 4]],
        "pairs": (np.arange(6) << 40).reshape(3, 2).tolist(),
        "tags": [b"a\0", b""],
    }
    assert (first["weight"], first["name"], first["image"]) == (0.5, "none", b"")
    assert (first["label"].dtype, first["weight"].dtype) == (np.int64, np.float32)


@pytest.mark.parametrize("features", [FEATURES, None])
@pytest.mark.parametrize("remainder", ["keep", "pad"])
def test_parsing_a_batch_gives_what_batching_the_parsed_gives(source, features, remainder):
    dataset = source([photo(i) for i in (range(10) if features else range(1, 20, 2))])
    before = read(dataset.parse_example(features).batch(4, remainder=remainder))
    after = read(dataset.batch(4, remainder=remainder).parse_example(features))
    assert len(before) == 3
    assert plain(after) == plain(before)
    assert repr(after) == repr(before)


def test_lengths_that_differ_need_padding(source):
    dataset = source([example(ids=np.arange(1, n)) for n in (3, 1, 4)] + [example()])
    features = {"ids": (int, [None], [])}
    (batch,) = read(dataset.parse_example(features).padded_batch(4))
    assert batch["ids"].tolist() == [[1, 2, 0], [0, 0, 0], [1, 2, 3], [0, 0, 0]]
    with pytest.raises(hr.DataError, match=r"'ids' has 2 values in row 0 but 0 .*padded_batch"):
        read(dataset.batch(4).parse_example(features))


def test_without_features_nothing_is_guessed_or_dropped(source):
    record = example(z=1, a=[b"x"], m=0.5) + sequences(steps=[np.arange(2), np.arange(1)])
    (sample,) = read(source([record]).parse_example())
    assert list(sample) == ["a", "m", "steps", "z"]
    assert plain(sample) == {"a": [b"x"], "m": [0.5], "steps": [[0, 1], [0]], "z": [1]}


def test_the_steps_of_a_feature_list_are_its_first_axis(source):
    dataset = source([example(id=3) + sequences(xy=[np.arange(2), np.arange(2, 4)])])
    (sample,) = read(dataset.parse_example({"id": int, "xy": (int, [None, 2])}))
    assert plain(sample) == {"id": 3, "xy": [[0, 1], [2, 3]]}
    with pytest.raises(hr.DataError, match="'xy': step 0 has 2 values"):
        read(dataset.parse_example({"xy": (int, [None])}))


@pytest.mark.parametrize(
    ("record", "words"),
    [
        (example(m=1, s=[b""]), "'n': it is missing .* has 'm', 's'"),
        (example(n=1.0, s=[b""]), "'n': it holds float32 values, not int64"),
        (example(n=np.arange(3), s=[b""]), "'n': it has 3 values"),
        (example(n=1, s=[b"\xff"]), "'s': it is not UTF-8"),
        (b"plain text", "not a well-formed tf.train.Example"),
    ],
)
def test_a_record_that_does_not_fit_is_named_and_can_be_skipped(source, record, words):
    good = [example(n=i, s=[b""]) for i in range(3)]
    dataset, features = source([*good[:2], record, good[2]]), {"n": int, "s": str}
    with pytest.raises(hr.DataError, match=r"parse_example .*record 3 at byte .*" + words):
        read(dataset.parse_example(features))
    with pytest.raises(hr.DataError, match="row 2: .*" + words):
        read(dataset.batch(4).parse_example(features))
    (batch,) = read(dataset.parse_example(features).skip_errors(max_fraction=0.5).batch(4))
    assert batch["n"].tolist() == [0, 1, 2]


def test_records_may_come_from_any_source():
    records = hr.from_arrays({"record": [b""]})
    with pytest.raises(hr.DataError, match=r"expected the bytes of a tf\.train\.Example"):
        read(records.parse_example())
    record = example(n=7)
    assert read(hr.range(1).map(lambda _: record).parse_example({"n": int}), workers=1) == [
        {"n": 7}
    ]


@pytest.mark.parametrize(
    ("features", "words"),
    [
        (["label"], "must be a dict"),
        ({}, "None for all"),
        ({"x": np.int32}, "type of feature 'x'"),
        ({"x": "float64"}, "type of feature 'x'"),
        ({"x": (int,)}, r"\(type, shape\)"),
        ({"x": (int, (2, None))}, "only the first"),
        ({"x": (int, (2,), [1, 2, 3])}, "3 values"),
        ({"x": (int, (), 1.5)}, "default of feature 'x' must be an integer"),
        ({"x": (bytes, (), 0)}, "default of feature 'x' must be a string"),
    ],
)
def test_wrong_features_are_refused_at_once(features, words):
    with pytest.raises(hr.Error, match=words):
        hr.range(1).parse_example(features)
