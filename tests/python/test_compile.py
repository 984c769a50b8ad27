"""Behind either door, a model's Python code means what it means in eager PyTorch."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from doors import (
    Net,
    assert_close,
    assert_like_eager,
    assert_twice_like_eager,
    both_passes,
    classify,
    frozen,
    images,
    in_another_thread,
    mended_in,
    our_work,
)
from retrograd import _native
from retrograd.torch import accelerate, report


def test_a_plain_function_is_compiled(compiled):
    weight, bias = images(4, 3, 3, 3).detach(), images(4).detach()

    def function(x, weight, *, slope):
        return F.leaky_relu(F.conv2d(x, weight, bias, padding=1), slope)

    fast = compiled(function)
    for seed, slope in enumerate([0.1, 0.1, 0.3]):
        assert_like_eager(fast, function, images(seed=seed), weight * (seed + 1), slope=slope)


def test_a_method_is_compiled(compiled):
    assert_twice_like_eager(compiled(Net().features), Net().features)


def test_a_module_is_compiled_in_place(compiled):
    model = Net()
    model.compile(backend="retrograd")
    assert_twice_like_eager(model, Net())


@pytest.mark.parametrize("options", [{"fullgraph": True}, {"dynamic": True}, {"dynamic": False}], ids=str)
def test_the_arguments_of_torch_compile_are_accepted(compiled, options):
    fast = compiled(Net(), **options)
    for shape in [(2, 3, 6, 8), (3, 3, 9, 5)]:
        assert_like_eager(fast, Net(), images(*shape))


def test_direct_keeps_the_receptive_field_exact(compiled):
    model = frozen(nn.Sequential(nn.Conv2d(64, 64, 3, padding=1)))
    x = images(1, 64, 32, 32)

    def field(algorithm):
        y = compiled(model, options={"algorithm": algorithm})(x)
        return int(torch.autograd.grad(y[0, 0, 13, 13], x)[0].count_nonzero())

    assert field("winograd") > field("direct") == 64 * 3 * 3


@pytest.mark.parametrize(
    ("options", "word"), [({"algorithm": "fast"}, "fast"), ({"algoritm": 1}, "algoritm")]
)
def test_a_bad_option_is_named(compiled, options, word):
    with pytest.raises(Exception, match=f"'{word}'"):
        compiled(Net(), options=options)(images())


def test_the_methods_and_submodules_of_an_accelerated_model_are_accelerated():
    fast, eager = accelerate(Net()), Net()
    assert_twice_like_eager(fast.features, eager.features)
    assert_twice_like_eager(fast.first, eager.first)
    assert_twice_like_eager(fast.block, eager.block, 2, 8, 6, 8)
    assert_twice_like_eager(fast.block[:2], eager.block[:2], 2, 8, 6, 8)
    assert fast.report() == []


def test_an_accelerated_sequence_can_be_sliced_and_walked():
    def walk(layers):
        def run(x):
            for layer in layers:
                x = layer(x)
            return x

        return run

    fast, eager = accelerate(Net().block), Net().block
    assert len(fast) == 3
    assert_twice_like_eager(fast[:2], eager[:2], 2, 8, 6, 8)
    assert_twice_like_eager(walk(fast), walk(eager), 2, 8, 6, 8)


def test_the_model_itself_stays_in_pytorch(door):
    model = Net()
    assert_twice_like_eager(door(model), Net())
    with our_work() as work:
        assert_close(both_passes(model, images()), both_passes(Net(), images()), tolerance=0)
    assert work.forward == 0


def matches_the_shape(model, x):
    match x.shape:
        case (_, _, _, 8):
            return True
    return False


def catches_an_error(model, x):
    try:
        return {8: True}[x.shape[-1]]
    except KeyError:
        return False


CONDITIONS = {
    "in a set": lambda m, x: x.shape[-1] in {4, 8},
    "in a table": lambda m, x: {8: True}.get(x.shape[-1]),
    "dtype is": lambda m, x: x.dtype is torch.float32,
    "type is": lambda m, x: type(x) is torch.Tensor,
    "a child returns None": lambda m, x: m.child(x) is None,
    "try": catches_an_error,
    "the data": lambda m, x: x[0, 0, 0, 0] > 0,
}


class Picky(nn.Module):
    def forward(self, x):
        return None if x.shape[-1] == 8 else x


@pytest.mark.parametrize(
    "condition",
    [
        *(pytest.param(condition, id=name) for name, condition in CONDITIONS.items()),
        pytest.param(matches_the_shape, marks=mended_in("2.13", "raises at a match on a size that varies")),
    ],
)
def test_the_branch_taken_is_pytorchs(door, condition):
    def make():
        model = Net(lambda m, x: m.features(x) if condition(m, x) else -m.first(x))
        model.child = Picky().eval()
        return model

    fast, eager = door(make()), make()
    for width, sign in [(8, 1), (7, 1), (8, -1)]:
        assert_like_eager(fast, eager, (images(2, 3, 6, width) * sign).detach().requires_grad_())


@mended_in("2.16", "raises an operator's error past the handler")
def test_an_error_of_an_operator_can_be_caught_in_forward(door):
    def forward(model, x):
        y = model.first(x)
        try:
            return y.view(2, 8, 48)
        except RuntimeError:
            return -y

    fast, eager = door(Net(forward)), Net(forward)
    assert_twice_like_eager(fast, eager)
    # TorchDynamo leaves a frame to Python once an operator in it has raised.
    assert_close(both_passes(fast, images(2, 3, 6, 7)), both_passes(eager, images(2, 3, 6, 7)))


def test_a_flag_that_is_set_later_is_read(door):
    def make():
        model = Net(lambda m, x: m.features(x) * m.gain if m.deep else m.first(x))
        model.deep, model.gain = False, 2.0
        return model

    fast, eager = door(make()), make()
    for deep, gain in [(False, 2.0), (True, 2.0), (True, 3.0), (True, 4.0), (False, 4.0)]:
        fast.deep, fast.gain = eager.deep, eager.gain = deep, gain
        assert_like_eager(fast, eager, images())


class Penalty(nn.Module):
    def forward(self, x):
        self.loss = x.square().mean()
        return x


def test_a_parent_reads_what_its_child_stored(door):
    def make():
        model = Net(lambda m, x: (m.block(m.penalty(m.first(x))), m.penalty.loss))
        model.penalty = Penalty().eval()
        return model

    assert_twice_like_eager(door(make()), make())


def test_getattr_with_a_default_sees_a_tensor(door):
    def forward(model, x):
        y = classify(model, x)
        return getattr(y, "logits", y)

    assert_twice_like_eager(door(Net(forward)), Net(forward))


SEEN = {}


def leaves_traces(model, x, found):
    y = model.first(x)
    model.history[0].append(y)
    model.notes.last = y * 2
    SEEN["first"] = y * 3
    found.append(y * 4)
    model.calls += 1
    return model.block(y) * model.calls


def test_side_effects_happen_on_each_call(door):
    def make():
        model = Net(leaves_traces)
        model.history, model.notes = [[]], SimpleNamespace()
        model.register_buffer("calls", torch.zeros(()))
        return model

    def with_traces(model):
        def run(x):
            found = []
            y = model(x, found)
            history = [each.detach() for each in model.history[0]]
            return y, history, model.notes.last, SEEN.pop("first"), found, model.calls

        return run

    assert_twice_like_eager(with_traces(door(make())), with_traces(make()))


def test_a_write_to_an_argument_reaches_the_caller(door):
    def forward(model, x):
        return model.first(x.relu_())

    def with_argument(model):
        return lambda x: (model(argument := x * 2), argument)

    assert_twice_like_eager(with_argument(door(Net(forward))), with_argument(Net(forward)))


def pads_to_same(model, x):
    extra = [max((-(-size // 2) - 1) * 2 + 3 - size, 0) for size in reversed(x.shape[2:])]
    padded = F.pad(x, [part for total in extra for part in (total // 2, total - total // 2)])
    return model.block(F.conv2d(padded, model.first.weight, model.first.bias, stride=2))


def test_padding_that_follows_from_the_size_stays_on_our_kernels(door):
    fast, eager = door(Net(pads_to_same)), Net(pads_to_same)
    for size in [(6, 8), (7, 9), (10, 7)]:
        assert_like_eager(fast, eager, images(2, 3, *size))


def test_training_mode_is_followed(door):
    def make():
        model = Net(lambda m, x: m.dropout(m.features(x)))
        model.dropout = nn.Dropout().eval()
        return model

    def seeded(model):
        return lambda x: (torch.manual_seed(3), model(x))[1]

    fast, eager = door(make()), make()
    for training in (False, True, True, False):
        fast.train(training)
        eager.train(training)
        assert_like_eager(seeded(fast), seeded(eager), images())
        assert_close(dict(fast.block.state_dict()), dict(eager.block.state_dict()))


def test_autocast_is_followed(door):
    fast, eager = door(Net()), Net()
    for _ in range(2):
        assert_like_eager(fast, eager, images())
        with torch.autocast("cpu", torch.bfloat16):
            actual, expected = both_passes(fast, images()), both_passes(eager, images())
        assert expected[0].dtype is torch.bfloat16
        assert_close(actual, expected, tolerance=0.02)


def test_autocast_inside_forward_is_followed(door):
    def forward(model, x):
        y = model.first(x)
        with torch.autocast("cpu", torch.bfloat16):
            return model.block(y)

    fast, eager = door(Net(forward)), Net(forward)
    for seed in (1, 2):
        with our_work() as work:
            assert_close(both_passes(fast, images(seed=seed)), both_passes(eager, images(seed=seed)), 0.02)
        assert work.backward == 1


def test_no_grad_inside_forward_stops_the_gradient(door):
    def forward(model, x):
        with torch.no_grad():
            gate = model.features(x)
        return gate, gate * model.first(x)

    assert_twice_like_eager(door(Net(forward)), Net(forward))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_call_without_gradients_runs_on_our_kernels(door, mode):
    fast, eager = door(Net()), Net()
    x = images()
    with mode(), our_work() as work:
        assert_close(fast(x), eager(x))
    assert work.forward == 2
    assert_like_eager(fast, eager, x)


def test_strides_and_aliases_are_pytorchs_for_inputs_in_two_layouts(door):
    def forward(model, a, b):
        left, right = model.first(a), model.first(b)
        return left.relu(), right.relu(), left + right, right + left, torch.cat([left, right], 1)

    def writes_through_flatten(model):
        def run(a, b):
            results = model(a, b)
            for y in results[2:]:
                y.flatten(1).add_(1)
            return results

        return run

    fast, eager = writes_through_flatten(door(Net(forward))), writes_through_flatten(Net(forward))
    first, last = images(), images(seed=2).detach().to(memory_format=torch.channels_last).requires_grad_()
    for pair in [(first, last), (last, first), (first, last)]:
        assert_like_eager(fast, eager, *pair)


def test_channels_last_weights_give_channels_last_results(door):
    fast, eager = (Net(Net.features).to(memory_format=torch.channels_last) for _ in range(2))
    assert_twice_like_eager(door(fast), eager)


def test_results_share_memory_exactly_where_pytorchs_do(door):
    def forward(model, x):
        y = model.first(x)
        same = F.dropout(y, training=False)
        return x, y, same, y.flatten(1), y[:, :2], y.contiguous(), y.clone(), y + 0, y * 1, model.first(x)

    def sharing(model):
        def run(x):
            results = model(x)
            memory = [y.untyped_storage().data_ptr() for y in results]
            return results, [memory.index(address) for address in memory], results[0] is x

        return run

    assert_twice_like_eager(sharing(door(Net(forward))), sharing(Net(forward)))


def test_a_later_call_leaves_earlier_results_and_graphs_alone(door):
    def interleaved(model):
        return lambda x: [model(x), model(x * 2), model(x[:1, :, :5])]

    assert_twice_like_eager(interleaved(door(Net())), interleaved(Net()))


def test_threads_share_a_model_from_its_first_call(door):
    fast, eager = door(Net()), Net()
    inputs = [images(2, 3, 6 + seed % 2, 8, seed=seed) for seed in range(4)]
    barrier = threading.Barrier(len(inputs))

    def work(x):
        barrier.wait()
        return [both_passes(fast, x) for _ in range(5)]

    with our_work() as done, ThreadPoolExecutor(len(inputs)) as pool:
        results = list(pool.map(work, inputs))
    assert_close(results, [[both_passes(eager, x)] * 5 for x in inputs])
    assert done.backward == 4 * 5 * 2


def test_the_backward_pass_may_run_in_another_thread(door):
    def gradient(model):
        x = images()
        return in_another_thread(torch.autograd.grad, model(x).sum(), x)

    with our_work() as work:
        assert_close(gradient(door(Net())), gradient(Net()))
    assert work.backward == 2


@pytest.mark.xfail(
    strict=True, raises=AssertionError, reason="TorchDynamo restores the generator's state after each capture"
)
def test_the_first_call_does_not_rewind_the_generator_of_another_thread(door):
    fast, x = door(Net()), images()
    drawn, stop = [], threading.Event()

    def draw():
        while not stop.wait(0.001):
            drawn.append(int(torch.randint(2**62, ())))

    with our_work() as work, ThreadPoolExecutor(1) as pool:
        drawing = pool.submit(draw)
        try:
            fast(x)
        finally:
            stop.set()
        drawing.result()
    drawn.append(int(torch.randint(2**62, ())))
    assert len(set(drawn)) == len(drawn) > 1
    assert work.forward == 2


def test_a_mistake_in_the_input_is_named_and_does_no_harm(door):
    fast = door(Net())
    with pytest.raises(RuntimeError, match="channels"):
        fast(images(2, 4, 6, 8))
    assert_twice_like_eager(fast, Net())


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: m.first(x).unsqueeze_(0),
        lambda m, x: m.first(x).transpose_(1, 3),
        lambda m, x: F.adaptive_avg_pool2d(m.features(x), 1).squeeze_(),
    ],
)
def test_a_result_may_be_reshaped_in_place(door, forward):
    actual, expected = (both_passes(model, images()) for model in (door(Net(forward)), Net(forward)))
    assert_close(actual, expected)
    assert actual[0].stride() == expected[0].stride()


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: (lambda u, v: (m.first(u), m.first(v)))(x.sin(), x.sqrt().nan_to_num()),
        lambda m, x: (lambda v: (m.first(x), m.first(x * v)))((x.detach() - 9).log()),
    ],
    ids=["before the region", "inside it"],
)
def test_a_nan_in_an_unused_output_stays_out_of_the_gradient(door, forward):
    x = images()
    actual, expected = (torch.autograd.grad(f(x)[0].sum(), x) for f in (door(Net(forward)), Net(forward)))
    assert_close(actual, expected)


def test_heads_go_backward_one_after_the_other_unless_they_share_a_layer(door):
    def heads(m, x):
        y = m.first(x)
        return m.first(x).relu(), y.relu(), y.sigmoid()

    gradients = []
    for model in (door(Net(heads)), Net(heads)):
        x = images()
        alone, left, right = model(x)
        alone.sum().backward()
        left.sum().backward()
        gradients.append(x.grad.clone())
        with pytest.raises(RuntimeError, match="second time"):
            right.sum().backward()
    assert_close(*gradients)


def test_a_network_that_one_thread_runs_is_not_recycled_by_another(compiled):
    weight, x = images(4, 3, 3, 3).detach(), images().detach()
    fast = compiled(lambda x, bias: F.conv2d(x, weight, bias))
    mine, other = torch.zeros(4), torch.ones(4)
    fast(x, other)
    forward, interruptions = _native.network_forward, [other]

    def interrupted(*arguments):
        if interruptions:
            in_another_thread(fast, x, interruptions.pop())
        return forward(*arguments)

    with mock.patch.object(_native, "network_forward", interrupted):
        assert_close(fast(x, mine), F.conv2d(x, weight, mine))
    assert not interruptions


def test_a_generator_of_transposed_convolutions_is_one_region(door):
    torch.manual_seed(0)
    norm = nn.BatchNorm2d(64)
    norm.running_var.uniform_(0.5, 2)
    layers = [nn.ConvTranspose2d(10, 64, 4, bias=False), norm, nn.ReLU(inplace=True)]
    layers += [
        nn.ConvTranspose2d(64, 64, 3, 2, 1, output_padding=1),
        nn.ReLU(),
        nn.ConvTranspose2d(64, 3, 4, 2, 1),
    ]
    model = frozen(nn.Sequential(*layers))
    x = images(4, 10, 1, 1)
    with our_work() as done:
        assert_close(both_passes(door(model), x), both_passes(model, x))
    assert done.preparations == 1
    assert report() == []
