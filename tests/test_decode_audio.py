"""`decode_audio`, against soundfile."""

import io
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

import headrace as hr
from audio_files import KINDS, decoded, encode, sound_file, voice
from support import read

LOSSLESS = [("WAV", each) for each in ("PCM_U8", "PCM_24", "FLOAT", "DOUBLE", "ULAW", "IMA_ADPCM")]
LOSSLESS += [("WAV", "GSM610"), ("WAVEX", "PCM_32"), ("RF64", "PCM_16"), ("FLAC", "PCM_24")]


def by_soundfile(file):
    return soundfile.read(io.BytesIO(file), 2**20, dtype="float32", always_2d=True)[0].T


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("kind", KINDS)
def test_samples_are_soundfiles(kind, channels):
    file = sound_file(kind, 1.0, 16000, channels)
    expected = by_soundfile(file)
    tolerance = 0 if kind in ("wav", "flac") else 1e-4
    apart, mixed = decoded(file, mono=False), decoded(file)
    assert apart["sample_rate"] == 16000
    assert (apart["audio"].dtype, apart["audio"].shape) == (np.float32, (channels, 16000))
    np.testing.assert_allclose(apart["audio"], expected, rtol=0, atol=tolerance)
    np.testing.assert_allclose(mixed["audio"], expected.mean(0), rtol=0, atol=tolerance)


@pytest.mark.parametrize(("container", "subtype"), LOSSLESS)
def test_other_encodings(container, subtype):
    file = encode(voice(8000), 8000, container, subtype)
    [expected] = by_soundfile(file)
    assert np.array_equal(decoded(file)["audio"], expected)
    assert np.array_equal(decoded(file, start=0.5, seconds=0.25)["audio"], expected[4000:6000])


@pytest.mark.parametrize("rate", [24000, 16000, 44100])
@pytest.mark.parametrize("kind", KINDS)
def test_a_segment_is_a_slice_of_the_whole(kind, rate):
    file = sound_file(kind, 5.0, 24000, 2)
    whole = decoded(file, rate, mono=False)["audio"]
    assert whole.shape == (2, 5 * rate)
    starts = [0, 1, *np.random.default_rng(0).integers(0, 5 * rate - 999, 12), 5 * rate - 999]
    rows = {"audio": [file] * 15, "at": np.divide(starts, rate), "for": np.full(15, 999 / rate)}
    segments = hr.from_arrays(rows).decode_audio(
        "audio", rate, mono=False, start="at", seconds="for"
    )
    is_exact = rate == 24000 and kind in ("wav", "flac", "vorbis")
    tolerance = 0 if is_exact else 2e-6
    for start, row in zip(starts, read(segments), strict=True):
        np.testing.assert_allclose(row["audio"], whole[:, start : start + 999], 0, tolerance)


