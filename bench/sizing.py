"""`check` of two large PyTorch models from their shapes alone, each in a process of its own.

It needs torch, transformers and diffusers, and exits with 1 if a target is missed.
"""

import multiprocessing
import os
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from figures import Figure, print_figures

import quadrel


def checked(model: Any, inputs: Any, target: str) -> tuple[dict[str, Any], float, float]:
    """The report, the seconds that it took, and the process's peak memory in GB."""
    start = time.perf_counter()
    report = quadrel.check(model, inputs, target=target).to_dict()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return report, time.perf_counter() - start, peak


def mixtral() -> list[Figure]:
    import transformers

    config = transformers.MixtralConfig()
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float16)
        token = torch.zeros(1, 1, dtype=torch.int64)
    report, seconds, _ = checked(model, {"input_ids": token}, "pod64")
    expert_bytes = 3 * config.hidden_size * config.intermediate_size * 2
    chosen = config.num_hidden_layers * config.num_experts_per_tok * expert_bytes
    # A pod64 is 16 machines, each with Streaming Memory of 20 GB/s.
    least_s = chosen / (16 * 20e9)
    name = "Mixtral 8x7B on `pod64`"
    return [
        Figure(f"{name}: seconds for a token", report["latency_s"]),
        Figure(
            f"{name}: that over the time to stream the chosen experts",
            report["latency_s"] / least_s,
            most=3,
        ),
        Figure(f"{name}: seconds to check", seconds),
    ]


def unet() -> list[Figure]:
    import diffusers

    with torch.device("meta"):
        model = diffusers.UNet2DConditionModel(sample_size=64, cross_attention_dim=768)
        inputs = tuple(torch.zeros(shape).half() for shape in ((2, 4, 64, 64), 1, (2, 77, 768)))
    report, seconds, peak = checked(model.half().eval(), inputs, "pod16")
    name = "Stable Diffusion's U-Net at batch 2 on `pod16`"
    return [
        Figure(f"{name}: seconds for a step", report["latency_s"]),
        Figure(f"{name}: seconds to check", seconds, most=60),
        Figure(f"{name}: GB to check", peak, most=2),
    ]


def apart(part: Callable[[], list[Figure]]) -> list[Figure]:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(part)


if __name__ == "__main__":
    os.environ["QUADREL_CACHE"] = ""
    sys.exit(print_figures(figure for part in (mixtral, unet) for figure in apart(part)))
