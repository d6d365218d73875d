"""One thread for side jobs. Python's own executor refuses work once the main thread has ended."""

from __future__ import annotations

import atexit
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from binsparse.runtime.call import Call, current, within
from binsparse.runtime.progress import SILENT
from binsparse.runtime.threads import Item, try_to_start

Result = TypeVar("Result")


class BackgroundThread:
    def __init__(self, call: Call | None = None) -> None:
        self._call = call or Call(threads=1)
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self.thread = threading.Thread(target=self._serve, name="binsparse", daemon=True)

    def _serve(self) -> None:
        with within(self._call):
            for job, future in iter(self._jobs.get, None):
                if not future.set_running_or_notify_cancel():
                    continue
                try:
                    result = job()
                    del job  # Freeing an h5py object later would wait for h5py's lock.
                    future.set_result(result)
                    result = None
                except BaseException as error:
                    future.set_exception(error)

    def submit(self, job: Callable[[], Result]) -> Future[Result]:
        """Jobs run in the order in which they come."""
        future: Future[Result] = Future()
        if self.thread.is_alive():
            self._jobs.put((job, future))
        else:
            future.set_result(job())
        return future

    def finish(self) -> None:
        self._jobs.put(None)
        # At exit, or in a collection of garbage, this may be no place to wait.
        if self.thread.is_alive() and self.thread is not threading.current_thread():
            if not sys.is_finalizing():
                self.thread.join()


_current: ContextVar[BackgroundThread | None] = ContextVar("background", default=None)


@contextmanager
def background_thread() -> Iterator[BackgroundThread]:
    """Nested blocks share one thread, so that the caller keeps a core to itself."""
    if background := _current.get():
        yield background
        return
    background = BackgroundThread()
    token = _current.set(background)
    try:
        if current().threads != 1:
            try_to_start(background.thread)
        yield background
    finally:
        _current.reset(token)
        background.finish()


def ahead(
    function: Callable[[Item], Result], items: Iterable[Item], depth: int = 1
) -> Generator[Result, None, None]:
    """`map`, with `depth` threads working on the next results while the caller uses one.

    Close it to stop them. One such thread may use others in turn, but several may not.
    """
    call = replace(current(), progress=SILENT)
    if call.threads == 1:
        yield from map(function, items)
        return
    call.threads = call.threads if depth == 1 else 1
    workers = [BackgroundThread(call) for _ in range(depth)]
    pending: deque[Future[Result]] = deque()

    def stop() -> None:
        for future in pending:
            future.cancel()
        for worker in workers:
            worker.finish()

    # A thread that is inside a kernel when Python ends would abort the process.
    atexit.register(stop)
    try:
        for worker in workers:
            try_to_start(worker.thread)
        for number, item in enumerate(items):
            pending.append(workers[number % depth].submit(partial(function, item)))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        atexit.unregister(stop)
        stop()
