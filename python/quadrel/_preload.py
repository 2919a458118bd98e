"""Chooses the copies of NVIDIA's libraries that a process uses."""

import ctypes
import importlib.util
import os
from pathlib import Path

from quadrel import _native
from quadrel._errors import DeviceError, InputError

# Each comes after those that it needs.
_CUDA = ("nvrtc-builtins", "nvrtc", "cublasLt", "cublas")
_CUDNN = ("cudnn_graph", "cudnn")


def find_cuda_packages() -> None:
    """Tells the library where pip put NVIDIA's packages. It loads none of them."""
    spec = importlib.util.find_spec("nvidia")
    for folder in (spec.submodule_search_locations or []) if spec else []:
        _native.add_cuda_packages(os.fsencode(os.path.dirname(folder)))


def preload_dlls(
    cuda: bool = True,
    cudnn: bool = True,
    msvc: bool = True,
    directory: str | os.PathLike[str] | None = None,
) -> None:
    """Loads the NVIDIA libraries in `directory`, which sessions then prefer to any other copies.

    Those that pip installed need no such call. `msvc` is for Windows, and changes nothing.
    """
    if not directory:
        return
    if not os.path.isdir(directory):
        raise InputError(f"{directory} is not a folder")
    for name in (_CUDA if cuda else ()) + (_CUDNN if cudnn else ()):
        for path in sorted(Path(directory).absolute().glob(f"lib{name}.so.*")):
            try:
                ctypes.CDLL(str(path))
            except OSError as error:
                raise DeviceError(f"cannot load {path}: {error}") from None
