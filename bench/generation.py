"""Times generating on a GPU, beside the step of a Llama that is written for torch.compile.

Each entrant has a process. They compile side by side, and are then timed one at a time. With
--perplexity it measures instead what packed weights cost a pretrained model, on any device.
"""

import argparse
import math
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers
from peers import share_one_assembler, take_turns_to_tune
from torch.nn import functional

import quadrel

KEYS = (
    "num_hidden_layers",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "vocab_size",
    "tie_word_embeddings",
)
SHAPES = {
    "135M": (30, 576, 1536, 9, 3, 49152, True),
    "1B": (16, 2048, 8192, 32, 8, 128256, True),
    "8B": (32, 4096, 14336, 32, 8, 128256, False),
}
TOPICS = ("objects", "naming", "import", "calls")
PAST, STEPS = 512, 64
PROMPT = list(range(1, PAST + 1))


def seeded_model(shape: str) -> Any:
    """Every matrix is cut from one pool of random numbers, which is quick at any size."""
    sizes = dict(zip(KEYS, SHAPES[shape], strict=True))
    config = transformers.LlamaConfig(**sizes, max_position_embeddings=8192, eos_token_id=None)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float16)
    noise = torch.randn(1 << 22, generator=torch.Generator().manual_seed(0)).half() * 0.02
    pool = noise.repeat(model.lm_head.weight.numel() // len(noise) + 2)
    weights = {
        name: pool[64 * i :][: one.numel()].view(one.shape)
        if one.ndim == 2
        else noise[: len(one)] + 1
        for i, (name, one) in enumerate(model.state_dict().items())
    }
    model.load_state_dict(weights, assign=True)
    model.tie_weights()
    model.model.rotary_emb = type(model.model.rotary_emb)(config)
    return model.eval()


def normalised(x: Any, scale: Any) -> Any:
    wide = x.float()
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).half() * scale


