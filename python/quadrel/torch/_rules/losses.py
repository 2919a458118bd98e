"""Cross-entropy, which PyTorch spells as a log-softmax and then a pick of one class."""

from quadrel import ops
from quadrel.ops import Value
from quadrel.torch._rules.indexing import checked
from quadrel.torch._rules.table import Call, rule
from quadrel.torch._values import lifted, widen

_NONE, _MEAN = 0, 1


@rule("_log_softmax")
def _log_softmax(call: Call, x: Value, axis: int, _: bool) -> Value:
    x = widen(lifted(x))
    axis %= len(x.shape)
    top = ops.reduce("max", x, axis, keep_axes=True)
    if call.importer.is_differentiated:
        top = ops.stop_gradient(top)
        call.importer.logits[call.result] = x, axis
    shifted = x - top
    return shifted - ops.log(ops.sum(ops.exp(shifted), axis, keep_axes=True))


@rule("nll_loss_forward nll_loss2d_forward")
def _likelihood_loss(
    call: Call, x: Value, target: Value, weight: Value | None, reduction: int, ignored: int
) -> list[Value]:
    """Straight after a log-softmax it reads the logits, so no log-probability is ever stored."""
    axis = min(len(x.shape) - 1, 1)
    target = ops.convert(ops.reshape(target, [*x.shape[:axis], 1, *x.shape[axis + 1 :]]), "i64")
    counts = target != ignored
    labels = checked(call, ops.select(counts, target, 0), x.shape[axis])
    logits, along = call.importer.logits.get(call.layouts[0], (x, None))
    if along == axis:
        # In this order the gradient of the pick joins that of the sum.
        picked = ops.gather(logits, labels, axis)
        losses = ops.reduce("log_sum_exp", logits, axis, keep_axes=True) - picked
    else:
        losses = -widen(ops.gather(x, labels, axis))
    shares = ops.convert(counts, losses.dtype)
    if weight is not None:
        shares = ops.select(counts, widen(ops.take(weight, labels, 0)), 0)
        losses = losses * shares
    losses = ops.select(counts, losses, 0)
    if reduction == _NONE and axis == 1:
        return [losses, call.builder.full(losses.dtype, [], 0)]
    total, size = ops.sum(losses), ops.sum(shares)
    return [total / size if reduction == _MEAN else total, size]
