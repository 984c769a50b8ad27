"""`torch.compile` runs the present weights. `accelerate` runs its snapshot, and says when that is stale."""

import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import prune
from torch.utils.checkpoint import checkpoint

from doors import Net, assert_close, assert_like_eager, assert_twice_like_eager, both_passes, images, our_work
from retrograd.torch import accelerate


def step_an_optimizer(model):
    for weight in model.parameters():
        weight.grad = torch.full_like(weight, 0.1)
    torch.optim.SGD(model.parameters(), lr=0.5).step()


def replace_a_parameter(model):
    model.first.weight = nn.Parameter(model.first.weight.flip(0), requires_grad=False)


def assign_to_data(model):
    model.first.weight.data = model.first.weight.flip(0)


def write_through_numpy(model):
    model.block[0].weight.numpy()[3, 5, 1, 2] += 1


def replace_a_module(model):
    model.block[2] = nn.SiLU().eval()


# PyTorch's version counters see these.
COUNTED = {
    "an optimizer": step_an_optimizer,
    "load_state_dict": lambda model: model.load_state_dict(Net(seed=1).state_dict()),
    "a statistic": lambda model: model.block[1].running_var.mul_(3),
}
CHANGES = COUNTED | {
    "a new parameter": replace_a_parameter,
    "a new module": replace_a_module,
    "data of a filter": lambda model: model.first.weight.data.neg_(),
    "data of a bias": lambda model: model.head.bias.data.add_(1),
    "data of a statistic": lambda model: model.block[1].running_mean.data.add_(0.3),
    "data that keeps its sum": lambda model: model.first.weight.data.copy_(model.first.weight.flip(0)),
    "new data": assign_to_data,
    "one element, through NumPy": write_through_numpy,
}


def test_torch_compile_follows_every_change(compiled):
    model = Net()
    fast = compiled(model)
    assert_like_eager(fast, model, images())
    for change in CHANGES.values():
        change(model)
        assert_twice_like_eager(fast, model)


def test_torch_compile_sees_one_element_change_anywhere_in_a_large_filter(compiled):
    model = nn.Sequential(nn.Conv2d(257, 255, 1)).requires_grad_(False)
    fast, elements = compiled(model), model[0].weight.data.view(-1)
    for index in (0, 0, 1, 4099, 40001, len(elements) - 1):
        elements[index] += 1
        assert_like_eager(fast, model, images(1, 257, 2, 2))


def test_a_graph_keeps_the_weights_of_its_own_forward_pass(compiled):
    model, x = Net(), images()
    fast = compiled(model)
    with our_work() as work:
        before = fast(x)
        replace_a_parameter(model)
        after = fast(x)
        gradients = [torch.autograd.grad(y.sum(), x) for y in (before, after)]
    assert_close(gradients, [torch.autograd.grad(eager(x).sum(), x) for eager in (Net(), model)])
    assert work.backward == 4


@pytest.mark.parametrize("name", COUNTED)
def test_a_stale_snapshot_warns_once_and_names_the_ways_out(name):
    model = Net()
    fast = accelerate(model)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        assert_like_eager(fast, Net(), images())
        COUNTED[name](model)
        assert_twice_like_eager(fast, Net())
        fast.refresh()
        assert_twice_like_eager(fast, model)
    [message] = [str(each.message) for each in caught if issubclass(each.category, UserWarning)]
    assert "torch.compile" in message
    assert "refresh()" in message


@pytest.mark.filterwarnings("error::UserWarning")
def test_refresh_follows_every_change():
    model = Net()
    fast = accelerate(model)
    assert_like_eager(fast, model, images())
    for change in CHANGES.values():
        change(model)
        fast.refresh()
        assert_twice_like_eager(fast, model)


def test_weights_that_require_gradients_get_pytorchs(compiled):
    def gradients(call, model):
        x = images()
        trained = [weight for weight in model.parameters() if weight.requires_grad]
        return torch.autograd.grad(call(x).square().sum(), [x, *trained])

    model = Net()
    fast = compiled(model)
    for trained, ours in [(model.head, 2), (model.first.bias, 1), (model.block[1], 1), (model, 0)]:
        model.requires_grad_(False)
        trained.requires_grad_(True)
        with our_work() as work:
            assert_close(gradients(fast, model), gradients(model, model))
        assert work.backward >= ours
    assert_like_eager(fast, model.requires_grad_(False), images())


def standardized(model, x):
    weight = model.first.weight
    weight = (weight - weight.mean((1, 2, 3), keepdim=True)) / weight.std((1, 2, 3), keepdim=True)
    return F.conv2d(x, weight, model.first.bias * 2)


def with_weight_norm():
    model = Net()
    nn.utils.parametrizations.weight_norm(model.first)
    return model.eval().requires_grad_(False)


def pruned():
    model = Net()
    prune.l1_unstructured(model.first, "weight", 0.5)
    return model


COMPUTED = {"by hand": lambda: Net(standardized), "weight_norm": with_weight_norm, "prune": pruned}


