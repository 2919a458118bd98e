"""InferenceSession and check."""

import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import small_models as models
from small_models import DIGITS, assert_close, normal, reference

import quadrel


def test_a_model_is_a_path_bytes_or_a_proto(mlp):
    inputs = {"x": normal(3, 16)}
    for source in (mlp, str(mlp), mlp.read_bytes(), models.perceptron()):
        assert_close(quadrel.InferenceSession(source).run(None, inputs), reference(mlp, inputs))


def test_outputs_are_the_callers_own():
    session = quadrel.InferenceSession(models.identity())
    x = normal(2, 3, 4)
    [first] = session.run(None, {"x": x})
    session.run(None, {"x": x + 1})
    del session
    gc.collect()
    np.testing.assert_array_equal(first, x)
    first += 1
    assert not np.shares_memory(first, x)


class Foreign:
    """A tensor that speaks only DLPack."""

    def __init__(self, array, device=1):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = lambda: (device, 0)


def test_every_form_of_tensor(mlp):
    session = quadrel.InferenceSession(mlp)
    x = normal(3, 16)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    strided = np.repeat(x[::-1], 2, axis=1)[::-1, ::2]
    forms = [x.tolist(), list(x), np.asfortranarray(x), x.astype(">f4"), unaligned, strided]
    for form in [*forms, Foreign(x), Foreign(np.asfortranarray(x))]:
        assert_close(session.run(None, {"x": form}), reference(mlp, {"x": x}))
    with pytest.raises(quadrel.Unsupported, match="device memory"):
        session.run(None, {"x": Foreign(x, device=2)})


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        ("bool", np.bool_),
        ("uint8", np.uint8),
        ("uint64", np.uint64),
        ("double", np.float64),
        ("bfloat16", ml_dtypes.bfloat16),
        ("float8e5m2", ml_dtypes.float8_e5m2),
        ("int4", ml_dtypes.int4),
    ],
)
def test_types(kind, dtype):
    session = quadrel.InferenceSession(models.identity(kind, "3"))
    x = np.array([1, 0, 1], dtype)
    for form in (x, [1, 0, 1]):
        [y] = session.run(None, {"x": form})
        assert (y.dtype, y.tobytes()) == (x.dtype, x.tobytes())


def test_scalars_sequences_and_optionals():
    model = models.parse(
        """(float s, seq(float[n]) list, optional(float[2]) maybe)
           => (float t, seq(float[n]) longer, bool given) {
            t = Neg(s)  one = Unsqueeze(t, first)  longer = SequenceInsert(list, one)
            given = OptionalHasElement(maybe) }""",
        first=np.array([0]),
    )
    session = quadrel.InferenceSession(model)
    t, longer, given = session.run(None, {"s": 2, "list": [[1, 2], normal(0)], "maybe": None})
    assert (t.shape, t, given) == ((), -2, False)
    assert [array.tolist() for array in longer] == [[1, 2], [], [-2]]
    assert session.run(["given"], {"s": np.float32(2), "list": [], "maybe": [1, 2]}) == [True]


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({}, "'ids', 'attention_mask'"),
        ({"idz": [[1]]}, "did you mean 'ids'"),
        ({"ids": [[1.5]], "attention_mask": [[1]]}, "do not all fit int64"),
        ({"ids": [[1], [1, 2]], "attention_mask": [[1]]}, "'ids'"),
        ({"ids": [["a"]], "attention_mask": [[1]]}, "not a type of number"),
        ({"ids": np.ones((1, 1), np.int32), "attention_mask": [[1]]}, "i32"),
        ({"ids": [1], "attention_mask": [[1]]}, "'ids'"),
        ({"ids": [[50]], "attention_mask": [[1]]}, "50"),
        ([[1]], "dictionary"),
    ],
)
def test_a_wrong_input_is_explained_and_the_session_goes_on(inputs, words):
    model = models.embedding()
    session = quadrel.InferenceSession(model)
    with pytest.raises(quadrel.InputError, match=words):
        session.run(None, inputs)
    good = {"ids": np.array([[-1]]), "attention_mask": np.array([[1]])}
    assert_close(session.run(None, good), reference(model, good))


@pytest.mark.parametrize(
    ("error", "options", "words"),
    [
        (quadrel.InputError, {"precison": "f16"}, "did you mean 'precision'"),
        (quadrel.InputError, {"dims": {"batch": 1.5}}, "whole numbers"),
        (quadrel.InputError, {"dims": {"bach": 1}}, "did you mean 'batch'"),
        (quadrel.InputError, {"devices": -4}, "above 0"),
        (quadrel.InputError, {"state": {"digit": "image"}}, "state"),
        (quadrel.DeviceError, {"device": "cuda:99"}, "GPU"),
    ],
)
def test_a_wrong_option(error, options, words):
    assert issubclass(error, quadrel.Error)
    with pytest.raises(error, match=words):
        quadrel.InferenceSession(DIGITS, **options)


