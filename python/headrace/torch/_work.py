"""In a worker's process: the stage that makes a DataLoader's batches."""

import dataclasses
import random
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data._utils import collate, worker

from headrace._base import errors
from headrace._base.pickling import Codec
from headrace._worker import seeding
from headrace.torch import _lane, _tensors
from headrace.torch._generators import GLOBAL, Generators
from headrace.torch._lane import Lane, Place
from headrace.torch._recipe import Recipe
from headrace.torch._sampling import mix
from headrace.torch._surroundings import Surroundings, added_collators

# A batch's pickle, and the contents of its tensors and arrays.
Parcel = tuple[bytes, list[Any]]
Failure = tuple[bytes, bytes]  # See headrace._base.errors.pack.

_COLLATED_BY_US = (dict, list, tuple, torch.Tensor, np.ndarray)


class Origin(NamedTuple):
    """When the workers were started."""

    seed: int  # Of that epoch.
    passes: int  # Since then, if they are persistent.


class Work:
    """Errors are among its results, so that a pass can go on after one."""

    def __init__(self, recipe: Recipe, surroundings: Surroundings | None = None) -> None:
        self.__name__ = type(recipe.dataset).__name__
        self.recipe = recipe
        self._surroundings = surroundings
        self._collate: Callable[[Any], Any] | None = None  # Set once it has started.
        self._failure: BaseException | None = None  # Of worker_init_fn.
        self._seeded: dict[str, seeding.Reseeder] = {}  # The generators that it has seeded.

    def _start(self, place: int, origin: Origin) -> None:
        if not self._collate:
            torch.set_num_threads(1)
            if self._surroundings:
                self._surroundings.apply()
            added = added_collators().keys()
            is_default = self.recipe.collate is torch.utils.data.default_collate
            is_ours = is_default and added.isdisjoint(_COLLATED_BY_US)
            self._collate = _tensors.collate if is_ours else self.recipe.collate
            if torch.Tensor not in added:
                collate.default_collate_fn_map[torch.Tensor] = _stack_in_private_memory
            self._initialise(place, origin.seed)
        if self._failure:
            raise self._failure

    def _initialise(self, place: int, seed: int) -> None:
        self._enter(place, seed + place)
        _seed_as_pytorch(place, seed)
        if not self.recipe.initialise:
            return
        before = Generators(None, ()).states()
        try:
            self.recipe.initialise(place)
        except Exception as error:
            error.add_note(f"raised by worker_init_fn({place}), before any sample was read")
            self._failure = error
        for name, state in Generators(None, ()).states().items():
            if state != before[name]:
                self._seeded[name] = seeding.Reseeder([GLOBAL[name]])

    def _enter(self, place: int, seed: int) -> None:
        recipe = self.recipe
        worker._worker_info = self._info_type()(
            id=place, num_workers=recipe.workers, seed=seed, dataset=recipe.dataset
        )

    def _info_type(self) -> Any:
        return worker.WorkerInfo

    def _follow_seeds(self, *parts: int) -> None:
        for reseeder in self._seeded.values():
            reseeder.seed(mix(*parts))

    def _pack(self, samples: Any, codec: Codec) -> Parcel:
        assert self._collate
        return codec.dump_apart(self._collate(samples), _tensors.reduce_batch)


class Fetch(Work):
    """For a map-style dataset: from a request to its number, and its batch or its failure."""

    def __call__(self, request: bytes, codec: Codec) -> tuple[int, Parcel | None, Failure | None]:
        number, place, seed, started, indices = codec.loads(request)
        origin = Origin(*started)
        try:
            self._start(place, origin)
            self._enter(place, seed)
            seeding.seed(seed)
            self._follow_seeds(origin.passes, number)
            return number, self._pack(self.recipe.samples(indices), codec), None
        except BaseException as error:
            return number, None, errors.pack(error, codec)


class Start(NamedTuple):
    """Where a lane is to be read from."""

    origin: Origin
    seed: int  # The epoch's.
    place: Place
    is_exact: bool  # Whether a replay must give the same samples.


