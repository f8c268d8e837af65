"""What `test_kernels.py` computes, for the ops that parse records and text."""

import numpy as np
import tensorflow as tf
from kernel_support import ANY, F32, F64, I32, I64, INTS, NUMBERS, SHAPES, case, each

v1 = tf.compat.v1


def texts(*items):
    return np.array([item.encode() if isinstance(item, str) else item for item in items], object)


LINES = texts("The  cat, sat", "", "  ", " a\tb\n c ", ",,x,, y,", "Ünï côde", "one")


def example(**features):
    lists = {bytes: "bytes_list", float: "float_list", int: "int64_list"}
    message = tf.train.Example()
    for name, values in features.items():
        feature = message.features.feature[name]
        if values:
            getattr(feature, lists[type(values[0])]).value.extend(values)
    return message.SerializeToString()


@case("ParseExampleV2")
def parse_example(b):
    records = texts(
        example(id=[1], name=[b"a"], pair=[0.5, 1.5], xs=[1.0, 2.0], words=[b"x"], other=[3]),
        example(id=[-2], ints=[1, 2, 3, 4], words=[b"", b"y", b"z"], xs=[]),
        example(id=[1 << 40], name=[b"c"], ints=[5, 6], pair=[]),
    )
    fixed = {
        "id": tf.io.FixedLenFeature([], I64),
        "name": tf.io.FixedLenFeature([], tf.string, "none"),
        "pair": tf.io.FixedLenFeature([2, 1], F32, [[7], [8]]),
    }
    types = {"xs": F32, "ints": I64, "words": tf.string}
    padded = {
        "xs": tf.io.FixedLenSequenceFeature([], F32, True),
        "ints": tf.io.FixedLenSequenceFeature([2], I64, True, -1),
        "words": tf.io.FixedLenSequenceFeature([], tf.string, True, "?"),
    }
    sparse = {name: tf.io.VarLenFeature(dtype) for name, dtype in types.items()}
    ragged = {name: tf.io.RaggedFeature(dtype) for name, dtype in types.items()}
    mixed = {"xs": sparse["xs"], "ints": ragged["ints"], "words": padded["words"]}
    fetches = []
    for given, features in each(
        [records, records[:0], records[1]], [padded, sparse, ragged, mixed]
    ):
        fed = b.fed(given)
        fed.set_shape([None] * np.ndim(given))
        fetches.append(tf.io.parse_example(fed, fixed | features))
    yield tf.nest.flatten(fetches, expand_composites=True)


@case("DecodeRaw")
def decode_raw(b):
    inputs = [b"", b.rng.bytes(16), texts(), texts(b.rng.bytes(8), b.rng.bytes(8))]
    rows = each(inputs, (np.uint8, np.int16, I64), (True, False))
    yield [b(given, out_type=dtype, little_endian=little) for given, dtype, little in rows]
    yield b(F32([1.5, -2]).tobytes(), out_type=F32)


@case("StringToNumber")
def to_number(b):
    yield [b(texts("0", " -12 ", "+7", "007", "2147483647"), out_type=t) for t in NUMBERS]
    yield [b(texts("1.5e3", ".5", "-inf", "nan", "1e-60", "1e60"), out_type=t) for t in (F32, F64)]
    yield b(b"3"), b(texts())


@case("DecodeCSV")
def decode_csv(b):
    rows = texts('1,2.5,"a,""b""",7', "2,,,8", '"3", 1e2 ,c d,')
    defaults = [I32([]), F32([-1]), texts("none"), I64(9)]
    yield b(rows, defaults), b(rows[0], defaults), b(rows[:0], defaults)
    yield b(rows, defaults[1:3], select_cols=[1, 2])
    yield b(b'NA;"x', [F64([4]), texts()], field_delim=";", use_quote_delim=False, na_value="NA")


@case("StringSplitV2")
def split(b):
    yield [b(LINES, sep, maxsplit=n) for sep, n in each([b"", b" ", b",,"], (-1, 0, 1, 3))]
    yield b(texts(), b"")


@case("StringSplit")
def split_by_bytes(b):
    yield [
        b(LINES, sep, skip_empty=skips) for sep, skips in each([b"", b" ", b", "], (True, False))
    ]


@case("StringLower StringUpper StringStrip StringLength")
def each_string(b):
    yield [b(LINES), *(b(b.random(shape, bytes)) for shape in SHAPES)]
    if b.name == "StringLength":
        yield b(LINES, unit="UTF8_CHAR")


@case("Substr")
def substring(b):
    words = texts("hello", "abc")
    yield b(words, 1, 3), b(words, -2, -1), b(words, [5, 0], [1, 0]), b(words[0], [0, 2], [2, 9])
    yield b(np.stack([words] * 3), I64([1, 2]), I64([1, 1]))


@case("StaticRegexReplace")
def replace(b):
    rules = [(r"[[:punct:]]", ""), (r"(\w)(\w)", r"\2\1\\"), ("", "-")]
    rows = each(rules, (True, False))
    yield [b(LINES, pattern=old, rewrite=new, replace_global=every) for (old, new), every in rows]


@case("StringToHashBucketFast")
def hash_bucket(b):
    every_length = texts(*(b.rng.bytes(size) for size in range(300)))
    yield [b(every_length, num_buckets=count) for count in (1, 1000, (1 << 63) - 1)]


