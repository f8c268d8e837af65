"""PyTorch's DataLoader, on Headrace's workers."""

from __future__ import annotations

import copy
import dataclasses
import functools
import os
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from torch.utils import data

from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument, InvalidType
from headrace._base.lifetime import Closing
from headrace._code.bundle import Bundler
from headrace._loader import ranks
from headrace._loader import stats as _stats
from headrace._loader.loader import Folders
from headrace._loader.request import memory_budget
from headrace.torch import _lane, _loader_state, _native, _passes
from headrace.torch._batch_spec import BatchSpec
from headrace.torch._batches import Batches, Pass, will_pin
from headrace.torch._generators import States, draw_seed
from headrace.torch._iterable_pass import IterablePass
from headrace.torch._lane import Lane, LanePosition
from headrace.torch._native_pass import NativePass
from headrace.torch._order import EpochOrder, Progress
from headrace.torch._sampling import Sampling, derive_seed
from headrace.torch._workers import ReaderConfig, Workers

T_co = TypeVar("T_co", covariant=True)

_WAIT_SHARE_MIN = 0.05  # As in the dispatcher.
_USE_WORKERS = "The trainer makes its batches itself: pass num_workers= or service=."
_USE_NATIVE = "Pass native=True, and these transforms run in C++, several times as fast."


@dataclasses.dataclass
class _Runtime:
    """The part of a loader that is neither copied nor pickled."""

    latest: Workers | None = None
    workers: weakref.WeakSet[Workers] = dataclasses.field(default_factory=weakref.WeakSet)
    bundler: Bundler | None = None
    native: _native.NativeDataset | None = None
    lane: Lane | None = None  # Of the latest pass in the trainer, if that has a state.
    may_be_exhausted: bool = False  # The dataset has been given the state of an epoch's end.
    progress: Progress = dataclasses.field(default_factory=lambda: Progress(finished=True))
    # A loaded mid-epoch state and its decoded form, until a pass takes a batch.
    loaded: tuple[Mapping[str, Any], Progress, States] | None = None
    batches: int = 0
    wait_seconds: float = 0.0
    wait_share: float = 0.0  # Of the latest epoch, up to its latest batch.


