"""Runs the commands that a user would type."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
CC, CXX = os.environ.get("CC", "cc"), os.environ.get("CXX", "c++")


def lacking(what):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{what} is not installed")


def run(*command, cwd=None, **variables):
    """The command's output."""
    if not shutil.which(command[0]) and isinstance(command[0], str):
        lacking(command[0])
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, f"{command}\n{result.stdout[-4000:]}\n{result.stderr[-4000:]}"
    return result.stdout


def check_example(name, *command, **options):
    """The command prints what the example's `Prints:` comment says."""
    (promised,) = re.findall(r"Prints: (.*?)(?: \*/)?$", (EXAMPLES / name).read_text(), re.MULTILINE)
    assert run(*command, **options).strip() == promised


def exported(library):
    """The names of a shared library's symbols, as the linker sees them."""
    return run("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).split()


def dynamic_entries(library, tag):
    return re.findall(rf"\({tag}\).*\[(.*)\]", run("readelf", "--dynamic", library))
