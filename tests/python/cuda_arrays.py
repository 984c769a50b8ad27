"""Run by test_cuda.py on the emulated driver: CUDA arrays that arrive through DLPack."""

import ctypes
import sys
from unittest import mock

import numpy as np
import pytest

import retrograd

driver = ctypes.CDLL("libcuda.so.1")
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
DLPACK_CUDA = 2
DEFAULT_STREAM = 1


def in_context(ordinal, function, *arguments):
    context = ctypes.c_void_p()
    assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), ordinal) == 0
    assert driver.cuCtxPushCurrent_v2(context) == function(*arguments) == 0
    assert driver.cuCtxPopCurrent_v2(ctypes.byref(context)) == 0


class CudaArray:
    """The host can read the emulator's memory, so NumPy describes it, and only the device is changed."""

    def __init__(self, values, ordinal=0):
        values = np.array(values, "f")
        pointer = ctypes.POINTER(ctypes.c_float)()
        in_context(ordinal, driver.cuMemAlloc_v2, ctypes.byref(pointer), ctypes.c_size_t(values.nbytes))
        self.ordinal, self.memory = ordinal, np.ctypeslib.as_array(pointer, values.shape)
        self.memory[...] = values
        self.ready_on = set()

    def __dlpack_device__(self):
        return DLPACK_CUDA, self.ordinal

    def __dlpack__(self, stream=None):
        self.ready_on.add(stream)
        capsule = self.memory.__dlpack__()
        # In a DLTensor, the device follows the data pointer.
        (ctypes.c_int32 * 2).from_address(capsule_pointer(capsule, b"dltensor") + 8)[:] = (
            self.__dlpack_device__()
        )
        return capsule

    def tolist(self):
        in_context(self.ordinal, driver.cuStreamSynchronize, None)
        return self.memory.ravel().tolist()


dy, x, out = (CudaArray(values, 1) for values in ([1, 2, 3], [1, -1, 1], [7, 7, 7]))
host = np.ones(3, "f")
for arguments, options, message in [
    ((dy, x), {}, "out must be given"),
    ((dy, host), {"out": out}, "x is in host memory"),
    ((host, x), {}, "x is in a GPU's memory"),
    ((dy, x), {"out": host}, r"dx \(out\) is in host memory"),
    ((dy, CudaArray([1, 1, 1], 0)), {"out": out}, "x spans .* not lie in a buffer of cuda:1"),
    ((host, x), {"device": "cuda:1"}, "an array is on a GPU"),
]:
    with pytest.raises(ValueError, match=message):
        retrograd.relu_grad(*arguments, **options)

assert retrograd.relu_grad(dy, x, out=out) is out
assert out.memory.tolist() == [7, 7, 7], "the call must not wait"
assert out.tolist() == [1, 0, 3]
assert all(DEFAULT_STREAM in array.ready_on for array in (dy, x, out))

plan = retrograd.ConvInputGrad(CudaArray([[[[1, 10]]]]), (1, 1, 1, 3))
assert plan(CudaArray([[[[2, 3]]]]), out=CudaArray([[[[7, 7, 7]]]])).tolist() == [2, 23, 30]
assert retrograd.relu_grad(host, host, device="cuda").tolist() == [1, 1, 1]

# PyTorch cannot start on the emulator, so a stand-in names its current stream.
stream = ctypes.c_void_p()
in_context(0, driver.cuStreamCreate, ctypes.byref(stream), 1)
sys.modules["torch"] = torch = mock.Mock(Tensor=type("Tensor", (), {"is_neg": None}))
torch.cuda.is_initialized.return_value = True
torch.cuda.current_stream.return_value.cuda_stream = stream.value
dy, x, out = (CudaArray(values) for values in ([1, 2, 3], [1, -1, 1], [7, 7, 7]))
retrograd.relu_grad(dy, x, out=out)
assert all(stream.value in array.ready_on for array in (dy, x, out))
assert out.tolist() == [7, 7, 7], "the call must not use the default stream"
in_context(0, driver.cuStreamSynchronize, stream)
assert out.tolist() == [1, 0, 3]
