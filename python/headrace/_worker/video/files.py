"""A video's bytes, in memory or on disk, and the checks that come before FFmpeg reads them."""

import os
import struct
from collections.abc import Iterator

from headrace._base.errors import DataError
from headrace._worker.media_files import open_local

_MP4_BOXES_MAX = 10_000  # In one parent. Those after them go unchecked.
_MP4_SAMPLE_SIZES = (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsz")
_MP4_SAMPLES_PER_BYTE_MAX = 16  # QuickTime counts each sample of compressed sound.
_MATROSKA_MAGIC = b"\x1a\x45\xdf\xa3"
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"


class VideoFile:
    """A file object for PyAV. It has no name, so FFmpeg goes by the content alone."""

    def __init__(self, source: object, root: str) -> None:
        self._memory = source if isinstance(source, memoryview) else None
        self._descriptor = -1
        self._offset = 0
        self.version: tuple[int, ...] | None = None  # Of a file on disk.
        if self._memory is None:
            self._open(source, root)
        else:
            self.size = len(self._memory)

    def _open(self, path: object, root: str) -> None:
        if not isinstance(path, str | os.PathLike):
            raise DataError(f"expected a video's bytes or path, but got a {type(path).__name__}")
        self._descriptor, found = open_local(os.fsdecode(path), root)
        self.size = found.st_size
        self.version = found.st_dev, found.st_ino, self.size, found.st_mtime_ns, found.st_ctime_ns

    def release(self) -> None:
        if self._memory is None:
            os.close(self._descriptor)
            self._descriptor = -1
        else:
            self._memory.release()

    def read_at(self, offset: int, size: int) -> bytes:
        if not 0 <= offset < self.size:
            return b""
        if self._memory is None:
            return os.pread(self._descriptor, size, offset)
        return bytes(self._memory[offset : offset + size])

    def read(self, size: int) -> bytes:
        data = self.read_at(self._offset, size)
        self._offset += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._offset = offset + (0, self._offset, self.size)[whence]
        return self._offset

    def tell(self) -> int:
        return self._offset


def is_mp4(file: VideoFile) -> bool:
    return file.read_at(4, 4) in (b"ftyp", b"moov", b"mdat", b"wide", b"free")


def is_piped_avi(file: VideoFile) -> bool:
    """Its writer could not go back to fill in the header's sizes."""
    return file.read_at(0, 8) == b"RIFF\xff\xff\xff\xff"


def check_sizes(file: VideoFile) -> None:
    """FFmpeg takes a truncated file for a short one, and allocates an index of any claimed size."""
    if not file.size:
        raise DataError("the file is empty")
    head = file.read_at(0, 128)
    if is_mp4(file):
        _check_mp4(file, 0, file.size, _MP4_SAMPLE_SIZES)
    elif head.startswith(_MATROSKA_MAGIC):
        _check_end(file, _matroska_end(head))
    elif head.startswith(b"RIFF") and not is_piped_avi(file):
        _check_end(file, 8 + int.from_bytes(head[4:8], "little"))


def _check_end(file: VideoFile, end: int) -> None:
    if end > file.size:
        raise DataError(f"the file is truncated: it has {file.size:,} of {end:,} bytes")


def _matroska_end(head: bytes) -> int:
    """Zero if the header does not tell, as that of a live recording does not."""
    before, found, after = head.partition(_MATROSKA_SEGMENT)
    if len(after) < 8 or not after[0]:
        return 0
    length = 9 - after[0].bit_length()
    unknown = (1 << 7 * length) - 1
    size = int.from_bytes(after[:length]) & unknown
    return 0 if size == unknown else len(before + found) + length + size


def _check_mp4(file: VideoFile, begin: int, end: int, path: tuple[bytes, ...]) -> None:
    for kind, first, last in _mp4_boxes(file, begin, end):
        if kind in (b"mdat", b"moov", b"moof"):  # Cameras may append anything after these.
            _check_end(file, last)
        if kind == path[0] and path[1:]:
            _check_mp4(file, first, min(last, end), path[1:])
        elif kind == path[0] and len(fields := file.read_at(first + 4, 8)) == 8:
            size, count = struct.unpack(">II", fields)
            if count * size > file.size * _MP4_SAMPLES_PER_BYTE_MAX or (
                not size and count > file.size
            ):
                raise DataError(f"its header claims {count:,} frames in {file.size:,} bytes")


def _mp4_boxes(file: VideoFile, begin: int, end: int) -> Iterator[tuple[bytes, int, int]]:
    """Each box's type, and where its content begins and ends."""
    for _ in range(_MP4_BOXES_MAX):
        if begin >= end or len(header := file.read_at(begin, 16)) < 16:
            return
        size, kind, large_size = struct.unpack(">I4sQ", header)
        size, header_bytes = (large_size, 16) if size == 1 else (size, 8)
        if size < header_bytes:
            return
        yield kind, begin + header_bytes, begin + size
        begin += size
