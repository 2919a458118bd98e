"""A quick share of what opinfo.py compares: an entry for each kind of rule."""

import pytest
from opinfo import verdict

NAMES = """add div.floor_rounding remainder pow atan2 clamp where logsumexp var_mean prod cummax
    topk median diagonal as_strided unfold slice_scatter cat constant_pad_nd __getitem__ index_copy
    index_add gather scatter_reduce.mean masked_scatter addmm einsum fft.rfft fft.irfft2
    nn.functional.conv2d nn.functional.conv_transpose1d nn.functional.max_pool2d
    nn.functional.avg_pool2d nn.functional.adaptive_avg_pool2d nn.functional.interpolate.bilinear
    nn.functional.batch_norm nn.functional.group_norm nn.functional.layer_norm
    nn.functional.cross_entropy nn.functional.embedding
    nn.functional.scaled_dot_product_attention"""


@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
@pytest.mark.parametrize("name", NAMES.split())
def test_an_operator_matches_eager(name, backward):
    assert verdict(name, backward, samples=2) == "ok"
