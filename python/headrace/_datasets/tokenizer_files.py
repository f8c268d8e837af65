"""Reads the tokenizer.json that a path, a URL or a name on the Hugging Face Hub stands for."""

import os
import re

from headrace import _storage
from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument, ModuleError, NotFound
from headrace._base.paths import is_url, redact

_FILE = "tokenizer.json"
_BYTES_MAX = 256 << 20
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(?<!\.json)(?<!\.model)")


def read(name: str | os.PathLike[str]) -> bytes:
    path = check.path("tokenizer", name)
    if not path or "\0" in path:
        raise InvalidArgument(f"tokenizer must be a path, a URL or a model's name, not {path!r}")
    if isinstance(name, str) and _HUB_NAME.fullmatch(name) and not os.path.lexists(path):
        path = _download(name)
    file = _find(path if is_url(path) else os.path.abspath(path))
    if file is None:
        raise NotFound(f"tokenize: {redact(path)} is no file, and no folder with a {_FILE}")
    if (file.size or 0) > _BYTES_MAX:
        raise InvalidArgument(
            f"{redact(file.path)} has more than {_BYTES_MAX >> 20} MiB, so it is no tokenizer"
        )
    with _storage.naming("tokenize"):
        return _storage.Client(None, [file]).open(file).read(0, file.size or _BYTES_MAX)


def _find(path: str) -> _storage.File | None:
    """A web server may answer for a folder with a page, so the file within it comes first."""
    inner = [] if path.endswith(".json") or "?" in path else [f"{path.rstrip('/')}/{_FILE}"]
    if not is_url(path):
        inner = [os.path.join(path, _FILE)] if os.path.isdir(path) else []
    found = (_storage.find_files("tokenize", [each], None)[0] for each in (*inner, path))
    return next(filter(None, found), None)


def _download(name: str) -> str:
    """Returns the file's path in the Hub's cache."""
    try:
        import huggingface_hub
    except ImportError as error:
        raise ModuleError(
            f"tokenize: {name!r} is no file or folder, and a model's name needs huggingface_hub: "
            "pip install huggingface_hub"
        ) from error
    try:
        return str(huggingface_hub.hf_hub_download(name, _FILE))
    except Exception as error:  # Its classes differ between releases, and between HTTP clients.
        raise NotFound(
            f"tokenize: {name!r} is no file or folder, and the Hugging Face Hub did not give its "
            f"{_FILE}: {redact(str(error))}"
        ) from error
