"""What `test_kernels.py` computes, for variables, containers and control flow."""

import contextlib

import numpy as np
import tensorflow as tf
from kernel_support import ANY, F32, I32, I64, INTS, NUMBERS, REALS, SHAPES, case, each

v1 = tf.compat.v1


def variables(b, values):
    """Of the kind that the op takes. Returns its inputs, their initialisers and their values."""
    is_resource = "Resource" in b.name or b.name.endswith(("Op", "Shape", "Read"))
    made = [
        v1.Variable(b.fed(value), use_resource=is_resource, validate_shape=False)
        for value in values
    ]
    handles = [each.handle if is_resource else each._ref() for each in made]
    return handles, [each.initializer for each in made], [each.read_value() for each in made]


def updating(b, rows, repeats=2):
    """Each row is the variables' values, the other inputs, and attrs."""
    starts, steps, reads = [], [], []
    for values, inputs, attrs in rows:
        handles, start, read = variables(b, values)
        starts.append(start)
        steps.append(b(*handles, *inputs, **attrs))
        reads.append(read)
    yield [tf.group(start) for start in starts]
    for _ in range(repeats):
        yield steps
        yield reads


@case("AssignVariableOp Assign")
def assign(b):
    rows = [([b.random(s, t)], [b.random(s, t)], {}) for s, t in each(SHAPES[:3], ANY)]
    rows.append(([b.random(2)], [b.random((3, 3))], {"validate_shape": False}))
    return updating(b, rows, 1)


@case("AssignAddVariableOp AssignSubVariableOp AssignAdd AssignSub")
def adjust(b):
    return updating(b, [([b.random(s, t)], [b.random(s, t)], {}) for s, t in each(SHAPES, NUMBERS)])


@case("ResourceScatterAdd ResourceScatterSub ScatterAdd ScatterSub")
@case("ResourceScatterUpdate ScatterUpdate")
def scatter(b):
    is_update = b.name.endswith("Update")
    indices = [I64([[3, 0], [1, 4]]), I32([]), I32([4, 2] if is_update else [2, 4, 2])]
    dtypes = (F32, I64, bytes) if b.name == "ResourceScatterUpdate" else (F32, I64)
    rows = [
        ([b.random((5, 3), t)], [index, b.random((*index.shape, 3), t)], {})
        for index, t in each(indices, dtypes)
    ]
    rows.append(([b.random((5, 3))], [[1, 3], b.random(())], {}))
    return updating(b, rows)


@case("ResourceGather")
def gather_rows(b):
    indices = [I64([[3, 0], [3, 4]]), I32([]), I32(2)]
    rows = [([b.random((5, 3), t)], [index], {"dtype": t}) for index, t in each(indices, NUMBERS)]
    rows.append(([b.random((2, 5, 3))], [indices[0]], {"dtype": F32, "batch_dims": 1}))
    return updating(b, rows, 1)


@case("VariableShape DisableCopyOnRead")
def inspect(b):
    return updating(b, [([b.random(shape)], [], {}) for shape in SHAPES], 1)


@case("VarHandleOp ReadVariableOp VarIsInitializedOp DestroyResourceOp", together=True)
def handles(b):
    first, second = (b.op("VarHandleOp", dtype=F32, shape=None, shared_name="v") for _ in "ab")
    exists = b.op("VarIsInitializedOp", second)
    yield exists
    yield b.op("AssignVariableOp", first, b.random(3))
    yield exists, b.op("ReadVariableOp", second, dtype=F32)
    yield b.op("DestroyResourceOp", first)
    yield exists


@case("VariableV2 IsVariableInitialized RefIdentity", together=True)
def references(b):
    reference = b.op("VariableV2", dtype=F32, shape=[3])
    exists = b.op("IsVariableInitialized", reference)
    yield exists
    yield b.op("Assign", reference, b.random(3))
    yield b.op("AssignAdd", b.op("RefIdentity", reference), b.random(3))
    yield exists, reference


# The number of variables, the other inputs with None for the gradient, and an option.
RULES = {
    "GradientDescent": (1, [0.1, None], "use_locking"),
    "Momentum": (2, [0.1, None, 0.9], "use_nesterov"),
    "Adagrad": (2, [0.1, None], "update_slots"),
    "AdagradV2": (2, [0.1, 0.01, None], "update_slots"),
    "Adam": (3, [0.8, 0.95, 0.1, 0.9, 0.99, 0.01, None], "use_nesterov"),
}


@case(" ".join(f"{kind}Apply{rule}" for kind, rule in each(("", "Resource"), RULES)))
@case(
    " ".join(
        f"{kind}SparseApply{rule}"
        for kind, rule in each(("", "Resource"), ("Momentum", "Adagrad", "AdagradV2"))
    )
)
def optimiser(b):
    count, numbers, option = RULES[b.name.partition("Apply")[2]]

    def row(shape, dtype, index, is_on):
        if "Sparse" in b.name:
            picks = b.rng.permutation(shape[0])[:3].astype(index)
            gradient = [b.random((len(picks), *shape[1:]), dtype), picks]
        else:
            gradient = [b.random(shape, dtype)]
        inputs = [x for n in numbers for x in (gradient if n is None else [dtype(n)])]
        values = [abs(b.random(shape, dtype)) + dtype(0.1) for _ in range(count)]
        return values, inputs, {option: is_on}

    ways = each([(5,), (5, 19)], zip(REALS, INTS, strict=True), (False, True))
    rows = [row(shape, dtype, index, is_on) for shape, (dtype, index), is_on in ways]
    # Threads share the second.
    return updating(b, [*rows, row((0, 2), F32, I32, True), row((3, 90_001), F32, I32, True)])


