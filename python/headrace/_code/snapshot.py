"""On the trainer: the files of the user's own modules, and of the folders in `code=`."""

import fnmatch
import itertools
import os
from collections.abc import Collection, Iterator, Sequence

import pathspec

from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument, NotFound
from headrace._code.modules import OwnModules

BYTES_MAX = 256 << 20
FILES_MAX = 20_000
# A module outside any package may name files beside itself. Above these limits they count as data.
_BESIDE_BYTES_MAX = 32 << 20
_BESIDE_FILES_MAX = 1000
_LARGEST_SHOWN = 5

Files = dict[str, tuple[bytes, bool]]  # By absolute path: the contents, and whether executable.
_Rules = list[tuple[str, pathspec.GitIgnoreSpec]]  # Each with its folder, the outermost first.


class Snapshot:
    """Lists each folder and reads each file once, so that no later edit changes a loader's job."""

    def __init__(self, code: object) -> None:
        items = [] if code is None else code if isinstance(code, list | tuple) else [code]
        self._added: list[str] = []
        self._left_out: list[str] = []
        for text in (check.path("code", item) for item in items):
            path = os.path.abspath(os.path.expanduser(text.removeprefix("!")))
            if not text.startswith("!") and not os.path.exists(path):
                raise NotFound(f"code: there is no {path}")
            (self._left_out if text.startswith("!") else self._added).append(path)
        self._listings: dict[tuple[str, bool], dict[str, int]] = {}
        self._beside: dict[str, list[str]] = {}
        self._read: Files = {}

    def is_left_out(self, path: str) -> bool:
        return any((path + os.sep).startswith(folder + os.sep) for folder in self._left_out)

    def take(
        self, own: OwnModules, names: Collection[str], imports_by_name: bool
    ) -> tuple[Files, list[str]]:
        """The files for those modules, and the paths that workers must have themselves."""
        sources: Files = {}
        sizes: dict[str, int] = {}
        in_place = set()
        for name in names:
            module, package = own.find(name), own.find(name.rpartition(".")[0] or name)
            if not module or not module.file:
                continue
            folder = os.path.dirname(module.file)
            if name in own.loaded:
                sources[module.file] = own.source(name), False
            else:
                self._file(module.file)
            sizes[module.file] = 0
            if module.folders is not None:
                sizes |= self._list(folder, asked=False)
            elif not (package and package.file and package.folders):
                for path in self._named_beside(own, name, folder, imports_by_name):
                    found = self._list(path, asked=False)
                    if len(found) > _BESIDE_FILES_MAX or sum(found.values()) > _BESIDE_BYTES_MAX:
                        in_place.add(path)
                    else:
                        sizes |= found
        for path in self._added:
            sizes |= self._list(path, asked=True)
        _check_size(sizes)
        loaded = {module.file: name for name, module in own.loaded.items()}
        sources |= {path: (own.source(loaded[path]), False) for path in sizes.keys() & loaded}
        files = {path: sources.get(path) or self._file(path) for path in sorted(sizes)}
        return files, sorted(in_place - {*self._added})

    def _named_beside(
        self, own: OwnModules, name: str, folder: str, imports_by_name: bool
    ) -> list[str]:
        """The files beside a module outside any package that its strings name, with `__file__`."""
        if name not in self._beside:
            scan = own.scan(name)
            patterns = {
                text.removeprefix("./").lstrip("/").partition("/")[0] for text in scan.texts
            }
            patterns = {p for p in patterns if p.strip("*?") and "__file__" in scan.names}
            patterns |= {"*.py"} if imports_by_name else set()
            entries = os.listdir(folder) if patterns and os.path.isdir(folder) else []
            found = {
                entry for p in patterns if len(p) < 256 for entry in fnmatch.filter(entries, p)
            }
            rules = _rules_for(folder) if found else []
            paths = [os.path.join(folder, entry) for entry in found]
            self._beside[name] = [path for path in paths if self._is_sent(path, rules)]
        return self._beside[name]

    def _file(self, path: str) -> tuple[bytes, bool]:
        if path not in self._read:
            try:
                with open(path, "rb") as file:
                    self._read[path] = file.read(BYTES_MAX), os.access(path, os.X_OK)
            except OSError as error:
                raise InvalidArgument(
                    f"{path} belongs to your code, but cannot be read: {error.strerror}; leave it "
                    f'out with code="!{path}"'
                ) from error
        return self._read[path]

    def _list(self, path: str, asked: bool) -> dict[str, int]:
        """The files' sizes. What has been `asked` for is sent although git ignores it."""
        if (path, asked) not in self._listings:
            rules = None if asked else _rules_for(os.path.dirname(path))
            found = itertools.islice(self._walk(path, rules), FILES_MAX + 1)
            self._listings[path, asked] = {file: os.path.getsize(file) for file in found}
        return self._listings[path, asked]

    def _walk(self, path: str, rules: _Rules | None) -> Iterator[str]:
        if os.path.isfile(path):
            yield path
        elif os.path.isdir(path) and os.access(path, os.R_OK | os.X_OK):
            rules = None if rules is None else rules + _rules_in(path, ".gitignore")
            with os.scandir(path) as entries:
                for entry in entries:
                    if self._is_sent(entry.path, rules or []):
                        yield from self._walk(entry.path, rules)

    def _is_sent(self, path: str, rules: Sequence[tuple[str, pathspec.GitIgnoreSpec]]) -> bool:
        name, is_folder = os.path.basename(path), os.path.isdir(path)
        if name.startswith(".") or name == "__pycache__" or self.is_left_out(path):
            return False
        markers = (os.path.join(path, each) for each in ("pyvenv.cfg", "conda-meta"))
        if is_folder and (os.path.islink(path) or any(map(os.path.exists, markers))):
            return False
        for folder, spec in reversed(rules):
            verdict = spec.check_file(os.path.relpath(path, folder) + "/" * is_folder).include
            if verdict is not None:
                return not verdict
        return True


def _rules_for(folder: str) -> _Rules:
    """Git's ignore rules. They apply also without git, and in a copy without its repository."""
    folders = [folder]
    while not os.path.exists(os.path.join(folders[0], ".git")) and folders[0] != os.sep:
        folders.insert(0, os.path.dirname(folders[0]))
    config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    rules = _rules_in(folders[0], os.path.join(config, "git/ignore"))
    rules += _rules_in(folders[0], ".git/info/exclude")
    return rules + [rule for each in folders for rule in _rules_in(each, ".gitignore")]


def _rules_in(folder: str, name: str) -> _Rules:
    if not os.path.isfile(path := os.path.join(folder, name)):
        return []
    with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
        return [(folder, pathspec.GitIgnoreSpec.from_lines(file))]


def _check_size(sizes: dict[str, int]) -> None:
    if len(sizes) <= FILES_MAX and sum(sizes.values()) <= BYTES_MAX:
        return
    largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:_LARGEST_SHOWN]
    shown = ", ".join(f"{path} ({sizes[path] / 2**20:.1f} MiB)" for path in largest)
    folders = [os.path.dirname(path) for path in sorted(sizes)]
    middle = f" Many are in {folders[len(folders) // 2]}." if len(sizes) > FILES_MAX else ""
    raise InvalidArgument(
        f"your code and the files in its packages come to more than {BYTES_MAX >> 20} MiB or "
        f"{FILES_MAX:,} files, which is the most that is sent to workers.{middle} The largest are "
        f'{shown}. Leave data out with code=["!PATH"] or in .gitignore; workers then read it '
        "in place"
    )
