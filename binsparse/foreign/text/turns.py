"""Threads that take turns at one stream, and do the rest of their work side by side."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from binsparse.runtime.threads import share_out

Item = TypeVar("Item")
Result = TypeVar("Result")

BATCH_PIECES = 8


def batched(items: Iterator[Item]) -> Iterator[list[Item]]:
    """If the stream fails, the items before that still come first, and so do their faults."""
    batch: list[Item] = []
    try:
        for item in items:
            batch.append(item)
            if len(batch) == BATCH_PIECES:
                yield batch
                batch = []
    except Exception:
        if batch:
            yield batch
        raise
    if batch:
        yield batch


def share_stream(items: Iterator[Item], job: Callable[[Item], None]) -> None:
    """Run `job` on each item. Of several failures, the one earliest in the stream is raised."""
    failures: dict[int, Exception] = {}
    numbered, lock = enumerate(items), threading.Lock()

    def take_turn() -> bool:
        number = sys.maxsize  # The stream fails after every item that it has given.
        try:
            with lock:
                if failures or not (drawn := next(numbered, None)):
                    return False
            number, item = drawn
            job(item)
        except Exception as error:
            failures[number] = error
        return True

    def worker(turns: Iterator[int]) -> None:
        all(take_turn() for _ in turns)

    # A short stream is over before any thread starts.
    if take_turn() and take_turn():
        share_out(range(sys.maxsize), worker)
    if failures:
        try:
            raise failures[min(failures)]
        finally:
            failures.clear()  # Break the cycle that would keep the failed call's arrays alive.


def map_in_order(
    make: Callable[[Item], Result], items: Sequence[Item], consume: Callable[[Result], object]
) -> None:
    """Results are consumed one at a time, by whichever thread finds the next one ready."""
    ready: dict[int, Result] = {}
    lock, due = threading.Lock(), 0

    def worker(numbers: Iterator[int]) -> None:
        nonlocal due
        for number in numbers:
            ready[number] = make(items[number])
            with lock:
                while due in ready:
                    consume(ready.pop(due))
                    due += 1

    share_out(range(len(items)), worker)
