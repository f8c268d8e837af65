"""A remote file's version, spelled alike whether a listing or a reply tells it.

A version is a kind, a colon and a value, as in "etag:9b2cf535". It is empty if none is known.
"""

import datetime
import email.utils
import re
import time
from collections.abc import Mapping
from typing import Any

# The keys under which file systems of fsspec give each kind, the best first.
_KINDS = {
    "generation": ("generation",),
    "etag": ("etag", "ETag"),
    "blob": ("blob_id", "xet_hash", "sha"),
    "modified": ("mtime", "last_modified", "LastModified", "modificationTime", "modify", "created"),
}
# A server that compresses a reply makes its tag weak, or adds the encoding to it.
_ETAG = re.compile(r'(?:W/)?"?(.*?)(?:(?:--?|;)(?:gzip|br|zstd|deflate))?"?', re.DOTALL)


def of_info(info: Mapping[str, Any]) -> str:
    """From what fsspec or a bucket's listing says about a file."""
    for kind, keys in _KINDS.items():
        if value := next(filter(None, map(info.get, keys)), None):
            if isinstance(value, datetime.datetime):
                value = value.replace(tzinfo=value.tzinfo or datetime.UTC).timestamp()
            if kind == "etag" and (match := _ETAG.fullmatch(str(value).strip())):
                value = match[1]
            return f"{kind}:{value}"
    return ""


def of_headers(headers: Mapping[str, str]) -> str:
    return of_info({"etag": headers.get("ETag"), "mtime": headers.get("Last-Modified")})


def seconds_until_final(version: str) -> float:
    """A time of change in whole seconds stays the same if the file changes again in that second."""
    kind, _, value = version.partition(":")
    if kind != "modified":
        return 0
    try:
        parsed = email.utils.parsedate_tz(value)
        changed = email.utils.mktime_tz(parsed) if parsed else float(value)
    except (ValueError, OverflowError):
        return 0
    left = changed + 1 - time.time()
    return left if changed % 1 == 0 and 0 < left <= 1 else 0


def differ(first: str, second: str) -> bool:
    """Versions of two kinds say nothing about each other."""
    return first != second and first.partition(":")[0] == second.partition(":")[0]
