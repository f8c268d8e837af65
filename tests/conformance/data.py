"""Samples and files for the cases. The recorded digests depend on them, so only add to this."""

import io
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np

from tfrecord_support import example, framed

FIXTURES = Path(__file__).parent.parent / "fixtures" / "conformance"
IMAGE_FOLDER = FIXTURES / "images"  # Two classes of JPEG, PNG and WebP files.

NUMBERS = list(range(13))
SEQUENCES = [{"ids": np.arange(n * 5 % 7 + 1, dtype=np.int32) + 10 * n} for n in NUMBERS]
EXAMPLES = [example(id=n, pair=np.array([n, n / 2]), name=[b"n%d" % n]) for n in NUMBERS]
ENCODED_IMAGES = [{"image": path.read_bytes()} for path in sorted(IMAGE_FOLDER.glob("*/*"))]
IMAGES = [
    {"image": (np.arange(20 * 28 * 3).reshape(20, 28, 3) * (n + 3) // 7).astype(np.uint8)}
    for n in range(8)
]


def copy_images(folder):
    return Path(shutil.copytree(IMAGE_FOLDER, folder / "images"))


# Each of these gives the bytes of a file that has a record for each number.


def text_file(numbers):
    return "".join(f"line {n} é{'.' * (n % 5)}\n" for n in numbers).encode()


def jsonl_file(numbers):
    return "".join(json.dumps({"id": n, "tags": ["a"] * (n % 3)}) + "\n" for n in numbers).encode()


def json_file(numbers):
    return json.dumps([{"id": n, "tags": ["],"] * (n % 3)} for n in numbers], indent=1).encode()


def csv_file(numbers):
    return ("id,note\n" + "".join(f'{n},"two\nlines, {n}"\n' for n in numbers)).encode()


def tfrecord_file(numbers):
    return framed(example(id=n, name=[b"name %d" % n]) for n in numbers)


def webdataset_file(numbers):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for n in numbers:
            for extension, content in (("cls", b"%d" % n), ("txt", b"x" * (n * 97 % 700))):
                member = tarfile.TarInfo(f"{n:05}.{extension}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def parquet_file(numbers):
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pa.table({"id": list(numbers), "tokens": [[n] * (n % 3) for n in numbers]})
    pq.write_table(table, file := io.BytesIO(), row_group_size=3, write_page_checksum=True)
    return file.getvalue()
