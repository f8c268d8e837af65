"""From globs, braces, lists and folders to files."""

import fnmatch
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from urllib.parse import unquote

from headrace._base import arguments as check
from headrace._base.errors import DataError, InvalidArgument, NotFound
from headrace._base.paths import Entry, is_http, is_in_bucket, is_url, join, redact, split_query
from headrace._storage.litter import SAVED_MANIFEST, is_cache, is_litter
from headrace._storage.tree import EXTENSION, Tree, Trees, walk

_BRACE_NAMES_MAX = 1_000_000
_WILDCARD = re.compile(r"[*?]|\[.+\]", re.DOTALL)
COMPRESSION = r"\.(gz|gzip|zst|zstd|zlib|z|xz|bz2|zip)"
_COMPRESSION = re.compile(COMPRESSION + "$")
_ARCHIVE = re.compile(r"\.(xz|bz2|zip)$", re.IGNORECASE)
_SHARD = re.compile(r"[-_.]\d+-of-\d+$|(?<=^part)(-[mr])?-\d+$")
# What tools and people leave beside data.
_SIDE_NAME = re.compile(
    r"_.*|(readme|licen[cs]e|copying)(\.(md|rst|txt))?|(md5|sha\d+)sums(\.txt)?"
    r"|(dataset_infos?|dataset_dict|features|headrace|state)\.json|.*\.labels\.txt",
    re.DOTALL,
)
_SAVED_FILE = re.compile(r"(.*)/(data/\d{6}\.arrow|(headrace|state|dataset_info)\.json)")
_SIDE_ENDINGS = (".crc", ".idx", ".md5", ".sha256", "_$folder$")


def locate(name: str, value: object) -> str:
    """A URL, or a local path that may be relative."""
    path = check.path(name, value)
    if path.lower().startswith("file://"):
        path = re.sub(r"(?i)^file://(localhost(?=/))?", "", path)
        # Path.as_uri() escapes spaces and accents, and fsspec does not.
        return path if os.path.lexists(path) else unquote(path, errors="surrogateescape")
    if isinstance(value, os.PathLike) and re.match(r"(s3|gs|gcs|https?):/[^/]", path):
        raise InvalidArgument(f"{name} must be a string if it is a URL; a Path drops one slash")
    return path


def items_of(name: str, pattern: object) -> list[str]:
    if isinstance(pattern, str | os.PathLike):
        pattern = [pattern]
    # A set's order may differ between ranks, which would then read different streams.
    if isinstance(pattern, set | frozenset | bytes | Mapping) or not isinstance(pattern, Iterable):
        raise check.wrong_type(name, "a path, a URL or a list of them", pattern)
    given = list(pattern)
    items = [locate(name, item) for item in given]
    if not items or not all(items):
        raise InvalidArgument(f"{name} is empty")
    # So may that of what Path.glob() yields.
    is_unordered = isinstance(pattern, Iterator) and isinstance(given[0], os.PathLike)
    return sorted(items) if is_unordered else items


def expand_braces(item: str) -> list[str]:
    if "{" not in item or (not is_url(item) and os.path.lexists(item)):
        return [item]
    import bracex

    try:
        return [*map(os.path.expanduser, bracex.expand(item, limit=_BRACE_NAMES_MAX))]
    except (bracex.ExpansionLimitException, RecursionError):
        raise InvalidArgument(
            f"the braces in {redact(item)} give more than {_BRACE_NAMES_MAX:,} names"
        ) from None


