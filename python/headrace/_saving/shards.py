"""Writes samples as Arrow shards, and goes on from any checkpoint.

The shards' bytes depend on the samples alone, and not on when checkpoints were taken. So a loader's
state fits a cache that another host has built.
"""

import os
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from headrace._base.errors import DataError
from headrace._datasets.dataset import Json
from headrace._formats.arrow import arrow
from headrace._saving.encoding import Slot, encode
from headrace._saving.folder import Folder, sync, write_file
from headrace._saving.groups import Group, GroupLoader

_BATCH_BYTES = 8 << 20  # As the core counts them: see Element::ByteSize.
_END = b"\xff\xff\xff\xff\0\0\0\0"  # Of an IPC stream.


class ShardWriter:
    """Appends record batches to the last shard. Samples are pending until they fill a batch."""

    def __init__(
        self, folder: Folder, shard_bytes: int, rows: int, checkpoint: Json | None
    ) -> None:
        """`checkpoint` is what the method of that name gave after `rows` samples."""
        self.rows = rows
        self._folder = folder
        self._shard_bytes = shard_bytes
        self._layout = Slot()
        self._sizes: list[int] = []  # Of the shards. The last has no end marker yet.
        self._pending: list[Any] = []
        self._pending_bytes = 0
        self._pending_file = 0  # Two files take turns, so that the last checkpoint's stays whole.
        self._schema = None
        os.makedirs(folder.shards, exist_ok=True)
        if checkpoint:
            self._restore(checkpoint)

    def add(self, group: Group) -> None:
        samples, size = group
        self.rows += len(samples)
        self._pending += samples
        self._pending_bytes += size
        if self._pending_bytes >= min(_BATCH_BYTES, self._shard_bytes):
            self._flush()

    def _flush(self) -> None:
        """Leaves nothing pending, and at least one shard."""
        if self._sizes and not self._pending:
            return
        batch = encode(self._layout, self._pending, self.rows - len(self._pending))
        self._pending, self._pending_bytes = [], 0
        has_room = self._sizes and self._sizes[-1] < self._shard_bytes
        if not (has_room and batch.schema.equals(self._schema, check_metadata=True)):
            if self._sizes:
                self._append(_END)
                sync(self._path(len(self._sizes) - 1))
            self._schema = batch.schema
            self._sizes.append(0)
            self._append(batch.schema.serialize())
        if len(batch):
            self._append(batch.serialize())

    def checkpoint(self) -> Json:
        """Makes all samples so far durable. The previous result stays valid, and no earlier one."""
        if self._pending:
            batch = encode(Slot(), self._pending, self.rows - len(self._pending))
            self._pending_file = 1 - self._pending_file
            write_file(self._pending_path(), batch.schema.serialize(), batch.serialize(), _END)
        if self._sizes:
            sync(self._path(len(self._sizes) - 1))
        sync(self._folder.shards)
        sync(self._folder.work)
        return {
            "layout": self._layout.to_json(),
            "sizes": [*self._sizes],
            "pending": [self._pending_file, len(self._pending), self._pending_bytes],
        }

    def finish(self) -> Json:
        """The last checkpoint, which is for `unify`. Nothing may be added afterwards."""
        self._flush()
        self._append(_END)
        return self.checkpoint()

    def _restore(self, checkpoint: Json) -> None:
        self._layout, self._sizes = Slot.from_json(checkpoint["layout"]), checkpoint["sizes"]
        self._schema = encode(self._layout, []).schema
        self._pending_file, count, self._pending_bytes = checkpoint["pending"]
        paths = [*map(self._path, range(len(self._sizes)))]
        for path, size in zip(paths, self._sizes, strict=True):
            if not os.path.exists(path) or os.path.getsize(path) < size:
                raise _damaged(path, self._folder)
        for entry in os.scandir(self._folder.shards):
            if entry.path not in paths:
                os.remove(entry.path)
        if paths:
            os.truncate(paths[-1], self._sizes[-1])
        if count:
            groups = _read(self._pending_path())
            self._pending = [sample for samples, _ in groups for sample in samples]
        if len(self._pending) != count:
            raise _damaged(self._pending_path(), self._folder)

    def _append(self, data: Any) -> None:
        with open(self._path(len(self._sizes) - 1), "ab") as file:
            self._sizes[-1] += file.write(data)

    def _path(self, number: int) -> str:
        return os.path.join(self._folder.shards, f"{number:06}.arrow")

    def _pending_path(self) -> str:
        return os.path.join(self._folder.work, f"pending-{self._pending_file}.arrow")


def unify(folder: Folder, checkpoint: Json) -> None:
    """Writes the shards again that predate the last layout, so that all have one schema.

    After a crash, it may be called again.
    """
    layout = Slot.from_json(checkpoint["layout"])
    schema = encode(layout, []).schema
    names = sorted(os.listdir(folder.shards))
    if len(names) != len(checkpoint["sizes"]):
        raise _damaged(folder.shards, folder)
    for path in (os.path.join(folder.shards, name) for name in names):
        with pa.OSFile(path) as file:
            if pa.ipc.open_stream(file).schema.equals(schema, check_metadata=True):
                continue
        with open(temporary := os.path.join(folder.work, "again.arrow"), "wb") as out:
            out.write(schema.serialize())
            out.writelines(encode(layout, samples).serialize() for samples in _batches(_read(path)))
            out.write(_END)
        sync(temporary)
        os.replace(temporary, path)
    sync(folder.shards)


def _read(path: str) -> Iterator[Group]:
    with GroupLoader(arrow(path), workers=0) as loader:
        yield from loader


def _batches(groups: Iterable[Group]) -> Iterator[list[Any]]:
    batch: list[Any] = []
    total = 0
    for samples, size in groups:
        batch += samples
        if (total := total + size) >= _BATCH_BYTES:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def _damaged(path: str, folder: Folder) -> DataError:
    return DataError(f"{path} has lost samples that were saved; delete {folder.path} to start over")
