"""Threads that take turns at one stream, and do the rest of their work side by side."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

from binsparse.runtime.threads import share_out, thread_count

Item = TypeVar("Item")
Result = TypeVar("Result")

BATCH_PIECES = 8


def share_stream(items: Iterator[Item], job: Callable[[Item], None], is_long: bool = False) -> None:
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
    if is_long or (take_turn() and take_turn()):
        share_out(range(sys.maxsize), worker)
    if failures:
        try:
            raise failures[min(failures)]
        finally:
            failures.clear()  # Break the cycle that would keep the failed call's arrays alive.


def map_stream(items: Iterator[Item], make: Callable[[Item], Result]) -> Iterator[Result]:
    """`map`, with threads working on a batch of the items at a time."""
    results: dict[int, Result] = {}

    def job(numbered: tuple[int, Item]) -> None:
        results[numbered[0]] = make(numbered[1])

    size, is_long = max(BATCH_PIECES, 2 * thread_count()), False
    while True:
        share_stream(enumerate(islice(items, size)), job, is_long)
        is_long = len(results) == size
        yield from map(results.pop, range(len(results)))
        if not is_long:
            return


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
