"""`transform`, against the torchvision and timm transforms that it is given."""

import io
import math

import numpy as np
import pytest
import timm.data
import torch
from dataloader_support import seed_all
from timm.data.random_erasing import RandomErasing as TimmErasing
from torchvision import models, tv_tensors
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms import v2

import headrace as hr
from support import ROOT, blocks, picture

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PICTURE = picture(3, 56, 40)
PIXELS = np.array(PICTURE)
WIDTH, HEIGHT = PICTURE.size
FLOATS = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]

versions = pytest.mark.parametrize("t", [v1, v2], ids=["v1", "v2"])
pytestmark = pytest.mark.filterwarnings("ignore:The transform `ToTensor")


def ours(compose, count=1):
    dataset = hr.from_arrays(np.stack([PIXELS] * count)).transform(None, compose).batch(count)
    with hr.Loader(dataset, workers=0, output="torch") as loader:
        return next(iter(loader))


def theirs(compose, count=1, image=PICTURE):
    compose = v1.Compose(compose) if isinstance(compose, list) else compose
    seed_all(0)
    results = [compose(image) for _ in range(count)]
    return torch.stack([x if torch.is_tensor(x) else torch.tensor(np.array(x)) for x in results])


def assert_close(found, expected, tolerance, share=1.0):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert ((found.float() - expected.float()).abs() <= tolerance).float().mean() >= share


def stages(compose):
    return hr.range(1).transform(None, compose)._stages[1:]


FIXED = {
    "shorter side": lambda t: t.Resize(24),
    "list of one": lambda t: t.Resize([24], Mode.BICUBIC),
    "max_size": lambda t: t.Resize(30, max_size=33),
    "nearest": lambda t: t.Resize((17, 70), Mode.NEAREST),
    "ignored antialias": lambda t: t.Resize((17, 20), antialias=None),
    "center": lambda t: t.CenterCrop((21, 64)),
    "pad": lambda t: t.Pad((1, 2, 3, 4), fill=(9, 99, 199)),
    "reflect": lambda t: t.Pad([3], padding_mode="reflect"),
    "padded crop": lambda t: t.RandomCrop((HEIGHT + 6, WIDTH + 4), (1, 2, 3, 4), fill=7),
    "whole crop": lambda t: t.RandomResizedCrop((20, 30), (1, 1), (WIDTH / HEIGHT,) * 2),
    "flips": lambda t: t.Compose([t.RandomHorizontalFlip(1), t.RandomVerticalFlip(1)]),
    "rotation": lambda t: t.RandomRotation((20, 20), fill=50),
    "off centre": lambda t: t.RandomRotation((20, 20), center=(9, 15)),
    "affine": lambda t: t.RandomAffine((20, 20), None, (0.9, 0.9), (5, 5, 9, 9), Mode.BILINEAR),
    "jitter": lambda t: t.ColorJitter(contrast=(1.4, 1.4)),
    "gray": lambda t: t.Grayscale(),
    "gray in colour": lambda t: t.Grayscale(3),
    "random gray": lambda t: t.RandomGrayscale(1),
    "blur": lambda t: t.GaussianBlur((3, 9), (1.5, 1.5)),
    "solarize": lambda t: t.RandomSolarize(100, 1),
    "equalize": lambda t: t.RandomEqualize(1),
    "autocontrast": lambda t: t.Compose([t.RandomPosterize(1, 1), t.RandomAutocontrast(1)]),
    "invert": lambda t: t.Compose([t.Grayscale(), t.RandomInvert(1), t.RandomEqualize(0)]),
    "posterize": lambda t: t.RandomPosterize(3, 1),
    "sharpen": lambda t: t.RandomAdjustSharpness(2, 1),
    "rgb": lambda t: v2.RGB(),
    "always": lambda t: t.RandomApply([t.Resize(24), t.CenterCrop(20)], 1),
    "never": lambda t: t.RandomApply([t.RandomPerspective()], 0),
    "sequential": lambda t: torch.nn.Sequential(t.CenterCrop(20), torch.nn.Identity()),
}


@versions
@pytest.mark.parametrize("name", FIXED)
def test_fixed_settings_give_torchvisions_pixels(t, name):
    compose = t.Compose([FIXED[name](t), t.PILToTensor()])
    is_warp = name in (
        "rotation",
        "off centre",
        "affine",
    )  # A pixel at an edge may fall to either side.
    assert_close(ours(compose), theirs(compose), 1, 0.99 if is_warp else 1)


