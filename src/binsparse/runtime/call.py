"""The threads, memory allowance and progress display of the call in progress."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from binsparse.errors import OptionError

Item = TypeVar("Item")

H5PY_PATIENCE = 10.0  # Seconds.


class Progress:
    """The interface of a progress display. This base class shows nothing."""

    def stage(self, label: str, total: int | None) -> None:
        pass

    def advance(self, amount: int) -> None:
        pass


SILENT = Progress()


class _Bar(Progress):
    def __init__(self, display: Any) -> None:
        self.display, self.task = display, display.add_task("opening", total=None)

    def stage(self, label: str, total: int | None) -> None:
        self.display.update(self.task, description=label, total=total, completed=0)
        self.display.tasks[0].total = total  # To `update`, None means no change.

    def advance(self, amount: int) -> None:
        self.display.advance(self.task, amount)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    from rich import console, progress

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as display:
        yield _Bar(display)


@dataclass
class Call:
    threads: int | None = None
    max_bytes: int | None = None
    checksums: bool = True
    progress: Progress = SILENT
    #: Whether the call takes the keyword `mmap`, so that an error may suggest it.
    can_map: bool = False
    #: What earlier members of a nested object have already taken from `max_bytes`.
    held_bytes: int = 0
    #: The working memory of a save, and the folder to which it spills beyond that.
    memory: int | None = None
    scratch: str | None = None
    #: Whether the data read is saved with new checksums, which would hide any corruption.
    is_copying: bool = False
    #: Whether the call reads one block of many, as a Dask task does, and so keeps no file open.
    is_task: bool = False
    #: Whether the call reads from a server.
    is_remote: bool = False
    #: The options with which each source of a save was opened, by location and group.
    sources: dict[tuple[str, tuple[str, ...]], Any] = field(default_factory=dict)
    #: The lazy tensor being read with these options, and its open node.
    reading: tuple[object, Any] = (None, None)

    def copy(self) -> Call:
        """Return a shallow copy, far faster than `dataclasses.replace` does."""
        other = object.__new__(Call)
        other.__dict__ = self.__dict__.copy()
        return other


_current: ContextVar[Call | None] = ContextVar("call", default=None)


def current() -> Call:
    return _current.get() or Call()


class within:  # noqa: N801
    """A context manager that makes `call` the current call."""

    def __init__(self, call: Call, shows_progress: bool = False) -> None:
        is_shown = shows_progress and sys.stderr is not None and sys.stderr.isatty()
        self.call, self.bar = call, progress_bar() if is_shown else None

    def __enter__(self) -> Call:
        call = self.call
        if holds_h5py_lock():
            call.threads = 1  # Another thread would wait for the caller's lock, and it for them.
        if self.bar:
            call.progress = self.bar.__enter__()
        self._token = _current.set(call)
        return call

    def __exit__(self, *failure: Any) -> None:
        _current.reset(self._token)
        if self.bar:
            self.bar.__exit__(*failure)


@contextmanager
def silently() -> Iterator[Progress]:
    """Hide the progress of nested steps, and yield the display for reporting overall progress."""
    call = current()
    with within(replace(call, progress=SILENT)):
        yield call.progress


def stepwise(
    start: Callable[[], Iterator[Item]], context: Callable[[], AbstractContextManager[object]]
) -> Iterator[Item]:
    """Yield the items of `start()`, entering `context` for each step but not across a yield."""
    with context():
        items = start()
    while True:
        with context():
            item = next(items, None)
        if item is None:
            return
        yield item


def _h5py_lock() -> Any:
    """Return h5py's private lock, if loaded. It is held in `visit` and `visititems` callbacks."""
    objects = sys.modules.get("h5py._objects")
    return getattr(objects, "phil", None)  # Another thread may be partway through the import.


def holds_h5py_lock() -> bool:
    return (lock := _h5py_lock()) is not None and bool(lock._is_owned())


def wait_for_h5py() -> None:
    """Wait until h5py's lock is free. Time out, as its holder may be waiting for this thread."""
    lock, deadline = _h5py_lock(), time.monotonic() + H5PY_PATIENCE
    while not lock.acquire(blocking=False):
        if time.monotonic() > deadline:
            raise OptionError(
                "Dask's threads cannot read while h5py's visit or visititems holds its lock; "
                "compute after the visit, or with scheduler='synchronous'"
            )
        time.sleep(0.01)
    lock.release()
