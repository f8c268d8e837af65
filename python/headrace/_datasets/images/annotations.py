"""The masks and boxes that move with an image."""

from typing import Self, TypedDict

from headrace._base.errors import InvalidType
from headrace._datasets.images.base import ImageMethods
from headrace._datasets.methods import Field


class Fields(TypedDict, total=False):
    """What every stage that moves pixels takes."""

    into: Field


class AnnotatedStages(ImageMethods):
    def _moving(self, op: str, field: Field, parameters: object, fields: Fields) -> Self:
        """Adds a stage that can move pixels."""
        for name in fields.keys() - Fields.__annotations__.keys():
            raise InvalidType(f"there is no argument {name!r}")
        return self._image(op, field, parameters, fields.get("into"))
