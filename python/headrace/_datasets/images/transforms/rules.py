"""A rule for each class of transform. It raises InvalidArgument for what it cannot honour."""

import math
import sys
from collections.abc import Callable
from typing import Any

from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument
from headrace._datasets.images.transforms import settings
from headrace._datasets.images.transforms.settings import single
from headrace._datasets.images.transforms.translation import LEVELS, UNIT, Container, Translation

Rule = Callable[[Any, Translation], None]

V1 = ("torchvision.transforms",)
V2 = ("torchvision.transforms.v2",)
TORCHVISION = V1 + V2
_TIMM = ("timm.data.transforms",)
_FLOATS = ("float32", "float16", "bfloat16")

_rules: list[tuple[tuple[str, ...], str, Rule]] = []


def is_exactly(transform: object, modules: tuple[str, ...], name: str) -> bool:
    """A subclass may do anything. A module that is not imported cannot have made the transform."""
    return any(getattr(sys.modules.get(each), name, None) is type(transform) for each in modules)


def rule_for(transform: object) -> Rule | None:
    found = (rule for modules, name, rule in _rules if is_exactly(transform, modules, name))
    return next(found, None)


def _rule(modules: tuple[str, ...], *names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _rules.extend((modules, name, rule) for name in names)
        return rule

    return register


@_rule(TORCHVISION, "ToTensor")
@_rule(_TIMM, "MaybeToTensor")
def _to_tensor(_: Any, into: Translation) -> None:
    if into.container is Container.PIL:
        into.container, into.dtype, into.scale = Container.TENSOR, "float32", UNIT


@_rule(TORCHVISION, "PILToTensor")
@_rule(_TIMM, "MaybePILToTensor")
def _pil_to_tensor(_: Any, into: Translation) -> None:
    if into.container is Container.PIL:
        into.container = Container.TENSOR


@_rule(_TIMM, "ToNumpy")
def _to_numpy(_: Any, into: Translation) -> None:
    into.check_is_pil()
    into.container = Container.ARRAY


@_rule(V2, "ToImage")
def _to_image(_: Any, into: Translation) -> None:
    if into.container is Container.ARRAY:
        raise InvalidArgument("it would take the first axis of ToNumpy's array for the height")
    into.container = Container.TV_IMAGE


@_rule(V2, "ToPureTensor")
def _to_pure_tensor(_: Any, into: Translation) -> None:
    if into.container is Container.TV_IMAGE:
        into.container = Container.TENSOR


@_rule(TORCHVISION, "ToPILImage")
def _to_pil_image(transform: Any, into: Translation) -> None:
    if transform.mode is not None:
        raise InvalidArgument(f"mode={transform.mode!r} is not supported; leave it out")
    into.check_is_plain()
    into.container, into.dtype, into.scale = Container.PIL, "uint8", LEVELS


@_rule(V2, "ToDtype")
@_rule(TORCHVISION, "ConvertImageDtype")
def _to_dtype(transform: Any, into: Translation) -> None:
    if into.container is Container.PIL:
        raise InvalidArgument("it does nothing to a PIL image; put ToImage() before it")
    if (for_masks := settings.for_masks(transform.dtype)) is not None:
        into.mask_dtype = str(for_masks).removeprefix("torch.")
    if (dtype := settings.for_image(transform.dtype, into)) is None:
        return
    name = str(dtype).removeprefix("torch.")
    if name not in (_FLOATS if into.has_floats else (*_FLOATS, "uint8")):
        raise InvalidArgument(f"{into.dtype} can become {', '.join(_FLOATS)}, but not {name}")
    if name in _FLOATS and not into.has_floats and getattr(transform, "scale", True):
        into.scale = UNIT
    into.dtype = name


@_rule(TORCHVISION, "Normalize")
def _normalize(transform: Any, into: Translation) -> None:
    if not into.has_floats:
        raise InvalidArgument("it takes floats; put ToTensor() or ToDtype() before it")
    try:
        into.scale = into.scale.normalized(transform.mean, transform.std)
    except ValueError:
        raise InvalidArgument("mean and std need one value, or one for each channel") from None


TAKE_PIL = (_to_tensor, _pil_to_tensor, _to_numpy, _to_image)
TAKE_TENSORS = (_to_pil_image, _to_dtype, _normalize)


@_rule((*V2, "torch.nn"), "Identity")
@_rule(V2, "ClampBoundingBoxes")
def _identity(_: Any, __: Translation) -> None:
    """It needs no stage. Every stage clips boxes."""


@_rule(V2, "SanitizeBoundingBoxes")
def _sanitize_boxes(transform: Any, _: Translation) -> None:
    if transform.min_size != 1 or getattr(transform, "min_area", 1) != 1:
        raise InvalidArgument("only its default sizes are supported; use min_box_size=")


@_rule(V2, "RGB")
def _rgb(_: Any, into: Translation) -> None:
    if any(step.arguments.get("channels") == 1 for step in into.steps):
        raise InvalidArgument("it cannot follow Grayscale(); use Grayscale(3)")


@_rule(TORCHVISION, "Resize")
def _resize(transform: Any, into: Translation) -> None:
    if transform.size is None:
        raise InvalidArgument("size=None is not supported; give the shorter side too")
    interpolation = settings.resampling(transform.interpolation, transform.antialias, into)
    size, max_size = single(transform.size), transform.max_size
    into.add_moving("resize", size=size, interpolation=interpolation, max_size=max_size)


@_rule(TORCHVISION, "CenterCrop")
def _center_crop(transform: Any, into: Translation) -> None:
    if any(into.scale.mean):
        raise InvalidArgument("it may pad with black; move it before Normalize")
    into.add_moving("center_crop", size=single(transform.size))


@_rule(("torchvision.transforms._presets",), "ImageClassification")
def _classification_preset(preset: Any, into: Translation) -> None:
    interpolation = settings.resampling(preset.interpolation, preset.antialias, into)
    into.check_is_plain()
    into.add_moving("resize", size=single(preset.resize_size), interpolation=interpolation)
    into.add_moving("center_crop", size=single(preset.crop_size))
    _detection_preset(preset, into)
    _normalize(preset, into)


@_rule(("torchvision.transforms._presets",), "SemanticSegmentation")
def _segmentation_preset(preset: Any, into: Translation) -> None:
    if preset.resize_size is not None:
        interpolation = settings.resampling(preset.interpolation, preset.antialias, into)
        into.add_moving("resize", size=single(preset.resize_size), interpolation=interpolation)
    _detection_preset(preset, into)
    _normalize(preset, into)


@_rule(("torchvision.transforms._presets",), "ObjectDetection")
def _detection_preset(_: Any, into: Translation) -> None:
    into.scale = into.scale if into.has_floats else UNIT
    into.container, into.dtype = Container.TENSOR, "float32"


@_rule(TORCHVISION, "RandomResizedCrop")
@_rule(_TIMM, "RandomResizedCropAndInterpolation")
def _random_resized_crop(transform: Any, into: Translation) -> None:
    modes, antialias = transform.interpolation, getattr(transform, "antialias", True)
    modes = check.listed(modes)
    into.add_moving(
        "random_resized_crop",
        size=single(transform.size),
        scale=tuple(transform.scale),
        ratio=tuple(transform.ratio),
        interpolation=single([settings.resampling(mode, antialias, into) for mode in modes]),
    )


@_rule(TORCHVISION, "RandomCrop")
def _random_crop(transform: Any, into: Translation) -> None:
    padding: Any = transform.padding or 0
    if padding and is_exactly(transform, V2, "RandomCrop"):
        left, right, top, bottom = padding
        padding = left, top, right, bottom
    into.add_moving(
        "random_crop",
        size=single(transform.size),
        padding=single(padding),
        pad_if_needed=bool(transform.pad_if_needed),
        **(settings.padding(transform, into) if padding or transform.pad_if_needed else {}),
    )


@_rule(TORCHVISION, "Pad")
def _pad(transform: Any, into: Translation) -> None:
    into.add_moving(
        "pad_image", padding=single(transform.padding), **settings.padding(transform, into)
    )


@_rule(TORCHVISION, "RandomHorizontalFlip")
def _horizontal_flip(transform: Any, into: Translation) -> None:
    into.add_moving("random_flip", p=transform.p)


@_rule(TORCHVISION, "RandomVerticalFlip")
def _vertical_flip(transform: Any, into: Translation) -> None:
    into.add_moving("random_vertical_flip", p=transform.p)


@_rule(TORCHVISION, "RandomRotation")
def _rotation(transform: Any, into: Translation) -> None:
    if transform.expand:
        raise InvalidArgument("expand=True is not supported")
    low, high = transform.degrees  # It turns the other way than RandomAffine.
    into.add_moving(
        "random_affine", degrees=(-high, -low), p=1.0, **settings.affine(transform, into)
    )


@_rule(TORCHVISION, "RandomAffine")
def _random_affine(transform: Any, into: Translation) -> None:
    ranges = {name: getattr(transform, name) for name in ("degrees", "translate", "scale", "shear")}
    into.add_moving("random_affine", **ranges, p=1.0, **settings.affine(transform, into))


@_rule(TORCHVISION, "RandAugment")
def _rand_augment(transform: Any, into: Translation) -> None:
    into.add_moving(
        "rand_augment",
        num_ops=transform.num_ops,
        magnitude=transform.magnitude,
        bins=transform.num_magnitude_bins,
        **settings.policy(transform, into),
    )


@_rule(TORCHVISION, "TrivialAugmentWide")
def _trivial_augment(transform: Any, into: Translation) -> None:
    bins = transform.num_magnitude_bins
    into.add_moving("trivial_augment", bins=bins, **settings.policy(transform, into))


@_rule(TORCHVISION, "AutoAugment")
def _auto_augment(transform: Any, into: Translation) -> None:
    policies = getattr(transform, "policies", None) or transform._policies
    if policies != transform._get_policies(transform.policy):
        raise InvalidArgument("its list of policies has been changed")
    into.add_moving(
        "auto_augment", policy=transform.policy.value, **settings.policy(transform, into)
    )


@_rule(("timm.data.auto_augment",), "RandAugment", "AutoAugment")
def _timm_policy(transform: Any, into: Translation) -> None:
    into.check_is_pil()
    into.add_moving("_timm_policy", transform=transform)


@_rule(TORCHVISION, "ColorJitter")
def _color_jitter(transform: Any, into: Translation) -> None:
    into.check_is_plain()
    names = "brightness", "contrast", "saturation", "hue"
    into.add("color_jitter", **{name: getattr(transform, name) or 0 for name in names}, p=1.0)


@_rule(TORCHVISION, "Grayscale")
def _grayscale(transform: Any, into: Translation) -> None:
    into.check_is_plain()
    into.add("random_grayscale", p=1.0, channels=transform.num_output_channels)


@_rule(TORCHVISION, "RandomGrayscale")
def _random_grayscale(transform: Any, into: Translation) -> None:
    into.check_is_plain()
    into.add("random_grayscale", p=transform.p)


@_rule(TORCHVISION, "GaussianBlur")
def _gaussian_blur(transform: Any, into: Translation) -> None:
    size, sigma = tuple(transform.kernel_size), tuple(transform.sigma)
    into.add("gaussian_blur", kernel_size=size, sigma=sigma, p=1.0)


@_rule(TORCHVISION, "RandomSolarize")
def _solarize(transform: Any, into: Translation) -> None:
    into.check_is_plain()
    threshold = transform.threshold * (255 if into.has_floats else 1)
    into.add("solarize", threshold=threshold, p=transform.p)


@_rule(TORCHVISION, "RandomEqualize", "RandomAutocontrast", "RandomInvert")
def _tone(transform: Any, into: Translation) -> None:
    _add_one_operation(type(transform).__name__.removeprefix("Random"), 0, transform.p, into)


@_rule(TORCHVISION, "RandomPosterize")
def _posterize(transform: Any, into: Translation) -> None:
    if into.has_floats:
        raise InvalidArgument("on floats it has other levels; move it before ToTensor")
    _add_one_operation("Posterize", (transform.bits + 0.5) / 4, transform.p, into)


@_rule(TORCHVISION, "RandomAdjustSharpness")
def _sharpness(transform: Any, into: Translation) -> None:
    if not 0.1 <= (factor := transform.sharpness_factor) <= 18:
        raise InvalidArgument(f"sharpness_factor must be from 0.1 to 18, not {factor}")
    _add_one_operation("Sharpness", (factor - 0.1) / 1.8, transform.p, into)


def _add_one_operation(name: str, strength: float, p: float, into: Translation) -> None:
    """One of timm's, which reach further than torchvision's. See augmentation_timm.cc."""
    into.check_is_plain()
    style = {"style": "timm", "magnitude": 10 * strength, "magnitude_max": 100, "fill": 0}
    into.add_moving("rand_augment", num_ops=1, ops=[name], p=p, **style)


@_rule(TORCHVISION, "RandomErasing")
def _random_erasing(transform: Any, into: Translation) -> None:
    value = "random" if transform.value is None else single(transform.value)
    scale, ratio = tuple(transform.scale), tuple(transform.ratio)
    into.add("random_erase", p=transform.p, scale=scale, ratio=ratio, value=value)


@_rule(("timm.data.random_erasing",), "RandomErasing")
def _timm_erasing(transform: Any, into: Translation) -> None:
    noise = "random" if transform.per_pixel else "random_color"
    into.add(
        "random_erase",
        p=transform.probability,
        scale=(transform.min_area, transform.max_area),
        ratio=tuple(map(math.exp, transform.log_aspect_ratio)),
        value=noise if transform.per_pixel or transform.rand_color else 0,
        count=(transform.min_count, transform.max_count),
    )
