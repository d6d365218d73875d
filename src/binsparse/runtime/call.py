"""The threads, memory allowance and progress display of the call in progress."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from binsparse.runtime.progress import SILENT, Progress, progress_bar


@dataclass
class Call:
    threads: int | None = None
    max_bytes: int | None = None
    checksums: bool = True
    progress: Progress = SILENT
    #: Whether the call has the keyword `mmap`, and so may be advised to use it.
    can_map: bool = False
    #: What earlier members of a nested object have already taken from `max_bytes`.
    held_bytes: int = 0
    #: The working memory of a save, and the folder to which it spills beyond that.
    memory: int | None = None
    scratch: str | None = None
    #: Whether what is read gets new checksums, so that damage would no longer show.
    is_copying: bool = False
    #: What a save has read: by location and group, the options that it was opened with.
    sources: dict[tuple[str, tuple[str, ...]], Any] = field(default_factory=dict)


_current: ContextVar[Call | None] = ContextVar("call", default=None)


def current() -> Call:
    return _current.get() or Call()


@contextmanager
def within(call: Call, shows_progress: bool = False) -> Iterator[Call]:
    if _holds_h5py_lock():
        call.threads = 1  # Another thread would wait for the caller's lock, and the caller for it.
    token = _current.set(call)
    try:
        if shows_progress and sys.stderr is not None and sys.stderr.isatty():
            with progress_bar() as call.progress:
                yield call
        else:
            yield call
    finally:
        _current.reset(token)


@contextmanager
def silently() -> Iterator[Progress]:
    """Hides the progress of the steps within, and gives the display for that of the whole."""
    call = current()
    with within(replace(call, progress=SILENT)):
        yield call.progress


def _holds_h5py_lock() -> bool:
    """True in a callback of `visit` or `visititems`. h5py has no public way to tell."""
    objects = sys.modules.get("h5py._objects")
    lock = getattr(objects, "phil", None)  # Another thread may be partway through the import.
    return lock is not None and bool(lock._is_owned())
