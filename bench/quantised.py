"""Times quantised models on a GPU, each beside the same model in f16.

The products are eight of 4096 x 4096 x 4096 in a chain, with QuantizeLinear and DequantizeLinear
around each. MiniLM is quantised dynamically by ONNX Runtime. Errors are |out - ref| / |ref|,
against ONNX Runtime on the CPU with the same file.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from measure import relative_error
from onnx import TensorProto, helper, numpy_helper

import quadrel

SIZE = 4096
PRODUCTS = 8
# Each type of code, with the code that stands for four standard deviations.
CODES = {"int8": (TensorProto.INT8, 127), "fp8": (TensorProto.FLOAT8E4M3FN, 448)}
Feeds = dict[str, Any]


def chain(kind: str, products: int = PRODUCTS) -> onnx.ModelProto:
    """Products that keep a variance of 1, in f32 or quantised, with a scale for each column."""
    random = np.random.default_rng(0)
    nodes: list[onnx.NodeProto] = []
    weights: dict[str, Any] = {}

    def add(op: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(op, inputs, [f"v{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    x = "x"
    for layer in range(products):
        w = f"w{layer}"
        weights[w] = random.standard_normal((SIZE, SIZE), np.float32) / np.float32(SIZE**0.5)
        if kind in CODES:
            element, greatest = CODES[kind]
            dtype = helper.tensor_dtype_to_np_dtype(element)
            scales = np.abs(weights[w]).max(0) / greatest
            steps = weights[w] / scales
            weights |= {
                w: (steps.round() if kind == "int8" else steps).astype(dtype),
                f"scales{layer}": scales,
                f"zeros{layer}": np.zeros(SIZE, dtype),
                "scale": np.array(4 / greatest, np.float32),
                "zero": np.zeros((), dtype),
            }
            x = add("DequantizeLinear", add("QuantizeLinear", x, "scale", "zero"), "scale", "zero")
            w = add("DequantizeLinear", w, f"scales{layer}", f"zeros{layer}", axis=1)
        x = add("MatMul", x, w)
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", SIZE])]
        for name in ("x", x)
    ]
    initializers = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, kind, ends[0], ends[1], initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def reference(model: bytes | Path, feeds: Feeds) -> list[Any]:
    options = onnxruntime.SessionOptions()
    # Its own fused products of codes saturate on some processors.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return list(onnxruntime.InferenceSession(model, options).run(None, feeds))


def median_ms(session: quadrel.InferenceSession, feeds: Feeds) -> float:
    return float(session.bench(feeds, iterations=100, warmup=20)["median_s"]) * 1e3


def compare_products() -> None:
    """A code that rounds the other way spreads along a chain, so the error is of one product."""
    feeds = {"x": np.random.default_rng(1).standard_normal((SIZE, SIZE), np.float32)}
    kinds = ("f16", *CODES)
    chains = {kind: chain(kind).SerializeToString() for kind in kinds}
    firsts = {kind: chain(kind, 1).SerializeToString() for kind in kinds}
    expected = {kind: reference(firsts[kind], {"x": feeds["x"][:64]}) for kind in kinds}
    times = {}
    for kind in kinds:
        options: dict[str, Any] = {
            "device": "cuda",
            "precision": "model" if kind in CODES else kind,
        }
        times[kind] = median_ms(quadrel.InferenceSession(chains[kind], **options), feeds)
        (found,) = quadrel.InferenceSession(firsts[kind], **options).run(None, feeds)
        error = relative_error([found[:64]], expected[kind])
        rate = 2 * PRODUCTS * SIZE**3 / times[kind] / 1e9
        print(
            f"{PRODUCTS} products in {kind}: {times[kind]:.3f} ms, {rate:.0f} TOP/s, "
            f"{times['f16'] / times[kind]:.2f} times f16, error {error:.1e}"
        )


def compare_minilm(options: argparse.Namespace) -> None:
    from models import Model
    from onnxruntime.quantization import quantize_dynamic

    minilm = Model("minilm", options.pretrained, "torchscript")
    paths = {"f32": minilm.write(options.folder)}
    paths["int8"] = paths["f32"].with_suffix(".int8.onnx")
    quantize_dynamic(paths["f32"], paths["int8"])
    feeds = {name: tensor.numpy() for name, tensor in minilm.inputs(options.batch).items()}
    expected = {kind: reference(path, feeds) for kind, path in paths.items()}
    times = {}
    for kind, path in paths.items():
        session = quadrel.InferenceSession(path, device="cuda", precision="f16")
        times[kind] = median_ms(session, feeds)
        error = relative_error(session.run(None, feeds), expected[kind])
        print(
            f"MiniLM's {kind} file at f16: {times[kind]:.3f} ms, "
            f"{times['f32'] / times[kind]:.2f} times the f32 file, error {error:.1e}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=["products", "minilm"], default=["products", "minilm"])
    add("--batch", type=int, default=64, help="MiniLM's, of 128 tokens each")
    add("--pretrained", action="store_true", help="download its weights instead of seeding them")
    add("--folder", type=Path, default=Path("build/models"), help="where models are kept")
    options = parser.parse_args()
    if "products" in options.parts:
        compare_products()
    if "minilm" in options.parts:
        compare_minilm(options)


if __name__ == "__main__":
    main()