@case("ReduceJoin")
def reduce_join(b):
    words = b.random((2, 3, 2), bytes)
    rows = each([[], [1], [-1, 0], [0, 1, 2]], (True, False))
    yield [b(words, axes, keep_dims=keeps, separator="|") for axes, keeps in rows]
    yield b(b.random((2, 0), bytes), [1]), b(words, 0)


@case("AsString")
def as_string(b):
    yield [b(b.random((2, 3), t)) for t in (*NUMBERS, bool)]
    yield b(F32([1 / 3, -np.inf, 1e10]), precision=2)


@case("HashTableV2 LookupTableImportV2 LookupTableFindV2 LookupTableSizeV2", together=True)
@case("InitializeTableV2")
def tables(b):
    fill = "InitializeTableV2" if b.name == "InitializeTableV2" else "LookupTableImportV2"
    words, numbers = texts("a", "", "b", "a", "z"), I64([4, -1, 9, 4, 0])
    fills, reads = [], []
    for keys, values in [(words, numbers), (numbers, words), (I32(numbers), F32(numbers))]:
        types = [tf.as_dtype(each.dtype) for each in (keys, values)]
        table = b.op("HashTableV2", key_dtype=types[0], value_dtype=types[1])
        fills.append(b.op(fill, table, keys[:4], values[:4]))
        for wanted in (keys, keys[:0], keys[1:].reshape(2, 2)):
            reads.append(b.op("LookupTableFindV2", table, wanted, values[-1]))
        reads.append(b.op("LookupTableSizeV2", table))
    yield from [fills, reads]


@case("Cumsum")
def cumsum(b):
    rows = each([((0,), 0), ((9,), -1), ((2, 3, 4), 1)], (F32, I64), (True, False), (True, False))
    yield [b(b.random(s, t), axis, exclusive=e, reverse=r) for (s, axis), t, e, r in rows]


@case("Bincount DenseBincount")
def bincount(b):
    for shape, dtype in each([(0,), (20,), (3, 7)], (F32, I64)):
        numbers, none = b.below(6, shape), np.zeros(0, dtype)
        yield b(numbers, 4, none), b(numbers, 8, b.random(shape, dtype)), b(numbers, 0, none)
    if b.name == "DenseBincount":
        yield b(I64(numbers), I64(5), none, binary_output=True)


@case("SparseToDense")
def sparse_to_dense(b):
    places = I64([[0, 1], [2, 0], [2, 3]])
    for dtype in (F32, np.uint8, bytes):
        values, usual = b.random(3, dtype), b.random((), dtype)
        yield [
            b(places, I64([3, 4]), values, usual),
            b(places[:0], I64([0, 4]), values[:0], usual),
            b([4, 1, 4], [5], values, usual, validate_indices=False),
            b(2, [3], b.random((), dtype), usual),
        ]


@case("RaggedTensorToTensor")
def ragged_to_dense(b):
    splits = [I64([0, 2, 2, 3]), I64([0, 3, 3, 5])], ["ROW_SPLITS"] * 2
    ids = [4, [0, 0, 2], [0, 0, 0, 2, 2]], ["FIRST_DIM_SIZE", "VALUE_ROWIDS", "VALUE_ROWIDS"]
    shapes = [-1, [-1, -1, 2], [5, 1, 4], [2, 3, 0]]
    yield [
        b(shape, b.random(5, t), b.random((), t), parts, row_partition_types=kinds)
        for shape, (parts, kinds), t in each(shapes, (splits, ids), ANY[::3])
    ]
    yield b(-1, b.random((3, 2)), b.random(2), splits[0][:1], row_partition_types=["ROW_SPLITS"])


@case("RaggedTensorToSparse")
def ragged_to_sparse(b):
    splits = [I64([0, 2, 2, 3]), I64([0, 3, 3, 5])]
    yield b(splits, b.random(5, bytes)), b(splits[:1], b.random((3, 2, 2))), b([[0]], F32([]))


@case("RaggedRange")
def ragged_range(b):
    yield [b(t([0, 5, 9, -3]), t([7, 5, 2, -9]), t([2, 1, -3, 1])) for t in INTS]
    yield b(0, [2, 0, 3], 1, Tsplits=I32), b(1, 4, 1)


@case("StringSplitV2 RaggedTensorToTensor LookupTableFindV2 StringToHashBucketFast", together=True)
def text_recipes(b):
    entries = tf.lookup.KeyValueTensorInitializer(["the", "cat", "a"], I64([0, 1, 2]))
    vocabulary = tf.lookup.StaticVocabularyTable(entries, 5)
    lines, line = b.fed(LINES), b.fed(LINES[0])
    lines.set_shape([None])
    line.set_shape([])
    words = tf.strings.split(tf.strings.lower(lines))
    yield v1.tables_initializer()
    yield [
        vocabulary.lookup(tf.strings.split(line)),
        vocabulary.lookup(words).to_tensor(-1, shape=[None, 4]),
        words[:, :2].to_tensor(),
        words.row_lengths(),
        tf.sparse.to_dense(words.to_sparse()),
        tf.strings.bytes_split(line),
    ]
