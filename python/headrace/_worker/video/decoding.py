"""Decodes some frames of a video, and as few others as it can."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

from headrace._worker.video.demuxer import Demuxer
from headrace._worker.video.index import Index, WrongIndex

_HEVC_PARAMETER_SET = b"\x40\x01\x0c"  # The start of a VPS. Its next byte counts the layers.


@dataclasses.dataclass
class _Run:
    """Consecutive packets, from a keyframe to the last one that is wanted."""

    keyframe: int
    wanted: list[int]  # Positions, in the order of showing.
    last: int


def decode_frames(demuxer: Demuxer, index: Index, numbers: list[int]) -> Iterator[Any]:
    """`numbers` ascend. Raises WrongIndex, perhaps after some frames."""
    runs: list[_Run] = []
    for place in index.find(demuxer, numbers):
        if not runs or index.keyframes[place.keyframe].position > runs[-1].last + 1:
            runs.append(_Run(place.keyframe, [], 0))
        runs[-1].wanted.append(place.position)
        runs[-1].last = max(runs[-1].last, place.position)
    for run in runs:
        wanted = run.wanted[::-1]
        for frame in _decode_run(demuxer, index, run):
            if wanted and frame.pts == wanted[-1]:
                wanted.pop()
                if wanted:
                    yield frame
                else:
                    final = frame  # The caller stops at the last frame, so all checks come first.
        if wanted:
            raise WrongIndex
        yield final


def _decode_run(demuxer: Demuxer, index: Index, run: _Run) -> Iterator[Any]:
    """A frame's `pts` is its packet's position. Checks that the frames come as the index says."""
    first = index.keyframes[run.keyframe].position
    header = _header_packet(demuxer, index) if run.keyframe else None
    packets = demuxer.packets_from(index.keyframes, run.keyframe)
    if (keyframe := next(packets, None)) is None:
        raise WrongIndex
    decoder, start = demuxer.new_decoder(), keyframe.pts
    if header is not None:
        decoder.skip_frame = "ALL"
        decoder.decode(header)
        decoder = demuxer.new_decoder()
    can_skip = index.trusts_timestamps and _can_skip(demuxer)
    wanted = set(run.wanted)
    times: dict[int, Any] = {}  # Of the packets whose frames may still come.
    due: set[int] = set()  # Those that must.
    latest, skips = None, False
    span = range(first, run.last + 1)
    numbered = zip(span, itertools.chain([keyframe], packets), strict=False)
    for position, packet in itertools.chain(numbered, [(-1, None)]):
        if packet is not None:
            is_optional = skips and position not in wanted
            decoder.skip_frame = "NONREF" if is_optional else "DEFAULT"
            times[position] = time = packet.pts
            if can_skip and not (is_optional or packet.is_discard or (time or 0) < (start or 0)):
                due.add(position)
            packet.pts = position
        for frame in decoder.decode(packet):
            if frame.is_corrupt or (run.keyframe and frame.pts == first and not frame.key_frame):
                raise WrongIndex
            time = times.pop(frame.pts, None)
            if index.trusts_timestamps and (time is None or (latest is not None and time < latest)):
                raise WrongIndex
            due.discard(frame.pts)
            # Each field of an interlaced frame may have a packet, and only `due` reveals that.
            latest, skips = time, can_skip and not frame.interlaced_frame
            yield frame
    if due:
        raise WrongIndex


def _header_packet(demuxer: Demuxer, index: Index) -> Any:
    """The first packet names the encoder, whose faults FFmpeg then makes up for in all frames."""
    if demuxer.codec not in ("h264", "mpeg4"):
        return None
    return next(demuxer.packets_from(index.keyframes, 0), None)


def _can_skip(demuxer: Demuxer) -> bool:
    """Whether no frame depends on those that FFmpeg takes for non-reference frames."""
    if demuxer.codec != "hevc":
        return demuxer.codec in ("h264", "mpeg4", "mpeg2video")
    # In HEVC they may be references for a higher temporal layer.
    after = (demuxer.stream.codec_context.extradata or b"").partition(_HEVC_PARAMETER_SET)[2]
    return bool(after) and not after[0] & 0x0E
