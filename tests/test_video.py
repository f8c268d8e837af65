"""decode_video: which frames it takes, their colours, and what it refuses."""

import io
import os
import random
import struct
import sys

import av
import numpy as np
import pytest

import headrace as hr
from video_files import decode_whole, encode, exact_rgb, pictures

SHORT_GOPS = {"x264-params": "keyint=10", "preset": "veryfast"}
MP4 = encode(options=SHORT_GOPS)  # 40 frames, at 25 a second.
MKV = encode("matroska", options=SHORT_GOPS)


def decode(file, frames=2, copies=1, sample=None, **settings):
    items = hr.from_indexable([{"video": file, **(sample or {})}] * copies)
    dataset = items.decode_video("video", frames, indices_into="indices", **settings)
    return list(hr.Loader(dataset, workers=0, seed=1))


def first_frame(file):
    return decode(file, 1, start=0)[0]["video"][0]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"start": 5, "stride": 3}, [5, 8, 11, 14]),
        ({"start": "middle", "stride": 3}, [15, 18, 21, 24]),
        ({"start": 1.0, "start_unit": "seconds"}, [25, 26, 27, 28]),
        ({"start": "at", "sample": {"at": np.int32(7)}}, [7, 8, 9, 10]),
        ({"start": "at", "start_unit": "seconds", "sample": {"at": 0.21}}, [5, 6, 7, 8]),
        ({"start": 2, "fps": 10}, [2, 4, 7, 9]),
        ({"start": 0, "fps": 50}, [0, 0, 1, 1]),
        ({"start": "middle", "spread": True}, [5, 15, 25, 35]),
        ({"stride": 15, "too_short": "repeat_last"}, [0, 15, 30, 39]),
        ({"start": 38, "too_short": "loop"}, [38, 39, 0, 1]),
        ({"fps": 1, "too_short": "loop"}, [0, 25, 10, 35]),
    ],
)
def test_the_frames_that_are_chosen(settings, expected):
    whole = decode(MP4, 40)[0]["video"]
    (sample,) = decode(MP4, 4, **settings)
    assert sample["indices"].tolist() == expected
    assert np.array_equal(sample["video"], whole[expected])


def test_a_rate_goes_by_the_frames_own_times():
    uneven = encode("matroska", count=8, ticks=[0, 1, 2, 6, 7, 8, 12, 13], rate=30)
    assert decode(uneven, 7, fps=15, start=0)[0]["indices"].tolist() == [0, 2, 2, 3, 5, 5, 6]


@pytest.mark.parametrize("settings", [{"stride": 35}, {"fps": 25 / 35}])
def test_each_start_that_fits_is_as_likely(settings):
    counts = np.bincount([s["indices"][0] for s in decode(MP4, 2, copies=150, **settings)])
    assert len(counts) == 5
    assert counts.min() > 15


