"""Runs a dataset and hands its batches to a training loop."""

from __future__ import annotations

import json
import os
import threading
import warnings
import weakref
from collections.abc import Iterator
from typing import Any, Literal, Self

from headrace import _arguments as check
from headrace import _core, _outputs, _pickling, _ranks
from headrace._connection import SLICE_SECONDS, Connection, Settings
from headrace._dataset import Dataset
from headrace._errors import Cancelled, InvalidArgument, InvalidType

_LANES_MAX = 4096
_WORKERS_MAX = 1024
_ALL_DROPPED = "the epoch is empty: each lane drops its own short batch, so try fewer lanes="


class Loader:
    """Iterates over a dataset; one pass is one epoch. It starts its workers on first use.

    The batches depend on the pipeline, the data and `seed` alone.

    Args:
        seed: Keys every shuffle and random stage.
        service: A dispatcher's HOST:PORT. Without it, workers run on this machine.
        name: Keeps this job apart from others with the same pipeline and seed.
        rank: This trainer's number, or "auto" to take it and `world_size` from the launcher.
        world_size: How many trainers share the batches.
        workers: Local threads, or processes if there are Python stages. Default: by the CPUs.
        lanes: The parallelism of a pipeline without random access. It changes the order.
        last_step: What happens when an epoch's last step has fewer batches than ranks.
        memory: The most to prefetch, in bytes or as a string such as "512MB".
        timeout: The longest wait, in seconds. Default: 600, but 20 to first reach `service`.
        output: The type of the batches' arrays.
        token_file: Holds the service's token. Default: HEADRACE_TOKEN, or the user's own file.
    """

    def __init__(
        self,
        dataset: Dataset,
        *,
        seed: int = 0,
        service: str | None = None,
        name: str = "",
        rank: int | Literal["auto"] | None = None,
        world_size: int | None = None,
        workers: int | None = None,
        lanes: int | None = None,
        last_step: Literal["pad", "drop", "uneven"] = "pad",
        memory: int | str = "1GiB",
        timeout: float | None = None,
        output: Literal["numpy", "torch", "jax"] = "numpy",
        token_file: str | os.PathLike[str] | None = None,
    ) -> None:
        if not isinstance(dataset, Dataset):
            raise check.wrong_type("dataset", "a headrace.Dataset (see from_indexable)", dataset)
        if not isinstance(name, str):
            raise check.wrong_type("name", "a string", name)
        if service is not None:
            _check_service(service, workers)
        if timeout is not None and check.number("timeout", timeout) <= 0:
            raise InvalidArgument(f"timeout must be positive, not {timeout}")
        self.rank, self.world_size = _ranks.resolve(rank, world_size)
        ending = _core.LastStep[check.choice("last_step", last_step, _core.LastStep.__members__)]

        pipeline: dict[str, Any] = {"source": dataset._source, "stages": dataset._stages}
        constants = list(dataset._constants)
        codec = _pickling.Codec()
        if dataset._functions:
            code, codec = _pickling.pack(dataset._functions)
            pipeline["host_code"] = len(constants)
            constants.append(code)
        description = {
            "pipeline": pipeline,
            "seed": check.integer("seed", seed, 0, 2**64 - 1),
            "name": name,
            "lanes": 0 if lanes is None else check.integer("lanes", lanes, 1, _LANES_MAX),
        }
        job = _core.Job(
            json.dumps(description), constants, codec, self.rank, self.world_size, ending
        )
        self._steps = job.steps
        remainders = [stage.get("batch", {}).get("remainder") for stage in dataset._stages]
        self._drops_in_lanes = job.lanes > 1 and "DROP" in remainders
        self._settings: Settings | None = Settings(
            job=job,
            codec=codec,
            runs_python=bool(dataset._functions),
            service=service,
            token_file=None if token_file is None else check.path("token_file", token_file),
            workers=None if workers is None else check.integer("workers", workers, 1, _WORKERS_MAX),
            memory=check.byte_count("memory", memory),
            timeout=timeout,
            wrap=_outputs.converter(output),
        )
        if job.warning:
            warnings.warn(job.warning, RuntimeWarning, stacklevel=2)
        self._lock = threading.RLock()
        self._connection: Connection | None = None
        self._first_epoch = 0

    def connect(self) -> None:
        """Starts now, and waits until the workers that are there have loaded the pipeline."""
        connection = self._start()
        try:
            connection.wait(
                lambda: connection.reader.connect(connection.workers_min, SLICE_SECONDS)
            )
        except KeyboardInterrupt:
            self.close()
            raise

    def __iter__(self) -> Iterator[Any]:
        """Starts the current epoch from its beginning. Threads may share the iterator."""
        with self._lock:
            connection = self._start()
            current = connection.reader.begin_pass(self._first_epoch or None)
            self._first_epoch = 0
        return _Pass(self, connection, current)

    def __len__(self) -> int:
        """This rank's steps in an epoch."""
        if self._steps is None:
            raise InvalidType(
                "the length is not known after filter, flat_map, from_splits or an endless repeat"
            )
        return self._steps

    def __bool__(self) -> bool:
        return True

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass run `epoch` from its start."""
        epoch = check.integer("epoch", epoch)
        with self._lock:
            self._open_settings()
            self._first_epoch = 0 if self._connection else epoch
            if self._connection:
                self._connection.reader.begin_pass(epoch)

    @property
    def epoch(self) -> int:
        """The epoch of the pass under way, or of the next one. A finished pass advances it."""
        return self._first_epoch or self._stat("epoch")

    @property
    def step(self) -> int:
        """How many batches of this epoch have been handed out."""
        return self._stat("step")

    @property
    def num_valid(self) -> int:
        """The real rows of the batch handed out last. They come first; the rest is padding."""
        return self._stat("valid_rows")

    def stats(self) -> dict[str, Any]:
        """Batches handed out, seconds waited, bytes prefetched, and what each worker has sent."""
        return {
            **{name: self._stat(name) for name in ("batches", "wait_seconds", "buffered_bytes")},
            "workers": self._connection.reader.workers() if self._connection else [],
        }

    def close(self) -> None:
        """Cancels all calls and frees the job. Batches that were handed out stay valid."""
        with self._lock:
            self._settings = None
            if self._connection:
                self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open_settings(self) -> Settings:
        if self._settings is None:
            raise Cancelled("the loader is closed")
        return self._settings

    def _start(self) -> Connection:
        with self._lock:
            settings = self._open_settings()
            if self._connection is None:
                self._connection = Connection(settings)
                self._finalizer = weakref.finalize(self, self._connection.close)
            return self._connection

    def _stat(self, name: str) -> int:
        return getattr(self._connection.reader.stats(), name) if self._connection else 0


class _Pass:
    __slots__ = ("_connection", "_current", "_loader", "_next")

    def __init__(self, loader: Loader, connection: Connection, current: _core.Pass) -> None:
        self._loader = loader
        self._connection = connection
        self._current = current
        self._next = connection.reader.next

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        try:
            result = self._next(self._current, 0)
            if isinstance(result, str):
                result = self._connection.wait(lambda: self._next(self._current, SLICE_SECONDS))
        except KeyboardInterrupt:
            self._loader.close()
            raise
        except Cancelled:
            if threading.current_thread().daemon and not threading.main_thread().is_alive():
                raise SystemExit from None  # The program is ending, and has closed its loaders.
            raise
        if result:
            return result[0]
        self._connection.warn()
        if self._loader._drops_in_lanes and not self._loader._stat("batches"):
            warnings.warn(_ALL_DROPPED, RuntimeWarning, stacklevel=2)
        raise StopIteration


def _check_service(service: object, workers: int | None) -> None:
    if not isinstance(service, str):
        raise check.wrong_type("service", "a string such as 'host:5050'", service)
    try:
        _core.check_address(service)
    except InvalidArgument as error:
        raise InvalidArgument(f"service: {error}") from None
    if workers is not None:
        raise InvalidArgument("workers= sets the number of local workers; omit it with service=")
