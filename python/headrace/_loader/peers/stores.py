"""Exchanges records with other hosts, through the framework's store. All calls may block."""

import contextlib
import datetime
import importlib
import os
import secrets
import socket
import struct
import sys
from typing import Any, Protocol

from headrace import _core
from headrace._loader.peers.run import Run, default_torch_store, innermost, jax_state

_TIMEOUT = datetime.timedelta(seconds=30)
_PREFIX = f"headrace/{_core.version}/peers"
_PROCESS = struct.Struct("<I")


class Store(Protocol):
    host: str  # Where it is served, or else this host.

    def publish(self, record: bytes) -> None:
        """Replaces this process's record, also that of an earlier attempt."""

    def fetch(self) -> list[bytes]:
        """At least the records that have changed since the last call. One request if none has."""

    def is_open(self) -> bool:
        """False once the program has shut its framework down."""


def prepare(run: Run) -> None:
    """For the trainer's thread: an import on another could break one that this thread makes."""
    if run.spans_hosts and _has_agent_store():
        with contextlib.suppress(ImportError):
            importlib.import_module("torch.distributed")


def open_store(run: Run) -> Store | None:
    """None if there is none yet."""
    tcp_store = getattr(sys.modules.get("torch.distributed"), "TCPStore", None)
    if _has_agent_store() and tcp_store:
        client = tcp_store(
            os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), timeout=_TIMEOUT
        )
        return _TorchStore(client, run, is_of_group=False)
    if (store := default_torch_store()) is not None:
        # A clone has its own connection, so it never holds up the trainer's calls.
        client = store.clone() if hasattr(store, "clone") else store
        return _TorchStore(client, run, is_of_group=True)
    return _JaxStore(run) if jax_state() else None


def _has_agent_store() -> bool:
    return os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"


class _TorchStore:
    """Each change appends its process to a log, so that only changed records are read again."""

    def __init__(self, client: Any, run: Run, is_of_group: bool) -> None:
        self.host: str = getattr(innermost(client), "host", None) or socket.gethostname()
        self._client = client
        self._process = run.process
        self._is_of_group = is_of_group
        self._prefix = f"{_PREFIX}/{os.environ.get('TORCHELASTIC_RUN_ID', '')}"
        self._changes = self._log_bytes = 0

    def publish(self, record: bytes) -> None:
        self._client.set(f"{self._prefix}/{self._process}", record)
        self._client.append(f"{self._prefix}/log", _PROCESS.pack(self._process))
        self._client.add(f"{self._prefix}/changes", 1)

    def fetch(self) -> list[bytes]:
        if (changes := self._client.add(f"{self._prefix}/changes", 0)) == self._changes:
            return []
        log = self._client.get(f"{self._prefix}/log")
        changed = {process for (process,) in _PROCESS.iter_unpack(log[self._log_bytes :])}
        keys = [f"{self._prefix}/{process}" for process in changed - {self._process}]
        records: list[bytes] = self._client.multi_get(keys) if keys else []
        self._changes, self._log_bytes = changes, len(log)
        return records

    def is_open(self) -> bool:
        return not self._is_of_group or default_torch_store() is not None


class _JaxStore:
    """Each change also replaces a random stamp, and all records are read if that has changed."""

    def __init__(self, run: Run) -> None:
        self.host: str = jax_state().coordinator_address.rpartition(":")[0].strip("[]")
        self._process = run.process
        self._stamp: object = None

    def publish(self, record: bytes) -> None:
        entries = {f"records/{self._process}": record, "stamp/0": secrets.token_hex(8).encode()}
        for key, value in entries.items():
            jax_state().client.key_value_set_bytes(f"{_PREFIX}/{key}", value, allow_overwrite=True)

    def fetch(self) -> list[bytes]:
        if (stamp := self._read("stamp")) == self._stamp:
            return []
        records, self._stamp = self._read("records"), stamp
        return records

    def is_open(self) -> bool:
        return jax_state() is not None

    def _read(self, folder: str) -> list[bytes]:
        entries = jax_state().client.key_value_dir_get_bytes(f"{_PREFIX}/{folder}/")
        return [value for _, value in entries]
