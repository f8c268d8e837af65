"""Starts and ends the processes of jobs, for src/headrace/service/worker/fork_server.h.

As a program it finds its socket as descriptor 3, and forks each process from a parent that has
imported the job's installed packages. With --private, all of its jobs are one trainer's.
"""

import contextlib
import dataclasses
import faulthandler
import gc
import importlib
import io
import multiprocessing
import os
import select
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable
from multiprocessing.process import BaseProcess

from headrace import _core

_REQUEST_BYTES_MAX = 32 << 10
_POLL_MS = 100
_GRACE_SECONDS = 0.2
_IMPORT_SECONDS_MAX = 600
_PARENTS_MAX = 3

# Gets a request's modules, its stream, and the sockets that a forked child must close.
Start = Callable[[list[str], socket.socket, list[socket.socket]], BaseProcess]


@dataclasses.dataclass
class _Child:
    process: BaseProcess
    stream: socket.socket
    sentinel: socket.socket
    kill_at: float | None = None  # Set once the worker has closed its end of the stream.


class Server:
    """Starts a process for each request, and kills it `grace` seconds after its stream closes."""

    def __init__(self, requests: socket.socket, start: Start, grace: float) -> None:
        self._requests = requests
        self._start = start
        self.grace = grace
        self._children: list[_Child] = []

    def run(self) -> None:
        """Returns when the socket has closed and all processes have ended."""
        while self._requests.fileno() >= 0 or self._children:
            poller = select.poll()
            if self._requests.fileno() >= 0:
                poller.register(self._requests, select.POLLIN)
            for child in self._children:
                poller.register(child.process.sentinel, select.POLLIN)
                if child.kill_at is None:
                    poller.register(child.stream, select.POLLRDHUP)
            ready = dict(poller.poll(_POLL_MS if self._children else None))
            self._children = [child for child in self._children if self._poll_child(child, ready)]
            if self._requests.fileno() in ready:
                self._accept()

    def kill_children(self) -> None:
        """Kills the processes at once. It may be called from a signal handler or another thread."""
        self.grace = 0
        for child in [*self._children]:
            child.kill_at = 0

    def _accept(self) -> None:
        if not (request := _receive(self._requests)):
            return self._requests.close()
        modules, stream, sentinel = request
        others = [end for child in self._children for end in (child.stream, child.sentinel)]
        try:
            process = self._start(modules, stream, [self._requests, sentinel, *others])
        except Exception:
            traceback.print_exc()
            _close(stream, sentinel)
        else:
            self._children.append(_Child(process, stream, sentinel))
        return None

    def _poll_child(self, child: _Child, ready: dict[int, int]) -> bool:
        """Kills the child if that is due. Returns False once it has ended."""
        process = child.process
        if child.kill_at is None and child.stream.fileno() in ready:
            child.kill_at = time.monotonic() + self.grace
        if child.kill_at is not None and time.monotonic() >= child.kill_at:
            process.kill()
        if process.sentinel in ready:
            process.join(_POLL_MS / 1000)
        if (status := process.exitcode) is None:
            return True
        if child.kill_at is None or (status and time.monotonic() < child.kill_at):
            name = status < 0 and signal.strsignal(-status)
            how = f"was killed ({name})" if name else f"exited with status {status}"
            print(f"headrace: worker process {process.pid} {how}", file=sys.stderr, flush=True)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid or 0, signal.SIGKILL)
        _close(child.stream, child.sentinel)
        return False


def _receive(requests: socket.socket) -> tuple[list[str], socket.socket, socket.socket] | None:
    while True:
        text, files, _, _ = socket.recv_fds(requests, _REQUEST_BYTES_MAX, 2)
        if not text:
            return None
        ends = [socket.socket(fileno=file) for file in files]
        for end in ends:
            end.set_inheritable(False)
        if len(ends) == 2:  # Otherwise this process has run out of descriptors.
            return text.decode(errors="replace").split(), *ends  # type: ignore[return-value]
        for end in ends:
            end.close()


def _close(stream: socket.socket, sentinel: socket.socket) -> None:
    with contextlib.suppress(OSError):  # The process's children may still have it.
        stream.shutdown(socket.SHUT_RDWR)
    stream.close()
    sentinel.close()


def fork(
    body: Callable[[], None], others: list[socket.socket], daemon: bool = False
) -> BaseProcess:
    def main() -> None:
        for end in others:
            end.close()
        body()

    gc.freeze()  # A collection would write to, and so copy, every page that has an object.
    process = multiprocessing.get_context("fork").Process(target=main, daemon=daemon)
    process.start()
    return process


def _start_job(
    modules: list[str], stream: socket.socket, others: list[socket.socket]
) -> BaseProcess:
    from headrace._worker.loading import load

    signal.alarm(_IMPORT_SECONDS_MAX)
    for name in modules:
        with contextlib.suppress(BaseException):  # The job's own import tells what is wrong.
            importlib.import_module(name)
    signal.alarm(0)

    def serve() -> None:
        os.setpgid(0, 0)
        _core.serve_job(stream.detach(), load)

    return fork(serve, others)


def _route(requests: socket.socket) -> None:
    """Jobs with the same packages share a parent, so none sees what only another imports."""
    parents: dict[frozenset[str], socket.socket] = {}  # The latest last.

    def start_parent(pending: list[socket.socket]) -> socket.socket:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            others = [requests, ours, *pending, *parents.values()]
            fork(Server(theirs, _start_job, _GRACE_SECONDS).run, others)
        ours.setblocking(False)
        return ours

    while request := _receive(requests):
        modules, stream, sentinel = request
        key = frozenset(name.partition(".")[0] for name in modules) | {"headrace", "numpy"}
        message = [" ".join([*modules, "\n"]).encode()], [stream.fileno(), sentinel.fileno()]
        with stream, sentinel:
            for _ in range(2):
                parent = parents.pop(key, None) or start_parent([stream, sentinel])
                try:
                    socket.send_fds(parent, *message)
                except OSError:  # It has died.
                    parent.close()
                else:
                    parents[key] = parent
                    break
        if len(parents) > _PARENTS_MAX:
            parents.pop(next(iter(parents))).close()
    for parent in parents.values():
        parent.close()


def _main() -> None:
    requests = socket.socket(fileno=3)
    requests.set_inheritable(False)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    with contextlib.suppress(Exception):  # There may be no standard error.
        faulthandler.enable()  # Shows where a stage was when it crashed the process.
    # A process may be killed without flushing, and users' stages may print.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if sys.argv[1:] == ["--private"]:
        Server(requests, _start_job, _GRACE_SECONDS).run()
    else:
        _route(requests)
    os._exit(0)


if __name__ == "__main__":
    _main()
