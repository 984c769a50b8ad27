"""Checks an installed wheel: python tests/check_wheel.py FOLDER, its prefix or its environment."""

import subprocess
import sys
from pathlib import Path

import numpy as np

import retrograd

folder = Path(sys.argv[1]).resolve()
package = Path(retrograd.__file__).resolve().parent
assert package.is_relative_to(folder), package

mapped = {line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
libraries = {Path(path).parent for path in mapped if Path(path).name.startswith("libretrograd.")}
assert libraries == {package}, f"the library was loaded from {libraries}"

sources = Path(__file__).parents[1] / "python" / "retrograd"
for pattern in ("*.py", "*.pyi", "*.csv", "py.typed"):
    for source in sources.rglob(pattern):
        assert (package / source.relative_to(sources)).exists(), f"the wheel lacks {source}"

dx = retrograd.conv_input_grad(np.ones((1, 1, 1, 2), "f"), np.ones((1, 1, 1, 2), "f"), (1, 1, 1, 3))
assert dx.ravel().tolist() == [1, 2, 1], dx
dy, ones = np.array([[4, 5]], "f"), np.ones(2, "f")
assert retrograd.relu_grad(dy, dy - 4).tolist() == [[0, 5]]
assert retrograd.batch_norm_grad(dy, dy, ones, 3 * ones, ones, 1.0)[0].tolist() == [[2, 2.5]]
assert retrograd.resample_grad(dy, (1, 1)).tolist() == [[9]]
subprocess.run([folder / "bin" / "retrograd", "info"], check=True)
