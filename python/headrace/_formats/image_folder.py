"""Lists a folder of labelled images."""

import dataclasses
import fnmatch
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument, NotFound
from headrace._base.paths import Entry, is_url, redact, split_query
from headrace._code.user_code import UserCode
from headrace._datasets.dataset import Dataset, Json
from headrace._storage import Fetcher, naming
from headrace._storage.litter import is_cache, is_litter, is_saved, refuse_pointers
from headrace._storage.patterns import locate
from headrace._storage.tree import Trees, walk

EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".webp", ".avif", ".gif"),
    *(".tif", ".tiff", ".bmp", ".ppm", ".pgm", ".pbm", ".pnm"),
)
_UNSUPPORTED = (".heic",)
HEAD_BYTES = 12
HEAD = re.compile(
    rb"\xff\xd8\xff|\x89PNG\r\n\x1a\n|RIFF....WEBP|....ftypavi[fs]|GIF8[79]a"
    rb"|II[*+]\0|MM\0[*+]|BM....\0\0\0\0|P[1-6]\s+(#|\d+\s+\d)",
    re.DOTALL,
)
_UNSUPPORTED_HEAD = re.compile(rb"....ftypheic", re.DOTALL)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ImageFolder(Dataset):
    """A dataset that starts with `image_folder`. Label i stands for `classes[i]`."""

    classes: list[str] = dataclasses.field(default_factory=list)


