"""The name of one task of a cluster."""

from typing import NamedTuple


class Task(NamedTuple):
    """A job's name and an index in it."""

    job: str
    task: int

    def __str__(self) -> str:
        return f"/job:{self.job}/task:{self.task}"
