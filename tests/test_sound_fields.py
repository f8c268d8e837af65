"""What later stages take over from `decode_audio` and `log_mel`."""

import numpy as np
import pytest

import headrace as hr
from audio_files import sound_file
from support import read

FILES = hr.from_arrays({"x": [sound_file("wav")] * 8})
PADDED = FILES.decode_audio("x", 16000, seconds=2, if_short="pad", length_into="length")
BETWEEN = {
    "cache": lambda rows, folder: rows.cache(folder),
    "save": lambda rows, folder: rows.save(folder),
    "mix": lambda rows, _: hr.mix([rows, rows], [1, 1]).take(8),
    "concatenate": lambda rows, _: hr.concatenate([rows, rows]),
}


@pytest.mark.parametrize("between", BETWEEN)
def test_the_rate_the_layout_and_the_padding_are_remembered(between, tmp_path):
    features = BETWEEN[between](PADDED, tmp_path / "a").log_mel(
        "x", time_first=True, frames_into="n"
    )
    masked = BETWEEN[between](features, tmp_path / "b").spec_augment("x", time_masks=0, fill=99)
    [batch] = read(masked.take(8).batch(8))
    assert (batch["n"] == 101).all()
    hidden = batch["x"] == 99
    assert hidden.any()
    assert (hidden[:, :101] == hidden[:, :1]).all()
    assert not hidden[:, 101:].any()


def test_a_view_has_the_layout_of_its_spectrogram():
    view = PADDED.log_mel("x", time_first=True).spec_augment("x", p=0, into="y")
    [batch] = read(view.spec_augment("y", time_masks=0, fill=99).batch(8))
    assert (batch["y"][:, 0] == 99).any()
    assert ((batch["y"][:, :101] == 99) == (batch["y"][:, :1] == 99)).all()


def test_joined_datasets_must_agree():
    rates = hr.concatenate([FILES.decode_audio("x", 8000), FILES.decode_audio("x", 16000)])
    with pytest.raises(hr.InvalidArgument, match="differ in their sample_rate"):
        rates.log_mel("x")
    with pytest.raises(hr.InvalidArgument, match="gives 8000 Hz"):
        rates.log_mel("x", sample_rate=16000)
    layouts = hr.concatenate([PADDED.log_mel("x"), PADDED.log_mel("x", time_first=True)])
    with pytest.raises(hr.InvalidArgument, match="differ in their time_first"):
        layouts.spec_augment("x")


def test_a_length_from_before_a_map_is_not_trusted():
    options = {"sample_rate": 16000, "frames_into": "n"}
    sounds = FILES.decode_audio("x", 16000, length_into="length")
    longer = sounds.map(lambda row: row | {"x": np.tile(row["x"], 2)})
    assert longer.log_mel("x", **options)[0]["n"] == 201
    quieter = PADDED.map(lambda row: row | {"x": row["x"] / 2})
    with pytest.raises(hr.InvalidArgument, match="pass length='length'"):
        quieter.log_mel("x", **options)
    assert quieter.log_mel("x", length="length", **options)[0]["n"] == 101


@pytest.mark.parametrize(
    "group",
    [
        lambda rows, by: rows.bucket_by_length(by, [150], 8),
        lambda rows, by: rows.batch_by_size(by, 9999),
    ],
)
def test_mels_and_channels_are_not_taken_for_a_length(group):
    features = PADDED.log_mel("x", frames_into="n").spec_augment("x")
    with pytest.raises(hr.InvalidArgument, match=r"counts the mels; give log_mel\(\) time_first"):
        group(features, "x")
    with pytest.raises(hr.InvalidArgument, match="counts the channels"):
        group(FILES.decode_audio("x", mono=False), "x")
    assert read(group(features, "n"))[0]["x"].shape == (8, 80, 201)
    assert read(group(PADDED.log_mel("x", time_first=True), "x"))[0]["x"].shape == (8, 201, 80)
