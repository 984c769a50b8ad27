"""Only the work that is needed is done, and no number of models or sizes ends in PyTorch."""

import ctypes
import gc
import weakref

import pytest
import torch
from torch import nn

from doors import Net, assert_like_eager, assert_twice_like_eager, frozen, images, our_work
from retrograd.bench.machine import peak_bytes, resident_bytes
from retrograd.torch import accelerate

MANY = 50
LIBC = ctypes.CDLL(None)


def captures():
    return torch._dynamo.utils.counters["stats"]["unique_graphs"]


class MallocInfo(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


def live_bytes():
    """What malloc has handed out. Resident memory would count the free space of a long-used heap too."""
    gc.collect()
    LIBC.mallinfo2.restype = MallocInfo
    counts = LIBC.mallinfo2().counts
    mapped, in_the_heap = counts[4], counts[7]
    return mapped + in_the_heap


@pytest.fixture
def small_pages():
    """With huge pages, each small allocation may add 2 MiB to the peak."""
    disable_huge_pages = 41
    LIBC.prctl(disable_huge_pages, 1, 0, 0, 0)
    yield
    LIBC.prctl(disable_huge_pages, 0, 0, 0, 0)


class Heavy(nn.Sequential):
    """Its filter outweighs all else, so the process's memory tells how often that is held."""

    FILTER_BYTES = 4 * 2048**2

    def __init__(self):
        super().__init__(nn.Conv2d(2048, 2048, 1), nn.SiLU())
        frozen(self)


def run(model, *shape):
    x = images(*shape)
    torch.autograd.grad(model(x).sum(), x)


def distance(model, x, target):
    return (model.features(x) - model.features(target)).square().mean()


def test_the_branch_of_a_target_does_not_run_backward(door):
    fast, eager = door(Net(distance)), Net(distance)
    for needs in [(True, False), (False, True), (True, True), (True, False)]:
        pair = [images(seed=seed).requires_grad_(each) for seed, each in enumerate(needs)]
        work = assert_like_eager(fast, eager, *pair)
        assert (work.forward, work.backward) == (4, 2 * sum(needs))


def test_a_branch_whose_gradient_is_not_asked_for_does_not_run_backward(door):
    def of_x_alone(model):
        target = images(seed=3)
        return lambda x: model(x, target)

    fast, eager = of_x_alone(door(Net(distance))), of_x_alone(Net(distance))
    for seed in (1, 2):
        assert assert_like_eager(fast, eager, images(seed=seed)).backward == 2


def test_a_detached_branch_does_not_run_backward(door):
    def forward(model, x):
        return model.features(x).detach() * model.first(x)

    assert assert_like_eager(door(Net(forward)), Net(forward), images()).backward == 1


def test_sizes_that_return_are_neither_prepared_nor_captured_again(door):
    fast, eager = door(Net()), Net()
    shapes = [(2, 3, size, size + 1) for size in range(6, 11)]
    # The second size makes TorchDynamo capture a graph for all sizes, which the first size has yet to meet.
    for shape in [*shapes, shapes[0]]:
        assert_like_eager(fast, eager, images(*shape))
    before = captures()
    assert [assert_like_eager(fast, eager, images(*shape)).preparations for shape in shapes] == [0] * 5
    assert captures() == before


@pytest.mark.usefixtures("small_pages")
def test_new_sizes_and_batches_share_the_packed_weights(door):
    model = Heavy()
    fast = door(model)
    for shape in [(2, 2048, 4, 4), (3, 2048, 5, 3)]:
        assert_like_eager(fast, model, images(*shape))
    gc.collect()
    before = resident_bytes()
    shapes = [(2, 2048, 5, 5), (2, 2048, 6, 6), (4, 2048, 4, 4), (9, 2048, 4, 4)]
    for shape in shapes:
        run(fast, *shape)
    assert peak_bytes() - before < Heavy.FILTER_BYTES
    # Nor did one make room for the next.
    with our_work() as work:
        for shape in shapes:
            run(fast, *shape)
    assert (work.preparations, work.backward) == (0, len(shapes))


@pytest.mark.usefixtures("small_pages")
def test_changed_weights_are_packed_again_in_place_with_no_new_capture(door):
    model = Heavy()
    fast = door(model)
    assert_like_eager(fast, model, images(1, 2048, 2, 2))
    gc.collect()
    before, captured = resident_bytes(), captures()
    for _ in range(3):
        model[0].weight.neg_()
        if door is accelerate:
            fast.refresh()
        run(fast, 1, 2048, 2, 2)
    assert peak_bytes() - before < Heavy.FILTER_BYTES
    assert captures() == captured
    assert_like_eager(fast, model, images(1, 2048, 2, 2))


def test_fifty_models_of_one_class_are_all_accelerated(door):
    models = [Net(seed=seed) for seed in range(MANY)]
    pairs = [(door(model), model) for model in models]
    for fast, model in pairs:
        assert_like_eager(fast, model, images())
    assert sum(assert_like_eager(fast, model, images()).preparations for fast, model in pairs) == 0


class Stem(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv = nn.Conv2d(3, channels, 3)

    def forward(self, x):
        return self.conv(x).relu()


def test_fifty_models_of_one_class_and_of_different_widths_are_all_accelerated(door):
    for channels in range(1, MANY + 1):
        model = frozen(Stem(channels))
        assert_like_eager(door(model), model, images())


def test_fifty_sizes_are_all_accelerated(door):
    fast, eager = door(Net()), Net()
    for size in range(MANY):
        assert_like_eager(fast, eager, images(1 + size % 5, 3, 4 + size, 8))


def test_fifty_sizes_are_all_accelerated_where_forward_needs_the_number(door):
    def forward(model, x):
        return model.first(x) * len(str(x.shape[2] ** 3))

    fast, eager = door(Net(forward)), Net(forward)
    for size in range(MANY):
        assert_like_eager(fast, eager, images(2, 3, 4 + size, 8))


def test_memory_stops_growing_with_the_number_of_sizes(door):
    model = Heavy()
    fast = door(model)
    for width in range(2, 22):
        run(fast, 1, 2048, 2, width)
    before = live_bytes()
    for width in range(22, 2 + MANY):
        run(fast, 1, 2048, 2, width)
    assert live_bytes() - before < 2 * Heavy.FILTER_BYTES
    assert_like_eager(fast, model, images(1, 2048, 2, 60))


def test_a_model_that_is_dropped_takes_its_packed_weights_with_it(door):
    def use_and_drop():
        model = Heavy()
        assert_like_eager(door(model), model, images(1, 2048, 2, 2))
        return weakref.ref(model[0].weight)

    use_and_drop()
    before = live_bytes()
    held = Heavy()
    assert live_bytes() - before > 0.9 * Heavy.FILTER_BYTES
    del held
    weights = [use_and_drop() for _ in range(4)]
    assert live_bytes() - before < Heavy.FILTER_BYTES
    assert [weight() for weight in weights] == [None] * 4


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (1, 1, 2, 2)])
def test_a_small_size_alone_sends_nothing_to_pytorch(door, shape):
    model = frozen(nn.Sequential(nn.Conv2d(1, 1, 1)))
    assert_twice_like_eager(door(model), model, *shape)