@pytest.mark.parametrize(("given", "wanted"), [(44100, 16000), (8000, 16000), (16001, 16000)])
def test_resampling_keeps_a_tone_and_removes_what_would_alias(given, wanted):
    def tone(hz, rate, count):
        return np.sin(2 * np.pi * hz * np.arange(count) / rate) / 3

    sound = tone(1234, given, given + 1) + (given > 20000) * tone(9000, given, given + 1)
    result = decoded(encode(sound, given, "WAV", "FLOAT"), wanted)
    assert [*result] == ["audio"]
    assert len(result["audio"]) == -(-(given + 1) * wanted // given)
    expected = tone(1234, wanted, len(result["audio"]))
    np.testing.assert_allclose(result["audio"][500:-500], expected[500:-500], atol=2e-5)


def test_a_random_start_is_uniform_and_keyed():
    ramp = encode(np.arange(20, dtype=np.int16), 1000, "WAV", "PCM_16")
    clips = hr.from_arrays([ramp] * 2200).decode_audio(None, 1000, start="random", seconds=0.01)
    [batch] = read(clips.batch(2200), seed=1)
    starts = (batch[:, 0] * 2**15).astype(int)
    assert np.array_equal(batch * 2**15, starts[:, None] + np.arange(10))
    assert len(np.bincount(starts)) == 11
    assert np.abs(np.bincount(starts) - 200).max() < 55
    assert np.array_equal(read(clips.batch(2200), seed=1)[0], batch)
    assert not np.array_equal(read(clips.batch(2200), seed=2)[0], batch)


@pytest.mark.parametrize("start", [0, "random"])
def test_a_short_file_is_an_error_or_is_padded_or_kept(start):
    file = sound_file("flac", 1.0, 16000, 2)
    whole = by_soundfile(file)
    options = {"mono": False, "start": start, "seconds": 1.5, "length_into": "n"}
    with pytest.raises(hr.DataError, match=r"ends at 1.5 s, but the sound has only 1 s; .*'pad'"):
        decoded(file, **options)
    padded, kept = (decoded(file, if_short=how, **options) for how in ("pad", "keep"))
    assert np.array_equal(padded["audio"], np.pad(whole, [(0, 0), (0, 8000)]))
    assert np.array_equal(kept["audio"], whole)
    assert padded["n"] == kept["n"] == 16000


def test_the_times_of_a_manifest():
    def length(start, seconds):
        row = {"audio": sound_file("wav"), "at": start, "for": seconds}
        rows = hr.from_indexable([row]).decode_audio("audio", start="at", seconds="for")
        return len(rows[0]["audio"])

    assert length(np.float32(0.5), np.float64(0.25)) == 4000
    assert length(0, np.int32(1)) == 16000
    assert length(0.5, 0.505) == 8000  # It was rounded up.
    for start, seconds, message in [
        (0.5, 0.52, "ends at 1.02 s"),
        (1, 0.001, "starts at 1 s"),
        (-1, 1, r"\['at'\] is -1"),
        (0, float("nan"), r"\['for'\] is nan"),
        ("0", 1, "must be a number"),
        (0, 0, "shorter than one sample"),
    ]:
        with pytest.raises(hr.DataError, match=message):
            length(start, seconds)


def test_files_tar_members_and_hugging_face_columns(tmp_path):
    file = sound_file("flac")
    (tmp_path / "a.flac").write_bytes(file)
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(tmp_path / "a.flac", "a.flac")
    column = [{"bytes": file, "path": "a.flac"}, {"bytes": None, "path": "b.flac"}]
    pq.write_table(pa.table({"audio": column}), tmp_path / "a.parquet")
    table = hr.parquet(tmp_path / "a.parquet").decode_audio("audio")
    for dataset in [
        hr.files(tmp_path / "*.flac").decode_audio("bytes", into="audio"),
        hr.webdataset(tmp_path / "a.tar").decode_audio("wav;flac", into="audio"),
        table.skip_errors(1.0),
    ]:
        [sample] = read(dataset)
        assert np.array_equal(sample["audio"], by_soundfile(file)[0])
    with pytest.raises(hr.DataError, match="a path and no bytes"):
        read(table)


def test_only_a_random_start_cannot_be_cached(tmp_path):
    files = hr.from_arrays([sound_file("wav")])
    assert len(read(files.decode_audio(None, 8000, start=0.5).cache(tmp_path))[0]) == 4000
    with pytest.raises(hr.InvalidArgument, match=r"decode_audio\(\) is random"):
        files.decode_audio(None, 8000, start="random", seconds=0.5).cache(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"field": None}, "give a sample_rate"),
        ({"field": 0}, "give a sample_rate"),
        ({"field": 16000}, "the sound's field comes first"),
        ({"sample_rate": 16}, "sample_rate must be at least 1000"),
        ({"start": "random"}, "start='random' needs seconds"),
        ({"start": -1}, "start must be at least 0"),
        ({"seconds": 0}, "seconds must be at least"),
        ({"if_short": "pad"}, "if_short='pad' needs seconds"),
        ({"if_short": "loop"}, "if_short must be one of 'error', 'pad', 'keep'"),
        ({"length_into": "audio"}, "length_into must differ"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(hr.InvalidArgument, match=f"decode_audio: {message}"):
        hr.from_arrays([b""]).decode_audio(**{"field": "audio"} | options)


def test_two_sounds_cannot_share_the_field_for_a_rate():
    with pytest.raises(hr.InvalidArgument, match="another sound's rate"):
        hr.from_arrays([b""]).decode_audio("noisy").decode_audio("clean")
