"""Threads that live no longer than the call: task sharing, background jobs and an ordered map.

`ThreadPoolExecutor` would not do, since it refuses work once the main thread has ended.
"""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from binsparse.runtime.call import SILENT, current, within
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


def _try_to_start(thread: threading.Thread) -> bool:
    """Return whether the thread started. Starting can fail at the thread limit or in `atexit`."""
    try:
        thread.start()
    except RuntimeError:
        return False
    return True


def share_out(tasks: Sequence[Item], worker: Callable[[Iterator[Item]], None]) -> None:
    """Run `worker` in each thread, with all threads taking tasks from one shared queue.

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
    alone = replace(current(), threads=1, progress=SILENT)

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
            _try_to_start(thread)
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
    """Return `function(item)` for each item, in order, computed in parallel by `share_out`."""
    results: dict[int, Result] = {}

    def worker(numbers: Iterator[int]) -> None:
        for number in numbers:
            results[number] = function(items[number])

    share_out(range(len(items)), worker)
    return [results[number] for number in range(len(items))]


class Future(Generic[Result]):
    """A job's result, for which one thread may wait.

    Ctrl-C can leave the `Condition` of Python's own future locked. A plain lock is safe from that.
    """

    def __init__(self, job: Callable[[], Result]) -> None:
        self._job: Callable[[], Result] | None = job
        self._error: BaseException | None = None
        self._pending = threading.Lock()
        self._pending.acquire()

    def run(self, is_cancelled: bool = False) -> BaseException | None:
        """Return the error that `result` will raise, if any."""
        try:
            if is_cancelled or not self._job:
                raise RuntimeError("the job was cancelled")
            self._value = self._job()
        except BaseException as error:
            self._error = error
        self._job = None  # Freeing an h5py object later would wait for h5py's lock.
        self._pending.release()
        return self._error

    def result(self) -> Result:
        if self._job:
            self._pending.acquire()
        if self._error:
            raise self._error
        return self._value


class Workers:
    """Background threads that run jobs. With `count=1`, a job may start threads of its own."""

    def __init__(self, count: int = 1) -> None:
        self._call = replace(current(), progress=SILENT)
        self._wanted = 0 if self._call.threads == 1 else count
        self._call.threads = self._call.threads if count == 1 else 1
        self._jobs: SimpleQueue[Future[Any] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._is_closed = False

    def _serve(self) -> None:
        with within(self._call), keeping_scratch():
            for future in iter(self._jobs.get, None):
                future.run(self._is_closed)
                del future  # An idle thread must not keep a result alive.
        self._jobs.put(None)  # Pass it on: after Ctrl-C, `_threads` may not list all.

    def submit(self, job: Callable[[], Result]) -> Future[Result]:
        """Queue a job; jobs start in order. If no thread is available, run it at once."""
        if len(self._threads) < self._wanted:
            thread = threading.Thread(target=self._serve, name="binsparse", daemon=True)
            if not self._threads:
                # A thread that is inside a kernel when Python ends would abort the process.
                atexit.register(self.close)
            self._threads += [thread] * _try_to_start(thread)
        future = Future(job)
        if self._threads:
            self._jobs.put(future)
        elif (error := future.run()) and not isinstance(error, Exception):
            raise error  # Ctrl-C must not wait until the result is wanted.
        return future

    def close(self) -> None:
        """Drop the jobs that have not started, and wait for the others."""
        self._is_closed, self._wanted = True, 0
        atexit.unregister(self.close)
        self._jobs.put(None)
        # Joining may hang at exit, and garbage collection may call this from a worker thread.
        while self._threads and not sys.is_finalizing():
            if (thread := self._threads.pop()) is not threading.current_thread():
                thread.join()


def ordered_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int | None = None,
    backlog: int = 0,
) -> Generator[Result, None, None]:
    """Yield `function(item)` in order, while threads compute the next results.

    Close the generator to stop the threads. `backlog` is how many items may wait for a thread.
    If several items fail, the earliest one's error is raised, as with `map`.
    """
    threads, items, process = threads or thread_count(), iter(items), os.getpid()
    failures: list[Exception] = []

    def draw(count: int) -> list[Item]:
        drawn: list[Item] = []
        try:
            drawn.extend(islice(items, 0 if failures else count))
        except Exception as error:
            failures.append(error)
        return drawn

    queued = deque(draw(threads + backlog + 1) if current().threads != 1 else ())
    with closing(Workers(threads)) as workers:
        # A sole item needs no thread.
        futures = deque(workers.submit(partial(function, i)) for i in queued if len(queued) > 1)
        # Our threads do not survive a fork, so a child does the rest of their work itself.
        while futures:
            queued.popleft()
            yield futures.popleft().result()
            if process != os.getpid():
                break
            for item in draw(1):
                queued.append(item)
                futures.append(workers.submit(partial(function, item)))
    yield from map(function, chain(queued, () if failures else items))
    if failures:
        raise failures.pop()