@case("Const HostConst Placeholder PlaceholderWithDefault NoOp ControlTrigger", together=True)
def sources(b):
    values = [b.random(shape, dtype) for shape, dtype in each(SHAPES, ANY)]
    values += [np.zeros((2, 3), F32), np.full((2, 3), 7)]
    constants = [tf.constant(value) for value in values]
    yield constants, [tf.identity(b.fed(value)) for value in values]
    yield b.op("HostConst", value=tf.make_tensor_proto([1, 2]), dtype=I32)
    yield v1.placeholder_with_default(constants[0], None), b.op("NoOp"), b.op("ControlTrigger")


@contextlib.contextmanager
def old_control_flow():
    v1.disable_control_flow_v2()
    try:
        yield
    finally:
        v1.enable_control_flow_v2()


def branches_and_loops(b, weights):
    """Values and gradients of conditionals and loops, each within the other."""
    x = tf.reshape(b.fed(b.random(3) / 4), [3])

    def choose(is_first, y):
        return tf.cond(is_first, lambda: tf.tanh(y * weights()) * y, lambda: y - weights())

    def repeat(count, body, y):
        return tf.while_loop(lambda i, _: i < count, lambda i, y: (i + 1, body(i, y)), [0, y])[1]

    results = [choose(tf.reshape(b.fed(np.bool_(flag)), []), x) for flag in (False, True)]
    results += [repeat(count, lambda i, y: choose(i % 2 < 1, y), x) for count in (0, 5)]
    results.append(repeat(3, lambda i, y: repeat(i, lambda _, z: tf.sin(z) * weights(), y), x))
    return results, [tf.gradients(result, x) for result in results]


@case(
    "StatelessIf StatelessWhile EmptyTensorList TensorListPushBack TensorListPopBack", together=True
)
def stateless_flow(b):
    yield branches_and_loops(b, lambda: 0.7)


@case("If While", together=True)
def stateful_flow(b):
    weights = v1.Variable(b.random(3), use_resource=True)
    yield weights.initializer
    yield branches_and_loops(b, weights.read_value)


@case(
    "Switch Merge Enter Exit NextIteration LoopCond StackV2 StackPushV2 StackPopV2", together=True
)
def old_flow(b):
    with old_control_flow():
        fetches = branches_and_loops(b, lambda: 0.7)
    yield fetches


@case("RefSwitch RefEnter", together=True)
def references_in_flow(b):
    total = v1.Variable(b.random(3), use_resource=False)

    def turn(i):
        added = tf.cond(i > 1, lambda: v1.assign_add(total, [1.0, 2, 3]), lambda: tf.zeros(3))
        with tf.control_dependencies([added]):
            return i + 1

    with old_control_flow():
        loop = v1.while_loop(lambda i: i < 5, turn, [0], parallel_iterations=1)
    yield from (total.initializer, loop, total)


@case("PartitionedCall StatefulPartitionedCall", together=True)
def calls(b):
    weights = v1.Variable(b.random(3), use_resource=True)
    pure = tf.function(lambda x: (x * 2, -x), autograph=False)
    stateful = tf.function(lambda x: weights.assign_add(pure(x)[0]), autograph=False)
    x = b.fed(b.random(3))
    yield from (weights.initializer, pure(x), stateful(x), stateful(x))


@case(
    "TensorListReserve TensorListSetItem TensorListGetItem TensorListLength "
    "TensorListStack TensorListFromTensor TensorListElementShape",
    together=True,
)
def lists(b):
    def nodes(shape, dtype):
        of = {"element_dtype": tf.string if dtype is bytes else dtype}
        empty = b.op("TensorListReserve", -1, 3, **of)
        given = b.op("TensorListFromTensor", b.random((30, *shape), dtype), list(shape))
        made = [empty, given]
        made += [
            b.op("TensorListSetItem", old, 1, b.random(shape, dtype)) for old in (empty, given)
        ]
        if dtype is F32:
            made += [b.op("AddN", [made[1], made[3]]), b.op("ZerosLike", given)]
        return [
            (
                b.op("TensorListStack", each, list(shape), **of),
                b.op("TensorListGetItem", each, 2, list(shape), **of),
                b.op("TensorListLength", each),
                b.op("TensorListElementShape", each, shape_type=I32),
            )
            for each in made
        ]

    yield [nodes(shape, dtype) for shape, dtype in each([(), (2, 3), (0,)], (F32, bytes))]


@case("OptionalFromValue OptionalNone OptionalHasValue OptionalGetValue", together=True)
def optionals(b):
    some = b.op("OptionalFromValue", [b.random(3), b"text"])
    yield [b.op("OptionalHasValue", each) for each in (some, b.op("OptionalNone"))]
    yield b.op("OptionalGetValue", some, output_types=[F32, tf.string], output_shapes=[[3], []])