class Matcher:
    """Finds one source's files. `doubts` gathers what the user should be told about."""

    def __init__(self, trees: Trees, extensions: tuple[str, ...]) -> None:
        self.doubts: list[str] = []
        self._trees = trees
        self._extensions = tuple("." + extension.lower().lstrip(".") for extension in extensions)
        self._passed_over: list[str] = []

    def files(self, items: Sequence[str]) -> list[Entry]:
        members = [_absolute(member) for item in items for member in expand_braces(item)]
        plain = [member for member in members if not _is_remote_glob(member)]
        known = dict(zip(plain, self._stat(plain), strict=True))
        found = []
        for member in members:
            found += self._files_of(member, known.get(member))
        if self._passed_over:
            self.doubts.append(
                f"passed over {_some(self._passed_over)}; a pattern can name any file that is data"
            )
        return self._with_sizes(self._without_repeats(found))

    def _stat(self, paths: Sequence[str]) -> list[Entry | None]:
        entries: list[Entry | None] = []
        for tree, group in itertools.groupby(paths, self._trees.of):
            entries += tree.stat(list(group))
        return entries

    def _files_of(self, member: str, entry: Entry | None) -> list[Entry]:
        if entry and not entry.is_folder:
            return [entry]
        tree, earlier = self._trees.of(member), len(self._passed_over)
        if entry:
            files = self._in_folders(tree, [member])
            kinds = f"{', '.join(self._extensions)} files".lstrip()
            problem = f"there are no {kinds} in {redact(member)}"
        elif any(map(_WILDCARD.search, _segments(member)[1])):
            files = self._matches(tree, member)
            problem = f"nothing matches {redact(member)}"
        else:
            raise NotFound(f"{redact(member)} does not exist")
        if ".arrow" not in self._extensions and not member.endswith(".arrow"):
            others = self._passed_over[earlier:]
            ours = _saved_files(tree, member, [*others, *(file.path for file in files)])
            files = [file for file in files if file.path not in ours]
            self._passed_over[earlier:] = [path for path in others if path not in ours]
        if not files:
            if others := self._passed_over[earlier:]:
                problem += f" (passed over {_some(others)}; a pattern can name any file)"
            raise NotFound(problem)
        return sorted(self._without_unpacked(files), key=lambda file: file.path)

    def _without_unpacked(self, files: list[Entry]) -> list[Entry]:
        """Without a download such as "a.csv.zip" that lies beside "a.csv" or "a.csv.gz"."""
        archives = [file.path for file in files if _ARCHIVE.search(file.path)]
        if not archives:
            return files
        others = {file.path for file in files}.difference(archives)
        stems = {re.sub(f"(?i){COMPRESSION}$", "", path) for path in others}
        twins = {path for path in archives if _ARCHIVE.sub("", path) in stems}
        self._passed_over += sorted(twins)
        return [file for file in files if file.path not in twins]

    def _in_folders(self, tree: Tree, folders: list[str]) -> list[Entry]:
        files = []
        for _, entries in walk(tree, folders):
            entries[:] = [entry for entry in entries if self._is_wanted(entry)]
            subfolders = {entry.path for entry in entries if entry.is_folder}
            for file in (entry for entry in entries if not entry.is_folder):
                if self._looks_like_data(file.name):
                    files.append(file)
                elif file.size or file.path not in subfolders:  # Otherwise it marks that folder.
                    self._passed_over.append(file.path)
        return files

    def _matches(self, tree: Tree, pattern: str) -> list[Entry]:
        root, segments = _segments(pattern)
        if segments[-1] == "**":
            segments.append("*")
        folders = [root]
        for segment in segments[:-1]:
            if segment == "**":
                folders = list(dict.fromkeys(self._descend(tree, folders)))
            elif not segment:  # The doubled slash may be the pattern's alone, or also the keys'.
                folders += [join(folder, "/") for folder in folders]
            elif _WILDCARD.search(segment):
                entries = self._children_like(tree, folders, segment)
                folders = [e.path for e in entries if e.is_folder and self._is_wanted(e, segment)]
            else:
                folders = [join(folder, segment) for folder in folders]
        last = segments[-1]
        entries = [e for e in self._children_like(tree, folders, last) if self._is_wanted(e, last)]
        files = [entry for entry in entries if not entry.is_folder]
        # A folder that matches stands for its files, as Spark's "x.parquet" does.
        if segments[-2:] != ["**", "*"]:
            files += self._in_folders(tree, [entry.path for entry in entries if entry.is_folder])
        return list({file.path: file for file in files}.values())

    def _descend(self, tree: Tree, folders: list[str]) -> Iterable[str]:
        for folder, entries in walk(tree, folders):
            entries[:] = [entry for entry in entries if entry.is_folder and self._is_wanted(entry)]
            yield folder

    @staticmethod
    def _children_like(tree: Tree, folders: list[str], segment: str) -> Iterable[Entry]:
        if folders and is_http(folders[0]):
            segment = unquote(segment)
        prefix = re.split(r"[*?\[]", segment)[0]
        like = re.compile(fnmatch.translate(segment)).match
        for entries in tree.children(folders, prefix):
            # A name such as "data [v2]" means itself, where it exists.
            exact = [entry for entry in entries if entry.name == segment and "*" not in segment]
            yield from exact or (entry for entry in entries if like(entry.name))

    def _is_wanted(self, entry: Entry, segment: str = "*") -> bool:
        """False for litter and for what lies beside data, unless `segment` asks for just that."""
        name = entry.name.lower()
        if is_litter(entry.name):
            return is_cache(segment) if is_cache(entry.name) else is_litter(segment)
        if name[0] == segment[0] == "_":
            return True
        if entry.is_folder:
            is_doubtful = is_side = name[0] == "_" and "=" not in name
        elif name.endswith(_SIDE_ENDINGS):
            return segment.lower().endswith(_SIDE_ENDINGS)
        else:
            is_side = entry.name != segment and _SIDE_NAME.fullmatch(name) is not None
            is_named = EXTENSION.search(segment.lower()) is not None
            is_doubtful = is_side and (is_named or self._looks_like_data(name))
        if is_doubtful:
            self._passed_over.append(entry.path)
        return not is_side

    def _looks_like_data(self, name: str) -> bool:
        if not self._extensions:
            return True
        names = [name.lower(), _COMPRESSION.sub("", name.lower())]
        stem, is_shard = _SHARD.subn("", names[-1])
        if is_shard and not EXTENSION.search(stem):
            return True
        return any(n.endswith(self._extensions) for n in (*names, _COMPRESSION.sub("", stem)))

    def _without_repeats(self, files: list[Entry]) -> list[Entry]:
        unique: dict[str, Entry] = {}
        repeated = []
        for file in files:
            identity = self._trees.of(file.path).identity(file.path)
            if identity in unique:
                repeated.append(file.path)
            unique.setdefault(identity, file)
        if repeated:
            self.doubts.append(
                f"a file that is named twice is read once, which holds for {_some(repeated)}; "
                "repeat() and mix() read data more often"
            )
        return list(unique.values())

    def _with_sizes(self, files: list[Entry]) -> list[Entry]:
        paths = [file.path for file in files if file.size is None]
        measured = {}
        for path, entry in zip(paths, self._stat(paths), strict=True):
            if entry is None:
                raise NotFound(f"{redact(path)} is gone, or is a link to nothing")
            if entry.is_folder and is_url(path):
                raise DataError(
                    f"{redact(path)} is listed as a file, but is a folder or a web page"
                )
            if entry.size is None and not is_url(path):
                raise DataError(f"{path} is not a regular file")
            measured[path] = entry
        return [measured.get(file.path, file) for file in files]


