"""Builds an ONNX graph from arithmetic on symbols, so that a model reads as its formula."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import ModelProto, TensorProto, helper, numpy_helper

import hingemix

# Old enough for most runtimes. Only operators of the default domain are used.
_OPSET, _IR_VERSION = 13, 7
# Protocol Buffers' limit, less room for the nodes.
MAX_BYTES = 2**31 - 2**26


class Graph:
    """Its one input, ``X``, is a float32 matrix with any number of rows."""

    def __init__(self, n_features: int) -> None:
        self._input = helper.make_tensor_value_info("X", TensorProto.FLOAT, ["rows", n_features])
        self.input = Value(self, "X")
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._outputs: list[Any] = []
        self._bytes = 0

    def check_room(self, n_bytes: int) -> None:
        if self._bytes + n_bytes > MAX_BYTES:
            raise ValueError(
                f"Stored densely, the model takes over {(self._bytes + n_bytes) / 2**30:,.1f} GiB, "
                "and an ONNX file holds at most 2. LIBSVM's format keeps an SVM sparse."
            )

    def constant(self, values: ArrayLike) -> "Value":
        array, name = np.asarray(values), f"constant{len(self._constants)}"
        self.check_room(array.nbytes)
        self._bytes += array.nbytes
        self._constants.append(numpy_helper.from_array(array, name))
        return Value(self, name)

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> "Value":
        """Inputs that are not symbols become constants, of the type that they have."""
        names = [(x if isinstance(x, Value) else self.constant(x)).name for x in inputs]
        name = f"{operator}{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [name], **attributes))
        return Value(self, name)

    def output(self, name: str, value: "Value", dtype: DTypeLike, *width: int) -> None:
        """Declare the next output. Its first axis is that of the rows."""
        self._nodes.append(helper.make_node("Identity", [value.name], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, _code(dtype), ["rows", *width]))

    def float_output(self, name: str, value: "Value", *width: int) -> None:
        self.output(name, value.cast(np.float32), np.float32, *width)

    def model(self, name: str, metadata: dict[str, str]) -> ModelProto:
        model = helper.make_model(
            helper.make_graph(self._nodes, name, [self._input], self._outputs, self._constants),
            opset_imports=[helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
            producer_name="hingemix",
            producer_version=hingemix.__version__,
        )
        helper.set_model_props(model, metadata)
        return model


@dataclass(frozen=True)
class Value:
    """A tensor of the graph. Its operators are NumPy's, and take numbers as float64."""

    graph: Graph
    name: str

    def apply(self, operator: str, *others: Any, **attributes: Any) -> "Value":
        others = tuple(x if isinstance(x, Value) else np.asarray(x, np.float64) for x in others)
        return self.graph.node(operator, self, *others, **attributes)

    def __add__(self, other: Any) -> "Value":
        return self.apply("Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.apply("Sub", other)

    def __mul__(self, other: Any) -> "Value":
        return self.apply("Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self.apply("Div", other)

    def __matmul__(self, other: Any) -> "Value":
        return self.apply("MatMul", other)

    def cast(self, dtype: DTypeLike) -> "Value":
        return self.apply("Cast", to=_code(dtype))

    def take(self, indices: ArrayLike, axis: int = 1) -> "Value":
        return self.graph.node("Gather", self, np.asarray(indices, np.int64), axis=axis)

    def sum(self, axis: int, *, keepdims: bool = False) -> "Value":
        return self.graph.node("ReduceSum", self, np.array([axis], np.int64), keepdims=keepdims)

    def squared_norms(self, axis: int = 1) -> "Value":
        """The axis is kept."""
        return (self * self).sum(axis, keepdims=True)

    def argmax(self) -> "Value":
        """Of each row; the first, if there is a tie."""
        return self.apply("ArgMax", axis=1, keepdims=0)


def join(values: list[Value], axis: int = 1) -> Value:
    return values[0].apply("Concat", *values[1:], axis=axis)


def _code(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
