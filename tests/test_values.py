"""No number changes on its way to the trainer."""

import numpy as np
import pytest

import headrace as hr
from support import plain, read

LARGE = 2**53 + 1


@pytest.mark.parametrize(
    "rows",
    [
        [2**63 + 1, -1],
        [0.5, LARGE],
        [[0.5], [LARGE]],
        [np.uint64(LARGE), np.int64(1)],
        [np.array([LARGE]), np.array([0.5])],
        [1, "one"],
    ],
)
def test_from_arrays_refuses_a_type_that_would_change_an_integer(rows):
    with pytest.raises(hr.InvalidArgument, match=r"arrays\['id'\] have no common type"):
        hr.from_arrays({"id": rows})


def test_numbers_that_one_type_holds_are_kept():
    for rows in ([1, 0.5, 2**60, 1e300], [2**63 + 1, 2**63], [LARGE, -1]):
        assert plain(read(hr.from_arrays(rows).batch(9))) == [rows]


@pytest.mark.parametrize(
    "dataset",
    [
        hr.from_indexable([0.5, LARGE]).batch(2),
        hr.from_indexable([[0.5], [LARGE, 1]]).padded_batch(2),
        hr.from_indexable([{"ids": [0.5, LARGE]}]).pack("ids", 2),
    ],
)
def test_an_integer_among_floats_must_equal_one(service, dataset):
    with pytest.raises(hr.DataError, match=f"sample.*the int {LARGE} is among floats"):
        read(dataset, service=service, lanes=1)  # Unasked, one lane for two workers is a warning.


def test_a_pad_value_is_not_rounded():
    with pytest.raises(hr.InvalidArgument, match="pad_value must be a number that a float64"):
        hr.range(2).padded_batch(2, pad_value=LARGE)
