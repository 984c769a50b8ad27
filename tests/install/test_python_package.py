"""A wheel, an sdist and a git URL, each through pip into a new environment that has nothing else."""

import importlib.util
import shutil
import sys
import venv

import pytest

from commands import EXAMPLES, ROOT, check_example, lacking, run

PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]


def as_wheel(sources, folder):
    run(*PIP, "wheel", "--no-deps", "--wheel-dir", folder, sources)
    shutil.rmtree(sources)
    return next(folder.glob("retrograd-*.whl"))


def as_sdist(sources, folder):
    run(sys.executable, "-m", "build", "--sdist", "--no-isolation", "--outdir", folder, sources)
    shutil.rmtree(sources)
    return next(folder.glob("retrograd-*.tar.gz"))


def as_git_url(sources, _folder):
    git = ["git", "-C", sources, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--no-verify", "--message", "Add the sources")
    return f"git+file://{sources}"


@pytest.fixture(scope="module")
def install(copy_sources, tmp_path_factory):
    """Returns the environment's folder. pip deletes its own build, and the sources are deleted here."""
    made = {}

    def environment_of(form):
        if form not in made:
            sources, folder = copy_sources(), tmp_path_factory.mktemp("environment")
            venv.create(folder, symlinks=True)
            run(*PIP, "--python", folder / "bin/python", "install", "--no-compile", form(sources, folder))
            shutil.rmtree(sources, ignore_errors=True)
            made[form] = folder
        return made[form]

    return environment_of


@pytest.mark.parametrize("form", [as_wheel, as_sdist, as_git_url])
def test_the_operators_and_the_command_run_with_the_build_gone(install, form):
    folder = install(form)
    python = folder / "bin/python"
    run(python, ROOT / "tests/check_wheel.py", folder, cwd=folder)
    check_example("raw_ops.py", python, EXAMPLES / "raw_ops.py", cwd=folder)


def test_the_wheels_plugin_serves_keras(install):
    if (tensorflow := importlib.util.find_spec("tensorflow")) is None:
        lacking("TensorFlow")
    folder = install(as_wheel)
    # TensorFlow is borrowed from this environment, behind the new one's own packages.
    script = f"""if True:
        import runpy, sys, retrograd
        assert retrograd.__file__.startswith({str(folder)!r})
        sys.path.append({tensorflow.submodule_search_locations[0]!r} + "/..")
        runpy.run_path({str(EXAMPLES / "keras_plugin.py")!r})
    """
    check_example("keras_plugin.py", folder / "bin/python", "-c", script, cwd=folder)
