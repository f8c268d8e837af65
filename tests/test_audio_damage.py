"""Sound files that are damaged, unusual or something else."""

import io
import struct
import subprocess
import tarfile

import numpy as np
import pytest

import headrace as hr
from audio_files import KINDS, decoded, encode, sound_file, voice
from support import COMMAND, read

ID3 = b"ID3\4\0\0\0\0\1\0" + bytes(128)
WAV, FLAC, VORBIS, MP3 = (sound_file(kind, 2.0) for kind in ("wav", "flac", "vorbis", "mp3"))


def patched(file, offset, layout, *values):
    struct.pack_into(layout, result := bytearray(file), offset, *values)
    return bytes(result)


def flac_claiming(samples):
    [word] = struct.unpack_from(">Q", FLAC, 18)
    return patched(FLAC, 18, ">Q", word >> 36 << 36 | samples)


def with_positions(file, change):
    """`change` takes and gives the list of an Ogg file's positions, one for each page."""
    pages = [b"OggS" + rest for rest in file.split(b"OggS")[1:]]
    positions = change([struct.unpack_from("<q", page, 6)[0] for page in pages])
    result = b""
    for page, position in zip(pages, positions, strict=True):
        unsigned = patched(patched(page, 6, "<q", position), 22, "<I", 0)
        checksum = 0
        for byte in unsigned:
            checksum ^= byte << 24
            for _ in range(8):
                checksum = checksum << 1 ^ (0x104C11DB7 if checksum >> 31 else 0)
        result += patched(unsigned, 22, "<I", checksum)
    return result


def without_xing(file):
    return file[file.index(file[:2], file.index(b"Xing") + 120) :]