def _saved_files(tree: Tree, member: str, paths: Sequence[str]) -> set[str]:
    """Those that `Dataset.save` wrote to a folder which `member` does not name."""
    roots = {path: found[1] for path in paths if (found := _SAVED_FILE.fullmatch(path))}
    unnamed = [root for root in {*roots.values()} if not f"{member}/".startswith(f"{root}/")]
    manifests = tree.stat([join(root, SAVED_MANIFEST) for root in unnamed]) if unnamed else []
    saved = {root for root, manifest in zip(unnamed, manifests, strict=True) if manifest}
    return {path for path, root in roots.items() if root in saved}


def _absolute(path: str) -> str:
    return path if is_url(path) else os.path.abspath(path)


def _is_remote_glob(path: str) -> bool:
    """A local path is tried as a name first. For a URL, that would be a request for nothing."""
    return is_url(path) and any("*" in segment for segment in _segments(path)[1])


def _segments(pattern: str) -> tuple[str, list[str]]:
    """The disk's root, the bucket or the host, and the names after it."""
    base, query = split_query(pattern)
    parts = base.split("/")
    count = 3 if is_url(base) else 1
    names = base.rstrip("/").split("/")[count:]
    names = names if is_in_bucket(base) else [name for name in names if name]
    return "/".join(parts[:count]) + "/" + query, names


def _some(paths: Sequence[str]) -> str:
    first = redact(min(paths))
    return first if len(paths) == 1 else f"{first} and {len(paths) - 1} more"
