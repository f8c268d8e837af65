"""The source for files that hold one JSON array."""

import gzip
import json
import random
import subprocess
import sys

import pytest

import headrace as hr
from support import read

AWKWARD = ["", '"', "\\", '\\"],', "}{:", "é\n😀"]


def value(rng, depth=0):
    kind = rng.randrange(6 if depth < 3 else 4)
    if kind < 4:
        return [rng.choice(AWKWARD) * rng.choice([1, 1, 900]), rng.randrange(99), None, True][kind]
    items = [value(rng, depth + 1) for _ in range(rng.randrange(4))]
    return items if kind == 4 else {rng.choice(AWKWARD): item for item in items}


@pytest.mark.parametrize("seed", range(16))
def test_the_items_are_those_that_json_loads_gives(tmp_path, seed):
    rng = random.Random(seed)
    items = [value(rng) for _ in range(rng.choice([0, 1, 60, 60]))]
    key = rng.choice([None, "data", 'a"b'])
    whole = items if key is None else {"z": {key: value(rng)}, key: items, "after": value(rng)}
    text = json.dumps(whole, indent=rng.choice([None, 2, "\t"]), ensure_ascii=seed % 2 == 0)
    encoding = rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16"])
    (tmp_path / "a.json").write_text(text, encoding, newline=rng.choice(["\n", "\r\n"]))
    (tmp_path / "b.gz").write_bytes(gzip.compress(text.encode()))
    for name, options in ("a.json", {}), ("a.json", {"split_bytes": 500}), ("b.gz", {}):
        dataset = hr.json(tmp_path / name, key=key, **options).batch(1, collate=lambda one: one[0])
        assert read(dataset, lanes=1 if options else None, workers=0) == items


def test_numbers_and_options_are_those_of_jsonl(tmp_path):
    records = [{"x": 1, "y": 2}, {"x": 2.5}]
    (tmp_path / "a.json").write_text(json.dumps(records))
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    options = {"types": {"y": "int8"}, "fill": {"y": 0}}
    ours, lines = hr.json(tmp_path / "a.json", **options), hr.jsonl(tmp_path / "a.jsonl", **options)
    assert repr(read(ours)) == repr(read(lines))
    assert type(ours[0]["x"]) is float


@pytest.mark.parametrize("index", [None, False])
@pytest.mark.parametrize(
    ("text", "key", "message"),
    [
        ("", None, "does not hold a JSON array"),
        ('{"data": [1]}', None, "key="),
        ('{"a": 1}\n{"a": 2}\n', None, r"jsonl\(\)"),
        ("[1]\n[2]\n", None, r"more follows the array.*jsonl\(\)"),
        ('[{"a": 1}, {"a": 2}', None, "item 2 .*truncated"),
        ("[1, 2, ", None, "truncated"),
        ('[{"a": 1} {"a": 2}, 3]', None, "item 1 .*not valid JSON"),
        ("[1,,2]", None, "not valid JSON"),
        ("[1, 2}", None, "not valid JSON"),
        ("[1]", "data", "no JSON object"),
        ('{"rows": [], "n": 1}', "data", "lacks the key 'data'; it has 'rows', 'n'"),
        ('{"data": {}}', "data", "'data' is not an array"),
    ],
)
def test_what_is_not_one_array_is_named_and_never_skipped(tmp_path, index, text, key, message):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(hr.DataError, match=rf"a\.json.*{message}"):
        read(hr.json(tmp_path, key=key, index=index).skip_errors(1))


def test_check_tells_arrays_from_lines_with_the_same_extension(tmp_path):
    (tmp_path / "a.json").write_text('[\n{"a": 1},\n{"a": 2}]')
    (tmp_path / "b.json").write_text('{"a": 1}\n')
    command = [sys.executable, "-m", "headrace", "check", tmp_path]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "json: 1 file, 2 records" in output
    assert "jsonl: 1 file, 1 record" in output
