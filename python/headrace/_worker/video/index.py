"""Finds out which packet holds each frame, and when the frame is shown.

A frame's number is its place in the output of a decoder that reads the whole file. There are three
ways to an index, from the fastest: an MP4 file's header, a scan of the packets, and that decoding.
"""

import bisect
import contextlib
import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from headrace._base.errors import DataError
from headrace._worker.video.demuxer import Demuxer, Keyframe, read_packets
from headrace._worker.video.files import is_piped_avi

# A frame is decoded at most this many packets after its turn to be shown.
_REORDER_MAX = 16
# Each of their packets in an MP4 file is one frame.
_PLAIN_CODECS = frozenset({"h264", "hevc", "vp9", "av1"})
# An MPEG-4 packet of up to this size may be a placeholder, which gives no frame.
_PLACEHOLDER_BYTES_MAX = 19
_DURATION_SLACK_SECONDS = 60


class WrongIndex(Exception):
    """The packets or the decoder's output are not as the index says."""


@dataclasses.dataclass(frozen=True, slots=True)
class Place:
    keyframe: int  # The last one from which the frame can be decoded, in Index.keyframes.
    position: int  # Of its packet.


@dataclasses.dataclass(frozen=True)
class Index:
    times: NDArray[np.float64]  # See Video::Times in media/video_decoder.h.
    positions: NDArray[np.int64]  # Of each frame's packet.
    keyframes: list[Keyframe]
    first_numbers: list[int]  # For each keyframe, the first frame that can be decoded from it.
    trusts_timestamps: bool = True

    def find(self, demuxer: Demuxer, numbers: list[int]) -> list[Place]:
        return [Place(self._keyframe_of(n), int(self.positions[n])) for n in numbers]

    def without_seeking(self) -> "Index":
        first = dataclasses.replace(self.keyframes[0], offset=None)
        return dataclasses.replace(self, keyframes=[first], first_numbers=[0])

    def _keyframe_of(self, number: int) -> int:
        return max(bisect.bisect_right(self.first_numbers, number) - 1, 0)


class HeaderIndex(Index):
    """FFmpeg gives an MP4 file's table in the order of decoding, without the order of showing.

    So `positions` ascend, and `first_numbers` count the frames that are decoded before a keyframe.
    Those are also shown before all others, so the packets from a keyframe on tell the rest.
    """

    def find(self, demuxer: Demuxer, numbers: list[int]) -> list[Place]:
        places = []
        for number, group in itertools.groupby(numbers, self._keyframe_of):
            ranks = [each - self.first_numbers[number] for each in group]
            last = self.first_numbers[number] + ranks[-1] + _REORDER_MAX
            end = self.positions[min(last, len(self.positions) - 1)] + 1
            span = range(self.keyframes[number].position, end)
            packets = zip(span, demuxer.packets_from(self.keyframes, number), strict=False)
            read = [(packet.pts, position, packet.is_discard) for position, packet in packets]
            if len(read) < len(span) or len({pts for pts, _, _ in read} - {None}) < len(read):
                raise WrongIndex
            shown = sorted(each for each in read if not each[2])
            if len(shown) <= ranks[-1]:
                raise WrongIndex
            for pts, position, _ in (shown[rank] for rank in ranks):
                # In an open group of pictures, frames before a keyframe come after it in the file.
                places.append(Place(max(number - (pts < read[0][0]), 0), position))
        return places


def make_index(demuxer: Demuxer) -> Index:
    return _from_header(demuxer) or _from_packets(demuxer) or by_decoding(demuxer)


def _from_header(demuxer: Demuxer) -> Index | None:
    """For a constant frame rate, since the table lacks the times at which frames are shown."""
    stream = demuxer.stream
    if demuxer.format != "mov" or demuxer.codec not in _PLAIN_CODECS:
        return None
    entries = list(stream.index_entries)
    if not 2 <= len(entries) <= stream.frames:  # Fragments have tables of their own.
        return None
    steps = np.diff([entry.timestamp for entry in entries])
    offsets = np.array([entry.pos for entry in entries])
    flags = np.array([entry.flags for entry in entries])
    positions = np.flatnonzero(flags & 2 == 0)  # An edit list hides the others.
    step = int(steps[0])
    if step <= 0 or (steps != step).any() or (np.diff(offsets) <= 0).any() or not flags[0] & 1:
        return None
    if offsets[-1] + entries[-1].size > demuxer.file.size:
        raise DataError("the file is truncated: it ends before its last frame")
    if not len(positions) or abs((stream.duration or 0) - len(positions) * step) > 2 * step:
        return None
    head = [packet.pts for packet in itertools.islice(demuxer.packets(), 2)]
    if len(head) < 2 or None in head or head[1] < head[0]:
        return None
    starts = np.flatnonzero(flags & 1).tolist()
    return HeaderIndex(
        np.arange(len(positions) + 1, dtype=np.float64) * float(step * stream.time_base),
        positions,
        [Keyframe(start, int(offsets[start]), head[0] + start * step) for start in starts],
        np.searchsorted(positions, starts).tolist(),
    )