class Result(NamedTuple):
    """With neither a batch nor a failure, the lane has ended."""

    lane: int
    reading: int
    place: Place | None  # After it. None if this process does not have that reading.
    failure: Failure | None = None
    is_fatal: bool = False  # The lane's place was not found.
    has_asked: bool = False  # Whether the dataset has asked which worker it is in.


class Read(Work):
    """For an iterable dataset: from a request for a lane's next batch to a Result and the batch.

    Each reading of a lane has a number, and its first request has a Start.
    """

    _reading = -1
    _has_read = False  # Whether the dataset has been iterated here.

    def __call__(self, request: bytes, codec: Codec) -> tuple[bytes, Parcel | None]:
        lane, reading, start = codec.loads(request)
        parcel = failure = None
        try:
            if start:
                self._begin(lane, start)
                self._reading = reading
        except BaseException as error:
            failure = errors.pack(error, codec)
            return codec.dumps(Result(lane, reading, start.place, failure, is_fatal=True)), None
        if reading != self._reading:
            return codec.dumps(Result(lane, reading, None)), None
        taken = self._lane.taken
        try:
            if (samples := next(self._lane, self)) is not self:
                parcel = self._pack(samples, codec)
        except BaseException as error:
            failure, self._lane.taken = errors.pack(error, codec), taken + 1
        result = Result(lane, reading, self._place(), failure, has_asked=_Info.has_asked)
        return codec.dumps(result), parcel

    def _info_type(self) -> Any:
        return _Info

    def _begin(self, lane: int, start: Start) -> None:
        origin, place = start.origin, start.place
        is_first = not self._collate
        self._start(lane, origin)
        if origin.passes or not is_first:
            self._enter(lane, start.seed + lane)
            _seed_as_pytorch(lane, start.seed)
            self._follow_seeds(origin.passes)
        self._generators = Generators(None, ())
        self._first_states = self._generators.states()
        self._carried = None
        if place.ended:  # Its state is for the next epoch.
            self._lane = Lane(self.recipe, dataclasses.replace(place, state=None))
            self._carried = place
            return
        can_load = _lane.can_load(self.recipe.dataset, place, start.is_exact)
        if place.state and can_load and (place.taken or not self._has_read):
            self._lane = Lane(self.recipe, place, may_be_spent=not place.taken)
            self._generators.restore(place.state.get("generators", {}) if place.taken else {})
        else:
            self._lane = Lane(self.recipe, Place())
            self._replay(place, start.is_exact)
        self._has_read = True

    def _replay(self, place: Place, is_exact: bool) -> None:
        assert self._collate
        for taken in range(1, place.taken + 1):
            try:
                self._collate(next(self._lane))  # It may draw numbers.
            except StopIteration:
                break
            except Exception:  # The trainer has had this one.
                self._lane.taken = taken
        if is_exact:
            _lane.check_replay(self.recipe.dataset, place, self._lane.digest, with_floats=True)

    def _place(self) -> Place:
        place = self._carried or self._lane.place()
        if place.state and not place.ended:
            states = self._generators.states().items()
            place.state["generators"] = {k: v for k, v in states if v != self._first_states[k]}
        return place


class _Info(worker.WorkerInfo):  # type: ignore[misc]
    has_asked = False

    def __getattribute__(self, name: str) -> Any:
        if name in ("id", "num_workers"):
            _Info.has_asked = True
        return object.__getattribute__(self, name)


def _seed_as_pytorch(place: int, seed: int) -> None:
    random.seed(seed + place)
    torch.default_generator.manual_seed(seed + place)
    np.random.seed(np.random.SeedSequence([place, seed % 2**32, seed >> 32, 0]).generate_state(4))


def _stack_in_private_memory(batch: Any, *, collate_fn_map: Any = None) -> Any:
    """Where there is a worker's info, PyTorch makes a shared-memory file for each tensor."""
    info, worker._worker_info = worker._worker_info, None
    try:
        return collate.collate_tensor_fn(batch, collate_fn_map=collate_fn_map)
    finally:
        worker._worker_info = info
