"""Both passes of a prepared network, as one node of autograd's graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._C import _functorch
from torch._C._autograd import _get_current_graph_task_keep_graph

from retrograd._network import PreparedNetwork
from retrograd.torch._layout import allocate, memory_format


@dataclass(frozen=True)
class Output:
    """How eager PyTorch would return a result."""

    shape: tuple[int, ...]
    axis_order: list[int]
    needs_gradient: bool

    def allocate(self) -> Tensor:
        return torch.empty_permuted(self.shape, self.axis_order, dtype=torch.float32, device="cpu")


# Computes the outputs from the inputs again, in PyTorch.
Replay = Callable[[Sequence[Tensor]], list[Tensor]]


class Passes(torch.autograd.Function):
    """The tape gives plain first derivatives. For anything else, PyTorch differentiates a replay."""

    @staticmethod
    def forward(
        ctx: Any, prepared: PreparedNetwork, outputs: list[Output], replay: Replay, *inputs: Tensor
    ) -> tuple[Tensor, ...]:
        results = tuple(output.allocate() for output in outputs)
        _, ctx.tape = prepared.forward(inputs, out=results)
        ctx.replay = replay
        ctx.inputs = [(x.shape, memory_format(x)) for x in inputs]
        ctx.save_for_backward(*(x.clone() if x.is_inference() else x for x in inputs))
        ctx.mark_non_differentiable(
            *(y for y, to in zip(results, outputs, strict=True) if not to.needs_gradient)
        )
        ctx.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        tape, replay = ctx.tape, ctx.replay
        if tape is None:
            raise RuntimeError(
                "retrograd: trying to backward through the graph a second time, but the first pass has freed"
                " it. Give that one retain_graph=True."
            )
        if not _get_current_graph_task_keep_graph():
            ctx.tape = ctx.replay = None
        wanted = ctx.needs_input_grad[3:]
        given = [dy for dy in gradients if dy is not None]
        results: Sequence[Tensor | None]
        if not given:
            results = [None] * len(wanted)
        elif torch.is_grad_enabled() or any(map(_is_transformed, given)):
            results = _differentiate(replay, ctx.saved_tensors, wanted, gradients)
        else:
            results = [
                allocate(shape, given[0], layout) if is_wanted else None
                for (shape, layout), is_wanted in zip(ctx.inputs, wanted, strict=True)
            ]
            tape.backward(gradients, out=results)
        return None, None, None, *results


def _is_transformed(dy: Tensor) -> bool:
    is_batched = _functorch.is_legacy_batchedtensor(dy) or _functorch.is_functorch_wrapped_tensor(dy)
    return is_batched or type(dy) is not Tensor or is_intercepted()


def is_intercepted() -> bool:
    """Whether something needs to see each operator: torch.func, a tracer, or forward-mode derivatives."""
    return (
        torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch.autograd.forward_ad._current_level >= 0
    )


def _differentiate(
    replay: Replay, inputs: Sequence[Tensor], wanted: Sequence[bool], gradients: Sequence[Tensor | None]
) -> list[Tensor | None]:
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        # One input may be computed from another. The views keep that path out of its gradient.
        views = [x.view_as(x) for x in inputs]
        pairs = [(y, dy) for y, dy in zip(replay(views), gradients, strict=True) if dy is not None]
    leaves = [x for x, is_wanted in zip(views, wanted, strict=True) if is_wanted]
    ys, dys = zip(*pairs, strict=True)
    found = iter(torch.autograd.grad(ys, leaves, dys, create_graph=create_graph, allow_unused=True))
    return [next(found) if is_wanted else None for is_wanted in wanted]
