"""Opens a container, and reads the packets of its video stream."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import av

from headrace._base.errors import DataError
from headrace._worker.video.files import VideoFile, is_mp4

# Only containers that hold their own frames: no playlist, concat list or image sequence. And with
# no protocol, FFmpeg cannot open any file or URL that one of them refers to.
_CONTAINERS = "mov,matroska,avi,mpegts,mpeg,flv,ogg,asf,ivf"
_OPTIONS = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
_KNOWN = "MP4, MOV, MKV, WebM, AVI, MPEG-TS, MPEG-PS, FLV, Ogg, WMV or IVF"
_READ_BYTES = 64 << 10
_TS_PACKET_BYTES = (188, 192, 204)


@dataclasses.dataclass(frozen=True, slots=True)
class Keyframe:
    position: int  # Among the stream's packets, in the order of decoding.
    offset: int | None  # In the file. None if that does not identify it.
    time: int | None  # To seek to, in the stream's time base.


def read_packets(container: Any, *streams: Any) -> Iterator[Any]:
    """Leaves out the empty ones, which hold no frame and would end the decoding."""
    # At the file's end, PyAV may raise this if a stream has appeared since it was opened.
    with contextlib.suppress(IndexError):
        for packet in container.demux(*streams):
            if packet.size:
                yield packet


class Demuxer:
    def __init__(self, file: VideoFile, pixels_max: int) -> None:
        self.file = file
        self._pixels_max = pixels_max
        self.container: Any = None
        # Opening decodes some frames, to learn what an MP4 file's header tells anyway.
        self.open(probes=not is_mp4(file))

    def open(self, probes: bool = True) -> None:
        """Starts again at the first packet."""
        self.close()
        self.file.seek(0)
        options = self._decoder_options() | ({} if probes else {"codec_whitelist": "none"})
        try:
            self.container = av.open(
                self.file,
                "r",
                options=options,
                container_options=_OPTIONS,
                metadata_errors="replace",
                buffer_size=_READ_BYTES,
            )
        except av.FFmpegError as error:
            raise DataError(f"it is damaged or truncated, or is not {_KNOWN}") from error
        try:
            self.format: str = self.container.format.name.partition(",")[0]
            self.stream = self._choose_stream()
            self._check()
        except DataError:
            self.close()
            raise
        self.codec: str = self.stream.codec_context.codec.canonical_name
        self._is_at_start = True

    def close(self) -> None:
        if self.container is not None:
            self.container.close()
        self.container = self.stream = None

    def new_decoder(self) -> Any:
        """The stream's decoder, as it is before the first packet."""
        decoder = self.stream.codec_context
        if decoder.is_open:
            decoder.flush_buffers()
        else:
            decoder.options = self._decoder_options()
            decoder.thread_count = 1  # The worker's threads already fill the CPUs.
        decoder.skip_frame = "DEFAULT"
        return decoder

    def packets(self) -> Iterator[Any]:
        """From the first."""
        if not self._is_at_start:
            self.open()
        return self._read_on()

    def packets_from(self, keyframes: list[Keyframe], number: int) -> Iterator[Any]:
        """From that keyframe. Seeks are not exact, so it must be seen to come."""
        wanted = keyframes[number]
        for target in keyframes[max(number - 1, 0) : number + 1][::-1]:
            if wanted.offset is None or not self._seek(target):
                break
            for packet in (packets := self._read_on()):
                if packet.pos == wanted.offset and packet.is_keyframe:
                    yield packet
                    yield from packets
                    return
                if (packet.pos or 0) > wanted.offset:
                    break
        for position, packet in enumerate(self.packets()):
            if position >= wanted.position:
                yield packet

    def _seek(self, keyframe: Keyframe) -> bool:
        self._is_at_start = False
        by_bytes = self.format == "mpegts"
        target = keyframe.offset if by_bytes else keyframe.time
        with contextlib.suppress(av.FFmpegError):
            if target is not None:
                self.container.seek(target, stream=self.stream, unsupported_byte_offset=by_bytes)
                return True
        return False

    def _read_on(self) -> Iterator[Any]:
        self._is_at_start = False
        return read_packets(self.container, self.stream)

    def _decoder_options(self) -> dict[str, str]:
        # FFmpeg counts the padding of its buffers as pixels.
        pixels = min(2 * self._pixels_max + (1 << 16), 2**31 - 1)
        # The standards before H.264 let decoders round in different ways, and FFmpeg's do by CPU.
        return {"max_pixels": str(pixels), "flags": "+bitexact", "idct": "simple"}

    def _choose_stream(self) -> Any:
        """The first that is marked as the default, or else the first. A cover is no video."""
        kinds = av.stream.Disposition
        found = [s for s in self.container.streams.video if not s.disposition & kinds.attached_pic]
        if not found:
            raise DataError("it has no video stream")
        chosen = max(found, key=lambda stream: bool(stream.disposition & kinds.default))
        for stream in self.container.streams:
            if stream.index != chosen.index:
                stream.discard = av.stream.Discard.all
        return chosen

    def _check(self) -> None:
        decoder = self.stream.codec_context
        if decoder is None:
            raise DataError("PyAV has no decoder for its video stream")
        if decoder.width * decoder.height > self._pixels_max:
            raise DataError(
                f"its frames are {decoder.width} by {decoder.height}, so the clip would have more "
                "than max_pixels"
            )
        if self.format == "mpegts" and all(self.file.size % size for size in _TS_PACKET_BYTES):
            raise DataError("the file is truncated: it ends within a packet")
