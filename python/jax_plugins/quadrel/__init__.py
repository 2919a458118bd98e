"""Registers the platform "quadrel" with JAX, which calls this when it first looks for devices.

Every program that uses JAX pays for it, so it does not import the package `quadrel`.
"""

import importlib.util
import os


def _folders(package: str) -> list[str]:
    spec = importlib.util.find_spec(package)
    return list(spec.submodule_search_locations or []) if spec else []


def initialize() -> None:
    from jax._src import xla_bridge
    from jax._src.interpreters import mlir

    xla_bridge.register_plugin(
        "quadrel",
        # Below the CPU's, so that it is never the default.
        priority=-1,
        library_path=os.path.join(_folders("quadrel")[0], "lib", "libquadrel_pjrt.so"),
        options={"cuda_packages": "\n".join(map(os.path.dirname, _folders("nvidia")))},
    )
    # Otherwise JAX would warn of it in programs that never use it.
    xla_bridge._backend_factories["quadrel"].experimental = False
    # JAX donates buffers only on the platforms of this list.
    mlir._platforms_with_donation.append("quadrel")
