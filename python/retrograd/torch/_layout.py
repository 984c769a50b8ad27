"""The layouts that stock kernels give their results. Ours match, since compiled graphs assert on strides."""

import torch
from torch import Tensor

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def memory_format(tensor: Tensor) -> torch.memory_format:
    """Return channels-last if the strides grow in that order, with or without gaps; otherwise contiguous."""
    sizes, strides = tensor.shape, tensor.stride()
    rank = len(sizes)
    if rank not in _CHANNELS_LAST or strides[1] == 0:
        return torch.contiguous_format
    image = 0
    for axis in (1, *range(rank - 1, 1, -1)):
        if strides[axis] < image:
            return torch.contiguous_format
        image = strides[axis] * sizes[axis]
    # An image of one element fits both layouts.
    return _CHANNELS_LAST[rank] if strides[1] < image <= strides[0] else torch.contiguous_format


def allocate(shape: list[int] | torch.Size, like: Tensor, layout: torch.memory_format) -> Tensor:
    """Return an uninitialized tensor with the type and device of `like`, whatever the default device is."""
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=layout)
