"""Sharing tasks out between threads that live no longer than the call."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from binsparse.runtime.call import Call, current, within
from binsparse.runtime.memory import keeping_scratch

Item = TypeVar("Item")
Result = TypeVar("Result")

# Memory bandwidth is used up well before this, and each thread holds buffers.
MOST_DEFAULT_THREADS = 16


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
    extra = min(thread_count(), len(tasks)) - 1 if len(tasks) > 1 else 0
    if not extra:
        with keeping_scratch():
            worker(iter(tasks))
        return
    pending = iter(tasks)
    failures: list[BaseException] = []
    lock = threading.Lock()
    alone = Call(1, current().max_bytes, current().checksums)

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
            with within(alone), keeping_scratch():
                worker(draw())
        except BaseException as error:
            failures.append(error)

    threads = [threading.Thread(target=run, name="binsparse") for _ in range(extra)]
    try:
        for thread in threads:
            try_to_start(thread)
        run()
    except BaseException as error:
        failures.append(error)
    for thread in threads:
        while thread.is_alive():
            try:
                thread.join()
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
