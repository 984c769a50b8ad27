"""The GPU kernels take none of OpenCL C's reserved words as a name.

Compilers differ in which of those they enforce, so one that accepts a kernel says nothing of the next.
The words are those of "Keywords" and "Reserved Data Types" in the OpenCL C specification.
"""

import re
from pathlib import Path

import pytest

KERNELS = Path(__file__).parents[2] / "src/gpu/kernels"

# Every compiler enforces C's own keywords, so they are left out.
RESERVED = re.compile(
    r"""
    (bool|u?char|u?short|u?int|u?long|half|float|double|quad)\d+  # vectors, of any length
    | (float|double)\d+x\d+ | u(char|short|int|long) | bool | half | quad | complex | imaginary
    | (long|ulong)\s+(long|double)\d*
    | (size|ptrdiff|u?intptr|sampler|queue|ndrange|event|reserve_id|image[123]d\w*)_t | atomic_\w+
    | global | local | constant | private | generic | kernel | read_only | write_only | read_write
    | uniform | pipe | vec_step | (cl|clk|CL|CLK)_\w+ | _[_A-Z]\w*
    """,
    re.VERBOSE,
)
# The words that the kernels use in OpenCL's own sense. Only the dialect may use the second set.
TYPES = {"bool", "float4", "uint2", "uint4", "ushort4"}
DIALECT = {
    "half",
    "CLK_LOCAL_MEM_FENCE",
    "_Pragma",
    "__OPENCL_VERSION__",
    "__attribute__",
    "__global",
    "__kernel",
    "__local",
}


def reserved_words(source):
    """Those that an OpenCL compiler meets: none from a comment, a string or the dialect's CUDA branch."""
    code = re.sub(r'//[^\n]*|/\*.*?\*/|"[^"\n]*"', " ", source, flags=re.DOTALL)
    code = re.sub(r"(#ifdef __OPENCL_VERSION__.*?)#else.*?#endif", r"\1", code, flags=re.DOTALL)
    words = re.findall(r"\bu?long\s+(?:long|double)\d*\b|\w+", code)
    return set(filter(RESERVED.fullmatch, words))


@pytest.mark.parametrize("word", ["quad", "quad4", "int5", "float4x4", "local", "pipe", "long long", "__x"])
def test_a_reserved_word_is_found_in_code_only(word):
    assert reserved_words(f"const {word} a = quads;") == {word}
    assert reserved_words(f"// {word}\n#ifdef __OPENCL_VERSION__\n#else\n{word}\n#endif") <= DIALECT


def test_no_kernel_takes_a_reserved_word_as_a_name():
    found = {path.name: reserved_words(path.read_text()) - TYPES for path in KERNELS.iterdir()}
    found["dialect.cl"] -= DIALECT
    assert {name: words for name, words in found.items() if words} == {}
