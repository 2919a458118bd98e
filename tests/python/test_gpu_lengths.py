"""Many lengths through few variants. It all needs a GPU."""

import numpy as np
import onnxruntime
import pytest
import small_models as models

import quadrel

pytestmark = pytest.mark.skipif(quadrel.get_device() != "GPU", reason="there is no GPU")

ENCODER = """
(int64[batch,n] ids, float[batch,n] mask, float[50,64] table) => (float[batch,n,64] y, float[] mean)
  <int64[1] one = {1}, int64[2] middle = {1, 2}, int64[4] heads = {0, 0, 2, 32},
   int64[3] merged = {0, 0, 64}> {
  e = Gather(table, ids)  h = Reshape(e, heads)  q = Transpose<perm=[0,2,1,3]>(h)
  k = Transpose<perm=[0,2,3,1]>(h)  s = MatMul(q, k)  bias = Unsqueeze(mask, middle)
  biased = Add(s, bias)  p = Softmax(biased)  o = MatMul(p, q)
  t = Transpose<perm=[0,2,1,3]>(o)  y = Reshape(t, merged)  mean = ReduceMean(y, one) }"""


def inputs(batch, length):
    random = np.random.default_rng(length)
    return {
        "ids": random.integers(0, 50, (batch, length)),
        "mask": np.where(random.random((batch, length)) < 0.2, -1e4, 0).astype("f"),
        "table": random.normal(0, 0.3, (50, 64)).astype("f"),
    }


@pytest.mark.parametrize(("precision", "tolerance"), [("model", 2e-3), ("f16", 2e-2)])
def test_many_lengths_share_a_few_variants(precision, tolerance):
    torch = pytest.importorskip("torch")
    model = models.parse(ENCODER)
    session = quadrel.InferenceSession(model, device="cuda", precision=precision)
    reference = onnxruntime.InferenceSession(model.SerializeToString())
    for length in [40, 41, 1, 7, 31, 32, 2, 150, 129, 192, 40]:
        feed = inputs(3, length)
        on_gpu = {name: torch.from_numpy(one).cuda() for name, one in feed.items()}
        for found in (session.run(None, feed), session.run(None, on_gpu)):
            for ours, theirs in zip(found, reference.run(None, feed), strict=True):
                assert ours.shape == theirs.shape
                np.testing.assert_allclose(np.asarray(ours), theirs, atol=tolerance)
    assert session.compile_count == 4


def test_a_prepared_length_is_not_padded_and_an_error_counts_as_given():
    session = quadrel.InferenceSession(models.parse(ENCODER), device="cuda")
    for length in (3, 4, 5):
        session.run(None, inputs(3, length))
    assert "a length of 5 is padded to 32" in session.report().to_dict()["assumptions"]
    feed = inputs(3, 6)
    feed["ids"][2, 1] = 50
    with pytest.raises(quadrel.InputError, match="the index 50, at position 13 of the input 'ids'"):
        session.run(None, feed)
    session.prepare(inputs(3, 5))
    session.run(None, inputs(3, 5))
    assert not any("padded" in one for one in session.report().to_dict()["assumptions"])


def test_a_model_that_padding_would_change_compiles_for_each_length():
    text = "(float[1,n] x) => (float[] y) <int64[1] k = {2}> { y, at = TopK(x, k) }"
    session = quadrel.InferenceSession(models.parse(text), device="cuda")
    for length in (3, 4, 5, 6):
        (y,) = session.run(None, {"x": -np.arange(1, length + 1, dtype="f")[None]})
        assert y.tolist() == [[-1, -2]]
    assert session.compile_count == 4
