"""A dataflow graph, written node by node, and the outputs, operations and variables in it."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn, TypeAlias

from numpy.typing import ArrayLike, DTypeLike

from headrace import _core
from headrace._base import arguments as check
from headrace._base.cluster import DeviceName
from headrace._base.errors import InvalidArgument, InvalidType, NotFound
from headrace._base.task import Task
from headrace._graphs import values
from headrace._graphs.values import Symbolic, fit_attrs, fit_inputs

_PACKAGE = os.path.dirname(__file__)

Operand: TypeAlias = "Operators | ArrayLike"


def _unary(op: str) -> Callable[[Operators], Output]:
    return lambda self: self._apply(op, self)


def _binary(op: str) -> Callable[[Operators, Operand], Output]:
    return lambda self, other: self._apply(op, self, other)


def _reflected(op: str) -> Callable[[Operators, Operand], Output]:
    return lambda self, other: self._apply(op, other, self)


class Operators(Symbolic):
    """Arithmetic as NumPy's, except that both sides must have one type. `==` is identity.

    Attributes:
        graph: The graph that it belongs to.
        dtype: NumPy's name for its type, or "string", "resource" or "variant".
    """

    graph: Graph

    __array_ufunc__ = None  # With an array on the left, NumPy leaves the operator to us.

    __neg__, __abs__, __invert__ = _unary("Neg"), _unary("Abs"), _unary("LogicalNot")
    __add__, __radd__ = _binary("AddV2"), _reflected("AddV2")
    __sub__, __rsub__ = _binary("Sub"), _reflected("Sub")
    __mul__, __rmul__ = _binary("Mul"), _reflected("Mul")
    __truediv__, __rtruediv__ = _binary("RealDiv"), _reflected("RealDiv")
    __floordiv__, __rfloordiv__ = _binary("FloorDiv"), _reflected("FloorDiv")
    __mod__, __rmod__ = _binary("FloorMod"), _reflected("FloorMod")
    __pow__, __rpow__ = _binary("Pow"), _reflected("Pow")
    __matmul__, __rmatmul__ = _binary("BatchMatMulV2"), _reflected("BatchMatMulV2")
    __and__, __rand__ = _binary("LogicalAnd"), _reflected("LogicalAnd")
    __or__, __ror__ = _binary("LogicalOr"), _reflected("LogicalOr")
    __lt__, __le__ = _binary("Less"), _binary("LessEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterEqual")

    def astype(self, dtype: DTypeLike) -> Output:
        return self._apply("Cast", self, DstT=dtype)

    def reshape(self, shape: Operand) -> Output:
        return self._apply("Reshape", self, shape)

    def sum(self, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Output:
        return self._reduce("Sum", axis, keepdims)

    def mean(self, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Output:
        return self._reduce("Mean", axis, keepdims)

    def __bool__(self) -> NoReturn:
        raise InvalidType(f"{self.name!r} has no value until a session runs it")

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise InvalidType(f"{self.name!r} has no value until a session runs it")

    def __repr__(self) -> str:
        return f"<headrace.{type(self).__name__} {self.name!r} of {self.dtype}>"

    def _apply(self, op: str, *inputs: Any, **attrs: Any) -> Output:
        if op in ("RealDiv", "Mean") and "int" in self.dtype:
            raise InvalidType(
                f"{self.name!r} is {self.dtype}, so the result would be rounded; "
                "use astype() first, or //"
            )
        if self.dtype != "bool" and any(isinstance(each, bool) for each in inputs):
            raise InvalidType(
                f"{self.name!r} is {self.dtype}, and the other side is a bool; "
                "to compare outputs, use the op 'Equal', not =="
            )
        output: Output = self.graph.op(op, *inputs, **attrs)
        return output

    def _reduce(self, op: str, axis: object, keepdims: bool) -> Output:
        if axis is None:
            axis = self._apply("Range", 0, self._apply("Rank", self), 1)
        return self._apply(op, self, axis, keep_dims=keepdims)


class Output(Operators):
    """A value that a step computes. Its `name` is like "node:0"."""

    def __init__(self, graph: Graph, node: str, index: int, dtype: str) -> None:
        self.graph, self.name, self.dtype = graph, f"{node}:{index}", dtype
        self._node = node


class Operation:
    """A node with no outputs. To fetch it runs it, and gives None."""

    def __init__(self, graph: Graph, name: str) -> None:
        self.graph = graph
        self.name = self._node = name

    def __repr__(self) -> str:
        return f"<headrace.Operation {self.name!r}>"


class Variable(Operators):
    """State that outlives steps. Wherever it stands for a value, it is read anew.

    Each method only adds a node, which does nothing until a session runs it. Each update is atomic.

    Attributes:
        name: The name under which sessions share it.
        shape: None if it is not known.
        initializer: Sets it to its initial value, whatever it holds.
    """

    def __init__(
        self,
        name: str,
        shape: tuple[int, ...] | None,
        handle: Output,
        value: Output,
        initializer: Operation,
    ) -> None:
        self.graph, self.name, self.dtype = handle.graph, name, value.dtype
        self.shape, self.initializer = shape, initializer
        self._handle, self._value = handle, value

    def read(self) -> Output:
        return self._apply("ReadVariableOp", self)

    def gather(self, indices: Operand) -> Output:
        """The rows at `indices`. Only they leave the variable's task."""
        return self._apply("ResourceGather", self, indices)

    def is_initialized(self) -> Output:
        return self._apply("VarIsInitializedOp", self)

    def assign(self, value: Operand) -> Operation:
        """The value must have the shape that the variable has, if it has one yet."""
        return self._update("AssignVariableOp", value, validate_shape=True)

    def assign_add(self, value: Operand) -> Operation:
        return self._update("AssignAddVariableOp", value)

    def assign_sub(self, value: Operand) -> Operation:
        return self._update("AssignSubVariableOp", value)

    def scatter_update(self, indices: Operand, rows: Operand) -> Operation:
        return self._update("ResourceScatterUpdate", indices, rows)

    def scatter_add(self, indices: Operand, rows: Operand) -> Operation:
        """An index that comes twice counts twice."""
        return self._update("ResourceScatterAdd", indices, rows)

    def scatter_sub(self, indices: Operand, rows: Operand) -> Operation:
        return self._update("ResourceScatterSub", indices, rows)

    def _update(self, op: str, *inputs: Operand, **attrs: Any) -> Operation:
        update: Operation = self.graph.op(op, self, *inputs, name=f"{self.name}/{op}", **attrs)
        return update


