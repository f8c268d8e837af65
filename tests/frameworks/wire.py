"""Calls that no stock client would make. TensorFlow has no Python classes for these messages."""

import collections

import grpc
import tensorflow as tf
from google.protobuf import empty_pb2, text_format, unknown_fields
from stock_client import v1
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow.python.framework.errors_impl import exception_type_from_error_code


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number, value):
    if isinstance(value, list):
        return b"".join(_field(number, item) for item in value)
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    if isinstance(value, dict):
        value = encode(value)
    elif isinstance(value, str):
        value = value.encode()
    elif not isinstance(value, bytes):
        value = value.SerializeToString()
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def encode(fields):
    """A message from its values by field number."""
    return b"".join(_field(number, value) for number, value in fields.items())


def decode(message):
    """The list of a message's values for each field number."""
    fields = collections.defaultdict(list)
    for field in unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message)):
        fields[field.field_number].append(field.data)
    return fields


def call(server, method, fields):
    """Calls Master/... or Worker/..., and raises TensorFlow's exception for a status."""
    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        stub = channel.unary_unary("/tensorflow." + method.replace("/", "Service/"))
        try:
            return decode(stub(encode(fields), timeout=20))
        except grpc.RpcError as error:
            kind = exception_type_from_error_code(error.code().value[0])
            raise kind(None, None, error.details()) from None


def graph_of(text, device=""):
    graph = text_format.Parse(
        text, v1.GraphDef(versions={"producer": tf.version.GRAPH_DEF_VERSION})
    )
    for node in graph.node:
        node.device = node.device or device
    return graph


def value_of(tensor):
    return tf.make_ndarray(TensorProto.FromString(tensor)).tolist()


def create_session(server, graph):
    return call(server, "Master/CreateSession", {1: graph})[1][0]


def run_step(server, session, fetch, more=None):
    reply = call(server, "Master/RunStep", {1: session, 3: fetch} | (more or {}))
    return value_of(decode(reply[1][0])[2][0])


def register(server, session, graph):
    return call(server, "Worker/RegisterGraph", {1: session, 2: graph, 6: True})[1][0]


def run_graph(server, session, handle, step, more=None):
    fields = {1: handle, 2: step, 8: session, 10: True}
    return call(server, "Worker/RunGraph", fields | (more or {}))
