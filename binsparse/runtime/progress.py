"""Setting up the threads, memory allowance and progress bar of one call."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from binsparse.adapters.request import Request
from binsparse.containers import holds_h5py_lock
from binsparse.runtime.call import Work, working


class _Bar:
    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        self.display = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self.task = self.display.add_task("opening", total=None)

    def stage(self, label: str, total: int | None) -> None:
        self.display.update(self.task, description=label, total=total, completed=0)
        self.display.tasks[0].total = total  # To `update`, None means no change.

    def advance(self, amount: int) -> None:
        self.display.advance(self.task, amount)


@contextmanager
def running(
    threads: int | None, max_bytes: int | None, progress: bool = False, check: bool | str = True
) -> Iterator[Work]:
    work = Work(threads, max_bytes, checksums=Request(check=check).verifies_checksums)
    if holds_h5py_lock():
        work.threads = 1  # A helper would wait for the caller's lock, and the caller for it.
    with working(work):
        if progress and sys.stderr is not None and sys.stderr.isatty():
            bar = work.progress = _Bar()
            with bar.display:
                yield work
        else:
            yield work
