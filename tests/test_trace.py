"""Loader.trace: where the rows of a batch came from."""

import gzip
import json
import os
import random
from pathlib import Path

import numpy as np
import pytest

import headrace as hr
from conformance.case_types import Format, with_variants
from conformance.cases import CASES, SOURCES
from conformance.digests import digest
from step_support import random_job, run, tokens_at
from storage_servers import WebServer
from support import plain, wait_until
from tokenizer_support import ids_of, letters

pytestmark = pytest.mark.filterwarnings("ignore:.*(one lane|be idle|is empty):RuntimeWarning")


def indices(rows):
    return [row["index"] for row in rows]


def always(_):
    return True


@pytest.mark.parametrize("seed", range(30))
def test_the_traced_files_hold_the_tokens_of_every_rank(seed, tmp_path):
    rng = random.Random(seed)
    data, options = random_job(tmp_path, rng)
    with hr.Loader(data, rank=0, **options) as tracer:
        tracer.set_epoch(epoch := rng.randrange(2))
        for rank in range(options["world_size"]):
            with hr.Loader(data, rank=rank, **options) as loader:
                loader.set_epoch(epoch)
                batches, valid, _ = run(loader)
            steps = [*range(len(batches))]
            for step in [*rng.sample(steps, min(2, len(steps))), *steps[-2:]]:
                rows = tracer.trace(step, rank)
                assert [tokens_at(row) for row in rows] == batches[step]
                assert sum(not row.get("padding") for row in rows) == valid[step]
            with pytest.raises(hr.InvalidArgument, match=f"rank {rank} takes {len(steps)} steps"):
                tracer.trace(len(steps), rank)


def reopened(case, place):
    """The sample at a traced place, read without the rest of the source."""
    samples = hr.Loader(case.read(place["file"]), workers=0, lanes=1)
    if "record" in place:
        return [*samples][place["record"]]
    content = Path(place["file"]).read_bytes()
    if content.startswith(b"\x1f\x8b"):
        content = gzip.decompress(content)
    before, rest = content[: place["offset"]], content[place["offset"] :]
    assert place.get("line") in (None, before.count(b"\n") + 1)
    header = content.splitlines(keepends=True)[0] if case.name == "csv" else b""
    (excerpt := Path(place["file"]).with_name("excerpt")).write_bytes(header + rest)
    return next(iter(hr.Loader(case.read(excerpt), workers=0, lanes=1)))


FORMATS = with_variants(case for case in CASES if isinstance(case, Format))


@pytest.mark.parametrize(("case", "variant"), FORMATS, ids=lambda x: getattr(x, "name", x))
def test_each_format_gives_a_place_at_which_the_record_is(case, variant, tmp_path):
    data = case.build(variant, tmp_path).shuffle().batch(7, collate=list)
    with hr.Loader(data, workers=0) as loader:
        for step, batch in enumerate(loader):
            found = [reopened(case, row) for row in loader.trace(step)]
            assert [*map(digest, found)] == [*map(digest, batch)]


@pytest.mark.parametrize("case", [c for c in SOURCES if c in CASES], ids=lambda case: case.name)
def test_each_source_tells_its_samples_apart(case, tmp_path):
    data = case.make(tmp_path)
    with hr.Loader(data.shuffle().batch(100, collate=list), workers=0, lanes=1) as loader:
        samples, rows = next(iter(loader)), loader.trace(0)
    by_place = dict(zip(map(json.dumps, rows), plain(samples), strict=True))
    assert [by_place[json.dumps(row)] for row in rows] == plain(samples)
    assert len(by_place) == len(samples) or case.name == "mix/scheduled"  # That repeats an input.
    assert all(Path(row["file"]).is_file() for row in rows if "file" in row)
    if case.indexed and case.kind not in ("indexed_files", "concatenate", "cached", "mix"):
        assert [plain(data[row["index"]]) for row in rows] == plain(samples)


def traced(data, **options):
    """All samples, each with its place."""
    with hr.Loader(data.batch(1000, collate=list), workers=0, **options) as loader:
        return [*zip(next(iter(loader)), loader.trace(0), strict=True)]


def made(name, folder):
    return next(case for case in SOURCES if case.name == name).make(folder).shuffle()


@pytest.mark.parametrize("name", ["tokens", "tokens/marked", "tokens/megatron"])
def test_token_ranges_are_those_of_the_files(name, tmp_path):
    for sample, row in traced(made(name, tmp_path)):
        pieces = [each for each in (row, *row.get("more_files", ())) if "file_tokens" in each]
        ids = [np.fromfile(each["file"], np.uint16)[slice(*each["file_tokens"])] for each in pieces]
        assert [token for part in ids for token in part] == sample["ids"].tolist()


