"""Random Arrow tables of every type, and the ways to write them."""

import datetime
import decimal

import numpy as np
import pyarrow as pa

NUMBERS = [pa.bool_(), pa.int8(), pa.uint16(), pa.int32(), pa.int64(), pa.uint64()]
NUMBERS += [pa.float16(), pa.float32(), pa.float64()]
STRINGS = [pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.binary_view()]
OTHERS = [pa.null(), pa.binary(3), pa.date32(), pa.timestamp("us"), pa.decimal128(9, 2)]


def random_type(rng, depth=0):
    kind = rng.randrange(12 if depth < 3 else 7)
    if kind < 7:
        return rng.choice(NUMBERS if kind < 4 else STRINGS if kind < 6 else OTHERS)
    inner = random_type(rng, depth + 1)
    if kind == 7:
        return pa.struct({"b": inner, "a": random_type(rng, depth + 1)})
    if kind == 8:
        return pa.list_(inner, rng.choice([1, 2, 3]))
    if kind == 9 and depth == 0:
        tensor = pa.fixed_shape_tensor(pa.int16(), [2, 3], permutation=rng.choice([None, [1, 0]]))
        return rng.choice([tensor, pa.map_(pa.string(), inner), pa.dictionary("int8", "string")])
    return rng.choice([pa.list_, pa.large_list])(inner)


def random_value(rng, kind, nulls, lengths):
    def inner(part):
        return random_value(rng, part, nulls, lengths)

    if kind == pa.null() or rng.random() < nulls:
        return None
    if isinstance(kind, pa.FixedShapeTensorType):
        return [rng.randrange(99) for _ in range(6)]
    if pa.types.is_struct(kind):
        return {field.name: inner(field.type) for field in kind}
    if pa.types.is_map(kind):
        return [(f"key {i}", inner(kind.item_type)) for i in range(rng.choice(lengths))]
    if pa.types.is_nested(kind):
        count = kind.list_size if pa.types.is_fixed_size_list(kind) else rng.choice(lengths)
        return [inner(kind.value_type) for _ in range(count)]
    number = rng.randrange(100)
    if kind in NUMBERS:
        return np.dtype(kind.to_pandas_dtype()).type(number % 2 if kind == pa.bool_() else number)
    if pa.types.is_temporal(kind):
        return datetime.datetime(2000, 1, 1) + datetime.timedelta(days=number)
    if pa.types.is_decimal(kind):
        return decimal.Decimal(number) / 4
    return b"%03d" % number if kind == pa.binary(3) else "é" * (number % 13)


def random_table(rng, rows=None):
    """About half of them have rows that `batch` can stack."""
    rows = rows or rng.choice([1, 9, 70, 200])
    nulls, lengths = rng.choice([0, 0, 0.01, 0.3]), rng.choice([[2], [2], [0, 1, 4]])
    kinds = {f"c{i}": random_type(rng) for i in range(rng.randrange(1, 4))}
    values = {
        n: [random_value(rng, k, nulls, lengths) for _ in range(rows)] for n, k in kinds.items()
    }
    stored = {n: pa.array(values[n], getattr(k, "storage_type", k)) for n, k in kinds.items()}
    return pa.table({n: a if a.type == kinds[n] else a.cast(kinds[n]) for n, a in stored.items()})


def write_arrow(path, table, form="stream", batch_rows=None, **options):
    table = table if isinstance(table, pa.Table) else pa.table(table)
    new = pa.ipc.new_stream if form == "stream" else pa.ipc.new_file
    with new(str(path), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, batch_rows)
    return path
