"""Runs a dataset and hands its batches to a training loop."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import logging
import os
import threading
import time
import warnings
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from headrace import _core
from headrace._base import arguments as check
from headrace._base.errors import Cancelled, InvalidArgument, InvalidType
from headrace._base.lifetime import Closing
from headrace._code.user_code import CodeBundle
from headrace._datasets.dataset import Dataset
from headrace._datasets.saving import Workers
from headrace._datasets.settling import Settling
from headrace._loader import outputs, ranks
from headrace._loader import stats as _stats
from headrace._loader.connection import SLICE_SECONDS, Connection, StandbyConnection, WaitMonitor
from headrace._loader.forms import Form, Forms
from headrace._loader.passes import Pass
from headrace._loader.policy import STATIC, UNORDERED, Policy, Sharding, validate
from headrace._loader.request import TARGETS, Request, Settings, cache_options, memory_budget
from headrace._loader.resuming import Resumer
from headrace._loader.state import Bookmark, read_state
from headrace._loader.steps import Numbering, StepSearch, step_layout, step_layout_of

if TYPE_CHECKING:
    from headrace._code.bundle import Bundler

Folders = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None

_WORKERS_MAX = 1024
_ALL_DROPPED = "the epoch is empty: each lane drops its own short batch, so try fewer lanes="

_log = logging.getLogger("headrace")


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

    _job: _core.Job
    _settings: Settings | None  # None once it is closed.
    _identification: _core.Identification | None
    _drops_in_lanes: bool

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
        self._request = Request(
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
        self._bundler: Bundler | None = None
        if dataset._functions and workers != 0:
            from headrace._code import bundle

            self._bundler = bundle.Bundler(code)
        self._is_persistent = check.flag("persistent_workers", persistent_workers)
        self._lock = threading.RLock()
        self._connection: Connection | None = None
        self._pending: Bookmark | None = Bookmark(0)  # Where to begin, until the reader is told.
        self._start_bookmark = Bookmark(0)  # To start again from if the rank changes.
        self._numbering = Numbering(Bookmark(0))
        self._tracing = StandbyConnection()
        self._reads_num_valid = False
        self._inputs = _stats.Inputs()
        is_pending = rank == "auto" and ranks.awaits_framework()
        place = (0, 1) if is_pending else ranks.resolve(rank, world_size)
        self.sharding = check.choice("sharding", sharding, (*STATIC, *UNORDERED))
        ordered = self.sharding in STATIC if ordered is None else ordered
        self.ordered = check.flag("ordered", ordered)
        self._policy = Policy(
            sharding=self.sharding,
            ordered=self.ordered,
            coordinated=check.flag("coordinated", coordinated),
            share=check.flag("share", share),
            last_step=check.choice("last_step", last_step, _core.LastStep.__members__),
            has_service=service is not None,
            named=bool(name),
        )
        validate(self._policy)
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
        settling = Settling(cache=self._request.cache, is_ordered=self.ordered, workers=where)
        self._forms = Forms(dataset, asks_for_lanes, settling)
        self._form = self._forms.own
        self._request.dataset, self._request.plan = self._form.dataset, self._form.plan
        self._borrowed_epoch: int | None = None  # The one that runs in a loaded state's form.
        self._set_rank(*place)
        # A framework may yet be started, and show that this process is not alone.
        may_change = self._world_size == 1 and (world_size is None or rank == "auto")
        self._unresolved_rank = (rank, world_size) if may_change else None
        if self._job.warning:
            warnings.warn(self._job.warning, RuntimeWarning, stacklevel=2)

    def connect(self) -> None:
        """Starts now, and waits until the workers that are there have loaded the pipeline."""
        self._resolve_rank()
        connection = self._start()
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
        if self._unresolved_rank and ranks.awaits_framework():
            return self._preview()
        self._resolve_rank()
        return self._begin_pass()

    def _preview(self) -> Iterator[Any]:
        """Lets Lightning look at one batch before the rank is known."""
        batches = self._begin_pass()
        yield from itertools.islice(batches, 1)
        self._resolve_rank()
        yield from batches

    def _begin_pass(self, is_renewed: bool = False) -> Pass:
        self._identify()
        self._send_changes()
        looks = not is_renewed and (not self._is_persistent or self._pending is not None)
        is_outdated = looks and self._request.dataset._is_outdated()
        if self.sharding == "off" and self._pending and self._start().workers_min:
            self.connect()  # Each local worker is to give a copy, so none may be late.
        with self._lock:
            connection = self._start()
            if self._finished_epochs and self.epoch in self._finished_epochs:
                raise InvalidArgument(
                    f"epoch {self.epoch} of this shared stream is used up; go on to another epoch, "
                    "or omit name= for a stream of this loader's own"
                )
            if self._pending:
                connection.reader.resume(*self._pending)
                self._start_bookmark, self._pending = self._pending, None
            current = connection.reader.begin_pass(None)
            self._numbering = self._numbering.moved_to(self.epoch, self.step)
            is_outdated = is_outdated and not self.step  # A loaded state's epoch goes on as it was.
            # A changed course has only what follows the change.
            is_in_form = self._borrowed_epoch in (None, self.epoch)
            if is_in_form and (self.step or not self._form.course) and not is_outdated:
                return Pass(
                    connection,
                    current,
                    self.close,
                    functools.partial(self._end_pass, connection, self.epoch),
                )
            if not is_outdated:
                self._use_form(self._forms.own, self.epoch)
        if is_outdated:
            self._forms.renew()  # It may take long, and close() needs the lock.
            self._use_form(self._forms.own, self.epoch)
        return self._begin_pass(is_outdated)

    def _end_pass(self, connection: Connection, epoch: int) -> None:
        if self._finished_epochs is not None:
            self._finished_epochs.add(epoch)
        connection.warn()
        if self._drops_in_lanes and not self._stat("batches"):
            warnings.warn(_ALL_DROPPED, RuntimeWarning, stacklevel=3)

    def _send_changes(self) -> None:
        with self._lock:
            settings, dataset = self._open_settings(), self._request.dataset
            if not self._bundler or (self._is_persistent and not self._pending):
                return
            if "indexable" in dataset._source:
                before, now = dataset._source["length"], len(dataset._functions[0].target)
                if now != before:
                    raise InvalidArgument(
                        f"from_indexable was given {before} samples, and there are now {now}; make "
                        "the dataset and its loader anew"
                    )
            code = self._pack()
            job = code.put_into(self._job)
            if job.id() != self._job.id():
                self._job, settings.codec = job, code.codec
                if self._connection:
                    self._connection.reload(job, code.codec)

    def _pack(self) -> CodeBundle:
        assert self._bundler
        request, policy = self._request, self._policy
        is_shared = self._world_size > 1 or policy.share or (policy.named and not self.ordered)
        scope: Any = "shared" if is_shared else "own"
        functions = request.dataset._marked_functions()
        return self._bundler.pack(
            functions, scope if request.service else "local", is_shared=is_shared
        )

    def __len__(self) -> int:
        """This rank's steps in an epoch."""
        self._resolve_rank()
        if self._steps is None:
            raise InvalidType(
                "the length is not known for files without index=True, from_splits or a mix with "
                "by=; after filter, flat_map, skip_errors, pack, bucket_by_length, batch_by_size "
                "or an endless repeat; for Parquet after split or with coordinated=True; or where "
                "batches are dealt first come first served"
            )
        return self._steps

    def __bool__(self) -> bool:
        return True

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass run `epoch` from its start, or from a state just loaded in it."""
        epoch = check.integer("epoch", epoch)
        with self._lock:
            self._open_settings()
            if not self._pending:
                self._start().reader.begin_pass(epoch)
                if self._start_bookmark.epoch != epoch:
                    self._start_bookmark = Bookmark(epoch)
            elif self._pending.epoch != epoch:
                self._pending = Bookmark(epoch)
            if self._form.course and not self.step:
                self._use_form(self._forms.own, epoch)
            self._numbering = self._numbering.moved_to(self.epoch, self.step)

    def seek(self, step: int) -> None:
        """Moves within this epoch, so that the next batch is that of `step`. Every rank calls it.

        An iterator that is under way goes on from there. Without random access, the workers first
        run on to that step. After an error or Ctrl-C, the loader is where it was.
        """
        step = check.integer("seek: step", step)
        with self._lock:
            if self._borrowed_epoch not in (None, self.epoch):
                self._use_form(self._forms.own, self.epoch)
            numbering = self._numbering.moved_to(self.epoch, self.step)
        bookmark = self._search("seek", numbering, self.rank).bookmark(step)
        with self._lock:
            self._open_settings()
            if self._pending:
                self._pending = bookmark
            else:
                self._start().reader.seek(*bookmark)
            self._start_bookmark, self._numbering = bookmark, numbering
            self._drops_in_lanes &= step == 0

    def trace(self, step: int, rank: int | None = None) -> list[dict[str, Any]]:
        """For each row of a rank's batch at `step`: the input, file and record that it came from.

        The epoch is that of the latest pass, and the rank by default this one. Without random
        access, the workers first run on to that step. The loader stays where it is.
        docs/tracing.md lists the keys.
        """
        step = check.integer("trace: step", step)
        rank = self.rank if rank is None else rank
        rank = check.integer("trace: rank", rank, 0, self.world_size - 1)
        return self._search("trace", self._numbering, rank).rows(step)

    def _search(self, name: str, numbering: Numbering, rank: int) -> StepSearch:
        if not self.ordered:
            raise InvalidArgument(f"{name}: an unordered job has no fixed steps")

        @functools.cache
        def connect() -> Connection:
            with self._lock:
                if self._pending:
                    self._send_changes()
                if name == "seek" or self._connection:
                    return self._start()
                return self._tracing.open(self._job, self._open_settings())

        self._identify()
        with self._lock:
            settings = self._open_settings()
            return StepSearch(
                name, self._job, settings, numbering, rank, connect, self._open_settings
            )

    def state_dict(self) -> dict[str, Any]:
        """The place after the batches handed out so far, as JSON values.

        It never waits once the loader has started. Before that, it samples the data's files. After
        the same step it is the same on every rank, so one rank's will do for all.
        """
        self._check_ordered()
        self._identify()
        with self._lock:
            bookmark = self._pending
            if bookmark is None:
                assert self._connection
                bookmark = Bookmark(*self._connection.reader.save())
            layout = self._numbering.layout_before(bookmark, self._step_layout())
            return self._request.state_at(bookmark, self._job) | {"step_layout": layout}

    def _step_layout(self) -> str:
        return step_layout(self._request.fingerprint(), self._world_size, self._policy.last_step)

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
            self._resolve_rank()
        request = (settings := self._open_settings()).request
        saved, layout = read_state(state), step_layout_of(state)
        form = self._forms.of_state(saved)
        resumer = Resumer(
            self._forms.own, request, settings.policy, self._form, self._identify, self._identified
        )
        try:
            form, lanes, bookmark, changes = resumer.resume(saved, form, moved, allow_changes)
        except InvalidArgument:
            if form.settled is not self._form.settled and not self._pending:
                self.seek(self.step)  # So that the next pass goes on from here too.
            raise
        with self._lock:
            if form != self._forms.own and not bookmark.step:
                form, lanes, bookmark = self._forms.own, None, Bookmark(bookmark.epoch)
            if form != self._form or lanes:
                self._use_form(form, bookmark.epoch, lanes)
            self._borrowed_epoch = None if form == self._forms.own else bookmark.epoch
            # The steps before a change of course cannot be taken again.
            self._numbering = Numbering(bookmark, "" if form.course or changes else layout)
            self._start_bookmark = bookmark
            self._tracing.close()
            self._drops_in_lanes &= bookmark.step == 0
            self._pending = None if self._connection else bookmark
            if self._connection:
                self._connection.reader.resume(*bookmark)
        for change in changes:
            _log.warning("headrace: changing course at step %d: %s", bookmark.step, change)
        return changes

    def _use_form(self, form: Form, epoch: int, lanes: int | None = None) -> None:
        with self._lock:
            self._form = form
            self._request = dataclasses.replace(
                self._open_settings().request,
                dataset=form.dataset,
                plan=form.plan,
                history=form.history,
                course=form.course,
                saved_lanes=lanes,
            )
            self._set_rank(self._rank, self._world_size)
            self._disconnect()
            self._start_bookmark = self._pending = Bookmark(epoch)
            self._numbering = Numbering(self._pending)
            self._borrowed_epoch = None

    @property
    def rank(self) -> int:
        self._resolve_rank()
        return self._rank

    @property
    def world_size(self) -> int:
        self._resolve_rank()
        return self._world_size

    @property
    def epoch(self) -> int:
        """The epoch of the latest pass, or of the next one once that has run to its end."""
        return self._pending.epoch if self._pending else self._stat("epoch")

    @property
    def step(self) -> int:
        """How many batches of this epoch have been handed out, those before a state included."""
        return self._pending.step if self._pending else self._stat("step")

    @property
    def num_valid(self) -> int:
        """The real rows of the batch handed out last. They come first; the rest is padding."""
        if not self._reads_num_valid:
            self._reads_num_valid = True
            if connection := self._connection:
                connection.reader.allow_padding()
        return self._stat("valid_rows")

    def stats(self) -> dict[str, Any]:
        """How much the ranks wait, for which stage and worker, and what would end the wait.

        It never waits itself. docs/loader.md lists the keys.
        """
        stats, at = _stats.blank(), self._pending
        if connection := self._connection:
            stats = _stats.collect(connection.reader, self._rank) | connection.sharing.stats()
        if self.ordered and "mix" in self._request.dataset._source:
            at = at or (Bookmark(*connection.reader.reached()) if connection else Bookmark(0))
            stats["inputs"] = self._inputs.count(self._job, at)
        return stats

    def close(self) -> None:
        """Cancels all calls and frees the job. Batches that were handed out stay valid."""
        with self._lock:
            self._settings = None
            self._tracing.close()
            if self._connection:
                self._finalizer()

    def _set_rank(self, rank: int, world_size: int) -> None:
        request, policy = self._request, dataclasses.replace(self._policy, world_size=world_size)
        self._rank, self._world_size = rank, world_size
        inline = None
        if request.workers == 0:
            from headrace._worker.inline import Inline

            inline = Inline(request.dataset._marked_functions())
            bundle = CodeBundle(codec=inline.codec)
        else:
            bundle = self._pack() if self._bundler else CodeBundle()
        self._job, settings = request.settings(policy, rank, bundle)
        family = world_size, [code.name for code in request.dataset._functions]
        summary = b""
        if self._bundler and request.service and world_size > 1 and self._job.lanes:
            from headrace._code.differences import summarize

            summary = summarize(request.dataset._functions, bundle)
        settings.options = _stats.with_label(settings.options, request.name, family, rank, summary)
        settings.inline = inline
        self._settings, self._identification = settings, None
        self._steps = self._job.steps(settings.options)
        is_consumer = policy.group(self._job.on_demand) == _core.Group.consumers
        # A consumer's epoch may be empty just because other consumers took all of it.
        has_own_lanes = self._job.lanes > 1 and not is_consumer
        self._drops_in_lanes = has_own_lanes and _drops_remainders(request.dataset)
        # Only a consumer of a shared stream cannot read an epoch again.
        self._finished_epochs: set[int] | None = set() if is_consumer else None

    def _resolve_rank(self) -> None:
        with self._lock:
            if not self._unresolved_rank or self._settings is None:
                return
            if ranks.awaits_framework():
                raise InvalidArgument(
                    "Lightning tells this process its rank only within Trainer.fit, so use the "
                    "loader there; configure_optimizers can ask for len(loader) or "
                    "trainer.estimated_stepping_batches"
                )
            rank, world_size = ranks.resolve(*self._unresolved_rank)
            if world_size == 1:
                return
            if self._stat("batches") > 1:
                raise InvalidArgument(
                    f"this loader has been reading everything, and now is rank {rank} of "
                    f"{world_size}; make it after the framework has started its processes"
                )
            self._set_rank(rank, world_size)
            self._unresolved_rank = None
            self._disconnect()
            self._pending = self._pending or self._start_bookmark

    def _identify(self) -> _core.Job:
        """Storage may never answer, so this waits without the lock, which close() needs."""
        with self._lock:
            if self._job.is_identified:
                return self._job
            self._identification = pending = self._identification or _core.Identification(self._job)
        job = self._identified(pending)
        with self._lock:
            if self._identification is pending:
                self._job, self._identification = job, None
        return job

    def _identified(self, pending: _core.Identification) -> _core.Job:
        was_open = self._settings is not None
        waits, start = WaitMonitor(self._request.timeout), time.monotonic()
        while isinstance(job := pending.result(SLICE_SECONDS), str):
            if was_open:
                self._open_settings()
            waits.check(start, job, has_contact=True)
        return job

    def _disconnect(self) -> None:
        if self._connection:
            self._finalizer()
            self._connection = None

    def _check_ordered(self) -> None:
        if not self.ordered:
            raise InvalidArgument(
                "an unordered job has no state, because its order depends on timing; use a static "
                "sharding policy without ordered=False, or resume by epoch with set_epoch()"
            )

    def _open_settings(self) -> Settings:
        if self._settings is None:
            raise Cancelled("the loader is closed")
        return self._settings

    def _start(self) -> Connection:
        self._open_settings()
        self._identify()
        with self._lock:
            settings = self._open_settings()
            if self._connection is None:
                self._tracing.close()
                self._connection = Connection(self._job, settings)
                self._finalizer = weakref.finalize(self, self._connection.close)
                if self._reads_num_valid:
                    self._connection.reader.allow_padding()
            return self._connection

    def _stat(self, name: str) -> int:
        return getattr(self._connection.reader.stats(), name) if self._connection else 0


def _drops_remainders(dataset: Dataset) -> bool:
    batches = [stage.get("bucket", stage).get("batch", {}) for stage in dataset._stages]
    return any(batch.get("remainder") == "DROP" for batch in batches)
