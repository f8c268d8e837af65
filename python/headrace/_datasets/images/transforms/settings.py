"""Turns the settings that several transforms have into the arguments of native stages."""

import sys
from typing import Any

from headrace._base.errors import InvalidArgument
from headrace._datasets.images.transforms.translation import Container, Translation


def single(value: Any) -> Any:
    """A list of one stands for its item."""
    if not isinstance(value, list | tuple):
        return value
    return value[0] if len(value) == 1 else tuple(value)


def for_image(setting: Any, into: Translation) -> Any:
    """In v2 a setting may be a dict, with a value for each type of input."""
    if not isinstance(setting, dict):
        return setting
    module, name = {
        Container.PIL: ("PIL.Image", "Image"),
        Container.TV_IMAGE: ("torchvision.tv_tensors", "Image"),
    }.get(into.container, ("torch", "Tensor"))
    return setting.get(getattr(sys.modules[module], name), setting.get("others"))


def for_masks(setting: Any) -> Any:
    """None, unless a dict gives them a value."""
    if not isinstance(setting, dict):
        return None
    return setting.get(sys.modules["torchvision.tv_tensors"].Mask, setting.get("others"))


def _mode_name(mode: Any) -> str:
    """Of torchvision's InterpolationMode, its value, or one of Pillow's constants."""
    if isinstance(mode, int):
        return {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}.get(mode, str(mode))
    return str(getattr(mode, "value", mode))


def resampling(mode: Any, antialias: object, into: Translation) -> str:
    """The native interpolations are Pillow's. On tensors, only some settings give the same."""
    name, is_tensor = _mode_name(mode), into.container is not Container.PIL
    if name not in ("bilinear", "bicubic", "nearest", "nearest-exact"):
        raise InvalidArgument(f"{name} interpolation is not supported; use bicubic or bilinear")
    if is_tensor and name == "nearest":
        raise InvalidArgument("on tensors, nearest is shifted by half a pixel; use nearest-exact")
    if is_tensor and name != "nearest-exact" and antialias is not True:
        raise InvalidArgument(f"antialias={antialias} is not supported on tensors; pass True")
    if into.has_floats and name == "bicubic":
        raise InvalidArgument("on floats, bicubic is not clipped; move it before ToTensor")
    return name.removesuffix("-exact")


def _fill(transform: Any, into: Translation) -> Any:
    if (fill := for_masks(transform.fill)) is not None:
        into.mask_fills.add(single(fill))
    return single(into.scale.levels("fill", for_image(transform.fill, into) or 0))


def padding(transform: Any, into: Translation) -> dict[str, Any]:
    mode = transform.padding_mode
    return {"padding_mode": mode, "fill": _fill(transform, into) if mode == "constant" else 0}


def _warping(transform: Any, into: Translation) -> dict[str, Any]:
    return {"interpolation": _mode_name(transform.interpolation), "fill": _fill(transform, into)}


def affine(transform: Any, into: Translation) -> dict[str, Any]:
    return _warping(transform, into) | {"center": transform.center}


def policy(transform: Any, into: Translation) -> dict[str, Any]:
    into.check_is_plain()
    return _warping(transform, into)
