"""In a worker's process: the stage that makes a DataLoader's batches."""

import dataclasses
import random
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.distributed as dist
from torch.utils.data._utils import collate, worker

from headrace._base import errors
from headrace._base.pickling import Codec
from headrace._worker import seeding
from headrace.torch import _lane, _tensors
from headrace.torch._batch_spec import BatchSpec
from headrace.torch._generators import GLOBAL, Generators
from headrace.torch._lane import Lane, LanePosition
from headrace.torch._sampling import derive_seed

# A batch's pickle, and the contents of its tensors and arrays.
PackedBatch = tuple[bytes, list[Any]]
Failure = tuple[bytes, bytes]  # See headrace._base.errors.pack.

_COLLATED_BY_US = (dict, list, tuple, torch.Tensor, np.ndarray)


@dataclasses.dataclass(frozen=True)
class WorkerEnvironment:
    """The state of PyTorch that a forked worker would inherit, for a worker on a pool."""

    group: tuple[int, int] | None  # The rank and size of torch.distributed.
    collators: dict[Any, Any]  # What has been registered with default_collate.

    @classmethod
    def here(cls) -> Self:
        joined = dist.is_available() and dist.is_initialized()
        return cls(
            group=(dist.get_rank(), dist.get_world_size()) if joined else None,
            collators=added_collators(),
        )

    def apply(self) -> None:
        collate.default_collate_fn_map.update(self.collators)
        if self.group:
            # It knows its rank and size, and reaches no other process.
            dist.distributed_c10d._world._default_pg = dist.ProcessGroup(*self.group)


def added_collators() -> dict[Any, Any]:
    return {
        kind: function
        for kind, function in collate.default_collate_fn_map.items()
        if getattr(function, "__module__", None) != collate.__name__
    }


class SeedOrigin(NamedTuple):
    """The epoch in which the workers were started. Persistent workers' seeds follow from it."""

    seed: int  # That epoch's seed.
    passes: int  # Epochs since then.


class _BatchStage:
    """Returns errors as results, so that a pass can go on after one."""

    _info_type: Any = worker.WorkerInfo

    def __init__(self, spec: BatchSpec, environment: WorkerEnvironment | None = None) -> None:
        self.__name__ = type(spec.dataset).__name__
        self.spec = spec
        self._environment = environment
        self._collate: Callable[[Any], Any] | None = None  # Set once it has started.
        self._failure: BaseException | None = None  # Of worker_init_fn.
        self._seeded: dict[str, seeding.Reseeder] = {}  # Those that worker_init_fn has seeded.

    def _start(self, worker_id: int, origin: SeedOrigin) -> None:
        if not self._collate:
            torch.set_num_threads(1)
            if self._environment:
                self._environment.apply()
            added = added_collators().keys()
            is_default = self.spec.collate is torch.utils.data.default_collate
            is_ours = is_default and added.isdisjoint(_COLLATED_BY_US)
            self._collate = _tensors.collate if is_ours else self.spec.collate
            if torch.Tensor not in added:
                collate.default_collate_fn_map[torch.Tensor] = _stack_in_private_memory
            self._initialise(worker_id, origin.seed)
        if self._failure:
            raise self._failure

    def _initialise(self, worker_id: int, seed: int) -> None:
        self._set_worker_info(worker_id, seed + worker_id)
        _seed_as_pytorch(worker_id, seed)
        if not self.spec.initialise:
            return
        before = Generators(None, ()).states()
        try:
            self.spec.initialise(worker_id)
        except Exception as error:
            error.add_note(f"raised by worker_init_fn({worker_id}), before any sample was read")
            self._failure = error
        for name, state in Generators(None, ()).states().items():
            if state != before[name]:
                self._seeded[name] = seeding.Reseeder([GLOBAL[name]])

    def _set_worker_info(self, worker_id: int, seed: int) -> None:
        spec = self.spec
        worker._worker_info = self._info_type(
            id=worker_id, num_workers=spec.workers, seed=seed, dataset=spec.dataset
        )

    def _reseed_user_generators(self, *parts: int) -> None:
        for reseeder in self._seeded.values():
            reseeder.seed(derive_seed(*parts))

    def _pack(self, samples: Any, codec: Codec) -> PackedBatch:
        assert self._collate
        return codec.dump_apart(self._collate(samples), _tensors.reduce_batch)


class MapStyleStage(_BatchStage):
    """For a map-style dataset: from a request to its number, and its batch or its failure."""

    def __call__(
        self, request: bytes, codec: Codec
    ) -> tuple[int, PackedBatch | None, Failure | None]:
        return self._answer(request, codec, self.spec.samples)

    def _answer(
        self, request: bytes, codec: Codec, samples: Callable[[Any], Any]
    ) -> tuple[int, PackedBatch | None, Failure | None]:
        number, worker_id, seed, started, indices = codec.loads(request)
        origin = SeedOrigin(*started)
        try:
            self._start(worker_id, origin)
            self._set_worker_info(worker_id, seed)
            seeding.seed(seed)
            self._reseed_user_generators(origin.passes, number)
            return number, self._pack(samples(indices), codec), None
        except BaseException as error:
            return number, None, errors.pack(error, codec)


