"""What `test_kernels.py` computes, for the ops that keep no state."""

import functools

import numpy as np
import tensorflow as tf
from kernel_support import ANY, F32, F64, I32, I64, INTS, NUMBERS, REALS, SHAPES, case, each

BROADCASTS = [
    *((shape, shape) for shape in SHAPES),
    ((), (600,)),
    ((3, 5), ()),
    ((4, 1, 3), (5, 1)),
    ((3,), (2, 3)),
    ((0, 3), (1, 3)),
    ((1,), (2, 0)),
]
EDGES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, -1.5, 2.5, 100.0, -100.0]


def unary(b, dtypes, shapes=SHAPES):
    yield [b(b.random(shape, dtype)) for shape, dtype in each(shapes, dtypes)]
    yield [b(np.array(EDGES, dtype)) for dtype in dtypes if dtype in REALS]


def binary(b, dtypes, shapes=BROADCASTS, second=lambda y: y):
    yield [
        b(b.random(x, dtype), np.asarray(second(b.random(y, dtype))))
        for (x, y), dtype in each(shapes, dtypes)
    ]


for names, function, options in [
    ("Neg Abs Sign Square Round Relu", unary, {"dtypes": NUMBERS}),
    ("Sqrt Rsqrt Reciprocal Exp Expm1 Log Log1p Sin Cos Floor Ceil", unary, {"dtypes": REALS}),
    ("IsNan IsInf IsFinite Relu6 Elu Softplus Tanh Sigmoid L2Loss", unary, {"dtypes": REALS}),
    ("LogicalNot", unary, {"dtypes": [bool]}),
    ("Identity StopGradient PreventGradient ZerosLike", unary, {"dtypes": ANY}),
    ("Shape Size Rank", unary, {"dtypes": ANY}),
    ("ToBool", unary, {"dtypes": (*NUMBERS, bool, bytes)}),
    ("OnesLike Snapshot", unary, {"dtypes": (*NUMBERS, bool)}),
    ("Where", unary, {"dtypes": (F32, I64, bool), "shapes": SHAPES[1:]}),
    ("Add AddV2 Sub Mul Maximum Minimum SquaredDifference", binary, {"dtypes": NUMBERS}),
    ("Less LessEqual Greater GreaterEqual", binary, {"dtypes": NUMBERS}),
    ("Equal NotEqual", binary, {"dtypes": (*NUMBERS, bool, bytes)}),
    ("LogicalAnd LogicalOr", binary, {"dtypes": [bool]}),
    ("RealDiv", binary, {"dtypes": REALS}),
    ("MulNoNan DivNoNan", binary, {"dtypes": REALS, "second": np.round}),
    ("Div FloorDiv FloorMod", binary, {"dtypes": NUMBERS, "second": lambda y: y + (y == 0)}),
    ("Pow", binary, {"dtypes": NUMBERS, "second": lambda y: np.round(abs(y))}),
    (
        "SqrtGrad RsqrtGrad ReciprocalGrad ReluGrad Relu6Grad EluGrad SoftplusGrad TanhGrad "
        "SigmoidGrad",
        binary,
        {"dtypes": REALS, "shapes": BROADCASTS[: len(SHAPES)]},
    ),
]:
    case(names)(functools.partial(function, **options))


@case("LeakyRelu LeakyReluGrad")
def leaky(b):
    count = 2 if b.name.endswith("Grad") else 1
    yield [
        b(*(b.random(shape, dtype) for _ in range(count)), **attrs)
        for shape, dtype, attrs in each(SHAPES, REALS, [{}, {"alpha": 0.3}])
    ]


@case("AddN ShapeN IdentityN")
def several(b):
    yield [
        b([b.random(shape, dtype) for _ in range(count)])
        for shape, dtype, count in each(SHAPES, (F32, I64), (1, 3))
    ]


@case("Cast")
def cast(b):
    dtypes = (*NUMBERS, np.int8, np.uint16, np.uint64, np.float16, tf.bfloat16.as_numpy_dtype, bool)
    values = abs(b.random(600, F64)) * 9
    sources = [b.fed(values.astype(dtype)) for dtype in dtypes]
    yield [b(source, DstT=to) for source, to in each(sources, dtypes)]
    yield [b(b.random(shape, x), DstT=y) for shape, x, y in each(SHAPES, (F32, I64), NUMBERS)]


