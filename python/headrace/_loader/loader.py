"""Runs a dataset and hands its batches to a training loop."""

from __future__ import annotations

import functools
import itertools
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from headrace import _core
from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument, InvalidType
from headrace._base.lifetime import Closing
from headrace._datasets.dataset import Dataset
from headrace._datasets.saving import Workers
from headrace._datasets.settling import Settling
from headrace._loader import outputs, ranks
from headrace._loader import stats as _stats
from headrace._loader.forms import Forms
from headrace._loader.passes import Pass
from headrace._loader.place import Place
from headrace._loader.policy import STATIC, UNORDERED, Policy, Sharding, validate
from headrace._loader.request import TARGETS, Request, cache_options, memory_budget
from headrace._loader.runner import Runner
from headrace._loader.state import Bookmark

Folders = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None

_WORKERS_MAX = 1024


class Loader(Closing):
    """Iterates over a dataset; one pass is one epoch. It starts its workers on first use.

    Unless it is unordered, the batches depend on the pipeline, the data and `seed` alone.

    Args:
        seed: Keys every shuffle and random stage.
        service: A dispatcher's HOST:PORT, or its --address-file as "file:PATH" or a path object.
            Without it, workers run on this machine.
        name: Keeps this job apart from others with the same pipeline and seed. Unordered loaders
            with one name split one stream between them.
        rank: This trainer's number, or "auto" to take it and `world_size` from the launcher.
        world_size: How many trainers share the batches.
        workers: Local threads, or processes if there are Python stages. Default: by the CPUs.
            With `service`, this many local processes join its pool. With 0, all runs in the
            caller's thread, where `breakpoint()` works.
        lanes: The parallelism of a pipeline without random access. It changes the order, and
            files that would get an index by default are read without one.
        sharding: What lanes divide between them. "dynamic" and "off" are unordered.
        ordered: If False, batches are handed out as they are ready, and there is no state.
        coordinated: Gives all ranks of a step batches from one lane and one length bucket.
        share: Reuses the batches of other jobs with the same pipeline and seed on `service`.
        target_workers: Which workers of `service` to read from.
        attempt: Of a named unordered job. A higher one starts afresh and fences the others.
        last_step: What happens when an epoch's last step has fewer batches than ranks. By default
            its samples are shared out between all ranks.
        memory: The most to prefetch, in bytes or as a string such as "512MB". Default: 1 GiB, or
            less on a small machine.
        timeout: The longest wait, in seconds. Default: 600, but 20 to first reach `service`.
        output: The type of the batches' arrays.
        token_file: Holds the service's token. Default: HEADRACE_TOKEN, or the user's own file.
        code: Folders or files to send to workers, beside those of your own modules. One that
            starts with "!" is left out.
        persistent_workers: If True, workers keep their first copy of the Python stages, and later
            passes do not look for changes.
        cache_dir: A folder in which this machine's workers keep remote data, so that later epochs
            and runs do not download it again. Those of `service` use their own --cache-dir.
        cache_size: The most data to keep there. Default: half of the disk's free space.

    Attributes:
        sharding, ordered: What those arguments have come to.
    """

    def __init__(
        self,
        dataset: Dataset,
        *,
        seed: int = 0,
        service: str | os.PathLike[str] | None = None,
        name: str = "",
        rank: int | Literal["auto"] | None = None,
        world_size: int | None = None,
        workers: int | None = None,
        lanes: int | None = None,
        sharding: Sharding = "file_or_data",
        ordered: bool | None = None,
        coordinated: bool = False,
        share: bool = False,
        target_workers: Literal["auto", "any", "local"] = "auto",
        attempt: int = 0,
        last_step: Literal["spread", "pad", "drop", "uneven"] = "spread",
        memory: int | str | None = None,
        timeout: float | None = None,
        output: Literal["numpy", "torch", "jax"] = "numpy",
        token_file: str | os.PathLike[str] | None = None,
        code: Folders = None,
        persistent_workers: bool = False,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_size: int | str | None = None,
    ) -> None:
        if not isinstance(dataset, Dataset):
            raise check.wrong_type("dataset", "a headrace.Dataset (see from_indexable)", dataset)
        if not isinstance(name, str):
            raise check.wrong_type("name", "a string", name)
        if service is not None:
            service = check.locator("service", service)
            if workers == 0:
                raise InvalidArgument("workers=0 runs the pipeline here, so leave out service=")
        if timeout is not None:
            timeout = check.seconds("timeout", timeout)
        self.target_workers = check.choice("target_workers", target_workers, TARGETS)
        request = Request(
            dataset=dataset,
            seed=check.integer("seed", seed, 0, 2**64 - 1),
            service=service,
            name=name,
            workers=None if workers is None else check.integer("workers", workers, 0, _WORKERS_MAX),
            lanes=lanes,
            target_workers=self.target_workers,
            attempt=check.integer("attempt", attempt),
            memory=memory_budget(1 if workers == 0 else memory),
            timeout=timeout,
            wrap=outputs.converter(output),
            token_file=None if token_file is None else check.path("token_file", token_file),
            cache=cache_options(cache_dir, cache_size),
        )
        bundler = None
        if dataset._functions and workers != 0:
            from headrace._code import bundle

            bundler = bundle.Bundler(code)
        is_persistent = check.flag("persistent_workers", persistent_workers)
        is_pending = rank == "auto" and ranks.awaits_framework()
        ranked = (0, 1) if is_pending else ranks.resolve(rank, world_size)
        self.sharding = check.choice("sharding", sharding, (*STATIC, *UNORDERED))
        ordered = self.sharding in STATIC if ordered is None else ordered
        self.ordered = check.flag("ordered", ordered)
        policy = Policy(
            sharding=self.sharding,
            ordered=self.ordered,
            coordinated=check.flag("coordinated", coordinated),
            share=check.flag("share", share),
            last_step=check.choice("last_step", last_step, _core.LastStep.__members__),
            has_service=service is not None,
            named=bool(name),
        )
        validate(policy)
        asks_for_lanes = lanes is not None or sharding != "file_or_data"
        where = Workers(
            service=service,
            workers=workers,
            target_workers=target_workers,
            memory=memory,
            timeout=timeout,
            token_file=token_file,
            code=code,
            cache_dir=cache_dir,
            cache_size=cache_size,
        )
        settling = Settling(cache=request.cache, is_ordered=self.ordered, workers=where)
        forms = Forms(dataset, asks_for_lanes, settling)
        self._runner = runner = Runner(request, policy, bundler, forms.own, *ranked)
        # A framework may yet be started, and show that this process is not alone.
        may_change = runner.world_size == 1 and (world_size is None or rank == "auto")
        self._place = Place(
            runner, forms, is_persistent, (rank, world_size) if may_change else None
        )
        self._inputs = _stats.Inputs()
        if runner.job.warning:
            warnings.warn(runner.job.warning, RuntimeWarning, stacklevel=2)

    def connect(self) -> None:
        """Starts now, and waits until the workers that are there have loaded the pipeline."""
        self._place.resolve_rank()
        connection = self._runner.start()
        try:
            connection.wait(functools.partial(connection.reader.connect, connection.workers_min))
        except KeyboardInterrupt:
            self.close()
            raise

    def __iter__(self) -> Iterator[Any]:
        """Starts an epoch, or goes on from a state that was just loaded.

        A pass that has handed out a batch uses up its epoch, unless it is a first look at a single
        batch. Threads may share the iterator.
        """
        if self._place.unresolved_rank and ranks.awaits_framework():
            return self._preview()
        self._place.resolve_rank()
        return self._begin_pass()

    def _preview(self) -> Iterator[Any]:
        """Lets Lightning look at one batch before the rank is known."""
        batches = self._begin_pass()
        yield from itertools.islice(batches, 1)
        self._place.resolve_rank()
        yield from batches

    def _begin_pass(self, is_renewed: bool = False) -> Pass:
        runner, place = self._runner, self._place
        runner.identify()
        with runner.lock:
            runner.open_settings()
            if place.looks_for_changes:
                runner.send_changes()
        looks = not is_renewed and place.looks_for_changes
        is_outdated = looks and runner.request.dataset._is_outdated()
        if self.sharding == "off" and place.pending and runner.start().workers_min:
            self.connect()  # Each local worker is to give a copy, so none may be late.
        with runner.lock:
            connection = runner.start()
            runner.check_not_used_up(place.epoch)
            current = place.begin_pass(connection)
            is_outdated = (
                is_outdated and not place.step
            )  # A loaded state's epoch goes on as it was.
            if not is_outdated:
                if place.fits_form():
                    end = functools.partial(runner.end_pass, connection, place.epoch)
                    return Pass(connection, current, self.close, end)
                place.use_own_form()
        if is_outdated:
            place.use_own_form(renew=True)
        return self._begin_pass(is_outdated)

    def __len__(self) -> int:
        """This rank's steps in an epoch."""
        self._place.resolve_rank()
        if self._runner.steps is None:
            raise InvalidType(
                "the length is not known for files without index=True, from_splits or a mix with "
                "by=; after filter, flat_map, skip_errors, pack, bucket_by_length, batch_by_size "
                "or an endless repeat; for Parquet after split or with coordinated=True; or where "
                "batches are dealt first come first served"
            )
        return self._runner.steps

    def __bool__(self) -> bool:
        return True

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass run `epoch` from its start, or from a state just loaded in it."""
        self._place.set_epoch(check.integer("epoch", epoch))

    def seek(self, step: int) -> None:
        """Moves within this epoch, so that the next batch is that of `step`. Every rank calls it.

        An iterator that is under way goes on from there. Without random access, the workers first
        run on to that step. After an error or Ctrl-C, the loader is where it was.
        """
        self._place.seek(check.integer("seek: step", step))

    def trace(self, step: int, rank: int | None = None) -> list[dict[str, Any]]:
        """For each row of a rank's batch at `step`: the input, file and record that it came from.

        The epoch is that of the latest pass, and the rank by default this one. Without random
        access, the workers first run on to that step. The loader stays where it is.
        docs/tracing.md lists the keys.
        """
        step = check.integer("trace: step", step)
        rank = self.rank if rank is None else rank
        rank = check.integer("trace: rank", rank, 0, self.world_size - 1)
        return self._place.trace(step, rank)

    def state_dict(self) -> dict[str, Any]:
        """The place after the batches handed out so far, as JSON values.

        It never waits once the loader has started. Before that, it samples the data's files. After
        the same step it is the same on every rank, so one rank's will do for all.
        """
        self._check_ordered()
        return self._place.save()

    def load_state_dict(
        self, state: Mapping[str, Any], *, moved: bool = False, allow_changes: bool = False
    ) -> list[str]:
        """Makes the next pass go on from `state`, also with another world size or batch size.

        A state of other data, stages or seed is refused, and the loader then stays as it was.

        Args:
            moved: Accepts the same files in another folder.
            allow_changes: Accepts new weights, added or dropped inputs of a mix, added files,
                another pack length, and added or removed maps. Each input goes on from its place.

        Returns:
            What has changed, in words.
        """
        self._check_ordered()
        check.flag("allow_changes", allow_changes)
        if not ranks.awaits_framework():
            self._place.resolve_rank()
        return self._place.load(state, moved, allow_changes)

    @property
    def rank(self) -> int:
        return self._place.resolve_rank()

    @property
    def world_size(self) -> int:
        self._place.resolve_rank()
        return self._runner.world_size

    @property
    def epoch(self) -> int:
        """The epoch of the latest pass, or of the next one once that has run to its end."""
        return self._place.epoch

    @property
    def step(self) -> int:
        """How many batches of this epoch have been handed out, those before a state included."""
        return self._place.step

    @property
    def num_valid(self) -> int:
        """The real rows of the batch handed out last. They come first; the rest is padding."""
        self._runner.allow_padding()
        return self._runner.stat("valid_rows")

    def stats(self) -> dict[str, Any]:
        """How much the ranks wait, for which stage and worker, and what would end the wait.

        It never waits itself. docs/loader.md lists the keys.
        """
        runner, stats, at = self._runner, _stats.blank(), self._place.pending
        if connection := runner.connection:
            stats = _stats.collect(connection.reader, runner.rank) | connection.sharing.stats()
        if self.ordered and "mix" in runner.request.dataset._source:
            at = at or (Bookmark(*connection.reader.reached()) if connection else Bookmark(0))
            stats["inputs"] = self._inputs.count(runner.job, at)
        return stats

    def close(self) -> None:
        """Cancels all calls and frees the job. Batches that were handed out stay valid."""
        self._runner.close()

    def _check_ordered(self) -> None:
        if not self.ordered:
            raise InvalidArgument(
                "an unordered job has no state, because its order depends on timing; use a static "
                "sharding policy without ordered=False, or resume by epoch with set_epoch()"
            )