class _Scan:
    """What the packets say of themselves. Those before the first keyframe cannot be decoded."""

    def __init__(self, demuxer: Demuxer) -> None:
        self._demuxer = demuxer
        self.pts: list[Any] = []
        self.dts: list[Any] = []
        self.keyframes: list[Keyframe] = []
        self.has_placeholders = False
        self._last: Any = None

    def packets(self) -> Iterator[tuple[int, Any]]:
        for position, packet in enumerate(self._demuxer.packets()):
            self._last = packet
            self.pts.append(packet.pts)
            self.dts.append(packet.dts)
            if packet.size <= _PLACEHOLDER_BYTES_MAX and self._demuxer.codec == "mpeg4":
                self.has_placeholders = True
            if packet.is_keyframe:
                time = packet.dts if self._demuxer.format == "avi" else packet.pts
                self.keyframes.append(Keyframe(position, packet.pos, time))
            if self.keyframes:
                yield position, packet
        if self._last is not None and self._last.is_corrupt:
            raise DataError("the file is truncated: it ends within a frame")

    def has_times(self, stamps: list[Any], positions: list[int]) -> bool:
        """Not if recordings were joined, so that the clock starts again."""
        known = [dts for position in positions if (dts := self.dts[position]) is not None]
        distinct = {stamps[position] for position in positions} - {None}
        return len(distinct) == len(positions) and known == sorted(known)

    def index(self, positions: list[int], stamps: list[Any] | None, trusts: bool) -> Index:
        """`positions` are those of the frames, and `stamps` the times of all packets."""
        if not positions:
            raise DataError("it has no frame that can be decoded")
        stream = self._demuxer.stream
        if stamps is None or len(positions) == 1:
            times = np.arange(len(positions) + 1) / float(stream.guessed_rate or 25)
        else:
            ticks = np.sort(np.array([stamps[position] for position in positions], np.float64))
            times = (np.append(ticks, 2 * ticks[-1] - ticks[-2]) - ticks[0]) * float(
                stream.time_base
            )
        numbers = {position: number for number, position in enumerate(positions)}
        keyframes = self.keyframes[:1] + [k for k in self.keyframes[1:] if k.position in numbers]
        offsets = {keyframe.offset for keyframe in self.keyframes} - {None}
        if len(offsets) < len(self.keyframes):  # An edit list may show a part twice.
            keyframes = [dataclasses.replace(keyframe, offset=None) for keyframe in keyframes]
        firsts = [0, *(numbers[keyframe.position] for keyframe in keyframes[1:])]
        _check_duration(self._demuxer, times[-1])
        return Index(times, np.array(positions), keyframes, firsts, trusts)


def _from_packets(demuxer: Demuxer) -> Index | None:
    """None unless each packet is one frame, and has the time at which that is shown."""
    reorders = demuxer.stream.codec_context.has_b_frames
    if reorders and demuxer.format in ("avi", "asf", "mpeg"):
        return None
    scan, positions = _Scan(demuxer), []
    for position, packet in scan.packets():
        if scan.has_placeholders:
            return None
        is_hidden = demuxer.codec == "vp8" and not memoryview(packet)[0] & 0x10
        if not (packet.is_discard or is_hidden):
            positions.append(position)
    if not positions or not scan.has_times(scan.pts, positions):
        return None
    positions.sort(key=scan.pts.__getitem__)
    first = scan.keyframes[0].position
    if scan.pts[first] is None:
        return None
    # A file that was cut may begin with frames that need what was before it.
    if leading := {position for position in positions if scan.pts[position] < scan.pts[first]}:
        packets = itertools.islice(enumerate(demuxer.packets()), first, max(leading) + 1)
        with contextlib.suppress(av.FFmpegError):
            leading -= {frame.pts for frame in _decode_all(demuxer, packets)}
        positions = [position for position in positions if position not in leading]
    return scan.index(positions, scan.pts, trusts=True)


def by_decoding(demuxer: Demuxer) -> Index:
    demuxer.open()
    scan = _Scan(demuxer)
    positions: list[int] = []
    for frame in _decode_all(demuxer, scan.packets()):
        if frame.is_corrupt or frame.pts is None:
            raise DataError(f"its frame {len(positions)} is damaged")
        positions.append(frame.pts)
    positions = list(dict.fromkeys(positions))
    choices = [scan.dts] if demuxer.format in ("avi", "asf") else [scan.pts, scan.dts]
    stamps = next((each for each in choices if scan.has_times(each, sorted(positions))), None)
    index = scan.index(positions, stamps, trusts=False)
    # DivX and Xvid pack two frames into a packet, and a placeholder into the next. Which packet
    # then gives which frame depends on where the decoding began.
    return index.without_seeking() if scan.has_placeholders else index


def _decode_all(demuxer: Demuxer, packets: Iterator[tuple[int, Any]]) -> Iterator[Any]:
    """A frame's `pts` is its packet's position."""
    decoder = None
    for position, packet in packets:
        decoder = decoder or demuxer.new_decoder()
        packet.pts = position
        yield from decoder.decode(packet)
    if decoder:
        yield from decoder.decode(None)


def _check_duration(demuxer: Demuxer, seconds: float) -> None:
    """Refuses a header that claims far more than any of the streams holds."""
    claimed = (demuxer.container.duration or 0) / av.time_base
    is_guess = demuxer.format in ("mpegts", "mpeg") or is_piped_avi(demuxer.file)
    if is_guess or claimed <= 2 * seconds + _DURATION_SLACK_SECONDS:
        return
    demuxer.open()
    for stream in demuxer.container.streams:
        stream.discard = av.stream.Discard.default
    for packet in read_packets(demuxer.container):
        end = (packet.pts or packet.dts or 0) + (packet.duration or 0)
        seconds = max(seconds, float(end * (packet.time_base or 0)))
    demuxer.open()
    if claimed > 2 * seconds + _DURATION_SLACK_SECONDS:
        raise DataError(f"its header claims {claimed:,.0f} s, but it holds {seconds:,.1f} s")
