"""Cases from the test suites of other projects, where they lie beside the checkout."""

import json
from pathlib import Path

import numpy as np
import pytest

import retrograd


def read_cases(convert=np.asarray):
    """Each tensor is `convert` of a float32 array."""
    path = Path(__file__).parents[3] / "shared" / "conformance" / "vectors.json"
    if not path.exists():
        pytest.skip("../shared/conformance is not part of the repository, and is absent")

    def decode(value):
        return convert(np.array(value["data"], "f").reshape(value["shape"])) if "data" in value else value

    cases = json.loads(path.read_text(), object_hook=decode)
    assert cases
    return cases


def check_operators(**options):
    for case in read_cases():
        result = getattr(retrograd, case["op"])(**case["args"], **options)
        for actual, expected in zip(
            result if isinstance(result, tuple) else [result], case["expected"], strict=True
        ):
            np.testing.assert_allclose(actual, expected, rtol=0, atol=case["atol"], err_msg=case["name"])
