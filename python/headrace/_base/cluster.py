"""The names and addresses of a cluster's tasks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self

from headrace import _core
from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument
from headrace._base.task import Task

INDEX_MAX = 2**31 - 1


TaskLike = Task | tuple[str, int] | str | int


def to_task(name: str, value: object, job: str) -> Task:
    """A bare index is one of `job`."""
    if isinstance(value, str):
        parsed = DeviceName(value)
        if parsed.job is None or parsed.task is None:
            raise InvalidArgument(
                f"{name}: {value!r} names no one task, as /job:worker/task:0 does"
            )
        return Task(parsed.job, parsed.task)
    if isinstance(value, tuple) and len(value) == 2:
        job, value = value
    return Task(check.text("job", job), check.integer(name, value, 0, INDEX_MAX))


class DeviceName:
    """A whole or partial name such as /job:worker/replica:0/task:1/device:CPU:0.

    Parts that are missing or "*" are None. `str` gives the canonical form.
    """

    def __init__(self, name: str) -> None:
        self._name = _core.DeviceName(check.text("a device's name", name))
        self.job, self.replica, self.task, self.type, self.index = self._name.parts()

    def matches(self, other: DeviceName | str) -> bool:
        """Whether the two agree on every part that both give."""
        return self._name.agrees_with(DeviceName(str(other))._name)

    def __str__(self) -> str:
        return self._name.text()

    def __repr__(self) -> str:
        return f"headrace.DeviceName({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DeviceName) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return DeviceName, (str(self),)


class ClusterSpec:
    """The addresses of some or all of a cluster's tasks.

    Each job is a list of addresses, or a dict from index to address. `jobs` may also be JSON text.

    Attributes:
        task: From `from_env`, this process's own. Otherwise None, as are the next two.
        rank: Its number among the tasks that train.
        world_size: How many those are, if the launcher tells.
    """

    def __init__(self, jobs: Mapping[str, Sequence[str] | Mapping[Any, str]] | str) -> None:
        self.task: Task | None = None
        self.rank: int | None = None
        self.world_size: int | None = None
        if isinstance(jobs, str):
            self._spec = _core.ClusterSpec.from_json(check.text("the cluster", jobs))
            return
        if not isinstance(jobs, Mapping):
            raise check.wrong_type("the cluster", "a dict of jobs", jobs)
        self._spec = _core.ClusterSpec()
        for job, tasks in jobs.items():
            if not isinstance(tasks, Mapping | list | tuple):
                raise check.wrong_type(f"job {job!r}", "a list or a dict of addresses", tasks)
            pairs = tasks.items() if isinstance(tasks, Mapping) else enumerate(tasks)
            entries = [(str(i), check.text(f"/job:{job}/task:{i}", at)) for i, at in pairs]
            self._spec.add_job(check.text("a job's name", job), entries)

    @classmethod
    def from_env(cls, *, port: int = 2222) -> Self:
        """What torchrun, TF_CONFIG, Slurm or a Kubernetes indexed job says of this process.

        Where the launcher gives only hosts, the ports of each host's tasks count up from `port`.
        """
        launch = find_launch("from_env()")
        made = cls({})
        made._spec = launch.cluster(check.integer("port", port, 1, 65535))
        made.task, made.rank, made.world_size = Task(*launch.task), launch.rank, launch.world_size
        return made

    def tasks(self, job: str | None = None) -> list[Task]:
        """Those of all jobs or of one, in order."""
        jobs = self.as_dict()
        if job is not None and job not in jobs:
            raise InvalidArgument(f"the cluster has no job {job!r}; its jobs are {list(jobs)}")
        return [Task(name, index) for name in jobs if job in (None, name) for index in jobs[name]]

    def address(self, job_or_name: Task | str, /, task: int | None = None) -> str:
        """Of `address("worker", 3)`, of a Task, or of any name with a job and a task."""
        wanted = job_or_name if task is None else (job_or_name, task)
        return self._spec.address(str(to_task("task", wanted, "worker")))

    def as_dict(self) -> dict[str, dict[int, str]]:
        return self._spec.jobs()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ClusterSpec) and self.as_dict() == other.as_dict()

    def __repr__(self) -> str:
        return f"headrace.ClusterSpec({self.as_dict()})"

    def __reduce__(self) -> tuple[Any, ...]:
        place = {"task": self.task, "rank": self.rank, "world_size": self.world_size}
        return ClusterSpec, (self.as_dict(),), place


def find_launch(asker: str) -> _core.Launch:
    if launch := _core.find_launch():
        return launch
    raise InvalidArgument(
        f"{asker} finds no launcher: neither RANK and WORLD_SIZE, nor TF_CONFIG, nor the variables "
        "of MPI, Slurm or a Kubernetes indexed job are set"
    )
