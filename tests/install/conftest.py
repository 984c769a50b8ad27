"""Each way of installing has its own copy of the sources, which is deleted before the result is tried."""

import os
import shutil
from pathlib import Path

import nanobind
import pytest

from commands import CXX, ROOT, run

# These tests are about files and names, and several of them compile the whole library. So they compile it
# for one instruction set, unoptimized, and through one cache where there is ccache.
BUILD_TYPE, ISAS = "None", "RETROGRAD_ISAS=baseline"


@pytest.fixture(scope="session")
def cmake_options():
    return [f"-DCMAKE_BUILD_TYPE={BUILD_TYPE}", f"-D{ISAS}"]


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    temporary = tmp_path_factory.mktemp("temporary")
    settings = {
        "CMAKE_GENERATOR": "Ninja",
        "CXX": CXX,  # The cache tells c++ from g++, which is the wheel's default.
        "SKBUILD_CMAKE_BUILD_TYPE": BUILD_TYPE,
        # pip's own copy of nanobind has a new path each time, which the cache would miss.
        "SKBUILD_CMAKE_DEFINE": f"{ISAS};nanobind_DIR={nanobind.cmake_dir()}",
        "SKBUILD_BUILD_DIR": "build",
        "TMPDIR": temporary,
    }
    if (highway := ROOT / "build/dev/highway").exists():  # Downloaded once, by `make configure`.
        settings["hwy_ROOT"] = highway
    if shutil.which("ccache"):
        settings |= {
            "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
            "CCACHE_BASEDIR": tmp_path_factory.getbasetemp(),
            "CCACHE_DIR": os.environ.get("CCACHE_DIR", ROOT / "build" / "ccache"),
        }
    with pytest.MonkeyPatch.context() as patch:
        for name in ("PYTHONPATH", "LD_LIBRARY_PATH"):
            patch.delenv(name, raising=False)
        for name, value in settings.items():
            patch.setenv(name, str(value))
        yield


@pytest.fixture(scope="session")
def copy_sources(tmp_path_factory):
    """Makes what a clone would hold if everything were committed."""
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0")

    def copy():
        folder = tmp_path_factory.mktemp("sources")
        for name in map(Path, names):
            if (ROOT / name).is_file():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(ROOT / name, folder / name)
        return folder

    return copy
