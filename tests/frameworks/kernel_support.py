"""How cases for `test_kernels.py` are registered and built.

A case builds nodes on seeded random inputs, and yields what to fetch in each step.
"""

import itertools

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_library, op_def_registry

F32, F64, I32, I64 = np.float32, np.float64, np.int32, np.int64
REALS, INTS = (F32, F64), (I32, I64)
NUMBERS = REALS + INTS
ANY = (F32, I64, np.uint8, np.float16, np.complex128, bool, bytes)
SHAPES = [(), (0,), (37,), (2, 0, 3), (3, 5)]

CASES = {}  # By the names of the ops that each must use.


def case(names, together=False):
    """Registers a function to run once for each op in `names`, or once for all."""

    def register(function):
        for group in [names.split()] if together else [[name] for name in names.split()]:
            CASES[tuple(group)] = function
        return function

    return register


class Builder:
    """Calling it adds a node of the op under test."""

    def __init__(self, name):
        self.name = name
        self.feeds = {}
        self.rng = np.random.default_rng(list(name.encode()))

    def random(self, shape, dtype=F32):
        if dtype is bytes:
            words = np.array([b"", b"a", b"\0\xff", b"a longer string than fits in place"], object)
            return np.asarray(words[self.rng.integers(4, size=shape)], object)
        if dtype is bool:
            return np.asarray(self.rng.random(shape) < 0.5)
        if np.issubdtype(dtype, np.integer):
            return np.asarray(self.rng.integers(-9, 10, shape)).astype(dtype)
        return np.asarray(2 * self.rng.standard_normal(shape)).astype(dtype)

    def below(self, limit, shape, dtype=I32):
        return np.asarray(self.rng.integers(limit, size=shape), dtype)

    def fed(self, value):
        """Its shape is unknown to the client, so only the kernel can check or use it."""
        if tf.is_tensor(value):
            return value
        if not isinstance(value, np.ndarray | np.generic):
            value = np.asarray(value, object if isinstance(value, bytes) else I32)
        dtype = tf.string if value.dtype == object else value.dtype
        placeholder = tf.compat.v1.placeholder(dtype)
        self.feeds[placeholder] = value
        return placeholder

    def op(self, op, /, *inputs, **attrs):
        """Plain integers and lists of them are int32."""
        definition = op_def_registry.get(op)
        unset = {attr.name: None for attr in definition.attr}
        for arg, value in zip(definition.input_arg, inputs, strict=True):
            for inferred in (arg.type_attr, arg.number_attr, arg.type_list_attr):
                unset.pop(inferred, None)
            is_list = arg.number_attr or arg.type_list_attr
            attrs[arg.name] = [self.fed(each) for each in value] if is_list else self.fed(value)
        return op_def_library.apply_op(op, **unset | {"name": op.strip("_")} | attrs)

    def __call__(self, *inputs, **attrs):
        return self.op(self.name, *inputs, **attrs)


def each(*choices):
    return itertools.product(*choices)
