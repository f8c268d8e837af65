"""What `headrace check` has found."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator

_PROBLEMS_SHOWN = 20
_FIELDS_SHOWN = 50
_FIELDS_MAX = 10_000  # Keys can be data, and then have no end.


@dataclasses.dataclass
class _Type:
    count: int = 0
    lengths: tuple[int, int] | None = None  # The least and the greatest.

    def describe(self, name: str) -> str:
        if self.lengths is None:
            return name
        return f"{name}[{' to '.join(map(str, sorted(set(self.lengths))))}]"


class Tally:
    """The files of one format."""

    def __init__(self) -> None:
        self.files = 0
        self.records = 0  # Also the bad ones.
        self._fields: dict[str, dict[str, _Type]] = {}

    def add_field(
        self, name: str, type_name: str, length: int | None = None, count: int = 1
    ) -> None:
        if (types := self._fields.get(name)) is None:
            if len(self._fields) == _FIELDS_MAX:
                return
            types = self._fields[name] = collections.defaultdict(_Type)
        seen = types[type_name]
        seen.count += count
        if length is not None:
            least, greatest = seen.lengths or (length, length)
            seen.lengths = min(least, length), max(greatest, length)

    def lines(self, format_name: str) -> Iterator[str]:
        yield f"{format_name}: {counted(self.files, 'file')}, {counted(self.records, 'record')}"
        rows = [
            ("" if i else _printable(field), seen.describe(name), f"{seen.count:,}")
            for field, types in itertools.islice(self._fields.items(), _FIELDS_SHOWN)
            for i, (name, seen) in enumerate(types.items())
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for field, name, count in rows:
            yield f"  {field:{widths[0]}}  {name:{widths[1]}}  in {count:>{widths[2]}}"
        if (rest := len(self._fields) - _FIELDS_SHOWN) > 0:
            least = "at least " if len(self._fields) == _FIELDS_MAX else ""
            yield f"  and {least}{counted(rest, 'more field')}"


class Report:
    def __init__(self) -> None:
        self.tallies: dict[str, Tally] = collections.defaultdict(Tally)
        self.bad_records = _Problems("bad record")
        self.bad_files = _Problems("unreadable file")  # Those that cannot be read to their ends.
        self.damaged_images = _Problems("damaged but readable image")

    @property
    def is_clean(self) -> bool:
        return not self.bad_records.count and not self.bad_files.count

    def lines(self) -> Iterator[str]:
        for name, tally in sorted(self.tallies.items()):
            yield from tally.lines(name)
        yield from self.damaged_images.lines()
        yield from self.bad_records.lines()
        yield from self.bad_files.lines()
        if self.is_clean:
            yield "no bad records"


class _Problems:
    def __init__(self, noun: str) -> None:
        self.count = 0
        self._noun = noun
        self._first: list[str] = []

    def add(self, message: str) -> None:
        self.count += 1
        if self.count <= _PROBLEMS_SHOWN:
            self._first.append(message)

    def lines(self) -> Iterator[str]:
        if self.count:
            yield f"{counted(self.count, self._noun)}:"
        yield from (f"  {_printable(message)}" for message in self._first)
        if self.count > _PROBLEMS_SHOWN:
            yield f"  and {self.count - _PROBLEMS_SHOWN:,} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _printable(text: str) -> str:
    """Data must not steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text) or "''"
