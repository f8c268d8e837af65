"""Folders that Hugging Face's `datasets` has saved."""

import datasets
import numpy as np
import pytest

import headrace as hr
from support import picture, plain, read, run_script


@pytest.fixture
def saved(tmp_path):
    features = datasets.Features(
        id=datasets.Value("int32"),
        text=datasets.Value("string"),
        label=datasets.ClassLabel(names=["no", "yes"]),
        input_ids=datasets.List(datasets.Value("int32")),
        grid=datasets.Array2D((2, 2), "float32"),
        answers={"start": datasets.List(datasets.Value("int64"))},
    )
    rows = [
        {"id": i, "text": f"é{i}", "label": i % 2, "input_ids": [i] * (i % 5)}
        | {"grid": [[i, 0], [0, i]], "answers": {"start": [i]}}
        for i in range(2500)
    ]
    parts = datasets.Dataset.from_list(rows, features).train_test_split(100, seed=0)
    parts.save_to_disk(tmp_path / "saved", num_shards={"train": 12, "test": 1})
    return tmp_path / "saved"


def test_each_split_has_the_rows_that_datasets_gives(saved, service):
    loaded = datasets.load_from_disk(saved)
    loaded["train"].map(lambda row: {"id": -1})
    assert list((saved / "train").glob("cache-*.arrow"))
    for name, part in loaded.items():
        ours = hr.arrow(saved, split=name)
        assert len(ours) == len(part)
        assert plain(read(ours, service=service)) == part.to_list()
    assert len(hr.arrow(saved / "train")) == len(hr.arrow(f"{saved}/train/*.arrow")) == 2400


@pytest.mark.parametrize("source", ["arrow", "parquet"])
def test_arrays_of_several_axes_are_batched_as_datasets_does(tmp_path, source):
    grids = np.arange(24, dtype="float32").reshape(4, 3, 2)
    grid = datasets.Array2D((3, 2), "float32")
    rows = datasets.Dataset.from_dict(
        {
            "grid": grids,
            "inner": [{"grid": each} for each in grids],
            "boxes": [each[: 1 + i % 3] for i, each in enumerate(grids)],
            "some": [None, *grids[1:]],
        },
        datasets.Features(
            grid=grid, inner={"grid": grid}, boxes=datasets.Array2D((None, 2), "float32"), some=grid
        ),
    )
    (rows.save_to_disk if source == "arrow" else rows.to_parquet)(tmp_path / "data")
    found = read(getattr(hr, source)(tmp_path / "data"), lanes=1)
    assert plain(found) == rows.to_list()
    assert [row["boxes"].shape for row in found] == [(1, 2), (2, 2), (3, 2), (1, 2)]
    [batch] = read(getattr(hr, source)(tmp_path / "data", fields=["grid", "inner"]).batch(4))
    assert batch["grid"].shape == (4, 3, 2)
    assert np.array_equal(batch["grid"], grids)
    assert np.array_equal(batch["inner"]["grid"], grids)
    # Without `datasets`, pyarrow does not know the extension.
    script = f"""
        import sys, headrace as hr
        [batch] = hr.Loader(hr.{source}(sys.argv[1], fields=["grid"]).batch(4))
        print(batch["grid"].shape)
    """
    assert run_script(tmp_path, script, tmp_path / "data").strip() == "(4, 3, 2)"


def test_an_image_column_is_decoded(tmp_path):
    rows = datasets.Dataset.from_dict({"image": [picture(0, 9, 7)] * 2})
    rows.save_to_disk(tmp_path / "images")
    images = hr.arrow(tmp_path / "images").map(lambda row: row["image"]["bytes"]).decode_image()
    assert np.array_equal(images[1], picture(0, 9, 7))


def test_datasets_loads_what_save_wrote(tmp_path):
    def row(n):
        image = np.full((n + 1, n + 2), n, np.uint8)
        return {
            "n": n,
            "ids": np.arange(n),
            "image": image,
            "tag": "a" if n else None,
            "x": n or 0.5,
        }

    hr.range(3).map(row).save(tmp_path, workers=0, shard_bytes=1)
    loaded = datasets.load_from_disk(tmp_path)
    assert loaded["n"] == [0, 1, 2] and loaded["tag"] == [None, "a", "a"]
    assert loaded[2]["ids"] == [0, 1] and loaded[0]["x"] == {"float": 0.5, "int": None}
    assert loaded[0]["image"] == {"data": [0, 0], "shape": [1, 2]}