class DataLoader(data.DataLoader[T_co], Closing):  # type: ignore[misc]
    """`torch.utils.data.DataLoader`, with workers that may die or be elsewhere, and with a state.

    docs/dataloader.md lists the differences.

    Args:
        native: Reads, decodes and transforms an ImageFolder's files in C++, on `num_workers`
            threads, or with 0 on this rank's share of the cores. See docs/torchvision.md.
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
        native: bool = False,
    ) -> None:
        if isinstance(dataset, data.IterDataPipe | data.MapDataPipe):
            raise InvalidType("DataPipes are not supported; use a Dataset or an IterableDataset")
        self.service = None if service is None else check.locator("service", service)
        self.token_file = None if token_file is None else check.path("token_file", token_file)
        self.memory = memory_budget(memory)
        self.code = code
        self.allow_inexact_replay = check.flag("allow_inexact_replay", allow_inexact_replay)
        self.native = check.flag("native", native)
        if self.native:
            _native.check(dataset)
        self._runtime = _Runtime()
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

    def __iter__(self) -> Batches:
        """Starts an epoch, or goes on from a state that was just loaded."""
        if self._is_in_trainer and self.timeout:
            raise AssertionError("timeout needs num_workers > 0 or service=")
        pins = will_pin(self)
        sampling = Sampling(self)
        progress = self._resumed(sampling)
        batches: Pass
        if self._is_in_trainer:
            is_iterable = sampling.is_iterable
            order = (self._lane_order if is_iterable else self._order)(sampling, progress)
            self._runtime.progress = order.progress
            return Batches(self, _passes.InTrainerPass(self, order), order.progress, pins, None)
        if self.num_workers and not (progress or sampling.is_iterable or self._keeps_seed()):
            iter(sampling.outer)  # As PyTorch does. Workers see what that does to the dataset.
        if self.native:
            self._runtime.native = _native.NativeDataset.of(self.dataset, self._runtime.native)
        workers, pass_id = self._start_workers(), object()
        end = functools.partial(_end_pass, workers, pass_id, self.persistent_workers)
        try:
            if sampling.is_iterable:
                progress = progress or self._first_places(sampling)
                batches = IterablePass(self, progress, workers, pass_id)
            else:
                workers.begin_pass(pass_id)
                order = self._order(sampling, progress)
                progress = order.progress
                kind = NativePass if self.native else _passes.MapStylePass
                batches = kind(self, order, workers, pass_id)
        except BaseException:
            end(False)
            raise
        self._runtime.progress = progress
        return Batches(self, batches, progress, pins, end)

    def state_dict(self) -> dict[str, Any]:
        """The place after the batches handed out so far, as JSON values. It never waits."""
        if self._runtime.loaded:
            return copy.deepcopy(dict(self._runtime.loaded[0]))
        return _loader_state.save(self, self._runtime.progress, self._runtime.lane)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from `state`, and later ones as they would have."""
        progress, generators = _loader_state.load(self, state)
        sampling = Sampling(self)
        self._runtime.loaded = self._runtime.lane = None
        if self.persistent_workers and self._runtime.latest:
            self._runtime.latest.stop()
        if progress.finished:
            if self._is_in_trainer and any(progress.datasets):
                self.dataset.load_state_dict((progress.datasets[0] or {})["dataset"])
                self._runtime.may_be_exhausted = progress.seed is not None
            sampling.load_states(progress.samplers)
            sampling.generators.restore(generators)
            self._runtime.progress = progress
        else:
            self._runtime.loaded = copy.deepcopy(state), progress, generators
        sampling.set_epoch(progress.epoch)

    def stats(self) -> dict[str, Any]:
        """As `headrace.Loader.stats`."""
        runtime = self._runtime
        latest = runtime.latest
        stats = _stats.collect(latest.reader, latest.rank) if latest else _stats.blank()
        if self._is_in_trainer and runtime.batches:
            stats["wait_share"] = share = runtime.wait_share
            stats["rank_wait_shares"] = {ranks.best_guess()[0]: share}
            stats["advice"] = _USE_WORKERS if share >= _WAIT_SHARE_MIN else ""
        waits = stats["wait_share"] >= _WAIT_SHARE_MIN
        if waits and not self.native and _native.would_apply(self.dataset):
            stats["advice"] = f"{_USE_NATIVE} {stats['advice']}".rstrip()
        return stats | {"batches": runtime.batches, "wait_seconds": runtime.wait_seconds}

    def close(self) -> None:
        """Ends the passes under way and the local workers. A later pass starts new ones."""
        runtime = self._runtime
        for workers in list(runtime.workers):
            workers.close()
        runtime.latest = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_runtime": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _runtime=_Runtime())

    def __getattr__(self, name: str) -> Any:
        # Accelerate asks for this before it replaces the loader with one of PyTorch's.
        if name == "_is_accelerate_prepared" and (self.service or self.native):
            raise InvalidArgument(
                "Accelerate's prepare() would replace this loader with one that does not use "
                f"{'service=' if self.service else 'native=True'}; leave the loader out of "
                "prepare(), and give it a DistributedSampler"
            )
        return object.__getattribute__(self, name)

    def check_worker_number_rationality(self) -> None:
        if not self.service:
            super().check_worker_number_rationality()

    @property
    def _is_in_trainer(self) -> bool:
        return not (self.num_workers or self.service or self.native)

    def _keeps_seed(self) -> bool:
        """With persistent workers PyTorch draws only the first epoch's seed. We derive the rest."""
        return bool(self.persistent_workers) and self._runtime.progress.seed is not None

    def _draw_seed(self, progress: Progress) -> None:
        last = self._runtime.progress
        if self._keeps_seed():
            progress.seed = derive_seed(last.seed)
            progress.origin = last.origin[0], last.origin[1] + 1
        else:
            progress.seed = seed = draw_seed(self.generator)
            progress.origin = seed, 0

    def _resumed(self, sampling: Sampling) -> Progress | None:
        """The place of a loaded state, unless the script has gone on to a later epoch."""
        if not self._runtime.loaded:
            return None
        _, progress, generators = self._runtime.loaded
        epoch = sampling.epoch()
        if epoch is not None and progress.epoch is not None and epoch < progress.epoch:
            raise InvalidArgument(
                f"the state is in epoch {progress.epoch}, but set_epoch() has since been given "
                f"{epoch}; start the loop over epochs at the state's"
            )
        sampling.generators.restore(generators)
        self._runtime.progress = progress
        if progress.epoch in (None, epoch):
            return copy.deepcopy(progress)
        self._runtime.loaded = None
        return None

    def _order(self, sampling: Sampling, resumed: Progress | None) -> EpochOrder:
        """It calls the sampler and draws the seed in the sequence in which PyTorch does."""
        start = functools.partial(iter, sampling.outer)
        if resumed:
            return EpochOrder.resume(sampling, resumed, start, _passes.lookahead(self))
        progress = Progress(epoch=sampling.epoch())
        if self.num_workers:
            self._draw_seed(progress)
        order = EpochOrder.begin(sampling, progress, start)
        if not self.num_workers:
            self._draw_seed(progress)
        return order

    def _lane_order(self, sampling: Sampling, resumed: Progress | None) -> EpochOrder:
        """For an iterable dataset that is read in the trainer."""
        runtime, spec = self._runtime, BatchSpec.of(self)
        may_be_exhausted, runtime.may_be_exhausted = runtime.may_be_exhausted, False
        start = functools.partial(Lane, spec, LanePosition(), may_be_exhausted)
        if not resumed:
            progress = Progress(
                epoch=sampling.epoch(), digests=[(0, 0)], datasets=[None], ended=[False]
            )
            self._draw_seed(progress)
            order = EpochOrder.begin(sampling, progress, start)
        elif _lane.can_load(
            self.dataset, place := resumed.places()[0], not self.allow_inexact_replay
        ):
            order = EpochOrder(sampling, resumed, Lane(spec, place))
        else:
            order = EpochOrder.resume(sampling, resumed, start, 0)
            if place.taken and order.lane and not self.allow_inexact_replay:
                # The script's own draws came between the dataset's, and so changed its noise.
                _lane.check_replay(self.dataset, place, order.lane.digest, not order.has_drawn)
        runtime.lane = order.lane if order.lane and order.lane.has_state else None
        return order

    def _first_places(self, sampling: Sampling) -> Progress:
        count, last = max(1, self.num_workers), self._runtime.progress
        progress = Progress(epoch=sampling.epoch(), lanes=[0] * count, ended=[False] * count)
        progress.digests, progress.datasets = [(0, 0)] * count, [None] * count
        if self.persistent_workers and len(last.datasets) == count:
            ends = zip(last.datasets, last.ended, strict=True)
            progress.datasets = [state if has_ended else None for state, has_ended in ends]
        self._draw_seed(progress)
        return progress

    def _bundler(self) -> Bundler | None:
        if self.service and not self._runtime.bundler:
            self._runtime.bundler = Bundler(self.code)
        return self._runtime.bundler if self.service else None

    def _start_workers(self) -> Workers:
        runtime, bundler = self._runtime, self._bundler()
        workers = runtime.latest
        is_fit = workers and workers.close.alive and workers.config == ReaderConfig.of(self)
        if not workers or not is_fit or (workers.is_started and not self.persistent_workers):
            workers = runtime.latest = Workers(self)
            runtime.workers.add(workers)
        with workers.lock:
            if not workers.is_started or (bundler and bundler.has_shared_memory_changed()):
                workers.start(self, bundler)
        return workers


def _end_pass(workers: Workers, pass_id: object, are_persistent: bool, wait: bool) -> None:
    if not are_persistent and workers.pass_id in (pass_id, None):
        workers.stop(wait)