@case("_UnaryOpsComposition")
def composition(b):
    names = ["Abs", "Sqrt", "Neg", "Tanh"]
    yield [b(b.random(shape, dtype), op_names=names) for shape, dtype in each(SHAPES, REALS)]


@case("Select SelectV2")
def select(b):
    shapes = [(shape, shape, shape) for shape in SHAPES] + [((), (3, 2), (3, 2))]
    shapes.append(((3,), (3, 2), (3, 2)) if b.name == "Select" else ((4, 1), (3,), (2, 1, 1)))
    yield [
        b(b.random(c, bool), b.random(t, dtype), b.random(e, dtype))
        for (c, t, e), dtype in each(shapes, ANY)
    ]


@case("Assert")
def assertion(b):
    yield b(np.True_, [b.random(3), b"unseen"])


@case("CheckNumerics")
def check_numerics(b):
    yield [b(b.random(shape), message="unseen") for shape in SHAPES]


@case("Sum Mean Prod Max Min All Any")
def reduction(b):
    dtypes = [bool] if b.name in ("All", "Any") else NUMBERS
    folds = [((), []), ((5,), 0), ((2, 3), []), ((0, 3), [1]), ((2, 1, 3), [1])]
    folds += [((2, 3, 2), axes) for axes in ([0], [1], [-1], [0, 2], [2, 1, 0])]
    yield [
        b(b.random(shape, dtype), axes, keep_dims=keeps)
        for (shape, axes), dtype, keeps in each(folds, dtypes, (False, True))
    ]
    yield b(b.random((0, 3), dtypes[0]), I64([0]))
    long = 1 + b.random((2, 3001), F64) / 100
    yield b(long > 0.94 if dtypes[0] is bool else long, 1)


@case("ArgMax ArgMin")
def arg_extreme(b):
    yield [b(b.random((3, 9, 4), dtype), axis) for dtype, axis in each(NUMBERS, (0, 1, -1))]
    yield b(b.random((0, 3)), 1, output_type=tf.int32)


def operands(b, sizes, dtype, flips, batches=((), ())):
    rows, depth, columns = sizes
    shapes = (rows, depth), (depth, columns)
    return [
        (b.random(batch + (shape[::-1] if flip else shape), dtype) / 4).astype(dtype)
        for shape, flip, batch in zip(shapes, flips, batches, strict=True)
    ]


FLIPS = list(each((False, True), (False, True)))


@case("MatMul")
def matmul(b):
    sizes = [(3, 4, 5), (1, 40, 33), (33, 40, 1), (0, 2, 3), (2, 0, 3)]
    large = [(270, 200, 190), (190, 200, 270)]  # Threads share these.
    yield [
        b(*operands(b, size, dtype, flips), transpose_a=flips[0], transpose_b=flips[1])
        for size, dtype, flips in [*each(sizes, NUMBERS, FLIPS), *each(large, [F32], FLIPS)]
    ]


@case("BatchMatMulV2")
def batch_matmul(b):
    batches = [((), ()), ((2, 1), (3,)), ((0,), (1,))]
    yield [
        b(*operands(b, (3, 4, 5), dtype, flips, batch), adj_x=flips[0], adj_y=flips[1])
        for batch, dtype, flips in each(batches, (F32, I32), FLIPS)
    ]


@case("_FusedMatMul")
def fused_matmul(b):
    activations = [[], ["Relu"], ["Relu6"], ["Elu"], ["Tanh"], ["Sigmoid"], ["LeakyRelu"]]
    yield [
        b(
            *operands(b, (6, 7, 5), F32, (False, flip)),
            [b.random(5)],
            fused_ops=["BiasAdd", *activation],
            transpose_b=flip,
        )
        for activation, flip in each(activations, (False, True))
    ]


@case("BiasAdd BiasAddGrad")
def bias(b):
    layouts = [((4, 3), "NHWC"), ((0, 3), "NHWC"), ((2, 2, 3), "NHWC"), ((2, 3, 4, 5), "NCHW")]
    count = 2 if b.name == "BiasAdd" else 1
    yield [
        b(*[b.random(shape, dtype), b.random(3, dtype)][:count], data_format=layout)
        for (shape, layout), dtype in each(layouts, REALS)
    ]


