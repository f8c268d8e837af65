"""An open video, as the native stage uses it. See Video in media/video_decoder.h."""

import collections
import contextlib
import threading
from collections.abc import Generator, Iterator

import av
import numpy as np
from numpy.typing import NDArray

from headrace._base.errors import DataError
from headrace._worker.video.decoding import decode_frames
from headrace._worker.video.demuxer import Demuxer
from headrace._worker.video.files import VideoFile, check_sizes
from headrace._worker.video.index import Index, WrongIndex, by_decoding, make_index
from headrace._worker.video.pictures import Picture, orientation_of, picture_of

_CACHE_BYTES_MAX = 128 << 20


class _IndexCache:
    """The indexes of the files on disk that were used last. Any thread may use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._indexes: collections.OrderedDict[object, Index] = collections.OrderedDict()
        self._bytes = 0

    def index_of(self, demuxer: Demuxer) -> Index:
        if (version := demuxer.file.version) is None:
            return make_index(demuxer)
        with self._lock:
            if index := self._indexes.get(version):
                self._indexes.move_to_end(version)
                return index
        index = make_index(demuxer)
        with self._lock:
            if self._indexes.setdefault(version, index) is index:
                self._bytes += self._size_of(index)
            while self._bytes > _CACHE_BYTES_MAX:
                self._bytes -= self._size_of(self._indexes.popitem(last=False)[1])
        return index

    @staticmethod
    def _size_of(index: Index) -> int:
        return 1024 + index.times.nbytes + index.positions.nbytes + 200 * len(index.keyframes)


_cache = _IndexCache()


class Video:
    def __init__(self, source: object, pixels_max: int, root: str) -> None:
        self._pictures: Generator[Picture, None, None] | None = None
        self._is_corrected = False
        with contextlib.ExitStack() as stack, _as_data_error():
            stack.callback((file := VideoFile(source, root)).release)
            check_sizes(file)
            self._demuxer = Demuxer(file, pixels_max)
            stack.callback(self._demuxer.close)
            self._index = _cache.index_of(self._demuxer)
            self._resources = stack.pop_all()

    def close(self) -> None:
        with self._resources:
            if self._pictures:
                self._pictures.close()

    def times(self) -> NDArray[np.float64]:
        return self._index.times

    def choose(self, numbers: list[int]) -> None:
        self._pictures = self._decode(numbers)

    def next_picture(self) -> Picture | None:
        """None if the index was wrong, and has been replaced."""
        assert self._pictures
        try:
            return next(self._pictures)
        except (WrongIndex, av.FFmpegError) as error:
            if self._is_corrected:
                raise DataError("its frames are damaged") from error
        # The cache keeps the first index: a clip must not depend on which others came before it.
        self._is_corrected = True
        with _as_data_error():
            self._index = by_decoding(self._demuxer).without_seeking()
        return None

    def _decode(self, numbers: list[int]) -> Generator[Picture, None, None]:
        orientation = 0
        for frame in decode_frames(self._demuxer, self._index, numbers):
            orientation = orientation or orientation_of(frame)
            yield picture_of(frame, orientation)


@contextlib.contextmanager
def _as_data_error() -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise DataError(f"it is damaged, or has more than max_pixels: {error.strerror}") from error
