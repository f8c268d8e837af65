"""Which files a pattern names."""

import os
from pathlib import Path

import pytest

import headrace as hr
from headrace._storage import list_files


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)


def listed(pattern, extensions=(".jsonl",)):
    return list_files("source", pattern, extensions, None)


@pytest.fixture
def names(place):
    def match(*patterns, **options):
        files = listed([f"{place}/{pattern}" for pattern in patterns], **options)
        found = [file.path.removeprefix(f"{place}/") for file in files]
        assert [file.size for file in files] == [len(name.encode()) for name in found]
        return found

    return match


def test_globs_are_sorted_and_lists_keep_their_order(tmp_path, names):
    touch(
        tmp_path, "b.jsonl", "a.jsonl", "é x.jsonl", ".h.jsonl", "d/1.jsonl", "d/e/2.jsonl", "c.z"
    )
    assert names("*.jsonl") == ["a.jsonl", "b.jsonl", "é x.jsonl"]
    assert names("c.z", "[ab].jsonl") == ["c.z", "a.jsonl", "b.jsonl"]
    assert names("*/*.jsonl") == ["d/1.jsonl"]
    assert names("d/**/*.jsonl") == names("d/**") == ["d/1.jsonl", "d/e/2.jsonl"]
    assert names("**/e/*") == ["d/e/2.jsonl"]
    assert names(".*.jsonl") == [".h.jsonl"]


def test_braces_keep_their_order_and_name_what_is_missing(tmp_path, names):
    shards = [f"s-{i:03}.jsonl" for i in range(40)]
    touch(tmp_path, *shards, "val/0.jsonl", "train/0.jsonl")
    assert names("s-{000..039}.jsonl") == shards
    assert names("{val,train}/*") == ["val/0.jsonl", "train/0.jsonl"]
    with pytest.raises(hr.NotFound, match=r"^source: .*/s-040\.jsonl does not exist"):
        names("s-{000..041}.jsonl")
    with pytest.raises(hr.NotFound, match=r"nothing matches .*/test/\*"):
        names("{train,test}/*")
    with pytest.raises(hr.InvalidArgument, match="more than 1,000,000 names"):
        names("{0..99999999999}")


def test_a_folder_gives_its_data_and_not_what_lies_beside_it(tmp_path, names):
    data = ["A.JSONL", "_day=1/part-00000", "b.jsonl.GZ", "c.jsonl.zst", "train-00000-of-01024"]
    data += ["x.jsonl-00001-of-00010", "x.jsonl-00002-of-00010.gz"]
    beside = [
        "README.md",
        "LICENSE",
        "_SUCCESS",
        ".b.jsonl.crc",
        "b.jsonl.crc",
        "dataset_info.json",
    ]
    beside += [".cache/d.jsonl", "__MACOSX/e.jsonl"]
    touch(tmp_path / "d", *data, *beside)
    for name in data:
        touch(tmp_path, f"d/{name}")
    assert names("d") == names("d/") == names("d/*") == [f"d/{name}" for name in data]


@pytest.mark.parametrize(
    "doubtful",
    ["more.ndjson", "dataset_info.json", "_old.json", "x.csv-00000-of-00002", "_tmp/0.json"],
)
def test_what_might_be_data_is_not_passed_over_in_silence(tmp_path, doubtful):
    touch(tmp_path, "a.json", doubtful)
    with pytest.warns(RuntimeWarning, match=f"source: passed over {tmp_path}/{doubtful[:4]}"):
        assert [Path(file.path).name for file in listed(tmp_path, (".json",))] == ["a.json"]
    assert listed(tmp_path / doubtful)[0].path == str(tmp_path / doubtful)


def test_a_glob_takes_any_extension_but_no_readme(tmp_path, names):
    touch(tmp_path, "a.txt", "b.log", "README.txt")
    assert names("*") == ["a.txt", "b.log"]
    with pytest.warns(RuntimeWarning, match=r"passed over .*README\.txt"):
        assert names("*.txt") == ["a.txt"]


def test_a_folder_without_data_says_what_it_has(tmp_path, names):
    touch(tmp_path, "d/a.csv", "d/b.csv")
    with pytest.raises(hr.NotFound, match=r"no \.jsonl files in .*/d .*a\.csv and 1 more"):
        names("d")


def test_a_name_with_brackets_means_itself(tmp_path, names):
    touch(tmp_path, "a[1].jsonl", "a1.jsonl", "set [v2]/b.jsonl")
    assert names("a[1].jsonl") == ["a[1].jsonl"]
    assert names("set [v2]") == names("set [v2]/*.jsonl") == ["set [v2]/b.jsonl"]


def test_a_file_that_is_named_twice_is_read_once(tmp_path, names):
    touch(tmp_path, "a.jsonl", "b.jsonl")
    with pytest.warns(RuntimeWarning, match=r"named twice is read once.*b\.jsonl"):
        assert names("b.jsonl", "*.jsonl") == ["b.jsonl", "a.jsonl"]


def test_local_paths_come_in_many_forms(tmp_path, monkeypatch):
    folder = tmp_path / "é {a,b} [1]"
    touch(folder, "x.jsonl")
    path = folder / "x.jsonl"
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.chdir(folder)
    forms = [path, folder, "x.jsonl", ".", "*.jsonl", "?.jsonl", "~/x.jsonl", "~", path.as_uri()]
    for form in [*forms, f"file://{path}", (path,), folder.glob("*")]:
        assert [file.path for file in listed(form)] == [str(path)], form


def test_links_are_followed_once(tmp_path):
    touch(tmp_path, "v1/a.jsonl")
    (tmp_path / "v1" / "loop").symlink_to(tmp_path)
    assert len(listed(tmp_path)) == len(listed(tmp_path / "**" / "*.jsonl")) == 1
    (tmp_path / "latest").symlink_to("v1")
    with pytest.warns(RuntimeWarning, match="named twice"):
        assert len(listed(tmp_path)) == 1


def test_what_cannot_be_read_is_named(tmp_path):
    (tmp_path / "a.jsonl").symlink_to("nowhere")
    with pytest.raises(hr.NotFound, match=r"a\.jsonl is gone, or is a link to nothing"):
        listed(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(hr.DataError, match="pipe is not a regular file"):
        listed(tmp_path / "pipe")


@pytest.mark.parametrize(
    ("pattern", "error", "message"),
    [
        ({"a", "b"}, TypeError, "not set"),
        (7, TypeError, "not int"),
        (["a", None], TypeError, "not NoneType"),
        ([], ValueError, "is empty"),
        ("", ValueError, "is empty"),
        (Path("s3://bucket/x"), ValueError, "must be a string if it is a URL"),
        ("nosuch://a/b", ValueError, "Protocol not known"),
        ("simplecache::memory://a", ValueError, "chain of URLs"),
        ("/no/such/*.jsonl", FileNotFoundError, "nothing matches /no/such"),
    ],
)
def test_a_bad_pattern_is_refused(pattern, error, message):
    with pytest.raises(error, match=f"^source: .*{message}") as caught:
        listed(pattern)
    assert isinstance(caught.value, hr.Error)
