"""Exchanges records with the run's other processes on this host, over abstract Unix sockets."""

import contextlib
import os
import selectors
import socket
import struct

_SLOTS = 256
_RECORD_BYTES_MAX = 192 << 10  # Within the default size of a socket's buffer.
_CREDENTIALS = struct.Struct("iII")


class HostExchange:
    """Each process listens in the run's first free slot, and then calls all other slots.

    So of any two, the later finds the earlier, and nobody polls. The kernel vouches that both ends
    are one user's. No call blocks on another process. One thread uses it, but any may call `wake`.
    """

    def __init__(self, run_name: str) -> None:
        self._selector = selectors.DefaultSelector()
        self._received: dict[socket.socket, bytes] = {}
        self._sent: dict[socket.socket, bytes] = {}
        self._waker, self._woken = socket.socketpair()
        self._waker.setblocking(False)
        self._listener = _new_socket()
        names = [f"\0headrace-ranks-{run_name}-{slot}" for slot in range(_SLOTS)]
        for name in names:
            with contextlib.suppress(OSError):
                self._listener.bind(name)
                self._listener.listen(_SLOTS)
                self._selector.register(self._listener, selectors.EVENT_READ)
                names.remove(name)
                break
        self._selector.register(self._woken, selectors.EVENT_READ)
        for name in names:
            peer = _new_socket()
            self._add(peer) if peer.connect_ex(name) == 0 else peer.close()

    def records(self) -> list[bytes]:
        """The latest of each process that is still connected."""
        return [*self._received.values()]

    def publish(self, record: bytes) -> None:
        """Sends it to those that lack it. One that is not reading gets it in a later call."""
        for peer, sent in self._sent.items():
            if sent != record:
                with contextlib.suppress(OSError):
                    peer.send(record, socket.MSG_NOSIGNAL)
                    self._sent[peer] = record

    def wait(self, seconds: float) -> None:
        """Returns early after `wake`, and once a process has come, gone or sent a record."""
        for key, _ in self._selector.select(seconds):
            if key.fileobj is self._woken:
                self._woken.recv(4096)
            elif key.fileobj is self._listener:
                self._accept()
            else:
                self._receive(key.data)

    def wake(self) -> None:
        with contextlib.suppress(OSError):
            self._waker.send(b"!", socket.MSG_NOSIGNAL)

    def close(self) -> None:
        """Also for a forked child, in which it leaves the parent's sockets as they are."""
        for each in (self._listener, self._waker, self._woken, *self._sent):
            each.close()
        self._selector.close()

    def _accept(self) -> None:
        try:
            self._add(self._listener.accept()[0])
        except OSError:  # No more files may be open. Later ranks then do without this one.
            self._selector.unregister(self._listener)

    def _add(self, peer: socket.socket) -> None:
        credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        if _CREDENTIALS.unpack(credentials)[1] != os.geteuid():
            peer.close()
            return
        peer.setblocking(False)
        self._sent[peer] = b""
        self._selector.register(peer, selectors.EVENT_READ, peer)

    def _receive(self, peer: socket.socket) -> None:
        with contextlib.suppress(ConnectionError):
            if record := peer.recv(_RECORD_BYTES_MAX):
                self._received[peer] = record
                return
        self._selector.unregister(peer)
        self._received.pop(peer, None)
        del self._sent[peer]
        peer.close()


def _new_socket() -> socket.socket:
    made = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    made.setblocking(False)
    return made
