"""Bad files, bad nodes, bad indices, and the limits: each gives an error that names its cause."""

import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from harness import Draw, Fixed, assert_same, i64, model_of, one_node, open_session, parse, run
from onnx import helper

from quadrel import InputError, Unsupported, check

X = Draw(0).floats(2, 3)


def checkpoint() -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps({}))
    return buffer.getvalue()


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"
NOT_MODELS = {
    "empty": b"",
    "Git LFS pointer": LFS_POINTER,
    "PyTorch checkpoint": checkpoint(),
    "safetensors": b'\x02\0\0\0\0\0\0\0{"',
    "web page": b"<!DOCTYPE html>",
    "not an ONNX model": b"weights, version 2\n",
}


@pytest.mark.parametrize("what", NOT_MODELS)
def test_other_files_are_named_for_what_they_are(what: str, tmp_path: Path) -> None:
    (tmp_path / "m.onnx").write_bytes(NOT_MODELS[what])
    with pytest.raises(InputError, match=f"m.onnx.*{what}"):
        open_session(tmp_path / "m.onnx")


def test_a_file_cut_anywhere_is_refused() -> None:
    model, _ = one_node("Add", [X, Fixed(X)])
    del model.opset_import[1:]
    whole = model.SerializeToString()
    for length in range(1, len(whole)):
        with pytest.raises(InputError, match="truncated"):
            open_session(whole[:length])


def external_model(folder: Path, location: str, **entries: Any) -> Path:
    model, _ = one_node("Add", [X, Fixed(X)])
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


@pytest.mark.parametrize("way", ["../w", "sub/../../w", "absolute", "link"])
def test_external_data_stays_in_the_folder(way: str, tmp_path: Path) -> None:
    X.tofile(tmp_path / "w")
    path = external_model(tmp_path / "model", str(tmp_path / "w") if way == "absolute" else way)
    (tmp_path / "model/link").symlink_to(tmp_path / "w")
    with pytest.raises(InputError, match="outside the model's folder"):
        run(path, {"x0": X})


def test_hugging_faces_cache_of_links_loads(tmp_path: Path) -> None:
    external_model(tmp_path / "blobs", "model.onnx_data", offset=3).rename(tmp_path / "blobs/aa")
    (tmp_path / "blobs/bb").write_bytes(b"pad" + X.tobytes())
    snapshot = tmp_path / "snapshots/1/onnx"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../../blobs/aa")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/bb")
    assert_same(run(snapshot / "model.onnx", {"x0": X}), [X + X])


@pytest.mark.parametrize(
    ("contents", "cause"),
    [(None, "No such file"), (b"short", "truncated"), (LFS_POINTER, "Git LFS pointer")],
)
def test_bad_external_data_is_named(contents: bytes | None, cause: str, tmp_path: Path) -> None:
    if contents:
        (tmp_path / "w.bin").write_bytes(contents)
    with pytest.raises(InputError, match=f"w.bin.*{cause}"):
        run(external_model(tmp_path, "w.bin"), {"x0": X})


def test_weights_past_2_gb_into_a_file(tmp_path: Path) -> None:
    offset = 5 << 30
    with open(tmp_path / "w", "wb") as sparse:
        sparse.seek(offset)
        sparse.write(X.tobytes())
    assert_same(run(external_model(tmp_path, "w", offset=offset), {"x0": X}), [X + X])


def test_everything_unsupported_is_named_at_once() -> None:
    model = parse("g (string[1] s) => (a, b) { a = StringConcat(s, s)  b = com.example.Foo(s) }")
    with pytest.raises(Unsupported, match=r"type string.*StringConcat.*com\.example\.Foo"):
        run(model, {})


def test_an_opset_from_the_future_is_refused() -> None:
    with pytest.raises(Unsupported, match="opset 99"):
        run(*one_node("Relu", [X], opset=99))


def test_an_unknown_option_of_a_vendors_operator_is_not_ignored() -> None:
    with pytest.raises(Unsupported, match="attribute 'fancy'"):
        run(*one_node("com.microsoft.Gelu", [X], fancy=1))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("y = Add(x, nowhere)", "'nowhere'"),
        ("a = Add(x, y)  y = Neg(a)", "cycle"),
        ("y = Neg(x)  y = Abs(x)", "defines 'y'"),
        ("y = Relu(x, x)", "Relu.*input size 2"),
        ("y = Softmax<axis = 5>(x)", "Softmax.*no axis 5"),
        ("y = MatMul(x, x)", "MatMul.*2x3 by 2x3"),
        ("y = Transpose<perm = [0, 0]>(x)", "Transpose.*repeats axis 0"),
        ('y = Einsum<equation = "ijk->i">(x)', "Einsum.*'ijk'"),
        ("y = Concat(x, x)", "Concat.*axis"),
    ],
)
def test_an_invalid_graph_names_its_fault(body: str, cause: str) -> None:
    with pytest.raises(InputError, match=cause):
        run(parse(f"g (float[2, 3] x) => (y) {{ {body} }}"), {"x": X})


