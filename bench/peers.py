"""PyTorch at its best: frozen weights, channels last, no needless mask, and a CUDA graph."""

import fcntl
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from measure import Figures, Repeats, load_outputs, relative_error
from models import Model
from transformers.integrations.sdpa_attention import sdpa_attention_forward

DTYPES = {"f32": torch.float32, "tf32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
#: The peers that compile, and torch.compile's mode for each. The CUDA graph is our own.
MODES = {"compile": "default", "max-autotune": "max-autotune-no-cudagraphs"}
PEERS = ("eager", *MODES)


def drop_attention_mask(network: Any) -> None:
    """Under tracing or capture, transformers builds a mask for each attention that it knows."""
    transformers.AttentionInterface.register("unmasked", sdpa_attention_forward)
    for module in network.modules():
        if getattr(getattr(module, "config", None), "_attn_implementation", None) == "sdpa":
            module.config._attn_implementation = "unmasked"


def share_one_assembler() -> None:
    """PyTorch 2.11 gives its own ptxas to its compile workers alone. The main process then misses
    their entries in Triton's cache, and compiles each of max-autotune's candidates again."""
    from torch._inductor.runtime.compile_tasks import _set_triton_ptxas_path

    _set_triton_ptxas_path()


def take_turns_to_tune(lock: Path) -> None:
    """Peers compile side by side, but Inductor times a kernel only while it holds this lock."""
    from torch._inductor.runtime.benchmarking import benchmarker

    measure = benchmarker.benchmark_gpu

    def alone(kernel: Callable[[], object], *arguments: Any, **options: Any) -> Any:
        # The first call loads the kernel, which takes far longer than timing it.
        kernel()
        torch.cuda.synchronize()
        with lock.open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            return measure(kernel, *arguments, **options)

    benchmarker.benchmark_gpu = alone


def replayed(call: Callable[[], Any], repeats: Repeats) -> tuple[float, Any]:
    """The median time of a call in a CUDA graph, and its result. It is timed as Quadrel is: by the
    host's clock, from launch to completion."""
    stream = torch.cuda.Stream()
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            call()
        with torch.cuda.graph(graph, stream=stream):
            result = call()

        def replay() -> None:
            graph.replay()
            stream.synchronize()

        return repeats.median_seconds(replay), result


class Peer:
    """One model at one batch size and precision."""

    def __init__(self, model: Model, batch: int, precision: str, device: str) -> None:
        torch.set_grad_enabled(False)
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = precision == "tf32"
        torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
        dtype = DTYPES[precision]
        inputs = model.inputs(batch)
        module = model.module().to(device, dtype, memory_format=torch.channels_last)
        if "attention_mask" not in inputs:
            drop_attention_mask(module)
        self.functions: dict[str, Callable[..., Any]] = {"eager": module}
        self.compile_s: dict[str, float] = {}
        self.inputs = []
        for tensor in inputs.values():
            layout = torch.channels_last if tensor.ndim == 4 else torch.contiguous_format
            kind = dtype if tensor.is_floating_point() else tensor.dtype
            self.inputs.append(tensor.to(device, kind, memory_format=layout))

    @staticmethod
    def error(outputs: Any, reference: Path) -> float:
        return relative_error([x.float().cpu().numpy() for x in outputs], load_outputs(reference))

    def eager_error(self, reference: Path) -> float:
        return self.error(self.functions["eager"](*self.inputs), reference)

    def compile(self, name: str) -> None:
        from torch._inductor import config

        config.freezing = True
        start = time.perf_counter()
        function = torch.compile(self.functions["eager"], mode=MODES[name], dynamic=False)
        function(*self.inputs)
        torch.cuda.synchronize()
        self.compile_s[name] = time.perf_counter() - start
        self.functions[name] = function

    def measure(self, name: str, repeats: Repeats, reference: Path) -> Figures:
        median, outputs = replayed(lambda: self.functions[name](*self.inputs), repeats)
        return {
            "median_s": median,
            "error": self.error(outputs, reference),
            "compile_s": self.compile_s.get(name),
            "gpu": torch.cuda.get_device_name(),
        }
