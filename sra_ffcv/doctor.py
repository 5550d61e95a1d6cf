"""Checks of what usually breaks in an installation. Each returns what it found, or raises with the cure."""

import importlib
import importlib.metadata
import os
import pickle
import shutil
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

lazy import numba
lazy import numpy as np
lazy import torch

from sra_ffcv.machine import available_cores
lazy from sra_ffcv.kernels import turbojpeg
lazy from sra_ffcv.kernels.jit import target
lazy from sra_ffcv.policy.buffer import MISBuffer
lazy from sra_ffcv.policy.policy import Policy
lazy from sra_ffcv.policy.ranges import arguments

_LIBRARIES = (
    "With apt: apt-get install libopencv-dev libturbojpeg0-dev pkg-config g++ libgl1 libglib2.0-0. "
    "Without root, make a conda environment from environment.yml"
)
_REBUILD = "pip install --force-reinstall --no-deps --no-cache-dir ffcv==1.0.2"


class Finding(NamedTuple):
    verdict: str  # "ok", "note" for something that only costs speed or a feature, or "FAIL"
    found: str
    cure: str = ""


def system_libraries() -> Finding:
    return Finding("ok", f"OpenCV's Python module {importlib.import_module('cv2').__version__} loads")


def ffcv_build() -> Finding:
    turbojpeg.addresses()
    importlib.import_module("ffcv")
    if (version := importlib.metadata.version("ffcv")) != "1.0.2":
        return Finding("FAIL", f"FFCV is {version}, not 1.0.2", _REBUILD)
    return Finding("ok", f"FFCV {version} loads, with its OpenCV and TurboJPEG")


def vector_width() -> Finding:
    if numba.config.DISABLE_JIT:
        return Finding("FAIL", "Numba's compiler is switched off", "Unset NUMBA_DISABLE_JIT")
    _, cpu, features = target()
    for feature, name in ("+avx512bw", "AVX-512"), ("+avx2", "AVX2"), ("+neon", "NEON"):
        if feature in features.split(","):
            return Finding("ok", f"{name} on {cpu}, {available_cores()} cores for this process")
    cure = "Unset NUMBA_CPU_NAME and NUMBA_CPU_FEATURES. In a virtual machine, pass the host's CPU through"
    return Finding("note", f"no wide vectors on {cpu}, so the kernels are slower", cure)


def kernels() -> Finding:
    black = np.zeros((4, 8, 8, 3), np.uint8)
    if Policy(1, operators=["Invert"]).apply(black, np.zeros(4, np.uint64), threads=2).min() != 255:
        raise RuntimeError("an operator gave wrong pixels")
    return Finding("ok", f"compiled by Numba {importlib.metadata.version('numba')}")


def cache_folder() -> Finding:
    if folder := arguments.stats.cache_path:
        return Finding("ok", f"{folder} is writable")
    cure = "Set NUMBA_CACHE_DIR to a writable folder"
    return Finding("note", "no cache folder is writable, so every process compiles the kernels again", cure)


def threading_layer() -> Finding:
    numba.get_num_threads()  # Starts the layer.
    if (layer := numba.threading_layer()) != "workqueue":
        return Finding("ok", f"{layer}, which only FFCV's own operations use")
    cure = "Install libgomp1 and set NUMBA_THREADING_LAYER=omp. Our operations do not need it"
    return Finding("note", "workqueue, under which FFCV's own operations abort when two loaders run", cure)


def shared_memory() -> Finding:
    written = MISBuffer(1)
    read = pickle.loads(pickle.dumps(written))
    written[:] = 0.5
    if read[0] != 0.5:
        raise RuntimeError("a MISBuffer's writes are not shared")
    free = shutil.disk_usage("/dev/shm").free / 2**30 if os.access("/dev/shm", os.W_OK) else 0
    if free < 1:
        found = f"the MIS buffer works, but NCCL and DataLoader workers have {free:.2f} GiB in /dev/shm"
        return Finding("note", found, "Start the container with --shm-size=8g or --ipc=host")
    return Finding("ok", f"the MIS buffer works, and /dev/shm has {free:.0f} GiB free")


def cuda() -> Finding:
    if torch.cuda.is_available():
        torch.ones(1, device="cuda").sum().item()
        precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "scaled fp16"
        return Finding("ok", f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}, in {precision}")
    if not shutil.which("nvidia-smi"):
        return Finding("note", "no NVIDIA driver, so training runs on the CPU")
    cure = "Check CUDA_VISIBLE_DEVICES, and install a torch built for the CUDA version that nvidia-smi shows"
    build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU only"
    return Finding("note", f"there is an NVIDIA driver, but torch, built for {build}, sees no GPU", cure)


# Each check, and the cure if it raises.
CHECKS: dict[str, tuple[Callable[[], Finding], str]] = {
    "system libraries": (system_libraries, _LIBRARIES),
    "FFCV's build": (ffcv_build, f"{_LIBRARIES}. Then: {_REBUILD}"),
    "vector width": (vector_width, "pip install --upgrade numba"),
    "kernels": (kernels, "pip install --upgrade numba, and set NUMBA_CACHE_DIR to an empty folder"),
    "cache folder": (cache_folder, "Set NUMBA_CACHE_DIR to a writable folder"),
    "threading layer": (threading_layer, "Unset NUMBA_THREADING_LAYER"),
    "shared memory": (shared_memory, "Run on Linux with /proc mounted, and allow memfd_create"),
    "CUDA": (cuda, "Install a torch built for this GPU and for the CUDA version that nvidia-smi shows"),
}


def examine() -> Iterator[tuple[str, Finding]]:
    if sys.platform != "linux":
        yield "system", Finding("FAIL", f"this is {sys.platform}", "Use Linux, which WSL 2 also provides")
        return
    for name, (check, cure) in CHECKS.items():
        try:
            yield name, check()
        except Exception as error:  # A broken library raises errors of any kind.
            yield name, Finding("FAIL", f"{type(error).__name__}: {error}".splitlines()[0], cure)
