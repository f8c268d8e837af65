"""S3 and Google Cloud Storage, where a folder is only what keys start with."""

import abc
import contextlib
import dataclasses
import functools
from collections.abc import AsyncIterator, Mapping
from typing import Any

from headrace._base.errors import DataError, InvalidArgument, PermissionDenied
from headrace._base.paths import Entry, join, redact
from headrace._storage import versions
from headrace._storage.remote_failures import StatusError, classify
from headrace._storage.remote_retries import Policy
from headrace._storage.remote_store import REQUESTS_MAX, FsspecStore, Reply

_PIECE_BYTES = 2**20
# Joining paths carelessly leaves these in keys. They are no folders of their own.
_VOID_NAMES = ("", ".", "..")


@dataclasses.dataclass
class _Page:
    prefixes: list[str]
    objects: list[tuple[str, int, str]]  # Each one's key, size and version.
    token: str | None  # For the next page.


class BucketStore(FsspecStore):
    """Lists a page at a time, so that a listing has no limit and survives failures."""

    async def children(self, folder: str, prefix: str) -> AsyncIterator[Entry]:
        """With those of "folder//", "folder/./" and "folder/../"."""
        bucket, start = self._split_folder(folder)
        prefix = prefix if self._takes_any_prefix(bucket) else ""
        async for page in self._pages(folder, bucket, start + prefix):
            for name in (key[len(start) : -1] for key in page.prefixes if key != start):
                if name not in _VOID_NAMES:
                    yield Entry(join(folder, name), name, True)
                    continue
                async for entry in self.children(join(folder, f"{name}/"), prefix):
                    yield entry
            for key, size, version in page.objects:
                if name := key[len(start) :]:
                    yield Entry(join(folder, name), name, False, size, version)
        if prefix and await self._has_keys_below(join(folder, "/")):
            async for entry in self.children(join(folder, "/"), prefix):
                yield entry

    async def _has_keys_below(self, folder: str) -> bool:
        bucket, start = self._split_folder(folder)
        # Some servers refuse a doubled slash, and some users may only read.
        with contextlib.suppress(DataError, InvalidArgument, PermissionDenied):
            async for page in self._pages(folder, bucket, start):
                if page.prefixes or any(key != start for key, _, _ in page.objects):
                    return True
        return False

    async def _pages(self, folder: str, bucket: str, prefix: str) -> AsyncIterator[_Page]:
        what, token = f"cannot list {redact(folder)}", None
        while True:
            ask = functools.partial(self._list, bucket, prefix, token)
            page = await self.read_page(what, ask, token is None)
            page.prefixes = [key for key in page.prefixes if key.startswith(prefix)]
            page.objects = [item for item in page.objects if item[0].startswith(prefix)]
            yield page
            if page.token is None:
                return
            if page.token in ("", token):
                raise DataError(f"{what}: the server cuts the listing short, and cannot go on")
            token = page.token

    def _split_folder(self, folder: str) -> tuple[str, str]:
        """The bucket, and what the keys in the folder start with."""
        bucket, key, _ = self.system.split_path(join(folder, "_"))
        return bucket, key[:-1]

    def _takes_any_prefix(self, bucket: str) -> bool:
        return True

    @abc.abstractmethod
    async def _list(self, bucket: str, prefix: str, token: str | None) -> _Page:
        """One attempt."""


class S3Store(BucketStore):
    """Makes its requests through s3fs, but sees the replies, which give a size and a version."""

    def __init__(self, system: Any, policy: Policy) -> None:
        super().__init__(system, policy)
        system.retries = 1

    @staticmethod
    def with_defaults(options: Mapping[str, Any]) -> dict[str, Any]:
        # Three layers of retries would multiply, and hide a failure for minutes.
        config = {"retries": {"total_max_attempts": 1}, "max_pool_connections": REQUESTS_MAX}
        return {**options, "config_kwargs": config | (options.get("config_kwargs") or {})}

    async def get(self, url: str, start: int, end: int, is_first: bool) -> Reply:
        bucket, key, version = self.system.split_path(url)
        request = {"Bucket": bucket, "Key": key, "Range": f"bytes={start}-{end - 1}"}
        try:
            response = await self._s3(
                "get_object", request | ({"VersionId": version} if version else {})
            )
        except OSError as error:
            details = getattr(error.__cause__, "response", {}).get("Error", {})
            if details.get("Code") != "InvalidRange":
                raise
            return Reply.of(b"", start, int(details.get("ActualObjectSize", start)))
        body = response["Body"]
        reply = Reply(lambda: body.read(_PIECE_BYTES), body.close)
        reply.version = versions.of_info(response)
        if "ContentRange" in response:
            reply.place(response["ContentRange"])
        else:
            reply.is_whole, reply.size = True, response["ContentLength"]
        return reply

    async def is_listed_as(self, url: str, version: str) -> bool:
        # Gateways to other storage list tags that are not those of their replies.
        bucket, key, _ = self.system.split_path(url)
        if not self._takes_any_prefix(bucket):
            return False
        try:
            page = await self._list(bucket, key, None)
        except OSError as error:
            _, may_pass = classify(error)
            if may_pass:
                raise
            return False
        return any((item[0], item[2]) == (key, version) for item in page.objects)

    def _takes_any_prefix(self, bucket: str) -> bool:
        # The directory buckets of S3 Express, and their access points, take only folders.
        return not (bucket.endswith(("--x-s3", "--xa-s3")) or ":s3express:" in bucket)

    async def _list(self, bucket: str, prefix: str, token: str | None) -> _Page:
        request = {"Bucket": bucket, "Prefix": prefix, "Delimiter": "/"}
        request |= {"ContinuationToken": token} if token else {}
        page = await self._s3("list_objects_v2", request)
        return _Page(
            [item["Prefix"] for item in page.get("CommonPrefixes", ())],
            [(o["Key"], o["Size"], versions.of_info(o)) for o in page.get("Contents", ())],
            page.get("NextContinuationToken", "") if page.get("IsTruncated") else None,
        )

    async def _s3(self, method: str, request: Mapping[str, str]) -> Any:
        return await self.system._call_s3(method, **request, **self.system.req_kw)


class GcsStore(BucketStore):
    """gcsfs's own listing ends without a word after ten million entries."""

    @staticmethod
    def with_defaults(options: Mapping[str, Any]) -> dict[str, Any]:
        session = {"raise_for_status": _raise_if_passing} | (options.get("session_kwargs") or {})
        return {**options, "session_kwargs": session}

    async def _list(self, bucket: str, prefix: str, token: str | None) -> _Page:
        request = {"prefix": prefix or None, "delimiter": "/", "pageToken": token}
        page = await self.system._call("GET", "b/{}/o", bucket, json_out=True, **request)
        return _Page(
            page.get("prefixes", []),
            [(o["name"], int(o["size"]), versions.of_info(o)) for o in page.get("items", ())],
            page.get("nextPageToken") or None,
        )


async def _raise_if_passing(response: Any) -> None:
    """Takes these failures from gcsfs, whose own retries would hide them and ignore Retry-After."""
    if response.status in (401, 408, 429) or response.status >= 500:
        response.release()
        # Google also answers 401 to a token that is about to be refreshed.
        raise StatusError(response.status, response.headers, may_pass=True)
