"""Web servers. fsspec's own reads would take a whole file for a range, and a break for its end."""

import collections
import contextlib
import functools
import string
from collections.abc import AsyncIterator, Mapping
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import aiohttp
import yarl

from headrace._base.errors import DataError, NotFound, PermissionDenied
from headrace._base.paths import Entry, join, redact, split_query
from headrace._storage import versions
from headrace._storage.remote_failures import StatusError
from headrace._storage.remote_index import HEAD_BYTES, IndexPage, is_page_in_place_of
from headrace._storage.remote_store import REQUESTS_MAX, Reply, Store, gather

# Other characters are escaped when the request is made.
_ESCAPES = str.maketrans({"%": "%25", "?": "%3F", "#": "%23"})
_FRUITLESS_PAGES_MAX = 100


class HttpStore(Store):
    @staticmethod
    def with_defaults(options: Mapping[str, Any]) -> dict[str, Any]:
        return {"get_client": _make_session, **options}

    async def get(self, url: str, start: int, end: int, is_first: bool) -> Reply:
        response = await self._request(url, (start, end))
        if response.status == 416:
            response.close()
            size = response.headers.get("Content-Range", "").rpartition("/")[2]
            return Reply.of(b"", start, int(size) if size.isdigit() else start)
        if _is_encoded(response):
            # Offsets in it would not be the file's, and a part cannot be decoded alone.
            response.close()
            response = await self._request(url, None)
        headers = response.headers
        head = await _checked_head(url, response) if response.status != 206 or not start else b""
        held = [head] if head else []

        async def read() -> bytes:
            return held.pop() if held else await response.content.readany()

        reply = Reply(read, response.close, version=versions.of_headers(headers))
        if response.status == 206:
            reply.place(headers.get("Content-Range", ""))
            return reply
        reply.is_whole = True
        reply.size = None if _is_encoded(response) else response.content_length
        is_chunked = "chunked" in headers.get("Transfer-Encoding", "").lower()
        reply.is_framed = is_chunked or response.content_length is not None
        return reply

    async def find(self, url: str) -> Entry:
        return await self.persist(f"cannot read {url}", functools.partial(self._stat, url))

    async def _stat(self, url: str) -> Entry:
        name = _last_name(url)
        # A signed URL may allow nothing but GET.
        async with await self._request(url, (0, 1)) as response:
            if response.status == 416:
                return Entry(url, name, False, 0)
            if _is_html(response):
                if response.url.path.endswith("/"):
                    return Entry(url, name, True)
                (await self.get(url, 0, HEAD_BYTES, True)).close()  # It refuses a page.
            file = Entry(url, name, False, None, versions.of_headers(response.headers))
            if _is_encoded(response):
                return file
            if response.status != 206:
                return file._replace(size=response.content_length)
            await response.read()  # So that the connection can be used again.
            size = response.headers.get("Content-Range", "").rpartition("/")[2]
            return file._replace(size=int(size) if size.isdigit() else None)

    async def children(self, folder: str, prefix: str) -> AsyncIterator[Entry]:
        """The links on the pages of the folder's index that lead down."""
        what, first = f"cannot list {redact(folder)}", join(folder, "")
        home, page = await self.persist(what, functools.partial(self._read_index, first))
        names = set(page.names(home))
        # A folder may stand for another, as "latest" does, but then it lists something.
        if _last_name(home) != _last_name(first) and not names:
            raise PermissionDenied(f"{what}: {_leads_to(home)}")
        waiting = collections.deque(page.further_pages(home))
        visited, fruitless = {first, home}, 0
        while waiting:
            if (url := waiting.popleft()) in visited:
                continue
            visited.add(url)
            page = await self._read_further(folder, home, url)
            count = len(names)
            names.update(page.names(home))
            is_new = len(names) > count
            # Some servers link to ever further pages, which are empty.
            waiting += page.further_pages(home) if is_new else page.declared_next
            fruitless = 0 if is_new else fruitless + bool(page.declared_next)
            if fruitless > _FRUITLESS_PAGES_MAX:
                raise DataError(f"{what}: the pages of its index have no end")
        folders = {name for name, is_folder in names if is_folder}
        entries = [
            Entry(join(folder, name.translate(_ESCAPES)), name, name in folders)
            for name in sorted({name for name, _ in names if name.startswith(prefix)})
        ]
        for entry in entries if folders else await self._with_folders_told(entries):
            yield entry

    async def _with_folders_told(self, entries: list[Entry]) -> list[Entry]:
        """Some servers end no link with a slash, so names without an extension may be folders."""

        async def look(entry: Entry) -> tuple[str, Entry]:
            with contextlib.suppress(DataError, NotFound, PermissionDenied):
                entry = (await self.find(entry.path))._replace(name=entry.name)
            return entry.path, entry

        bare = [entry for entry in entries if "." not in entry.name]
        if not bare:
            return entries
        # Many such names are mostly shards, which a sample shows.
        found = dict(await gather(map(look, bare[:: len(bare) // REQUESTS_MAX + 1])))
        if any(entry.is_folder for entry in found.values()):
            found |= await gather(look(entry) for entry in bare if entry.path not in found)
        return [found.get(entry.path, entry) for entry in entries]

    async def _read_further(self, folder: str, home: str, url: str) -> IndexPage:
        what = f"cannot list {redact(folder)}: its index goes on at {redact(url)}"
        if urlsplit(url)[:2] != urlsplit(home)[:2]:
            raise DataError(f"{what}, which is another server")
        user, at, host = urlsplit(folder).netloc.rpartition("@")
        if urlsplit(url).netloc == host:
            url = url.replace("://", f"://{user}{at}", 1)
        found, page = await self.read_page(what, functools.partial(self._read_index, url), False)
        if _last_name(found) != _last_name(url) and not any(page.names(home)):
            raise PermissionDenied(f"{what}: {_leads_to(found)}")
        return page

    async def _read_index(self, url: str) -> tuple[str, IndexPage]:
        """Also gives the URL at which it was found."""
        async with await self._request(url, None) as response:
            found = str(response.url)
            page = IndexPage(found, await response.text(errors="replace"))
            if following := next_link(response):
                page.declared_next.append(following)
        if page.is_for_signing_in(found):
            raise PermissionDenied(f"cannot list {redact(url)}: it asks to sign in")
        if "json" in response.content_type and not any(page.names(found)):
            raise DataError(f"cannot list {redact(url)}: its index is JSON, and not HTML")
        return found, page

    async def _request(self, url: str, span: tuple[int, int] | None) -> aiohttp.ClientResponse:
        options = {"timeout": aiohttp.ClientTimeout(), **self.system.kwargs}
        headers = {**options.pop("headers", {}), "Accept-Encoding": "identity"}
        if span:
            headers["Range"] = f"bytes={span[0]}-{span[1] - 1}"
        # Escaping a signed URL anew would break its signature.
        is_exact = bool(split_query(url)[1]) and urlsplit(url).netloc.isascii()
        target = yarl.URL(url, encoded=is_exact or self.system.encoded)
        session = await self.system.set_session()
        response: aiohttp.ClientResponse = await session.get(
            target, headers=headers, auto_decompress=not span, **options
        )
        if response.status not in (200, 203, 206, 416 if span else 200):
            response.close()
            raise StatusError(response.status, response.headers)
        return response


def next_link(response: aiohttp.ClientResponse) -> str | None:
    """The next page, by the header Link."""
    link = response.links.get("next")
    return str(link["url"]) if link else None


async def _checked_head(url: str, response: aiohttp.ClientResponse) -> bytes:
    """Takes the first bytes of what is called HTML, and refuses a web page in place of a file."""
    head = b""
    try:
        while _is_html(response) and len(head) < HEAD_BYTES:
            if not (piece := await response.content.readany()):
                break
            head += piece
        if is_page_in_place_of(url, head):
            if response.history:
                raise PermissionDenied(f"cannot read {redact(url)}: {_leads_to(str(response.url))}")
            raise DataError(f"{redact(url)} is a web page, and not data; it may ask to sign in")
    except BaseException:
        response.close()
        raise
    return head


def _leads_to(page_url: str) -> str:
    return (
        f"it leads to the web page {redact(page_url)}, which may ask to sign in; check the "
        "credentials in storage_options"
    )


def _last_name(url: str) -> str:
    return unquote(urlsplit(url).path.rstrip("/").rpartition("/")[2])


def _is_html(response: aiohttp.ClientResponse) -> bool:
    return response.content_type in ("text/html", "application/xhtml+xml")


def _is_encoded(response: aiohttp.ClientResponse) -> bool:
    return response.headers.get("Content-Encoding", "").lower() not in ("", "identity")


class _Request(aiohttp.ClientRequest):
    """Escapes only what a request cannot carry as it is: spaces, and all that is not ASCII."""

    def __init__(self, method: str, url: yarl.URL, **options: Any) -> None:
        escaped = quote(str(url), safe=string.punctuation, errors="surrogateescape")
        super().__init__(method, yarl.URL(escaped, encoded=True), **options)


async def _make_session(**options: Any) -> aiohttp.ClientSession:
    # Each open file of a server without ranges holds a connection, and must not wait for another's.
    if "connector" not in options:
        options["connector"] = aiohttp.TCPConnector(limit=0)
    # A redirect may lead to a signed URL.
    exact = {"requote_redirect_url": False, "request_class": _Request}
    return aiohttp.ClientSession(**{"read_bufsize": 2**18, **exact, **options})
