"""Our kernels beside TensorFlow's."""

import re
import subprocess

import numpy as np
import pytest
import tensorflow as tf
import test_kernels_cases  # noqa: F401 (It adds to CASES.)
import test_kernels_state_cases  # noqa: F401 (It adds to CASES.)
from kernel_support import CASES, F32, I32, I64, Builder
from stock_client import PS, connect, v1
from tensorflow.python.framework import op_def_registry
from test_kernels_image_cases import picture
from test_kernels_text_cases import example, texts

from support import NATIVE_COMMAND, addresses

# Only masters make the first six, which every step across tasks uses. The rest have their own file.
ELSEWHERE = {"_Arg", "_Retval", "_Send", "_Recv", "_HostSend", "_HostRecv"}
ELSEWHERE |= {"SaveV2", "RestoreV2", "MergeV2Checkpoints"}
ELSEWHERE |= {"ReadFile"}  # It has a test below.
ELSEWHERE |= {"InitializeTableFromTextFileV2"}  # Among the tf.data pipelines.
TOLERANCES = {"float32": 2e-5, "float64": 1e-9}


@pytest.fixture(scope="module")
def server(shared_tasks):
    return shared_tasks.ours(addresses(ps=1), "ps", 0, "--tensor-limit", "64MiB", "--threads", "2")


@pytest.fixture(scope="module")
def stock(shared_tasks):
    return shared_tasks.stock(addresses(ps=1), "ps")


@pytest.fixture(scope="module")
def signatures():
    listing = subprocess.check_output([NATIVE_COMMAND, "server", "--list-ops"], text=True)
    found = [line.split("\t")[1] for line in listing.splitlines()]
    return {signature.partition("(")[0]: signature for signature in found}


def unoptimised():
    options = v1.GraphOptions()
    options.optimizer_options.opt_level = v1.OptimizerOptions.L0
    options.rewrite_options.disable_meta_optimizer = True
    return {"graph_options": options, "isolate_session_state": True}


def assert_same(ours, theirs, fetch):
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), fetch
    if tolerance := TOLERANCES.get(ours.dtype.name):
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=fetch.name)
    else:
        np.testing.assert_array_equal(ours, theirs, err_msg=fetch.name)


def ops_in(graph):
    written = graph.as_graph_def()
    bodies = [written.node, *(function.node_def for function in written.library.function)]
    return {node.op for body in bodies for node in body}


@pytest.mark.parametrize("names", CASES, ids=lambda names: names[0])
def test_an_op_gives_what_tensorflow_gives(names, graph, server, stock, master_of):
    builder = Builder(names[0])
    with tf.device(PS):
        steps = [tf.nest.flatten(step) for step in CASES[names](builder)]
    assert set(names) <= ops_in(graph)

    def results(master):
        with connect(master, **unoptimised()) as session:
            return [value for step in steps for value in session.run(step, builder.feeds)]

    wanted = results(stock)
    fetches = tf.nest.flatten(steps)
    # A stock master leaves out the attrs that have their default.
    for master in (server, master_of(ps="ours", worker="stock")):
        for ours, theirs, fetch in zip(results(master), wanted, fetches, strict=True):
            assert_same(ours, theirs, fetch)


def test_every_op_has_a_case(signatures):
    assert set(signatures) == {name for names in CASES for name in names} | ELSEWHERE


def spell(arg, definition):
    """As our signatures do, but with the default wherever there is one."""
    defaults = {attr.name: attr.default_value.type for attr in definition.attr}
    kind = arg.type_attr or arg.type_list_attr or tf.as_dtype(arg.type).name
    words = ["ref"] * arg.is_ref + ["list"] * bool(arg.type_list_attr)
    words += [arg.number_attr, "*"] * bool(arg.number_attr)
    default = f"={tf.as_dtype(defaults[kind]).name}" if defaults.get(kind) else ""
    return f"{arg.name}: {' '.join([*words, kind])}{default}"


def test_signatures_have_tensorflows_names_and_defaults(signatures):
    for name, signature in signatures.items():
        defaults = dict(re.findall(r"(\w+)=(\w+)", signature))
        for attr, default in defaults.items():
            signature = re.sub(rf"\b{attr}(?=[,)])", f"{attr}={default}", signature)
        definition = op_def_registry.get(name)
        inputs, outputs = (
            ", ".join(spell(arg, definition) for arg in args)
            for args in (definition.input_arg, definition.output_arg)
        )
        assert signature == f"{name}({inputs}) -> ({outputs})"