def compile_seconds(session, batch):
    """The same number comes back for as long as the same variant is kept."""
    return session.bench({"x": normal(batch, 16)}, iterations=1, warmup=0)["compile_s"]


def test_variants_are_kept_up_to_a_bound(mlp):
    session = quadrel.InferenceSession(mlp, max_variants=2)
    one, two = compile_seconds(session, 1), compile_seconds(session, 2)
    assert compile_seconds(session, 1) == one
    session.prepare(dims={"batch": 3})
    assert compile_seconds(session, 1) == one
    assert compile_seconds(session, 2) != two


def test_only_values_that_decide_a_shape_are_bound():
    session = quadrel.InferenceSession(models.reshape())
    to = np.zeros(2, np.int64)
    for seed, shape in enumerate([(2, 3), (3, 2), (2, 3)]):
        x = normal(6, seed=seed)
        to[:] = shape
        assert_close(session.run(None, {"x": x, "to": to}), [-x.reshape(shape)])
    with pytest.raises(quadrel.InputError, match="'to'"):
        quadrel.check(models.reshape())
    assert quadrel.check(models.reshape(), {"to": [1, 6]}).fits


def test_sizes_that_data_decides():
    model = models.nonzero()
    session = quadrel.InferenceSession(model)
    for x in ([0, 1, 0, 2, 0, 0, 3, 0], [0] * 8, [1, 1, 1, 0, 0, 0, 0, 0]):
        inputs = {"x": np.array(x, np.float32)}
        assert_close(session.run(None, inputs), reference(model, inputs))
    report = session.report().to_dict()
    assert any("2 programs" in assumption for assumption in report["assumptions"])
    assert report["cycles"]["total"] == sum(op["cycles"] for op in report["ops"])


def test_threads_share_a_session(mlp):
    session = quadrel.InferenceSession(mlp, max_variants=3)
    feeds = [{"x": normal(1 + (i // 24 + i % 2) % 4, 16, seed=i)} for i in range(96)]

    def run(inputs):
        outputs = session.run(None, inputs)
        assert session.report().fits
        return outputs

    with ThreadPoolExecutor(8) as pool:
        for inputs, outputs in zip(feeds, pool.map(run, feeds), strict=True):
            assert_close(outputs, reference(mlp, inputs))


def test_lower_precision_keeps_the_models_types(mlp):
    inputs = {"x": normal(8, 16)}
    expected = reference(mlp, inputs)[0]
    [y] = quadrel.InferenceSession(mlp, precision="f16").run(["y"], inputs)
    assert y.dtype == np.float32
    assert 1e-6 < np.linalg.norm(y - expected) / np.linalg.norm(expected) < 1e-2
    kept = quadrel.InferenceSession(mlp, precision="f16", keep_f32="*").run(["y"], inputs)
    assert_close(kept, [expected])


def test_the_report_is_of_the_last_run(mlp):
    session = quadrel.InferenceSession(mlp)
    with pytest.raises(quadrel.Error, match="not run yet"):
        session.report()
    for batch in (2, 5, 2):
        session.run(None, {"x": normal(batch, 16)})
        assert session.report().to_dict() == quadrel.check(mlp, dims={"batch": batch}).to_dict()
    assert str(session.report()).startswith("Fits gc200")


def test_what_does_not_fit(mlp, tiny_chip):
    assert not quadrel.check(mlp, target=tiny_chip, streaming="off", shapes={"x": (9000, 16)}).fits
    session = quadrel.InferenceSession(mlp, target=tiny_chip, streaming="off")
    with pytest.raises(quadrel.DoesNotFit, match="tile"):
        session.run(None, {"x": normal(9000, 16)})
    assert session.report().to_dict()["failure"]["needed_bytes"] > 65536
    inputs = {"x": normal(2, 16)}
    assert_close(session.run(None, inputs), reference(mlp, inputs))


@pytest.mark.parametrize("order", ["quadrel, onnx, onnxruntime", "onnxruntime, onnx, quadrel"])
def test_it_loads_beside_other_copies_of_onnx(order):
    script = f"""import {order}, numpy
onnx.checker.check_model({str(DIGITS)!r})
for module in (quadrel, onnxruntime):
    session = module.InferenceSession({str(DIGITS)!r})
    print(session.run(None, {{"image": numpy.load({str(models.SEVEN)!r})}})[0])"""
    assert subprocess.check_output([sys.executable, "-c", script]) == b"[7]\n[7]\n"
