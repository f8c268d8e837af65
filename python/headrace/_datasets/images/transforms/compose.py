"""Translates a whole Compose, and tells all that is wrong with it at once."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from headrace._base.errors import InvalidArgument
from headrace._datasets.images.transforms import rules
from headrace._datasets.images.transforms.rules import TORCHVISION, is_exactly
from headrace._datasets.images.transforms.translation import Container, Translation


def translate(compose: object, container: Container | None = None) -> Translation:
    """`container` is that of its input. By default it is what the transforms expect."""
    transforms = list(_flattened(compose))
    translation = Translation(container or _expected_by(transforms))
    for transform in transforms:
        try:
            _add(transform, translation)
        except InvalidArgument as error:
            translation.refuse(_name(transform), error)
    translation.finish()
    return translation


def check_is_complete(translation: Translation, advice: str) -> None:
    if refusals := dict.fromkeys(translation.refusals):
        listed = "".join(f"\n  {each}" for each in refusals)
        raise InvalidArgument(f"these transforms cannot run natively:{listed}\n{advice}")


def _flattened(transform: Any) -> Iterator[Any]:
    is_certain = is_exactly(transform, TORCHVISION, "RandomApply") and transform.p >= 1
    if is_certain or is_exactly(transform, TORCHVISION, "Compose"):
        transform = list(transform.transforms)
    if isinstance(transform, list | tuple) or is_exactly(transform, ("torch.nn",), "Sequential"):
        for each in transform:
            yield from _flattened(each)
    elif not _is_a_librarys(transform) and (inner := _wrapped_by(transform)) is not None:
        yield from _flattened(inner)
    else:
        yield transform


def _is_a_librarys(transform: Any) -> bool:
    return type(transform).__module__.startswith(("torchvision.", "timm."))


def _passes_on(self: Any, image: Any) -> Any:
    return self.transforms(image)


def _wrapped_by(transform: Any) -> Any:
    """The attribute that gets the image, if `__call__` is `_passes_on` with any other names."""
    code = getattr(type(transform).__call__, "__code__", None)
    if code is None or code.co_code != _passes_on.__code__.co_code or code.co_argcount != 2:
        return None
    return getattr(transform, "__dict__", {}).get(code.co_names[0])


def _expected_by(transforms: list[Any]) -> Container:
    for rule in map(rules.rule_for, transforms):
        if rule in rules.TAKE_PIL + rules.TAKE_TENSORS:
            return Container.PIL if rule in rules.TAKE_PIL else Container.TENSOR
    return Container.PIL


def _add(transform: Any, translation: Translation) -> None:
    translation.transform = _name(transform)
    if is_exactly(transform, TORCHVISION, "RandomApply"):
        _add_sometimes(list(_flattened(list(transform.transforms))), transform.p, translation)
    elif rule := rules.rule_for(transform):
        rule(transform, translation)
    elif _is_a_librarys(transform):
        raise InvalidArgument("there is no native stage for it")
    elif held := _composes_in(transform):
        raise InvalidArgument(
            f"its own code cannot run; pass its {held[0]} instead, or for several views call "
            "Dataset.transform(..., into=) once for each"
        )
    else:
        raise InvalidArgument("it is not one of torchvision's or timm's own transforms")


def _composes_in(transform: Any) -> list[str]:
    attributes = getattr(transform, "__dict__", {}) | getattr(transform, "_modules", {})
    return [f".{name}" for name, it in attributes.items() if is_exactly(it, TORCHVISION, "Compose")]


def _add_sometimes(transforms: list[Any], p: float, translation: Translation) -> None:
    if p <= 0:
        return
    if len(transforms) != 1:
        raise InvalidArgument("it takes one transform here; give each a RandomApply of its own")
    steps, count = translation.steps, len(translation.steps)
    _add(transforms[0], translation)
    if len(steps) != count + 1 or "p" not in steps[-1].arguments:
        raise InvalidArgument("that transform can only be applied always")
    arguments = steps[-1].arguments | {"p": p * steps[-1].arguments["p"]}
    if arguments.get("channels") == 3:  # Grayscale(3) keeps the channels of a colour image.
        del arguments["channels"]
    steps[-1] = dataclasses.replace(steps[-1], arguments=arguments)


def _name(transform: Any) -> str:
    if is_exactly(transform, TORCHVISION, "RandomApply"):
        return f"RandomApply([{', '.join(map(_name, transform.transforms))}])"
    return str(getattr(transform, "__name__", type(transform).__name__))
