"""The graph API from Python. tests/unit/api has the cases of the API itself."""

import ast
import re

import numpy as np
import pytest
from small_models import BUILD, ROOT

import quadrel
from quadrel import graph as qg


class Bench:
    def __init__(self, replicas=1):
        self.device = qg.Device(num_ipus=replicas, tiles_per_ipu=8)
        self.graph = qg.Graph(self.device, replicas)
        self.steps = qg.Sequence()

    def tensor(self, values, type=qg.FLOAT):
        made = self.graph.add_variable(type, np.shape(values), linear=True)
        self.graph.set_initial_value(made, values)
        return made

    def engine(self):
        engine = qg.Engine(self.graph, self.steps)
        engine.load(self.device)
        return engine

    def verify(self, cases):
        for index, (tensor, _) in enumerate(cases):
            self.graph.create_host_read(str(index), tensor)
        engine = self.engine()
        engine.run()
        for index, (tensor, expected) in enumerate(cases):
            actual = engine.read_tensor(str(index))
            assert actual.shape == np.shape(expected) and actual.dtype == tensor.element_type.dtype
            np.testing.assert_allclose(actual, expected, 1e-5, 1e-5, err_msg=f"case {index}")


def test_the_manuals_example_runs():
    [script] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/graph-api.md").read_text(), re.S)
    names = {}
    exec(script, names)
    assert names["engine"].read_tensor("y").tolist() == [1, 4, 9, 16]


def test_the_stub_names_what_the_module_has():
    def names_in(body):
        for node in body:
            targets = getattr(node, "targets", [getattr(node, "target", node)])
            yield from (getattr(each, "id", getattr(each, "name", "_")) for each in targets)

    def public(names):
        return {name for name in names if not name.startswith("_")}

    stub = ast.parse((ROOT / "python/quadrel/graph.pyi").read_text()).body
    assert public(names_in(stub)) == public(dir(qg))
    for node in stub:
        if isinstance(node, ast.ClassDef):
            assert public(names_in(node.body)) == public(dir(getattr(qg, node.name))), node.name


def test_views_index_as_numpy_does():
    bench = Bench()
    values = np.arange(60).reshape(3, 4, 5)
    t = bench.tensor(values, qg.INT)
    keys = np.s_[1, -1, 1:, ::-1, 5:, (slice(None), 2), (2, slice(3, 0, -2), slice(None, None, 3))]
    rows = qg.concat(list(t), 1).transpose()
    bench.verify([*((t[key], values[key]) for key in keys), (rows, np.hstack(values).T)])
    with pytest.raises(IndexError, match="index 3"):
        t[3]


def test_library_operations_agree_with_numpy():
    bench = Bench()
    graph, steps = bench.graph, bench.steps
    a, b = np.random.default_rng(0).normal(size=(2, 4, 6)).astype(np.float32)
    x, y = bench.tensor(a), bench.tensor(b)
    first, second = qg.placeholder(1), qg.placeholder(2)
    expression = (first > 0).select(2 - first.exp(), second / 4)
    softmax = np.exp(a) / np.exp(a).sum(1, keepdims=True)
    labels = bench.tensor([0, 5, 2, 2], qg.UNSIGNED_INT)
    image = x.reshape([1, 1, 4, 6])
    ones, zeros = bench.tensor(np.ones(6)), bench.tensor(np.zeros(6))
    kernel = ones[:4].reshape([1, 1, 1, 2, 2])
    blocks = a.reshape(1, 1, 2, 2, 3, 2)
    loss, _ = qg.calc_loss(graph, "cross_entropy", qg.softmax(graph, x, steps), labels, steps)
    bench.verify(
        [
            (qg.map(graph, expression, [x, y], steps), np.where(a > 0, 2 - np.exp(a), b / 4)),
            (qg.sub(graph, 1, x, steps), 1 - a),
            (qg.mat_mul(graph, x, y.transpose(), steps), a @ b.T),
            (qg.reduce(graph, x, [0], "max", steps), a.max(0)),
            (qg.cast(graph, x, qg.HALF, steps), a.astype(np.float16)),
            (qg.top_k(graph, x, 2, True, steps)[1], np.argsort(-a)[:, :2]),
            (qg.dynamic_slice(graph, x, labels[2], [1], [3], steps), a[:, 2:5]),
            (qg.pad(graph, x, [1, 0], [0, 2], 9), np.pad(a, [(1, 0), (0, 2)], constant_values=9)),
            (qg.convolution(graph, image, kernel, [2, 2], [0, 0], steps), blocks.sum((3, 5))),
            (qg.pool(graph, "max", image, [2, 2], [2, 2], [0, 0], steps), blocks.max((3, 5))),
            (qg.batch_norm(graph, x, ones, zeros, 0, steps), (a - a.mean(0)) / a.std(0)),
            (qg.non_linearity(graph, "swish", x, steps), a / (1 + np.exp(-a))),
            (loss, -np.log(softmax[range(4), [0, 5, 2, 2]])),
            (qg.bernoulli(graph, None, 0, ones, qg.BOOL, 1, steps), np.ones(6)),
        ]
    )


