"""Code that was written for ONNX Runtime, or for ONNX's backend interface."""

import json
import os
import queue
import re
import subprocess
import sys
import threading

import numpy as np
import onnx
import onnxruntime
import pytest
import small_models as models
from small_models import assert_close, normal, reference

import quadrel


def ordinary_code(ort, path):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    ports = session.get_inputs() + session.get_outputs()
    facts = [(port.name, port.type, port.shape) for port in ports]
    facts += [session.get_providers(), session.get_modelmeta().graph_name]
    x = normal(3, 16)
    results = session.run(["h", "y"], {session.get_inputs()[0].name: x}, ort.RunOptions())

    binding = session.io_binding()
    y = np.zeros((3, 4), np.float32)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    binding.bind_output("h")
    session.run_with_iobinding(binding)
    results += [y.copy(), *binding.copy_outputs_to_cpu()]

    value = ort.OrtValue.ortvalue_from_numpy(x.copy())
    binding.bind_ortvalue_input("x", value)
    value.update_inplace(2 * x)
    session.run_with_iobinding(binding)
    facts += [(output.shape(), output.data_type()) for output in binding.get_outputs()]
    results += [y, session.run_with_ort_values(["h"], {"x": value})[0].numpy()]
    return facts, results


def test_ordinary_code_gives_the_same_results(mlp):
    facts, results = ordinary_code(quadrel, mlp)
    expected_facts, expected = ordinary_code(onnxruntime, mlp)
    assert facts == expected_facts
    assert_close(results, expected)


@pytest.mark.parametrize("ort", [quadrel, onnxruntime])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int64, np.bool_])
def test_from_dlpack_shares_a_tensor_or_a_capsule(ort, dtype):
    x = np.zeros((2, 3), dtype)
    values = [ort.OrtValue.from_dlpack(source) for source in (x, x.__dlpack__())]
    x[1, 2] = 1
    for value in values:
        assert (value.device_name(), value.data_ptr()) == ("cpu", x.ctypes.data)
        np.testing.assert_array_equal(value.numpy(), x, strict=True)


def test_from_dlpack_refuses_what_it_cannot_share():
    capsule = normal(3).__dlpack__()
    quadrel.OrtValue.from_dlpack(capsule)
    for wrong in (capsule, [1.0]):
        with pytest.raises(TypeError, match="DLPack"):
            quadrel.OrtValue.from_dlpack(wrong)
    with pytest.raises(quadrel.InputError, match="contiguous"):
        quadrel.OrtValue.from_dlpack(normal(4)[::2].__dlpack__())


@pytest.mark.parametrize("provider", ["CUDAExecutionProvider", "TensorrtExecutionProvider"])
def test_a_gpu_provider_never_falls_back(mlp, provider):
    with pytest.raises(quadrel.DeviceError):
        quadrel.InferenceSession(
            mlp, providers=[(provider, {"device_id": 99}), "CPUExecutionProvider"]
        )


def test_other_providers(mlp):
    with pytest.warns(UserWarning, match="CoreML"):
        quadrel.InferenceSession(mlp, providers=["CoreMLExecutionProvider", "CPUExecutionProvider"])
    with pytest.raises(quadrel.Unsupported, match="CoreML"):
        quadrel.InferenceSession(mlp, providers=["CoreMLExecutionProvider"])


def test_arguments_in_the_wrong_form_are_explained(mlp):
    providers = ["CPUExecutionProvider"]
    with pytest.raises(quadrel.InputError, match="providers="):
        quadrel.InferenceSession(mlp, providers)
    with pytest.raises(quadrel.InputError, match="a list"):
        quadrel.InferenceSession(mlp, None, providers, {"device_id": 0})


def test_session_options_are_honoured_or_refused(mlp):
    options = quadrel.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 2)
    with pytest.raises(quadrel.InputError, match="set to 2"):
        quadrel.InferenceSession(mlp, options).run(None, {"x": normal(3, 16)})
    options.enable_profiling = True
    with pytest.raises(quadrel.Unsupported, match="enable_profiling"):
        quadrel.InferenceSession(mlp, options)


def test_a_bound_buffer_of_another_shape_is_refused(mlp):
    session = quadrel.InferenceSession(mlp)
    binding = session.io_binding()
    binding.bind_cpu_input("x", normal(1, 16))
    binding.bind_ortvalue_output("y", quadrel.OrtValue.ortvalue_from_numpy(normal(3, 4)))
    with pytest.raises(quadrel.InputError, match="its buffer"):
        session.run_with_iobinding(binding)


def test_an_initializer_can_be_overridden():
    model = models.parse(
        "(float[2] x, float[2] w) => (float[2] y) { y = Mul(x, w) }", w=np.float32([2, 3])
    )
    session = quadrel.InferenceSession(model)
    assert [port.name for port in session.get_inputs()] == ["x"]
    assert [port.name for port in session.get_overridable_initializers()] == ["w"]
    assert session.run(None, {"x": [1, 1], "w": [5, 6]})[0].tolist() == [5, 6]
    assert session.run(None, {"x": [1, 1]})[0].tolist() == [2, 3]


