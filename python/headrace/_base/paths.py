"""Paths and URLs, as text."""

import re
from typing import NamedTuple

# A repository of the Hugging Face Hub, as its URLs start, and the commit at which it was listed.
Pin = tuple[str, str]

# What precedes a URL's host. A password may hold a slash, unless it then looks like a port.
_USER = re.compile(
    r"""://(?: [^/:?\s\[]* : (?!\d+[/?,)'"]) (?:(?!://)[^@\s])* @ (?:[^/?\s]*@)? | [^/?\s]*@ )""",
    re.VERBOSE,
)
# In these, a name before the @ is that of a container or a repository, and no user's.
_SCHEMES_WITHOUT_USERS = ("abfs", "abfss", "adl", "az", "github", "hf", "oci", "wasb", "wasbs")
_QUERY = re.compile(
    r"""(?: (https?://(?:(?!://)[^?\n])*)\?
            # Elsewhere a question mark may be a wildcard, or choose an object's version.
          | (://(?:(?!://)[^?\n])*)\?(?=[\w.-]+=)(?!(?:versionId|generation)=[^&\s]*(?!\S))
            # Libraries show a request's path without its host.
          | \?(?=[^?\s]*(?:sig|signature|token|credential|password|secret|api_?key)=) )
        (?: \S*\ (?=(?:[^\s:&]+\ ){0,8}[^\s:&]*&[\w.-]+=) )*  # Spaces that were not escaped.
        \S*[^\s'",:)\]}>]""",
    re.IGNORECASE | re.VERBOSE,
)


class Entry(NamedTuple):
    """A file or a folder."""

    path: str
    name: str
    is_folder: bool
    size: int | None = None  # None also where a listing does not tell.
    version: str = ""  # Of a remote file, where a listing tells. See _storage/versions.py.
    pin: Pin | None = None


def is_url(path: str) -> bool:
    return re.match(r"(\w+::)*[A-Za-z][\w+.-]+://", path) is not None


def is_http(path: str) -> bool:
    return path[:8].lower().startswith(("http://", "https://"))


def is_in_bucket(path: str) -> bool:
    """There a path is one key, so a doubled slash makes it another."""
    return path.startswith(("s3://", "s3a://", "gs://", "gcs://"))


def split_query(path: str) -> tuple[str, str]:
    """The second part starts at the question mark, which is special only in HTTP."""
    base, mark, query = path.partition("?") if is_http(path) else (path, "", "")
    return base, mark + query


def join(folder: str, name: str) -> str:
    base, query = split_query(folder)
    return f"{base.removesuffix('/')}/{name}{query}"


def redact(text: str) -> str:
    """Without the users, passwords and queries of its URLs, which may be secrets.

    Loader states hold digests of its results. io/url.h does the same for C++.
    """
    if "@" in text:
        text = _USER.sub(_hide_user, text)
    return _QUERY.sub(r"\1\2?...", text) if "?" in text else text


def redact_v1(text: str) -> str:
    """A file's name as loader states of version 1 digest it. It may still hold a secret."""
    if "://" not in text:
        return text
    text = re.sub(r"(://[^/:@\s]*):[^/\s]*@", r"\1:...@", text)
    return re.sub(r"(?i)(https?://[^?\n]*)\?[^\s'\"]*[^\s'\",:)]", r"\1?...", text)


def _hide_user(match: re.Match[str]) -> str:
    before = match.string[max(match.start() - 8, 0) : match.start()]
    if re.split(r"\W", before.lower())[-1] not in _SCHEMES_WITHOUT_USERS:
        return "://...@"
    name, colon, _ = match[0][3:].partition(":")
    return f"://{name}:...@" if colon else match[0]
