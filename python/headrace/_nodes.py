"""What a graph hands out: outputs, operations and variables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from headrace._errors import InvalidType

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    from headrace._graph import Graph

Operand: TypeAlias = "Operators | ArrayLike"


def _unary(op: str) -> Callable[[Operators], Output]:
    return lambda self: self._apply(op, self)


def _binary(op: str) -> Callable[[Operators, Operand], Output]:
    return lambda self, other: self._apply(op, self, other)


def _reflected(op: str) -> Callable[[Operators, Operand], Output]:
    return lambda self, other: self._apply(op, other, self)


class Operators:
    """Arithmetic as NumPy's, except that both sides must have one type. `==` is identity.

    Attributes:
        graph: The one that it belongs to.
        dtype: NumPy's name for its type, or "string", "resource" or "variant".
    """

    graph: Graph
    name: str
    dtype: str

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
        name: Under which sessions share it.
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
