"""The operators of ai.onnx.ml, against ONNX Runtime."""

from collections import defaultdict
from typing import Any

import numpy as np
import pytest
from harness import (
    DEVICE,
    Draw,
    assert_same,
    check,
    expect,
    i64,
    one_node,
    open_session,
    parse,
    reference,
    run,
    runtime,
    seeded,
)
from onnx import numpy_helper

import quadrel
from quadrel import InputError, Unsupported

ML = "ai.onnx.ml."
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
FEATURES = 4


def reals(draw: Draw, count: int) -> list[float]:
    return draw.floats(count).tolist()


def tensor(values: Any, dtype: Any) -> Any:
    return numpy_helper.from_array(np.asarray(values, dtype))


@seeded(4)
def test_scaler(draw: Draw) -> None:
    x = (draw.floats(5, 3) * 9).astype(draw.cycle(np.float32, np.float64, np.int64, np.int32))
    count = draw.pick(1, 3)
    check(ML + "Scaler", [x], offset=reals(draw, count), scale=reals(draw, count))


@pytest.mark.parametrize("norm", ["MAX", "L1", "L2"])
def test_normalizer(norm: str) -> None:
    check(ML + "Normalizer", [np.float32([[1, -2, 3], [0, 0, 0], [-4, -1, -2]])], norm=norm)


def test_binarizer() -> None:
    check(ML + "Binarizer", [np.float32([[0.25, 0.5, 0.75, -np.inf]])], threshold=0.5)


@pytest.mark.parametrize("missing", [np.nan, -1.0])
def test_imputer_of_floats(missing: float) -> None:
    x = np.float32([[np.nan, -1, 2], [-1, np.nan, np.inf]])
    check(ML + "Imputer", [x], imputed_value_floats=[7.0, 8.0, 9.0], replaced_value_float=missing)


def test_imputer_of_integers() -> None:
    x = i64([[2**60, 2**60 + 1]])
    check(ML + "Imputer", [x], imputed_value_int64s=[7], replaced_value_int64=2**60 + 1)


@pytest.mark.parametrize("shape", [(5,), (3, 5), (2, 3, 5)])
def test_extracting_features(shape: tuple[int, ...]) -> None:
    check(ML + "ArrayFeatureExtractor", [Draw(0).floats(*shape), i64([[4, 0], [0, 2]])])


def test_joining_features_cuts_and_pads() -> None:
    inputs = [Draw(seed).floats(3, 2) for seed in range(3)]
    check(ML + "FeatureVectorizer", inputs, inputdimensions=[2, 1, 4])


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_one_hot_encoder(dtype: Any) -> None:
    x = dtype([[3, -1], [8, 5]])
    check(ML + "OneHotEncoder", [x], cats_int64s=[5, -1, 3])
    with pytest.raises(InputError, match="none of the categories"):
        run(*one_node(ML + "OneHotEncoder", [x], cats_int64s=[5, -1, 3], zeros=0))


@seeded(4)
def test_label_encoder(draw: Draw) -> None:
    keys = draw.rng.permutation(40)[: draw.cycle(1, 2, 17, 32)] - 20
    x = np.arange(-22, 22).reshape(4, 11)
    values = {"values_floats": reals(draw, len(keys)), "default_float": 0.5}
    check(ML + "LabelEncoder", [x], keys_int64s=keys.tolist(), **values)
    values = {"values_int64s": draw.ints(len(keys) + 1, 2**60, 2**61)}
    x = np.float32([*x.flat, np.nan, -0.0]) / 4
    check(ML + "LabelEncoder", [x], keys_floats=[*(keys / 4), np.nan], **values)


@seeded(4)
def test_linear_regressor(draw: Draw) -> None:
    targets = draw.cycle(1, 3)
    x = (draw.floats(5, 4) * 3).astype(np.float32)
    model = {"coefficients": reals(draw, targets * 4), "intercepts": reals(draw, targets)}
    check(ML + "LinearRegressor", [x], targets=targets, **model)


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"])
@pytest.mark.parametrize(("labels", "rows"), [([7, -2, 4], 3), ([3, 9], 2), ([3, 9], 1)])
def test_linear_classifier(transform: str, labels: list[int], rows: int) -> None:
    draw = Draw(rows)
    model = {"coefficients": reals(draw, rows * 4), "intercepts": reals(draw, rows)}
    options = {"classlabels_ints": labels, "post_transform": transform, **model}
    # ONNX Runtime skips the softmax of a single score.
    peer = reference if rows == 1 and transform.startswith("SOFTMAX") else runtime
    check(ML + "LinearClassifier", [draw.floats(9, 4)], peer, outputs=2, **options)


def kernel(draw: Draw, vectors: int) -> dict[str, Any]:
    return {
        "kernel_type": draw.cycle("LINEAR", "POLY", "RBF", "SIGMOID"),
        "kernel_params": [0.3, 0.5, 3.0],
        "support_vectors": reals(draw, vectors * FEATURES),
    }


