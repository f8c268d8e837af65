"""Lists a folder of labelled images."""

import dataclasses
import fnmatch
import os
import warnings
from collections.abc import Iterator, Sequence

from headrace import _arguments as check
from headrace._dataset import Dataset
from headrace._errors import DataError, InvalidArgument, NotFound

_EXTENSIONS = (".jpg", ".jpeg", ".png", ".webp")
_UNSUPPORTED = (".avif", ".bmp", ".gif", ".heic", ".pgm", ".ppm", ".tif", ".tiff")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ImageFolder(Dataset):
    """A dataset that starts with `image_folder`. Label i stands for `classes[i]`."""

    classes: list[str] = dataclasses.field(default_factory=list)


def image_folder(
    root: str | os.PathLike[str],
    *,
    classes: Sequence[str] | None = None,
    pattern: str | None = None,
) -> ImageFolder:
    """`{"image": bytes, "label": int64}` for each image file below the subfolders of `root`.

    The classes are the subfolders in sorted order, or else those in `classes`, which may name some
    that this folder lacks. A folder with images only at its top is one class. `pattern` chooses
    files by name, in place of the extensions of JPEG, PNG and WebP.
    """
    import numpy as np

    root = os.path.abspath(check.path("image_folder: root", root))
    if not os.path.isdir(root):
        problem = "is not a folder" if os.path.exists(root) else "does not exist"
        raise NotFound(f"image_folder: {root} {problem}")
    if pattern is not None and not isinstance(pattern, str):
        raise check.wrong_type("image_folder: pattern", "a string", pattern)

    unsupported = []

    def wanted(name: str) -> bool:
        if pattern is None:
            if name.lower().endswith(_UNSUPPORTED):
                unsupported.append(name)
            return name.lower().endswith(_EXTENSIONS)
        return fnmatch.fnmatchcase(name, pattern)

    folders, top_files = _entries(root)
    names = folders if classes is None else _checked(classes)
    present = set(folders)
    found = [
        (os.path.join(folder, file), label)
        for label, name in enumerate(names)
        if name in present
        for folder, files in sorted(_walk(root, name, frozenset({os.path.realpath(root)})))
        for file in files
        if wanted(file)
    ]
    if not found and classes is None:
        names = [os.path.basename(root)]
        found = [(file, 0) for file in top_files if wanted(file)]
    if not found:
        kind = f"{', '.join(_EXTENSIONS)} files" if pattern is None else f"files like {pattern!r}"
        where = root if classes is None else f"the subfolders of {root} that classes= names"
        raise NotFound(f"image_folder: there are no {kind} in {where}")

    if unsupported:
        message = f"image_folder: passed over {len(unsupported)} images, such as {unsupported[0]}"
        warnings.warn(f"{message}; JPEG, PNG and WebP are read", RuntimeWarning, stacklevel=2)

    paths = np.array([os.fsencode(path) for path, _ in found], dtype=object)
    labels = np.array([label for _, label in found], dtype=np.int64)
    source = {"image_files": {"root": 0, "names": 1, "labels": 2}, "length": len(found)}
    return ImageFolder(source, _constants=(os.fsencode(root), paths, labels), classes=names)


def _checked(classes: Sequence[str]) -> list[str]:
    if isinstance(classes, str | set) or not all(isinstance(name, str) for name in classes):
        raise check.wrong_type("image_folder: classes", "a list of folder names", classes)
    if len(set(classes)) != len(classes):
        raise InvalidArgument("image_folder: classes names a folder twice")
    return list(classes)


def _entries(folder: str) -> tuple[list[str], list[str]]:
    """The sorted names of the folder's subfolders, and of its files, that are not hidden."""
    try:
        with os.scandir(folder) as entries:
            listed = sorted((e.name, e.is_dir()) for e in entries if not e.name.startswith("."))
    except OSError as error:
        raise DataError(f"image_folder: cannot list {folder}: {error.strerror}") from error
    return [n for n, is_dir in listed if is_dir], [n for n, is_dir in listed if not is_dir]


def _walk(root: str, folder: str, ancestors: frozenset[str]) -> Iterator[tuple[str, list[str]]]:
    """Follows links, except those that lead back to a folder on the way here."""
    real = os.path.realpath(os.path.join(root, folder))
    if real in ancestors:
        return
    subfolders, files = _entries(os.path.join(root, folder))
    yield folder, files
    for name in subfolders:
        yield from _walk(root, os.path.join(folder, name), ancestors | {real})