def test_spread_frames_are_drawn_from_their_own_parts():
    indices = np.stack([s["indices"] for s in decode(MP4, 10, copies=40, spread=True)])
    assert (indices // 4 == np.arange(10)).all()
    assert set(indices.flat) == set(range(40))


@pytest.mark.parametrize(
    ("pix_fmt", "colorspace", "color_range", "width"),
    [
        ("yuv420p", 2, 0, 70),
        ("yuv420p", 1, 1, 70),
        ("yuv420p", 1, 2, 71),
        ("yuv422p", 6, 2, 14),
        ("yuv444p", 1, 1, 71),
        ("yuv410p", 5, 1, 64),
        ("yuv420p10le", 9, 1, 70),
        ("yuv444p12le", 1, 2, 70),
    ],
)
def test_colours_follow_the_files_matrix_and_range(pix_fmt, colorspace, color_range, width):
    tags = {"colorspace": colorspace, "color_range": color_range}
    data = encode("matroska", "ffv1", 1, size=(24, width), pix_fmt=pix_fmt, **tags)
    (frame,) = decode_whole(data)
    assert (frame.colorspace, frame.color_range) == (colorspace, color_range)
    assert np.abs(first_frame(data) - exact_rgb(frame)).max() < 0.7


@pytest.mark.parametrize(
    ("codec", "pix_fmt"), [("ffv1", "bgr0"), ("ffv1", "gray"), ("rawvideo", "yuyv422")]
)
def test_other_layouts_of_samples(codec, pix_fmt):
    data = encode("avi", codec, 1, pix_fmt=pix_fmt)
    expected = decode_whole(data)[0].to_ndarray(format="rgb24")
    assert np.abs(first_frame(data).astype(int) - expected).max() <= 3


@pytest.mark.parametrize("mirrors", [False, True])
@pytest.mark.parametrize("turns", [0, 1, 2, 3])
def test_a_phones_video_is_upright(turns, mirrors):
    data = encode(
        codec="libx264rgb",
        count=2,
        options={"qp": "0"},
        pix_fmt="rgb24",
        rotation=(90 * turns, mirrors),
    )
    expected = np.rot90(pictures(1)[0], turns)
    assert np.array_equal(first_frame(data), expected[:, ::-1] if mirrors else expected)


def test_a_field_holds_bytes_or_a_path(tmp_path):
    (path := tmp_path / "a.mkv").write_bytes(MKV)
    expected = first_frame(MKV)
    for file in (path, str(path), {"bytes": None, "path": str(path)}, {"bytes": MKV, "path": "x"}):
        assert np.array_equal(first_frame(file), expected)
    path.write_bytes(other := encode("matroska", count=7, seed=1))  # Its index is not kept.
    assert np.array_equal(decode(str(path), 7)[0]["video"], decode(other, 7)[0]["video"])


def test_a_recipe_is_the_same_on_any_workers_and_apart(tmp_path):
    for number in range(6):
        (tmp_path / f"{number}.mp4").write_bytes(encode(count=20, options=SHORT_GOPS, seed=number))
    clips = hr.files(tmp_path).shuffle().decode_video("bytes", 4, stride=2)

    def finished(dataset):
        cropped = dataset.random_resized_crop("bytes", 16).random_flip("bytes")
        return cropped.normalize("bytes", 0.5, 0.25, channels_first=True).batch(2)

    def read(dataset, **settings):
        return np.stack([batch["bytes"] for batch in hr.Loader(dataset, seed=3, **settings)])

    expected = read(finished(clips), workers=0)
    assert expected.shape == (3, 2, 4, 3, 16, 16)
    assert np.array_equal(read(finished(clips), workers=3), expected)
    # A stage between them keeps the crop from being fused. The other takes its place in the keys.
    apart = read(finished(clips.map(dict)), workers=2)
    assert np.array_equal(apart, read(finished(clips.decode_video("path", 1, into="x")), workers=0))


def sound_only():
    with av.open(file := io.BytesIO(), "w", "matroska") as output:
        stream = output.add_stream("pcm_s16le", 8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), "s16", "mono")
        frame.sample_rate = 8000
        output.mux(stream.encode(frame))
    return file.getvalue()


def patched(data, marker, distance, new):
    place = data.rindex(marker) + len(marker) + distance
    return data[:place] + new + data[place + len(new) :]


