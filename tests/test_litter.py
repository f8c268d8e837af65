"""What lies among data, or in its place, and is none: one rule for all sources."""

import shutil

import pytest

import headrace as hr
from headrace._storage import list_files
from support import ROOT, picture, read
from test_webdataset import archived

FOLDERS = ["__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"]
FOLDERS += [".ipynb_checkpoints", ".Trash-1000", "__pycache__", "PaxHeaders.17"]
FILES = ["._1.png", ".DS_Store", "Thumbs.db", "Desktop.ini", "~$1.png", "1.png~"]
FILES += ["1.png:Zone.Identifier"]
DATA = ["_background_/1.png", "cat/1.png", "~/1.png"]
NAMES = sorted(
    DATA
    + [f"{above}{folder}/1.png" for folder in FOLDERS for above in ("", "cat/")]
    + [f"cat/{name}" for name in FILES]
)
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 999\n"


def write(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        picture(0, 4, 4).save(root / name, "PNG")


@pytest.mark.parametrize("pattern", ["", "*/*", "**"])
def test_folders_and_globs_pass_over_litter(tmp_path, place, pattern):
    write(tmp_path, [name for name in NAMES if name != DATA[0]])
    files = list_files("source", f"{place}/{pattern}", (".png",), None)
    assert [file.path.removeprefix(f"{place}/") for file in files] == DATA[1:]


def test_litter_is_no_class_and_no_image(tmp_path, place):
    write(tmp_path, NAMES)
    for pattern in None, "*":
        images = hr.image_folder(place, pattern=pattern)
        assert (images.classes, len(images)) == (["_background_", "cat", "~"], 3)


def test_litter_that_is_asked_for_is_read(tmp_path):
    write(tmp_path, NAMES)
    assert len(hr.image_folder(tmp_path, classes=["cat", "lost+found"])) == 2
    for pattern in "cat/*.png~", "@eaDir/*", "c*/@eaDir":
        assert len(list_files("source", tmp_path / pattern, (".png",), None)) == 1


@pytest.mark.parametrize("above", ["", "./", "home/.cache/"])
def test_litter_is_no_member_of_a_sample(tmp_path, above):
    (tmp_path / "a.tar").write_bytes(archived([(above + name, b"x") for name in NAMES]))
    keys = [(above + name).removeprefix("./").removesuffix(".png") for name in DATA]
    assert read(hr.webdataset(tmp_path / "a.tar")) == [{"__key__": k, "png": b"x"} for k in keys]


@pytest.mark.parametrize(
    "source",
    [
        hr.csv,
        hr.jsonl,
        hr.text_lines,
        hr.webdataset,
        hr.tfrecord,
        hr.npy,
        hr.parquet,
        hr.json,
        hr.arrow,
        hr.files,
    ],
)
def test_a_git_lfs_pointer_is_named_when_the_source_is_made(tmp_path, place, source):
    (tmp_path / "data").write_text(POINTER)
    with pytest.raises(hr.DataError, match="/data: it is a Git LFS pointer; run `git lfs pull`"):
        source(f"{place}/data")


@pytest.mark.parametrize("name", ["cat/1.png", "cat/bare"])
def test_pointers_for_images_are_named_when_the_source_is_made(tmp_path, name):
    write(tmp_path, DATA)
    (tmp_path / name).write_text(POINTER)
    with pytest.raises(hr.DataError, match=f"{name}: it is a Git LFS pointer"):
        hr.image_folder(tmp_path)


@pytest.mark.parametrize("name", ["index.json", "shard.00000.mds", "uint16.bin", "uint16.idx"])
def test_a_pointer_for_one_part_of_a_dataset_is_named(tmp_path, name):
    for folder in "mds/rich", "megatron":
        shutil.copytree(ROOT / "tests/fixtures" / folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_text(POINTER)
    with pytest.raises(hr.DataError, match=f"{name}: it is a Git LFS pointer"):
        hr.mds(tmp_path, fields=["str"])
        hr.tokens(tmp_path / "uint16.bin", length=4)


def test_a_pointer_with_extensions_is_named_when_it_is_read(tmp_path):
    (tmp_path / "a.txt").write_text(POINTER.replace("oid", f"ext-0-x sha256:{'1' * 64}\noid"))
    with pytest.raises(hr.DataError, match="Git LFS"):
        read(hr.text_lines(tmp_path / "a.txt").skip_errors())
