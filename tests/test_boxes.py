"""Boxes move with their image, and those that vanish take their labels along."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import headrace as hr
from image_files import saved
from mask_support import in_format, moved, noise, one, random_moves, run, scene
from support import plain, read

IMAGE = noise(20, 40)
# The middle 20 columns keep the first, cut the second, lose the third and leave half a pixel.
BOXES = np.array([[12, 2, 18, 9], [25, 5, 38, 25], [0, 0, 9, 9], [29.5, 1, 35, 4]])
KEPT = np.array([[2, 2, 8, 9], [15, 5, 20, 20]])


def cropped(fields=None, **sample):
    fields = {"boxes": "boxes", "labels": (), **(fields or {})}
    return one(
        {"image": IMAGE, "boxes": BOXES} | sample, lambda d: d.center_crop("image", 20, **fields)
    )


@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize("box_format", ["xyxy", "xywh", "cxcywh"])
def test_boxes_are_clipped_and_keep_their_format(box_format, relative):
    given = in_format(BOXES, box_format, (20, 40) if relative else None)
    boxes = cropped({"box_format": box_format, "relative_boxes": relative}, boxes=given)["boxes"]
    assert boxes.dtype == np.float32
    wanted = in_format(KEPT, box_format, (20, 20) if relative else None)
    np.testing.assert_allclose(boxes, wanted, rtol=1e-5)


def test_min_box_size_decides_which_vanish():
    counts = [len(cropped({"min_box_size": size})["boxes"]) for size in (0, 1, 6, 7)]
    assert counts == [3, 2, 1, 0]


@pytest.mark.parametrize("seed", range(20))
def test_a_box_holds_its_instance(seed):
    moves = random_moves(np.random.default_rng(seed), 3)
    fields = {
        "masks": "instances",
        "boxes": "boxes",
        "labels": (),
        "min_box_size": 0,
        "mask_fill": 1,
    }
    results = run([scene(n, count=20) for n in range(3)], lambda d: moved(d, moves, **fields))
    assert any(each["instances"].any() for each in results)
    for each in results:
        for (left, top, right, bottom), plane in zip(each["boxes"], each["instances"], strict=True):
            rows, columns = np.nonzero(plane)
            slack = 4  # Half a pixel of one step, enlarged by the later ones.
            assert ((left - slack <= columns) & (columns < right + slack)).all()
            assert ((top - slack <= rows) & (rows < bottom + slack)).all()


@pytest.mark.parametrize(
    "boxes",
    [BOXES.tolist(), [*BOXES], [[*box] for box in BOXES.astype("f4")], BOXES.round().astype("i2")],
    ids=["lists", "arrays", "scalars", "int16"],
)
def test_forms_of_boxes(boxes):
    assert np.array_equal(cropped(boxes=boxes)["boxes"], KEPT)


@pytest.mark.parametrize("nothing", [[], None, np.array([]), np.zeros((0, 4), int)])
def test_no_boxes(nothing):
    sample = cropped({"labels": "labels"}, boxes=nothing, labels=nothing)
    assert (sample["boxes"].shape, sample["boxes"].dtype) == ((0, 4), np.float32)
    assert len(sample["labels"]) == 0


def test_labels_of_every_kind_lose_the_same_rows():
    labels = {
        "ids": np.arange(4),
        "vectors": np.arange(8.0).reshape(4, 2),
        "names": ["a", "b", "c", "d"],
        "notes": ({"x": 1}, None, 3, 4),
    }
    sample = cropped({"labels": [*labels]}, **labels, other=[1, 2, 3, 4])
    assert plain({name: sample[name] for name in labels}) == plain(
        {n: v[:2] for n, v in labels.items()}
    )
    assert sample["other"] == [1, 2, 3, 4]


def test_each_field_of_boxes_has_its_own_labels():
    planes = np.arange(4).reshape(4, 1, 1) + np.zeros((20, 40), int)
    others = {"crowds": BOXES[::-1], "a": [0, 1, 2, 3], "b": [0, 1, 2, 3], "planes": planes}
    fields = {"boxes": ["boxes", "crowds"], "masks": "planes"}
    sample = cropped(fields | {"labels": {"boxes": "a", "crowds": ["b", "planes"]}}, **others)
    assert (sample["a"], sample["b"], sample["planes"][:, 0, 0].tolist()) == (
        [0, 1],
        [2, 3],
        [2, 3],
    )
    with pytest.raises(hr.DataError, match=r"\['planes'\].*say in labels= whose"):
        cropped(fields, **others)


def test_boxes_without_labels_leave_other_boxes_theirs():
    def stages(dataset):
        tied = dataset.decode_image("image", boxes="boxes", labels="ids")
        return tied.center_crop("image", 20, boxes="crowds", labels=())

    file = saved(Image.fromarray(IMAGE), "PNG")
    sample = one({"image": file, "boxes": BOXES, "crowds": BOXES, "ids": [5, 6, 7, 8]}, stages)
    assert sample["ids"] == [5, 6]


def test_nested_fields():
    objects = {"bbox": BOXES.tolist(), "category": [5, 6, 7, 8]}
    sample = cropped({"boxes": "objects.bbox", "labels": "objects.category"}, objects=objects)
    assert plain(sample["objects"]) == {"bbox": KEPT.tolist(), "category": [5, 6]}
    pair = one(
        (IMAGE, objects), lambda d: d.center_crop(0, 20, boxes="1.bbox", labels="1.category")
    )
    assert plain(pair[1]) == plain(sample["objects"])
    assert np.array_equal(
        cropped({"boxes": "a.json.bbox"}, **{"a.json": objects})["a.json"]["bbox"], KEPT
    )


def test_a_hugging_face_table_needs_no_map(tmp_path):
    def stored(pixels):
        return {"bytes": saved(Image.fromarray(pixels), "PNG"), "path": None}

    files = {"image": stored(IMAGE), "annotation": stored(IMAGE[..., 0])}
    objects = [{"bbox": BOXES[:n].tolist(), "category": [5, 6, 7, 8][:n]} for n in (0, 4)]
    pq.write_table(pa.Table.from_pylist([files | {"objects": o} for o in objects]), tmp_path / "a")
    table = hr.parquet(tmp_path / "a")
    fields = {"masks": "annotation", "boxes": "objects.bbox", "labels": "objects.category"}
    crops = table.decode_image("image", **fields).center_crop("image", 20)
    [batch] = read(crops.padded_batch(2, pad_value={"objects": -1}), workers=0)
    assert np.array_equal(batch["image"][0], IMAGE[:, 10:30])
    assert np.array_equal(batch["annotation"], batch["image"][..., 0])
    assert batch["objects"]["category"].tolist() == [[-1, -1], [5, 6]]
    assert np.array_equal(batch["objects"]["bbox"][1], KEPT)
    [row, _] = read(table.decode_mask("annotation"), workers=0)
    assert np.array_equal(row["annotation"], IMAGE[..., 0])


def test_into_lifts_nested_fields_which_stay_tied():
    def stages(dataset):
        lifted = dataset.center_crop(
            "image", 20, boxes="o.bbox", labels=(), into={"o.bbox": "boxes"}
        )
        return lifted.drop("o").random_vertical_flip("image", 1)

    sample = one({"image": IMAGE, "o": {"bbox": BOXES}}, stages)
    assert sample["boxes"].tolist() == [[2, 11, 8, 18], [15, 0, 20, 15]]


def test_batches(tmp_path):
    records = [{"boxes": BOXES[:n].tolist(), "labels": [1, 2, 3, 4][:n]} for n in (0, 4, 1)]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    dataset = hr.jsonl(tmp_path / "a.jsonl").map(lambda record: record | {"image": IMAGE})
    dataset = dataset.center_crop("image", 20, boxes="boxes", labels="labels")
    [padded] = read(dataset.padded_batch(3, pad_value={"labels": -1}), workers=0)
    assert padded["labels"].tolist() == [[-1, -1], [1, 2], [1, -1]]
    assert np.array_equal(padded["boxes"][1], KEPT)
    [ragged] = read(dataset.batch(3, ragged=["boxes", "labels"]), workers=0)
    assert plain(ragged["labels"]) == {"values": [1, 2, 1], "offsets": [0, 0, 2, 3]}
    assert np.array_equal(ragged["boxes"]["values"], KEPT[[0, 1, 0]])


@pytest.mark.parametrize(
    ("fields", "boxes", "message"),
    [
        ({}, np.ones((2, 5)), r"it is float64\[2, 5\], but boxes are \[N, 4\]"),
        ({}, np.ones(4), r"it is float64\[4\], but"),
        ({}, [1, 2, 3, 4], "item 0 is an int"),
        ({}, [[1, 2, 3, 4], [1, 2, 3]], "item 1 is a list of length 3"),
        ({}, [[1, 2, 3, "4"]], "item 0 is a list of length 4"),
        ({}, {"x": 1}, "it is a dict"),
        ({}, [[1, 2, 3, 4], [1, 2, np.nan, 4]], r"box 1 is \[1, 2, nan, 4\], which is not finite"),
        ({}, [[1, 2, 1e300, 4]], "not finite"),
        ({}, [[12, 2, 6, 7]], "negative width or height; is box_format right"),
        ({}, [[0.1, 0.1, 0.5, 0.5]], "pass relative_boxes=True"),
        ({"relative_boxes": True}, BOXES, "not in shares"),
    ],
)
def test_bad_boxes_are_named(fields, boxes, message):
    with pytest.raises(hr.DataError, match=rf"sample 0.*boxes: field \['boxes'\]: .*{message}"):
        cropped(fields, boxes=boxes)


@pytest.mark.parametrize(
    ("fields", "value", "message"),
    [
        ({"labels": "x"}, [1, 2, 3], "one row for each of the 4 boxes"),
        ({"labels": "x"}, 4, "it is an int"),
        ({"labels": "x"}, np.ones((4, 20, 40)), "name it in masks="),
        ({"masks": "x"}, np.ones((3, 20, 40)), "one row for each of the 4 boxes"),
        ({"masks": "x"}, [], "one row for each of the 4 boxes"),
        ({"masks": "x", "labels": "x"}, np.ones((20, 40, 4)), r"\[boxes, height, width\]"),
    ],
)
def test_bad_labels_are_named(fields, value, message):
    with pytest.raises(hr.DataError, match=rf"field \['x'\]: .*{message}"):
        cropped(fields, x=value)