def asynchronous_code(ort, path):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    session = ort.InferenceSession(str(path), options)
    run_options = ort.RunOptions()
    run_options.add_run_config_entry("disable_synchronize_execution_providers", "0")
    facts = [run_options.get_run_config_entry("disable_synchronize_execution_providers")]
    results, calls = [], queue.Queue()

    def callback(*arguments):
        calls.put((*arguments, threading.current_thread()))

    for names, x in ((["h"], normal(3, 16)), (None, normal(2, 16)), (None, normal(2, 15))):
        feed = {"x": x}
        session.run_async(names, feed, callback, "mine", run_options)
        outputs, data, error, thread = calls.get(timeout=60)
        facts.append((len(outputs), data, error == "", thread is threading.current_thread()))
        results += outputs
    return facts, results


def test_asynchronous_code_gives_the_same_results(mlp):
    facts, results = asynchronous_code(quadrel, mlp)
    expected_facts, expected = asynchronous_code(onnxruntime, mlp)
    assert facts == expected_facts
    assert_close(results, expected)


def test_asynchronous_runs_keep_their_order_and_outlive_a_failed_callback(capsys):
    model = models.parse("(float[1] x, float[1] sum) => (float[1] y) { y = Add(x, sum) }")
    session = quadrel.InferenceSession(model, state={"y": "sum"})
    sums = queue.Queue()
    session.run_async(["y"], {"x": [1]}, lambda *_: 1 / 0, None)
    for x in range(2, 9):
        session.run_async(["y"], {"x": [x]}, lambda outputs, *_: sums.put(outputs[0][0]), None)
    del session
    assert [sums.get(timeout=60) for _ in range(7)] == [3, 6, 10, 15, 21, 28, 36]
    assert "ZeroDivisionError" in capsys.readouterr().err


def python(script, folder):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(folder), *sys.path])}
    return subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)


def test_preloading_takes_the_libraries_that_are_asked_for(tmp_path):
    for name in ("libcublas.so.13", "libcudnn.so.9", "libother.so.1"):
        subprocess.check_call(["clang-22", "-shared", "-xc", "/dev/null", "-o", tmp_path / name])
    script = f"""if True:
        import quadrel
        quadrel.preload_dlls()
        quadrel.preload_dlls(cudnn=False, directory={str(tmp_path)!r})
        print(open("/proc/self/maps").read())"""
    assert set(re.findall(rf"{tmp_path}/(\S+)", python(script, tmp_path))) == {"libcublas.so.13"}
    (tmp_path / "libcudnn.so.9").write_text("not a library")
    with pytest.raises(quadrel.DeviceError, match="libcudnn"):
        quadrel.preload_dlls(cuda=False, directory=tmp_path)
    with pytest.raises(quadrel.InputError, match="not a folder"):
        quadrel.preload_dlls(directory=tmp_path / "absent")


def test_the_manuals_recipe_puts_it_under_a_package(mlp, tmp_path):
    (tmp_path / "package.py").write_text(
        """if True:
        import importlib.util
        import onnxruntime as rt
        from onnxruntime import InferenceSession

        def predict(path, x):
            assert importlib.util.find_spec("onnxruntime")
            rt.disable_telemetry_events()
            rt.set_default_logger_verbosity(0)
            session = InferenceSession(path, rt.SessionOptions(), ["CPUExecutionProvider"])
            return type(session).__module__, session.run(["y"], {"x": x})[0].tolist()"""
    )
    manual = (models.ROOT / "docs/python.md").read_text()
    [recipe] = re.findall(r"```python\n([^`]*sys\.modules[^`]*)```", manual)
    x = normal(1, 16)
    call = f"import package\nprint(*package.predict({str(mlp)!r}, {x.tolist()}))"
    module, y = python(recipe + call, tmp_path).split(" ", 1)
    assert module.startswith("quadrel.")
    assert_close([np.float32(json.loads(y))], reference(mlp, {"x": x})[:1])


def test_the_backend():
    model, x = models.perceptron(), normal(2, 16)
    outputs = quadrel.backend.prepare(model, "CPU").run([x])
    assert_close(outputs, reference(model, {"x": x}))
    assert outputs["h"] is outputs[1]
    node = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert_close(quadrel.backend.run_node(node, [x, np.float32(0)]), [np.minimum(x, 0)])
    assert quadrel.backend.supports_device("CPU")
    assert not quadrel.backend.supports_device("CUDA:99")
    with pytest.raises(quadrel.Unsupported, match="Frob"):
        quadrel.backend.prepare(models.unsupported())
