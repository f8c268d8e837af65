"""The bytes of a Parquet file: its footer, and the columns of a row group."""

import bisect
import dataclasses
import io
import os
import zlib
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from headrace import _core
from headrace._base.errors import DataError

# For each column that is being read. pyarrow reads a larger page past its buffer.
_BUFFER_BYTES = 2**20
_LOCAL_BUFFER_BYTES = 2**15
_MAGIC = b"PAR1"
_TAIL_BYTES = 64 * 2**10
_FOOTER_BYTES_MAX = 2**30
_OTHER_HEADS = {
    b"\x1f\x8b": "it is compressed with gzip as a whole; unpack it first",
    b"\x28\xb5\x2f\xfd": "it is compressed with zstd as a whole; unpack it first",
    b"version https://git-lfs": "it is a Git LFS pointer; run `git lfs pull`",
    b"ARROW1": "it is an Arrow file; arrow() reads those",
    b"\xff\xff\xff\xff": "it is an Arrow stream; arrow() reads those",
}


@dataclasses.dataclass(frozen=True)
class Footer:
    metadata: Any
    checksum: int
    file: _core.File  # It reads only the version that has this footer.


def read_footer(file: _core.File, name: str) -> Footer:
    size = file.size()
    tail = file.read(max(size - _TAIL_BYTES, 0), size)
    if tail.endswith(b"PARE"):
        raise DataError(f"{name} is encrypted, which is not supported")
    if size < 12 or not tail.endswith(_MAGIC):
        raise DataError(f"{name} {_diagnose(file.read(0, 32))}")
    length = int.from_bytes(tail[-8:-4], "little") + 8
    if length > min(size - len(_MAGIC), _FOOTER_BYTES_MAX):
        raise DataError(f"{name} is damaged: it has {size} bytes, and claims a footer of {length}")
    footer = tail[-length:] if length <= len(tail) else file.read(size - length, size)
    try:
        metadata = pq.read_metadata(pa.BufferReader(_MAGIC + footer))
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DataError(f"{name} has a damaged footer: {str(error).strip()}") from None
    return Footer(metadata, zlib.crc32(footer), file)


def open_parquet(source: Any, metadata: Any) -> Any:
    return pq.ParquetFile(
        source,
        metadata=metadata,
        buffer_size=_BUFFER_BYTES if isinstance(source, Prefetched) else _LOCAL_BUFFER_BYTES,
        pre_buffer=False,
        page_checksum_verification=True,
        # Spark's timestamps. As nanoseconds, those outside 1678 to 2261 would silently wrap.
        coerce_int96_timestamp_unit="us",
    )


def _diagnose(head: bytes) -> str:
    if not head:
        return "is empty"
    if head.startswith(_MAGIC):
        return "is truncated: it starts as a Parquet file, but lacks the footer"
    causes = (cause for start, cause in _OTHER_HEADS.items() if head.startswith(start))
    return f"is not a Parquet file: {next(causes, f'it starts with {head[:16]!r}')}"


@dataclasses.dataclass
class _Span:
    """A large column, or small ones that lie side by side."""

    start: int  # Of `data`.
    end: int
    chunks: _core.ByteStream
    data: bytes = b""

    def read_at(self, start: int, end: int) -> bytes:
        pieces = []
        while True:
            pieces.append(self.data[max(start - self.start, 0) : end - self.start])
            if end <= self.start + len(self.data):
                return b"".join(pieces)
            self.start, self.data = self.start + len(self.data), self.chunks.next()


class Prefetched(io.RawIOBase):
    """A remote file for pyarrow, which will read each of `spans` from its start to its end.

    `spans` is not looked at before the first read.
    """

    def __init__(self, file: _core.File, spans: Iterable[tuple[int, int]]) -> None:
        self._file = file
        self._expected = iter(spans)
        self._spans: list[_Span] = []
        self._position = 0
        self.size = file.size()

    def _start_spans(self) -> None:
        merged: list[tuple[int, int]] = []
        for start, end in sorted(self._expected):
            if merged and start == merged[-1][1] and end - merged[-1][0] <= _BUFFER_BYTES:
                start = merged.pop()[0]
            if 0 <= start < end <= self.size:
                merged.append((start, end))
        self._spans += [_Span(*span, self._file.stream(*span, _BUFFER_BYTES)) for span in merged]

    def read_at(self, start: int, end: int) -> bytes:
        after = bisect.bisect_right(self._spans, start, key=lambda span: span.start)
        if after and end <= self._spans[after - 1].end:
            return self._spans[after - 1].read_at(start, end)
        return self._file.read(start, end)

    def read(self, count: int = -1, /) -> bytes:
        self._start_spans()
        data = self.read_at(self._position, self.size if count < 0 else self._position + count)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._spans.clear()
        super().close()
