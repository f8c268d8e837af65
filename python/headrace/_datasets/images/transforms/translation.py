"""The stages found so far for a list of transforms, and what its image would be at that point."""

import dataclasses
import enum
from typing import Any

import numpy as np

from headrace._base.errors import InvalidArgument


class Container(enum.Enum):
    """The Python type in which the user's transforms would hold the image."""

    PIL = enum.auto()  # [height, width, channels]. All others have their channels first.
    ARRAY = enum.auto()
    TENSOR = enum.auto()
    TV_IMAGE = enum.auto()  # torchvision.tv_tensors.Image


@dataclasses.dataclass(frozen=True)
class Scale:
    """The image's values are `(level / 255 - mean) / std`. By default they are the levels."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1 / 255,)

    def normalized(self, mean: Any, std: Any) -> "Scale":
        new_mean, new_std = self.mean + _vector(mean) * self.std, _vector(std) * self.std
        return Scale(tuple(new_mean.tolist()), tuple(new_std.tolist()))

    def levels(self, name: str, values: Any) -> list[int]:
        """The nearest levels to these values of the argument `name`."""
        levels = np.rint((_vector(values) * self.std + self.mean) * 255)
        if not ((levels >= 0) & (levels <= 255)).all():
            raise InvalidArgument(f"{name}={values} is not a colour that the image can have there")
        return [int(level) for level in levels]


LEVELS = Scale()
UNIT = Scale(std=(1.0,))  # From 0 to 1.


@dataclasses.dataclass(frozen=True)
class Step:
    """A call of a Dataset's method."""

    transform: str  # The name of the one that it stands for.
    method: str
    arguments: dict[str, Any]
    moves: bool = False  # Whether masks and boxes go along.
    scale: Scale = LEVELS  # Of the values among its arguments.


@dataclasses.dataclass
class Translation:
    """All steps work on uint8 pixels. The values' type and scale change once, at the end."""

    container: Container
    dtype: str = "uint8"
    scale: Scale = LEVELS
    steps: list[Step] = dataclasses.field(default_factory=list)
    refusals: list[str] = dataclasses.field(default_factory=list)
    mask_fills: set[float] = dataclasses.field(default_factory=set)  # Those that it names.
    mask_dtype: str | None = None  # The type that it asks for.
    transform: str = ""  # The name of the one that is being translated.

    @property
    def has_floats(self) -> bool:
        return self.dtype != "uint8"

    def add(self, method: str, **arguments: Any) -> None:
        self.steps.append(Step(self.transform, method, arguments, scale=self.scale))

    def add_moving(self, method: str, **arguments: Any) -> None:
        self.steps.append(Step(self.transform, method, arguments, moves=True))

    def refuse(self, transform: str, reason: object) -> None:
        self.refusals.append(f"{transform}: {reason}")

    def check_is_pil(self) -> None:
        if self.container is not Container.PIL:
            raise InvalidArgument("it takes a PIL image, and would get a tensor")

    def check_is_plain(self) -> None:
        """For an operation that takes the values for colours, from black to white."""
        if self.scale != (UNIT if self.has_floats else LEVELS):
            raise InvalidArgument("it needs the image's own colours; move it before Normalize")

    def finish(self) -> None:
        """Adds the step that gives the result its type and layout. Only erasing can follow that."""
        after: list[Step] = []
        while self.has_floats and self.steps and self._erases_the_result(self.steps[-1]):
            after.insert(0, self.steps.pop())
        self.steps = [self._on_pixels(step) for step in self.steps]
        if self.has_floats:
            self.transform = "Normalize"
            scale = dataclasses.asdict(self.scale)
            self.add("normalize", **scale, channels_first=True, dtype=self.dtype)
        elif self.container is not Container.PIL:
            self.add("to_channels_first")
        self.steps += after

    def _erases_the_result(self, step: Step) -> bool:
        return step.method == "random_erase" and step.scale == self.scale

    def _on_pixels(self, step: Step) -> Step:
        if step.method != "random_erase":
            return step
        try:
            if isinstance(value := step.arguments["value"], str):
                raise InvalidArgument("random values are floats; make it the last, after Normalize")
            value = step.scale.levels("value", value)
        except InvalidArgument as error:
            self.refuse(step.transform, error)
            value = 0
        return dataclasses.replace(step, arguments=step.arguments | {"value": value})


def _vector(values: Any) -> Any:
    """Of a number, a tensor, or a list of either."""
    listed = values.tolist() if hasattr(values, "tolist") else values
    return np.array(listed, dtype=np.float64).reshape(-1)
