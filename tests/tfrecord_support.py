"""Writes TFRecord files and Example records without TensorFlow."""

import struct

import numpy as np


def crc_entry(crc):
    for _ in range(8):
        crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc


CRC_TABLE = [crc_entry(byte) for byte in range(256)]


def with_checksum(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = CRC_TABLE[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def framed(records):
    return b"".join(with_checksum(struct.pack("<Q", len(r))) + with_checksum(r) for r in records)


def varint(number):
    number %= 2**64
    return bytes([number & 0x7F | 0x80]) + varint(number >> 7) if number > 127 else bytes([number])


def part(number, data):
    return varint(number << 3 | 2) + varint(len(data)) + data


def feature(values):
    if isinstance(values, list):
        return part(1, b"".join(part(1, value) for value in values))
    if np.asarray(values).dtype.kind == "f":
        return part(2, part(1, np.asarray(values, "<f4").tobytes()))
    return part(3, part(1, b"".join(map(varint, np.ravel(values).tolist()))))


def named(values, encode):
    return b"".join(part(1, part(1, k.encode()) + part(2, encode(v))) for k, v in values.items())


def example(**features):
    """A list holds bytes. Anything else is a number or an array."""
    return part(1, named(features, feature))


def sequences(**lists):
    return part(2, named(lists, lambda steps: b"".join(part(1, feature(s)) for s in steps)))
