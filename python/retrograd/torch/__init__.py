"""Runs an unchanged PyTorch model on retrograd's kernels.

Where the weights are frozen, `torch.compile(model, backend="retrograd")` takes over both passes, and needs no
import. `report()` lists what it left to PyTorch. `accelerate(model)` does the same for a snapshot of the
weights. In training, `enable()` takes over the backward pass alone:

```python
with retrograd.torch.enable():
    loss.backward()
```
"""

from retrograd.torch._accelerate import Accelerated, accelerate
from retrograd.torch._report import report
from retrograd.torch._switch import disable, enable, is_enabled, stats

__all__ = ["Accelerated", "accelerate", "disable", "enable", "is_enabled", "report", "stats"]
