"""Damaged images: which are read, and how they are counted."""

import io
import itertools
import random

import numpy as np
import pytest
from PIL import Image

import headrace as hr
from image_files import kinds, saved
from support import picture, read
from test_check import check, tar
from test_image_kinds import decode
from test_images import difference

PHOTO = picture(0, 120, 160)
JPEG = saved(PHOTO, "JPEG", quality=95)  # Large enough for our own Huffman decoder.
RESTARTS = saved(PHOTO, "JPEG", quality=95, restart_marker_rows=1)
END = b"\xff\xd9"
DAMAGED = {
    "padding for the end marker": JPEG[:-2] + bytes(64),
    "last blocks missing": JPEG[:-40] + END,
    "half missing": JPEG[: len(JPEG) // 2] + END,
    "a marker in the data": JPEG[:3000] + b"\xff\xd3" + JPEG[3002:],
    "a restart marker lost": RESTARTS.replace(b"\xff\xd2", b"", 1),
    "progressive, last blocks missing": saved(PHOTO, "JPEG", progressive=True)[:-40] + END,
}


@pytest.mark.parametrize("kind", DAMAGED)
def test_a_jpeg_that_pillow_reads_is_read_counted_and_logged(kind, caplog):
    data = DAMAGED[kind]
    with hr.Loader(decode([JPEG, data])) as loader:
        assert difference(list(loader)[1], Image.open(io.BytesIO(data))) <= 1
        assert loader.stats()["damaged"] == 1
    assert "read a damaged file: sample 1: damaged" in caplog.text
    assert "read 1 damaged files in epoch 0" in caplog.text
    with pytest.raises(hr.DataError, match=r"sample 0.*damaged.*JPEG"):
        read(decode([data], strict=True).center_crop(None, 1))


def test_a_jpeg_may_lack_its_end_marker_but_no_data():
    assert np.array_equal(*read(decode([JPEG, JPEG[:-2]])))
    for data in JPEG[:-4], RESTARTS[: RESTARTS.rindex(b"\xff\xd6")], JPEG[:-40]:
        with pytest.raises(hr.DataError, match="truncated"):
            read(decode([data]).center_crop(None, 1))


def harmed(data, rng):
    at = rng.randrange(len(data) if rng.random() < 0.8 else min(len(data), 200))
    return rng.choice(
        [
            data[:at],
            data[:at] + END,
            data[:at] + bytes(len(data) - at),
            data[:at] + data[at + rng.randint(1, 300) :],
            data[:at] + rng.randbytes(4) + data[at + 4 :],
            data[:at] + bytes([255, rng.randrange(256)]) + data[at:],
        ]
    )


@pytest.mark.parametrize("strict", [False, True])
def test_a_crop_never_decides_whether_a_file_is_accepted(strict):
    rng = random.Random(0)
    jpegs = [
        JPEG,
        RESTARTS,
        saved(PHOTO, "JPEG", progressive=True),
        saved(PHOTO, "JPEG", quality=5),
    ]
    others = [*kinds(37, 53).values(), saved(PHOTO, "PNG"), saved(PHOTO, "WEBP")]
    files = [harmed(data, rng) for data in jpegs * 100 + others * 6]
    dataset = hr.from_arrays({"image": files, "n": np.arange(len(files))})
    dataset = dataset.decode_image("image", strict=strict, max_pixels=2**18)

    def outcomes(cropped):
        return {int(sample["n"]): sample["image"] for sample in read(cropped.skip_errors(1))}

    def cropped(whole, seed):
        for _ in range(seed):  # A stage's place keys its randomness.
            whole = whole.random_flip("image", p=0)
        return whole.random_resized_crop("image", 8, scale=(0.001, 0.3))

    whole = outcomes(dataset)
    assert 50 < len(whole) < len(files) - 50
    for seed in range(1, 4):
        fused = outcomes(cropped(dataset, seed))
        assert fused.keys() == whole.keys(), seed
        apart = outcomes(cropped(dataset.map(dict), seed - 1))
        assert [n for n in whole if not np.array_equal(fused[n], apart[n])] == [], seed


def test_no_damaged_jpeg_that_pillow_reads_is_refused():
    rng = random.Random(1)
    files = []
    for data in [JPEG, RESTARTS, saved(PHOTO, "JPEG", progressive=True)] * 100:
        start = data.index(b"\xff\xda") + 14
        data = data[:start] + harmed(data[start:], rng)
        try:
            Image.open(io.BytesIO(data)).load()
        except OSError:
            continue
        files.append(data)
    assert len(read(decode(files))) == len(files) > 100


def photos():
    """Every fifth of 61 is damaged."""
    small = saved(picture(0, 16, 16), "JPEG")
    files = [small if n % 5 else small[:-2] for n in range(61)]
    return decode(files).resize(None, 4)


@pytest.mark.parametrize(
    "stages",
    [
        lambda d: d.shuffle().batch(4),
        lambda d: d.batch(4, "pad"),
        lambda d: d.filter(lambda _: True).batch(4),
        lambda d: d.flat_map(lambda x: [x, x]).shuffle(window=7).batch(4).map(np.negative),
    ],
    ids=["indexed", "padded", "lanes", "expanded"],
)
@pytest.mark.parametrize("share", [False, True])
def test_each_damaged_file_is_counted_by_one_rank(service, stages, share):
    counts = []
    for rank in range(3):
        options = {"rank": rank, "world_size": 3, "service": service, "share": share}
        with hr.Loader(stages(photos()), lanes=2, **options) as loader:
            for _ in range(2):
                assert [loader.num_valid for _ in loader]
            counts.append(loader.stats()["damaged"])
    assert sum(counts) == 2 * 13


@pytest.mark.parametrize("lanes", [False, True])
def test_a_lost_worker_changes_no_count(cluster, lanes):
    cluster.start(workers=2)
    dataset = photos().repeat(20)
    dataset = dataset.skip_errors().shuffle(window=9) if lanes else dataset
    with cluster.loader(dataset.batch(4), memory=1) as loader:
        batches = iter(loader)
        first = list(itertools.islice(batches, 50))
        cluster.workers[0].kill()
        assert sum(map(len, [*first, *batches])) == 20 * 61
        assert loader.stats()["damaged"] == 20 * 13


def test_check_lists_them_apart_from_bad_ones(tmp_path):
    for name, data in kinds(7, 10).items():
        (tmp_path / f"{name}.{name.split()[0]}").write_bytes(data)
    (tmp_path / "a.jpg").write_bytes(DAMAGED["last blocks missing"])
    (tmp_path / "b.tar").write_bytes(tar({"0.jpg": JPEG, "1.jpg": JPEG[:-2]}))
    result = check(tmp_path)
    assert result.returncode == 0, result.stdout
    assert f"image: {len([*tmp_path.iterdir()]) - 1} files" in result.stdout
    assert "2 damaged but readable images:" in result.stdout
    assert "a.jpg: damaged JPEG: Corrupt JPEG data" in result.stdout
    assert "b.tar, sample 2, 1.jpg: damaged or truncated JPEG" in result.stdout
    (tmp_path / "c.bmp").write_bytes(saved(PHOTO, "BMP")[:-9])
    assert "c.bmp: decode_image: truncated BMP" in check(tmp_path / "c.bmp").stdout
