"""Tells which names of a list were in an earlier list, from a few bytes that were kept of that.

The sketch is the XOR of a hash of each name. Finding the names again is solving linear equations
over bits, which takes a bit of the sketch for each name of the later list. A list that is longer
than that must have its new names in one run, or its old ones.
"""

import hashlib
import itertools
import operator
from collections.abc import Iterable, Sequence

_BYTES_MIN = 16
_BYTES_MAX = 512
_SPARE_BITS = 40  # The chance of a false solution halves with each.


def sketch_of(names: Sequence[str], bytes_max: int) -> bytes:
    """It has room for the list to become four times as long, as far as `bytes_max` allows."""
    size = min(_BYTES_MIN + len(names) // 2, _BYTES_MAX, max(bytes_max, _BYTES_MIN))
    if not _can_solve(len(names), size):
        size = _BYTES_MIN
    return _running_xor(_hashes(names, size))[-1].to_bytes(size)


def find_earlier(names: Sequence[str], sketch: bytes, count: int) -> list[int] | None:
    """The numbers of the `count` names that the sketch is of. None if they cannot be found."""
    hashes, wanted = _hashes(names, len(sketch)), int.from_bytes(sketch)
    before, added = _running_xor(hashes), len(names) - count
    for first in range(count, -1, -1):
        if before[-1] ^ before[first] ^ before[first + added] == wanted:
            return [*range(first), *range(first + added, len(names))]
    for first in range(added + 1):
        if before[first] ^ before[first + count] == wanted:
            return [*range(first, first + count)]
    found = _solve(hashes, wanted) if _can_solve(len(names), len(sketch)) else None
    return found if found and len(found) == count else None


def is_conclusive(names: Sequence[str], sketch: bytes) -> bool:
    """Whether `find_earlier` finds the names wherever they are."""
    return _can_solve(len(names), len(sketch))


def _can_solve(names: int, size: int) -> bool:
    return names + _SPARE_BITS <= 8 * size


def _hashes(names: Iterable[str], size: int) -> list[int]:
    encoded = (name.encode(errors="surrogatepass") for name in names)
    return [int.from_bytes(hashlib.shake_128(name).digest(size)) for name in encoded]


def _running_xor(hashes: Iterable[int]) -> list[int]:
    return [*itertools.accumulate(hashes, operator.xor, initial=0)]


def _solve(hashes: Sequence[int], wanted: int) -> list[int] | None:
    """Gaussian elimination. The low bits of a row say which hashes it is the XOR of."""
    shift = len(hashes)
    pivots: dict[int, int] = {}

    def reduced(row: int) -> int:
        while pivot := pivots.get(row.bit_length()):
            row ^= pivot
        return row

    for number, each in enumerate(hashes):
        if (row := reduced(each << shift | 1 << number)) >> shift:
            pivots[row.bit_length()] = row
    row = reduced(wanted << shift)
    return None if row >> shift else [number for number in range(shift) if row >> number & 1]
