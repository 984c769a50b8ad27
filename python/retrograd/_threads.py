"""The thread count."""

from retrograd import _native


def set_num_threads(n: int) -> None:
    """Set the thread count, from 1 to 1024, for the whole process. Results never depend on it.

    Calls on torch tensors run on PyTorch's threads, and `n` is the most of them that they use. In a forked
    child, all calls run on the library's own threads.
    """
    _native.set_num_threads(n)


def get_num_threads() -> int:
    """Return the count last set, else OMP_NUM_THREADS, else the usable cores. A forked child starts at 1."""
    return _native.get_num_threads()
