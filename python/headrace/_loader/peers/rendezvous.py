"""Keeps this process's loaders and those of the run's other processes known to each other."""

from __future__ import annotations

import atexit
import dataclasses
import ipaddress
import os
import socket
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Protocol

from headrace import _core
from headrace._loader.peers import stores
from headrace._loader.peers.host import HostExchange
from headrace._loader.peers.records import Offer, Record, decode
from headrace._loader.peers.run import Run

_CHECK_SECONDS = 1.0
# While a loader lacks peers, the store is asked at intervals that grow between these two.
_POLL_SECONDS_MIN = 0.05
_POLL_SECONDS_MAX = 5.0
_POLLS_PER_SECOND_MAX = 1000  # By all processes together.
_RETRY_SECONDS = 30.0
_STOP_SECONDS = 0.2
_EXIT_SECONDS = 1.0

_NO_STORE = (
    "ranks on other hosts are found through a framework's store, and there is none; use torchrun, "
    "or start torch.distributed or jax.distributed"
)


class Member(Protocol):
    offer: Offer
    lacks_peers: bool

    def open_port(self, ip: str) -> None: ...
    def update(self, records: Sequence[Record], problem: str) -> None: ...


class Rendezvous:
    """It has two threads. One serves this host and the members, and one may block in the store."""

    def __init__(self, run: Run) -> None:
        self.members: tuple[Member, ...] = ()
        self._run = run
        self._host = HostExchange(run.name)
        self._record = Record(run.process, run.processes, _core.host_id())
        self._is_stopping = False
        self._store_is_due = threading.Event()
        # The store's thread replaces these four.
        self._stored: dict[int, Record] = {}
        self._ip = ""
        self._has_other_hosts = False
        self._problem = ""
        self._thread = _start_thread(self._serve_host, "headrace-peers")
        if run.spans_hosts is not False:
            _start_thread(self._serve_store, "headrace-store")

    def wake(self) -> None:
        """A member has come, gone or changed its offer."""
        self._host.wake()

    def stop(self) -> None:
        self._is_stopping = True
        self._store_is_due.set()
        self.wake()
        if threading.current_thread() is not self._thread:
            self._thread.join(_STOP_SECONDS)

    def abandon(self) -> None:
        """In a forked child, which must not keep the parent's place on this host."""
        self._host.close()

    def _serve_host(self) -> None:
        decoded: dict[bytes, Record | None] = {}
        try:
            while not self._is_stopping:
                decoded = {
                    data: decoded.get(data) or decode(data, self._run.processes)
                    for data in self._host.records()
                }
                self._update_members([record for record in decoded.values() if record])
                self._host.publish(self._record.encode())
                self._host.wait(_CHECK_SECONDS)
        finally:
            self._host.close()

    def _update_members(self, nearby: list[Record]) -> None:
        members = self.members
        for member in members if self._has_other_hosts else ():
            member.open_port(self._ip)
        known = {self._run.process, *(record.process for record in nearby)}
        stored = [record for process, record in self._stored.items() if process not in known]
        own = dataclasses.replace(self._record, offers=tuple(each.offer for each in members))
        for member in members:
            member.update([own, *nearby, *stored], self._problem)
        own = dataclasses.replace(own, offers=tuple(each.offer for each in members))
        if own != self._record:
            self._record = own
            self._store_is_due.set()

    def _serve_store(self) -> None:
        while not self._is_stopping:
            try:
                if store := stores.open_store(self._run):
                    self._problem = ""
                    self._use(store)
                self._problem, pause = _NO_STORE if self._run.spans_hosts else "", _CHECK_SECONDS
            except Exception as error:  # Each framework has errors of its own.
                first_line = str(error).partition("\n")[0]
                self._problem = f"the framework's store cannot be used: {first_line}"
                pause = _RETRY_SECONDS
            store = None  # It may keep the framework's server alive.
            self._pause(pause)

    def _use(self, store: stores.Store) -> None:
        self._ip = self._ip or _own_ip_towards(store.host)
        self._has_other_hosts |= bool(self._run.spans_hosts) and not _is_loopback(self._ip)
        self.wake()
        shortest = max(_POLL_SECONDS_MIN, self._run.processes / _POLLS_PER_SECOND_MAX)
        published, interval = None, shortest
        while not self._is_stopping and store.is_open():
            # Others than this user can read the store, so it gets a token only if a host needs it.
            offers = tuple(offer for offer in self._record.offers if offer.address)
            record = dataclasses.replace(self._record, ip=self._ip, offers=offers)
            if is_new := record != published:
                store.publish(record.encode())
                published = record
            if is_new or any(member.lacks_peers for member in self.members):
                is_new |= self._take(store.fetch())
            interval = shortest if is_new else min(1.3 * interval, _POLL_SECONDS_MAX)
            self._pause(interval)

    def _take(self, fetched: list[bytes]) -> bool:
        """Returns whether there was any news."""
        records = filter(None, (decode(data, self._run.processes) for data in fetched))
        stored = self._stored | {record.process: record for record in records}
        if stored == self._stored:
            return False
        far = [record.ip for record in stored.values() if record.host != self._record.host]
        if far and not self._has_other_hosts:
            # The store's own host may know itself by a loopback address.
            beyond = next((ip for ip in far if not _is_loopback(ip)), None)
            if beyond and _is_loopback(self._ip):
                self._ip = _own_ip_towards(beyond)
            self._has_other_hosts = True
        self._stored = stored
        self.wake()
        return True

    def _pause(self, seconds: float) -> None:
        if not self._is_stopping and self._store_is_due.wait(seconds):
            self._store_is_due.clear()


# Reentrant, because the collector may close a loader at any point.
_lock = threading.RLock()
_active: dict[Run, Rendezvous] = {}
_threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()


def join(run: Run, member: Member) -> Rendezvous:
    stores.prepare(run)
    atexit.unregister(_stop_all)
    atexit.register(_stop_all)  # Anew, so that it runs before the framework's own shutdown.
    with _lock:
        rendezvous = _active[run] = _active.get(run) or Rendezvous(run)
        rendezvous.members += (member,)
    rendezvous.wake()
    return rendezvous


def leave(run: Run, member: Member) -> None:
    with _lock:
        if not (rendezvous := _active.get(run)):
            return
        rendezvous.members = tuple(each for each in rendezvous.members if each is not member)
        if rendezvous.members:
            rendezvous.wake()
            return
        del _active[run]
    rendezvous.stop()


def _start_thread(target: Callable[[], None], name: str) -> threading.Thread:
    thread = threading.Thread(target=target, name=name, daemon=True)
    _threads.add(thread)
    thread.start()
    return thread


def _stop_all() -> None:
    """A thread that returns from a framework's call while Python shuts down aborts the process."""
    for rendezvous in [*_active.values()]:
        rendezvous.stop()
    deadline = time.monotonic() + _EXIT_SECONDS
    for thread in [*_threads]:
        thread.join(max(0, deadline - time.monotonic()))


def _forget_parent() -> None:
    global _lock
    _lock = threading.RLock()
    while _active:
        _active.popitem()[1].abandon()


os.register_at_fork(after_in_child=_forget_parent)


def _own_ip_towards(host: str) -> str:
    """The address of the interface that leads there. No packet is sent."""
    found = socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM)
    family, kind, _, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    with socket.socket(family, kind) as probe:
        probe.connect(address)
        return str(probe.getsockname()[0])


def _is_loopback(ip: str) -> bool:
    try:
        return ipaddress.ip_address(ip).is_loopback
    except ValueError:
        return True  # It is of no more use.