@seeded(4)
def test_support_vector_regressor(draw: Draw) -> None:
    model = {"n_supports": 6, "coefficients": reals(draw, 6), "rho": [0.2], **kernel(draw, 6)}
    check(ML + "SVMRegressor", [draw.floats(9, FEATURES)], one_class=draw.flag(), **model)


@seeded(8)
def test_support_vector_classifier(draw: Draw) -> None:
    classes = draw.pick(2, 3, 6)
    counts, pairs = draw.ints(classes, 1, 3), classes * (classes - 1) // 2
    model = {
        "classlabels_ints": list(range(10, 10 + classes)),
        "vectors_per_class": counts,
        "coefficients": reals(draw, (classes - 1) * sum(counts)),
        "rho": reals(draw, pairs),
        **kernel(draw, sum(counts)),
    }
    if draw.seed % 8 >= 4:
        model |= {"prob_a": draw.uniform(-2, -1, pairs).tolist(), "prob_b": reals(draw, pairs)}
    check(ML + "SVMClassifier", [draw.floats(9, FEATURES)], outputs=2, **model)


def samples(draw: Draw, dtype: Any = np.float32) -> np.ndarray:
    """They often equal a threshold, and some are missing."""
    values = [*np.arange(-3, 4) / 2, -0.0, np.inf, -np.inf, np.nan]
    return draw.rng.choice(values, (40, FEATURES)).astype(dtype)