def half(data):
    return data[: len(data) // 2 | 1]


BAD_FILES = {
    "empty": (lambda: b"", "the file is empty"),
    "text": (lambda: b"<html>Not found</html>" * 9, "is not MP4"),
    "sound": (sound_only, "no video stream"),
    "half-mp4": (lambda: half(MP4), "truncated"),
    "half-mkv": (lambda: half(MKV), "truncated"),
    "half-avi": (lambda: half(encode("avi", "mpeg4")), "truncated"),
    "half-ts": (lambda: half(encode("mpegts")), "truncated"),
    "short": (lambda: encode(count=9), "30 frames does not fit: the video has 9 frames.*too_short"),
    "resized": (
        lambda: encode("mpegts", count=15) + encode("mpegts", count=15, size=(32, 32)),
        "size changes from 64 by 48 to 32 by 32",
    ),
    "hours": (
        lambda: patched(MKV, b"\x44\x89\x88", 0, struct.pack(">d", 36e8)),
        "claims 3,600,000 s, but it holds 1.6 s",
    ),
    "frames": (
        lambda: patched(MP4, b"stsz", 4, struct.pack(">II", 9, 10**8)),
        "claims 100,000,000 frames",
    ),
    "gigapixels": (
        lambda: patched(MP4, b"avc1", 24, struct.pack(">HH", 60_000, 60_000)),
        "60000 by 60000.*max_pixels",
    ),
    "scrambled": (lambda: patched(MP4, b"mdat", 1500, bytes(range(256)) * 4), "damaged"),
}


@pytest.mark.parametrize("kind", BAD_FILES)
def test_a_bad_file_is_named_and_can_be_skipped(kind, tmp_path, capfd):
    make, message = BAD_FILES[kind]
    (tmp_path / "bad.mp4").write_bytes(make())
    (tmp_path / "good.mp4").write_bytes(MP4)
    capfd.readouterr()
    paths = hr.from_indexable([{"bytes": str(path)} for path in sorted(tmp_path.glob("*.mp4"))])
    for source in (hr.files(tmp_path / "*.mp4"), paths):
        dataset = source.decode_video("bytes", 30, start=0)
        with pytest.raises(hr.DataError, match=rf"decode_video failed on .*bad\.mp4.*{message}"):
            list(hr.Loader(dataset, workers=0))
    assert capfd.readouterr().err == ""
    assert len(list(hr.Loader(dataset.skip_errors(0.9), workers=0))) == 1


def test_max_pixels_counts_all_frames():
    assert decode(MKV, 4, max_pixels=4 * 48 * 64)
    with pytest.raises(hr.DataError, match="max_pixels"):
        decode(MKV, 4, max_pixels=4 * 48 * 64 - 1)


@pytest.mark.parametrize("container", ["mp4", "matroska", "avi", "mpegts"])
def test_random_damage_gives_a_clip_or_a_data_error(container):
    data, rng, refused = encode(container, count=20, options=SHORT_GOPS), random.Random(1), 0
    for _ in range(60):
        damaged = bytearray(data)
        for _ in range(4):
            damaged[rng.randrange(len(data))] = rng.choice([0, 1, 255, rng.randrange(256)])
        try:
            assert len(decode(bytes(damaged), 3, stride=5)[0]["video"]) == 3
        except hr.DataError:
            refused += 1
    assert refused


def test_nothing_but_the_file_itself_is_opened(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.ts").write_bytes(encode("mpegts"))
    playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\na.ts\n#EXT-X-ENDLIST\n"
    (tmp_path / "list.m3u8").write_text(playlist)
    (tmp_path / "list.ffconcat").write_text("ffconcat version 1.0\nfile a.ts\n")
    os.mkfifo(tmp_path / "fifo")
    assert decode("a.ts")
    for path, message in [
        ("list.m3u8", "is not MP4"),
        ("list.ffconcat", "is not MP4"),
        ("concat:a.ts|a.ts", "does not exist"),
        ("fifo", "not a regular file"),
        ((tmp_path / "a.ts").as_uri(), "only local paths|does not exist"),
    ]:
        with pytest.raises(hr.DataError, match=message):
            decode(path)


@pytest.mark.parametrize(
    ("start", "message"),
    [(40, "starts at frame 40"), (39, "from frame 39"), (0.5, "start_unit"), ("3", "a number")],
)
def test_a_bad_start_in_a_field(start, message):
    with pytest.raises(hr.DataError, match=message):
        decode(MP4, start="at", sample={"at": start})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"frames": 0}, "frames must be at least 1"),
        ({"stride": 0}, "stride must be at least 1"),
        ({"fps": 0}, "fps must be"),
        ({"stride": 2, "fps": 5}, "only one of stride and fps"),
        ({"start": 1.5}, "start_unit"),
        ({"start": 0, "spread": True}, "with spread"),
        ({"too_short": "pad"}, "too_short must be"),
        ({"into": "indices"}, "indices_into"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(hr.InvalidArgument, match=f"decode_video: .*{message}"):
        decode(MP4, **settings)


def test_without_pyav_it_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(ImportError, match=r"pip install 'headrace\[video\]'"):
        decode(MP4)


def test_a_pools_worker_without_pyav_says_so(tmp_path, cluster):
    (tmp_path / "av.py").write_text(
        "raise ModuleNotFoundError(\"No module named 'av'\", name='av')"
    )
    cluster.start().add_worker(variables={"PYTHONPATH": str(tmp_path)})
    dataset = hr.from_arrays({"video": [MP4]}).decode_video("video", 2)
    with pytest.raises(hr.ModuleError, match=r"\bav\b"):
        list(hr.Loader(dataset, service=cluster.address))
