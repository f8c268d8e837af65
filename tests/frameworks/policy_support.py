"""What the tests of the augmentation policies share."""

import collections

import numpy as np
from PIL import Image

import headrace as hr
from support import read


def picture(height, width, gray=False):
    """Blotches with some grain, whose channels have different ranges."""
    generator = np.random.default_rng(height)
    blotches = Image.fromarray(generator.integers(0, 256, (6, 6, 3), np.uint8))
    levels = np.asarray(blotches.resize((width, height))) * (0.8, 0.6, 0.7) + (5, 40, 30)
    levels = (levels + generator.integers(0, 30, levels.shape)).astype(np.uint8)
    return levels[..., 0] if gray else levels


def results(image, count, stage):
    """What `stage` makes of `count` copies."""
    copies = hr.from_arrays(np.broadcast_to(image, (count, *image.shape)).copy())
    [batch] = read(stage(copies).batch(count))
    assert (batch.shape[1:], batch.dtype) == (image.shape, np.uint8)
    return batch


def distinct(images):
    """The different ones, and how often each occurs."""
    counts = collections.Counter(image.tobytes() for image in images)
    unique = np.frombuffer(b"".join(counts), np.uint8).reshape(-1, *images.shape[1:])
    return unique, np.array(list(counts.values()))


def assert_same_images(ours, theirs, levels=1, stray=0.0):
    """Each image of either is among the other's, but for a `stray` share of its values."""
    ours, theirs = (np.array([np.ravel(image) for image in each], int) for each in (ours, theirs))
    apart = (np.abs(ours[:, None] - theirs[None]) > levels).mean(axis=2)
    assert max(apart.min(axis=0).max(), apart.min(axis=1).max()) <= stray


def assert_same_draws(ours, theirs, slack=0.0):
    """A Kolmogorov-Smirnov test of each column, that lets values be `slack` apart."""
    critical = 2.2 * np.sqrt(1 / len(ours) + 1 / len(theirs))  # One in 8,000 by chance.
    for column, pair in enumerate(zip(np.sort(ours, 0).T, np.sort(theirs, 0).T, strict=True)):
        for a, b in (pair, pair[::-1]):
            up_to_a = np.searchsorted(a, a, "right") / len(a)
            up_to_b = np.searchsorted(b, a + slack, "right") / len(b)
            assert (up_to_a - up_to_b).max() < critical, f"column {column}"


def traits(images, original):
    """Some numbers for each RGB image, on which every operation leaves its mark."""
    images = np.array([np.asarray(image) for image in images], np.float32)
    grain = np.abs(np.diff(images, axis=2)).mean(axis=(1, 2, 3))
    colour = np.ptp(images, axis=3).mean(axis=(1, 2))
    change = np.abs(images - original).mean(axis=(1, 2, 3))
    corners = [images[:, y, x, 0] for y in (0, -1) for x in (0, -1)]
    spread = images.std(axis=(1, 2, 3))
    return np.stack([images.mean(axis=(1, 2, 3)), spread, grain, colour, change, *corners], 1)
