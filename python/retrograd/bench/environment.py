"""Where oneDNN is, what a measuring process is started with, and the facts that go with its figures."""

import ctypes.util
import os
import platform
import re
import sys
from contextlib import suppress
from pathlib import Path

_ONEDNN = "libdnnl.so.3"

# Each library's own switch. PyTorch's convolutions are oneDNN's.
AVX2_CAP = {"RETROGRAD_ISA": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}


def onednn_path() -> str | None:
    """Return RETROGRAD_ONEDNN, else the oneDNN 3 of this conda environment, else the system's."""
    if chosen := os.environ.get("RETROGRAD_ONEDNN"):
        if not Path(chosen).is_file():
            raise ValueError(f"RETROGRAD_ONEDNN is {chosen}, but must be the path of {_ONEDNN}")
        return str(Path(chosen).absolute())
    if (beside_python := Path(sys.prefix, "lib", _ONEDNN)).exists():
        return str(beside_python)
    return _ONEDNN if ctypes.util.find_library("dnnl") == _ONEDNN else None


def worker_environment(threads: int) -> dict[str, str]:
    """Return the variables that every measuring process gets."""
    variables = {"OMP_NUM_THREADS": str(threads)}
    # conda-forge's oneDNN needs the C++ library beside it, which is newer than most systems', and a process
    # keeps whichever it loads first.
    if (onednn := Path(onednn_path() or "")).is_absolute():
        runtime = onednn.with_name("libstdc++.so.6")
        if runtime.exists():
            variables["LD_PRELOAD"] = f"{os.environ.get('LD_PRELOAD', '')} {runtime}".strip()
    return variables


def cpu_name() -> str:
    """Name the CPU. Virtual machines often give only a brand, so the family and the model follow it."""
    info = Path("/proc/cpuinfo")
    facts = dict(re.findall(r"^(.+?)\s*: (.+)$", info.read_text() if info.exists() else "", re.MULTILINE))
    if {"model name", "cpu family", "model"} <= facts.keys():
        return f"{facts['model name']} (family {facts['cpu family']}, model {facts['model']})"
    return platform.processor() or platform.machine()


def seconds_without_a_core() -> float:
    """Return how long this process's threads were ready to run but kept waiting, where Linux tells."""
    nanoseconds = 0
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):  # The thread has ended.
            nanoseconds += int(path.read_text().split()[1])
    return nanoseconds / 1e9
