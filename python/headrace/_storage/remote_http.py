"""Web servers and their index pages.

fsspec's own reads would take a whole file for a range, and a break for its end.
"""

import collections
import contextlib
import functools
import html.parser
import re
import string
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote, urldefrag, urljoin, urlsplit

import aiohttp
import yarl

from headrace._base.errors import DataError, NotFound, PermissionDenied
from headrace._base.paths import Entry, join, redact, split_query
from headrace._storage import versions
from headrace._storage.remote_failures import StatusError
from headrace._storage.remote_store import REQUESTS_MAX, Reply, Store, gather

# Other characters are escaped when the request is made.
_ESCAPES = str.maketrans({"%": "%25", "?": "%3F", "#": "%23"})
_FRUITLESS_PAGES_MAX = 100

_HEAD_BYTES = 1024

_PAGE_NAME = re.compile(r"\.x?html?$", re.IGNORECASE)
_PAGE_START = re.compile(
    rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<(!doctype\s+html|html|head|body|meta|script|form|!--)",
    re.IGNORECASE,
)
_NEXT_TEXT = re.compile(r"\W*(next|more|older)\b(\s+\w+)?\W*|[>\u00bb\u203a\u2192]+", re.IGNORECASE)
_PAGE_NUMBER = re.compile(r"(^|[&;])(p|\w*(page|offset|start|marker|after|cursor)\w*)=", re.I)


def _is_page_in_place_of(url: str, head: bytes) -> bool:
    """`head` is the start of a reply that calls itself HTML, as some servers call any file."""
    return _PAGE_START.match(head) is not None and not _PAGE_NAME.search(urlsplit(url).path)


class _IndexPage(html.parser.HTMLParser):
    def __init__(self, url: str, text: str) -> None:
        super().__init__()
        self._asks_for_password = False
        self.declared_next: list[str] = []  # By rel="next".
        self._base = url
        self._links: list[tuple[str, list[str]]] = []  # Each one's target and text.
        self._is_in_link = False
        self.feed(text)
        self.close()

    def names(self, folder_url: str) -> Iterator[tuple[str, bool]]:
        """What the links lead to or through, one level down, and whether that is a folder."""
        here = urlsplit(folder_url)
        start = unquote(here.path).rstrip("/")
        start = (start.rpartition("/")[0] if _PAGE_NAME.search(start) else start) + "/"
        further = set(self.further_pages(folder_url))
        for link, _ in self._links:
            there = urlsplit(link)
            path = unquote(there.path)
            if there.netloc == here.netloc and path.startswith(start) and link not in further:
                name, slash, rest = path[len(start) :].lstrip("/").partition("/")
                if name and not _PAGE_NAME.search(rest):
                    yield name, bool(slash)

    def is_for_signing_in(self, folder_url: str) -> bool:
        """An index may have a field for a password too, but beside files or folders."""
        return self._asks_for_password and not any(
            is_folder or ("." in name and not _PAGE_NAME.search(name))
            for name, is_folder in self.names(folder_url)
        )

    def further_pages(self, folder_url: str) -> Iterator[str]:
        """Links that may continue the index."""
        yield from self.declared_next
        here = urlsplit(folder_url)
        for link, pieces in self._links:
            there = urlsplit(link)
            if there.netloc != here.netloc or not there.path.startswith(here.path.rstrip("/")):
                continue
            text = "".join(pieces).strip()
            name = unquote(there.path).rstrip("/").rpartition("/")[2]
            is_own_name = text.rstrip("/") == name
            is_same_path = there.path.rstrip("/") == here.path.rstrip("/")
            if (is_same_path and _PAGE_NUMBER.search(there.query)) or (
                _NEXT_TEXT.fullmatch(text) and not is_own_name
            ):
                yield link

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in attrs}
        if tag == "input" and given.get("type", "").lower() == "password":
            self._asks_for_password = True
        if "href" not in given:
            return
        try:
            link = urldefrag(urljoin(self._base, given["href"].strip())).url
        except ValueError:  # It is no URL, so it cannot lead into the folder.
            return
        if tag == "base":
            self._base = link
        elif "next" in given.get("rel", "").lower().split():
            self.declared_next.append(link)
        elif tag == "a":
            self._links.append((link, []))
            self._is_in_link = True

    def handle_endtag(self, tag: str) -> None:
        self._is_in_link &= tag != "a"

    def handle_data(self, data: str) -> None:
        if self._is_in_link:
            self._links[-1][1].append(data)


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
                (await self.get(url, 0, _HEAD_BYTES, True)).close()  # It refuses a page.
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

    async def _read_further(self, folder: str, home: str, url: str) -> _IndexPage:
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

    async def _read_index(self, url: str) -> tuple[str, _IndexPage]:
        """Also gives the URL at which it was found."""
        async with await self._request(url, None) as response:
            found = str(response.url)
            page = _IndexPage(found, await response.text(errors="replace"))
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
        while _is_html(response) and len(head) < _HEAD_BYTES:
            if not (piece := await response.content.readany()):
                break
            head += piece
        if _is_page_in_place_of(url, head):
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