ORDERS = {
    "pil": [v1.CenterCrop(20)],
    "unit": [v1.ToTensor()],
    "tensors as settings": [v1.ToTensor(), v1.Normalize(torch.tensor(MEAN), torch.tensor(STD))],
    "v2": [v2.ToImage(), v2.Resize(24), FLOATS[1], v2.Normalize(MEAN, STD), v2.ToPureTensor()],
    "uint8": [
        v2.ToImage(),
        v2.ToDtype(torch.uint8, scale=True),
        v2.Resize((24, 32), "nearest-exact"),
    ],
    "half": [v1.PILToTensor(), v1.ConvertImageDtype(torch.float16), v1.Normalize(0.5, 0.25)],
    "cast last": [*FLOATS, v2.Normalize(MEAN, STD), v2.ToDtype(torch.bfloat16)],
    "unscaled": [v2.ToImage(), v2.ToDtype(torch.float32), v2.Normalize([120] * 3, [60] * 3)],
    "by type": [v2.ToImage(), v2.ToDtype({tv_tensors.Image: torch.float32, "others": None}, True)],
    "twice": [v1.ToTensor(), v1.Normalize(MEAN, STD), v1.Normalize([0.5], [2.0])],
    "after ToTensor": [v1.ToTensor(), v1.RandomSolarize(0.5, 1), v1.Resize(24), v1.Pad(2, 0.5)],
    "after Normalize": [*FLOATS, v2.Normalize(MEAN, STD), v2.RandomHorizontalFlip(1), v2.Pad(2)],
    "back": [v1.ToTensor(), v1.ToPILImage(), v1.Resize(24, Mode.BICUBIC)],
    "numpy": [timm.data.ToNumpy()],
    "preset": models.ResNet50_Weights.DEFAULT.transforms(crop_size=20, resize_size=24),
    "detection": models.detection.SSD300_VGG16_Weights.DEFAULT.transforms(),
    "segmentation": models.segmentation.FCN_ResNet50_Weights.DEFAULT.transforms(resize_size=24),
    "timm": timm.data.create_transform(24, interpolation="bicubic"),
    "timm squash": timm.data.create_transform((20, 24), crop_mode="squash", use_prefetcher=True),
}


@pytest.mark.parametrize("name", ORDERS)
def test_the_result_has_their_type_layout_and_scale(name):
    expected = theirs(ORDERS[name])
    level = float(expected.max().float() - expected.min().float()) / 200
    found = ours(ORDERS[name])
    assert found.is_contiguous()
    assert_close(found, expected, max(2 * level, expected.dtype == torch.uint8))


def test_transforms_that_expect_a_tensor_get_one():
    compose = [v2.Resize(24), v2.ToDtype(torch.float32, scale=True)]
    assert_close(ours(compose), theirs(compose, image=v1.PILToTensor()(PICTURE)), 1.01 / 255)


RANDOM = {
    "crop": [v2.RandomResizedCrop(16, (0.1, 0.4)), v2.RandomHorizontalFlip(0.2), *FLOATS],
    "padded": [v2.RandomCrop(48, (9, 0, 0, 2), pad_if_needed=True, fill=255), *FLOATS],
    "rotation": [v1.RandomApply([v1.RandomRotation((0, 60))], 0.6), v1.ToTensor()],
    "sometimes": [v2.RandomApply([v2.RandomSolarize(0, 0.5)], 0.5), *FLOATS],
    "sometimes gray": [v1.RandomApply([v1.Grayscale(3)], 0.3), v1.ToTensor()],
    "rand": [v2.RandAugment(3, 12, 21, fill=255), *FLOATS],
    "trivial": [v1.TrivialAugmentWide(interpolation=Mode.BILINEAR), v1.ToTensor()],
    "auto": [v1.AutoAugment(v1.AutoAugmentPolicy.SVHN), v1.ToTensor()],
    "erase": [*FLOATS, v2.Normalize(MEAN, STD), v2.RandomErasing(0.9, value="random")],
    "erase first": [v1.ToTensor(), v1.RandomErasing(0.9, value=1), v1.Normalize(MEAN, STD)],
    "erase uint8": [v2.ToImage(), v2.RandomErasing(0.9, value=(255, 0, 9))],
    "timm erase": [v1.ToTensor(), TimmErasing(0.9, mode="rand", max_count=3, device="cpu")],
    "timm": timm.data.create_transform(16, is_training=True),
    "timm rand": timm.data.create_transform(
        16, is_training=True, auto_augment="rand-m9-mstd0.5-inc1", re_prob=0.25, re_mode="pixel"
    ),
}


