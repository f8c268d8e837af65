"""PyTorch's DataLoader, on Headrace's workers."""

from __future__ import annotations

import copy
import dataclasses
import functools
import os
import time
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeVar

import torch
from torch.utils import data
from torch.utils.data._utils.pin_memory import pin_memory

from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument, InvalidType
from headrace._loader import ranks
from headrace._loader import stats as _stats
from headrace._loader.loader import Folders
from headrace._loader.request import memory_budget
from headrace.torch import _lane, _loader_state, _passes
from headrace.torch._generators import States, draw_seed
from headrace.torch._lane import Lane, Place
from headrace.torch._lanes_pass import ByLane
from headrace.torch._order import Order, Progress
from headrace.torch._recipe import Recipe
from headrace.torch._sampling import Sampling, mix
from headrace.torch._workers import Layout, Workers

if TYPE_CHECKING:
    from headrace._code.shipment import Packer

T_co = TypeVar("T_co", covariant=True)

_WAIT_SHARE_MIN = 0.05  # As in the dispatcher.
_USE_WORKERS = "The trainer makes its batches itself: pass num_workers= or service=."


@dataclasses.dataclass
class _Running:
    """What a copy of the loader does not share with it."""

    latest: Workers | None = None
    workers: weakref.WeakSet[Workers] = dataclasses.field(default_factory=weakref.WeakSet)
    packer: Packer | None = None
    lane: Lane | None = None  # Of the latest pass in the trainer, if that has a state.
    may_be_spent: bool = False  # The dataset has been given the state of an epoch's end.
    progress: Progress = dataclasses.field(default_factory=lambda: Progress(finished=True))
    # A state within an epoch, until a pass takes a batch: itself, and what it holds.
    loaded: tuple[Mapping[str, Any], Progress, States] | None = None
    batches: int = 0
    wait_seconds: float = 0.0
    wait_share: float = 0.0  # Of the latest epoch, up to its latest batch.


