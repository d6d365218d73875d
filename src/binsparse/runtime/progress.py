"""Showing how far a call has come."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Progress:
    """Shows nothing."""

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
