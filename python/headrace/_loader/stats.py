"""What a loader tells about its trainer's waits, and about the inputs of its mix."""

from typing import Any

from headrace import _core
from headrace._loader.state import Bookmark


def with_label(
    options: _core.ReadOptions, name: str, family: object, rank: int, code_summary: bytes = b""
) -> _core.ReadOptions:
    """The options of a reader that the dispatcher's statistics show under this name and rank.

    Ranks with one pipeline and `family` count as one job, however their code has pickled.
    """
    text = name.encode(errors="backslashreplace").decode()
    return _core.with_label(options, text, ascii((name, family)).encode(), rank, code_summary)


def blank() -> dict[str, Any]:
    """The statistics of a loader that has not started."""
    return {
        "batches": 0,
        "wait_seconds": 0.0,
        "buffered_bytes": 0,
        "skipped": 0,
        "damaged": 0,
        "truncated": 0,
        "inputs": {},
        "workers": [],
        "wait_share": 0.0,
        "rank_wait_shares": {},
        "stage_seconds": {},
        "slowest_stage": None,
        "slowest_worker": None,
        "slowest_worker_factor": None,
        "wanted_workers": None,
        "advice": "",
        "peers": 0,
        "unshared": "",
    }


def collect(reader: _core.Reader, rank: int) -> dict[str, Any]:
    counts = reader.stats()
    stats = blank() | {key: value for key, value in reader.assess().items() if value}
    for key in ("batches", "wait_seconds", "buffered_bytes", "skipped", "damaged", "truncated"):
        stats[key] = getattr(counts, key)
    # The dispatcher's copy of this rank's share is a moment older.
    shares = stats["rank_wait_shares"] | {rank: stats["wait_share"]}
    return stats | {"workers": reader.workers(), "rank_wait_shares": dict(sorted(shares.items()))}


class Inputs:
    """Counts what the inputs of a job's mix have supplied. It goes on from its last count."""

    def __init__(self) -> None:
        self._latest: tuple[_core.Job, _core.InputCounter] | None = None

    def count(self, job: _core.Job, at: Bookmark) -> dict[str, Any]:
        if (latest := self._latest) is None or latest[0] is not job:
            latest = self._latest = job, _core.InputCounter(job)
        return latest[1].count(*at)
