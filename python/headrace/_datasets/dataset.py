"""A pipeline's description, and the stages that extend it."""

from __future__ import annotations

import dataclasses
import json
import operator
import os
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Self, Unpack

from headrace import _core
from headrace._base import arguments as check
from headrace._base.errors import InvalidType
from headrace._code.user_code import UserCode
from headrace._datasets import features as _features
from headrace._datasets import padding, saving, sound_fields
from headrace._datasets.audio import AudioStages
from headrace._datasets.file_list import FileList
from headrace._datasets.images import ties
from headrace._datasets.images.stages import ImageStages
from headrace._datasets.methods import Field, StageMethods, stage_method, window_limits
from headrace._datasets.sequences import SequenceStages
from headrace._datasets.settling import Settling
from headrace._datasets.tokenizing import TextStages
from headrace._datasets.video import VideoStages

if TYPE_CHECKING:
    import numpy as np

    from headrace._worker.inline import Indexer

Json = dict[str, Any]
Remainder = Literal["keep", "drop", "pad"]

_by_default: weakref.WeakKeyDictionary[Dataset, Dataset] = weakref.WeakKeyDictionary()
_lengths: weakref.WeakKeyDictionary[Dataset, int | None] = weakref.WeakKeyDictionary()  # Settled.
_indexers: weakref.WeakKeyDictionary[Dataset, Indexer] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset(ImageStages, AudioStages, VideoStages, SequenceStages, TextStages):
    """A source and its stages. Each method returns a new dataset; a `Loader` runs one."""

    # The first two are the JSON form of the messages in pipeline.proto.
    _source: Json
    _constants: tuple[object, ...] = ()
    _functions: tuple[UserCode, ...] = ()
    _stages: tuple[Json, ...] = ()
    _inputs: tuple[Dataset, ...] = dataclasses.field(default=(), kw_only=True)  # Of its source.
    # Set until the source is settled. It keeps the numbers of the constants and of the functions.
    _settle: Callable[[Dataset, Settling], Dataset] | None = dataclasses.field(
        default=None, kw_only=True
    )
    _files: FileList[Dataset] | None = dataclasses.field(default=None, kw_only=True)
    _watch: Callable[[bool], bool] | None = dataclasses.field(default=None, kw_only=True)
    # Of a cache: an indexed dataset whose samples come from the same records, if there is one.
    _original: Dataset | None = dataclasses.field(default=None, kw_only=True)
    _ties: ties.Ties = dataclasses.field(default=({},), kw_only=True)  # Of masks to their images.
    _sounds: sound_fields.Sounds = dataclasses.field(default=({},), kw_only=True)

    @stage_method
    def shuffle(self, *, window: int = 10_000, window_bytes: int | str = "64MiB") -> Self:
        """Reorders the samples, differently in each epoch.

        With random access, the whole dataset is permuted. Otherwise the files or splits are, and
        then samples are shuffled `window` or `window_bytes` at a time, whichever is less.
        """
        return self._then({"shuffle": window_limits(window, window_bytes)})

    def map(self, fn: Callable[[Any], Any]) -> Self:
        """Replaces each sample with `fn(sample)`."""
        return self._calling("map", fn, lambda ref: {"map": ref})

    def random_map(self, fn: Callable[[Any, np.random.Generator], Any]) -> Self:
        """Replaces each sample with `fn(sample, rng)`. `rng` is the sample's own generator."""
        return self._calling("random_map", fn, lambda ref: {"map": ref})

    @stage_method
    def drop(self, *fields: str | int) -> Self:
        """Removes these fields from each sample: keys of a dict, or indices of a tuple."""
        return self._then({"drop": {"fields": [check.field("a field", each) for each in fields]}})

    def filter(self, fn: Callable[[Any], object]) -> Self:
        """Keeps the samples for which `fn(sample)` is true."""
        return self._calling("filter", fn, lambda ref: {"filter": ref})

    def flat_map(self, fn: Callable[[Any], Iterable[Any]]) -> Self:
        """Replaces each sample with the samples that `fn(sample)` returns or yields."""
        return self._calling("flat_map", fn, lambda ref: {"flat_map": ref})

    @stage_method
    def take(self, count: int) -> Self:
        """Keeps the first `count` samples of the whole dataset."""
        return self._then({"take": check.integer("count", count)})

    @stage_method
    def skip(self, count: int) -> Self:
        """Drops the first `count` samples of the whole dataset. After `shuffle`, for one epoch."""
        return self._then({"skip": check.integer("count", count)})

    @stage_method
    def split(self, fraction: float, *, seed: int = 0) -> tuple[Self, Self]:
        """Two parts with no sample in common. The second has `fraction` of the samples.

        The parts depend on the data and `seed` alone, so they are the same in every epoch.
        """
        split = {
            "fraction": check.number("fraction", fraction),
            "seed": check.integer("seed", seed, 0, 2**64 - 1),
        }
        first, second = (self._then({"split": split | {"second": part}}) for part in (False, True))
        return first, second

    @stage_method
    def shard(self, count: int | None = None, index: int | None = None) -> Self:
        """Keeps every `count`th sample of the whole dataset, from `index` on.

        Without arguments it drops nothing, and marks the place at which `sharding="hint"` divides
        the samples between lanes.
        """
        if count is None and index is None:
            return self._then({"shard": {}})
        count = check.integer("count", count, 1)  # In the message, zero stands for no arguments.
        return self._then({"shard": {"count": count, "index": check.integer("index", index)}})

    @stage_method
    def repeat(self, count: int | None = None) -> Self:
        """Makes `count` passes in each epoch, or passes without end. Each has fresh randomness."""
        passes = {} if count is None else {"count": check.integer("count", count)}
        return self._then({"repeat": passes})

    @stage_method
    def skip_errors(self, max_fraction: float = 0.5, *, keep_length: bool = False) -> Self:
        """Drops, counts and logs bad records, and the samples on which an earlier stage fails.

        More than `max_fraction` of the samples is an error, as is a file that cannot be read on.
        With `keep_length`, a pipeline that has random access keeps it, and with it `len()` and its
        steps: a bad sample leaves its batch short, and the next one does not move up.
        """
        skip = {
            "fraction_max": check.number("max_fraction", max_fraction),
            "keeps_length": check.flag("keep_length", keep_length),
        }
        return self._then({"skip_errors": skip})

    @stage_method
    def batch(
        self,
        size: int,
        remainder: Remainder = "keep",
        *,
        collate: Callable[[list[Any]], Any] | None = None,
        ragged: padding.Name | Sequence[padding.Name] = (),
    ) -> Self:
        """Groups `size` samples, for one rank.

        Numbers and arrays are stacked, and anything else becomes a list, unless `collate(samples)`
        makes the batch. Dicts, tuples and lists are structure, and are batched item by item, so
        make token ids an array. A short batch is kept, dropped, or padded by repeating its rows.

        The fields in `ragged` are arrays of any length. Each becomes a dict of `values`, which has
        the rows end to end, and `offsets`, where they start and end.
        """
        batch: Json = {"size": check.int64("size", size), "remainder": _remainder(remainder)}
        if names := check.listed(ragged):
            batch["ragged"] = [check.field("a field in ragged", name) for name in names]
        if collate is None:
            return self._then({"batch": batch})
        return self._calling("collate", collate, lambda ref: {"batch": {**batch, "collate": ref}})

    @stage_method
    def padded_batch(
        self,
        size: int,
        remainder: Remainder = "keep",
        *,
        pad_value: padding.PadValue = 0,
        pad_to: int | Mapping[padding.Name, int] | None = None,
    ) -> Self:
        """Like `batch`, but first pads each array to the largest of its field in the batch.

        Lists of numbers count as arrays here. `pad_to` fixes the length of the first axis. Both
        options take one value for all fields, or a dict of values by field.
        """
        batch = {
            "size": check.int64("size", size),
            "remainder": _remainder(remainder),
            "padding": padding.describe(pad_value, pad_to),
        }
        return self._then({"batch": batch})

    @stage_method
    def bucket_by_length(
        self,
        length: Field | Callable[[Any], int],
        boundaries: Iterable[int],
        size: int | Iterable[int],
        remainder: Remainder = "keep",
        *,
        pad_value: padding.PadValue = 0,
        pad_to_boundary: bool | Sequence[padding.Name] = False,
        window: int = 10_000,
        window_bytes: int | str = "64MiB",
    ) -> Self:
        """Makes padded batches of samples of similar length.

        Args:
            length: The field whose length counts, None for the sample's own, or a function.
            boundaries: The greatest length in each bucket. Longer samples go to a further one.
            size: The batch size, or one for each bucket.
            remainder: What becomes of the samples that buckets hold when a window ends.
            pad_value: One for all fields, or a dict of them by field.
            pad_to_boundary: Whether to pad all arrays, or which fields, to the bucket's boundary.
            window: The buckets are emptied after this many samples for each coordinated rank,
            window_bytes: or after this many bytes.
        """
        if not isinstance(boundaries, Iterable):
            raise check.wrong_type("boundaries", "a list of lengths", boundaries)
        limits = [check.int64("a boundary", each) for each in boundaries]
        sizes = size if isinstance(size, Iterable) else [size] * (len(limits) + 1)
        bucket = {
            "boundaries": limits,
            "sizes": [check.int64("size", each) for each in sizes],
            "batch": {
                "remainder": _remainder(remainder),
                "padding": padding.describe(pad_value, to_boundary=pad_to_boundary),
            },
            "window": window_limits(window, window_bytes),
        }
        if callable(length):
            return self._calling(
                "bucket_by_length", length, lambda ref: {"bucket": bucket | {"function": ref}}
            )
        return self._then({"bucket": bucket | {"field": check.field("length", length)}})

    @stage_method
    def parse_example(self, features: Mapping[str, Any] | None = None) -> Self:
        """Parses `tf.train.Example` records to dicts. It is quicker after `batch`.

        `features` gives each a type, `(type, shape)` or `(type, shape, default)`, or is what
        TensorFlow takes. Without it, each feature of a record becomes an array or a list of bytes.
        """
        return self._then({"parse_example": {"features": _features.describe(features)}})

    def cache(self, folder: str | os.PathLike[str]) -> Self:
        """Saves the samples below `folder` when they are first needed, and reads them from then on.

        The result is indexed. A change of the files, the stages or your code makes it compute them
        again. No random stage may come before it.
        """
        cached: Self = saving.provided.cache(self, folder)
        return cached

    def save(
        self,
        folder: str | os.PathLike[str],
        *,
        seed: int = 0,
        lanes: int | None = None,
        shard_bytes: int | str = saving.SHARD_BYTES,
        **workers: Unpack[saving.Workers],
    ) -> Dataset:
        """Stores the samples of epoch 0 as Arrow files, and returns `arrow(folder)`.

        The same call goes on after an interruption, waits for another process that is saving there,
        and returns at once if the folder is finished. The other keywords are those of `Loader`.
        """
        saved: Dataset = saving.provided.save(self, folder, seed, lanes, shard_bytes, workers)
        return saved._with_fields_of(self)

    def __iter__(self) -> NoReturn:
        raise InvalidType("a Dataset only describes a pipeline; iterate over headrace.Loader(it)")

    def __len__(self) -> int:
        """Of an indexed dataset, or Parquet: how many samples it has, or batches after `batch`."""
        settled = self if self in _lengths else self._settled_by_default()
        if settled not in _lengths:
            _lengths[settled] = _core.length_of(json.dumps({"pipeline": settled._pipeline}))
        if (length := _lengths[settled]) is None:
            raise InvalidType(
                "this dataset has no length and no index, as it reads files without index=True, "
                "has from_splits or a mix with by=, or has filter, flat_map, skip_errors, pack, "
                "bucket_by_length, batch_by_size or an endless repeat; look at it with "
                "headrace.Loader(dataset, workers=0)"
            )
        return length

    def __getitem__(self, index: int) -> Any:
        """Of an indexed dataset: what a loader gives at that step of epoch 0, with seed 0.

        It is computed in the caller's thread.
        """
        from headrace._worker.inline import Indexer

        if not hasattr(index, "__index__"):
            raise check.wrong_type("a dataset's index", "an integer (see take and skip)", index)
        if not -(length := len(self)) <= operator.index(index) < length:
            raise IndexError(f"the dataset has {length} items, so it has no index {index}")
        if self not in _indexers:
            dataset = _by_default.get(self, self)  # len() has settled it.
            if _core.count_outputs(json.dumps({"pipeline": dataset._pipeline})) is None:
                raise InvalidType(
                    "Parquet has a length but no index, as a row group is read from its start; "
                    "look at it with headrace.Loader(dataset, workers=0)"
                )
            functions = dataset._marked_functions()
            _indexers[self] = Indexer(dataset._pipeline, dataset._constants, functions)
        return _indexers[self].get(operator.index(index) % length)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        names = [next(iter(stage.get("image", stage))) for stage in self._stages]
        return f"<headrace.Dataset: {', '.join([self._source_name, *names])}>"

    @property
    def _source_name(self) -> str:
        kind, message = next(iter(self._source.items()))
        return str(next(iter(message["format"]))) if "format" in message else kind

    @property
    def _pipeline(self) -> Json:
        return {"source": self._source, "stages": self._stages}

    def _settled(self, settling: Settling) -> Dataset:
        """With every source in its final form. That may take long, as when files are indexed."""
        settling = settling.before(self._stages)
        if self._settle:
            return self._settle(self, settling)
        if "concatenate" in self._source:  # Its lanes are ranges of indices.
            settling = dataclasses.replace(settling, access="default")
        return self._with_inputs(tuple(each._settled(settling) for each in self._inputs))

    def _with_inputs(self, inputs: tuple[Dataset, ...]) -> Dataset:
        """Each has as many constants and functions as the one that it replaces."""
        if inputs == self._inputs:
            return self
        kind, message = next(iter(self._source.items()))
        pairs = zip(message["inputs"], inputs, strict=True)
        message = message | {"inputs": [old | {"pipeline": new._pipeline} for old, new in pairs]}
        constants = tuple(constant for each in inputs for constant in each._constants)
        functions = tuple(function for each in inputs for function in each._functions)
        return dataclasses.replace(
            self,
            _source=self._source | {kind: message},
            _constants=constants + self._constants[len(constants) :],
            _functions=functions + self._functions[len(functions) :],
            _inputs=inputs,
        )

    def _is_outdated(self, is_frequent: bool = False) -> bool:
        """Once settled: whether the program has changed a value that a cache was computed from."""
        is_own = self._watch is not None and self._watch(is_frequent)
        return is_own or any(each._is_outdated(is_frequent) for each in self._inputs)

    def _settled_by_default(self) -> Dataset:
        if (known := _by_default.get(self)) and known._is_outdated(is_frequent=True):
            del _by_default[self]
            _indexers.pop(self, None)
        if (dataset := _by_default.get(self) or self._settled(Settling())) is not self:
            _by_default[self] = dataset
        return dataset

    def _marked_functions(self) -> tuple[UserCode, ...]:
        if not self._functions:
            return ()
        *others, last = self._functions
        stage = self._stages[-1] if self._stages else self._source
        is_final = stage.keys() & {"map", "indexable"} or "collate" in stage.get("batch", ())
        is_plain = type(last.target).__name__ in ("list", "ndarray", "Tensor", "TensorDataset")
        return *others, dataclasses.replace(last, is_final=bool(is_final) or is_plain)

    def _then(self, stage: Json, *functions: UserCode, constants: Iterable[object] = ()) -> Self:
        """`stage` refers to its functions and constants by number, after those that exist."""
        _core.check_stage(json.dumps(stage))
        return dataclasses.replace(
            self,
            _stages=(*self._stages, stage),
            _functions=(*self._functions, *functions),
            _constants=(*self._constants, *constants),
            _ties=ties.after(self._ties, stage),
            _sounds=sound_fields.after(self._sounds, stage),
        )

    def _with_ties(self, new: ties.Ties) -> Self:
        return dataclasses.replace(self, _ties=new)

    def _with_fields_of(self, other: StageMethods) -> Self:
        return dataclasses.replace(self, _ties=other._ties, _sounds=other._sounds)

    def _calling(self, kind: str, fn: object, make_stage: Callable[[Json], Json]) -> Self:
        code = UserCode(kind, check.function(f"the function for {kind}", fn))
        return self._then(make_stage({"index": len(self._functions)}), code)


def _remainder(remainder: object) -> str:
    return check.choice("remainder", remainder, ("keep", "drop", "pad")).upper()
