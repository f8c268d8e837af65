"""On the driver: starts, replaces and stops a pool's actors."""

import concurrent.futures
import dataclasses
import logging
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from headrace._base.errors import DeadlineExceeded, InvalidArgument, Unavailable
from headrace.ray import _actors
from headrace.ray._sizing import Autoscaler, Backoff

_KILL_SECONDS = 10.0
_NOTICE_SECONDS = 30.0

_log = logging.getLogger("headrace")


@dataclasses.dataclass(frozen=True)
class ActorConfig:
    token: str = dataclasses.field(repr=False)
    port: int
    dispatcher_flags: Sequence[str]
    worker_flags: Sequence[str]
    worker_options: Mapping[str, Any]


class _TrackedActor:
    def __init__(self, actor: Any, first_call: str) -> None:
        self.actor = actor
        self.asked_at = time.monotonic()
        self.started: Future[Any] = getattr(actor, first_call).remote().future()
        self.ended: Future[int] = actor.wait.remote().future()
        self._started_at: float | None = None
        self.started.add_done_callback(self._note_start)

    @property
    def is_running(self) -> bool:
        return self.started.done() and not self.started.exception() and not self.ended.done()

    @property
    def is_over(self) -> bool:
        return self.started.done() and self.ended.done()

    def age(self, now: float) -> float:
        return 0.0 if self._started_at is None else now - self._started_at

    def exit_reason(self) -> str:
        if error := self.started.exception() or self.ended.exception():
            return _cause(error)
        return f"its process ended with status {self.ended.result()}"

    def _note_start(self, _: object) -> None:
        self._started_at = time.monotonic()


class ActorManager:
    """Only `start` and `stop` wait for Ray. One thread at a time may call its methods."""

    def __init__(self, config: ActorConfig, autoscaler: Autoscaler) -> None:
        self.address = ""
        self._config = config
        self._autoscaler = autoscaler
        try:
            self._worker_class = _remote(_actors.HeadraceWorker, config.worker_options)
        except (TypeError, ValueError) as error:
            raise InvalidArgument(f"actor_options: {error}") from None
        # Trainers know one address, so the dispatcher must come back on the same node. That of
        # the pool's owner is the only one that lasts as long as the pool.
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        options = {"num_cpus": 0, "scheduling_strategy": here}
        self._dispatcher_class = _remote(_actors.HeadraceDispatcher, options)
        self._dispatcher: _TrackedActor | None = None
        self._workers: list[_TrackedActor] = []  # The oldest first.
        self._draining: list[_TrackedActor] = []
        self._dispatcher_backoff, self._worker_backoff = Backoff(), Backoff()
        self._size_request: Future[int] | None = None
        self._answered_at = time.monotonic()
        self._warned_of_unplaced = False

    @property
    def running_workers(self) -> int:
        """Safe to call from any thread."""
        return sum(worker.is_running for worker in self._workers)

    def start(self, timeout: float) -> None:
        self._dispatcher = dispatcher = self._new_dispatcher(self._config.port)
        if not concurrent.futures.wait([dispatcher.started], timeout).done:
            raise DeadlineExceeded(f"Ray has not started the dispatcher's actor in {timeout:g} s")
        if dispatcher.started.exception():
            raise Unavailable(f"the pool's dispatcher cannot start: {dispatcher.exit_reason()}")
        self.address = dispatcher.started.result()
        self.reconcile()

    def reconcile(self) -> None:
        now = time.monotonic()
        self._reconcile_dispatcher(now)
        self._reap_workers(now)
        self._resize(now)
        self._warn_of_unplaced(now)

    def stop(self) -> None:
        actors = [*self._workers, *self._draining, *filter(None, [self._dispatcher])]
        self._workers, self._draining, self._dispatcher = [], [], None
        ends = [tracked.actor.kill.remote().future() for tracked in actors if tracked.is_running]
        concurrent.futures.wait(ends, _KILL_SECONDS)
        for tracked in actors:
            ray.kill(tracked.actor)

    def _new_dispatcher(self, port: int) -> _TrackedActor:
        flags, token = self._config.dispatcher_flags, self._config.token
        return _TrackedActor(self._dispatcher_class.remote(flags, port, token), "listen")

    def _reconcile_dispatcher(self, now: float) -> None:
        if self._size_request and self._size_request.done():
            self._on_wanted_size(self._size_request, now)
            self._size_request = None
        if self._dispatcher is None:
            if self._dispatcher_backoff.is_due(now):
                self._dispatcher = self._new_dispatcher(int(self.address.rpartition(":")[2]))
        elif self._dispatcher.is_over:
            _reap(self._dispatcher, "the dispatcher", self._dispatcher_backoff, now)
            self._dispatcher = None
        elif self._dispatcher.is_running and not self._size_request:
            self._size_request = self._dispatcher.actor.wanted_workers.remote(self.address).future()

    def _on_wanted_size(self, request: Future[int], now: float) -> None:
        if not (error := request.exception()):
            self._autoscaler.observe(request.result(), now)
        elif now - self._answered_at > _NOTICE_SECONDS:
            message = "headrace: the pool keeps its size, as its dispatcher does not answer: %s"
            _log.warning(message, _cause(error))
        else:
            return
        self._answered_at = now

    def _reap_workers(self, now: float) -> None:
        for worker in [worker for worker in self._workers if worker.is_over]:
            _reap(worker, "a worker", self._worker_backoff, now)
            self._workers = [other for other in self._workers if other is not worker]
        for worker in [worker for worker in self._draining if worker.is_over]:
            ray.kill(worker.actor)
            self._draining.remove(worker)

    def _resize(self, now: float) -> None:
        while len(self._workers) < self._autoscaler.size and self._worker_backoff.is_due(now):
            flags = [f"--dispatcher={self.address}", *self._config.worker_flags]
            actor = self._worker_class.remote(flags, self._config.token)
            self._workers = [*self._workers, _TrackedActor(actor, "__ray_ready__")]
        if len(self._workers) <= self._autoscaler.size:
            return
        # Remove the workers that Ray has not yet placed first, and then the newest.
        ranked = sorted(self._workers, key=lambda worker: not worker.is_running)
        self._workers = ranked[: self._autoscaler.size]
        for worker in ranked[self._autoscaler.size :]:
            if worker.is_running:
                worker.actor.drain.remote()
                self._draining.append(worker)
            else:
                ray.kill(worker.actor)

    def _warn_of_unplaced(self, now: float) -> None:
        late = sum(
            not worker.started.done() and now - worker.asked_at > _NOTICE_SECONDS
            for worker in self._workers
        )
        if late and not self._warned_of_unplaced:
            message = (
                "headrace: Ray has not yet placed %d of the pool's %d workers; see `ray status`"
            )
            _log.warning(message, late, len(self._workers))
        self._warned_of_unplaced = bool(late)


def _cause(error: BaseException) -> str:
    """What an actor has raised, without the traceback that Ray puts around it."""
    return str(getattr(error, "cause", None) or error)


def _remote(cls: type, options: Mapping[str, Any]) -> Any:
    # The pool replaces actors itself, since it must also replace those whose process has ended.
    return ray.remote(**options, max_concurrency=_actors.CALLS_AT_ONCE, max_restarts=0)(cls)


def _reap(tracked: _TrackedActor, what: str, backoff: Backoff, now: float) -> None:
    _log.warning("headrace: replacing %s of the pool: %s", what, tracked.exit_reason())
    ray.kill(tracked.actor)
    backoff.note_death(tracked.age(now), now)
