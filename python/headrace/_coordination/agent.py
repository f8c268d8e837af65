"""One process's part in a coordinated run."""

from __future__ import annotations

import dataclasses
import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterable, Sequence
from types import TracebackType
from typing import Any, Literal, Self

from headrace import _core
from headrace._base import arguments as check
from headrace._base.cluster import TaskLike, find_launch, to_task
from headrace._base.errors import Error, InvalidArgument
from headrace._base.task import Task
from headrace._coordination.membership import Membership, decode, encode

_STEP_MAX = 2**62

# Agent.list hides the built-in.
Tasks = list[Task]
Names = list[str]


@dataclasses.dataclass(frozen=True)
class TaskState:
    """`state` is "absent", "alive", "left" or "failed". `step` is the last that it has told."""

    state: str
    host: str
    step: int | None
    error: str


def join(
    address: str | os.PathLike[str],
    task: TaskLike | Literal["auto"],
    job: str = "worker",
    *,
    devices: Sequence[str] = (),
    wait: bool = True,
    recoverable: bool = False,
    timeout: float = 600,
    stall_timeout: float | None = None,
    preempt_on: int | None = None,
    on_error: Callable[[Error], object] | None = None,
    token_file: str | os.PathLike[str] | None = None,
) -> Agent:
    """Joins the run at a coordinator.

    Args:
        address: Its HOST:PORT, or its --address-file as "file:PATH" or a path object.
        task: An index in `job`, a whole name, or "auto" to ask the launcher.
        devices: This task's, for the others to see.
        wait: Whether to return only once all tasks have joined.
        recoverable: If it dies, the others go on, and a new process may take its place.
        timeout: In seconds: for joining, for each later call, and for the coordinator to be back.
        stall_timeout: The longest between two steps of `progress`. Default: the coordinator's.
        preempt_on: A signal, such as SIGTERM, that is to call `notify_preemption`.
        on_error: Called once, on another thread, when the run fails.
        token_file: Holds the coordinator's token. Default: HEADRACE_TOKEN, or the user's own file.
    """
    own = Task(*find_launch('task="auto"').task) if task == "auto" else to_task("task", task, job)
    if isinstance(devices, str):
        raise check.wrong_type("devices", "a list of strings", devices)
    if on_error is not None:
        check.function("on_error", on_error)
    if preempt_on is not None and threading.current_thread() is not threading.main_thread():
        raise InvalidArgument("preempt_on= sets a signal handler, which only the main thread can")
    timeout = check.seconds("timeout", timeout)
    membership = Membership(
        address,
        own,
        timeout=timeout,
        token_file=token_file,
        devices=[check.text("a device", device) for device in devices],
        wait=check.flag("wait", wait),
        recoverable=check.flag("recoverable", recoverable),
        stall_timeout=0 if stall_timeout is None else check.seconds("stall_timeout", stall_timeout),
    )
    if on_error:
        threading.Thread(target=_watch, args=(membership, on_error), daemon=True).start()
    return Agent(membership, own, timeout, preempt_on)


