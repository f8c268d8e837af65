"""Writes small videos in which every frame differs, and decodes them whole for reference."""

import io
from fractions import Fraction

import av
import numpy as np

LUMA_WEIGHTS = {1: (0.2126, 0.0722), 9: (0.2627, 0.0593)}  # By matrix. Others are BT.601.
DIVX = b"\0\0\1\xb2DivX503b1393p"  # User data. The "p" says that B-frames are packed.


def pictures(count, height=48, width=64, seed=0):
    blocks = np.random.default_rng(seed).integers(0, 256, (height // 8 + 1, width // 8 + 1, 3))
    still = blocks.astype(np.uint8).repeat(8, 0).repeat(8, 1)[:height, :width]
    return [np.roll(still, (n // 5, n), (0, 1)) for n in range(count)]


def encode(
    container="mp4",
    codec="libx264",
    count=40,
    *,
    size=(48, 64),
    options=None,
    muxing=None,
    ticks=None,
    rate=25,
    seed=0,
    rotation=None,
    **settings,
):
    """`ticks` are the frames' times in 1 / `rate` seconds. `settings` are the encoder's."""
    file = io.BytesIO()
    with av.open(file, "w", container, container_options=muxing or {}) as output:
        stream = output.add_stream(codec, rate, options=dict(options or {}))
        stream.height, stream.width = size
        for name, value in {"pix_fmt": "yuv420p", "thread_count": 1, **settings}.items():
            setattr(stream.codec_context, name, value)
        if rotation:
            stream.set_display_rotation(*rotation)
        for number, pixels in enumerate(pictures(count, *size, seed)):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = int(ticks[number]) if ticks else number, Fraction(1, rate)
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return file.getvalue()


def remux(data, container, keep=slice(None), muxing=None):
    """Copies some packets without decoding them, as `ffmpeg -c copy` does."""
    file = io.BytesIO()
    with (
        av.open(io.BytesIO(data)) as source,
        av.open(file, "w", container, container_options=muxing or {}) as output,
    ):
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in [packet for packet in source.demux(video=0) if packet.size][keep]:
            packet.stream = stream
            output.mux(packet)
    return file.getvalue()


def pack_b_frames(data):
    """As DivX and Xvid do: a B-frame joins the packet before it, and a placeholder follows."""
    file = io.BytesIO()
    with av.open(io.BytesIO(data)) as source, av.open(file, "w", "avi") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        packets = [(bytes(p), p.is_keyframe) for p in source.demux(video=0) if p.size]
        vop, packed, waiting = b"\0\0\1\xb6", [], False
        for content, is_keyframe in packets:
            is_b_frame = content.partition(vop)[2][0] >> 6 == 2
            if waiting and not is_b_frame:
                packed.append([vop + b"\x50\x4f", False])  # A P-frame that is not coded.
            if is_b_frame and not waiting:
                packed[-1][0] += content
            else:
                packed.append([content.replace(b"\0\0\1\xb3", DIVX + b"\0\0\1\xb3"), is_keyframe])
            waiting = is_b_frame
        for number, (content, is_keyframe) in enumerate(packed):
            packet = av.Packet(content)
            packet.stream, packet.is_keyframe = stream, is_keyframe
            packet.pts, packet.dts, packet.time_base = number, number, Fraction(1, 25)
            output.mux(packet)
    return file.getvalue()


def decode_whole(data):
    with av.open(io.BytesIO(data)) as container:
        decoder = container.streams.video[0].codec_context
        decoder.thread_count, decoder.options = 1, {"flags": "+bitexact", "idct": "simple"}
        return list(container.decode(video=0))


def exact_rgb(frame):
    """By the standards' formulas, not rounded."""
    bits = frame.format.components[0].bits
    planes = []
    for plane in frame.planes:
        samples = np.frombuffer(plane, np.uint8 if bits == 8 else np.uint16)
        samples = samples.reshape(plane.height, -1)[:, : plane.width].astype(float)
        down, across = round(frame.height / plane.height), round(frame.width / plane.width)
        planes.append(samples.repeat(down, 0).repeat(across, 1)[: frame.height, : frame.width])
    step = 2 ** (bits - 8)
    if frame.color_range == 2:
        black, white, spread = 0, 2**bits - 1, 2**bits - 1
    else:
        black, white, spread = 16 * step, 235 * step, 224 * step
    y = (planes[0] - black) / (white - black)
    u, v = ((plane - 128 * step) / spread for plane in planes[1:3])
    of_red, of_blue = LUMA_WEIGHTS.get(frame.colorspace, (0.299, 0.114))
    red, blue = y + 2 * (1 - of_red) * v, y + 2 * (1 - of_blue) * u
    green = (y - of_red * red - of_blue * blue) / (1 - of_red - of_blue)
    return 255 * np.stack([red, green, blue], -1).clip(0, 1)
