"""Living in a process: forks, threads, limits, import order and memory. Most need a fresh interpreter."""

import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import retrograd

# `work(convert)` is large enough to ask for threads, and checks its own result.
PRELUDE = """
import os
import numpy as np

def work(convert=np.asarray):
    import retrograd
    x = np.arange(-2**21, 2**21, dtype="f")
    dx = retrograd.relu_grad(convert(x), convert(x))
    assert np.array_equal(np.from_dlpack(dx), np.maximum(x, 0))
    return retrograd.get_num_threads()

def thread_count():
    return len(os.listdir("/proc/self/task"))
"""


def run(script, **environment):
    """Return what the script printed. It must end well, and the timeout is only against a hang."""
    inherited = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    result = subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(script)],
        env={**inherited, **environment},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def test_a_forked_child_works_after_the_parent_used_our_threads():
    script = """
        import multiprocessing
        before = thread_count()
        print(work(), thread_count() - before)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.apply_async(work).get(200), work())
    """
    assert run(script, OMP_NUM_THREADS="3") == ["3", "2", "1", "3"]


def test_a_forked_child_and_its_own_child_start_the_threads_that_they_ask_for():
    script = """
        import retrograd

        def descend(counts):
            if os.fork() != 0:
                assert os.wait()[1] == 0
                return
            print(work(), thread_count(), end=" ")
            retrograd.set_num_threads(counts[0])
            print(work(), thread_count(), flush=True)
            if counts[1:]:
                descend(counts[1:])
            work()
            os._exit(0)

        retrograd.set_num_threads(2)
        work()
        descend([3, 4])
        print(work())
    """
    assert run(script) == ["1", "1", "3", "3", "1", "1", "4", "4", "2"]


def test_a_worker_of_a_fork_server_starts_the_threads_that_it_asks_for():
    worker = """
        import retrograd
        work()
        before = thread_count()
        retrograd.set_num_threads(3)
        print(work(), thread_count() - before, flush=True)
    """
    script = f"""
        import multiprocessing
        with multiprocessing.get_context("forkserver").Pool(1) as pool:
            pool.apply_async(exec, ({PRELUDE + textwrap.dedent(worker)!r}, {{}})).get(200)
    """
    assert run(script) == ["3", "2"]


def test_a_forked_child_works_after_the_parent_used_only_the_threads_of_pytorch():
    script = """
        import multiprocessing, sys, torch

        def child():
            import retrograd
            first, before = (work(), work(torch.from_numpy)), thread_count()
            retrograd.set_num_threads(3)
            return *first, work(torch.from_numpy), thread_count() - before

        def in_a_child():
            with multiprocessing.get_context("fork").Pool(1) as pool:
                return pool.apply_async(child).get(200)

        torch.set_num_threads(2)
        torch.ones(2**22).exp()
        assert "retrograd" not in sys.modules
        print(*in_a_child())
        import retrograd
        print(*in_a_child())
    """
    assert run(script, OMP_NUM_THREADS="2") == ["1", "1", "3", "2"] * 2


def test_pytorch_lends_its_threads_and_dataloader_workers_inherit_the_switch():
    script = """
        import torch, retrograd.torch
        torch.set_num_threads(2)
        torch.ones(2**22).exp()
        before = thread_count()
        work(torch.from_numpy)
        print(thread_count() - before)

        layer = torch.nn.Conv2d(16, 16, 3)
        def gradient(_):
            x = torch.ones(4, 16, 40, 40, requires_grad=True)
            dx = torch.autograd.grad(layer(x).sum(), x)[0]
            return dx, retrograd.torch.stats()["convolution_backward"]["ours"]

        retrograd.torch.enable()
        expected, _ = gradient(None)
        options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 200}
        for dx, calls in torch.utils.data.DataLoader(range(2), collate_fn=gradient, **options):
            print(torch.equal(dx, expected), calls)
    """
    assert run(script, OMP_NUM_THREADS="5") == ["0", "True", "2", "True", "2"]


