"""One loader's sharing with the other ranks: whom it can use, and why not the others."""

import dataclasses
import hashlib
import logging
import os
import secrets
import socket
import time
from collections.abc import Sequence
from typing import Any

from headrace import _core
from headrace._base.errors import Error
from headrace._code.environment import TOKEN
from headrace._code.user_code import CodeBundle
from headrace._loader.peers import rendezvous
from headrace._loader.peers.records import Offer, Record
from headrace._loader.peers.run import Run, find_run
from headrace._loader.request import Request, Settings

# Ranks end, and change their code, a moment apart. What lasts longer than this is worth telling.
_LASTING_SECONDS = 10.0
_REMEMBERED_MAX = 64

_NO_RUN = "no launcher or framework identifies this run, so its ranks cannot find each other"
_NO_MATCH = "no other rank has a loader with the same pipeline, data, seed and name"

_log = logging.getLogger("headrace")
_told: set[str] = set()
# By run and outline: the processes that an earlier loader never met, and the next does not await.
_never_met: dict[tuple[Run, str], set[int]] = {}


class Unshared:
    """For a loader that shares with nobody, whatever the other ranks do."""

    offered: _core.PeerLoader | None = None

    def __init__(self, reason: str = "") -> None:
        self._reason = reason

    def options(self, options: _core.ReadOptions) -> _core.ReadOptions:
        return options

    def start(self, reader: _core.Reader) -> None:
        pass

    def reload(self, job: _core.Job) -> None:
        pass

    def stats(self) -> dict[str, Any]:
        return {"unshared": self._reason} if self._reason else {}

    def close(self) -> None:
        pass


def choose(job: _core.Job, settings: Settings, workers: int, threads: int) -> "Sharing | Unshared":
    """For a loader without a service, which has `workers` with `threads` each."""
    if settings.policy.world_size == 1 or not job.lanes:
        return Unshared()
    if settings.inline:
        return Unshared("with workers=0, this rank has no workers to share")
    try:
        if run := find_run():
            return Sharing(run, job, settings.request, workers, threads)
        reason = _NO_RUN
    except OSError as error:
        reason = f"the token file cannot be read: {error}"
    if reason not in _told:
        _told.add(reason)
        _warn(reason)
    return Unshared(reason)


