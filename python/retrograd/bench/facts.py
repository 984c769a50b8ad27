"""The facts that a run's figures depend on, as a measuring process sees them."""

import torch

import retrograd
from retrograd import _native
from retrograd.bench import machine, onednn
from retrograd.bench.environment import cpu_name


def gather() -> dict[str, str]:
    """Return them for people to read."""
    return {
        "CPU": cpu_name(),
        "instruction set": _native.instruction_set(),
        "threads": str(retrograd.get_num_threads()),
        "FMA peak": f"{machine.peak_flops() / 1e9:.0f} GFLOP/s",
        "memory bandwidth": f"{machine.bandwidth() / 1e9:.0f} GB/s",
        "retrograd": retrograd.__version__,
        "oneDNN": onednn.version() or "not found: set RETROGRAD_ONEDNN to the path of libdnnl.so.3",
        "PyTorch": str(torch.__version__),
    }
