"""Random jobs whose tokens say where they came from, for the tests of `seek` and `trace`."""

import json
from pathlib import Path

import numpy as np

import headrace as hr

ROW = 6  # The tokens in each row.


def write_documents(folder, name, first, rng, lengths):
    """A few JSON Lines files. No token occurs twice, and none is 0."""
    token = first
    for number in range(rng.randint(1, 3)):
        with open(folder / f"{name}{number}.jsonl", "w") as file:
            for _ in range(rng.randint(6, 14)):
                end = token + rng.choice(lengths)
                print(json.dumps({"ids": [*range(token, end)]}), file=file)
                token = end
    return folder / f"{name}*.jsonl"


def write_tokens(folder, name, first, rng):
    for number in range(3):
        end = first + rng.choice([4, 50, 81])
        np.arange(first, first := end, dtype=np.int64).tofile(folder / f"{name}{number}.bin")
    np.arange(first, first + 40, dtype=np.int64).tofile(folder / f"{name}3.bin")
    return folder / f"{name}*.bin"


def as_array(sample):
    return {"ids": np.asarray(sample["ids"], np.int64)}


def keeps(sample):
    return sample["ids"][0] % 5 != 0


def twice(sample):
    return [sample, sample][: sample["ids"][0] % 3]


def random_rows(folder, rng, name="", depth=0, indexed=False):
    """A dataset of rows of ROW tokens. Its files' names begin with the path of their mix input."""
    first = 1 + 1000 * len([*folder.iterdir()])
    kinds = ["windows", "records"] + ["packed"] * (0 if indexed else 2)
    kind = rng.choice(kinds + ["mix", "mix", "concatenate"] * (2 - depth))
    stem = f"{name}@{first}-"
    if kind == "windows":
        data = hr.tokens(write_tokens(folder, stem, first, rng), length=ROW, dtype="int64")
    elif kind == "records":
        pattern = write_documents(folder, stem, first, rng, [ROW])
        data = hr.jsonl(pattern, index=indexed or rng.random() < 0.5).map(as_array)
    elif kind == "concatenate":
        data = hr.concatenate([random_rows(folder, rng, name, depth + 1, True) for _ in range(2)])
    elif kind == "packed":
        pattern = write_documents(folder, stem, first, rng, [1, 2, 3, 5, 13])
        documents = hr.jsonl(pattern, index=rng.random() < 0.5).shuffle(window=5)
        too_long = rng.choice([None, "split", "truncate", "drop"])
        whole = {"split": False, "too_long": too_long, "window_rows": 4} if too_long else {}
        data = documents.pack("ids", ROW, **whole).map(as_array)
    else:
        inputs = {
            key: random_rows(folder, rng, f"{name}+{key}", depth + 1, indexed) for key in "ab"
        }
        by = None if indexed else rng.choice([None, "ids"])
        data = hr.mix(inputs, {"a": 1, "b": 2}, stop=rng.choice(["first", "all"]), by=by)
    if rng.random() < 0.5:
        data = data.shuffle(window=7)
    if not indexed and rng.random() < 0.25:
        data = data.filter(keeps) if rng.random() < 0.5 else data.flat_map(twice)
    return data


def random_job(folder, rng):
    """A dataset of batches, and the options of its loaders but for their rank."""
    rows = random_rows(folder, rng, indexed=rng.random() < 0.35)
    rows = rows.repeat(2) if rng.random() < 0.25 else rows
    size, remainder = rng.randint(2, 5), rng.choice(["keep", "keep", "pad", "drop"])
    options = {"seed": rng.randrange(99), "world_size": rng.randint(1, 4), "workers": 0}
    if rng.random() < 0.25:
        buckets = rows.bucket_by_length("ids", [3], size, window=9)
        data = rng.choice([buckets, rows.batch_by_size("ids", size * ROW, window=9)])
        options["coordinated"] = rng.random() < 0.5
    else:
        data = rows.batch(size, remainder)
        options["last_step"] = rng.choice(["spread", "spread", "spread", "pad", "drop", "uneven"])
    return (data.map(as_array) if rng.random() < 0.4 else data), options


def run(loader):
    """Of the rest of a pass: each batch's rows, its `num_valid`, and the state before each step."""
    batches, valid, states = [], [], [loader.state_dict()]
    loader.num_valid  # noqa: B018 - It allows padding.
    for batch in loader:
        batches.append(batch["ids"].tolist())
        valid.append(loader.num_valid)
        states.append(loader.state_dict())
    return batches, valid, states


def tokens_at(place):
    """What a user finds who opens the files of a traced row, or of a segment."""
    if "segments" in place:
        row = [0] * ROW
        for segment in place["segments"]:
            row[slice(*segment["columns"])] = tokens_at(segment)[slice(*segment["tokens"])]
        return row
    path = Path(place["file"])
    assert place.get("input", "") == path.name.partition("@")[0][1:].replace("+", "/")
    if "file_tokens" in place:
        pieces = [place, *place.get("more_files", ())]
        assert all(piece["offset"] == 8 * piece["file_tokens"][0] for piece in pieces)
        found = (
            np.fromfile(each["file"], np.int64)[slice(*each["file_tokens"])] for each in pieces
        )
        return np.concatenate([*found]).tolist()
    line = path.read_bytes()[place["offset"] :].splitlines()[0]
    assert line == path.read_bytes().splitlines()[place["line"] - 1]
    return json.loads(line)["ids"]