class DataLoader(data.DataLoader[T_co]):  # type: ignore[misc]
    """`torch.utils.data.DataLoader`, with workers that may die or be elsewhere, and with a state.

    docs/dataloader.md lists the differences.

    Args:
        service: A dispatcher's HOST:PORT or address file. Its workers are used, and none is
            started here.
        token_file: Holds the service's token. Default: HEADRACE_TOKEN, or the user's own file.
        memory: The most to prefetch, in bytes or as a string such as "512MB". Default: 1 GiB, or
            less on a small machine.
        code: With `service`, as for a `headrace.Loader`.
        allow_inexact_replay: Goes on although an iterable dataset gives other samples when it is
            read again, after a worker's death or a resume.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Any = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        service: str | os.PathLike[str] | None = None,
        token_file: str | os.PathLike[str] | None = None,
        memory: int | str | None = None,
        code: Folders = None,
        allow_inexact_replay: bool = False,
    ) -> None:
        if isinstance(dataset, data.IterDataPipe | data.MapDataPipe):
            raise InvalidType("DataPipes are not supported; use a Dataset or an IterableDataset")
        self.service = None if service is None else check.locator("service", service)
        self.token_file = None if token_file is None else check.path("token_file", token_file)
        self.memory = memory_budget(memory)
        self.code = code
        self.allow_inexact_replay = check.flag("allow_inexact_replay", allow_inexact_replay)
        self._running = _Running()
        super().__init__(
            dataset,
            batch_size,
            shuffle,
            sampler,
            batch_sampler,
            num_workers,
            collate_fn,
            pin_memory,
            drop_last,
            timeout,
            worker_init_fn,
            multiprocessing_context,
            generator,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            in_order=in_order,
        )

    def __iter__(self) -> _Batches:
        """Starts an epoch, or goes on from a state that was just loaded."""
        if self._is_in_trainer and self.timeout:
            raise AssertionError("timeout needs num_workers > 0 or service=")
        pins = self._pins()
        sampling = Sampling(self)
        progress = self._resumed(sampling)
        batches: _passes.Pass
        if self._is_in_trainer:
            is_iterable = sampling.is_iterable
            order = (self._lane_order if is_iterable else self._order)(sampling, progress)
            self._running.progress = order.progress
            return _Batches(self, _passes.InTrainer(self, order), order.progress, pins, None)
        if self.num_workers and not (progress or sampling.is_iterable or self._keeps_seed()):
            iter(sampling.outer)  # As PyTorch does. Workers see what that does to the dataset.
        workers, name = self._start_workers(), object()
        end = functools.partial(_end_pass, workers, name, self.persistent_workers)
        try:
            if sampling.is_iterable:
                progress = progress or self._first_places(sampling)
                batches = ByLane(self, progress, workers, name)
            else:
                workers.serve(name)
                order = self._order(sampling, progress)
                progress = order.progress
                batches = _passes.ByRequest(self, order, workers, name)
        except BaseException:
            end(False)
            raise
        self._running.progress = progress
        return _Batches(self, batches, progress, pins, end)

    def state_dict(self) -> dict[str, Any]:
        """The place after the batches handed out so far, as JSON values. It never waits."""
        if self._running.loaded:
            return copy.deepcopy(dict(self._running.loaded[0]))
        return _loader_state.save(self, self._running.progress, self._running.lane)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from `state`, and later ones as they would have."""
        progress, generators = _loader_state.load(self, state)
        sampling = Sampling(self)
        self._running.loaded = self._running.lane = None
        if self.persistent_workers and self._running.latest:
            self._running.latest.stop()
        if progress.finished:
            if self._is_in_trainer and any(progress.datasets):
                self.dataset.load_state_dict((progress.datasets[0] or {})["dataset"])
                self._running.may_be_spent = progress.seed is not None
            sampling.load_states(progress.samplers)
            sampling.generators.restore(generators)
            self._running.progress = progress
        else:
            self._running.loaded = copy.deepcopy(state), progress, generators
        sampling.set_epoch(progress.epoch)

    def stats(self) -> dict[str, Any]:
        """As `headrace.Loader.stats`."""
        running = self._running
        latest = running.latest
        stats = _stats.collect(latest.reader, latest.rank) if latest else _stats.blank()
        if self._is_in_trainer and running.batches:
            stats["wait_share"] = share = running.wait_share
            stats["rank_wait_shares"] = {ranks.apparent()[0]: share}
            stats["advice"] = _USE_WORKERS if share >= _WAIT_SHARE_MIN else ""
        return stats | {"batches": running.batches, "wait_seconds": running.wait_seconds}

    def close(self) -> None:
        """Ends the passes under way and the local workers. A later pass starts new ones."""
        running = self._running
        for workers in list(running.workers):
            workers.close()
        running.latest = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_running": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _running=_Running())

    def __getattr__(self, name: str) -> Any:
        # Accelerate asks for this before it replaces the loader with one of PyTorch's.
        if name == "_is_accelerate_prepared" and self.service:
            raise InvalidArgument(
                "Accelerate's prepare() would replace this loader with one that does not use "
                "service=; leave the loader out of prepare(), and give it a DistributedSampler"
            )
        return object.__getattribute__(self, name)

    def check_worker_number_rationality(self) -> None:
        if not self.service:
            super().check_worker_number_rationality()

    @property
    def _is_in_trainer(self) -> bool:
        return not self.num_workers and not self.service

    def _keeps_seed(self) -> bool:
        """With persistent workers PyTorch draws only the first epoch's, so the others follow it."""
        return bool(self.persistent_workers) and self._running.progress.seed is not None

    def _draw_seed(self, progress: Progress) -> None:
        last = self._running.progress
        if self._keeps_seed():
            progress.seed, progress.origin = mix(last.seed), (last.origin[0], last.origin[1] + 1)
        else:
            progress.seed = seed = draw_seed(self.generator)
            progress.origin = seed, 0

    def _resumed(self, sampling: Sampling) -> Progress | None:
        """The place of a loaded state, unless the script has gone on to a later epoch."""
        if not self._running.loaded:
            return None
        _, progress, generators = self._running.loaded
        epoch = sampling.epoch()
        if epoch is not None and progress.epoch is not None and epoch < progress.epoch:
            raise InvalidArgument(
                f"the state is in epoch {progress.epoch}, but set_epoch() has since been given "
                f"{epoch}; start the loop over epochs at the state's"
            )
        sampling.generators.restore(generators)
        self._running.progress = progress
        if progress.epoch in (None, epoch):
            return copy.deepcopy(progress)
        self._running.loaded = None
        return None

    def _order(self, sampling: Sampling, resumed: Progress | None) -> Order:
        """It calls the sampler and draws the seed in the sequence in which PyTorch does."""
        start = functools.partial(iter, sampling.outer)
        if resumed:
            return Order.resume(sampling, resumed, start, _passes.lookahead(self))
        progress = Progress(epoch=sampling.epoch())
        if self.num_workers:
            self._draw_seed(progress)
        order = Order.begin(sampling, progress, start)
        if not self.num_workers:
            self._draw_seed(progress)
        return order

    def _lane_order(self, sampling: Sampling, resumed: Progress | None) -> Order:
        """For an iterable dataset that is read in the trainer."""
        running, recipe = self._running, Recipe.of(self)
        may_be_spent, running.may_be_spent = running.may_be_spent, False
        start = functools.partial(Lane, recipe, Place(), may_be_spent)
        if not resumed:
            progress = Progress(
                epoch=sampling.epoch(), digests=[(0, 0)], datasets=[None], ended=[False]
            )
            self._draw_seed(progress)
            order = Order.begin(sampling, progress, start)
        elif _lane.can_load(
            self.dataset, place := resumed.places()[0], not self.allow_inexact_replay
        ):
            order = Order(sampling, resumed, Lane(recipe, place))
        else:
            order = Order.resume(sampling, resumed, start, 0)
            if place.taken and order.lane and not self.allow_inexact_replay:
                # The script's own draws came between the dataset's, and so changed its noise.
                _lane.check_replay(self.dataset, place, order.lane.digest, not order.has_drawn)
        running.lane = order.lane if order.lane and order.lane.has_state else None
        return order

    def _first_places(self, sampling: Sampling) -> Progress:
        count, last = max(1, self.num_workers), self._running.progress
        progress = Progress(epoch=sampling.epoch(), lanes=[0] * count, ended=[False] * count)
        progress.digests, progress.datasets = [(0, 0)] * count, [None] * count
        if self.persistent_workers and len(last.datasets) == count:
            ends = zip(last.datasets, last.ended, strict=True)
            progress.datasets = [state if has_ended else None for state, has_ended in ends]
        self._draw_seed(progress)
        return progress

    def _packer(self) -> Packer | None:
        if self.service and not self._running.packer:
            from headrace._code.shipment import Packer

            self._running.packer = Packer(self.code)
        return self._running.packer if self.service else None

    def _start_workers(self) -> Workers:
        running, packer = self._running, self._packer()
        workers = running.latest
        is_fit = workers and workers.close.alive and workers.layout == Layout.of(self)
        if not workers or not is_fit or (workers.is_started and not self.persistent_workers):
            workers = running.latest = Workers(self)
            running.workers.add(workers)
        with workers.lock:
            if not workers.is_started or (packer and packer.has_shared_memory_changed()):
                workers.start(self, packer)
        return workers

    def _pins(self) -> bool:
        if not self.pin_memory:
            return False
        if self.pin_memory_device:
            warnings.warn("pin_memory_device is deprecated and ignored", stacklevel=3)
        if not torch.accelerator.is_available():
            message = "'pin_memory' is set but no accelerator is found, so batches are not pinned"
            warnings.warn(message, stacklevel=3)
            return False
        return True


def _end_pass(workers: Workers, name: object, are_persistent: bool, wait: bool) -> None:
    if not are_persistent and workers.user in (name, None):
        workers.stop(wait)


class _Batches:
    def __init__(
        self,
        loader: DataLoader[Any],
        batches: _passes.Pass,
        progress: Progress,
        pins: bool,
        end: Callable[[bool], None] | None,
    ) -> None:
        self._end = end
        self._dropped = weakref.finalize(self, end, False) if end else None
        self._loader = loader
        self._batches = batches
        self._progress = progress
        self._pins = pins
        self._loaded = loader._running.loaded
        self._began = time.perf_counter()
        self._waited = 0.0

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        if self._progress.finished:
            raise StopIteration
        running = self._loader._running
        running.progress = self._progress
        if running.loaded is self._loaded:
            running.loaded = None
        start = time.perf_counter()
        try:
            batch = self._batches.take()
        except StopIteration:
            self._progress.finished = True
            if self._end and self._dropped and self._dropped.detach():
                self._end(True)
            raise
        finally:
            end = time.perf_counter()
            running.wait_seconds += end - start
            self._waited += end - start
            running.wait_share = self._waited / (end - self._began)
        running.batches += 1
        return pin_memory(batch) if self._pins else batch
