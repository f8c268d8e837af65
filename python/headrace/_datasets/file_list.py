"""The files of a source, from which the source can be made again with some, or in another order."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

_Dataset = TypeVar("_Dataset", bound=Any)


@dataclasses.dataclass(frozen=True)
class FileList(Generic[_Dataset]):
    """A run that takes in new files lists them last, so that the old samples keep their numbers."""

    items: Sequence[Any]  # Files, or the splits of `from_splits`.
    make: Callable[..., _Dataset]  # The source of some of the items.
    is_cut: bool = False  # Whether `make` cuts files into splits, and so takes `group_sizes`.

    def source(self) -> _Dataset:
        """Of all the items. It knows this list."""
        return dataclasses.replace(self.make(self.items), _files=self)

    def source_of(self, groups: Sequence[Sequence[int]]) -> _Dataset:
        """Of the items with these numbers. No group's splits depend on the other groups."""
        items = [self.items[number] for number in itertools.chain(*groups)]
        return (
            self.make(items, group_sizes=[*map(len, groups)]) if self.is_cut else self.make(items)
        )
