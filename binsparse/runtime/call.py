"""The threads, memory allowance and progress display of the call in progress."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from numbers import Integral
from typing import Protocol, TypeVar

from binsparse.errors import LimitError, OptionError
from binsparse.runtime.limits import machine_memory
from binsparse.runtime.memory import keeping_scratch

Item = TypeVar("Item")
Result = TypeVar("Result")

# Memory bandwidth is used up well before this, and each thread holds buffers.
MOST_DEFAULT_THREADS = 16


class Progress(Protocol):
    def stage(self, label: str, total: int | None) -> None: ...
    def advance(self, amount: int) -> None: ...


class _Silent:
    def stage(self, label: str, total: int | None) -> None:
        pass

    def advance(self, amount: int) -> None:
        pass


SILENT: Progress = _Silent()


@dataclass
class Work:
    threads: int | None = None
    max_bytes: int | None = None
    progress: Progress = SILENT
    checksums: bool = True
    #: Whether the call has the keyword `mmap`, and so may be advised to use it.
    can_map: bool = False
    # What earlier members of a nested object have already taken from `max_bytes`.
    held_bytes: int = 0

    def __post_init__(self) -> None:
        for name, value in (("threads", self.threads), ("max_bytes", self.max_bytes)):
            if value is not None and (not isinstance(value, Integral | float) or not value >= 1):
                raise OptionError(f"{name} must be a positive number, not {value!r}")


_current: ContextVar[Work | None] = ContextVar("work", default=None)


def current() -> Work:
    return _current.get() or Work()


@contextmanager
def working(work: Work) -> Iterator[None]:
    token = _current.set(work)
    try:
        yield
    finally:
        _current.reset(token)


def reserve(size: int, what: str) -> None:
    """Refuse an allocation before it is made."""
    work = current()
    limit = work.max_bytes or machine_memory()
    if size + work.held_bytes > limit:
        raise LimitError(
            f"{what} would take {size + work.held_bytes:,} bytes, over max_bytes ({limit:,}); "
            f"read slices with binsparse.open{', use mmap=True' * work.can_map}, or raise max_bytes"
        )


def thread_count() -> int:
    if threads := current().threads:
        return int(threads)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MOST_DEFAULT_THREADS)


def try_to_start(thread: threading.Thread) -> bool:
    """A process may be at its limit of threads, or saving from an `atexit` function."""
    try:
        thread.start()
    except RuntimeError:
        return False
    return True


def share_out(tasks: Sequence[Item], worker: Callable[[Iterator[Item]], None]) -> None:
    """Run `worker` in each thread, all drawing on the same tasks.

    No thread outlives the call, so a fork inherits no pool, and after an error or Ctrl-C
    nothing still writes to the caller's buffers.
    """
    helper_count = min(thread_count(), len(tasks)) - 1 if len(tasks) > 1 else 0
    if not helper_count:
        with keeping_scratch():
            worker(iter(tasks))
        return
    pending = iter(tasks)
    failures: list[BaseException] = []
    lock = threading.Lock()
    alone = Work(1, current().max_bytes, checksums=current().checksums)

    def draw() -> Iterator[Item]:
        while not failures:
            with lock:
                try:
                    task = next(pending)
                except StopIteration:
                    return
            yield task

    def run() -> None:
        try:
            with working(alone), keeping_scratch():
                worker(draw())
        except BaseException as error:
            failures.append(error)

    helpers = [threading.Thread(target=run, name="binsparse") for _ in range(helper_count)]
    try:
        for helper in helpers:
            try_to_start(helper)
        run()
    except BaseException as error:
        failures.append(error)
    for helper in helpers:
        while helper.is_alive():
            try:
                helper.join()
            except KeyboardInterrupt as error:
                failures.insert(0, error)
    if failures:
        try:
            raise failures[0]
        finally:
            failures.clear()  # Break the cycle that would keep the failed call's arrays alive.


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    results: dict[int, Result] = {}

    def worker(numbers: Iterator[int]) -> None:
        for number in numbers:
            results[number] = function(items[number])

    share_out(range(len(items)), worker)
    return [results[number] for number in range(len(items))]