def ones(*shape, dtype=F32):
    return np.ones(shape, dtype)


JPEG = picture(Builder("JPEG"), "RGB", "JPEG")
WANT_ID = [texts(), texts(), texts("id"), texts(), [I64([])]]
ID_ATTRS = {"num_sparse": 0, "dense_shapes": [[]]}
ID_ATTRS |= {name: [] for name in ("sparse_types", "ragged_value_types", "ragged_split_types")}


@pytest.mark.parametrize(
    ("name", "inputs", "attrs", "words"),
    [
        ("AddV2", [ones(2, 3), ones(2)], {}, "incompatible shapes"),
        ("FloorDiv", [[1], [0]], {}, "division by zero"),
        ("FloorDiv", [np.uint8([1]), np.uint8([0])], {}, "division by zero"),
        ("MirrorPad", [ones(2), [[2, 0]]], {"mode": "REFLECT"}, "cannot mirror"),
        ("GatherNd", [ones(2, 3), [[1, 3]]], {}, r"indices\[0, 1\] = 3"),
        ("ParseTensor", [b"\xff"], {"out_type": F32}, "not a serialized tensor"),
        ("ParseTensor", [b"\x08\x03"], {"out_type": F32}, "of int32, not float32"),
        ("Pow", [[2], [-1]], {}, "negative power"),
        ("MatMul", [ones(8, 3), ones(4, 2)], {}, "inner sizes differ"),
        ("BiasAdd", [ones(2, 3), ones(2)], {}, "does not fit"),
        ("Reshape", [ones(5), [2, -1]], {}, "cannot reshape"),
        ("Sum", [ones(2), 1], {}, "the axis 1"),
        ("Slice", [ones(4), [3], [2]], {}, "cannot slice"),
        ("GatherV2", [ones(3), I64([0, 3]), 0], {}, r"indices\[1\] = 3"),
        ("UnsortedSegmentSum", [ones(2), [0, 2], 2], {}, r"segment_ids\[1\] = 2"),
        ("SparseSoftmaxCrossEntropyWithLogits", [ones(1, 3), [-1]], {}, r"labels\[0\] = -1"),
        ("Range", [0, 5, 0], {}, "cannot go"),
        ("Fill", [[-1], F32(0)], {}, "negative size"),
        ("Assert", [np.False_, [b"why", I32([1, 2])]], {}, r"\[why\] \[1 2\]"),
        ("CheckNumerics", [F32([1, np.nan])], {"message": "loss"}, "loss: item 1 is NaN"),
        ("DecodeJpeg", [b"<html>"], {}, "an HTML page"),
        ("DecodeJpeg", [JPEG[:-200]], {}, "truncated JPEG"),
        ("DecodeJpeg", [JPEG[:-2] + bytes(64)], {}, "no end marker"),
        ("DecodeImage", [b"GIF89a"], {}, "GIF is not supported"),
        ("DecodeImage", [b"P5 1 1 255 ."], {}, "PGM is not supported"),
        ("DecodeAndCropJpeg", [JPEG, [0, 50, 4, 4]], {}, r"an image of \[37, 53\]"),
        ("ResizeBilinear", [ones(1, 2, 2, 3), [0, 2]], {}, "cannot resize"),
        ("ParseExampleV2", [example(), *WANT_ID], ID_ATTRS, "id.* is missing"),
        ("ParseExampleV2", [example(id=[1, 2]), *WANT_ID], ID_ATTRS, r"2 values, .* shape \[\]"),
        ("ParseExampleV2", [example(id=[0.5]), *WANT_ID], ID_ATTRS, "float32 values, not int64"),
        ("ParseExampleV2", [b"\x0a\x09", *WANT_ID], ID_ATTRS, "not a well-formed"),
        ("DecodeRaw", [b"abc"], {"out_type": I32}, "3 bytes"),
        ("StringToNumber", [b"1.5"], {"out_type": I32}, "1.5.* is not a number"),
        ("DecodeCSV", [b"1,2", [I32([])]], {}, "2 fields, not 1"),
        ("DecodeCSV", [b'"a', [texts()]], {}, "quotation mark"),
        ("SparseToDense", [[1, 1], [2], 1, 0], {}, "repeated"),
        ("SparseToDense", [[2], [2], 1, 0], {}, "outside the shape"),
    ],
)
def test_what_tensorflow_refuses_is_refused_by_node(name, inputs, attrs, words, graph, server):
    builder = Builder(name)
    node = builder(*inputs, **attrs, name="culprit")
    with v1.Session() as session, pytest.raises(tf.errors.InvalidArgumentError):
        session.run(node, builder.feeds)
    with connect(server) as session, pytest.raises(tf.errors.InvalidArgumentError) as caught:
        session.run(node, builder.feeds)
    assert re.search(words, caught.value.message)
    assert "culprit" in caught.value.message


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("Fill", [[1 << 15, 1 << 15], F32(0)]),
        ("Fill", [[1 << 20], b"x" * 1000]),
        ("AddV2", [ones(1 << 13, 1), ones(1 << 13)]),
        ("MatMul", [ones(1 << 15, 0), ones(0, 1 << 15)]),
        ("Range", [0, 1 << 30, 1]),
        ("RaggedRange", [0, 1 << 30, 1]),
        ("ResizeBilinear", [ones(1, 1, 1, 3), [1 << 14, 1 << 14]]),
        ("DecodeJpeg", [JPEG.replace(bytes([0, 37, 0, 53]), bytes([32, 0, 32, 0]), 1)]),
    ],
)
def test_a_result_past_the_limit_is_refused(name, inputs, graph, server):
    builder = Builder(name)
    node = builder(*inputs)
    with connect(server) as session, pytest.raises(tf.errors.ResourceExhaustedError, match="limit"):
        session.run(node, builder.feeds)


