"""The compiler's rewrites change rounding, and nothing else."""

import numpy as np
import pytest
from harness import DEVICE, Draw, assert_same, compare, graph_of, run, runtime, seeded

import quadrel

LEAST = float(np.finfo(np.float32).min)
WEIGHTS = "p = Softmax(t)"
GUARDED = "u = Softmax(t)  bad = IsNaN(u)  p = Where(bad, zero, u)"


def test_a_quotient_of_whole_numbers_is_exact():
    x, w = Draw(0).integers(0, 8, 500, 16), Draw(1).integers(0, 8, 16, 4)
    feeds = {"x": x.astype(np.float32)}
    nodes = "p = MatMul(x, w)  d = Div(p, s)  y = Cast<to = 7>(d)"
    assert_same(run(graph_of(nodes, feeds, w=w.astype(np.float32), s=10.0), feeds), [x @ w // 10])


@pytest.mark.parametrize(
    ("dtype", "input_size", "weight_size", "scale"),
    [(np.float16, 0.01, 30, 3000), (np.float16, 3000, 0.003, 1e-5), (np.float32, 1, 1, np.inf)],
)
def test_a_scale_that_the_weights_could_not_hold(dtype, input_size, weight_size, scale):
    x = (Draw(0).floats(2, 16) * input_size).astype(dtype)
    w = (Draw(1).floats(16, 4) * weight_size).astype(dtype)
    s = dtype([scale, scale, 2 * scale, scale])
    (y,) = run(graph_of("p = MatMul(x, w)  y = Mul(p, s)", {"x": x}, w=w, s=s), {"x": x})
    exact = x.astype(float) @ w.astype(float) * s
    peak = np.abs(exact[np.isfinite(exact)]).max(initial=0)
    np.testing.assert_allclose(y, exact, atol=3e-3 * peak)


def test_a_scale_stays_after_a_rounding():
    feeds = {"x": np.float32([[1024.25, 0]])}
    nodes = "m = MatMul(x, w)  h = Cast<to = 10>(m)  f = Cast<to = 1>(h)  y = Mul(f, two)"
    compare(graph_of(nodes, feeds, w=np.float32([[1, 2], [3, 4]]), two=2.0), feeds)


@pytest.mark.parametrize("exponent", [0.5, -0.5, 2.0, 3.0, -1.0, 1.0, 0.0])
def test_a_power_keeps_the_special_values_of_c(exponent):
    x = np.float32([-np.inf, -4, -0.0, 0, 4, np.inf, np.nan])
    (y,) = run(graph_of("y = Pow(x, e)", {"x": x}, e=exponent), {"x": x})
    with np.errstate(all="ignore"):
        expected = np.float_power(x, np.full(x.shape, exponent)).astype(np.float32)
    assert_same(y, expected)
    np.testing.assert_array_equal(np.signbit(y[2:4]), np.signbit(expected[2:4]))


def heads(draw, queries, keys):
    """Deep enough for tensor cores."""
    shapes = {"q": (queries, 16), "k": (16, keys), "v": (keys, 16)}
    return {name: draw.floats(2, 2, *shape) for name, shape in shapes.items()}


def attention(steps, weights=WEIGHTS):
    return f"s = MatMul(q, k)  {steps}  {weights}  y = MatMul(p, v)"


def as_f16(model, feeds):
    return quadrel.InferenceSession(model, device=DEVICE, precision="f16").run(None, feeds)


@pytest.mark.parametrize("junk", [np.nan, np.inf, 1e30])
@pytest.mark.parametrize("fill", [-np.inf, LEAST, -1e4])
def test_junk_that_where_hides_stays_hidden(junk, fill):
    feeds = heads(Draw(0), 5, 20) | {"m": np.arange(20) != 3}
    feeds["k"][..., 3] = junk
    model = graph_of(attention("t = Where(m, s, fill)"), feeds, fill=fill)
    expected = runtime(model, feeds)
    assert np.isfinite(expected).all()
    assert_same(run(model, feeds), expected)
    assert_same(as_f16(model, feeds), expected, 5e-3)


@pytest.mark.parametrize("weights", [WEIGHTS, GUARDED], ids=["plain", "guarded"])
@pytest.mark.parametrize("name", ["q", "k", "v"])
def test_a_nan_that_an_added_mask_does_not_hide_shows(name, weights):
    feeds = heads(Draw(0), 5, 20) | {"m": np.arange(20) != 3}
    feeds[name][0, 1, 3, 3] = np.nan
    nodes = attention("b = Where(m, zero, fill)  t = Add(s, b)", weights)
    compare(graph_of(nodes, feeds, zero=0.0, fill=-np.inf), feeds)


@pytest.mark.parametrize(
    "steps",
    ["t = Where(m, s, fill)", "b = Where(m, zero, fill)  t = Add(s, b)", "t = Add(s, given)"],
    ids=["replaced", "added", "given"],
)
@pytest.mark.parametrize("fill", [LEAST, -1e12, -1e4])
def test_a_row_that_is_wholly_masked_at_f16(steps, fill):
    mask = (np.arange(6) != 2)[:, None] & (np.arange(20) != 3)
    feeds = heads(Draw(0), 6, 20) | {"m": mask, "given": np.float32(np.where(mask, 0, fill))}
    model = graph_of(attention(steps), feeds, zero=0.0, fill=fill)
    assert_same(as_f16(model, feeds), runtime(model, feeds), 5e-3)


def test_the_least_half_masks_a_whole_row_of_an_f16_model():
    feeds = {name: np.float16(x / 2) for name, x in heads(Draw(0), 6, 20).items()}
    feeds["b"] = np.full(20, -65504, np.float16)
    (y,) = run(graph_of(attention("t = Add(s, b)"), feeds), feeds)
    assert_same(y, np.broadcast_to(feeds["v"].mean(2, keepdims=True), y.shape), 2e-3)


@seeded(30)
def test_any_order_of_scales_biases_and_masks(draw):
    queries, keys = draw.pick((7, 7), (3, 21), (20, 20))
    feeds, weights, steps, last = heads(draw, queries, keys), {"zero": 0.0}, [], "s"
    for i in range(draw.int(1, 4)):
        shape = draw.pick((keys,), (2, 1, queries, keys), (queries, 1))
        # A fill that rounds the scores coarsely, without absorbing them, has no one right answer.
        weights[f"f{i}"] = draw.pick(-np.inf, -1e32, -20.0)
        feeds[f"b{i}"] = draw.floats(*shape)
        if draw.flag():
            feeds[f"m{i}"] = draw.uniform(0, 1, *shape) < 0.7
        else:
            weights[f"m{i}"] = np.tri(queries, keys, keys - queries, bool)
        weights[f"c{i}"] = draw.pick(0.25, 2.0)
        steps.append(
            draw.pick(
                f"t{i} = Mul({last}, c{i})",
                f"t{i} = Add({last}, b{i})",
                f"t{i} = Where(m{i}, {last}, f{i})",
                f"n{i} = Not(m{i})  t{i} = Where(n{i}, f{i}, {last})",
                f"a{i} = Where(m{i}, zero, f{i})  t{i} = Add({last}, a{i})",
            )
        )
        last = f"t{i}"
    nodes = attention("  ".join(steps) + f"  t = Identity({last})", draw.cycle(WEIGHTS, GUARDED))
    compare(graph_of(nodes, feeds, **weights), feeds)
