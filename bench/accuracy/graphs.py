"""The measured workloads as ONNX models whose weights are in a file that does not exist."""

import math
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

TYPES = {"f16": TensorProto.FLOAT16, "bf16": TensorProto.BFLOAT16, "f32": TensorProto.FLOAT}


class Graph:
    def __init__(self, dtype: str) -> None:
        self.type = TYPES[dtype]
        self.nodes: list[Any] = []
        self.inputs: list[Any] = []
        self.initializers: list[Any] = []
        self.stored = 0

    def input(self, *shape: int | str, dtype: int | None = None) -> str:
        name = f"input{len(self.inputs)}"
        self.inputs.append(helper.make_tensor_value_info(name, dtype or self.type, shape))
        return name

    def weight(self, *shape: int) -> str:
        name = f"weight{len(self.initializers)}"
        tensor = TensorProto(name=name, dims=shape, data_type=self.type)
        tensor.data_location = TensorProto.EXTERNAL
        length = math.prod(shape) * helper.tensor_dtype_to_np_dtype(self.type).itemsize
        for key, value in {"location": "absent", "offset": self.stored, "length": length}.items():
            tensor.external_data.add(key=key, value=str(value))
        self.stored += length
        self.initializers.append(tensor)
        return name

    def constant(self, value: Any, dtype: int | None = None) -> str:
        name = f"constant{len(self.initializers)}"
        array = np.array(value, helper.tensor_dtype_to_np_dtype(dtype or self.type))
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{kind}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def reshape(self, x: str, *shape: int) -> str:
        return self.op("Reshape", x, self.constant(shape, TensorProto.INT64))

    def conv(self, x: str, inputs: int, outputs: int, window: int, stride: int, bias: bool) -> str:
        weights = [self.weight(outputs, inputs, window, window)]
        weights += [self.weight(outputs)] if bias else []
        return self.op("Conv", x, *weights, strides=[stride] * 2, pads=[window // 2] * 4)

    def linear(self, x: str, inputs: int, outputs: int) -> str:
        return self.op(
            "Add", self.op("MatMul", x, self.weight(inputs, outputs)), self.weight(outputs)
        )

    def norm(self, x: str, width: int) -> str:
        return self.op("LayerNormalization", x, self.weight(width), self.weight(width))

    def attend(self, q: str, k: str, v: str, depth: int, mask: str | None = None) -> str:
        """Each operand is [batch, heads, tokens, depth]."""
        scores = self.op("MatMul", q, self.op("Transpose", k, perm=[0, 1, 3, 2]))
        scores = self.op("Mul", scores, self.constant(depth**-0.5))
        scores = self.op("Add", scores, mask) if mask else scores
        return self.op("MatMul", self.op("Softmax", scores), v)

    def model(self, output: str, rank: int) -> Any:
        outputs = [helper.make_tensor_value_info(output, self.type, [None] * rank)]
        graph = helper.make_graph(self.nodes, "measured", self.inputs, outputs, self.initializers)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])


def matmul(g: Graph, m: int, k: int, n: int) -> Any:
    return g.model(g.op("MatMul", g.input(m, k), g.input(k, n)), 2)


def scaled_add(g: Graph, n: int) -> Any:
    return g.model(g.op("Add", g.input(n), g.op("Mul", g.input(n), g.constant(3))), 1)


def total(g: Graph, n: int) -> Any:
    return g.model(g.op("ReduceSum", g.input(n)), 1)


def conv(
    g: Graph, batch: int, side: int, inputs: int, outputs: int, window: int, stride: int
) -> Any:
    return g.model(
        g.conv(g.input(batch, inputs, side, side), inputs, outputs, window, stride, False), 4
    )


def attention(g: Graph, batch: int, heads: int, keys: int, depth: int) -> Any:
    k, v = (g.input(batch, heads, keys, depth) for _ in "kv")
    return g.model(g.attend(g.input(batch, heads, 1, depth), k, v, depth), 4)


def remote_attention(g: Graph, batch: int, heads: int, keys: int, depth: int) -> Any:
    k, v = (g.weight(batch, heads, keys, depth) for _ in "kv")
    return g.model(g.attend(g.input(batch, heads, 1, depth), k, v, depth), 4)


def resnet_50(g: Graph, batch: int) -> Any:
    x = g.op("Relu", g.conv(g.input(batch, 3, 224, 224), 3, 64, 7, 2, True))
    x = g.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    channels = 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            y = g.op("Relu", g.conv(x, channels, width, 1, 1, True))
            y = g.op("Relu", g.conv(y, width, width, 3, stride, True))
            y = g.conv(y, width, 4 * width, 1, 1, True)
            x = g.conv(x, channels, 4 * width, 1, stride, True) if block == 0 else x
            x = g.op("Relu", g.op("Add", x, y))
            channels = 4 * width
    return g.model(g.linear(g.op("Flatten", g.op("GlobalAveragePool", x)), channels, 1000), 2)


def bert(g: Graph, batch: int, layers: int, width: int, tokens: int = 128) -> Any:
    ids = g.input(batch, tokens, dtype=TensorProto.INT32)
    mask = g.input(batch, 1, 1, tokens)
    x = g.op("Add", g.op("Gather", g.weight(30522, width), ids), g.weight(tokens, width))
    x = g.norm(x, width)
    swap = [0, 2, 1, 3]
    for _ in range(layers):
        q, k, v = (
            g.op(
                "Transpose", g.reshape(g.linear(x, width, width), batch, tokens, -1, 64), perm=swap
            )
            for _ in "qkv"
        )
        y = g.reshape(
            g.op("Transpose", g.attend(q, k, v, 64, mask), perm=swap), batch, tokens, width
        )
        x = g.norm(g.op("Add", x, g.linear(y, width, width)), width)
        y = g.op("Gelu", g.linear(x, width, 4 * width), approximate="tanh")
        x = g.norm(g.op("Add", x, g.linear(y, 4 * width, width)), width)
    return g.model(g.linear(x, width, 2), 3)
