"""The actors. Each holds one `headrace` process, which ends when the actor does."""

import functools
import subprocess
import sys
import threading
from collections.abc import Sequence
from typing import Any

import ray

from headrace._base.errors import Unavailable
from headrace._service import launch
from headrace._service.status import status

# One call waits for the process to end, so the others need threads of their own.
CALLS_AT_ONCE = 3

_READY = "listening on "


class TokenFile:
    """A path to the token, valid in any process. Ray neither logs nor shows pickled arguments."""

    def __init__(self, token: str) -> None:
        self._token = token

    def __fspath__(self) -> str:
        return _in_memory(self._token)

    def __repr__(self) -> str:
        return "<the token of a headrace.ray.Pool>"


@functools.cache
def _in_memory(token: str) -> str:
    # It stays open, since a loader reads it only when it starts. SIGKILL leaves no file.
    return f"/proc/self/fd/{launch.token_descriptor(token.encode())}"


class _Server:
    def _spawn(self, arguments: Sequence[str], port: int, token: str, **pipes: Any) -> None:
        host = ray.util.get_node_ip_address()
        listen = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        self._process = launch.start_server([*arguments, f"--listen={listen}"], token, **pipes)

    def wait(self) -> int:
        return self._process.wait()

    def drain(self) -> None:
        self._process.terminate()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()


class HeadraceWorker(_Server):
    def __init__(self, flags: Sequence[str], token: str) -> None:
        # Its output goes straight to Ray's logs. Through a pipe, a stage that prints would fail
        # the job once this actor has died.
        self._spawn(["worker", "--quiet", "--no-print-address", *flags], 0, token)


class HeadraceDispatcher(_Server):
    def __init__(self, flags: Sequence[str], port: int, token: str) -> None:
        self._token_file = TokenFile(token)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
        self._spawn(["dispatcher", *flags], port, token, **pipes)

    def listen(self) -> str:
        """Its address, once it is ready. Call it once."""
        assert self._process.stdout
        printed: list[str] = []
        for line in self._process.stdout:
            if line.startswith(_READY):
                threading.Thread(target=self._relay, args=(printed,), daemon=True).start()
                return str(line.removeprefix(_READY).strip())
            printed.append(line)
        raise Unavailable("".join(printed).strip() or f"it ended with status {self.wait()}")

    def wanted_workers(self, address: str) -> int:
        return int(status(address, token_file=self._token_file)["pool"]["wanted_workers"])

    def _relay(self, earlier: list[str]) -> None:
        assert self._process.stdout
        sys.stderr.writelines(earlier)
        for line in self._process.stdout:
            print(line, end="", file=sys.stderr, flush=True)
