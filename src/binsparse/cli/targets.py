"""What the commands that write a file share."""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Sequence
from pathlib import Path

import click

import binsparse
from binsparse.cli.display import byte_size, file_name, inert, say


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


def refuse_taken(target: str, group: str | None) -> None:
    if _is_taken(target, group):
        what = f"Already has the group {group!r}" if group else "Already exists"
        raise FileExistsError(errno.EEXIST, f"{what}; --force overwrites it", target)


def report(source: str, read: int, target: str, written: int, started: float) -> None:
    sizes = [f" ({byte_size(size)})" if size else "" for size in (read, written)]
    names = [inert(file_name(name)) for name in (source, target)]
    say(f"{names[0]}{sizes[0]} -> {names[1]}{sizes[1]} in {time.perf_counter() - started:.2f} s")
