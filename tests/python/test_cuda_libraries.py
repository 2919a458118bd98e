"""How NVIDIA's libraries are found and started. Stand-ins take their place, so no GPU is needed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from small_models import ROOT


def build(source, library, *flags):
    source = Path(__file__).with_name(source)
    options = ["-std=c++20", "-shared", "-fPIC", f"-I{ROOT}", f"-Wl,-soname,{library.name}"]
    subprocess.check_call(["clang++-22", *options, *flags, source, "-o", library])


def run_python(folder, script):
    """With the libraries in the folder ahead of the system's."""
    environment = {**os.environ, "LD_LIBRARY_PATH": str(folder)}
    command = [sys.executable, "-c", script]
    subprocess.run(command, cwd=folder, env=environment, check=True)


def test_listing_providers_leaves_cuda_to_forked_workers(tmp_path):
    build("FakeDriver.cpp", tmp_path / "libcuda.so.1")
    script = """
import ctypes, os, quadrel

start_cuda = lambda: ctypes.CDLL("libcuda.so.1").cuInit(0)
assert quadrel.get_available_providers()[0] == "CUDAExecutionProvider"
assert quadrel.get_device() == "GPU"
if os.fork() == 0:
    os._exit(start_cuda())
assert os.wait()[1] == 0
assert start_cuda() == 0
assert quadrel.get_device() == "GPU"
"""
    run_python(tmp_path, script)


@pytest.mark.parametrize(("minor", "arch"), [(1, "sm_90"), (4, "sm_120")])
def test_an_nvrtc_that_will_not_do_is_passed_over_even_if_it_is_loaded(tmp_path, mlp, minor, arch):
    build("FakeNvrtc.cpp", tmp_path / "libnvrtc.so.12", f"-DMINOR={minor}")
    script = f"""
import ctypes, quadrel

ctypes.CDLL("libnvrtc.so.12")
quadrel.compile("{mlp}", "model.qdx", dims=dict(batch=1), arch="{arch}")
"""
    run_python(tmp_path, script)


def test_compiling_kernels_leaves_the_handling_of_signals_alone(tmp_path, mlp):
    """This one is of the real NVRTC. A thread watches, so that a change for a while shows too."""
    script = f"""
import ctypes, signal, threading, quadrel

def actions():
    found = [(ctypes.c_uint64 * 19)() for _ in range(2)]
    for number, action in zip((signal.SIGINT, signal.SIGTERM), found):
        assert ctypes.CDLL(None).sigaction(number, None, action) == 0
    return tuple((action[0], action[17] & 0xFFFFFFFF) for action in found)

def watch():
    while not done.wait(0.001):
        seen.add(actions())

seen, done = {{actions()}}, threading.Event()
threading.Thread(target=watch, daemon=True).start()
quadrel.compile("{mlp}", "model.qdx", dims=dict(batch=1), arch="sm_90")
done.set()
assert len(seen | {{actions()}}) == 1, seen
"""
    run_python(tmp_path, script)


@pytest.mark.parametrize(("minor", "arch", "needed"), [(1, "sm_90", "12.4"), (4, "sm_120", "12.8")])
def test_the_nvrtc_that_is_needed_is_named(command, tmp_path, mlp, minor, arch, needed):
    if Path("/usr/local/cuda").exists():
        pytest.skip("the toolkit's NVRTC would be found")
    for name in ("libnvrtc.so.12", "libnvrtc.so.13"):
        build("FakeNvrtc.cpp", tmp_path / name, f"-DMINOR={minor}")
    command.environment |= {"LD_LIBRARY_PATH": str(tmp_path), "CUDA_HOME": "", "CUDA_PATH": ""}
    error = command.error(1, "compile", mlp, "--dim", "batch=1", "--arch", arch, "-o", "model.qdx")
    assert f"{arch} needs NVRTC {needed} or later" in error
    assert f"found only 12.{minor} ({tmp_path}" in error
