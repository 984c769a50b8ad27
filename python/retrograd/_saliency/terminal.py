"""Lines for people, which may quote file names and class names that anyone chose."""

from typing import TextIO

from tqdm import tqdm

from retrograd.cli import printable


def say(line: str, stream: TextIO) -> None:
    """Write one line of plain text, in one piece, so that the lines of several processes do not mix."""
    encoding = stream.encoding or "utf-8"
    tqdm.write(printable(line).encode(encoding, "backslashreplace").decode(encoding) + "\n", stream, end="")
    stream.flush()
