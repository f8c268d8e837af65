"""Sound and video files that samples name by their paths."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import headrace as hr
from audio_files import decoded, sound_file
from support import read
from video_files import encode

SOUND = sound_file("flac")
STAGES = {
    "sound": lambda rows, field, **options: rows.decode_audio(field, 16000, **options),
    "video": lambda rows, field, **options: rows.decode_video(field, 2, start=0, **options),
}
FILES = {
    "sound": (SOUND, sound_file("wav", 0.5)),
    "video": (encode(), encode(count=5, seed=1)),
}


def manifest(folder, *paths):
    (folder / "rows.jsonl").write_text("".join(json.dumps({"x": each}) + "\n" for each in paths))
    return hr.jsonl(folder / "rows.jsonl")


@pytest.mark.parametrize("kind", STAGES)
def test_a_relative_path_starts_at_the_root(kind, tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a").write_bytes(FILES[kind][0])
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    paths = ["a", str(tmp_path / "data/a"), "~/data/a"]
    rows = STAGES[kind](manifest(tmp_path, *paths), "x", root="data", into="y")
    monkeypatch.chdir("/")
    expected = STAGES[kind](hr.from_arrays([FILES[kind][0]]), None)[0]
    samples = list(hr.Loader(rows, workers=1))
    assert [each["x"] for each in samples] == paths
    assert all(np.array_equal(each["y"], expected) for each in samples)


def test_the_forms_of_a_sounds_path(tmp_path):
    (tmp_path / "a").write_bytes(SOUND)
    expected = decoded(SOUND)["audio"]
    for file in [
        "a",
        Path("a"),
        {"bytes": None, "path": "a"},
        {"bytes": SOUND, "path": "b"},
        SOUND,
    ]:
        for sample, field in [({"x": file}, "x"), ((7, file), 1)]:
            rows = hr.from_indexable([sample]).decode_audio(field, 16000, root=tmp_path)
            assert type(rows[0]) is type(sample)
            assert np.array_equal(rows[0][field], expected)
    alone = hr.from_arrays(["a"])
    assert np.array_equal(alone.decode_audio(None, 16000, root=tmp_path)[0], expected)
    assert np.array_equal(alone.decode_audio(root=tmp_path, into="y")[0]["y"], expected)
    with pytest.raises(hr.DataError, match=r"a: expected the bytes .* pass root="):
        read(alone.decode_audio(None, 16000))
    with pytest.raises(hr.InvalidArgument, match="root must be a local folder"):
        alone.decode_audio(None, 16000, root="s3://bucket")


def test_reading_a_second_sound_keeps_the_rate_of_the_first(tmp_path):
    (tmp_path / "a").write_bytes(SOUND)
    pairs = hr.from_arrays({"noisy": ["a"], "clean": ["a"]})
    for field in ("noisy", "clean"):
        pairs = pairs.decode_audio(field, 16000, root=tmp_path)
    assert pairs.log_mel("noisy")[0]["noisy"].shape == (80, 101)


@pytest.mark.parametrize("bad", ["absent.x", "empty.x"])
@pytest.mark.parametrize("kind", STAGES)
def test_a_bad_path_is_named_and_can_be_skipped(kind, bad, tmp_path):
    (tmp_path / "a").write_bytes(FILES[kind][0])
    (tmp_path / "empty.x").touch()
    rows = STAGES[kind](manifest(tmp_path, "a", bad), "x", root=tmp_path)
    with pytest.raises(hr.DataError, match=f"line 2.*{bad}: "):
        list(hr.Loader(rows, workers=0))
    assert len(list(hr.Loader(rows.skip_errors(), workers=0))) == 1


@pytest.mark.parametrize("kind", STAGES)
def test_a_bad_file_in_a_tar_or_a_column_is_named(kind, tmp_path):
    (tmp_path / "empty").touch()
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(tmp_path / "empty", "take7.x")
    column = hr.from_indexable([{"x": {"bytes": b"", "path": "take7"}}])
    for rows in (hr.webdataset(tmp_path / "a.tar"), column):
        with pytest.raises(hr.DataError, match=r"take7: .*empty"):
            list(hr.Loader(STAGES[kind](rows, "x"), workers=0))


@pytest.mark.parametrize("kind", STAGES)
def test_a_cache_notices_that_a_listed_file_has_changed(kind, tmp_path):
    (tmp_path / "data").mkdir()
    rows = manifest(tmp_path, str(tmp_path / "data/a"))
    rows = STAGES[kind](rows, "x", root="/" if kind == "sound" else None)
    for file in FILES[kind]:
        (tmp_path / "data/a").write_bytes(file)
        for _ in range(2):
            [sample] = hr.Loader(rows.cache(tmp_path / "cache"), workers=0)
            assert np.array_equal(sample["x"], STAGES[kind](hr.from_arrays([file]), None)[0])
    assert len([*(tmp_path / "cache").iterdir()]) == 2