class Agent:
    """Made by `join`. Thread-safe. Once the run has failed, its calls raise that error.

    It heartbeats on a thread of its own, without the GIL. Tasks may be given as a Task, a name or
    an index in its own job. Each `timeout` is in seconds, and by default that of `join`.

    Attributes:
        job: The name of its job.
        task: Its index in that job.
        world_size: How many tasks that job has.
        rejoined: Whether it has taken an earlier process's place, in a run that goes on.
    """

    def __init__(
        self, membership: Membership, own: Task, timeout: float, preempt_on: int | None
    ) -> None:
        self._membership = membership
        self._native = native = membership.native
        self._timeout = timeout
        self.job, self.task = own
        self.world_size = native.job_size
        self.rejoined = native.rejoined
        self._version: int | None = None
        self._last_step = 0
        self._handler: tuple[int, Any] | None = None
        if preempt_on is not None:
            self._handler = (preempt_on, _notify_on(preempt_on, native))

    def barrier(
        self, name: str, timeout: float | None = None, *, tasks: Iterable[TaskLike] | None = None
    ) -> None:
        """Waits until all tasks, or all of `tasks`, have called it. A name may be used again."""
        self._native.barrier(encode("name", name), self._members(tasks), self._limit(timeout))

    def cancel_barrier(self, name: str) -> None:
        """Makes the barrier's present use raise Cancelled, on the tasks that wait or come later."""
        self._native.cancel_barrier(encode("name", name), self._timeout)

    def set(self, key: str, value: bytes | str) -> None:
        self._native.set(encode("key", key), encode("value", value), self._timeout)

    def get(self, key: str, timeout: float | None = None) -> bytes:
        """Waits until the key is there."""
        return self._native.get(encode("key", key), self._limit(timeout))

    def try_get(self, key: str) -> bytes | None:
        return self._native.try_get(encode("key", key), self._timeout)

    def add(self, key: str, amount: int = 1) -> int:
        """Adds to a counter, which is decimal text and starts at 0, and returns the sum."""
        amount = check.int64("amount", amount)
        return self._native.add(encode("key", key), amount, self._timeout)

    def compare_and_set(self, key: str, expected: bytes | str | None, value: bytes | str) -> bool:
        """Sets the key if it holds `expected`, or for None is absent. Returns whether it did."""
        old = None if expected is None else encode("expected", expected)
        new = encode("value", value)
        return self._native.compare_and_set(encode("key", key), old, new, self._timeout)[0]

    def delete(self, key: str) -> int:
        """Deletes the key and all below it, and returns how many that were."""
        return self._native.delete(encode("key", key), self._timeout)

    def list(self, directory: str = "") -> dict[str, bytes]:
        """The keys below `directory`, at any depth and in order, with their values."""
        entries = self._native.entries(encode("directory", directory), False, self._timeout)
        return {decode(key): value for key, value in entries.items()}

    def devices(self, timeout: float | None = None) -> dict[Task, Names]:
        """Each task's devices. It waits until all tasks have joined."""
        found = self._native.devices(self._limit(timeout))
        return {Task(*task): [*map(decode, names)] for task, names in found.items()}

    def alive(
        self,
        tasks: Iterable[TaskLike] | None = None,
        *,
        agree: bool = False,
        timeout: float | None = None,
    ) -> Tasks:
        """The tasks that are alive, among all or among `tasks`.

        With `agree`, it waits until all of those have asked, and gives each the same answer.
        """
        members = self._members(tasks)
        if agree:
            return [Task(*t) for t in self._native.agree_on_alive(members, self._limit(timeout))]
        states = self._states(None, timeout)[1]
        if unknown := [task for task in members if task not in states]:
            raise InvalidArgument(f"{unknown[0]} is not among the coordinator's --tasks")
        return [task for task in sorted({*members} or states) if states[task].state == "alive"]

    def states(self) -> dict[Task, TaskState]:
        """The state of each task, also after the run has failed."""
        self._version, states = self._states(None, None)
        return states

    def watch(self, timeout: float | None = None) -> dict[Task, TaskState]:
        """Like `states`, but first waits until a task has come or gone since either was called."""
        self._version, states = self._states(self._version, timeout)
        return states

    def progress(self, step: int) -> None:
        """Reports that this task has reached `step`. It does not wait."""
        self._native.progress(check.integer("step", step, 0, _STEP_MAX))

    def notify_preemption(self) -> None:
        """Asks for one checkpoint of all tasks. It does not wait."""
        self._native.notify_preemption()

    def should_checkpoint(self, step: int) -> bool:
        """To be called by all tasks at each step. After a notice, true for all at the same one."""
        step = check.integer("step", step, 0, _STEP_MAX)
        if step < self._last_step:
            message = "should_checkpoint: the step went back; count steps across epochs, or a "
            warnings.warn(f"{message}checkpoint may be missed", RuntimeWarning, stacklevel=2)
        self._last_step = step
        return self._native.should_checkpoint(step, self._timeout)

    def report_error(self, error: BaseException | str) -> None:
        """Fails the run on all tasks, or only this one if it is recoverable, and closes."""
        self._end(error if isinstance(error, Exception) else str(error))

    def shutdown(self, timeout: float | None = None) -> None:
        """Waits until the other tasks are shutting down too, and closes."""
        try:
            self._native.shutdown(self._limit(timeout))
        finally:
            self.close()

    def close(self) -> None:
        """Leaves the run without failing it. Calls in flight and later calls raise Cancelled."""
        self._end(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        self._end(error)

    def _end(self, error: BaseException | str | None) -> None:
        if self._handler and threading.current_thread() is threading.main_thread():
            signal.signal(*self._handler)
            self._handler = None
        self._membership.close(error)

    def _limit(self, timeout: float | None) -> float:
        return self._timeout if timeout is None else check.seconds("timeout", timeout, zero=True)

    def _members(self, tasks: Iterable[TaskLike] | None) -> Tasks:
        if tasks is None:
            return []
        if isinstance(tasks, str) or not isinstance(tasks, Iterable):
            raise check.wrong_type("tasks", "a list of tasks", tasks)
        if not (members := [to_task("tasks", task, self.job) for task in tasks]):
            raise InvalidArgument("tasks is empty; omit it for all tasks")
        return members

    def _states(
        self, version: int | None, timeout: float | None
    ) -> tuple[int, dict[Task, TaskState]]:
        version, rows = self._native.watch(version, self._limit(timeout))
        return version, {
            Task(*task): TaskState(state.lower(), decode(host), step, decode(error))
            for task, state, host, step, error in rows
        }


def _notify_on(number: int, native: _core.Agent) -> Any:
    """Installs a signal handler, and returns the previous one. Forked children use that one."""
    process = os.getpid()

    def handle(*_: object) -> None:
        if os.getpid() == process:
            native.notify_preemption()
        else:
            signal.signal(number, earlier)
            signal.raise_signal(number)

    earlier = signal.signal(number, handle) or signal.SIG_DFL
    return earlier


def _watch(membership: Membership, on_error: Callable[[Error], object]) -> None:
    """This thread keeps the membership alive, so the caller need not keep the agent."""
    if error := membership.native.await_error():
        on_error(error)
