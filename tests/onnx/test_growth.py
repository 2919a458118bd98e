"""Decoders whose past grows on the device, against ONNX Runtime with exact sizes at every step."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
import pytest
from harness import DEVICE, Draw, Feeds, assert_same, i64, parse, runtime_options

import quadrel

HEADS, GROUPS, DEPTH = 4, 2, 16
# A prompt, single tokens, and a second prompt that has a past.
STEPS = (3, *[1] * 18, 2, 1)

MERGED = """
    qt = Transpose<perm=[0,2,1,3]>(q)  Q = Reshape(qt, merged)
    kt = Transpose<perm=[0,2,1,3]>(k)  K = Reshape(kt, merged)
    vt = Transpose<perm=[0,2,1,3]>(v)  V = Reshape(vt, merged) """
KEPT = "flags = Cast<to=9>(attention_mask)  kept = Unsqueeze(flags, middle) "
APPENDED = f"""{KEPT}
    new_keys = Concat<axis=2>(old_keys, k)  new_values = Concat<axis=2>(old_values, v)
    before = Shape(old_keys)  P = Gather(before, two)
    after = Shape(new_keys)  T = Gather(after, two)
    key = Range(zero, T, one)  row = Range(P, T, one)  query = Unsqueeze(row, second)
    causal = LessOrEqual(key, query)  all = And(causal, kept) """


def spelled_out(rule: str) -> str:
    return f"""{APPENDED} {rule}
        k5 = Unsqueeze(new_keys, third)  k6 = Expand(k5, copies)  K = Reshape(k6, heads)
        v5 = Unsqueeze(new_values, third)  v6 = Expand(v5, copies)  V = Reshape(v6, heads)
        kt = Transpose<perm=[0,1,3,2]>(K)  a = Mul(q, half)  b = Mul(kt, half)  s = MatMul(a, b)
        bias = Where(seen, none, hidden)  biased = Add(s, bias)  p = Softmax(biased)
        y = MatMul(p, V)"""


def grouped(attributes: str = "", inputs: str = "") -> str:
    return f"""{MERGED}
        n = ReduceSum<keepdims=0>(attention_mask, second)  n1 = Sub(n, one)  ends = Cast<to=6>(n1)
        size = Shape(attention_mask)  t = Gather(size, one)  T = Cast<to=6>(t)
        y, new_keys, new_values = com.microsoft.GroupQueryAttention
            <num_heads={HEADS}, kv_num_heads={GROUPS} {attributes}>
            (Q, K, V, old_keys, old_values, ends, T {inputs})"""


FORMS = {
    "causal": spelled_out("seen = Identity(all)"),
    "no mask": spelled_out("seen = Identity(causal)"),
    "chunks": spelled_out(
        "c = Div(query, eight)  d = Div(key, eight)  e = Equal(c, d)  seen = And(all, e)"
    ),
    "sinks and a window": spelled_out(
        """d = Sub(query, key)  e = Less(d, eight)  f = Less(key, two)  o = Or(e, f)
        seen = And(all, o)"""
    ),
    "Attention": """y, new_keys, new_values = Attention<is_causal=1>
        (q, k, v, "", old_keys, old_values)""",
    "Attention over a Concat": f"""{APPENDED} bias = Where(all, none, hidden)
        y = Attention(q, new_keys, new_values, bias)""",
    "MultiHeadAttention": f"""{MERGED} mask = Cast<to=6>(attention_mask)
        y, new_keys, new_values = com.microsoft.MultiHeadAttention<num_heads={GROUPS}>
            (K, V, K, "", mask, "", old_keys, old_values)""",
    "GroupQueryAttention": grouped(),
    "GroupQueryAttention, rotary": grouped(", do_rotary=1, local_window_size=5", ", cos, sin"),
}


def decoder(nodes: str) -> onnx.ModelProto:
    new, old = (f"float[batch,{GROUPS},{length},{DEPTH}]" for length in ("tokens", "past"))
    present = f"float[batch,{GROUPS},total,{DEPTH}]"
    model = parse(
        f"""g (float[batch,{HEADS},tokens,{DEPTH}] q, {new} k, {new} v,
               int64[batch,total] attention_mask, {old} old_keys, {old} old_values)
           => (float[] y, {present} new_keys, {present} new_values) {{ {nodes} }}""",
        23,
    )
    angles = np.arange(64)[:, None] / 100 ** (np.arange(DEPTH // 2) / DEPTH)
    integers = {"zero": 0, "one": 1, "two": 2, "eight": 8, "second": [1], "third": [2]}
    integers |= {"middle": [1, 2], "merged": [0, 0, -1], "heads": [0, HEADS, -1, DEPTH]}
    integers |= {"copies": [1, 1, HEADS // GROUPS, 1, 1]}
    reals = {"half": 0.5, "none": 0, "hidden": -1e30, "cos": np.cos(angles), "sin": np.sin(angles)}
    weights = {name: i64(value) for name, value in integers.items()}
    weights |= {name: np.asarray(value, np.float32) for name, value in reals.items()}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in weights.items())
    return model


@dataclass
class Generation:
    """One model in both runtimes. Quadrel keeps its past, and ONNX Runtime is handed its own."""

    model: onnx.ModelProto
    batch: int

    def __post_init__(self) -> None:
        self.draw = Draw(0)
        self.ours = quadrel.InferenceSession(self.model, state={"new_*": "old_*"}, device=DEVICE)
        self.peer = onnxruntime.InferenceSession(
            self.model.SerializeToString(), runtime_options(), providers=["CPUExecutionProvider"]
        )
        self.past = [np.zeros((self.batch, GROUPS, 0, DEPTH), np.float32)] * 2

    def step(self, mask: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Quadrel's outputs and ONNX Runtime's, for the tokens that the mask adds."""
        tokens = mask.shape[1] - self.past[0].shape[2]
        feeds: Feeds = {"attention_mask": mask}
        for name, heads in ("q", HEADS), ("k", GROUPS), ("v", GROUPS):
            feeds[name] = self.draw.floats(self.batch, heads, tokens, DEPTH)
        expected = self.peer.run(
            None, feeds | {"old_keys": self.past[0], "old_values": self.past[1]}
        )
        self.past = expected[1:]
        return self.ours.run(["y", "new_keys", "new_values"], feeds), expected


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("batch", [1, 2])
def test_a_variant_serves_every_length(form: str, batch: int) -> None:
    generation = Generation(decoder(FORMS[form]), batch)
    # ONNX Runtime's GroupQueryAttention takes no padding on the left, nor a batch of later prompts.
    is_grouped = form.startswith("GroupQueryAttention")
    steps = STEPS[:-2] if is_grouped and batch > 1 else STEPS
    for total in np.cumsum(steps):
        padding = np.arange(batch)[:, None] * (not is_grouped)
        assert_same(*generation.step(i64(np.arange(total) >= padding)))
    assert generation.ours.compile_count == len(set(steps))


def test_group_query_attention_over_prompts_of_different_lengths() -> None:
    generation = Generation(decoder(FORMS["GroupQueryAttention, rotary"]), 2)
    mask = i64([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0]])
    generation.step(mask)
    for _ in range(6):
        mask = np.pad(mask, [(0, 0), (0, 1)], constant_values=1)
        found, expected = generation.step(mask)
        assert_same(found[0], expected[0])
        for sample, length in enumerate(mask.sum(1)):
            for ours, theirs in zip(found[1:], expected[1:], strict=True):
                assert_same(ours[sample, :, :length], theirs[sample, :, :length])
    assert generation.ours.compile_count == 2
