"""The workers that a loader adds to a service, on its own machine."""

import contextlib
import os
import signal
import time

from headrace import _core
from headrace._base.errors import InvalidArgument, Unavailable
from headrace._service import launch

# Closing takes at most the sum of these two, whatever state the processes are in.
_STOP_SECONDS = 0.7
_KILL_SECONDS = 0.3


class LocalPool:
    """`headrace worker --processes N` as a child of this process."""

    def __init__(
        self, processes: int, threads: int, service: str, credentials: _core.Credentials
    ) -> None:
        if not credentials.can_serve:
            raise InvalidArgument(
                "workers= starts servers on this machine, and with TLS they need a "
                "certificate: set HEADRACE_TLS_CERT and HEADRACE_TLS_KEY"
            )
        flags = {
            "--dispatcher": service,
            "--processes": processes,
            "--threads": threads,
            "--tag": "COLOCATED,PRIVATE",  # They listen on loopback.
            "--drain-timeout": "500ms",
        }
        self._supervisor = launch.start_server(
            ["worker", "--quiet", "--no-print-address", *(f"{k}={v}" for k, v in flags.items())],
            credentials.token,
            start_new_session=True,  # Ctrl-C is for the trainer, which decides what stops.
        )
        self._is_closed = False

    def check(self) -> None:
        if (status := self._exit_status()) is not None:
            raise Unavailable(
                f"the loader's worker processes ended with status {status}; see standard error"
            )

    def close(self) -> None:
        """Ends the supervisor and its workers."""
        if self._is_closed:
            return
        self._is_closed = True
        try:
            self._stop(signal.SIGTERM, _STOP_SECONDS)
        finally:
            self._stop(signal.SIGKILL, _KILL_SECONDS)

    def _exit_status(self) -> int | None:
        """Does not reap the supervisor, so that its process group's id cannot be reused."""
        if self._supervisor.returncode is not None:
            return self._supervisor.returncode
        try:
            end = os.waitid(os.P_PID, self._supervisor.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:  # The program ignores SIGCHLD, or reaps all children itself.
            return 0
        if end is None:
            return None
        return end.si_status if end.si_code == os.CLD_EXITED else -end.si_status

    def _stop(self, signal_number: int, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        with contextlib.suppress(ProcessLookupError, PermissionError):  # The group is empty.
            os.killpg(self._supervisor.pid, signal_number)
            while time.monotonic() < deadline:
                self._supervisor.poll()
                os.killpg(self._supervisor.pid, 0)
                time.sleep(0.002)
        self._supervisor.poll()