def peer_layer(x: Any, weights: Any, caches: Any, position: Any, cos: Any, sin: Any) -> Any:
    first, qkv, out, second, gate, up, down = weights
    _, groups, capacity, depth = caches[0].shape
    heads = functional.linear(normalised(x, first), qkv).view(1, -1, 1, depth)
    turned = (
        heads * cos + torch.cat([-heads[..., depth // 2 :], heads[..., : depth // 2]], -1) * sin
    )
    caches[0][:, :, position] = turned[:, -2 * groups : -groups]
    caches[1][:, :, position] = heads[:, -groups:]
    queries = turned[:, : -2 * groups].view(1, groups, -1, 1, depth)
    scores = (queries * caches[0][:, :, None]).float().sum(-1) * depth**-0.5
    scores = scores.masked_fill(torch.arange(capacity, device=x.device) > position, -math.inf)
    mixed = (scores.softmax(-1)[..., None] * caches[1][:, :, None]).sum(-2).half()
    x = x + functional.linear(mixed.view(1, -1), out)
    y = normalised(x, second)
    return x + functional.linear(
        functional.silu(functional.linear(y, gate)) * functional.linear(y, up), down
    )


def peer(model: Any) -> Callable[[], float]:
    """A static cache, merged Q, K and V, tuned reductions, and the whole step in one CUDA graph."""
    share_one_assembler()
    take_turns_to_tune(Path(tempfile.gettempdir()) / "quadrel-bench-tuning.lock")
    torch._inductor.config.coordinate_descent_tuning = True
    config, body = model.config, model.cuda().model
    layers = []
    for layer in body.layers:
        attention, mlp = layer.self_attn, layer.mlp
        qkv = torch.cat([getattr(attention, f"{part}_proj").weight for part in "qkv"])
        rest = (
            attention.o_proj,
            layer.post_attention_layernorm,
            mlp.gate_proj,
            mlp.up_proj,
            mlp.down_proj,
        )
        shape = (1, config.num_key_value_heads, PAST + STEPS, config.head_dim)
        caches = [torch.randn(shape, device="cuda").half() for _ in range(2)]
        layers.append(([layer.input_layernorm.weight, qkv, *(one.weight for one in rest)], caches))
    token, position = (torch.full((1,), PAST, device="cuda") for _ in range(2))

    @torch.compile(fullgraph=True, dynamic=False)
    def begin() -> tuple[Any, ...]:
        angles = position * body.rotary_emb.inv_freq.repeat(2)
        return body.embed_tokens.weight[token], angles.cos().half(), angles.sin().half()

    @torch.compile(fullgraph=True, dynamic=False)
    def end(x: Any) -> None:
        token.copy_(
            functional.linear(normalised(x, body.norm.weight), model.lm_head.weight).argmax(-1)
        )
        position.add_(1)

    layer = torch.compile(peer_layer, fullgraph=True, dynamic=False)

    @torch.no_grad()
    def step() -> None:
        x, cos, sin = begin()
        for weights, caches in layers:
            x = layer(x, weights, caches, position, cos, sin)
        end(x)

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()

    def seconds() -> float:
        position.fill_(PAST)
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(STEPS):
            graph.replay()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / STEPS

    return seconds


def ours(generator: quadrel.Generator) -> Callable[[], float]:
    def seconds() -> float:
        tokens = generator.generate(PROMPT, STEPS + 1)
        next(tokens)
        start = time.perf_counter()
        count = len(list(tokens))
        return (time.perf_counter() - start) / count

    return seconds


def copy_rate() -> float:
    """Bytes read and written in a second."""
    source, target = (torch.randn(1 << 29, device="cuda") for _ in range(2))
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    target.copy_(source)
    start.record()
    for _ in range(10):
        target.copy_(source)
    end.record()
    end.synchronize()
    moved = 10 * 2 * source.nbytes
    del source, target
    torch.cuda.empty_cache()
    return moved / (start.elapsed_time(end) * 1e-3)


def measure(shape: str, entrant: str, compiled: Any, card: Any) -> str:
    torch.set_num_threads(2)
    try:
        model = seeded_model(shape)
        start = time.perf_counter()
        if entrant == "torch.compile":
            seconds = peer(model)
        else:
            weights: Any = entrant.replace("f16", "model")
            seconds = ours(quadrel.Generator(model, device="cuda", weights=weights))
        loading = time.perf_counter() - start
    finally:
        compiled.wait()
    with card:
        median = statistics.median([seconds() for _ in range(7)])
        figures = f"{median * 1e3:.3f} ms a token, loaded in {loading:.0f} s"
        if entrant not in ("f16", "torch.compile"):
            return figures
        # A step reads one row of an embedding table that is not also the last layer.
        unread = 0 if model.config.tie_word_embeddings else model.lm_head.weight.nbytes
        rate, most = (2 * model.num_parameters() - unread) / median, copy_rate()
        return f"{figures}, {rate / 1e12:.2f} TB/s, {rate / most:.0%} of a copy's {most / 1e12:.2f}"


def start(folder: str, weights: Any) -> str:
    """In a new process. The library imports a model's code when it is first named."""
    _ = transformers.LlamaForCausalLM, transformers.AutoModelForCausalLM
    before = time.perf_counter()
    generator = quadrel.Generator(folder, device="cuda", weights=weights)
    next(generator.generate(PROMPT))
    return f"{time.perf_counter() - before:.2f} s to the first token"


def starts(shape: str) -> None:
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        model = seeded_model(shape)
        for one in model.parameters():
            one.data = one.data.clone()
        model.save_pretrained(folder)
        for weights in ("model", "int4"):
            with ProcessPoolExecutor(1, context) as pool:
                figure = pool.submit(start, folder, weights).result()
            print(f"| {shape} | a warm start, weights {weights} | {figure} |", flush=True)


def perplexities(name: str, device: str) -> None:
    """Over four pieces of 512 tokens of Python's language reference, which every Python has."""
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    encode = transformers.AutoTokenizer.from_pretrained(name).encode
    pieces = torch.tensor([[encode(topics[topic])[:512]] for topic in TOPICS])
    for weights in ("model", "int8", "int4"):
        options = {"device": device, "weights": weights, "freeze": True}
        torch.compiler.reset()
        compiled = torch.compile(
            model, backend=quadrel.torch.backend, options=options, fullgraph=True
        )
        with torch.no_grad():
            losses = [
                functional.cross_entropy(compiled(one, use_cache=False).logits[0, :-1], one[0, 1:])
                for one in pieces
            ]
        print(f"| {name} | {weights} | {torch.stack(losses).mean().exp():.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", default=list(SHAPES), choices=SHAPES)
    parser.add_argument("--entrants", nargs="+", default=["f16", "int8", "int4", "torch.compile"])
    parser.add_argument("--starts", choices=SHAPES, help="then time warm starts of this shape")
    parser.add_argument("--perplexity", metavar="MODEL")
    parser.add_argument("--device", default="sim", help="for --perplexity")
    options = parser.parse_args()
    if options.perplexity:
        return perplexities(options.perplexity, options.device)
    jobs = [(shape, entrant) for shape in options.shapes for entrant in options.entrants]
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(jobs), context) as pool:
        shared = manager.Barrier(len(jobs)), manager.Lock()
        results = [pool.submit(measure, *job, *shared) for job in jobs]
        for (shape, entrant), result in zip(jobs, results, strict=True):
            print(f"| {shape} | {entrant} | {result.exception() or result.result()} |", flush=True)
    if options.starts:
        starts(options.starts)


if __name__ == "__main__":
    main()
