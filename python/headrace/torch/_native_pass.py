"""For native=True: one epoch's batches, asked of a native pipeline by their files' numbers."""

import contextlib
import struct
from typing import Any

from torch.utils.data import default_collate

from headrace._base import errors
from headrace._worker import seeding
from headrace.torch import _native_batch
from headrace.torch._batch_spec import BatchSpec
from headrace.torch._native import NativeDataset
from headrace.torch._native_batch import Row, has_own_collate
from headrace.torch._order import EpochOrder
from headrace.torch._passes import MapStylePass, Request
from headrace.torch._sampling import derive_seed
from headrace.torch._stages import Failure, PackedBatch
from headrace.torch._workers import Workers

_DEPTH_MIN = 4  # Each batch is shared between all threads, so a few keep them busy.


class NativePass(MapStylePass):
    """Unless worker processes run a `collate_fn`, it adds the targets to the images itself."""

    def __init__(self, loader: Any, order: EpochOrder, workers: Workers, pass_id: object) -> None:
        self._dataset: NativeDataset = loader._runtime.native
        self._spec = BatchSpec.of(loader)
        self._rank = order.sampling.place()[0]
        is_default = loader.collate_fn is default_collate and not has_own_collate(loader)
        self._is_stacked = self._spec.batched and is_default
        self._rows: dict[int, tuple[int, list[Row]]] = {}  # By number, with the batch's seed.
        self._failures: dict[int, Failure] = {}  # Of bad indices. Each is raised in its turn.
        super().__init__(loader, order, workers, pass_id)
        self._depth_min = max(self._depth_min, _DEPTH_MIN)

    def _encode(self, request: Request) -> bytes:
        indices = request.indices if self._spec.batched else [request.indices]
        try:
            files, rows = self._dataset.look_up(indices)
        except (IndexError, TypeError, OverflowError) as error:
            self._failures[request.number] = errors.pack(error, self._workers.codec)
            files, rows = self._dataset.look_up([])
        seed = derive_seed(request.seed, self._rank)
        if self._workers.config.has_processes:
            note = self._workers.codec.dumps(tuple(request._replace(seed=seed, indices=rows)))
        else:
            note, self._rows[request.number] = b"%d" % request.number, (seed, rows)
        return struct.pack("<QQ", seed, len(rows)) + bytes(files.astype("<u8")) + note

    def _receive(self) -> tuple[int, PackedBatch | None, Failure | None]:
        has_processes = self._workers.config.has_processes
        number, packed, failure = super()._receive() if has_processes else self._receive_images()
        if failure := self._failures.pop(number, failure):
            self._rows.pop(number, None)
        return number, packed, failure

    def _receive_images(self) -> tuple[int, PackedBatch | None, Failure | None]:
        note, batch, error = self._workers.next(self._loader.timeout)
        if error is not None:
            return int(note), None, (error, b"")
        images = _native_batch.images_of(batch)
        return int(note), (b"", images if isinstance(images, list) else [images]), None

    def _unpack(self, number: int, packed: PackedBatch) -> Any:
        if self._workers.config.has_processes:
            return super()._unpack(number, packed)
        seed, rows = self._rows.pop(number)
        spec, finishes, arrays = self._spec, self._dataset.job.finishes, packed[1]
        images = arrays[0] if len(arrays) == 1 else arrays  # A single image always stacks.
        with contextlib.ExitStack() as stack:
            if not self._is_stacked or any(each.target_transform for each in finishes):
                # As on a worker, the user's code draws neither from nor for the trainer.
                stack.enter_context(seeding.restoring(()))
                seeding.seed(seed)
            if self._is_stacked and len(arrays) == 1:
                return _native_batch.stacked(finishes, images, rows)
            return spec.collate(_native_batch.samples_of(spec, finishes, images, rows))