def test_each_thread_of_an_openmp_region_can_call():
    script = """
        import ctypes, retrograd
        finished = []
        body = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: finished.append(work()))
        ctypes.CDLL("libgomp.so.1").GOMP_parallel(body, None, 3, 0)
        print(len(finished), work())
    """
    assert run(script, OMP_NUM_THREADS="2") == ["3", "2"]


def test_the_affinity_mask_limits_the_threads():
    assert run("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); print(work())") == ["1"]


@pytest.mark.parametrize("order", ["retrograd torch tensorflow", "tensorflow torch retrograd"])
def test_import_order(order):
    script = f"""
        for name in {order.split()}:
            globals()[name] = __import__(name)
        work(), work(torch.from_numpy), work(tensorflow.constant)
        x = torch.tensor([-1.0, 2.0], requires_grad=True)
        with retrograd.torch.enable():
            x.relu().sum().backward()
        print(*x.grad.tolist(), retrograd.torch.stats()["threshold_backward"]["ours"])
    """
    assert run(script) == ["0.0", "1.0", "1"]


def test_the_package_alone_loads_no_framework():
    assert run("import sys; work(); print(*{'torch', 'tensorflow'} & set(sys.modules))") == []


def test_a_bad_setting_stops_enable_rather_than_every_kernel():
    script = """
        import retrograd.torch
        try:
            retrograd.torch.enable()
        except ValueError as error:
            print("RETROGRAD_ISA" in str(error), retrograd.torch.is_enabled())
    """
    assert run(script, RETROGRAD_ISA="mmx") == ["True", "False"]


def test_many_calls_do_not_grow_memory():
    script = """
        import contextlib, torch, retrograd.torch

        def calls(a):
            channel = a[0, :, 0, 0]
            retrograd.conv_input_grad(a, a, a.shape, padding="same", gate=a)
            retrograd.ConvInputGrad(a, a.shape, padding="same")(a)
            retrograd.relu_grad(a, a)
            retrograd.batch_norm_grad(a, a, channel, channel, channel)
            retrograd.resample_grad(a, (2, 2, 3, 3), scales=(1, 1, 0.7, 0.7))
            with contextlib.suppress(ValueError):
                retrograd.relu_grad(a, channel)

        def resident_after(rounds):
            for _ in range(rounds):
                calls(array), calls(tensor)
                torch.ops.aten.threshold_backward(tensor, tensor, 0)
            with open("/proc/self/statm") as statm:
                return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

        array, tensor = np.ones((2, 2, 2, 2), "f"), torch.ones(2, 2, 2, 2)
        retrograd.torch.enable()
        before = resident_after(500)
        print(resident_after(10_000) - before)
    """
    # One small object lost by one of the 13 calls of a round would add 320 KB.
    assert int(*run(script)) < 256 * 1024


def test_the_interpreter_can_exit_while_a_daemon_thread_is_in_a_call():
    script = """
        import threading, retrograd
        x, started = np.ones(2**16, "f"), threading.Event()
        def forever():
            while True:
                retrograd.relu_grad(x, x)
                started.set()
        threading.Thread(target=forever, daemon=True).start()
        print(started.wait())
    """
    assert run(script) == ["True"]


def test_one_plan_serves_many_threads():
    generator = np.random.default_rng(0)
    plan = retrograd.ConvInputGrad(generator.standard_normal((24, 16, 3, 3), "f"), (2, 16, 20, 20))
    gradients = generator.standard_normal((32, *plan.output_shape), "f")
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_array_equal(list(pool.map(plan, gradients)), [plan(dy) for dy in gradients])


def test_calls_release_the_gil():
    x, go, has_run = np.ones(2**20, "f"), threading.Event(), threading.Event()
    retrograd.relu_grad(x, x, out=x)
    interval = sys.getswitchinterval()
    other = threading.Thread(target=lambda: (go.wait(), has_run.set()))
    # The other thread now runs only when this one lets go.
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        assert any(retrograd.relu_grad(x, x, out=x) is x and has_run.is_set() for _ in range(5000))
    finally:
        sys.setswitchinterval(interval)
        other.join()