def test_tables_give_the_row_in_each_file(tmp_path):
    for sample, row in traced(made("npy", tmp_path)):
        assert np.load(row["file"])[row["record"]].tolist() == sample["x"].tolist()
        assert np.fromfile(row["file"], ">i4", 1, offset=row["offset"]) == sample["x"][0]
        assert np.load(row["more_files"][0]["file"])[row["more_files"][0]["record"]] == sample["y"]
    (tmp_path / "arrow").mkdir()
    for sample, row in traced(made("arrow", tmp_path / "arrow")):
        assert hr.arrow(row["file"])[row["record"]] == sample
    shards = [row for _, row in traced(made("mds", tmp_path / "mds"))]
    listed = json.loads((tmp_path / "mds" / "index.json").read_text())["shards"]
    assert sorted((Path(row["file"]).name, row["record"]) for row in shards) == [
        (shard["raw_data"]["basename"], n) for shard in listed for n in range(shard["samples"])
    ]


def test_a_concatenation_and_a_list_to_mix_number_their_inputs():
    inner = hr.concatenate([hr.range(10, 12), hr.range(20, 23)]).shuffle()
    joined = hr.concatenate([hr.range(3), inner])
    starts = {("0", "0"): 0, ("0", "1/0"): 10, ("0", "1/1"): 20, ("2", None): 30}
    data = hr.mix([joined, hr.range(99), hr.range(30, 35)], [1, 0, 1], stop="all")
    pairs = traced(data)
    assert len(pairs) == 13
    assert all(n == starts[row["input"], row.get("part")] + row["index"] for n, row in pairs)


@pytest.mark.parametrize("split", [True, False])
def test_segments_lead_to_the_text_through_tokenize_and_a_mix_by_tokens(split, tmp_path):
    inputs = {}
    for name, word in (("web", "the cat"), ("code", "a")):
        (tmp_path / name).write_text(
            "".join(" ".join([word] * (n % 3 + 1)) + "\n" for n in range(9))
        )
        inputs[name] = hr.text_lines(tmp_path / name).map(lambda text: {"text": text}).shuffle()
        inputs[name] = inputs[name].tokenize("text", letters(), eos="</s>")
    data = hr.mix(inputs, stop="all", by="ids").pack("ids", 16, split=split)
    for sample, row in traced(data):
        assert len(row["segments"]) == sample["segment_ids"].max()
        for segment in row["segments"]:
            assert Path(segment["file"]).name == segment["input"]
            text = Path(segment["file"]).read_text().splitlines()[segment["line"] - 1]
            (ids,) = ids_of([text], letters(), eos="</s>")
            found = sample["ids"][slice(*segment["columns"])]
            assert ids[slice(*segment["tokens"])] == found.tolist()


def test_splits_give_their_number_and_a_file_that_they_name(tmp_path):
    (path := tmp_path / 'a "b"\n\udcff').touch()
    rows = [row for _, row in traced(hr.from_splits(["xy", path], lambda _: [1]), lanes=1)]
    assert rows == [{"split": 0, "index": 0}, {"split": 1, "index": 0, "file": str(path)}]


def test_a_cache_leads_on_to_the_original_record_without_running_its_stages(tmp_path):
    def parse(line):
        assert os.getpid() != trainer
        return {"line": line}

    trainer, lines = os.getpid(), [f"line {n}" for n in range(9)]
    (path := tmp_path / "a.txt").write_text("\n".join(lines))
    first = hr.text_lines(path).skip(2).map(parse).cache(tmp_path / "first")
    second = hr.mix({"text": first.shard(2, 1)}).map(dict).cache(tmp_path / "second")
    with hr.Loader(hr.mix({"all": second.shuffle()}).batch(9), workers=1) as loader:
        rows, batch = loader.trace(0), next(iter(loader))
    assert [lines[row["line"] - 1] for row in rows] == batch["line"]
    assert {(row["input"], row["file"]) for row in rows} == {("all/text", str(path))}
    saved = [hr.arrow(row["cache"]["file"])[row["cache"]["record"]] for row in rows]
    assert [sample["line"] for sample in saved] == batch["line"]


def test_a_cache_of_a_pipeline_with_lanes_gives_the_saved_record(tmp_path):
    data = hr.range(9).filter(bool).map(lambda n: {"n": n * 3}).cache(tmp_path).shuffle()
    for sample, row in traced(data):
        assert hr.arrow(row["file"])[row["record"]] == sample


def test_batches_that_are_batched_or_taken_apart_keep_their_rows():
    pairs = hr.range(8).batch(2)
    with hr.Loader(pairs.batch(2)) as loader:
        assert [indices(row["rows"]) for row in loader.trace(1)] == [[4, 5], [6, 7]]
    with hr.Loader(pairs.flat_map(list), workers=0, lanes=1) as loader:
        assert [indices(row["rows"]) for row in loader.trace(3)] == [[2, 3]]
    with hr.Loader(hr.range(8)) as loader:
        assert loader.trace(5) == [{"index": 5}]