@pytest.mark.parametrize("name", COMPUTED)
def test_a_filter_that_is_computed_from_frozen_weights_counts_as_frozen(door, name):
    model = COMPUTED[name]()
    fast = door(model)
    assert_twice_like_eager(fast, model)
    assert assert_like_eager(fast, model, images()).preparations == 0
    for weight in model.first.parameters():
        weight.data.neg_().add_(0.01)
    if door is accelerate:
        fast.refresh()
    assert_twice_like_eager(fast, model)


def test_a_filter_that_is_computed_from_the_input_gets_its_gradient(door):
    def forward(model, x):
        return model.block(F.conv2d(x, model.first.weight * x.mean()))

    assert_twice_like_eager(door(Net(forward)), Net(forward), left_to_pytorch=1)


def test_a_forward_may_write_to_its_own_weights(door):
    def forward(model, x):
        before = model.first(x.detach())
        model.first.weight.mul_(-0.9)
        return model.block(before + model.first(x))

    assert_twice_like_eager(door(Net(forward)), Net(forward), left_to_pytorch=2)


def test_functional_call_uses_the_weights_that_it_is_given(door):
    def with_weights(model, seed):
        names = [name for name, _ in model.named_parameters()]
        weights = dict(zip(names, Net(seed=seed).parameters(), strict=True))
        return both_passes(lambda x: torch.func.functional_call(model, weights, x), images())

    fast, eager = door(Net()), Net()
    for seed in (1, 2):
        assert_like_eager(fast, eager, images())
        assert_close(with_weights(fast, seed), with_weights(eager, seed))
    assert_like_eager(fast, eager, images())


class Student(nn.Module):
    """It is trained against a frozen loss that it holds."""

    def __init__(self, wrap, seed=0):
        super().__init__()
        self.loss = wrap(Net(seed=seed))
        self.layer = nn.Conv2d(3, 3, 1)

    def forward(self, x):
        return self.loss(self.layer(x))


def test_a_loss_inside_a_trained_module_follows_train_and_load_state_dict(door):
    parent, eager = Student(door), Student(lambda model: model)
    assert_twice_like_eager(parent.train(), eager.train(), left_to_pytorch=1)
    assert_twice_like_eager(parent.eval(), eager.eval(), left_to_pytorch=1)
    parent.load_state_dict(Student(door, seed=1).state_dict())
    assert_twice_like_eager(parent, Student(lambda model: model, seed=1).eval(), left_to_pytorch=1)


def write_through_a_view(m, x):
    y = m.first(x)
    m.block[1].running_mean[:2].add_(y.mean().item())
    return m.block(y)


def write_in_a_builtin(m, x):
    norm = m.block[1]
    return torch.batch_norm(
        m.first(x), None, None, norm.running_mean, norm.running_var, True, 0.1, 1e-5, False
    )


def write_outside_the_graph(m, x):
    torch.compiler.disable(nn.init.constant_)(m.first.bias, float(x.detach().max()))
    torch.compiler.disable(lambda: m.first.weight[0].neg_())()
    return m.first(x)


@pytest.mark.parametrize("forward", [write_through_a_view, write_in_a_builtin, write_outside_the_graph])
def test_what_forward_writes_reaches_the_model(door, forward):
    model, eager = Net(forward), Net(forward)
    fast = door(model)
    for seed in (1, 2, 3):
        assert_close(both_passes(fast, images(seed=seed)), both_passes(eager, images(seed=seed)))
        assert_close(model.state_dict(), eager.state_dict())


@pytest.mark.parametrize("reentrant", [False, True])
def test_an_uncaptured_checkpoint_has_the_same_weights_in_both_passes(reentrant):
    def forward(m, x):
        return checkpoint(torch.compiler.disable(m.features), x, use_reentrant=reentrant)

    model = Net(forward)
    fast = accelerate(model)
    model.first.weight.data.neg_()
    x, same = images(), images()
    y, expected = fast(x), model(same)
    (y + expected).square().sum().backward()
    assert_close((y, x.grad), (expected, same.grad))


def test_a_checkpoint_around_the_module_keeps_the_snapshot():
    model = Net()
    fast = accelerate(model)
    model.first.weight.data.neg_()
    assert_close(both_passes(checkpoint, fast, images(), use_reentrant=False), both_passes(Net(), images()))


def test_weights_that_come_to_require_gradients_are_warned_of_once():
    fast = accelerate(Net())
    fast(images())
    fast.requires_grad_()
    with pytest.warns(UserWarning, match="they get none") as caught:
        both_passes(fast, images())
        both_passes(fast, images())
    assert sum("they get none" in str(each.message) for each in caught) == 1


def test_the_extra_state_of_the_model_is_saved():
    class Counting(nn.Sequential):
        count = 5

        def get_extra_state(self):
            return self.count

        def set_extra_state(self, state):
            self.count = state + 1

    model = Counting(nn.Conv2d(3, 4, 1)).requires_grad_(False)
    fast = accelerate(model)
    fast.load_state_dict(fast.state_dict())
    assert model.count == 6
