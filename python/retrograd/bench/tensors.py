"""Seeded inputs. Every contestant works on the same PyTorch tensors, so all get the same kind of pages."""

from collections.abc import Sequence

import torch

from retrograd.bench.results import CHANNELS_FIRST, CHANNELS_LAST

LAYOUTS = {CHANNELS_LAST: torch.channels_last, CHANNELS_FIRST: torch.contiguous_format}


def unwritten(shape: Sequence[int], layout: str, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """Return an output full of NaN, so that an element left out fails the check."""
    return torch.empty(shape, dtype=dtype, memory_format=LAYOUTS[layout]).fill_(torch.nan)


def random(shape: Sequence[int], layout: str, seed: int) -> torch.Tensor:
    """Return float32 values, uniform in [-1, 1)."""
    tensor = torch.empty(shape, memory_format=LAYOUTS[layout])
    return tensor.uniform_(-1, 1, generator=torch.Generator().manual_seed(seed))


def per_channel(channels: int, seed: int) -> torch.Tensor:
    """Return float32 values, uniform in [0.5, 1.5)."""
    return torch.rand(channels, generator=torch.Generator().manual_seed(seed)) + 0.5
