"""A loader's job, and the connection on which it runs."""

from __future__ import annotations

import dataclasses
import threading
import time
import warnings
import weakref
from typing import TYPE_CHECKING, Any

from headrace import _core
from headrace._base.errors import Cancelled, InvalidArgument
from headrace._code.user_code import CodeBundle
from headrace._datasets.dataset import Dataset
from headrace._loader.connection import SLICE_SECONDS, Connection, StandbyConnection, WaitMonitor
from headrace._loader.forms import Form
from headrace._loader.policy import Policy
from headrace._loader.request import Request, Settings
from headrace._loader.stats import with_label

if TYPE_CHECKING:
    from headrace._code.bundle import Bundler

_ALL_DROPPED = "the epoch is empty: each lane drops its own short batch, so try fewer lanes="


class Runner:
    """Makes the job for a form and a rank, keeps its code up to date, and starts it on demand.

    `lock` guards it and the loader's Place. Collecting it closes its connection.
    """

    job: _core.Job
    steps: int | None  # This rank's in an epoch, if they are known.
    drops_in_lanes: bool
    _settings: Settings | None  # None once it is closed.
    _identification: _core.Identification | None

    def __init__(
        self,
        request: Request,
        policy: Policy,
        bundler: Bundler | None,
        form: Form,
        rank: int,
        world_size: int,
    ) -> None:
        self.lock = threading.RLock()
        self.request, self.policy, self._bundler = request, policy, bundler
        self.connection: Connection | None = None
        self.tracing = StandbyConnection()
        self._allows_padding = False
        self._set_form(form, None)
        self._set_rank(rank, world_size)

    @property
    def is_closed(self) -> bool:
        return self._settings is None

    def open_settings(self) -> Settings:
        if self._settings is None:
            raise Cancelled("the loader is closed")
        return self._settings

    def change_form(self, form: Form, lanes: int | None) -> None:
        """Like `change_rank`, it ends the connection. The caller holds the lock."""
        self.open_settings()
        self._set_form(form, lanes)
        self.change_rank(self.rank, self.world_size)

    def change_rank(self, rank: int, world_size: int) -> None:
        self._set_rank(rank, world_size)
        if self.connection:
            self._finalizer()
            self.connection = None

    def _set_form(self, form: Form, lanes: int | None) -> None:
        self.form = form
        self.request = dataclasses.replace(
            self.request,
            dataset=form.dataset,
            plan=form.plan,
            history=form.history,
            course=form.course,
            saved_lanes=lanes,
        )

    def _set_rank(self, rank: int, world_size: int) -> None:
        request, policy = self.request, dataclasses.replace(self.policy, world_size=world_size)
        self.rank, self.world_size = rank, world_size
        inline = None
        if request.workers == 0:
            from headrace._worker.inline import Inline

            inline = Inline(request.dataset._marked_functions())
            bundle = CodeBundle(codec=inline.codec)
        else:
            bundle = self._pack() if self._bundler else CodeBundle()
        self.job, settings = request.settings(policy, rank, bundle)
        family = world_size, [code.name for code in request.dataset._functions]
        summary = b""
        if self._bundler and request.service and world_size > 1 and self.job.lanes:
            from headrace._code.differences import summarize

            summary = summarize(request.dataset._functions, bundle)
        settings.options = with_label(settings.options, request.name, family, rank, summary)
        settings.inline = inline
        self._settings, self._identification = settings, None
        self.steps = self.job.steps(settings.options)
        is_consumer = policy.group(self.job.on_demand) == _core.Group.consumers
        # A consumer's epoch may be empty just because other consumers took all of it.
        has_own_lanes = self.job.lanes > 1 and not is_consumer
        self.drops_in_lanes = has_own_lanes and _drops_remainders(request.dataset)
        # Only a consumer of a shared stream cannot read an epoch again.
        self._finished_epochs: set[int] | None = set() if is_consumer else None

    def send_changes(self) -> None:
        """Packs the code again, and reloads the job if it differs. The caller holds the lock."""
        settings, dataset = self.open_settings(), self.request.dataset
        if not self._bundler:
            return
        if "indexable" in dataset._source:
            before, now = dataset._source["length"], len(dataset._functions[0].target)
            if now != before:
                raise InvalidArgument(
                    f"from_indexable was given {before} samples, and there are now {now}; make "
                    "the dataset and its loader anew"
                )
        code = self._pack()
        job = code.put_into(self.job)
        if job.id() != self.job.id():
            self.job, settings.codec = job, code.codec
            if self.connection:
                self.connection.reload(job, code.codec)

    def _pack(self) -> CodeBundle:
        assert self._bundler
        request, policy = self.request, self.policy
        is_shared = self.world_size > 1 or policy.share or (policy.named and not policy.ordered)
        scope: Any = "shared" if is_shared else "own"
        functions = request.dataset._marked_functions()
        return self._bundler.pack(
            functions, scope if request.service else "local", is_shared=is_shared
        )

    def identify(self) -> _core.Job:
        """Storage may never answer, so this waits without the lock, which close() needs."""
        with self.lock:
            if self.job.is_identified:
                return self.job
            self._identification = pending = self._identification or _core.Identification(self.job)
        job = self.wait_for(pending)
        with self.lock:
            if self._identification is pending:
                self.job, self._identification = job, None
        return job

    def wait_for(self, pending: _core.Identification) -> _core.Job:
        was_open = not self.is_closed
        waits, start = WaitMonitor(self.request.timeout), time.monotonic()
        while isinstance(job := pending.result(SLICE_SECONDS), str):
            if was_open:
                self.open_settings()
            waits.check(start, job, has_contact=True)
        return job

    def start(self) -> Connection:
        """The connection, which the first call opens."""
        self.open_settings()
        self.identify()
        with self.lock:
            settings = self.open_settings()
            if self.connection is None:
                self.tracing.close()
                self.connection = Connection(self.job, settings)
                self._finalizer = weakref.finalize(self, self.connection.close)
                if self._allows_padding:
                    self.connection.reader.allow_padding()
            return self.connection

    def allow_padding(self) -> None:
        """For this connection and all later ones."""
        if not self._allows_padding:
            self._allows_padding = True
            if connection := self.connection:
                connection.reader.allow_padding()

    def check_not_used_up(self, epoch: int) -> None:
        if self._finished_epochs and epoch in self._finished_epochs:
            raise InvalidArgument(
                f"epoch {epoch} of this shared stream is used up; go on to another epoch, "
                "or omit name= for a stream of this loader's own"
            )

    def end_pass(self, connection: Connection, epoch: int) -> None:
        if self._finished_epochs is not None:
            self._finished_epochs.add(epoch)
        connection.warn()
        if self.drops_in_lanes and not self.stat("batches"):
            warnings.warn(_ALL_DROPPED, RuntimeWarning, stacklevel=3)

    def stat(self, name: str) -> int:
        return getattr(self.connection.reader.stats(), name) if self.connection else 0

    def close(self) -> None:
        with self.lock:
            self._settings = None
            self.tracing.close()
            if self.connection:
                self._finalizer()


def _drops_remainders(dataset: Dataset) -> bool:
    batches = [stage.get("bucket", stage).get("batch", {}) for stage in dataset._stages]
    return any(batch.get("remainder") == "DROP" for batch in batches)
