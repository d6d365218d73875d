"""Printing, such that text from a file stays text."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

import binsparse

FAILURES = (binsparse.BinsparseError, OSError)


def inert(text: object) -> str:
    """Spell out whatever a terminal might act on: escapes, line ends, direction marks."""
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode()
        for character in str(text)
    )


def file_name(path: str) -> str:
    """A path or URL for printing, without a URL's credentials or signature."""
    return re.sub(r"(?s)(?<=://)[^/]*@|\?.*", "", path) if "://" in path else path


def say(line: str = "", error: bool = False) -> None:
    """Print a line in which everything from outside has been made `inert`."""
    encoding = getattr(sys.stderr if error else sys.stdout, "encoding", None) or "utf-8"
    click.echo(line.encode(encoding, "replace").decode(encoding), err=error)


def explain(error: object) -> str:
    if isinstance(error, OSError) and error.strerror and error.filename is not None:
        return f"{file_name(os.fsdecode(error.filename))}: {error.strerror}"
    return str(error)


def fail(error: object) -> None:
    say(f"binsparse: {inert(explain(error))}", error=True)


def bold(text: str) -> str:
    return click.style(text, bold=True)


def dim(text: str) -> str:
    return click.style(text, dim=True)


def byte_size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def shape_text(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape)) or "scalar"


@contextmanager
def showing_notes() -> Iterator[None]:
    """The library's remarks, each once, after any progress bar has gone."""
    import logging

    notes: dict[str, None] = {}
    handler, log = logging.Handler(), logging.getLogger("binsparse")
    handler.emit = lambda record: notes.setdefault(record.getMessage())  # type: ignore[method-assign]
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
    for note in notes:
        say(dim(f"note: {inert(note)}"), error=True)
