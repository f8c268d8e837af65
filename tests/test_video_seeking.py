"""A clip's frames are those of a decoder that reads the whole file."""

import functools
import random

import numpy as np
import pytest

import headrace as hr
from headrace._worker.video import decoding, video
from video_files import decode_whole, encode, exact_rgb, pack_b_frames, remux

X264 = "keyint=12:min-keyint=12:scenecut=0:bframes=3:b-adapt=0"
X265 = f"{X264}:log-level=none:pools=none:frame-threads=1"
OPEN = ":open-gop=1"
UNEVEN = np.cumsum([1, 1, 3, 1, 2] * 8).tolist()
LATE = list(range(250, 290))
HIDDEN = list(range(-7, 33))  # An edit list hides the frames before zero.


def h264(container, more="", **settings):
    return encode(container, options={"x264-params": X264 + more, "preset": "veryfast"}, **settings)


def hevc(container, more="", **settings):
    options = {"x265-params": X265 + more, "preset": "ultrafast"}
    return encode(container, "libx265", size=(64, 64), options=options, **settings)


def mpeg(container, codec="mpeg4", **settings):
    return encode(container, codec, **{"gop_size": 12, "max_b_frames": 2, **settings})


def vpx(codec, **options):
    return encode("webm", codec, gop_size=12, options={"cpu-used": "8", **options})


FILES = {
    "h264.mp4": lambda: h264("mp4"),
    "h264-open.mp4": lambda: h264("mp4", OPEN),
    "h264-edited.mp4": lambda: h264("mp4", OPEN, ticks=HIDDEN),
    "h264-uneven.mp4": lambda: h264("mp4", ticks=UNEVEN),
    "h264-late.mp4": lambda: h264("mp4", ticks=LATE),
    "h264-fragments.mp4": lambda: h264("mp4", muxing={"movflags": "frag_keyframe"}),
    "h264-cut.mp4": lambda: remux(h264("mp4", OPEN), "mp4", slice(9, 31)),
    "h264-refresh.mp4": lambda: h264("mp4", ":intra-refresh=1:bframes=0"),
    "h264-interlaced.mp4": lambda: h264("mp4", ":interlaced=1", size=(64, 64)),
    "h264-open.mkv": lambda: h264("matroska", OPEN, ticks=UNEVEN),
    "h264-live.mkv": lambda: h264("matroska", muxing={"live": "1"}),
    "h264-open.ts": lambda: h264("mpegts", OPEN, ticks=LATE),
    "h264-joined.ts": lambda: h264("mpegts", count=20) + h264("mpegts", count=20, seed=1),
    "h264-cut.ts": lambda: remux(h264("mpegts", OPEN), "mpegts", slice(9, None)),
    "h264-open.avi": lambda: h264("avi", OPEN),
    "h264.flv": lambda: h264("flv"),
    "hevc-open.mp4": lambda: hevc("mp4", OPEN),
    "hevc-layers.mp4": lambda: hevc("mp4", ":temporal-layers=3"),
    "hevc-open.mkv": lambda: hevc("matroska", OPEN),
    "hevc-open.ts": lambda: hevc("mpegts", OPEN),
    "vp9.webm": lambda: vpx("libvpx-vp9"),
    "vp8.webm": lambda: vpx("libvpx"),
    "mpeg4.mp4": lambda: mpeg("mp4"),
    "mpeg4.avi": lambda: mpeg("avi"),
    "mpeg4-uneven.avi": lambda: mpeg("avi", max_b_frames=0, ticks=UNEVEN),
    "mpeg4-packed.avi": lambda: pack_b_frames(mpeg("avi")),
    "mpeg2.ts": lambda: mpeg("mpegts", "mpeg2video"),
    "mpeg2.mpg": lambda: mpeg("mpeg", "mpeg2video"),
}
# Their keyframes are none that a decoder can start from, or cannot be told apart.
DECODED_WHOLE = {"h264-refresh.mp4"}


@functools.cache
def made(name):
    return FILES[name]()


def clips(data, frames, starts, **settings):
    items = hr.from_indexable([{"video": data, "start": start} for start in starts])
    dataset = items.decode_video("video", frames, start="start", **settings)
    return [sample["video"] for sample in hr.Loader(dataset, workers=0)]


@pytest.fixture
def corrections(monkeypatch):
    calls, by_decoding = [], video.by_decoding
    monkeypatch.setattr(video, "by_decoding", lambda d: calls.append(d) or by_decoding(d))
    return calls


@pytest.mark.parametrize("name", FILES)
def test_clips_are_those_of_a_full_decode(name, corrections):
    data, rng = made(name), random.Random(name)
    expected = np.stack([exact_rgb(frame) for frame in decode_whole(data)])
    count = len(expected)
    (whole,) = clips(data, count, [0])
    assert np.abs(whole - expected).max() < 0.7
    with pytest.raises(hr.DataError, match=f"the video has {count} frames"):
        clips(data, count + 1, [0])
    for frames, stride in [
        (1, 1),
        (rng.randint(2, 4), rng.randint(2, 5)),
        (2, rng.randint(13, 18)),
    ]:
        starts = range(count - (frames - 1) * stride)
        starts = starts if frames == 1 else rng.sample(starts, min(len(starts), 6))
        for start, clip in zip(starts, clips(data, frames, starts, stride=stride), strict=True):
            assert np.array_equal(clip, whole[start::stride][:frames]), (frames, stride, start)
    assert bool(corrections) == (name in DECODED_WHOLE)


@pytest.mark.parametrize("name", ["h264.mp4", "h264-open.mkv", "h264-open.ts", "hevc-open.mp4"])
def test_it_decodes_only_what_the_clip_needs(name, monkeypatch):
    decoded, decode_run = [], decoding._decode_run

    def noting(*arguments):
        for frame in decode_run(*arguments):
            decoded.append(frame.pts)
            yield frame

    monkeypatch.setattr(decoding, "_decode_run", noting)
    clips(made(name), 1, [35])
    assert min(decoded) > 20
    assert max(decoded) < 38
    assert len(decoded) < max(decoded) - min(decoded) + 1  # Some between them were skipped.


def test_a_path_is_not_read_whole(tmp_path, monkeypatch):
    data = h264("mp4", ":qp=0", count=600, size=(96, 128))
    (path := tmp_path / "long.mp4").write_bytes(data)
    sizes, read = [], video.VideoFile.read
    monkeypatch.setattr(video.VideoFile, "read", lambda f, n: sizes.append(n) or read(f, n))
    (clip,) = clips(str(path), 2, [400])
    assert sum(sizes) < len(data) / 2
    assert np.array_equal(clip, clips(data, 2, [400])[0])
