"""Wrong arguments fail where they are written, and are named."""

import numpy as np
import pytest

import headrace as hr

DATA = hr.range(4)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: hr.range(1.5), TypeError, "range: stop must be an integer, not float"),
        (lambda: hr.range(0, 4, 0), ValueError, "step must not be zero"),
        (lambda: hr.from_arrays({"a": [1, 2], "b": [1]}), ValueError, r"\['b'\] has 1 rows"),
        (lambda: hr.from_arrays({"a": 3}), ValueError, r"\['a'\] is int64\[\], not an array"),
        (lambda: hr.from_arrays([[1], [1, 2]]), ValueError, "rows of arrays differ in shape"),
        (lambda: hr.from_arrays({}), ValueError, "no arrays"),
        (lambda: hr.from_indexable(iter([])), TypeError, "__len__ and __getitem__"),
        (lambda: hr.from_splits([], iter), ValueError, "list of splits is empty"),
        (lambda: hr.from_splits({"a"}, iter), TypeError, "a list or a glob pattern, not set"),
        (lambda: hr.from_splits("/no/*.x", open), FileNotFoundError, r"nothing matches /no/\*\.x"),
        (lambda: hr.image_folder("/no/such"), FileNotFoundError, "/no/such does not exist"),
        (lambda: hr.image_folder(__file__), FileNotFoundError, "is not a folder"),
        (lambda: DATA.batch(0), ValueError, "batch: size must be at least 1, not 0"),
        (lambda: DATA.batch(2, True), ValueError, "remainder must be one of 'keep', 'drop', 'pad'"),
        (lambda: DATA.map(3), TypeError, "function for map must be callable, not int"),
        (lambda: DATA.take(-1), ValueError, "take: count must be at least 0"),
        (lambda: DATA.resize("image", (1, 2, 3)), ValueError, "resize: size must be a pair"),
        (lambda: DATA.random_flip(p=2), ValueError, "random_flip.*2"),
        (lambda: DATA.random_resized_crop(0, 8, scale=(1, 0.5)), ValueError, "scale"),
        (lambda: DATA.normalize(std=0), ValueError, "normalize"),
        (lambda: DATA.decode_image(channels=2), ValueError, "channels must be 1 or 3"),
        (lambda: list(DATA), TypeError, "iterate over headrace.Loader"),
        (lambda: hr.Loader([1, 2]), TypeError, "from_indexable"),
        (lambda: hr.Loader(hr.range(2**60).repeat(2**10)), ValueError, "repeat: more than"),
        (lambda: hr.Loader(DATA, seed=-1), ValueError, "seed must be at least 0"),
        (lambda: hr.Loader(DATA, rank=2, world_size=2), ValueError, "rank must be at most 1"),
        (lambda: hr.Loader(DATA, world_size=2), ValueError, "needs rank="),
        (lambda: hr.Loader(DATA, rank=1), ValueError, "needs world_size="),
        (lambda: hr.Loader(DATA, workers=-1), ValueError, "workers must be at least 0"),
        (lambda: hr.Loader(DATA, workers=0, service="a:1"), ValueError, "leave out service="),
        (lambda: hr.Loader(DATA.map(abs), code="/no/such"), hr.NotFound, "code: there is no"),
        (lambda: hr.Loader(DATA.map(abs), code=[3]), TypeError, "code must be a path"),
        (lambda: hr.Loader(DATA, memory="plenty"), ValueError, "memory must be a size"),
        (lambda: hr.Loader(DATA, timeout=0), ValueError, "timeout must be positive"),
        (lambda: hr.Loader(DATA, output="cupy"), ValueError, "output must be one of"),
        (lambda: hr.Loader(DATA, service="grpc://a:1"), ValueError, "service: .*HOST:PORT"),
    ],
)
def test_a_wrong_argument_is_named(call, kind, message):
    with pytest.raises(kind, match=message) as caught:
        call()
    assert isinstance(caught.value, hr.Error)


def test_a_folder_without_matching_images_is_named(tmp_path, images):
    with pytest.raises(hr.NotFound, match=rf"no \.jpg, .* files in {tmp_path}"):
        hr.image_folder(tmp_path)
    with pytest.raises(hr.NotFound, match=r"no files like '\*\.tif'"):
        hr.image_folder(images, pattern="*.tif")


def test_an_unknown_transport_is_named(service, monkeypatch):
    monkeypatch.setenv("HEADRACE_TRANSPORT", "pigeon")
    with pytest.raises(hr.InvalidArgument, match="HEADRACE_TRANSPORT must be auto or tcp"):
        hr.Loader(DATA, service=service).connect()


def test_numpy_numbers_are_accepted():
    assert len(hr.Loader(hr.range(np.int64(9)).batch(np.int32(2)), seed=np.uint64(2**63))) == 5