def test_an_error_that_quotes_bytes_which_are_not_text_reaches_the_client(graph, server):
    builder = Builder("StringToNumber")
    node = builder(b"\xff")
    with connect(server) as session, pytest.raises(tf.errors.InvalidArgumentError, match="xff"):
        session.run(node, builder.feeds)


def test_a_value_that_was_read_outlasts_an_update(graph, server):
    table = v1.Variable(tf.fill([3, 2], 1.0) * 2, use_resource=True)
    before = table.read_value()
    with tf.control_dependencies([before]):
        update = tf.raw_ops.ResourceScatterAdd(resource=table.handle, indices=[1], updates=5.0)
    with tf.control_dependencies([update]):
        both = tf.identity(before), table.read_value()
    with connect(server, isolate_session_state=True) as session:
        session.run(table.initializer)
        assert [each[1, 0] for each in session.run(both)] == [2, 7]


def test_unseeded_draws_differ(graph, server):
    draws = [tf.raw_ops.RandomUniform(shape=[4], dtype=F32) for _ in range(2)]
    with connect(server) as session:
        assert len({each.tobytes() for _ in range(2) for each in session.run(draws)}) == 4


@pytest.mark.parametrize(
    ("name", "attr", "value"),
    [
        ("DecodeJpeg", "ratio", 2),
        ("DecodeJpeg", "fancy_upscaling", False),
        ("DecodePng", "dtype", tf.uint16),
        ("StringLower", "encoding", "utf-8"),
    ],
)
def test_an_attr_that_would_not_be_obeyed_is_refused(name, attr, value, graph, server):
    builder = Builder(name)
    node = builder(JPEG, **{attr: value})
    with connect(server) as session, pytest.raises(tf.errors.UnimplementedError, match=attr):
        session.run(node, builder.feeds)


def test_a_jpeg_is_decoded_accurately_whatever_the_hint(graph, server):
    whole = tf.io.decode_jpeg(JPEG, dct_method="INTEGER_ACCURATE")
    crop = tf.io.decode_and_crop_jpeg(JPEG, [5, 17, 20, 30])
    with v1.Session() as stock, connect(server, **unoptimised()) as ours:
        wanted = stock.run(whole)
        np.testing.assert_array_equal(ours.run(tf.io.decode_image(JPEG)), wanted)
        np.testing.assert_array_equal(ours.run(crop), wanted[5:25, 17:47])


def test_only_files_under_the_data_root_are_read(graph, server, shared_tasks, tmp_path):
    root = shared_tasks.root
    (root / "inside").write_bytes(b"\0bytes")
    (tmp_path / "outside").write_bytes(b"secret")
    (root / "near").symlink_to(root / "inside")
    (root / "far").symlink_to(tmp_path / "outside")
    path = v1.placeholder(tf.string)
    contents = tf.io.read_file(path)
    with connect(server) as session:
        for name in ("inside", "near"):
            assert session.run(contents, {path: str(root / name)}) == b"\0bytes"
        for outside in (tmp_path / "outside", root / "far"):
            with pytest.raises(tf.errors.PermissionDeniedError, match="--data-root"):
                session.run(contents, {path: str(outside)})
        with pytest.raises(tf.errors.NotFoundError, match="absent"):
            session.run(contents, {path: str(root / "absent")})
