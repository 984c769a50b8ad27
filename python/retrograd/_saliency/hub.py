"""The Hugging Face Hub, and what to say when it cannot be reached."""

import logging
import sys


def quieten() -> None:
    """Stop the Hub's client from logging each retry: one line about the outcome is enough."""
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)


def cause(error: Exception) -> str:
    """Return the first line of what went wrong."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def announce_seeded_weights(name: str, error: Exception) -> None:
    """Say that the download of the model `name` failed, and that random weights stand in."""
    print(
        f"Cannot download {name}, so going on with seeded weights. The cause: {cause(error)}", file=sys.stderr
    )
