"""Which files image_folder takes, and in which order."""

import io
import os

import pytest

import headrace as hr
from support import picture, read


def encoded(kind):
    file = io.BytesIO()
    picture(0, 8, 8).save(file, kind)
    return file.getvalue()


def write(root, contents):
    for name, data in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)


def test_a_file_without_an_extension_is_told_by_its_content(tmp_path):
    jpeg = encoded("JPEG")
    images = {"a/1": jpeg, "a/2": encoded("PNG"), "a/3": encoded("WEBP")}
    images |= {"a/4.jpe": jpeg + b"4", "a/5.JFIF": jpeg + b"5"}
    others = {"a/LICENSE": b"text", "a/empty": b"", "a/.6": jpeg, "a/7.bak": jpeg}
    write(tmp_path, images | others | {"a/sound": b"RIFF1234WAVE"})
    os.mkfifo(tmp_path / "a" / "pipe")
    assert [sample["image"] for sample in read(hr.image_folder(tmp_path))] == [*images.values()]
    (tmp_path / "a" / "link").symlink_to("nowhere")
    with pytest.raises(hr.NotFound, match="link is gone, or is a link to nothing"):
        hr.image_folder(tmp_path)


def test_an_image_of_another_format_gets_a_warning(tmp_path):
    write(tmp_path, {"a/1.jpg": b"", "a/2": b"\0\0\0\x18ftypheic", "a/3.HEIC": b""})
    with pytest.warns(RuntimeWarning, match="passed over 2 images, such as 2"):
        hr.image_folder(tmp_path)


def test_labels_and_order_are_those_of_torchvision(tmp_path):
    # A folder's files precede its subfolders, which are sorted by their whole paths.
    names = ["B/Z.PNG", "B/a.png", "a/z.jpg", "a/x/1.jpg", "a/x y/1.jpg", "a/x/deep/1.jpg"]
    names += ["a b/10.jpg", "a b/9.jpg", "é/é.jpeg"]
    write(tmp_path, {name: name.encode() for name in reversed(names)})
    dataset = hr.image_folder(tmp_path.as_uri())
    assert dataset.classes == ["B", "a", "a b", "é"]
    samples = [(sample["image"].decode(), sample["label"]) for sample in read(dataset)]
    assert samples == list(zip(names, [0, 0, 1, 1, 1, 1, 2, 2, 3], strict=True))