def scratched(file):
    return patched(file, len(file) * 3 // 4, "40s", b"\x55" * 40)


BAD = {
    "empty": (b"", "the file is empty"),
    "no samples": (encode(voice(0), 16000, "WAV", "PCM_16"), "it has no samples"),
    "only a tag": (ID3, "an ID3 tag and no sound"),
    "m4a": (b"\0\0\0\x20ftypM4A " + bytes(40), "M4A or MP4 is not supported"),
    "aac": (ID3 + b"\xff\xf1\x50\x80" + bytes(40), "AAC is not supported"),
    "sphere": (encode(voice(9), 16000, "NIST", "PCM_16"), "NIST SPHERE is not supported"),
    "html": (b"<!DOCTYPE html><html>", "but an HTML page"),
    "wav of hours": (patched(WAV, 40, "<I", 10**9), "claims 1000000000 bytes"),
    "flac of hours": (flac_claiming(16000 * 3600 * 3), "claims 172800000 samples"),
    "flac of days": (flac_claiming(2**36 - 1), "claims 68719476735 samples"),
    "ogg of hours": (
        with_positions(VORBIS, lambda old: [*old[:-1], 172800000]),
        "claims 172800000 samples",
    ),
    "mp3 of hours": (patched(MP3, MP3.index(b"Xing") + 8, ">I", 10**6), "claims 1000000 frames"),
    "rate of 1": (patched(WAV, 24, "<I", 1), "a rate of 1 Hz"),
    "rate of billions": (patched(WAV, 24, "<I", 4 * 10**9), "a rate of 4000000000 Hz"),
    "no channels": (patched(WAV, 22, "<H", 0), "claims 0 channels"),
    "many channels": (patched(WAV, 22, "<H", 1000), "claims 1000 channels"),
    "unknown codec": (patched(WAV, 20, "<H", 0x1234), "WAV file is .*damaged: .*fmt"),
    "nan": (encode(np.array([0] * 99 + [np.nan]), 8000, "WAV", "FLOAT"), "a sample that is NaN"),
    "infinity": (encode(np.full(99, np.inf), 8000, "WAV", "FLOAT"), "a sample of inf"),
    "scratched flac": (scratched(FLAC), "FLAC file is .*damaged"),
    "scratched ogg": (scratched(VORBIS), "Ogg file is damaged in the page"),
    "ogg cut at a page": (VORBIS[: VORBIS.rindex(b"OggS")], "Ogg file is truncated"),
    "chained ogg": (VORBIS + sound_file("opus"), "several streams"),
    "cut mp3 without a length": (without_xing(MP3)[:-9], "MP3 file is truncated"),
    "mp3 of two rates": (MP3 + sound_file("mp3", 1.0, 24000), "changes its rate"),
    "streamed flac, cut": (flac_claiming(0)[:-99], "FLAC file is truncated"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_named(name, tmp_path, capfd):
    content, message = BAD[name]
    (tmp_path / "bad.wav").write_bytes(content)
    with pytest.raises(hr.DataError, match=f"decode_audio failed on .*bad.wav.*{message}"):
        read(hr.files(tmp_path).decode_audio("bytes", 8000))
    assert capfd.readouterr() == ("", "")


def test_threads_skip_bad_files_and_do_not_mix_up_their_errors():
    bad = [content for content, _ in BAD.values()]
    files = hr.from_arrays([each for content in bad for each in (content, WAV)])
    assert [len(x) for x in read(files.decode_audio(None, 16000).skip_errors(1.0))] == [
        32000
    ] * len(bad)


@pytest.mark.parametrize("kind", KINDS)
def test_a_truncated_file_is_refused_wherever_it_ends_and_whatever_the_segment(kind, capfd):
    file = sound_file(kind, 2.0)
    sizes = [*range(0, 200, 7), *range(200, len(file), len(file) // 30), len(file) - 1]
    cuts = hr.from_arrays([file[:size] for size in sizes] + [file])
    for seconds in (None, 0.01):
        assert len(read(cuts.decode_audio(None, 16000, seconds=seconds).skip_errors(1.0))) == 1
    assert not capfd.readouterr().err
    with pytest.raises(hr.DataError, match="truncated"):
        decoded(file[: len(file) * 3 // 4], seconds=0.01)


UNUSUAL = {
    "ffmpeg to a pipe": (patched(patched(WAV, 40, "<i", -1), 4, "<i", -1), WAV),
    "sox to a pipe": (patched(patched(WAV, 40, "<I", 0x7FFFF000), 4, "<I", 0x7FFFF024), WAV),
    "never closed": (patched(patched(WAV, 40, "<I", 0), 4, "<I", 36), WAV),
    "a chunk at the end": (patched(WAV, 4, "<I", len(WAV) + 4) + b"LIST\4\0\0\0INFO", WAV),
    "streamed flac": (flac_claiming(0), FLAC),
    "tagged flac": (ID3 + FLAC + b"TAG" + bytes(125), FLAC),
    "tagged mp3": (ID3 + MP3 + b"TAG" + bytes(125), MP3),
    "mp3 in wav": (patched(patched(WAV[:44], 20, "<H", 0x55), 40, "<I", len(MP3)) + MP3, MP3),
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_files_that_are_whole(name, capfd):
    file, plain = UNUSUAL[name]
    for segment in ({}, {"start": 1.5, "seconds": 0.25}):
        assert np.array_equal(decoded(file, **segment)["audio"], decoded(plain, **segment)["audio"])
    assert not capfd.readouterr().err


def test_an_mp3_file_that_states_no_length_is_read_to_its_end():
    whole, bare = decoded(MP3)["audio"], decoded(without_xing(MP3))["audio"]
    delay = 1105  # The encoder's and the decoder's, which the missing header would have cut off.
    np.testing.assert_allclose(bare[delay : delay + len(whole)], whole, atol=1e-6)


@pytest.mark.parametrize(("shift", "dropped"), [(-3000, 3000), (10**7, 0)])
def test_vorbis_that_was_cut_from_a_longer_stream(shift, dropped):
    whole = sound_file("vorbis", 5.0)
    cut = with_positions(whole, lambda old: [each and each + shift for each in old])
    expected = decoded(whole)["audio"][dropped:]
    assert np.array_equal(decoded(cut)["audio"], expected)
    assert np.array_equal(decoded(cut, start=3)["audio"], expected[48000:])


def test_the_limit_counts_what_is_decoded():
    stereo = sound_file("flac", 1.0, 16000, 2)
    assert len(decoded(stereo, max_samples=16000)["audio"]) == 16000
    assert len(decoded(stereo, seconds=0.001, max_samples=16)["audio"]) == 16
    for options in ({"mono": False}, {"sample_rate": 32000}, {"seconds": 2, "if_short": "pad"}):
        with pytest.raises(hr.DataError, match=r"32000 samples, .* max_samples=16000"):
            decoded(stereo, max_samples=16000, **options)
    with pytest.raises(hr.DataError, match=r"does not state its length.* max_samples=100"):
        decoded(flac_claiming(0), max_samples=100)


def test_the_check_command_decodes_sound(tmp_path):
    (tmp_path / "good.mp3").write_bytes(MP3)
    (tmp_path / "bad.flac").write_bytes(scratched(FLAC))
    with tarfile.open(tmp_path / "shard.tar", "w") as archive:
        member = tarfile.TarInfo("0.wav")
        member.size = 999
        archive.addfile(member, io.BytesIO(WAV))
    result = subprocess.run([COMMAND, "check", tmp_path], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1, "")
    for part in ["audio: 2 files", "2 bad records", "bad.flac: the FLAC", "0.wav: the WAV"]:
        assert part in result.stdout
