"""Samples with masks and boxes, and random runs of the stages that move them."""

import numpy as np

import headrace as hr
from support import read

PAD_MODES = ("constant", "edge", "reflect", "symmetric")


def run(samples, stages, **options):
    return read(stages(hr.from_indexable(samples)), workers=0, **options)


def one(sample, stages):
    [result] = run([sample], stages)
    return result


def noise(height, width, seed=0):
    return np.random.default_rng(seed).integers(1, 255, (height, width, 3), dtype=np.uint8)


def scene(seed, height=40, width=56, count=6):
    """An image, and rectangles as boxes, as numbered labels and as instance masks."""
    rng = np.random.default_rng(seed)
    corners = rng.integers(0, [width - 4, height - 4], (count, 2))
    ends = np.minimum(corners + rng.integers(4, 20, (count, 2)), [width, height])
    boxes = np.hstack([corners, ends])
    instances = np.zeros((count, height, width), bool)
    for plane, (left, top, right, bottom) in zip(instances, boxes, strict=True):
        plane[top:bottom, left:right] = True
    image = noise(height, width, seed)
    return {"image": image, "boxes": boxes, "labels": np.arange(count), "instances": instances}


def in_format(boxes, box_format, size=None):
    """From pixel corners. They become relative to a `size` of (height, width)."""
    low, high = boxes[:, :2], boxes[:, 2:]
    halves = {
        "xyxy": (low, high),
        "xywh": (low, high - low),
        "cxcywh": ((low + high) / 2, high - low),
    }
    return np.hstack(halves[box_format]) / (np.tile(size[::-1], 2) if size else 1)


def random_moves(rng, count, interpolation="nearest", pad_modes=("constant",)):
    """Each is a method's name and its arguments after the field. They fill images with 7."""

    def size():
        return (int(rng.integers(12, 60)), int(rng.integers(12, 60)))

    def padding():
        sides = rng.integers(0, 7, 4).tolist()
        return {"padding": sides, "padding_mode": str(rng.choice(pad_modes)), "fill": 7}

    sampling = {"interpolation": interpolation}
    warp = {"degrees": 40, "translate": (0.2, 0.2), "scale": (0.7, 1.4), "shear": 10, "fill": 7}
    makers = [
        lambda: ("resize", {"size": size(), **sampling}),
        lambda: ("center_crop", {"size": (12, 12)}),
        lambda: ("random_resized_crop", {"size": size(), **sampling}),
        lambda: ("random_crop", {"size": (12, 12), **padding()}),
        lambda: ("pad_image", padding()),
        lambda: ("random_flip", {}),
        lambda: ("random_vertical_flip", {}),
        lambda: ("random_affine", warp | sampling),
    ]
    return [makers[index]() for index in rng.integers(0, len(makers), count)]


def moved(dataset, moves, between=lambda dataset: dataset, **fields):
    """Only the first stage is given the fields."""
    for name, arguments in moves:
        dataset = between(getattr(dataset, name)("image", **arguments, **fields))
        fields = {}
    return dataset
