"""The settings of the disk cache, and its default folder."""

import os

import pytest

import headrace as hr
from headrace import _core


def test_the_default_folder_follows_the_environment(monkeypatch, tmp_path):
    def folder():
        return os.fsdecode(_core.CacheOptions().folder)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.setenv("XDG_CACHE_HOME", "/caches")
    monkeypatch.setenv("HEADRACE_CACHE_DIR", "here")
    assert folder() == str(tmp_path / "here")
    monkeypatch.setenv("HEADRACE_CACHE_DIR", "")
    assert folder() == "/caches/headrace"
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert folder() == "/home/me/.cache/headrace"
    assert not _core.CacheOptions().keeps_remote


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"cache_dir": ""}, "cache_dir must be a folder on this machine"),
        ({"cache_dir": "s3://bucket/cache"}, "cache_dir must be a folder on this machine"),
        ({"cache_dir": True}, "cache_dir must be a path"),
        ({"cache_size": 0}, "cache_size must be at least 1"),
        ({"cache_size": "much"}, "cache_size must be a size"),
    ],
)
def test_bad_settings_are_refused_by_name(options, words):
    with pytest.raises(hr.Error, match=words):
        hr.Loader(hr.range(3), **options)


@pytest.mark.parametrize("workers", [0, 1])
def test_the_settings_are_no_part_of_a_state(tmp_path, workers):
    dataset = hr.range(6).shuffle().map(abs)
    with hr.Loader(dataset, workers=workers, cache_dir=tmp_path, cache_size="1GB") as cached:
        batches = iter(cached)
        next(batches)
        state, rest = cached.state_dict(), list(batches)
    with hr.Loader(dataset, workers=workers) as plain:
        plain.load_state_dict(state)
        assert list(plain) == rest