def test_numbers_of_numpys_types_keep_their_values():
    bench = Bench()
    graph, steps = bench.graph, bench.steps
    x = bench.tensor([1, 2, 0])
    first = qg.placeholder(1)
    half = np.float32(0.5)
    wide = qg.add(graph, bench.tensor([1], qg.UNSIGNED_LONGLONG), 2**63 + 1, steps)
    bench.verify(
        [
            (qg.mul(graph, x, half, steps), [0.5, 1, 0]),
            (qg.mul(graph, x, np.array(0.5), steps), [0.5, 1, 0]),
            (qg.pad(graph, x, [1], [0], np.float16(0.5)), [0.5, 1, 2, 0]),
            (qg.map(graph, first + qg.Expr(half), [x], steps), [1.5, 2.5, 0.5]),
            (qg.map(graph, (first > half) & (first != 2), [x], steps), [1, 0, 0]),
            (qg.map(graph, (first > half) & (first == 2), [x], steps), [0, 1, 0]),
            (qg.bitwise_and(graph, wide, 255, steps), [2]),
        ]
    )


def test_a_field_takes_a_number_of_numpys():
    bench = Bench()
    graph = bench.graph
    graph.add_codelets(BUILD / "bin/test_api.gp")
    x = bench.tensor([2, 4])
    work = graph.add_compute_set()
    vertex = graph.add_vertex(
        work, "kernels::Scale<float,Sign::Plus>", values=x, factor=np.float32(0.5), count=np.int8(2)
    )
    graph.set_tile_mapping(vertex, 0)
    bench.steps.add(qg.Execute(work))
    bench.verify([(x, [1, 2])])
    with pytest.raises(quadrel.InputError, match=r"or a number, not \[1, 2\]"):
        graph.connect(vertex["count"], [1, 2])


def test_streams_buffers_and_control():
    bench = Bench()
    graph = bench.graph
    t = bench.tensor([0, 0], qg.INT)
    given = graph.add_host_to_device_fifo("in", qg.INT, 2)
    taken = graph.add_device_to_host_fifo("out", qg.INT, 2)
    buffer = graph.add_remote_buffer("kept", qg.INT, 2)
    double = qg.Sequence()
    qg.mul_in_place(graph, t, 2, double)
    trip = [qg.Copy(given, t), qg.Switch(t[0], {3: double}), qg.Copy(t, taken), qg.Copy(t, buffer)]
    bench.steps.add(qg.Repeat(2, qg.Sequence(trip)))
    engine = bench.engine()
    got = []
    engine.connect_stream("in", np.arange(1, 5, dtype=np.int32))
    engine.connect_stream_to_callback("out", got.append)
    engine.run()
    assert np.array(got).tolist() == [[1, 2], [6, 8]]
    assert engine.copy_from_remote_buffer("kept", 0).tolist() == [6, 8]
    assert engine.report().to_dict()["cycles"]["host"] > 0
    assert "Memory Usage" in engine.profile_summary()

    with pytest.raises(quadrel.InputError, match="dense array of int32"):
        engine.connect_stream("in", np.zeros(2))
    engine.connect_stream_to_callback("in", lambda: [1, 2, 3])
    with pytest.raises(quadrel.InputError, match="takes 2 elements"):
        engine.run()
    engine.connect_stream_to_callback("in", lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        engine.run()


def test_replicas():
    bench = Bench(replicas=4)
    index = bench.graph.add_replication_index_constant()
    bench.graph.set_tile_mapping(index, 0)
    pairs = qg.CommGroup("orthogonal", 2)
    bench.verify(
        [
            (qg.all_reduce(bench.graph, index, "add", bench.steps), [6] * 4),
            (qg.all_gather(bench.graph, index, bench.steps, pairs), [[0, 2], [1, 3]] * 2),
        ]
    )


def test_misuse_raises_quadrels_errors():
    bench = Bench()
    graph = bench.graph
    with pytest.raises(quadrel.InputError, match="do not all fit int"):
        graph.add_constant(qg.INT, [1], [0.5])
    with pytest.raises(quadrel.InputError, match="expected numbers, found object"):
        graph.set_initial_value(bench.tensor([1]), None)
    with pytest.raises(quadrel.InputError, match="at most 1 indices, and is given 2"):
        bench.tensor([1])[0, 0]
    with pytest.raises(quadrel.InputError, match="'most' is none of add"):
        qg.reduce(graph, bench.tensor([1]), [0], "most", bench.steps)
    with pytest.raises(quadrel.InputError, match="'loose' is not mapped"):
        qg.Engine(graph, qg.PrintTensor("t", graph.add_variable(qg.INT, [1], "loose")))
    graph.set_tile_mapping(graph.add_variable(qg.FLOAT, [200_000], "large"), 2)
    assert not qg.check_graph(graph, bench.steps).fits
    with pytest.raises(quadrel.DoesNotFit, match="'large'"):
        bench.engine()


def test_none_is_no_object_to_call_a_method_on():
    bench = Bench()
    tensor = bench.tensor([1])
    for method, *arguments in [
        (qg.Type.__repr__,),
        (qg.Tensor.flatten,),
        (qg.Tensor.reinterpret, qg.INT),
        (qg.Target.num_tiles.fget,),
        (qg.Device.target.fget,),
        (qg.Graph.replication_factor.fget,),
        (qg.Graph.set_tile_mapping, tensor, 0),
        (qg.FieldRef.__getitem__, 0),
        (qg.VertexRef.__getitem__, "in"),
        (qg.Sequence.add, bench.steps),
        (qg.Engine.read_tensor, "out"),
    ]:
        with pytest.raises(TypeError):
            method(None, *arguments)
