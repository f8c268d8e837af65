"""A pipeline's description, and the stages that extend it."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Self

from headrace import _arguments as check
from headrace import _core
from headrace._errors import InvalidArgument, InvalidType

if TYPE_CHECKING:
    import numpy as np

Json = dict[str, Any]
Field = str | int | None
Size = int | tuple[int, int]

_SIDE_MAX = 32768
_BATCH_SIZE_MAX = 2**24


@dataclasses.dataclass(frozen=True)
class UserCode:
    """Something of the user's that runs on workers. `kind` is the method that was given it."""

    kind: str
    target: Any
    splits: Sequence[Any] = ()

    @property
    def name(self) -> str:
        target = getattr(self.target, "func", self.target)
        return f"{self.kind}({getattr(target, '__name__', type(target).__name__)})"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A source and its stages. Each method returns a new dataset; a `Loader` runs one."""

    # The first two are the JSON form of the messages in pipeline.proto.
    _source: Json
    _constants: tuple[object, ...] = ()
    _functions: tuple[UserCode, ...] = ()
    _stages: tuple[Json, ...] = ()

    def shuffle(self, *, window: int = 10_000, window_bytes: int | str = "64MiB") -> Self:
        """Reorders the samples, differently in each epoch.

        With random access, the whole dataset is permuted. After `from_splits` or `flat_map`,
        samples are shuffled `window` or `window_bytes` at a time, whichever is less.
        """
        limits = {
            "window_samples": check.integer("shuffle: window", window, 1),
            "window_bytes": check.byte_count("shuffle: window_bytes", window_bytes),
        }
        return self._then({"shuffle": limits})

    def map(self, fn: Callable[[Any], Any]) -> Self:
        """Replaces each sample with `fn(sample)`."""
        return self._calling("map", fn, lambda ref: {"map": ref})

    def random_map(self, fn: Callable[[Any, np.random.Generator], Any]) -> Self:
        """Replaces each sample with `fn(sample, rng)`. `rng` is the sample's own generator."""
        return self._calling("random_map", fn, lambda ref: {"map": ref})

    def filter(self, fn: Callable[[Any], object]) -> Self:
        """Keeps the samples for which `fn(sample)` is true."""
        return self._calling("filter", fn, lambda ref: {"filter": ref})

    def flat_map(self, fn: Callable[[Any], Iterable[Any]]) -> Self:
        """Replaces each sample with the samples that `fn(sample)` returns or yields."""
        return self._calling("flat_map", fn, lambda ref: {"flat_map": ref})

    def take(self, count: int) -> Self:
        """Keeps the first `count` samples of the whole dataset."""
        return self._then({"take": check.integer("take: count", count)})

    def skip(self, count: int) -> Self:
        """Drops the first `count` samples of the whole dataset."""
        return self._then({"skip": check.integer("skip: count", count)})

    def repeat(self, count: int | None = None) -> Self:
        """Makes `count` passes in each epoch, or passes without end. Each has fresh randomness."""
        passes = {} if count is None else {"count": check.integer("repeat: count", count)}
        return self._then({"repeat": passes})

    def batch(
        self,
        size: int,
        remainder: Literal["keep", "drop", "pad"] = "keep",
        *,
        collate: Callable[[list[Any]], Any] | None = None,
    ) -> Self:
        """Groups `size` samples, for one rank.

        Numbers and arrays are stacked, and anything else becomes a list, unless `collate(samples)`
        makes the batch. Dicts, tuples and lists are structure, and are batched item by item, so
        make token ids an array. A short batch is kept, dropped, or padded by repeating its rows.
        """
        batch = {
            "size": check.integer("batch: size", size, 1, _BATCH_SIZE_MAX),
            "remainder": check.choice(
                "batch: remainder", remainder, ("keep", "drop", "pad")
            ).upper(),
        }
        if collate is None:
            return self._then({"batch": batch})
        return self._calling("collate", collate, lambda ref: {"batch": {**batch, "collate": ref}})

    def decode_image(
        self, field: Field = None, *, channels: Literal[1, 3] = 3, max_pixels: int = 2**28
    ) -> Self:
        """Decodes JPEG, PNG or WebP bytes to uint8 [height, width, channels].

        In all image stages, `field` is a dict's key or a tuple's index, or None if the sample
        itself is the image.
        """
        if channels not in (1, 3):
            raise InvalidArgument(f"decode_image: channels must be 1 or 3, not {channels!r}")
        pixels_max = check.integer("decode_image: max_pixels", max_pixels, 1)
        return self._image("decode", field, {"channels": int(channels), "pixels_max": pixels_max})

    def resize(self, field: Field, size: Size) -> Self:
        """Resizes to (height, width), or the shorter side to `size`. Bilinear and antialiased."""
        sides = _sides("resize", size)
        return self._image("resize", field, sides if _is_pair(size) else {**sides, "width": 0})

    def center_crop(self, field: Field, size: Size) -> Self:
        """Cuts out the middle. An image that is too small is padded with black."""
        return self._image("center_crop", field, _sides("center_crop", size))

    def random_resized_crop(
        self,
        field: Field,
        size: Size,
        *,
        scale: tuple[float, float] = (0.08, 1.0),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
    ) -> Self:
        """Resizes a random box, with `scale` of the area and a width to height of `ratio`."""
        crop: Json = {"size": _sides("random_resized_crop", size)}
        for name, bounds in (("scale", scale), ("ratio", ratio)):
            label = f"random_resized_crop: {name}"
            low, high = (check.number(label, bound) for bound in check.pair(label, bounds))
            crop |= {f"{name}_min": low, f"{name}_max": high}
        return self._image("random_resized_crop", field, crop)

    def random_flip(self, field: Field = None, p: float = 0.5) -> Self:
        """Mirrors left and right with probability `p`."""
        return self._image("random_flip", field, check.number("random_flip: p", p))

    def normalize(
        self,
        field: Field = None,
        mean: float | Sequence[float] = (0.485, 0.456, 0.406),
        std: float | Sequence[float] = (0.229, 0.224, 0.225),
        *,
        channels_first: bool = False,
    ) -> Self:
        """Gives float32 `(pixel / 255 - mean) / std`. The defaults are ImageNet's."""
        values = {
            "mean": check.numbers_of("normalize: mean", mean),
            "deviation": check.numbers_of("normalize: std", std),
            "channels_first": bool(channels_first),
        }
        return self._image("normalize", field, values)

    def __iter__(self) -> NoReturn:
        raise InvalidType("a Dataset only describes a pipeline; iterate over headrace.Loader(it)")

    def __repr__(self) -> str:
        names = [next(iter(stage.get("image", stage))) for stage in (self._source, *self._stages)]
        return f"<headrace.Dataset: {', '.join(names)}>"

    def _then(self, stage: Json, *functions: UserCode) -> Self:
        return dataclasses.replace(
            self, _stages=(*self._stages, stage), _functions=(*self._functions, *functions)
        )

    def _calling(self, kind: str, fn: object, make_stage: Callable[[Json], Json]) -> Self:
        code = UserCode(kind, check.function(f"the function for {kind}", fn))
        return self._then(make_stage({"index": len(self._functions)}), code)

    def _image(self, op: str, field: Field, parameters: object) -> Self:
        stage: Json = {op: parameters}
        if isinstance(field, str):
            stage["name"] = field
        elif field is not None:
            stage["position"] = check.integer("an image stage's field, if not a string,", field)
        _core.check_pipeline(json.dumps({"pipeline": {"stages": [{"image": stage}]}}))
        return self._then({"image": stage})


def _is_pair(size: object) -> bool:
    return isinstance(size, list | tuple)


def _sides(stage: str, size: Size) -> Json:
    name = f"{stage}: size"
    sides = check.pair(name, size) if _is_pair(size) else (size, size)
    height, width = (check.integer(name, side, 1, _SIDE_MAX) for side in sides)
    return {"height": height, "width": width}
