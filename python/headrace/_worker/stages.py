"""The user's functions, in the form in which the native pipeline calls them."""

import contextlib
import copy
import dataclasses
import functools
import os
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from headrace import _core, _storage
from headrace._base.errors import FailedPrecondition, InvalidType
from headrace._base.paths import is_url, redact
from headrace._base.pickling import Codec, LocalCodec
from headrace._code.user_code import CachedCode, UserCode
from headrace._worker import aliases, encoders, opened, seeding
from headrace._worker.transient import is_transient

_HAS_DRAWN = (
    "it draws random numbers, and cache() would give the same ones in every epoch; put cache() "
    "before this stage, or make a generator from a fixed seed within it"
)


def make(functions: Sequence[UserCode], codec: Codec, generators: Sequence[Any]) -> list["Stage"]:
    """`generators` are those that the functions hold."""
    _storage.share_outage(function.target for function in functions)
    reseeder = seeding.Reseeder(generators)
    kinds = (_CachedStage if isinstance(each, CachedCode) else Stage for each in functions)
    return [kind(each, codec, reseeder) for kind, each in zip(kinds, functions, strict=True)]


class Stage:
    """`call(value, key)` runs the user's code once, with all generators seeded by `key`."""

    def __init__(self, code: UserCode, codec: Codec, reseeder: seeding.Reseeder) -> None:
        self.name = code.name
        self.codec = codec
        self.client = code.target if isinstance(code.target, _storage.Client) else None
        self.splits = code.splits
        self._code = code
        self._seed = reseeder.seed_all if reseeder.has_any else seeding.seed
        only_looks = code.kind in ("filter", "bucket_by_length", "batch_by_size")
        self._copies = not code.is_final and not only_looks

    @property
    def block_reader(self) -> _storage.BlockReader | None:
        target = self._code.target
        return target if isinstance(target, _storage.BlockReader) else None

    def load_tokenizer(self) -> encoders.Encode:
        return encoders.load(self._code.target, is_trainer=isinstance(self.codec, LocalCodec))

    def load_video_decoder(self) -> Any:
        return self._code.target.load()

    def read_through(self, cached: _core.WeakUrlReader) -> None:
        """With workers=0 the client is the dataset's own, which other loaders use too."""
        assert self.client
        client = self.client.reading_through(cached)
        self._code = dataclasses.replace(self._code, target=client)

    def call(self, value: Any, key: int) -> Any:
        code = self._code
        kind, target = code.kind, code.target
        if code.may_draw:
            self._seed(key)
        if kind == "from_splits":
            return self._stepper(target(aliases.detach(code.splits, value, {}, is_ours=False)))
        if kind == "flat_map":
            return self._stepper(target(value))
        if kind == "fetch":
            return target(value, self.codec)
        is_plain = not self._copies or type(value) in aliases.IMMUTABLE
        given = {} if is_plain else aliases.contents(value, {})
        if kind == "random_map":
            result = [target(value, np.random.Generator(np.random.PCG64(key)))]
        else:
            result = [target[value] if kind == "from_indexable" else target(value)]
        return aliases.detach(result, 0, given) if self._copies else result[0]

    def describe(self, index: int) -> str:
        split = self._code.splits[index]
        is_text = isinstance(split, str | os.PathLike)
        return redact(str(split)) if is_text else _ShortRepr().repr(split)

    def file_of(self, index: int) -> tuple[str, int | None]:
        """See SplitFile in pipeline/host.h."""
        split = self._code.splits[index]
        if reader := self.block_reader:
            return reader.file_of(split)
        path = os.fsdecode(split) if isinstance(split, str | os.PathLike) else ""
        return path if is_url(path) or os.path.isfile(path) else "", None

    def _stepper(self, samples: Any) -> Callable[[int], tuple[Any, ...]]:
        """A function that gives a tuple of the next sample, or an empty one."""
        if isinstance(samples, str | bytes | Mapping) or not isinstance(samples, Iterable):
            raise InvalidType(f"it must yield or return samples, not a {type(samples).__name__}")
        iterator = iter(samples)

        def step(key: int) -> tuple[Any, ...]:
            if self._code.may_draw:
                self._seed(key)
            result = [next(iterator, step)]
            return () if result[0] is step else (aliases.detach(result, 0, {}),)

        return step


class _CachedStage(Stage):
    """Fails if the user's code draws random numbers, or would lose a sample by bad luck."""

    def __init__(self, code: UserCode, codec: Codec, reseeder: seeding.Reseeder) -> None:
        super().__init__(code, codec, reseeder)
        self._detector = seeding.DrawDetector(reseeder)
        self._seed = self._detector.reset
        self._is_new = True
        assert isinstance(code, CachedCode)
        self._may_be_skipped = code.may_be_skipped
        self._watcher = opened.Watcher(code.notes)

    def load_video_decoder(self) -> Any:
        return functools.partial(self._watcher.run, super().load_video_decoder(), None)

    def call(self, value: Any, key: int) -> Any:
        # The first call may set up a model, and so draw weights that it then replaces.
        if self._is_new:
            self._is_new, spare = False, []
            with contextlib.suppress(Exception):
                spare.append(copy.deepcopy(value))
            try:
                return self._begin(value, key)
            except FailedPrecondition as error:
                if not spare or str(error) != _HAS_DRAWN:
                    raise
            value = spare[0]
        return self._begin(value, key)

    def _begin(self, value: Any, key: int) -> Any:
        """Runs a generator up to its first sample."""
        result = self._checked(super().call, value, value, key)
        if self._code.kind not in ("from_splits", "flat_map"):
            return result
        ahead = [self._checked(result, None, key)]
        return lambda key: ahead.pop() if ahead else self._checked(result, None, key)

    def _checked(self, function: Callable[..., Any], sample: Any, *arguments: Any) -> Any:
        try:
            result = self._watcher.run(function, sample, *arguments)
        except Exception as error:
            if not (self._may_be_skipped and is_transient(error)):
                raise
            raise FailedPrecondition(
                f"{type(error).__name__}: {error}. That may pass, and cache() would lack the "
                "sample for good, so skip_errors does not skip it. Run again to go on, or catch "
                "the error in the stage and filter the sample out"
            ) from error
        if self._detector.has_drawn():
            raise FailedPrecondition(_HAS_DRAWN)  # skip_errors does not pass over this kind.
        return result


class _ShortRepr(reprlib.Repr):
    """Redacts before it shortens, since half a URL is no longer seen to be one."""

    def repr_str(self, text: str, level: int) -> str:
        return super().repr_str(redact(text), level)

    def repr_instance(self, value: object, level: int) -> str:
        try:
            text = redact(repr(value))
        except Exception:
            return f"<{type(value).__name__}>"
        half = (self.maxother - 3) // 2
        return text if len(text) <= self.maxother else f"{text[:half]}...{text[-half:]}"