class LaneStart(NamedTuple):
    """Where a lane is to be read from."""

    origin: SeedOrigin
    seed: int  # The epoch's.
    place: LanePosition
    is_exact: bool  # Whether a replay must give the same samples.


class LaneResult(NamedTuple):
    """A result with neither a batch nor a failure means that the lane has ended."""

    lane: int
    read_id: int
    place: LanePosition | None  # After the batch. None if this process lacks that read.
    failure: Failure | None = None
    is_fatal: bool = False  # The lane's place was not found.
    has_asked: bool = False  # Whether the dataset has asked which worker it is in.


class _WatchedWorkerInfo(worker.WorkerInfo):  # type: ignore[misc]
    """Records whether the dataset asks which worker it is in, as one that shards itself does."""

    has_asked = False

    def __getattribute__(self, name: str) -> Any:
        if name in ("id", "num_workers"):
            _WatchedWorkerInfo.has_asked = True
        return object.__getattribute__(self, name)


class IterableStage(_BatchStage):
    """For an iterable dataset: answers a request for a lane's next batch.

    A lane is read anew, under a new `read_id`, after its worker has died. The first request of each
    read has a LaneStart.
    """

    _info_type = _WatchedWorkerInfo
    _read_id = -1
    _has_read = False  # Whether the dataset has been iterated here.

    def __call__(self, request: bytes, codec: Codec) -> tuple[bytes, PackedBatch | None]:
        lane, read_id, start = codec.loads(request)
        packed = failure = None
        try:
            if start:
                self._begin(lane, start)
                self._read_id = read_id
        except BaseException as error:
            failure = errors.pack(error, codec)
            return codec.dumps(LaneResult(lane, read_id, start.place, failure, is_fatal=True)), None
        if read_id != self._read_id:
            return codec.dumps(LaneResult(lane, read_id, None)), None
        taken = self._lane.taken
        try:
            if (samples := next(self._lane, self)) is not self:
                packed = self._pack(samples, codec)
        except BaseException as error:
            failure, self._lane.taken = errors.pack(error, codec), taken + 1
        result = LaneResult(
            lane, read_id, self._place(), failure, has_asked=_WatchedWorkerInfo.has_asked
        )
        return codec.dumps(result), packed

    def _begin(self, lane: int, start: LaneStart) -> None:
        origin, place = start.origin, start.place
        is_first = not self._collate
        self._start(lane, origin)
        if origin.passes or not is_first:
            self._set_worker_info(lane, start.seed + lane)
            _seed_as_pytorch(lane, start.seed)
            self._reseed_user_generators(origin.passes)
        self._generators = Generators(None, ())
        self._first_states = self._generators.states()
        self._ended_at = None
        if place.ended:  # Its state is for the next epoch.
            self._lane = Lane(self.spec, dataclasses.replace(place, state=None))
            self._ended_at = place
            return
        can_load = _lane.can_load(self.spec.dataset, place, start.is_exact)
        if place.state and can_load and (place.taken or not self._has_read):
            self._lane = Lane(self.spec, place, may_be_exhausted=not place.taken)
            self._generators.restore(place.state.get("generators", {}) if place.taken else {})
        else:
            self._lane = Lane(self.spec, LanePosition())
            self._replay(place, start.is_exact)
        self._has_read = True

    def _replay(self, place: LanePosition, is_exact: bool) -> None:
        assert self._collate
        for taken in range(1, place.taken + 1):
            try:
                self._collate(next(self._lane))  # It may draw numbers.
            except StopIteration:
                break
            except Exception:  # The trainer has had this one.
                self._lane.taken = taken
        if is_exact:
            _lane.check_replay(self.spec.dataset, place, self._lane.digest, with_floats=True)

    def _place(self) -> LanePosition:
        place = self._ended_at or self._lane.place()
        if place.state and not place.ended:
            states = self._generators.states().items()
            place.state["generators"] = {k: v for k, v in states if v != self._first_states[k]}
        return place


def _seed_as_pytorch(worker_id: int, seed: int) -> None:
    random.seed(seed + worker_id)
    torch.default_generator.manual_seed(seed + worker_id)
    np.random.seed(
        np.random.SeedSequence([worker_id, seed % 2**32, seed >> 32, 0]).generate_state(4)
    )


def _stack_in_private_memory(batch: Any, *, collate_fn_map: Any = None) -> Any:
    """Where there is a worker's info, PyTorch makes a shared-memory file for each tensor."""
    info, worker._worker_info = worker._worker_info, None
    try:
        return collate.collate_tensor_fn(batch, collate_fn_map=collate_fn_map)
    finally:
        worker._worker_info = info
