"""Runs an unchanged PyTorch model's backward pass on retrograd's kernels.

```python
with retrograd.torch.enable():
    loss.backward()
```

Where the weights are frozen and only the input needs a gradient, `accelerate(model)` is faster still.
"""

from retrograd.torch._accelerate import Accelerated, accelerate
from retrograd.torch._switch import disable, enable, is_enabled, stats

__all__ = ["Accelerated", "accelerate", "disable", "enable", "is_enabled", "stats"]