@case("Softmax LogSoftmax")
def softmax(b):
    shapes = [(5,), (4, 37), (2, 3, 4), (0, 3)]
    yield [b(b.random(shape, dtype)) for shape, dtype in each(shapes, REALS)]
    yield b(F32([[1000, 0, -1000], [-1000, -1000, -1000]]))


@case("SoftmaxCrossEntropyWithLogits")
def cross_entropy(b):
    shapes = [((4, 37), (4, 37)), ((0, 3), (0, 3)), ((4, 3), (1, 3))]
    yield [b(b.random(x, t), abs(b.random(y, t))) for (x, y), t in each(shapes, REALS)]


@case("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy(b):
    yield [
        b(b.random((rows, 11), dtype) * 30, b.below(11, rows, index))
        for rows, dtype, index in each((0, 6), REALS, INTS)
    ]


def moving(names, *arguments):
    """Each of `arguments` is the first input's shape, then further inputs, then perhaps attrs."""

    def build(b):
        def node(dtype, shape, *rest):
            attrs = rest[-1] if rest and isinstance(rest[-1], dict) else {}
            return b(b.random(shape, dtype), *rest[: -1 if attrs else None], **attrs)

        yield [node(dtype, *row) for dtype, row in each(ANY, arguments)]

    case(names)(build)


moving("Reshape", ((2, 6), [3, -1, 2]), ((1,), []), ((0, 3), [-1, 3]), ((2, 0), I64([0, -1])))
moving("ExpandDims", ((), 0), ((2, 3), -1), ((2, 0), [1]))
moving("Squeeze", ((1, 2, 1),), ((1, 0, 1), {"squeeze_dims": [-1]}), ((),))
moving("EnsureShape", ((2, 3), {"shape": [None, 3]}))
moving("Tile", ((2, 3), [2, 3]), ((), []), ((2, 1), [1, 4]), ((2, 3), I64([0, 2])))
moving("BroadcastTo", ((3, 1), [2, 3, 4]), ((), [5]), ((1,), [0]))
moving("Transpose", ((2, 3, 4), [2, 0, 1]), ((2, 0), [1, 0]), ((), []), ((3, 1), I64([1, 0])))
moving("Pad", ((2, 3), [[1, 0], [2, 2]]), ((0,), [[1, 2]]), ((2,), [[0, 0]]))
moving(
    "MirrorPad",
    ((3, 4), [[2, 1], [0, 3]], {"mode": "REFLECT"}),
    ((3, 4, 2), I64([[3, 1], [2, 4], [0, 0]]), {"mode": "SYMMETRIC"}),
    ((0, 2), [[0, 0], [1, 1]], {"mode": "SYMMETRIC"}),
)
moving("GatherNd", ((3, 4, 2), [[2, 3], [0, 1]]), ((3, 4), I64([2, 1])), ((3, 2), [[[1]], [[2]]]))
moving("Unpack", ((3, 2), {"num": 3}), ((2, 3, 0), {"num": 3, "axis": -2}))
moving(
    "SplitV",
    ((2, 7), I64([2, -1, 0]), 1, {"num_split": 3}),
    ((5, 2), [1, 4], -2, {"num_split": 2}),
)
moving("Slice", ((4, 5), [1, 2], [2, -1]), ((4, 5), [4, 0], [0, 5]), ((3,), I64([0]), I64([3])))
moving("Gather", ((5, 2), [[4, 0], [0, 1]]), ((5,), I64(3)), ((5, 2), []))
moving(
    "GatherV2",
    ((2, 5, 3), [[4, 0], [0, 1]], 1),
    ((2, 5), I64(3), -1),
    ((0, 5), [1], 1),
    ((2, 3, 4, 2), [[3, 0, 1], [2, 2, 0]], 2, {"batch_dims": 1}),
)
moving(
    "DynamicPartition",
    ((4, 2), [2, 0, 2, 0], {"num_partitions": 3}),
    ((2, 2), [[1, 0], [1, 1]], {"num_partitions": 2}),
    ((0, 2), [], {"num_partitions": 2}),
)


@case("ConcatV2 Pack")
def join(b):
    if b.name == "Pack":
        ways = [((), 0), ((2, 3), 0), ((2, 3), 1), ((2, 0), -1)]
        yield [b([b.random(s, t) for _ in "abc"], axis=axis) for (s, axis), t in each(ways, ANY)]
    else:
        ways = [([(2, 3), (0, 3), (1, 3)], 0), ([(2, 1), (2, 4)], -1), ([(0, 1), (0, 2)], I64(1))]
        yield [b([b.random(s, t) for s in parts], axis) for (parts, axis), t in each(ways, ANY)]


@case("Split")
def split(b):
    ways = [((6, 2), 0), ((2, 6), -1), ((0, 3), 1)]
    yield [b(axis, b.random(shape, t), num_split=3) for (shape, axis), t in each(ways, ANY)]


@case("StridedSlice StridedSliceGrad")
def strided_slice(b):
    def term(mask):
        chosen = b.rng.integers(4)
        if chosen == 0:
            return mask, 0, 0, 1, ["new_axis"]
        if chosen == 1:
            index = b.rng.integers(-3, 3)
            return mask, index, index + 1, 1, ["shrink_axis"]
        ends = [name for name in ("begin", "end") if b.rng.random() < 0.4]
        return mask, *b.rng.integers(-6, 7, 2), b.rng.choice([1, 1, 2, -1, -3]), ends

    def node(dtype):
        terms = [term(1 << i) for i in range(b.rng.integers(1, 4))]
        if b.rng.random() < 0.4:
            at = b.rng.integers(len(terms))
            terms[at] = (1 << at, 0, 0, 1, ["ellipsis"])
        masks = {}
        for mask, *_, names in terms:
            for name in names:
                masks[f"{name}_mask"] = masks.get(f"{name}_mask", 0) | int(mask)
        bounds = [b.fed([row[i] for row in terms]) for i in (1, 2, 3)]
        part = b.op("StridedSlice", b.random((3, 4, 5), dtype), *bounds, **masks)
        return part if b.name == "StridedSlice" else b([3, 4, 5], *bounds, part, **masks)

    yield [node(dtype) for dtype in (F32, bytes if b.name == "StridedSlice" else I64) * 30]


@case("DynamicStitch ParallelDynamicStitch")
def stitch(b):
    indices = [[[3, 0], [5, 1]], 2, [], [4]]
    yield [
        b(indices, [b.random(np.shape(index) + row, dtype) for index in indices])
        for row, dtype in each([(), (2,), (0,)], ANY)
    ]


@case("Unique")
def unique(b):
    yield [b(b.random(size, dtype)) for size, dtype in each((0, 50), (I32, I64, bytes))]
    yield b(F32([0.0, 1, -0.0, 2, 1]), out_idx=tf.int64)


@case("UnsortedSegmentSum")
def segment_sum(b):
    shapes = [((9,), ()), ((9,), (37,)), ((2, 3), (2,)), ((0,), (2,))]
    yield [
        b(b.random(ids + row, dtype), b.below(5, ids) - I32(1), 6)
        for (ids, row), dtype in each(shapes, NUMBERS)
    ]


@case("BroadcastArgs BroadcastGradientArgs")
def broadcast_args(b):
    shapes = [*BROADCASTS, ((1, 1), (1,)), ((1, 3), (1, 1)), ((2, 1, 3), (2, 1, 3)), ((), (1,))]
    yield [b(np.array(x, t), np.array(y, t)) for (x, y), t in each(shapes, INTS)]


@case("ConcatOffset")
def concat_offset(b):
    yield [b(axis, [[2, 3, 4], [2, 0, 4], [2, 5, 4]]) for axis in (1, -2)]


@case("InvertPermutation")
def invert_permutation(b):
    yield [b(b.rng.permutation(size).astype(dtype)) for size, dtype in each((0, 9), INTS)]


@case("Fill")
def fill(b):
    yield [b(list(shape), b.random((), dtype)) for shape, dtype in each(SHAPES, ANY)]


@case("Range")
def count(b):
    bounds = [(0, 7, 1), (3, 3, 2), (9, -4, -3), (1, 11, 5)]
    yield [b(*map(dtype, three)) for three, dtype in each(bounds, NUMBERS)]
    yield b(*F32([0.5, 2, 0.2]))


@case("OneHot")
def one_hot(b):
    yield [
        b(b.below(6, shape, I64) - 1, 4, b.random((), dtype), b.random((), dtype), axis=axis)
        for shape, dtype, axis in each([(), (0,), (2, 3)], (F32, I32, bytes), (0, -1))
    ]


@case("RandomUniform RandomStandardNormal TruncatedNormal RandomUniformInt")
def seeded(b):
    seeds = {"seed": 7, "seed2": 11}
    shapes = [[], [0], [7, 143]]
    if b.name == "RandomUniformInt":
        nodes = [b(shape, t(-5), t(1000), **seeds) for shape, t in each(shapes, INTS)]
    else:
        nodes = [b(shape, dtype=t, **seeds) for shape, t in each(shapes, REALS)]
    yield from [nodes] * 2


@case("StatelessRandomGetKeyCounter")
def key_and_counter(b):
    yield [b(b.random(2, dtype)) for dtype in INTS * 3]


@case("StatelessRandomUniformV2 StatelessRandomNormalV2 StatelessTruncatedNormalV2")
def stateless(b):
    key, counter = b.op("StatelessRandomGetKeyCounter", b.random(2, I64))
    choices = each([[], [0], [7, 143]], REALS, (1, 3))
    yield [b(shape, key, counter, alg, dtype=t) for shape, t, alg in choices]


@case("StatelessMultinomial")
def multinomial(b):
    logits = [b.random((1, 5)), b.random((2, 3), F64), F32([[-np.inf, 0, np.nan, 1]])]
    yield [b(x, 9, b.random(2, I64), output_dtype=t) for x, t in each(logits, INTS)]


@case("Bucketize")
def buckets(b):
    inputs = [*(b.random((3, 5), t) for t in NUMBERS), F32(EDGES), F64([0.1, 2.5])]
    yield [b(x, boundaries=edges) for x, edges in each(inputs, [[], [-2.0, 0.0, 0.1, 2.5]])]


@case("ParseTensor")
def parsed_tensors(b):
    values = [b.random(shape, dtype) for shape, dtype in each(SHAPES, ANY)]
    messages = map(tf.make_tensor_proto, values)
    yield [b(m.SerializeToString(), out_type=tf.as_dtype(m.dtype)) for m in messages]


@case("Sub Mul Minimum Less Equal FloorDiv Sum Max Min Mean ArgMax Cumsum", together=True)
def narrow_types(b):
    for dtype in (np.uint8, np.int8, np.int16, np.uint16, np.uint32, np.float16):
        x, y = (b.rng.integers(-128, 128, (4, 5)).astype(dtype) for _ in range(2))
        y[y == 0] = 1
        yield [b.op(op, x, y) for op in ("Sub", "Mul", "Minimum", "Less", "Equal", "FloorDiv")]
        yield [b.op(op, x, 1) for op in ("Sum", "Max", "Min", "Mean", "ArgMax", "Cumsum")]
        yield [b.op(op, x[:0], 0) for op in ("Max", "Min")]


@case("ScalarSummary HistogramSummary MergeSummary", together=True)
def summaries(b):
    made = [b.op("ScalarSummary", t.__name__.encode(), b.random((), t)) for t in (*REALS, *INTS)]
    made += [b.op("ScalarSummary", np.array([b"a", b"b"], object), np.array([0, 1], F32))]
    made += [b.op("HistogramSummary", b"%d" % n, b.random(n)) for n in (0, 1, 500)]
    made += [b.op("HistogramSummary", b"whole", b.random(50, I32))]
    yield [*made, b.op("MergeSummary", made)]


@case("Add StringJoin", together=True)
def add_strings(b):
    yield [
        b.op("Add", b.random(shape, bytes), b.op("StringJoin", [b"/", b"x"])) for shape in SHAPES
    ]
    yield b.op("Add", b.random((3, 1), bytes), b.random((2,), bytes))


@case("StringJoin")
def string_join(b):
    yield [b([b.random(s, bytes), b"-", b.random(s, bytes)], separator="/") for s in SHAPES]
    yield b([b"a", b"b"])


@case("StaticRegexFullMatch")
def full_match(b):
    yield b(np.array([b"s3://x", b"/s3://x", b""], object), pattern="^s3://.*")


@case("ShardedFilename")
def sharded_filename(b):
    yield b(b"model/part", 3, 12)
