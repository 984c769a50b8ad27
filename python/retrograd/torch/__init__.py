"""Runs an unchanged PyTorch model's backward pass on retrograd's kernels.

```python
with retrograd.torch.enable():
    loss.backward()
```
"""

from retrograd.torch._switch import disable, enable, is_enabled, stats

__all__ = ["disable", "enable", "is_enabled", "stats"]
