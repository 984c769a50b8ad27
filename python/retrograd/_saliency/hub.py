"""The Hugging Face Hub, and what to say when it cannot be reached."""

import logging
import os
import queue
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from http import HTTPStatus
from pathlib import Path

import huggingface_hub
import huggingface_hub.constants
import huggingface_hub.errors
import huggingface_hub.utils.logging

from retrograd._saliency import terminal

# Seconds for the Hub's first answer, unless the user has given its client a time of their own.
_PATIENCE = 5.0


class DownloadError(OSError):
    """A file may exist, but cannot be had now."""


def download(repository: str, name: str) -> Path:
    """Return the path of the file in the Hub's local cache, after fetching it if need be."""
    # The cache comes first, so that a second run does not wait for the network.
    if isinstance(cached := huggingface_hub.try_to_load_from_cache(repository, name), str):
        return Path(cached)
    quieten()
    if outage := _outage(repository):
        raise DownloadError(outage)
    if sys.stderr.isatty():
        terminal.say(f"Downloading {name} of {repository}", sys.stderr)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, name))
    except huggingface_hub.errors.RepositoryNotFoundError as error:
        raise ValueError(f"the Hugging Face Hub has no model {repository}") from error
    except Exception as error:  # The client's errors and its HTTP library's share no base class.
        raise DownloadError(cause(error)) from error


@contextmanager
def cache_first(model: str, files: Sequence[str]) -> Iterator[None]:
    """Keep the Hub's client offline if `files` are in its cache, or if the Hub does not answer.

    This is for downloads that timm makes. `model` is a repository, with or without `@revision`.
    """
    repository, _, revision = model.partition("@")
    paths = [
        huggingface_hub.try_to_load_from_cache(repository, file, revision=revision or None) for file in files
    ]
    is_cached = all(isinstance(path, str) for path in paths)
    outage = None if is_cached else _outage(repository)
    before = huggingface_hub.constants.HF_HUB_OFFLINE
    huggingface_hub.constants.HF_HUB_OFFLINE = before or is_cached or outage is not None
    try:
        yield
    except huggingface_hub.errors.LocalEntryNotFoundError as error:
        raise DownloadError(outage or cause(error)) from error
    finally:
        huggingface_hub.constants.HF_HUB_OFFLINE = before


@cache
def _outage(repository: str) -> str | None:
    """Ask the Hub once, and return why it cannot serve, if so. A download would retry for half a minute."""
    patience = float(os.environ.get("HF_HUB_ETAG_TIMEOUT") or _PATIENCE)
    url = huggingface_hub.hf_hub_url(repository, "config.json")
    outcome: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def ask() -> None:
        try:
            huggingface_hub.get_hf_file_metadata(url, timeout=2 * patience)
        except Exception as error:
            # A refusal, such as for an unknown model, is an answer, and the download will explain it.
            status = getattr(getattr(error, "response", None), "status_code", HTTPStatus.SERVICE_UNAVAILABLE)
            is_down = status == HTTPStatus.TOO_MANY_REQUESTS or status >= HTTPStatus.INTERNAL_SERVER_ERROR
            outcome.put(cause(error) if is_down else None)
        else:
            outcome.put(None)

    # The client's own timeout leaves out the lookup of the name, and starts anew for each of its addresses.
    threading.Thread(target=ask, daemon=True).start()
    try:
        return outcome.get(timeout=patience)
    except queue.Empty:
        return f"the Hub did not answer in {patience:g} s; HF_HUB_ETAG_TIMEOUT sets that time"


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
    terminal.say(message, sys.stderr)
