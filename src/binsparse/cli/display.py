"""Helpers shared by the commands: finding the matrix, checking targets and printing safely."""

from __future__ import annotations

import errno
import os
import re
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

import binsparse

FAILURES = (binsparse.BinsparseError, OSError)


def escaped(text: object) -> str:
    """Escape characters that a terminal might act on: control codes, newlines, direction marks."""
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode()
        for character in str(text)
    )


def file_name(path: str) -> str:
    """Return a path or URL for printing, without a URL's credentials or signature."""
    return re.sub(r"(?s)(?<=://)[^/]*@|\?.*", "", path) if "://" in path else path


def say(line: str = "", error: bool = False) -> None:
    """Print a line. The caller must pass any untrusted text through `escaped` first."""
    encoding = getattr(sys.stderr if error else sys.stdout, "encoding", None) or "utf-8"
    click.echo(line.encode(encoding, "replace").decode(encoding), err=error)


def explain(error: object) -> str:
    if isinstance(error, OSError) and error.strerror and error.filename is not None:
        return f"{file_name(os.fsdecode(error.filename))}: {error.strerror}"
    return str(error)


def fail(error: object) -> None:
    say(f"binsparse: {escaped(explain(error))}", error=True)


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
def showing_log() -> Iterator[None]:
    """Collect log messages, and print each once at the end, after any progress bar has gone."""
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
        say(dim(f"note: {escaped(note)}"), error=True)


def matrix_in(opened: Mapping[Any, Any], file: str, group: str | None) -> Any:
    """Return the lazy tensor at `group`, or the only tensor in that group."""
    found = opened[group or "/"]
    members = found if isinstance(found, Mapping) else {group: found}
    matrices = [key for key in members if hasattr(members[key], "blocks")]
    if len(matrices) == 1:
        return members[matrices[0]]
    names = ", ".join(map(repr, [*(matrices or members)][:20])) or "nothing"
    raise binsparse.ConversionError(
        f"{file_name(file)}: it holds {names}; choose a matrix with --group"
    )


def split_paths(paths: Sequence[str]) -> tuple[Sequence[str], str]:
    if len(paths) < 2:
        raise click.UsageError("give a source and a target")
    if "-" in paths:
        raise click.UsageError("standard input and output are not used; name a file, or ./-")
    return paths[:-1], paths[-1]


def size_on_disk(path: str) -> int:
    if os.path.isdir(path):
        return sum(file.stat().st_size for file in Path(path).rglob("*") if file.is_file())
    return os.path.getsize(path) if os.path.exists(path) else 0


def _is_taken(target: str, group: str | None) -> bool:
    if "://" not in target and not (group and os.path.exists(target)):
        return os.path.exists(target)
    try:
        with binsparse.open(target) as file:
            return not group or group in file
    except FileNotFoundError:
        return False
    except binsparse.FormatError:
        return True


def refuse_overwrite(target: str, group: str | None) -> None:
    if _is_taken(target, group):
        what = f"Already has the group {group!r}" if group else "Already exists"
        raise FileExistsError(errno.EEXIST, f"{what}; --force overwrites it", target)


def report(source: str, read: int, target: str, written: int, started: float) -> None:
    sizes = [f" ({byte_size(size)})" if size else "" for size in (read, written)]
    names = [escaped(file_name(name)) for name in (source, target)]
    say(f"{names[0]}{sizes[0]} -> {names[1]}{sizes[1]} in {time.perf_counter() - started:.2f} s")


def selected(tensor: Any, files: Sequence[str | None]) -> Any:
    """Select the rows named in the file `files[0]` and the columns named in `files[1]`."""
    if not any(files):
        return tensor
    picks = [file and _positions(tensor, axis, file) for axis, file in enumerate(files)]
    return tensor.select(*picks[: 1 + bool(files[1])])


def _positions(tensor: Any, axis: int, file: str) -> list[int]:
    word = ("row", "column")[axis]
    if axis >= tensor.ndim or (names := tensor.labels[axis]) is None:
        raise binsparse.ConversionError(f"{file}: the matrix has no {word} names to look up")
    places: dict[str, int | None] = {}
    for place, name in enumerate(map(str, names.tolist())):
        places[name] = None if name in places else place
    try:
        lines = Path(file).read_text("utf-8-sig").split("\n")
    except UnicodeError:
        raise binsparse.FormatError(f"{file}: it is not UTF-8; save it as UTF-8") from None
    positions = []
    for number, line in enumerate(lines, 1):
        spellings = line, line.strip(), line.strip().strip('"')
        name = next((text for text in spellings if text in places), line.strip())
        if not line.strip() or (name.startswith("#") and name not in places):
            continue
        if (position := places.get(name)) is None:
            cause = "more than one" if name in places else "no"
            raise binsparse.NotFoundError(
                f"{file}: line {number}: {cause} {word} is named {name!r}"
            )
        positions.append(position)
    if not positions:
        raise binsparse.FormatError(f"{file}: it lists no names")
    return positions


def warn(message: str) -> None:
    """Log a warning for the enclosing `showing_log` to print."""
    import logging

    logging.getLogger("binsparse").warning("%s", message)