def numbered_trees(draw: Draw, prefix: str, votes: Any, depths: list[int]) -> dict[str, Any]:
    """The attributes of random trees. `votes()` gives a leaf's weight for each of its targets."""
    lists: dict[str, list[Any]] = defaultdict(list)

    def grow(tree: int, depth: int) -> int:
        place, number = len(lists["nodes_modes"]), lists["nodes_treeids"].count(tree)
        node = {
            "treeids": tree,
            "nodeids": number,
            "modes": draw.pick(*MODES) if depth > 0 else "LEAF",
            "featureids": draw.int(0, FEATURES - 1),
            "values": draw.int(-2, 2) / 2,
            "missing_value_tracks_true": draw.flag(),
            "truenodeids": 0,
            "falsenodeids": 0,
        }
        for name, value in node.items():
            lists[f"nodes_{name}"].append(value)
        if depth > 0:
            for side, rest in zip(("true", "false"), (depth - 1, depth // 2), strict=True):
                lists[f"nodes_{side}nodeids"][place] = grow(tree, rest)
            return number
        for target, weight in votes().items():
            vote = {"treeids": tree, "nodeids": number, "ids": target, "weights": weight}
            for name, value in vote.items():
                lists[f"{prefix}_{name}"].append(value)
        return number

    for tree, depth in enumerate(depths):
        grow(tree, depth)
    return lists


@seeded(8)
def test_tree_regressor(draw: Draw) -> None:
    targets = draw.pick(1, 3, 9)
    trees = numbered_trees(
        draw, "target", lambda: {draw.int(0, targets - 1): reals(draw, 1)[0]}, draw.ints(5, 0, 7)
    )
    trees |= {
        "n_targets": targets,
        "aggregate_function": draw.cycle("SUM", "AVERAGE", "MIN", "MAX"),
    }
    op, x = ML + "TreeEnsembleRegressor", samples(draw, draw.pick(np.float32, np.float64))
    # ONNX Runtime leaves the base value out of a target that gets no vote.
    base = draw.floats(targets)
    expected = runtime(*one_node(op, [x], **trees))[0] + base
    expect(op, [x], expected, base_values=base.tolist(), **trees)


@seeded(4)
def test_tree_classifier(draw: Draw) -> None:
    trees = numbered_trees(draw, "class", lambda: dict(enumerate(reals(draw, 3))), [6, 2, 0, 3])
    options = {
        "post_transform": draw.cycle("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"),
        "base_values": draw.maybe(reals(draw, 3)),
        "classlabels_int64s": [5, -1, 2],
    }
    check(ML + "TreeEnsembleClassifier", [samples(draw)], outputs=2, **trees, **options)


@pytest.mark.parametrize(
    ("low", "high", "options"),
    [(0, 1 / 3, {}), (-1, 1, {"post_transform": "LOGISTIC", "base_values": [0.25]})],
    ids=["a forest's probability", "a booster's margin"],
)
def test_binary_tree_classifier(low: float, high: float, options: dict[str, Any]) -> None:
    draw = Draw(0)
    trees = numbered_trees(draw, "class", lambda: {0: float(draw.uniform(low, high))}, [3, 4, 5])
    options = {"classlabels_int64s": [0, 1], **trees, **options}
    check(ML + "TreeEnsembleClassifier", [samples(draw)], outputs=2, **options)


STUMP = {
    "n_targets": 1,
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_featureids": [0, 0, 0],
    "nodes_values": [70001.0, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
    "target_treeids": [0, 0],
    "target_nodeids": [1, 2],
    "target_ids": [0, 0],
    "target_weights": [0.25, 0.75],
}


def test_a_probit() -> None:
    x = np.float32([[0], [1e6]])
    check(ML + "TreeEnsembleRegressor", [x], post_transform="PROBIT", **STUMP)


@pytest.mark.parametrize("precision", ["f16", "bf16"])
def test_a_lower_precision_moves_no_threshold(precision: str) -> None:
    model, feeds = one_node(ML + "TreeEnsembleRegressor", [np.float32([[70001], [70002]])], **STUMP)
    found = quadrel.InferenceSession(model, device=DEVICE, precision=precision).run(None, feeds)
    assert_same(found, [np.float32([[0.25], [0.75]])])


def test_thresholds_of_doubles_are_not_rounded() -> None:
    trees = STUMP | {"nodes_values": None, "nodes_values_as_tensor": tensor([0.1, 0, 0], "d")}
    x = np.float64([[0.1], [np.nextafter(0.1, 1)]])
    expect(ML + "TreeEnsembleRegressor", [x], np.float32([[0.25], [0.75]]), **trees)


def test_a_batch_of_any_size() -> None:
    draw = Draw(0)
    trees = numbered_trees(draw, "target", lambda: {0: reals(draw, 1)[0]}, [6, 6])
    model, _ = one_node(ML + "TreeEnsembleRegressor", [samples(draw)], n_targets=1, **trees)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    session = open_session(model)
    assert session.run(None, {"x0": samples(draw)[:0]})[0].shape == (0, 1)
    for size in (1, 3001):
        feeds = {"x0": draw.floats(size, FEATURES)}
        assert_same(session.run(None, feeds), runtime(model, feeds))


@seeded(4)
def test_tree_ensemble_with_sets(draw: Draw) -> None:
    dtype = draw.pick(np.float32, np.float64)
    trees = {
        "tree_roots": [0, 2],
        "nodes_modes": tensor([6, draw.int(0, 5), 6], np.uint8),
        "nodes_featureids": [0, 1, 2],
        "nodes_splits": tensor([0, 0.5, 0], dtype),
        "membership_values": tensor([1, -1, 7, np.nan, 0, np.nan], dtype),
        "nodes_trueleafs": [0, 1, 1],
        "nodes_truenodeids": [1, 1, 3],
        "nodes_falseleafs": [1, 1, 1],
        "nodes_falsenodeids": [0, 2, 4],
        "leaf_targetids": [0, 1, 0, 1, 0],
        "leaf_weights": tensor(draw.floats(5), dtype),
    }
    options = {"n_targets": 2, "aggregate_function": draw.cycle(0, 1, 2, 3)}
    check(ML + "TreeEnsemble", [draw.integers(-2, 2, 40, 3, dtype=dtype)], **trees, **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_falsenodeids": [5, 0, 0]}, "tree 0 has no node 5"),
        ({"nodes_nodeids": [0, 1, 1]}, "two nodes numbered 1"),
        ({"nodes_featureids": [3, 0, 0]}, "feature 3, but the input has 1"),
        ({"nodes_modes": ["BRANCH_ODD", "LEAF", "LEAF"]}, "BRANCH_ODD"),
        ({"nodes_values": [1.0]}, "3 values in 'nodes_values', found 1"),
        ({"target_ids": [0, 1]}, "target 1, but there are 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_trees(change: dict[str, Any], message: str) -> None:
    with pytest.raises(InputError, match=message):
        run(*one_node(ML + "TreeEnsembleRegressor", [np.float32([[0]])], **STUMP | change))


def test_too_few_coefficients() -> None:
    with pytest.raises(InputError, match="3 values in 'coefficients', found 2"):
        run(*one_node(ML + "LinearRegressor", [np.float32([[1, 2, 3]])], coefficients=[1.0, 2.0]))


def test_zip_map_is_refused_with_advice() -> None:
    model = parse("""g (float[1, 2] x) => (seq(map(int64, float)) y) {
        y = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(x) }""")
    with pytest.raises(Unsupported, match=r"ZipMap.*'zipmap': False"):
        open_session(model)


@pytest.mark.parametrize("output", ["string[1] y", "y"], ids=["declared", "undeclared"])
def test_labels_that_are_strings_are_refused_with_advice(output: str) -> None:
    model = parse(f"""g (float[1, 1] x) => ({output}, z) {{
        y, z = ai.onnx.ml.LinearClassifier<
            classlabels_strings = ["no", "yes"], coefficients = [1.0, 2.0]>(x) }}""")
    with pytest.raises(Unsupported, match=r"string.*Number the labels"):
        run(model, {"x": np.float32([[1]])})
