"""The source `files`."""

import os

import pytest

import headrace as hr
from storage_servers import WebServer
from support import picture, read

CONTENTS = {"a.wav": b"\0\xff", "b": b"", "sub/c é.txt.gz": b"not unpacked"}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "sub").mkdir()
    for name, content in (CONTENTS | {".DS_Store": b"litter"}).items():
        (tmp_path / name).write_bytes(content)
    return tmp_path


def expected(root):
    return [{"path": f"{root}/{name}", "bytes": content} for name, content in CONTENTS.items()]


def test_a_folder_gives_files_of_any_kind_as_they_are(folder):
    dataset = hr.files(folder)
    assert read(dataset) == expected(folder)
    assert len(dataset) == 3 and dataset[-1] == expected(folder)[-1]
    assert read(hr.files(folder / "**/*.gz")) == expected(folder)[2:]


def test_images_are_decoded_from_the_bytes(tmp_path):
    picture(0, 4, 6).save(tmp_path / "a.png")
    assert hr.files(tmp_path).decode_image("bytes")[0]["bytes"].shape == (4, 6, 3)


def test_urls_and_local_files_together(folder, service):
    with WebServer(folder) as web:
        dataset = hr.files([f"{web.url}/{{a.wav,b}}", folder / "sub"])
        assert read(dataset, service=service) == expected(web.url)[:2] + expected(folder)[2:]
        (folder / "a.wav").write_bytes(b"other")
        with pytest.raises(hr.FailedPrecondition, match=r"a\.wav has changed"):
            dataset[0]


@pytest.mark.parametrize("change", [os.unlink, lambda path: path.write_bytes(b"longer")])
def test_a_file_that_changes_is_named_and_never_skipped(folder, change):
    dataset = hr.files(folder)
    change(folder / "a.wav")
    with pytest.raises(hr.Error, match=r"files: .*a\.wav"):
        read(dataset.skip_errors())


def test_a_file_that_is_too_large_is_a_bad_sample(folder):
    os.truncate(folder / "b", 2**30 + 1)
    with pytest.raises(hr.DataError, match="/b is larger than 1 GiB"):
        hr.files(folder)[1]
    assert read(hr.files(folder).skip_errors()) == expected(folder)[::2]


def test_an_empty_folder_is_an_error(tmp_path):
    with pytest.raises(hr.NotFound, match=f"files: there are no files in {tmp_path}"):
        hr.files(tmp_path)


def test_a_state_resumes_only_on_the_same_files(folder):
    with hr.Loader(hr.files(folder)) as loader:
        next(iter(loader))
        state = loader.state_dict()
    (folder / "a.wav").write_bytes(b"ab")
    with pytest.raises(hr.InvalidArgument, match=r"a\.wav has changed"):
        hr.Loader(hr.files(folder)).load_state_dict(state)
    (folder / "a.wav").rename(folder / "a2.wav")
    with pytest.raises(hr.InvalidArgument, match="file list differs"):
        hr.Loader(hr.files(folder)).load_state_dict(state)
