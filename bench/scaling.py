"""Times `quadrel.check` on graphs of two sizes, to show that import and compilation are linear.

The exit status is 1 if the time for each node grows by more than half.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable

import numpy as np
import onnx
from onnx import helper, numpy_helper

import quadrel

SHAPE = (16, 32)
MOST_GROWTH = 1.5


class Graph:
    """An ONNX graph in which every value that a step returns has SHAPE."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(0)

    def add(self, op: str, *inputs: str, **attributes: object) -> str:
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))  # type: ignore[arg-type]
        return name

    def weight(self, *shape: int) -> str:
        name = f"w{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(self.random.random(shape, np.float32), name))
        return name

    def model(self, output: str) -> bytes:
        x, y = (
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, SHAPE)
            for name in ("x", output)
        )
        graph = helper.make_graph(self.nodes, "scaling", [x], [y], self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])
        return model.SerializeToString()


def chain(graph: Graph, x: str) -> str:
    return graph.add("Tanh", graph.add("Add", x, "x"))


def views(graph: Graph, x: str) -> str:
    return graph.add("Transpose", graph.add("Softmax", graph.add("Transpose", x)))


def layers(graph: Graph, x: str) -> str:
    width = SHAPE[1]
    product = graph.add("MatMul", x, graph.weight(width, width))
    hidden = graph.add("Relu", graph.add("Add", product, graph.weight(width)))
    return graph.add("LayerNormalization", graph.add("Add", hidden, x), graph.weight(width))


def branches(graph: Graph, x: str) -> str:
    return graph.add("Add", x, graph.add("Sigmoid", graph.add("Mul", "x", graph.weight(SHAPE[1]))))


def check_seconds(step: Callable[[Graph, str], str], nodes: int) -> float:
    graph = Graph()
    value = "x"
    while len(graph.nodes) < nodes:
        value = step(graph, value)
    model = graph.model(value)
    start = time.process_time()
    # Advice would plan other settings too, and only for the graph whose run is long.
    quadrel.check(model, advice="off")
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", nargs=2, type=int, default=[5000, 50000], metavar="N")
    few, many = parser.parse_args().nodes
    os.environ["QUADREL_CACHE"] = ""
    print(f"| Graph | {few} nodes, CPU s | {many} nodes, CPU s | Ratio |\n|---|---|---|---|")
    ratios = []
    for step in (chain, views, layers, branches):
        short, long = check_seconds(step, few), check_seconds(step, many)
        ratios.append(long / short)
        print(f"| {step.__name__} | {short:.2f} | {long:.2f} | {ratios[-1]:.1f} |", flush=True)
    sys.exit(1 if max(ratios) > MOST_GROWTH * many / few else 0)


if __name__ == "__main__":
    main()
