import pytest

pytest.register_assert_rewrite("doors")


@pytest.fixture
def compiled():
    """`torch.compile` with our back end, and with nothing left in its caches by an earlier test."""
    import torch

    torch.compiler.reset()
    return lambda model, **options: torch.compile(model, backend="retrograd", **options)


@pytest.fixture(params=["compile", "accelerate"])
def door(request, compiled):
    """Each of the two ways to put a module on our kernels."""
    from retrograd.torch import accelerate

    return compiled if request.param == "compile" else accelerate