@pytest.mark.parametrize("index", [2, -3, 2**32])
@pytest.mark.parametrize("source", ["Identity(i)", "Identity(k)", "Add(i, zero)"])
def test_an_index_out_of_range_is_an_error(source: str, index: int) -> None:
    model = parse(f"""g (float[2, 3] x, int64[2] i) => (y)
        <int64[2] k = {{0, {index}}}, int64 zero = {{0}}> {{ j = {source}  y = Gather(x, j) }}""")
    with pytest.raises(InputError, match=r"Gather.*out of range for an axis of size 2"):
        run(model, {"x": X, "i": i64([0, index])})


def test_an_index_out_of_range_in_a_loop_is_an_error_and_the_session_lives_on() -> None:
    session = open_session(
        parse("""g (int64 n, float[2, 3] x) => (y) <float[3] zeros = {0, 0, 0}> {
            y = Loop(n, "", zeros) <body = b (int64 i, bool c, float[3] a) => (d, v) {
                d = Identity(c)  row = Gather(x, i)  v = Add(a, row) }> }""")
    )
    with pytest.raises(InputError, match=r"Gather.*out of range"):
        session.run(None, {"n": i64(3), "x": X})
    assert_same(session.run(None, {"n": i64(2), "x": X}), [X.sum(0)])


def test_the_limit_on_rank() -> None:
    assert run(*one_node("Reshape", [X, Fixed(i64([1] * 31 + [6]))]))[0].ndim == 32
    with pytest.raises(Unsupported, match="rank 33 is past the limit of 32"):
        run(*one_node("Reshape", [X, Fixed(i64([1] * 32 + [6]))]))


def test_the_limit_on_elements() -> None:
    with pytest.raises(Unsupported, match=r"past the limit of \d+ elements"):
        run(*one_node("ConstantOfShape", [Fixed(i64([2**31, 2**31, 4]))]))


def calls(depth: int, width: int) -> onnx.ModelProto:
    """Each function calls the next `width` times in a row."""
    model = model_of(parse("g (float[2, 3] x) => (y) { y = my.F0(x) }").graph)
    model.opset_import.add(domain="my", version=1)
    for level in range(depth):
        op, domain = (f"F{level + 1}", "my") if level + 1 < depth else ("Identity", "")
        nodes = [
            helper.make_node(op, [f"v{i}"], [f"v{i + 1}"], domain=domain) for i in range(width)
        ]
        model.functions.append(
            helper.make_function(
                "my", f"F{level}", ["v0"], [f"v{width}"], nodes, model.opset_import
            )
        )
    return model


OVERFLOWS = {
    "cannot scale an axis": """g (float[16777216, 1] x) => (y) <int64[2] s = {1, 1099511627776}> {
        y = Resize <keep_aspect_ratio_policy = "not_smaller"> (x, "", "", s) }""",
    "too wide": """g (float[1, 1, 1] x, float[1, 1, 65536] w) => (y) {
        y = ConvTranspose <dilations = [16777216], strides = [2]> (x, w) }""",
    "4294967296x4294967296 is past the limit": """g (float[1, 4294967296] x) => (y) {
        y = ai.onnx.ml.SVMRegressor <n_supports = 4294967296> (x) }""",
    "1099511627776x16777216 is past the limit": """g (
        float[1, 1, 1099511627776] x, int64[1, 1, 1099511627776] i) => (y) {
        y = MaxUnpool <kernel_shape = [1], strides = [16777216]> (x, i) }""",
}


@pytest.mark.parametrize("cause", OVERFLOWS)
def test_sizes_whose_product_overflows_are_refused(cause: str) -> None:
    with pytest.raises((InputError, Unsupported), match=cause):
        check(parse(OVERFLOWS[cause]).SerializeToString())


def test_the_limit_on_nesting() -> None:
    assert_same(run(calls(30, 1), {"x": X}), [X])
    with pytest.raises(Unsupported, match="nest past the limit of 30"):
        run(calls(31, 1), {"x": X})


def test_the_limit_on_nodes() -> None:
    with pytest.raises(Unsupported, match="limit of 1000000 nodes"):
        run(calls(12, 10), {"x": X})


def test_the_limit_on_a_sequence() -> None:
    with pytest.raises(Unsupported, match="limit of 100000 tensors"):
        run(*one_node("SplitToSequence", [np.zeros(100_001, np.uint8)]))


def test_the_limit_on_a_sequence_that_a_loop_grows() -> None:
    model = parse("""g (float[2, 3] x) => (s) <int64 n = {100001}> {
        e = SequenceEmpty()
        s = Loop(n, "", e) <body = b (int64 i, bool c, seq(float) a) => (bool d, seq(float) v) {
            d = Identity(c)  v = SequenceInsert(a, x) }> }""")
    with pytest.raises(Unsupported, match="limit of 100000 tensors"):
        run(model, {"x": X})
