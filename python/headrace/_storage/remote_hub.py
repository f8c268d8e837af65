"""Repositories of the Hugging Face Hub, each read at one commit.

The Hub allows few calls of its API, and many more downloads. A listing makes one call for the
commit and one for each folder. A reader that is told the commit makes none.
"""

import asyncio
import dataclasses
import functools
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from headrace._base.errors import InvalidArgument, NotFound, Unavailable
from headrace._base.paths import Entry, join
from headrace._storage import versions
from headrace._storage.remote_failures import StatusError
from headrace._storage.remote_http import HttpStore, next_link
from headrace._storage.remote_retries import Policy
from headrace._storage.remote_store import Reply

T = TypeVar("T")

_URL = re.compile(
    r"""(?P<repository> hf:// (?:(?P<kind>models|datasets|spaces|kernels)/)?+
          (?P<name>[\w.-]+/[\w.-]+) (?:@(?P<revision>refs/convert/[\w.-]+|refs/pr/\d+|[^/]+))? )
        (?:/(?P<path>.*))?""",
    re.VERBOSE | re.DOTALL,
)


@dataclasses.dataclass(frozen=True)
class _Place:
    repository: str  # As the URL spells it, with the revision.
    kind: str
    name: str
    revision: str
    path: str

    @classmethod
    def of(cls, url: str) -> "_Place":
        if not (match := _URL.fullmatch(url)):
            raise InvalidArgument(f"{url} is not like hf://datasets/OWNER/NAME[@REVISION]/PATH")
        kind, revision = match["kind"] or "models", unquote(match["revision"] or "main")
        path = "/".join(filter(None, (match["path"] or "").split("/")))
        return cls(match["repository"], kind, match["name"], revision, path)


class HubStore(HttpStore):
    def __init__(self, options: Mapping[str, Any], policy: Policy, pins: Mapping[str, str]) -> None:
        import fsspec
        from huggingface_hub import constants, utils

        if constants.HF_HUB_OFFLINE:
            raise Unavailable("hf:// URLs cannot be read while HF_HUB_OFFLINE is set")
        settings = {
            "headers": utils.build_hf_headers(token=options.get("token")),
            "client_kwargs": {"trust_env": True},  # As the Hub's own client takes proxies.
            "encoded": True,
            "skip_instance_cache": True,
        }
        super().__init__(fsspec.filesystem("https", **self.with_defaults(settings)), policy)
        self._endpoint = (options.get("endpoint") or constants.ENDPOINT).rstrip("/")
        self._commits = dict(pins)
        self._folders: dict[tuple[str, str], dict[str, Any]] = {}
        self._locks: dict[object, asyncio.Lock] = {}

    async def prepare(self, url: str) -> None:
        place = _Place.of(url)
        if re.fullmatch("[0-9a-f]{40}", place.revision):
            self._commits[place.repository] = place.revision
        await self._once(self._commits, place.repository, lambda: self._find_commit(place))

    async def get(self, url: str, start: int, end: int, is_first: bool) -> Reply:
        place = _Place.of(url)
        repository = f"{place.kind}/{place.name}".removeprefix("models/")
        commit = self._commits[place.repository]
        address = f"{self._endpoint}/{repository}/resolve/{commit}/{quote(place.path)}"
        reply = await super().get(address, start, end, is_first)
        reply.version = ""  # A commit never changes, but the tags of its mirrors may differ.
        return reply

    async def find(self, url: str) -> Entry:
        place = _Place.of(url)
        parent, _, name = place.path.rpartition("/")
        if not name:
            await self.prepare(url)
            return Entry(url, place.name.partition("/")[2], True)
        if (item := (await self._folder(url, place, parent)).get(name)) is None:
            raise NotFound(f"{url} does not exist")
        return self._entry(url, name, place, item)

    async def children(self, folder: str, prefix: str) -> AsyncIterator[Entry]:
        place = _Place.of(folder)
        for name, item in (await self._folder(folder, place, place.path)).items():
            yield self._entry(join(folder, name), name, place, item)

    def _entry(self, url: str, name: str, place: _Place, item: Mapping[str, Any]) -> Entry:
        if item["type"] == "directory":
            return Entry(url, name, True)
        pin = place.repository, self._commits[place.repository]
        return Entry(url, name, False, item["size"], versions.of_info({"sha": item["oid"]}), pin)

    async def _find_commit(self, place: _Place) -> str:
        address = f"{self._api(place)}/revision/{quote(place.revision, safe='')}?expand=sha"

        async def ask() -> str:
            try:
                return str((await self._read_json(address))[0]["sha"])
            except StatusError as error:
                code = error.headers.get("X-Error-Code")
                if code == "RevisionNotFound":
                    raise NotFound(f"{place.repository}: the revision does not exist") from None
                # The Hub does not tell strangers which private repositories there are.
                is_hidden = error.status == 401 and "Invalid credentials" not in str(error)
                if error.status == 404 or (is_hidden and code != "GatedRepo"):
                    raise NotFound(
                        f"{place.repository}: the repository does not exist, or needs a token"
                    ) from None
                raise

        return await self.persist(f"cannot read {place.repository}", ask)

    async def _folder(self, url: str, place: _Place, path: str) -> dict[str, Any]:
        """Its items by name."""

        async def read_pages() -> dict[str, Any]:
            commit = self._commits[place.repository]
            items: dict[str, Any] = {}
            address: str | None = f"{self._api(place)}/tree/{commit}/{quote(path, safe='')}"
            while address:
                ask = functools.partial(self._read_json, address.removesuffix("/"))
                page, address = await self.read_page(f"cannot list {url}", ask, not items)
                items |= {item["path"].rpartition("/")[2]: item for item in page}
            return items

        await self.prepare(url)
        return await self._once(self._folders, (place.repository, path), read_pages)

    async def _once(self, known: dict[Any, T], key: object, find: Callable[[], Awaitable[T]]) -> T:
        if key not in known:
            async with self._locks.setdefault(key, asyncio.Lock()):
                if key not in known:
                    known[key] = await find()
        return known[key]

    async def _read_json(self, address: str) -> tuple[Any, str | None]:
        """Also gives the address of the next page."""
        async with await self._request(address, None) as response:
            return await response.json(content_type=None), next_link(response)

    def _api(self, place: _Place) -> str:
        return f"{self._endpoint}/api/{place.kind}/{place.name}"