def image_folder(
    root: str | os.PathLike[str],
    *,
    classes: Sequence[str] | None = None,
    pattern: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> ImageFolder:
    """`{"image": bytes, "label": int64}` for each image file below the subfolders of `root`.

    The classes are the subfolders in sorted order, or else those in `classes`, which may name some
    that this folder lacks. A folder with images only at its top is one class. The files that
    `decode_image` reads are told by their extension, or by their first bytes if they have none;
    `pattern` chooses files by name instead. `root` may be a URL, for which fsspec gets
    `storage_options`.
    """
    import numpy as np

    root = locate("image_folder: root", root)
    root = root.rstrip("/") if is_url(root) else os.path.abspath(root)
    if split_query(root)[1]:
        raise InvalidArgument(f"image_folder: root cannot have a query, as {redact(root)} does")
    if pattern is not None and not isinstance(pattern, str):
        raise check.wrong_type("image_folder: pattern", "a string", pattern)
    names = None if classes is None else _checked(classes)
    trees = Trees("image_folder", storage_options)
    with naming("image_folder"):
        lister = _Lister(trees, root, pattern)
        names, found = lister.list_images(names)
        # Looking at every file would take long. The decoder names a pointer too.
        firsts = {label: file for file, label in reversed(found)}
        refuse_pointers(trees, firsts.values())

    if unsupported := lister.unsupported:
        message = f"image_folder: passed over {len(unsupported)} images, such as {unsupported[0]}"
        warnings.warn(f"{message}; HEIC cannot be read", RuntimeWarning, stacklevel=2)

    start = len(root.rstrip("/")) + 1
    paths = np.array([os.fsencode(file.path[start:]) for file, _ in found], dtype=object)
    labels = np.array([label for _, label in found], dtype=np.int64)
    files: Json = {"root": 0, "names": 1, "labels": 2}
    functions: tuple[UserCode, ...] = ()
    constants: tuple[object, ...] = (os.fsencode(root), paths, labels)
    if is_url(root):
        files["tags"] = len(constants)
        constants += (np.array([file.version for file, _ in found], dtype=object),)
        files["fetch"] = {"index": 0}
        fetch = Fetcher(storage_options, (file for file, _ in found))
        functions = (UserCode("image_folder", fetch),)
    source = {"image_files": files, "length": len(found)}
    return ImageFolder(source, _constants=constants, _functions=functions, classes=names)


class _Lister:
    def __init__(self, trees: Trees, root: str, pattern: str | None) -> None:
        self.unsupported: list[str] = []
        self._trees = trees
        self._tree = trees.of(root)
        self._root = root
        self._pattern = pattern
        self._with_caches: set[int] = set()  # The labels of folders that Headrace writes below.

    def list_images(self, classes: list[str] | None) -> tuple[list[str], list[tuple[Entry, int]]]:
        """The classes, and each image with its label."""
        root = redact(self._root)
        [listed] = self._tree.children([self._root])
        if not listed:
            [entry] = self._tree.stat([self._root])
            if entry is None or not entry.is_folder:
                raise NotFound(f"{root} {'is not a folder' if entry else 'does not exist'}")
        top = [e for e in listed if not is_litter(e.name) or e.name in (classes or ())]
        # In a bucket, "root/cat" and "root//cat" are two folders of one class.
        folders = {entry.path: entry.name for entry in top if entry.is_folder}
        names = list(dict.fromkeys(folders.values())) if classes is None else classes
        numbers = {name: label for label, name in enumerate(names)}
        labels = {path: numbers[name] for path, name in folders.items() if name in numbers}
        found = self._images(self._files_below(labels))
        if classes is None and (ours := self._with_caches - {label for _, label in found}):
            kept = {old: new for new, old in enumerate(sorted({*numbers.values()} - ours))}
            names = [names[old] for old in kept]
            found = [(file, kept[label]) for file, label in found]
        if not found and classes is None:
            names = [os.path.basename(root)]
            found = self._images([(entry, 0) for entry in top if not entry.is_folder])
        if not found:
            like = self._pattern
            kind = f"{', '.join(EXTENSIONS)} files" if like is None else f"files like {like!r}"
            where = root if classes is None else f"the subfolders of {root} that classes= names"
            raise NotFound(f"there are no {kind} in {where}")
        return names, found

    def _files_below(self, labels: dict[str, int]) -> list[tuple[Entry, int]]:
        """In torchvision's order: by class, then by the path of the folder, then by name."""
        listings = []
        for folder, entries in walk(self._tree, list(labels), above=[self._root]):
            if is_saved(entries) or any(is_cache(entry.name) for entry in entries):
                self._with_caches.add(labels[folder])
            entries[:] = [] if is_saved(entries) else _visible(entries)
            labels |= {entry.path: labels[folder] for entry in entries if entry.is_folder}
            listings.append((labels[folder], folder, entries))
        return [
            (entry, label)
            for label, _, entries in sorted(listings)
            for entry in entries
            if not entry.is_folder
        ]

    def _images(self, files: list[tuple[Entry, int]]) -> list[tuple[Entry, int]]:
        if self._pattern is not None:
            return [item for item in files if fnmatch.fnmatchcase(item[0].name, self._pattern)]
        bare = [file.path for file, _ in files if "." not in file.name]
        heads = dict(zip(bare, self._tree.heads(bare, HEAD_BYTES), strict=True))
        # A pointer without an extension would be passed over as no image.
        pointers = [file for file, _ in files if heads.get(file.path) == b"version http"]
        refuse_pointers(self._trees, pointers)
        return [item for item in files if self._is_image(item[0].name, heads.get(item[0].path))]

    def _is_image(self, name: str, head: bytes | None) -> bool:
        if name.lower().endswith(EXTENSIONS) or (head and HEAD.match(head)):
            return True
        if name.lower().endswith(_UNSUPPORTED) or (head and _UNSUPPORTED_HEAD.match(head)):
            self.unsupported.append(name)
        return False


def _visible(entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if not is_litter(entry.name)]


def _checked(classes: Sequence[str]) -> list[str]:
    if isinstance(classes, str | set) or not all(isinstance(name, str) for name in classes):
        raise check.wrong_type("image_folder: classes", "a list of folder names", classes)
    if len(set(classes)) != len(classes):
        raise InvalidArgument("image_folder: classes names a folder twice")
    return list(classes)
