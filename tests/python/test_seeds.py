"""Random operators repeat only when they are given a seed."""

import numpy as np
import onnx
import pytest
from small_models import parse, save

import quadrel

BODIES = {
    "RandomUniform": "y = RandomUniform<shape = [256] SEED>()",
    "RandomNormal": "y = RandomNormal<shape = [256] SEED>()",
    "RandomUniformLike": "y = RandomUniformLike<dtype = 1 SEED>(x)",
    "RandomNormalLike": "y = RandomNormalLike<dtype = 1 SEED>(x)",
    "Bernoulli": "y = Bernoulli<dtype = 1 SEED>(x)",
    "Multinomial": "n = Multinomial<sample_size = 256 SEED>(even)  y = Cast<to = 1>(n)",
    "Dropout": "y = Dropout(x, half, yes)",
    "in a loop": """y = Loop(two, yes, x) <body = b (int64 i, bool on, float[256] v)
        => (bool still, float[256] w) {
            still = Identity(on)  r = RandomNormalLike<dtype = 1 SEED>(v)  w = Add(v, r) }>""",
    "after a size that data decides": """at = NonZero(x)
        y = RandomUniformLike<dtype = 1 SEED>(at)""",
}
X = {"x": np.full(256, 0.5, np.float32)}


def noise(name="RandomNormal", seeded=False):
    body = BODIES[name].replace(" SEED", ", seed = 0.0" if seeded else "")
    model = parse(
        f"(float[256] x) => (float[] y) {{ {body} }}",
        even=np.zeros((1, 9), np.float32),
        half=np.float32(0.5),
        yes=np.True_,
        two=np.int64(2),
    )
    if seeded and name == "Dropout":
        model.graph.node[0].attribute.append(onnx.helper.make_attribute("seed", 0))
    return model


def draws(model, **options):
    """What two runs of a new session give."""
    session = quadrel.InferenceSession(model, **options)
    return [session.run(None, X)[0].tobytes() for _ in range(2)]


@pytest.mark.parametrize("name", BODIES)
def test_only_a_seed_repeats_a_session(name):
    model = noise(name)
    series = [draws(model, seed=seed) for seed in (None, None, 0, 1, 2**64 - 1)]
    assert len({run for runs in series for run in runs}) == 10
    assert draws(model, seed=1) == series[3]


@pytest.mark.parametrize("name", BODIES)
def test_an_attribute_wins_over_the_option(name):
    model = noise(name, seeded=True)
    first, second = draws(model)
    assert first != second
    assert draws(model) == draws(model, seed=5) == [first, second]


def test_one_model_may_have_both_kinds():
    model = parse(
        """() => (float[9] a, float[9] b) {
            a = RandomNormal<shape = [9], seed = 3.0>()  b = RandomNormal<shape = [9]>() }"""
    )
    first, second = (quadrel.InferenceSession(model).run(None, {}) for _ in range(2))
    assert list(map(np.array_equal, first, second)) == [True, False]


def test_neither_the_cache_nor_a_saved_file_holds_a_drawn_seed(command, tmp_path):
    def output(*arguments):
        command("run", *arguments, "-o", "y.npy")
        return np.load(tmp_path / "y.npy").tobytes()

    command.environment["QUADREL_CACHE"] = "cache"
    model = save(noise(), tmp_path / "m.onnx")
    command("compile", model, "-o", "m.qdx")
    command("compile", model, "--seed", 7, "-o", "seven.qdx")
    unseeded = [[model], ["m.qdx"], ["seven.qdx", "--seed", "system"]] * 2
    assert len({output(*arguments) for arguments in unseeded}) == 6
    seven = draws(model, seed=7)[0]
    assert (
        output(model, "--seed", 7) == output("m.qdx", "--seed", 7) == output("seven.qdx") == seven
    )
    assert output("seven.qdx", "--seed", 8) == draws(model, seed=8)[0]


@pytest.mark.parametrize("seed", [-1, 2**64, 1.5, ""])
def test_a_wrong_seed(seed):
    with pytest.raises(quadrel.InputError, match="seed must be a whole number"):
        draws(noise(), seed=seed)
