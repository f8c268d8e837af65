"""The image source and stages, against Pillow."""

import io
import os

import numpy as np
import pytest
from PIL import Image

import headrace as hr
from support import picture, read

BILINEAR = Image.Resampling.BILINEAR


def encode(image, format="JPEG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def decoded(data):
    return hr.from_arrays([data]).decode_image()


def difference(ours, theirs):
    theirs = np.asarray(theirs)
    assert ours.shape == theirs.shape
    return np.abs(ours.astype(int) - theirs).max()


@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [
        ("RGB", "JPEG", {}),
        ("RGB", "JPEG", {"subsampling": 0}),
        ("RGB", "JPEG", {"progressive": True}),
        ("L", "JPEG", {}),
        ("CMYK", "JPEG", {}),
        *((mode, "PNG", {}) for mode in ("RGB", "RGBA", "P", "L", "LA", "1")),
        ("RGB", "WEBP", {}),
        ("RGBA", "WEBP", {"lossless": True}),
    ],
)
def test_decoding_matches_pillow(mode, format, options):
    data = encode(picture(0, 67, 101).convert(mode), format, **options)
    reference = Image.open(io.BytesIO(data))
    assert difference(read(decoded(data))[0], reference.convert("RGB")) <= 1
    [gray] = read(hr.from_arrays([data]).decode_image(channels=1))
    assert difference(gray[..., 0], reference.convert("L")) <= 1


@pytest.mark.parametrize("size", [(224, 224), (17, 300), (375, 500), (800, 31), (1, 1)])
def test_resize_matches_pillow(size):
    data = encode(picture(1, 375, 500))
    expected = Image.open(io.BytesIO(data)).resize(size[::-1], BILINEAR)
    assert difference(read(decoded(data).resize(None, size))[0], expected) <= 1


def test_the_usual_evaluation_transform_matches_pillow():
    data = encode(picture(2, 375, 500))
    expected = Image.open(io.BytesIO(data)).resize((341, 256), BILINEAR).crop((58, 16, 282, 240))
    [ours] = read(decoded(data).resize(None, 256).center_crop(None, 224))
    assert difference(ours, expected) <= 1


def test_center_crop_pads_a_small_image_with_black():
    [ours] = read(hr.from_arrays(np.full((1, 2, 6), 9, np.uint8)).center_crop(None, 4))
    assert ours.tolist() == [[0] * 4, [9] * 4, [9] * 4, [0] * 4]


def test_random_resized_crop_is_pillows_resize_of_some_box():
    data = encode(picture(3, 40, 48))
    image = Image.open(io.BytesIO(data))
    boxes = {
        (x, y): image.crop((x, y, x + 24, y + 24)).resize((16, 16), BILINEAR)
        for x in range(25)
        for y in range(17)
    }
    dataset = decoded(data).random_resized_crop(None, 16, scale=(0.3, 0.3), ratio=(1, 1))
    corners = set()
    for ours in read(dataset.repeat(12)):
        [corner] = [at for at, box in boxes.items() if difference(ours, box) <= 1]
        corners.add(corner)
    assert len(corners) > 8


def test_random_flip_mirrors_about_as_often_as_asked():
    rows = read(hr.from_arrays(np.uint8([[[1, 2, 3]]])).random_flip(p=0.25).repeat(1000))
    assert {tuple(row[0]) for row in rows} == {(1, 2, 3), (3, 2, 1)}
    assert 200 < sum(row[0, 0] == 3 for row in rows) < 300


@pytest.mark.parametrize("channels_first", [False, True])
def test_normalize_follows_its_formula(channels_first):
    pixels = np.asarray(picture(4, 9, 13))
    mean, std = (0.1, 0.2, 0.3), (0.5, 0.6, 0.7)
    dataset = hr.from_arrays(pixels[None]).normalize(None, mean, std, channels_first=channels_first)
    [ours] = read(dataset)
    expected = (pixels / 255 - mean) / std
    assert ours.dtype == np.float32
    np.testing.assert_allclose(
        ours, expected.transpose(2, 0, 1) if channels_first else expected, atol=1e-5
    )


def test_native_stages_follow_python_ones(service):
    data = encode(picture(5, 30, 30))
    dataset = hr.range(4).map(lambda i: (data, i)).decode_image(0).resize(0, (8, 8)).batch(4)
    [(pixels, labels)] = read(dataset, service=service)
    assert labels.tolist() == [0, 1, 2, 3]
    assert difference(pixels[3], Image.open(io.BytesIO(data)).resize((8, 8), BILINEAR)) <= 1


def test_image_folder_labels_by_sorted_subfolder(tmp_path):
    files = ["b/2.JPG", "b/deep/1.png", "a é/3.jpeg", "b/notes.txt", "b/._2.JPG", ".git/4.jpg"]
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "b" / "loop").symlink_to(tmp_path)

    def listed(**options):
        return [
            (s["image"].decode(), s["label"]) for s in read(hr.image_folder(tmp_path, **options))
        ]

    assert hr.image_folder(tmp_path).shuffle().classes == ["a é", "b"]
    assert listed() == [("a é/3.jpeg", 0), ("b/2.JPG", 1), ("b/deep/1.png", 1)]
    assert listed(classes=["absent", "a é"]) == [("a é/3.jpeg", 1)]
    assert listed(pattern="*.txt") == [("b/notes.txt", 1)]


def test_images_of_other_formats_are_not_passed_over_in_silence(tmp_path):
    for name in ("a.jpg", "b.HEIC", "c.heic"):
        (tmp_path / name).touch()
    with pytest.warns(RuntimeWarning, match=r"passed over 2 images, such as b\.HEIC"):
        hr.image_folder(tmp_path)


def test_a_folder_without_subfolders_is_one_class(tmp_path):
    (tmp_path / os.fsdecode(b"latin-\xe9.jpg")).write_bytes(b"x")
    assert read(hr.image_folder(tmp_path)) == [{"image": b"x", "label": 0}]


def test_a_relative_folder_resolves_on_the_trainer(images, monkeypatch, service):
    monkeypatch.chdir(images.parent)
    dataset = hr.image_folder(images.name)
    monkeypatch.chdir("/")
    assert len(read(dataset, service=service)) == 30


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "empty"),
        (lambda data: b"<html>not found</html>", "not a JPEG, PNG, WebP"),
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: encode(picture(0, 9, 9), "JPEG2000"), "JPEG 2000"),
    ],
)
def test_an_unreadable_image_is_named_at_its_own_step(tmp_path, damage, cause):
    data = encode(picture(6, 64, 64))
    for i in range(8):
        (tmp_path / f"{i}.jpg").write_bytes(damage(data) if i == 5 else data)
    dataset = hr.image_folder(tmp_path).decode_image("image").center_crop("image", 8).batch(2)
    with hr.Loader(dataset) as loader:
        with pytest.raises(hr.DataError, match=rf"sample 5 \({tmp_path}/5\.jpg\).*{cause}"):
            list(loader)
        assert loader.step == 2


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        (lambda d: d.decode_image("img"), r"no field \['img'\].*keys \['image'\], \['label'\]"),
        (lambda d: d.resize("image", 8), r"call decode_image\(\) first"),
        (lambda d: d.decode_image("image").batch(2), r"000\.jpg\) but uint8\[93, 148, 3\].*001"),
        (lambda d: d.decode_image("image", max_pixels=100), r"000\.jpg.*100"),
    ],
)
def test_stages_that_do_not_fit_the_samples_say_why(images, stages, message):
    with pytest.raises(hr.DataError, match=message):
        read(stages(hr.image_folder(images)))
