"""The Hugging Face Hub, and what to say when it cannot be reached."""

import logging
import sys
from pathlib import Path

import huggingface_hub
import huggingface_hub.errors
import huggingface_hub.utils.logging


class DownloadError(OSError):
    """A file may exist, but cannot be had now."""


def download(repository: str, name: str) -> Path:
    """Return the path of the file in the Hub's local cache, after fetching it if need be."""
    # The cache comes first, so that a second run does not wait for the network.
    if isinstance(cached := huggingface_hub.try_to_load_from_cache(repository, name), str):
        return Path(cached)
    if sys.stderr.isatty():  # Without a network, the client tries for half a minute.
        print(f"Downloading {name} of {repository}", file=sys.stderr)
    quieten()
    try:
        return Path(huggingface_hub.hf_hub_download(repository, name))
    except huggingface_hub.errors.RepositoryNotFoundError as error:
        raise ValueError(f"the Hugging Face Hub has no model {repository}") from error
    except Exception as error:  # The client's errors and its HTTP library's share no base class.
        raise DownloadError(cause(error)) from error


def quieten() -> None:
    """Stop the Hub's client from logging each retry: one line about the outcome is enough."""
    huggingface_hub.utils.logging.set_verbosity(logging.ERROR)


def cause(error: BaseException) -> str:
    """Return the first line of what went wrong. The client wraps that in general advice."""
    error = error.__cause__ if isinstance(error, FileNotFoundError) and error.__cause__ else error
    return str(error).strip().partition("\n")[0] or type(error).__name__


def announce_seeded_weights(name: str, error: Exception) -> None:
    """Say that the download of the model `name` failed, and that random weights stand in."""
    message = f"Cannot download {name}, so going on with seeded weights. The cause: {cause(error)}"
    print(message, file=sys.stderr)
