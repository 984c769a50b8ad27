import os

import pytest
from hypothesis import HealthCheck, settings

import retrograd

# The same examples on every run. `pytest --hypothesis-profile=long` tries many more, and new ones each time.
_UNTIMED = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=100, derandomize=True, **_UNTIMED)
settings.register_profile("long", max_examples=5000, derandomize=False, **_UNTIMED)


def pytest_configure(config):
    settings.load_profile(config.getoption("hypothesis_profile", None) or "quick")


@pytest.fixture
def restore_threads():
    before = retrograd.get_num_threads()
    yield
    retrograd.set_num_threads(before)


@pytest.fixture
def skip_outside_ci():
    """For something missing that CI must have."""
    return pytest.fail if os.environ.get("CI") == "true" else pytest.skip
