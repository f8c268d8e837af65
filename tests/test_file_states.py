"""States of every version that were saved in the middle of files, of a mix and of a packed row."""

import gzip
import json

import pytest

import headrace as hr
from support import ROOT, plain
from test_webdataset import archived
from tfrecord_support import example, framed

NUMBERS = range(40)


def datasets(folder):
    lines = "".join(f"{n}\r\n\r\n" for n in NUMBERS)
    documents = "".join(f'{{"ids": {[n] * (n % 7)}}}\n' if n % 9 else "oops\n" for n in NUMBERS)
    contents = {
        "a.tfrecord": framed(example(n=n) for n in NUMBERS),
        "a.tar": archived([(f"{n}.{end}", b"x") for n in NUMBERS for end in "ab"]),
        "a.txt": lines.encode(),
        "a.txt.gz": gzip.compress(lines.encode("utf-16"), compresslevel=0, mtime=1),
        # States hold a digest of its bytes, which another pyarrow would not write again.
        "a.parquet": (ROOT / "tests/fixtures/numbers.parquet").read_bytes(),
        "a.csv": ("n,text\n" + "".join(f'{n},"a\nb"\n' for n in NUMBERS)).encode(),
        "a.jsonl": documents.encode(),
    }
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    cut = hr.text_lines(folder / "a.txt", split_bytes=50)
    return {
        "tfrecord": hr.tfrecord(folder / "a.tfrecord", split_bytes=400).parse_example({"n": int}),
        "webdataset": hr.webdataset(folder / "a.tar", fields="__key__", split_bytes=30_000),
        "text_lines": cut.shuffle(window=5),
        "compressed": hr.text_lines(folder / "a.txt.gz"),
        "csv": hr.csv(folder / "a.csv", fields=["n"], split_bytes=150),
        "parquet": hr.parquet(folder / "a.parquet"),
        "packed": hr.jsonl(folder / "a.jsonl").skip_errors().pack("ids", 4),
        "mixed": hr.mix([cut, hr.text_lines(folder / "a.csv").shuffle()], [2, 1]),
    }


@pytest.mark.parametrize("version", [1, 2, 3])
def test_states_of_every_version_still_load(tmp_path, version):
    stored = json.loads((ROOT / f"tests/fixtures/file_states_v{version}.json").read_text())
    made = datasets(tmp_path)
    assert stored.keys() == made.keys()
    for name, dataset in made.items():
        with hr.Loader(dataset.batch(2), seed=7, workers=1) as loader:
            loader.load_state_dict(stored[name]["state"], moved=True)
            assert plain(list(loader)) == stored[name]["rest"] != [], name