@pytest.mark.parametrize("name", RANDOM)
def test_random_transforms_have_their_distribution(name):
    def features(images):
        powers = torch.cat([images.double(), images.double() ** 2], dim=1)
        return torch.nn.functional.adaptive_avg_pool2d(powers, 3).flatten(1)

    count = 400
    found, expected = ours(RANDOM[name], count), theirs(RANDOM[name], count)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    found, expected = features(found), features(expected)
    error = ((found.var(0) + expected.var(0)) / count).sqrt()
    rounding = expected.mean(0).abs() / 200
    assert ((found.mean(0) - expected.mean(0)).abs() <= 4.5 * error + rounding).all()


def test_settings_that_pixels_hardly_show_are_passed_on():
    found = stages(
        timm.data.create_transform(
            16, is_training=True, interpolation="random", gaussian_blur_prob=0.3
        )
    )
    expected = (
        hr.range(1)
        .random_resized_crop(None, 16, interpolation=["bilinear", "bicubic"])
        .random_flip()
        .color_jitter(None, 0.4, 0.4, 0.4)
        .gaussian_blur(None, 23, p=0.3)
    )
    assert found[:-1] == expected._stages
    [_, erase] = stages([v1.ToTensor(), TimmErasing(0.2, 0.1, 0.2, 1, math.e, "pixel", 2, 3)])
    settings = {"scale": (0.1, 0.2), "ratio": (1, math.e), "value": "random", "count": (2, 3)}
    assert (erase,) == hr.range(1).random_erase(None, 0.2, **settings)._stages


class Resize(v1.Resize):
    pass


class Preset:
    def __init__(self, *steps):
        self.steps = v1.Compose(steps)

    def __call__(self, picture):
        """As in torchvision's reference scripts."""
        return self.steps(picture)


class TwoViews(Preset):
    def __call__(self, picture):
        return [self.steps(picture), self.steps(picture)]


def test_a_class_that_only_calls_its_compose_stands_for_it():
    steps = v1.RandomResizedCrop(8), v1.ToTensor()
    assert stages(Preset(*steps)) == stages(steps)
    with pytest.raises(hr.InvalidArgument, match=r"TwoViews: its own code.* \.steps .*into="):
        stages(TwoViews(*steps))


