"""Times attention alone in f16 on a GPU, beside the kernels that PyTorch has for it.

Each is timed by the host's clock, from the launch of its CUDA graph to its completion.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from measure import Repeats, relative_error
from onnx import parser
from peers import replayed
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import quadrel

REPEATS = Repeats(iterations=100, warmup=20)
PEERS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "FlashAttention-2": SDPBackend.FLASH_ATTENTION}


@dataclass(frozen=True)
class Problem:
    batch: int
    tokens: int
    heads: int
    key_heads: int
    depth: int
    causal: bool

    def inputs(self) -> dict[str, Any]:
        """A token's heads lie side by side, as a projection leaves them."""
        random = np.random.default_rng(0)
        return {
            name: random.normal(size=(self.batch, self.tokens, heads * self.depth)).astype("f2")
            for name, heads in {"q": self.heads, "k": self.key_heads, "v": self.key_heads}.items()
        }

    def model(self) -> bytes:
        heads = f"q_num_heads={self.heads}, kv_num_heads={self.key_heads}"
        text = f"""<ir_version: 11, opset_import: ["" : 23]>
            g (float16[b, n, wide] q, float16[b, n, narrow] k, float16[b, n, narrow] v)
                => (float16[b, n, wide] y) {{
                y = Attention<{heads}, is_causal={int(self.causal)}>(q, k, v)
            }}"""
        return parser.parse_model(text).SerializeToString()

    def in_pytorch(self, *tensors: Any) -> Any:
        q, k, v = (one.unflatten(2, (-1, self.depth)).transpose(1, 2) for one in tensors)
        return scaled_dot_product_attention(q, k, v, is_causal=self.causal, enable_gqa=True)

    def operations(self) -> int:
        """A causal mask halves them."""
        return (2 if self.causal else 4) * self.batch * self.heads * self.tokens**2 * self.depth


PROBLEMS = [
    Problem(1, 4096, 16, 4, 128, causal=True),
    Problem(1, 4096, 16, 4, 128, causal=False),
    Problem(1, 4096, 32, 4, 64, causal=True),
    Problem(16, 1024, 12, 12, 64, causal=True),
]


def compare(problem: Problem) -> list[str]:
    inputs = problem.inputs()
    tensors = [torch.from_numpy(one).cuda() for one in inputs.values()]
    exact = problem.in_pytorch(*(one.float() for one in tensors)).transpose(1, 2).flatten(2)
    session = quadrel.InferenceSession(problem.model(), device="cuda")
    error = relative_error(session.run(None, inputs), [exact.cpu().numpy()])
    own = session.bench(inputs, iterations=REPEATS.iterations, warmup=REPEATS.warmup)["median_s"]
    cells = [str(problem), f"{error:.1e}", f"{own * 1e6:.0f}"]
    cells.append(f"{problem.operations() / own / 1e12:.0f}")
    for backend in PEERS.values():
        with sdpa_kernel(backend):
            seconds, _ = replayed(lambda: problem.in_pytorch(*tensors), REPEATS)
        cells.append(f"{seconds * 1e6:.0f} us, {seconds / own:.2f} times ours")
    return cells


def main() -> None:
    print(f"| Problem | Error | Quadrel, us | TFLOP/s | {' | '.join(PEERS)} |")
    for problem in PROBLEMS:
        print(f"| {' | '.join(compare(problem))} |", flush=True)


if __name__ == "__main__":
    main()
