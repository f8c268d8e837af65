"""init_process_group(init_method="headrace://HOST:PORT/NAME")."""

import contextlib
import datetime
import importlib
import os
import secrets
import time
import urllib.parse
from collections.abc import Iterator
from typing import Any

import torch.distributed as dist

from headrace._loader import ranks
from headrace.torch._store import Store, StoreError

_POLL_INTERVAL = datetime.timedelta(seconds=0.1)
_RANKS_SHOWN_MAX = 20


def register() -> None:
    # The function torch.distributed.rendezvous hides its module.
    module = importlib.import_module("torch.distributed.rendezvous")
    with contextlib.suppress(RuntimeError):  # It is there already.
        module.register_rendezvous_handler("headrace", _connect)


def _connect(
    url: str, timeout: datetime.timedelta = datetime.timedelta(minutes=30), **_: Any
) -> Iterator[tuple[Any, int, int]]:
    parts = urllib.parse.urlparse(url)
    given = {name: int(value) for name, value in urllib.parse.parse_qsl(parts.query)}
    rank, world_size = ranks.resolve(given.get("rank", "auto"), given.get("world_size"))
    name = parts.path.strip("/") or os.environ.get("TORCHELASTIC_RUN_ID", "")
    store = Store(parts.netloc, f"init_method/{name}", timeout=timeout)
    deadline = time.monotonic() + timeout.total_seconds()
    group = _lead(store, world_size, deadline) if rank == 0 else _follow(store, rank, deadline)
    yield dist.PrefixStore(group, store), rank, world_size


def _until(deadline: float) -> datetime.timedelta:
    return datetime.timedelta(seconds=max(0.001, deadline - time.monotonic()))


# The keys of an earlier group may still be there, so each gets a new prefix. Rank 0 draws it, and
# each other rank accepts it only once rank 0 has answered its random nonce under that prefix.
def _lead(store: Store, world_size: int, deadline: float) -> str:
    group = secrets.token_hex(8)
    store.set("leader", group)
    keys = [f"{group}/here/{rank}" for rank in range(1, world_size)]
    try:
        store.wait(keys, _until(deadline))
    except StoreError as error:
        if not isinstance(error.__cause__, TimeoutError):
            raise
        there = set(store.list_keys())
        missing = [rank for rank, key in enumerate(keys, 1) if key not in there]
        raise StoreError(
            f"{len(missing)} of {world_size} ranks did not come in time: "
            f"{', '.join(map(str, missing[:_RANKS_SHOWN_MAX]))}"
        ) from None
    for nonce in store.multi_get(keys):
        store.set(f"{group}/go/{nonce.decode()}", b"")
    return group


def _follow(store: Store, rank: int, deadline: float) -> str:
    nonce = secrets.token_hex(8)
    group = ""
    while time.monotonic() < deadline:
        try:
            store.wait(["leader"], _until(deadline))
            if (leader := store.get("leader").decode()) != group:
                group = leader
                store.set(f"{group}/here/{rank}", nonce)
            store.wait([f"{group}/go/{nonce}"], _POLL_INTERVAL)
            return group
        except StoreError as error:
            if not isinstance(error.__cause__, TimeoutError):
                raise
    raise StoreError(
        f"rank {rank} was not let in in time: "
        + ("rank 0 says which ranks are missing" if group else "rank 0 did not come")
    )
