"""The published training workloads, as ONNX models whose first output is the loss."""

from typing import Any

from onnx import TensorProto, helper

from accuracy.graphs import Graph

#: How many tokens of a sequence of each length are predicted.
MASKED = {128: 20, 512: 76}
WORDS = 30522


def batch_norm(g: Graph, x: str, channels: int) -> str:
    name = f"BatchNormalization{len(g.nodes)}"
    inputs = [x, *(g.weight(channels) for _ in range(4))]
    outputs = [name, f"{name}.mean", f"{name}.variance"]
    g.nodes.append(helper.make_node("BatchNormalization", inputs, outputs, name, training_mode=1))
    return name


def resnet_50(g: Graph) -> Any:
    """Version 1.5, from 8-bit images."""

    def layer(x: str, inputs: int, outputs: int, window: int, stride: int = 1) -> str:
        return batch_norm(g, g.conv(x, inputs, outputs, window, stride, False), outputs)

    images = g.input("batch", 224, 224, 3, dtype=TensorProto.UINT8)
    labels = g.input("batch", dtype=TensorProto.INT32)
    x = g.op("Mul", g.op("Cast", images, to=g.type), g.constant(1 / 255))
    x = g.op("Relu", layer(g.op("Transpose", x, perm=[0, 3, 1, 2]), 3, 64, 7, 2))
    x = g.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    channels = 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            y = g.op("Relu", layer(x, channels, width, 1))
            y = g.op("Relu", layer(y, width, width, 3, stride))
            y = layer(y, width, 4 * width, 1)
            x = layer(x, channels, 4 * width, 1, stride) if block == 0 else x
            x = g.op("Relu", g.op("Add", x, y))
            channels = 4 * width
    scores = g.linear(g.op("Flatten", g.op("GlobalAveragePool", x)), channels, 1000)
    return g.model(g.op("SoftmaxCrossEntropyLoss", scores, labels), 0)


def bert(g: Graph, tokens: int, layers: int, width: int) -> Any:
    """Pre-training: masked words through the tied table, and the next sentence, with dropout."""
    ratio, is_training = g.constant(0.1), g.constant(True, TensorProto.BOOL)

    def dropout(x: str) -> str:
        return g.op("Dropout", x, ratio, is_training)

    def heads(x: str, order: list[int]) -> str:
        return g.op("Transpose", g.reshape(g.linear(x, width, width), 0, 0, -1, 64), perm=order)

    ids, kinds, padding = (g.input("batch", tokens, dtype=TensorProto.INT32) for _ in range(3))
    places, words = (g.input("batch", MASKED[tokens], dtype=TensorProto.INT32) for _ in range(2))
    follows = g.input("batch", dtype=TensorProto.INT32)
    table = g.weight(WORDS, width)
    x = g.op("Add", g.op("Gather", table, ids), g.op("Gather", g.weight(2, width), kinds))
    x = dropout(g.norm(g.op("Add", x, g.weight(tokens, width)), width))
    mask = g.op("Mul", g.op("Cast", g.reshape(padding, 0, 1, 1, -1), to=g.type), g.constant(-1000))
    swap = [0, 2, 1, 3]
    for _ in range(layers):
        scores = g.op("MatMul", heads(x, swap), heads(x, [0, 2, 3, 1]))
        scores = g.op("Add", g.op("Mul", scores, g.constant(1 / 8)), mask)
        y = g.op("MatMul", dropout(g.op("Softmax", scores)), heads(x, swap))
        y = g.linear(g.reshape(g.op("Transpose", y, perm=swap), 0, 0, width), width, width)
        x = g.norm(g.op("Add", x, dropout(y)), width)
        y = g.op("Gelu", g.linear(x, width, 4 * width), approximate="tanh")
        x = g.norm(g.op("Add", x, dropout(g.linear(y, 4 * width, width))), width)

    y = g.op(
        "GatherND", x, g.op("Cast", g.reshape(places, 0, 0, 1), to=TensorProto.INT64), batch_dims=1
    )
    y = g.norm(g.op("Gelu", g.linear(y, width, width), approximate="tanh"), width)
    y = g.op("Add", g.op("MatMul", y, g.op("Transpose", table)), g.weight(WORDS))
    masked = g.op(
        "SoftmaxCrossEntropyLoss", g.reshape(y, -1, WORDS), g.reshape(words, -1), ignore_index=0
    )
    first = g.op("Gather", x, g.constant(0, TensorProto.INT64), axis=1)
    pooled = g.linear(g.op("Tanh", g.linear(first, width, width)), width, 2)
    return g.model(g.op("Add", masked, g.op("SoftmaxCrossEntropyLoss", pooled, follows)), 0)