Node = Output | Operation
Prefix = str | os.PathLike[str] | Output


class Graph:
    """Nodes that a `Session` runs. It only grows. Thread-safe; each thread has its own scopes.

    Nothing is ordered but by inputs and by `after`. A node's `name` gets a number if it is taken.
    """

    def __init__(self) -> None:
        self._root = _core.Builder()
        self._local = threading.local()
        self._variables: list[Variable] = []
        self._origins: dict[str, str] = {}  # The file and line that added each node.

    def device(self, name: str | DeviceName | Task) -> contextlib.AbstractContextManager[None]:
        """New nodes run there. The parts that the name leaves out are the enclosing scope's."""
        text = str(name) if isinstance(name, DeviceName | Task) else name
        return self._within(self._scope.on(check.text("a device's name", text)))

    def after(self, *nodes: Node | Iterable[Node]) -> contextlib.AbstractContextManager[None]:
        """New ops, and reads of variables among them, make these nodes run first."""
        names = []
        for given in nodes:
            is_many = isinstance(given, Iterable) and not isinstance(given, str)
            for node in given if is_many else [given]:  # type: ignore[union-attr]
                if not isinstance(node, Output | Operation):
                    raise check.wrong_type("a node to wait for", "an Output or Operation", node)
                self._check_own(node)
                names.append(node._node)
        return self._within(self._scope.after(names))

    def group(self, *nodes: Node | Iterable[Node], name: str = "group") -> Operation:
        """One operation that runs all of these."""
        with self.after(*nodes):
            operation: Operation = self.op("NoOp", name=name)
        return operation

    def constant(
        self, value: ArrayLike, dtype: DTypeLike | None = None, *, name: str = ""
    ) -> Output:
        """A copy of `value`. Without `dtype`, Python's floats are float32 and its ints int64."""
        return self._constant("value", value, _type_for("value", value, dtype), name)

    def placeholder(
        self, dtype: DTypeLike, shape: Sequence[int | None] | None = None, *, name: str = ""
    ) -> Output:
        """A value that each step is fed. None stands for any size, or any shape."""
        type_name, sizes = values.type_name("dtype", dtype), values.sizes("shape", shape)
        return self._outputs(self._scope.placeholder(type_name, sizes, check.text("name", name)))[0]

    def variable(
        self,
        name: str,
        initial: Operand,
        dtype: DTypeLike | None = None,
        *,
        shape: Sequence[int] | None = None,
    ) -> Variable:
        """State on the scope's device, which all sessions that use its name there share.

        An `initial` that is an output, such as a random one, is computed only by the initialiser.
        Give its `shape`, so that a restore can be checked.
        """
        what = f"the initial value of {check.text('name', name)!r}"
        if isinstance(initial, Variable):
            raise check.wrong_type(what, "an array or an Output", initial)
        type_name = _type_for(what, initial, dtype)
        sizes = None if shape is None else tuple(values.sizes("shape", shape) or ())
        if not isinstance(initial, Output):
            initial = values.to_array(what, initial, type_name)
            if sizes not in (None, initial.shape):
                raise InvalidArgument(f"{what} must have the shape {sizes}, not {initial.shape}")
            sizes = initial.shape
        elif initial.dtype != type_name:
            raise InvalidArgument(f"{what} must be {type_name}, not {initial.dtype}")
        elif sizes is not None:
            initial = self.op("EnsureShape", initial, shape=sizes, name=f"{name}/initial")
        source = self._to_output(what, initial, type_name).name
        handle, value, initializer = self._scope.variable(check.text("name", name), source, sizes)
        self._outputs(initializer)
        outputs = self._outputs(handle)[0], self._outputs(value)[0]
        variable = Variable(name, sizes, *outputs, Operation(self, initializer))
        self._variables.append(variable)
        return variable

    def op(self, op: str, /, *inputs: Any, name: str = "", **attrs: Any) -> Any:
        """Adds any supported op, with TensorFlow's names for it and its attrs.

        Numbers, lists and arrays become constants of the type that the op needs. Attrs for types
        and counts follow from the inputs where they can.

        Returns:
            An Output; a tuple of them if the op has several, or a list; an Operation if none.
        """
        takes, gives = _core.signature(check.text("op", op), len(inputs))
        native_attrs, types = fit_attrs(op, takes + gives, attrs)
        names = fit_inputs(op, takes, inputs, types, self._to_output)
        node = self._scope.op(op, names, native_attrs, check.text("name", name))
        outputs = self._outputs(node)
        if not gives:
            return Operation(self, node)
        return outputs if len(gives) > 1 or gives[0].is_list else outputs[0]

    def initializer(self) -> Operation:
        """Sets all the variables that the graph has now to their initial values."""
        return self.group([each.initializer for each in self._variables], name="initialize")

    def save(self, prefix: Prefix, variables: Iterable[Variable] | None = None) -> Operation:
        """Writes these variables, or all so far, to a checkpoint in TensorFlow's format.

        `prefix` is a path, or a string to be fed, on the task of the scope's device.
        """
        chosen, arguments = self._checkpoint(prefix, variables)
        operation: Operation = self.op("SaveV2", *arguments, chosen, name="save")
        return operation

    def restore(self, prefix: Prefix, variables: Iterable[Variable] | None = None) -> Operation:
        """Sets these variables, or all so far, from a checkpoint. They need not be initialised."""
        chosen, arguments = self._checkpoint(prefix, variables)
        saved = self.op("RestoreV2", *arguments, dtypes=[each.dtype for each in chosen])
        checked = [
            self.op("EnsureShape", value, shape=each.shape, name=f"{each.name}/saved")
            for each, value in zip(chosen, saved, strict=True)
        ]
        with self.after(checked):
            updates = [each.assign(value) for each, value in zip(chosen, checked, strict=True)]
        return self.group(updates, name="restore")

    def _checkpoint(
        self, prefix: Prefix, variables: Iterable[Variable] | None
    ) -> tuple[list[Variable], list[object]]:
        """The variables, and the inputs that saving and restoring have in common."""
        if not isinstance(variables, Iterable | None):
            raise check.wrong_type("variables", "a list", variables)
        chosen = list(dict.fromkeys(self._variables if variables is None else variables))
        for each in chosen:
            if not isinstance(each, Variable):
                raise check.wrong_type("each of variables", "a Variable", each)
        if not chosen:
            raise InvalidArgument("a checkpoint needs at least one variable")
        path = prefix if isinstance(prefix, Output) else check.path("prefix", prefix)
        return chosen, [path, [each.name for each in chosen], [""] * len(chosen)]

    @property
    def _scope(self) -> _core.Builder:
        return getattr(self._local, "scope", self._root)

    @contextlib.contextmanager
    def _within(self, scope: _core.Builder) -> Iterator[None]:
        outer, self._local.scope = self._scope, scope
        try:
            yield
        finally:
            self._local.scope = outer

    def _check_own(self, node: Operators | Operation) -> None:
        if node.graph is not self:
            raise InvalidArgument(f"{node.name!r} belongs to another graph")

    def _constant(self, what: str, value: object, dtype: str, name: str = "") -> Output:
        array = values.to_array(what, value, dtype)
        return self._outputs(self._scope.constant(array, check.text("name", name)))[0]

    def _to_output(self, what: str, value: object, dtype: str) -> Output:
        """`dtype` is only for a value that is not yet in the graph."""
        if not isinstance(value, Output | Variable):
            return self._constant(what, value, dtype)
        self._check_own(value)
        return value.read() if isinstance(value, Variable) else value

    def _outputs(self, node: str) -> tuple[Output, ...]:
        """The outputs of a new node. It also records the line that added the node."""
        self._origins[node] = _caller()
        types = self._root.output_types(node) or []
        return tuple(Output(self, node, index, dtype) for index, dtype in enumerate(types))

    def _find(self, name: str) -> Node:
        """From "node:1", or from "node" for its first output if it has any."""
        node, colon, index = check.text("a name", name).partition(":")
        types = self._root.output_types(node)
        if types == [] and not colon:
            return Operation(self, node)
        number = int(index) if index.isdecimal() else -1 if colon else 0
        if types is None or not 0 <= number < len(types):
            raise NotFound(f"{name!r} is not in the graph")
        return Output(self, node, number, types[number])


def _type_for(what: str, value: object, dtype: object) -> str:
    if dtype is not None:
        return values.type_name("dtype", dtype)
    return value.dtype if isinstance(value, Output) else values.own_type(what, value)


def _caller() -> str:
    frame = sys._getframe()
    while frame.f_back and os.path.dirname(frame.f_code.co_filename) == _PACKAGE:
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
