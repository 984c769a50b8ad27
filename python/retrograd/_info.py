"""`retrograd info`."""

import argparse

import retrograd
from retrograd import _native


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add nothing: the command has no options."""


def run(args: argparse.Namespace) -> None:
    """Print what is running, one fact a line."""
    facts = {
        "version": retrograd.__version__,
        "instruction set": _native.instruction_set(),
        "threads": retrograd.get_num_threads(),
        "devices": ", ".join(f"{name} ({model})" for name, model in _native.devices().items()) or "none",
    }
    for name, value in facts.items():
        print(f"{name + ':':<17}{value}")
