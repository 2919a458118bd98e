"""Sizes a decoder of Llama 3 8B's shape, which JAX lowers from shapes alone.

python bench/lowered.py [--target pod16] [--tokens 128]
"""

import argparse
import resource
import time
from typing import Any

import jax
import jax.numpy as jnp

import quadrel

WIDTH, HIDDEN, HEADS, GROUPS, DEPTH, VOCABULARY = 4096, 14336, 32, 8, 128, 128256


def norm(x: jax.Array, weight: jax.Array) -> jax.Array:
    wide = x.astype(jnp.float32)
    scale = jax.lax.rsqrt(jnp.mean(wide * wide, -1, keepdims=True) + 1e-5)
    return (wide * scale).astype(x.dtype) * weight


def rotated(x: jax.Array) -> jax.Array:
    angles = jnp.arange(x.shape[1])[:, None, None] * 5e5 ** -(jnp.arange(0, DEPTH, 2) / DEPTH)
    cos, sin = jnp.cos(angles).astype(x.dtype), jnp.sin(angles).astype(x.dtype)
    first, second = jnp.split(x, 2, -1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1)


def layer(x: jax.Array, weights: Any) -> tuple[jax.Array, None]:
    y = norm(x, weights["first"])
    q, k, v = ((y @ weights[name]).reshape(*y.shape[:2], -1, DEPTH) for name in "qkv")
    mixed = jax.nn.dot_product_attention(rotated(q), rotated(k), v, is_causal=True)
    x += mixed.reshape(x.shape) @ weights["out"]
    y = norm(x, weights["second"])
    return x + (jax.nn.silu(y @ weights["gate"]) * (y @ weights["up"])) @ weights["down"], None


def decoder(weights: Any, tokens: jax.Array) -> jax.Array:
    x = weights["table"][tokens]
    if isinstance(weights["layers"], dict):
        x, _ = jax.lax.scan(layer, x, weights["layers"])
    else:
        for own in weights["layers"]:
            x, _ = layer(x, own)
    return norm(x[:, -1], weights["last"]) @ weights["head"]


def shapes(layers: int, scans: bool) -> Any:
    def of(*shape: int) -> Any:
        return jax.ShapeDtypeStruct(shape, jnp.float16)

    sizes: dict[str, tuple[int, ...]] = {"first": (WIDTH,), "second": (WIDTH,)}
    sizes |= {"q": (WIDTH, HEADS * DEPTH), "out": (HEADS * DEPTH, WIDTH)}
    sizes |= {"k": (WIDTH, GROUPS * DEPTH), "v": (WIDTH, GROUPS * DEPTH)}
    sizes |= {"gate": (WIDTH, HIDDEN), "up": (WIDTH, HIDDEN), "down": (HIDDEN, WIDTH)}
    one = {name: of(*[layers] * scans, *shape) for name, shape in sizes.items()}
    ends = {"table": of(VOCABULARY, WIDTH), "last": of(WIDTH), "head": of(WIDTH, VOCABULARY)}
    return {"layers": one if scans else [one] * layers, **ends}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="pod16")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--scan", action="store_true", help="stack the layers, and loop over them")
    options = parser.parse_args()
    tokens = jax.ShapeDtypeStruct((1, options.tokens), jnp.int32)
    lowered = jax.jit(decoder).lower(shapes(options.layers, options.scan), tokens)
    start = time.perf_counter()
    print(quadrel.check(lowered, target=options.target))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"check took {time.perf_counter() - start:.1f} s, in a process of {peak:.1f} GiB")


if __name__ == "__main__":
    main()
