"""The pool that a driver holds."""

import atexit
import dataclasses
import logging
import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import ray

from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument
from headrace._base.lifetime import Closing
from headrace.ray._actors import TokenFile
from headrace.ray._manager import ActorConfig, ActorManager
from headrace.ray._sizing import Autoscaler

_RECONCILE_SECONDS = 0.25
_WORKERS_MAX = 10_000
_OUR_FLAGS = ("--dispatcher", "--exit-with-parent", "--listen", "--quiet", "--token-file")
_OUR_DISPATCHER_FLAGS = (*_OUR_FLAGS, "--exit-when-idle")
_OUR_WORKER_FLAGS = (*_OUR_FLAGS, "--address-file", "--processes", "--threads")
_OUR_OPTIONS = ("get_if_exists", "lifetime", "max_concurrency", "max_restarts", "name", "num_cpus")

_log = logging.getLogger("headrace")


@dataclasses.dataclass(frozen=True)
class PoolHandle:
    """What a Pool becomes when it is sent to a task or an actor."""

    address: str
    token_file: TokenFile


class Pool(Closing):
    """A dispatcher and workers, as actors. They last until `close`, or until this process ends.

    It waits only for the dispatcher. Workers join as Ray finds room for them. In a task or an
    actor to which a pool is sent, it has just `address` and `token_file`.

    Args:
        min_workers: The size with no job.
        max_workers: The size that it never grows beyond.
        cpus_per_worker: What each worker takes of the cluster. Python stages use only one.
        shrink_after: For how many seconds a worker must have been surplus before it is drained.
        actor_options: More of Ray's options for the workers, such as `resources` or `runtime_env`.
        worker_flags: More flags for `headrace worker`.
        dispatcher_flags: More flags for `headrace dispatcher`.
        port: The dispatcher's, on this node. Default: a free one.
        timeout: The longest wait for the dispatcher to start, in seconds.
        token_file: Holds the token to use. Default: HEADRACE_TOKEN, or the user's own file.

    Attributes:
        address: For a loader's `service=`.
        token_file: For a loader's `token_file=`, on any node.
    """

    def __init__(
        self,
        *,
        min_workers: int = 1,
        max_workers: int = 8,
        cpus_per_worker: float = 1,
        shrink_after: float = 60.0,
        actor_options: Mapping[str, Any] | None = None,
        worker_flags: Sequence[str] = (),
        dispatcher_flags: Sequence[str] = (),
        port: int = 0,
        timeout: float = 600.0,
        token_file: str | os.PathLike[str] | None = None,
    ) -> None:
        low = check.integer("min_workers", min_workers, 0, _WORKERS_MAX)
        high = check.integer("max_workers", max_workers, max(low, 1), _WORKERS_MAX)
        autoscaler = Autoscaler(low, high, check.seconds("shrink_after", shrink_after, zero=True))
        cpus = check.number("cpus_per_worker", cpus_per_worker)
        if cpus < 0:
            raise InvalidArgument(f"cpus_per_worker must be at least 0, not {cpus_per_worker}")
        timeout = check.seconds("timeout", timeout)
        flags = _flags("worker_flags", worker_flags, _OUR_WORKER_FLAGS)
        config = ActorConfig(
            port=check.integer("port", port, 0, 65535),
            dispatcher_flags=_flags("dispatcher_flags", dispatcher_flags, _OUR_DISPATCHER_FLAGS),
            worker_flags=[f"--threads={max(1, int(cpus))}", *flags],
            worker_options=_options(actor_options, cpus),
            token=check.credentials(token_file).token,
        )
        self._manager = ActorManager(config, autoscaler)
        self._process = os.getpid()
        self._job = ray.get_runtime_context().get_job_id()
        self._closing = threading.Event()
        self._close_lock = threading.Lock()
        try:
            self._manager.start(timeout)
        except BaseException:
            self._manager.stop()
            raise
        self.address = self._manager.address
        self.token_file = TokenFile(config.token)
        self._thread = threading.Thread(
            target=self._reconcile_loop, name="headrace.ray.Pool", daemon=True
        )
        self._thread.start()
        atexit.register(self.close)  # It runs before Ray's own handler, which came earlier.

    @property
    def size(self) -> int:
        """How many workers are running, apart from those that are draining."""
        return self._manager.running_workers

    def close(self) -> None:
        """Ends all actors and their processes."""
        if os.getpid() != self._process:
            return
        with self._close_lock:
            self._closing.set()
            self._thread.join()
            if self._is_connected():
                self._manager.stop()
            atexit.unregister(self.close)

    def __reduce__(self) -> tuple[type[PoolHandle], tuple[str, TokenFile]]:
        return PoolHandle, (self.address, self.token_file)

    def _is_connected(self) -> bool:
        # After ray.shutdown() the actors are gone, and a call would start a new Ray.
        return ray.is_initialized() and ray.get_runtime_context().get_job_id() == self._job  # type: ignore[no-any-return]

    def _reconcile_loop(self) -> None:
        try:
            while not self._closing.wait(_RECONCILE_SECONDS) and self._is_connected():
                self._manager.reconcile()
        except Exception:
            _log.exception("headrace: the pool can no longer start or stop actors")


def _flags(name: str, flags: object, ours: Sequence[str]) -> list[str]:
    if not isinstance(flags, list | tuple):
        raise check.wrong_type(name, "a list of strings", flags)
    texts = [os.fspath(flag) if isinstance(flag, os.PathLike) else flag for flag in flags]
    for text in texts:
        if (flag := check.text(f"each of {name}", text).partition("=")[0]) in ours:
            raise InvalidArgument(f"{name} cannot have {flag}, which the pool decides")
    return texts


def _options(given: object, cpus: float) -> dict[str, Any]:
    if not isinstance(given, Mapping | None):
        raise check.wrong_type("actor_options", "a dict", given)
    for name in given or {}:
        if name in _OUR_OPTIONS:
            raise InvalidArgument(f"actor_options cannot have {name!r}, which the pool decides")
    # By default they would be held to the placement group of the process that made the pool.
    return {"scheduling_strategy": "DEFAULT", **(given or {}), "num_cpus": cpus}
