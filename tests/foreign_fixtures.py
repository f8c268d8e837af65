"""What is in fixtures/megatron and fixtures/mds, and how their own tools wrote them.

Those are too heavy for the tests. In an environment of its own:

    pip install megatron-core==0.16.1 mosaicml-streaming==0.13.0
    python tests/foreign_fixtures.py
"""

import decimal
import io
import itertools
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

MEGATRON = Path(__file__).parent / "fixtures" / "megatron"
MDS = Path(__file__).parent / "fixtures" / "mds"

# Each document is a list of sequences.
DOCUMENTS = [[[5, 6, 7, 0]], [[8, 9], [10], [11, 50_000, 0]], [], [[0]], [[*range(20, 33), 0]]]
COMPRESSIONS = ["zstd", "gz", "bz2", "br"]
NUMBERS = [f"{kind}{bits}" for kind in ("uint", "int") for bits in (8, 16, 32, 64)]
NUMBERS += ["float16", "float32", "float64"]


def plain_sample(number):
    return {"id": number, "text": "é" * number, "ids": np.arange(number + 1, dtype=np.uint16)}


def pixels(number, channels):
    return (np.arange(6 * channels, dtype=np.uint8) * 9 + number).reshape(2, 3, channels)


def jpeg(number):
    file = io.BytesIO()
    Image.fromarray(pixels(number, 3)).save(file, "JPEG")
    return file.getvalue()


def rich_sample(number):
    """A value of each encoding, which is also its column's name."""
    image, grey = Image.fromarray(pixels(number, 3)), Image.fromarray(pixels(number, 1)[..., 0])
    return {name: np.dtype(name).type(number + 100) for name in NUMBERS} | {
        "bytes": b"\0\xff" * number,
        "str": "naïve" * number,
        "int": -(2**40) * number,
        "str_int": -number,
        "str_float": number / 3,
        "str_decimal": decimal.Decimal("0.10") * number,
        "json": {"a": [number, None, "b"], "c": 0.5},
        "pkl": {number, frozenset([1])},
        "ndarray": np.full((2, 300)[: number + 1], number, ("int8", "float64")[number]),
        "ndarray:int32": np.arange(4 + 2 * number, dtype=np.int32).reshape(2, -1),
        "ndarray:float32:2,3": np.full((2, 3), number / 4, np.float32),
        "pil": (image, grey)[number],
        "png": image,
        "jpeg": image,
        "list[pil]": [image, grey][number:],
        "list[png]": [image] * number,
        "list[jpeg]": [image, image],
        "jpeg_array": [jpeg(number), jpeg(7)],
    }


def write_megatron():
    import torch
    from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder

    def build(name, dtype, add, multimodal=False):
        builder = IndexedDatasetBuilder(f"{MEGATRON / name}.bin", dtype, multimodal)
        for document in DOCUMENTS:
            add(builder, document)
        builder.finalize(f"{MEGATRON / name}.idx")

    def add_document(builder, document, modes=None):
        builder.add_document([*itertools.chain(*document)], [*map(len, document)], modes)

    def add_sequences(builder, document):
        for sequence in document:
            builder.add_item(torch.tensor(sequence))

    MEGATRON.mkdir()
    build("uint16", np.uint16, add_document)
    build("int32", np.int32, add_document)
    build("float32", np.float32, add_document)
    build("multimodal", np.int64, lambda b, d: add_document(b, d, [1] * len(d)), multimodal=True)
    build("sequences", np.uint16, add_sequences)


def write_mds():
    from streaming import MDSWriter
    from streaming.base.util import merge_index

    def write(name, samples, columns, **options):
        with MDSWriter(out=str(MDS / name), columns=columns, **options) as writer:
            for sample in samples:
                writer.write(sample)

    samples = [*map(plain_sample, range(14))]
    columns = {"id": "int", "text": "str", "ids": "ndarray:uint16"}
    write("plain", samples, columns, size_limit=480)
    for compression in COMPRESSIONS:
        write(compression, samples, columns, size_limit=600, compression=compression)
    write("merged/a", samples[:3], columns)
    write("merged/b", samples[3:], columns, compression="zstd")
    merge_index(str(MDS / "merged"), keep_local=True)
    write("rich", map(rich_sample, range(2)), {name: name for name in rich_sample(0)})


if __name__ == "__main__":
    for folder in (MEGATRON, MDS):
        shutil.rmtree(folder, ignore_errors=True)
    write_megatron()
    write_mds()