def test_skipped_samples_have_no_rows_and_are_not_counted():
    data = hr.range(8).map(lambda n: 1 // int(n not in (1, 2, 3))).skip_errors(1, keep_length=True)
    with hr.Loader(data.batch(2), workers=0) as loader:
        assert [indices(loader.trace(step)) for step in range(4)] == [[0], [], [4, 5], [6, 7]]
        assert loader.stats()["skipped"] == 0


def test_a_url_is_without_its_secrets(tmp_path):
    (tmp_path / "a.txt").write_text("one\ntwo\n")
    with WebServer(tmp_path) as server:
        rows = [row for _, row in traced(hr.text_lines(f"{server.url}/a.txt?key=secret"))]
    assert rows[1] == {"file": f"{server.url}/a.txt?...", "line": 2, "offset": 4}


def test_an_indexed_job_computes_only_that_batch():
    seen = []
    data = hr.range(10**12).map(lambda n: seen.append(n) or n).batch(2)
    with hr.Loader(data, rank=0, world_size=4096, workers=0) as loader:
        first = 2 * (10**8 * 4096 + 4000)
        assert indices(loader.trace(10**8, rank=4000)) == seen == [first, first + 1]


def test_lanes_run_on_from_a_recent_step():
    seen = []
    data = hr.range(3000).filter(lambda n: seen.append(n) or True).batch(2)
    with hr.Loader(data, workers=0, lanes=1) as loader:
        batches = iter(loader)
        for _ in range(1000):
            next(batches)
        assert indices(loader.trace(1000)) == [2000, 2001]
        for _ in range(10):
            next(batches)
        seen.clear()
        assert indices(loader.trace(1005)) == [2010, 2011]
        assert min(seen) == 2000


@pytest.mark.parametrize("attempt", range(25))  # Either the loader or its worker may start first.
def test_lanes_compute_a_step_once_for_all_ranks(attempt):
    seen = []
    data = hr.range(64_000).filter(lambda n: seen.append(n) or True).batch(2)
    with hr.Loader(data, rank=0, world_size=32, workers=0, lanes=8, last_step="drop") as loader:
        rows = indices(loader.trace(5, rank=0))
        seen.clear()
        rows += [n for rank in range(1, 32) for n in indices(loader.trace(5, rank))]
    assert len(set(rows)) == 64
    assert not seen


@pytest.mark.parametrize("has_lanes", [False, True])
@pytest.mark.parametrize("is_served", [False, True])
def test_the_loader_stays_as_it_was(has_lanes, is_served, service):
    numbers = hr.range(60).shuffle()
    data = (numbers.filter(always) if has_lanes else numbers.map(int)).batch(3)
    options = {"service": service} if is_served else {"workers": 2}
    with hr.Loader(data, rank=1, world_size=2, **options) as loader:
        batches, taken = iter(loader), []
        for step in range(10):
            state, stats = loader.state_dict(), loader.stats()
            expected = indices(loader.trace(step))
            assert indices(loader.trace(step // 2)) == [*taken, expected][step // 2]
            assert loader.state_dict() == state
            assert loader.stats()["batches"] == stats["batches"] == step
            assert loader.stats()["buffered_bytes"] >= stats["buffered_bytes"]
            taken.append(next(batches).tolist())
            assert taken[-1] == expected
        assert not [*batches]
        assert indices(loader.trace(3)) == taken[3]  # Until the next pass begins.
        following = [batch.tolist() for batch in loader]
        assert indices(loader.trace(3)) == following[3] != taken[3]


def test_a_process_beside_a_coordinated_job_traces_it_unnoticed(service):
    data = hr.range(64).shuffle().skip_errors().batch(2)
    options = {"service": service, "world_size": 2, "coordinated": True}
    with hr.Loader(data, rank=0, **options) as zero, hr.Loader(data, rank=1, **options) as one:
        steps = zip(zero, one, strict=True)
        taken = [next(steps)]
        with hr.Loader(data, rank=0, **options) as tracer:
            rows = [indices(tracer.trace(5, rank)) for rank in range(2)]
        taken += steps
        assert rows == plain(taken[5])
        assert len(taken) == 16
        wait_until(lambda: zero.stats()["rank_wait_shares"].keys() == {0, 1})


def test_changed_code_is_traced_as_the_workers_run_it():
    limit = {"least": 0}
    data = hr.range(9).filter(lambda n: n >= limit["least"]).batch(2)
    with hr.Loader(data, workers=1, lanes=1) as loader:
        assert indices(loader.trace(0)) == plain([*loader])[0] == [0, 1]
        limit["least"] = 4
        assert indices(loader.trace(0)) == [0, 1]
        assert plain([*loader])[0] == indices(loader.trace(0)) == [4, 5]


def test_bad_arguments_are_refused_by_name():
    data = hr.range(12).batch(2)
    with hr.Loader(data, rank=0, world_size=2) as loader:
        with pytest.raises(hr.InvalidArgument, match="trace: step must be at least 0, not -1"):
            loader.trace(-1)
        with pytest.raises(hr.InvalidArgument, match="trace: rank must be at most 1, not 2"):
            loader.trace(0, rank=2)
        with pytest.raises(hr.InvalidType, match="trace: step must be an integer"):
            loader.trace("1")
    with pytest.raises(hr.Cancelled):
        loader.trace(0)
    with pytest.raises(hr.InvalidArgument, match="trace: an unordered job"):
        hr.Loader(data, ordered=False).trace(0)