class Sharing:
    """The trainer's threads call the first methods, and the rendezvous's thread the rest."""

    def __init__(
        self, run: Run, job: _core.Job, request: Request, workers: int, threads: int
    ) -> None:
        self._run = run
        self._functions = request.dataset._functions
        self._secret = _secret(request.token_file)
        self._host = _core.host_id()
        self._code = job.peer_key(with_code=True).hex(), job.common_header
        outline, token = job.peer_key(with_code=False).hex(), secrets.token_hex(16)
        self.offer = Offer(
            1 + secrets.randbits(62), workers, threads, token, outline, self._code[0]
        )
        self.offered: _core.PeerLoader | None = self._native(run.process, self.offer, "")
        self.lacks_peers = True
        self._rendezvous: rendezvous.Rendezvous | None = None
        self._given: object = None  # What the reader was last told.
        self._met: set[int] = set()
        self._differs_since: dict[int, float] = {}
        self._summary: bytes | None = None
        self._difference = self._problem = self._port_problem = ""
        self._alone_since: tuple[float, int] | None = None  # With the batches taken until then.
        self._has_warned = False

    def options(self, options: _core.ReadOptions) -> _core.ReadOptions:
        assert self.offered
        return _core.with_peers(options, self.offered, self._run.processes)

    def start(self, reader: _core.Reader) -> None:
        self._reader = reader
        try:
            self._rendezvous = rendezvous.join(self._run, self)
        except OSError as error:
            self._problem = f"the other ranks cannot be looked for: {error}"

    def reload(self, job: _core.Job) -> None:
        self._code = job.peer_key(with_code=True).hex(), job.common_header
        if self._rendezvous:
            self._rendezvous.wake()

    def stats(self) -> dict[str, Any]:
        peers, is_settled, failure = self._reader.peer_stats()
        reason = self._difference or failure
        if not reason and peers + 1 < self._run.processes:
            reason = self._port_problem or self._problem
        if not reason and not peers:
            reason = _NO_MATCH if is_settled else "it has not met another rank yet"
        return {"peers": peers, "unshared": reason}

    def close(self) -> None:
        rendezvous.leave(self._run, self)
        is_settled = self._reader.peer_stats()[1]
        if self._difference or (is_settled and not self._met):
            self._warn_once()
        if is_settled and len(_never_met) < _REMEMBERED_MAX:
            _never_met[self._run, self.offer.outline] = {*range(self._run.processes)} - self._met

    def open_port(self, ip: str) -> None:
        if self.offer.address or self._port_problem:
            return
        host = f"[{ip}]" if ":" in ip else ip
        try:
            port = self._reader.open_peer_port(host)
        except Error as error:
            self._port_problem = f"ranks on other hosts cannot reach this one: {error}"
            return
        # A caller checks a certificate against the name that it has dialled.
        if os.environ.get("HEADRACE_TLS_CERT") and not os.environ.get("HEADRACE_TLS_NAME"):
            host = socket.gethostname()
        self.offer = dataclasses.replace(self.offer, address=f"{host}:{port}")

    def update(self, records: Sequence[Record], problem: str) -> None:
        """`records` are those of all known processes, with this one's."""
        key, header = self._code
        if key != self.offer.key:
            self.offer = dataclasses.replace(self.offer, key=key, summary="")
            self._summary, self._differs_since = None, {}
        self._problem = problem
        alike = [
            (record.process, offer, "" if record.host == self._host else offer.address)
            for record in records
            for offer in record.offers
            if offer.outline == self.offer.outline and offer.id != self.offer.id
        ]
        equal = {process for process, offer, _ in alike if offer.key == key}
        self._met |= equal
        other = [(process, offer) for process, offer, _ in alike if process not in equal]
        self._compare([each for each in other if each[0] != self._run.process], equal, header)
        absent = _never_met.get((self._run, self.offer.outline), set()) | {*dict(other)}
        if (given := (alike, sorted(absent - self._met))) != self._given:
            self._given = given
            self._reader.set_peers([self._native(*each) for each in alike], given[1])
        self._check_if_alone()

    def _compare(self, other: list[tuple[int, Offer]], equal: set[int], header: bytes) -> None:
        """Names what differs in the `other` loaders, whose code is not this one's."""
        now = time.monotonic()
        since = self._differs_since = {p: self._differs_since.get(p, now) for p, _ in other}
        lasting = [
            (process, offer)
            for process, offer in sorted(other, key=lambda each: each[0])
            if process not in self._met or now - since[process] > _LASTING_SECONDS
        ]
        if not lasting:
            if self._met:  # Otherwise the rank that differed has ended, which is no better.
                self._difference = ""
            return
        from headrace._code.differences import describe

        if self._summary is None:
            self._summary = self._summarize(header)
        # Two summaries are enough for all ranks: those of the first ranks with two different keys.
        own = self._run.process
        earlier = {offer.key for process, offer in lasting if process < own}
        if len(earlier) < 2 and all(own <= process for process in equal):
            summary = self._summary.decode(errors="replace")
            self.offer = dataclasses.replace(self.offer, summary=summary)
        process, offer = next((each for each in lasting if each[1].summary), lasting[0])
        theirs = offer.summary.encode() if self._summary and offer.summary else self._summary
        self._difference = (
            f"ranks {min(own, process)} and {max(own, process)} differ in "
            f"{describe(self._summary, theirs)}; give the stages only what is equal on all ranks"
        )

    def _summarize(self, header: bytes) -> bytes:
        from headrace._code.differences import summarize

        try:
            return summarize(self._functions, CodeBundle([None, header]))
        except Exception:  # The trainer may be changing these values. They only explain.
            return b""

    def _check_if_alone(self) -> None:
        peers, is_settled, _ = self._reader.peer_stats()
        self.lacks_peers = peers + 1 < self._run.processes
        if peers and not self._difference:
            self._alone_since = None
            return
        now, batches = time.monotonic(), self._reader.stats().batches
        since, batches_before = self._alone_since = self._alone_since or (now, batches)
        goes_on = now - since > _LASTING_SECONDS and batches > batches_before
        if is_settled and (goes_on or not self._met):
            self._warn_once()

    def _warn_once(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            _warn(self.stats()["unshared"])

    def _native(self, process: int, offer: Offer, address: str) -> _core.PeerLoader:
        token, key = offer.token + self._secret, bytes.fromhex(offer.key)
        return _core.PeerLoader(
            offer.id, process, offer.workers, offer.threads, token, key, address
        )


def _secret(token_file: str | None) -> str:
    """If the user has given a token, peers must prove that too. It never enters a record."""
    given = os.environb.get(TOKEN.encode(), b"")
    if token_file:
        with open(token_file, "rb") as file:
            given = file.read(4096)
    return hashlib.sha256(given.strip()).hexdigest()


def _warn(reason: str) -> None:
    _log.warning("headrace: this rank computes other ranks' batches too: %s", reason)