REFUSED = {
    "RandomPerspective: there is no native stage": [v2.RandomPerspective()],
    "Resize: it is not one of torchvision's": [Resize(8)],
    "<lambda>: it is not one of": [lambda image: image],
    "Lambda: there is no native stage": [v1.Lambda(abs)],
    "Resize: lanczos": [v1.Resize(8, Mode.LANCZOS)],
    "Resize: size=None": [v2.Resize(None, max_size=8)],
    "Resize: size must be at least 1": [v2.Resize(0)],
    "Resize: antialias=False": [v2.ToImage(), v2.Resize(8, antialias=False)],
    "Resize: on tensors, nearest": [v2.ToImage(), v2.Resize(8, Mode.NEAREST)],
    "Resize: on floats, bicubic": [v1.ToTensor(), v1.Resize(8, Mode.BICUBIC)],
    "RGB: it cannot follow": [v2.Grayscale(), v2.RGB()],
    "RandomPosterize: on floats": [*FLOATS, v2.RandomPosterize(2)],
    "RandomAdjustSharpness: sharpness_factor": [v2.RandomAdjustSharpness(0)],
    "SanitizeBoundingBoxes: only its default": [v2.SanitizeBoundingBoxes(4)],
    "RandomRotation: expand=True": [v1.RandomRotation(8, expand=True)],
    "ColorJitter: it needs the image's own": [*FLOATS, v2.Normalize(MEAN, STD), v2.ColorJitter(1)],
    "CenterCrop: it may pad": [*FLOATS, v2.Normalize(MEAN, STD), v2.CenterCrop(8)],
    "Pad: fill=128 is not a colour": [*FLOATS, v2.Pad(1, 128)],
    "Normalize: it takes floats": [v2.ToImage(), v2.Normalize(MEAN, STD)],
    "ToDtype: .* not float64": [v2.ToImage(), v2.ToDtype(torch.float64)],
    "RandomErasing: random values": [*FLOATS, v2.RandomErasing(value="random"), v2.Pad(1)],
    r"RandomApply\(\[Resize\]\): .* always": [v1.RandomApply([v1.Resize(8)])],
    r"RandomApply\(\[ToImage\]\): .* always": [v2.RandomApply([v2.ToImage()])],
    r"RandomApply\(\[Grayscale, Grayscale\]\): it takes one": [
        v1.RandomApply([v1.Grayscale()] * 2)
    ],
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_would_differ_is_refused_by_name(message):
    with pytest.raises(hr.InvalidArgument, match=f"^transform: .*:\n  {message}.*\n.* map\\(\\)"):
        stages(REFUSED[message])


def test_one_error_lists_all_that_is_missing():
    with pytest.raises(hr.InvalidArgument) as caught:
        stages(v2.Compose([v2.JPEG(9), v2.Resize(0), v2.Pad(1), v2.Compose([v2.AugMix()])]))
    named = [line.split(":")[0].strip() for line in str(caught.value).splitlines()[1:-1]]
    assert sorted(named) == ["AugMix", "JPEG", "Resize"]


def test_it_takes_files_and_pixels_alike():
    PICTURE.save(file := io.BytesIO(), "PNG")
    compose = [v1.Resize(24), v1.ToTensor()]
    files, arrays = hr.from_arrays([file.getvalue()]), hr.from_arrays(PIXELS[None])
    for dataset in (files, files.decode_image(), files.decode_image().take(1), arrays):
        assert np.array_equal(dataset.transform(None, compose)[0], ours(compose)[0])
    assert files.decode_image(channels=1).transform(None, compose)[0].shape[0] == 1
    assert repr(files.decode_image().transform(None, compose)).count("decode") == 1


def test_into_makes_views(images):
    small, large = ([v1.RandomResizedCrop(size), v1.ToTensor()] for size in (8, 16))
    decoded = hr.image_folder(images).decode_image("image")
    sample = decoded.transform("image", small, into="a").transform("image", large, into="b")[0]
    assert (sample["a"].shape, sample["b"].shape) == ((3, 8, 8), (3, 16, 16))
    assert np.array_equal(sample["image"], decoded[0]["image"])


@pytest.mark.parametrize("into", [None, {"image": "a", "mask": "b", "boxes": "c"}])
def test_masks_and_boxes_move_as_in_torchvision(into):
    fill = {tv_tensors.Mask: 255, "others": 9}
    compose = v2.Compose(
        [v2.Grayscale(3), v2.Pad((1, 2), fill), v2.RandomHorizontalFlip(1), *FLOATS]
    )
    mask, boxes = PIXELS[..., 0] % 21, [[3.0, 4.0, 20.0, 30.0]]
    dataset = hr.from_indexable([{"image": PIXELS, "mask": mask, "boxes": boxes}])
    fields = {"masks": "mask", "boxes": "boxes", "labels": (), "into": into}
    sample = dataset.transform("image", compose, **fields)[0]
    boxes = tv_tensors.BoundingBoxes(boxes, format="xyxy", canvas_size=(HEIGHT, WIDTH))
    expected = compose(PICTURE, tv_tensors.Mask(mask), boxes)
    for name, value in zip(into.values() if into else sample, expected, strict=True):
        assert_close(torch.from_numpy(sample[name]), value, 1e-6)


def test_a_detection_recipe_may_clean_its_boxes():
    compose = v2.Compose([v2.CenterCrop(20), v2.ClampBoundingBoxes(), v2.SanitizeBoundingBoxes()])
    boxes, labels = [[0.0, 0.0, 3.0, 3.0], [9.0, 9.0, 30.0, 25.0]], [1, 2]
    dataset = hr.from_indexable([{"image": PIXELS, "boxes": boxes, "labels": labels}])
    sample = dataset.transform("image", compose, boxes="boxes", labels="labels")[0]
    boxes = tv_tensors.BoundingBoxes(boxes, format="xyxy", canvas_size=(HEIGHT, WIDTH))
    expected = compose({"image": PICTURE, "boxes": boxes, "labels": torch.tensor(labels)})
    assert sample["boxes"].tolist() == expected["boxes"].tolist()
    assert sample["labels"] == expected["labels"].tolist() == [2]


def test_masks_get_the_type_that_to_dtype_names():
    types = {tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64, "others": None}
    dataset = hr.from_indexable([{"image": PIXELS, "mask": PIXELS[..., 0]}])
    sample = dataset.transform("image", [v2.ToImage(), v2.ToDtype(types, True)], masks="mask")[0]
    assert sample["mask"].dtype == np.int64
    assert np.array_equal(sample["mask"], PIXELS[..., 0])


def test_the_examples_in_the_docs_run(tmp_path, images, monkeypatch):
    (tmp_path / "train").symlink_to(images)
    monkeypatch.chdir(tmp_path)
    examples = blocks(ROOT / "docs/torchvision.md", "python torch")
    assert examples
    exec("\n".join(examples), {})
